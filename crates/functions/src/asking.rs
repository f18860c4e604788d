//! Puts a question to the recorder, on a connection that lasts no longer.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lanescope_model::instrumentation::Question;
use lanescope_model::rows::NoticeKind;
use lanescope_session::Thread;

use crate::SETTINGS;

/// A library of a gigabyte takes seconds.
const ANSWER_WAIT: Duration = Duration::from_secs(120);
const CANCEL_DISABLE: c_int = 1;

static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

pub(crate) fn ask(question: &Question, thread: &mut Thread) -> Option<Vec<u8>> {
    let (socket, mut state) = (&SETTINGS.get().filter(|_| !HAS_GIVEN_UP.load(Relaxed))?.socket, 0);
    // SAFETY: the pointer is valid. A cancellation must not unwind through our frames.
    unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut state) };
    let answer = exchange(socket, &question.encode());
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &mut state) };
    let give_up = |error: &io::Error| {
        HAS_GIVEN_UP.store(true, Relaxed);
        let message =
            format!("some functions are not traced, as their process could not ask the recorder: {error}");
        thread.notice(NoticeKind::Warning, &message, 1);
    };
    answer.inspect_err(give_up).ok()
}

fn exchange(socket: &str, question: &[u8]) -> io::Result<Vec<u8>> {
    let (mut stream, mut answer) =
        (UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?, Vec::new());
    if !is_ours(&stream) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    stream.set_read_timeout(Some(ANSWER_WAIT))?;
    stream.write_all(question)?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_end(&mut answer).map(|_| answer)
}

/// The answer becomes code, and anyone may take the name of a recorder that has ended.
fn is_ours(stream: &UnixStream) -> bool {
    let (mut peer, mut size) =
        (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as u32);
    // SAFETY: the descriptor is open, and the place has that size.
    unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        );
        [libc::geteuid(), 0].contains(&peer.uid)
    }
}
