//! The socket through which `lanescope ctl` reaches a recorder: one line of JSON each way.
//!
//! It has an abstract name, since a recording's path may be too long for a socket, or on a file system that has
//! none. Anyone on the host can connect to such a socket, so each end checks who the other is.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lanescope_channel::clock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The channel is not drained while the recorder waits for a request.
const REQUEST_WAIT: Duration = Duration::from_millis(100);
/// A script may ask right after it has put the recorder in the background.
const START_WAIT: Duration = Duration::from_secs(2);
const ANSWER_WAIT: Duration = Duration::from_secs(10);
const MAX_LINE_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start,
    Stop,
    Status,
    /// To an absolute path, or to the next in the recording's own folder.
    Snapshot(Option<PathBuf>),
}

/// Its fields are the keys of `ctl --json`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// Whether any process is being recorded.
    pub recording: bool,
    pub pid: u32,
    pub elapsed_ns: i64,
    pub keep_last_ns: Option<i64>,
    /// Those for which the buffer had no room.
    pub dropped_records: u64,
    pub snapshots: u32,
    /// Of the snapshot that was asked for.
    pub path: Option<String>,
}

pub(crate) struct Server {
    listener: UnixListener,
    file: PathBuf,
}

pub(crate) struct Caller(UnixStream);

impl Server {
    pub(crate) fn open(recording: &Path) -> io::Result<Self> {
        let name = format!("lanescope-{}-{:x}", std::process::id(), clock::realtime_ns());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let server = Self { listener, file: lanescope_store::control_path(recording) };
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&server.file)?;
        file.write_all(name.as_bytes())?;
        Ok(server)
    }

    /// It does not wait for a caller.
    pub(crate) fn next(&self) -> Option<(Request, Caller)> {
        let caller = Caller(self.listener.accept().ok()?.0);
        caller.0.set_write_timeout(Some(REQUEST_WAIT)).ok()?;
        // SAFETY: it has no preconditions.
        if !peer(&caller.0).is_some_and(|user| [unsafe { libc::geteuid() }, 0].contains(&user)) {
            caller.answer(Err("only the user who started it may steer it".into()));
            return None;
        }
        caller.0.set_read_timeout(Some(REQUEST_WAIT)).ok()?;
        match receive(&caller.0) {
            Ok(request) => Some((request, caller)),
            Err(error) => {
                caller.answer(Err(format!(
                    "the request was not understood ({error}); use the lanescope that records"
                )));
                None
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

impl Caller {
    pub(crate) fn answer(self, answer: Result<Status, String>) {
        // The caller may have gone.
        let _ = send(&self.0, &answer);
    }
}

/// The error names the cause and the remedy.
pub fn ask(recording: &Path, request: &Request) -> Result<Status, String> {
    let (began, shown) = (Instant::now(), recording.display());
    let stream = loop {
        match connect(recording) {
            Err(_) if began.elapsed() < START_WAIT => std::thread::sleep(Duration::from_millis(20)),
            connected => break connected?,
        }
    };
    let exchange = || {
        // Writing a snapshot takes as long as it takes.
        stream.set_read_timeout(Some(ANSWER_WAIT).filter(|_| !matches!(request, Request::Snapshot(_))))?;
        send(&stream, request)?;
        receive::<Result<Status, String>>(&stream)
    };
    let answer = exchange().map_err(|error| {
        format!("the recorder of {shown} did not answer ({error}); it may be ending or stopped")
    })?;
    answer.map_err(|refusal| format!("{shown}: {refusal}"))
}

fn connect(recording: &Path) -> Result<UnixStream, String> {
    let (file, shown) = (lanescope_store::control_path(recording), recording.display());
    let read = || {
        let (metadata, mut name) = (fs::metadata(&file)?, Vec::new());
        if metadata.is_file() {
            File::open(&file)?.take(MAX_LINE_BYTES).read_to_end(&mut name)?;
        }
        io::Result::Ok((metadata.uid(), name))
    };
    let (owner, name) = read().map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            format!("{shown} is another user's; only the user who started it may steer it")
        }
        _ if lanescope_store::has_parts(recording) => {
            format!("{shown} is no longer being recorded; `lanescope report` reads it")
        }
        _ => format!(
            "{shown} is not a recording; give the folder that a running `lanescope record` is writing"
        ),
    })?;
    let stream = SocketAddr::from_abstract_name(name).and_then(|address| UnixStream::connect_addr(&address));
    stream.ok().filter(|stream| peer(stream) == Some(owner)).ok_or_else(|| {
        format!("the recorder of {shown} was killed, or is on another host or in another container; run this beside it")
    })
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

pub(crate) fn peer(stream: &UnixStream) -> Option<u32> {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as u32);
    // SAFETY: the descriptor is open, and the place has that size.
    let status = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        )
    };
    (status == 0).then_some(peer.uid)
}
