//! Takes snapshots without holding up the recorder: one waits for late rows, and is then written by a thread.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lanescope_channel::{clock, procfs};
use lanescope_collate::Collator;

use crate::asking;
use crate::control::{Caller, Status};
use crate::sink::Sink;

/// Two flushes of the GPU's records.
const LEAST_WAIT: Duration = Duration::from_millis(120);
/// For the names of new frames.
const MOST_WAIT: Duration = Duration::from_secs(1);
/// A thread that runs gives a sample more often than this.
const SILENCE_NS: i64 = 50_000_000;

struct Order {
    cause: String,
    path: PathBuf,
    caller: Option<(Caller, Status)>,
    event_ns: i64,
    made: Instant,
}

pub(crate) struct Snapshots {
    folder: PathBuf,
    signal: Option<u8>,
    tell: fn(&str),
    last_number: u32,
    pub(crate) count: u32,
    orders: Vec<Order>,
    writers: Vec<JoinHandle<()>>,
}

impl Snapshots {
    pub(crate) fn new(recording: &Path, signal: Option<u8>, tell: fn(&str)) -> Self {
        let folder = std::path::absolute(recording).unwrap_or(recording.into()).join("snapshots");
        Self { folder, signal, tell, last_number: 0, count: 0, orders: Vec::new(), writers: Vec::new() }
    }

    pub(crate) fn order(
        &mut self,
        cause: String,
        path: Option<PathBuf>,
        caller: Option<(Caller, Status)>,
        collator: &Collator,
    ) {
        let (event_ns, namespace) = (clock::host_ns(), procfs::pid_namespace());
        for (pid, tid) in
            collator.silent_threads(event_ns - SILENCE_NS).filter(|(pid, _)| pid.namespace == namespace)
        {
            self.signal.into_iter().for_each(|signal| asking::ask(pid.number, tid, signal));
        }
        let path = path.unwrap_or_else(|| self.next_path());
        self.count += 1;
        self.orders.push(Order { cause, path, caller, event_ns, made: Instant::now() });
    }

    fn next_path(&mut self) -> PathBuf {
        loop {
            self.last_number += 1;
            let path = self.folder.join(format!("{}.lanescope", self.last_number));
            if path.symlink_metadata().is_err() {
                return path;
            }
        }
    }

    /// Call it after each drain. With `is_last`, it returns when all are written.
    pub(crate) fn advance(&mut self, is_last: bool, collator: &mut Collator, sink: &mut Sink) {
        let wait = if sink.is_naming() { MOST_WAIT } else { LEAST_WAIT };
        for order in self.orders.extract_if(.., |order| is_last || order.made.elapsed() >= wait) {
            let (snapshot, tell) = (sink.snapshot(order.cause.clone(), order.event_ns, collator), self.tell);
            let write = move || {
                // SAFETY: it takes a plain number. On Linux it changes the calling thread alone.
                unsafe { libc::nice(10) };
                let written = snapshot.and_then(|snapshot| snapshot.write(&order.path));
                let path = order.path.to_string_lossy().into_owned();
                match (order.caller, written.map_err(|error| format!("no snapshot was taken: {error}"))) {
                    (Some((caller, status)), written) => {
                        caller.answer(written.map(|()| Status { path: Some(path), ..status }))
                    }
                    (None, Ok(())) => tell(&format!("{}: wrote the snapshot {path}", order.cause)),
                    (None, Err(error)) => tell(&format!("warning: {}, but {error}", order.cause)),
                }
                // The allocator would keep what this has freed, for as long as a server runs.
                // SAFETY: it takes a plain number.
                unsafe { libc::malloc_trim(0) };
            };
            match std::thread::Builder::new().name("snapshot".into()).spawn(write) {
                Ok(writer) => self.writers.push(writer),
                Err(error) => {
                    tell(&format!("warning: no snapshot was taken, as no thread could be started: {error}"))
                }
            }
        }
        self.writers
            .extract_if(.., |writer| is_last || writer.is_finished())
            .for_each(|writer| drop(writer.join()));
    }
}
