//! The thread that polls the host and the processes.

use std::sync::mpsc::{Receiver, RecvTimeoutError};

use lanescope_channel::clock::host_ns;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::descriptors::Allowance;
use crate::host::{Frequency, Load};
use crate::pace::{METRIC_PERIOD_NS, Meter, Pace, time_until};
use crate::process::Process;
use crate::quota::Quota;
use crate::reading::Outbox;
use crate::{procfs, threads};

/// Thousands at once would hold up the metrics, and spend in a moment what a short run never saves up.
const THREADS_A_ROUND: usize = 128;

pub(crate) enum Request {
    Watch(u32),
    Forget(u32),
}

/// Runs until the sender of the requests is dropped.
pub(crate) fn run(kept_files: usize, requests: &Receiver<Request>, mut outbox: Outbox) {
    let allowance = Allowance::new(kept_files);
    let (mut load, mut frequency, mut processes) =
        (Load::new(), Frequency::new(&allowance), Processes::new(&allowance));
    let mut quota = Quota::new();
    load.poll(&outbox);
    let (now_ns, meter) = (host_ns(), &mut Meter::start());
    let mut load_pace = Pace::new(now_ns, METRIC_PERIOD_NS, 0.3);
    let mut frequency_pace = Pace::new(now_ns, METRIC_PERIOD_NS, 0.1);
    let mut process_pace = Pace::new(now_ns, METRIC_PERIOD_NS, 0.7);
    let mut thread_pace = Pace::new(now_ns, threads::PERIOD_NS, 0.7);
    loop {
        let others = [&frequency_pace, &process_pace, &thread_pace].map(Pace::due_ns);
        let mut pause = time_until(others.into_iter().fold(load_pace.due_ns(), i64::min));
        // A storm of short processes must not wake us for each.
        if process_pace.is_in_debt(host_ns()) {
            std::thread::sleep(std::mem::take(&mut pause));
        }
        match requests.recv_timeout(pause) {
            Ok(first) => {
                std::iter::once(first).chain(requests.try_iter()).for_each(|request| processes.note(request));
                if !process_pace.is_in_debt(host_ns()) {
                    processes.admit(&mut outbox);
                }
                process_pace.charge(host_ns(), meter.lap_ns());
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        process_pace.run_if_due(meter, || processes.poll(&mut outbox));
        load_pace.run_if_due(meter, || {
            load.poll(&outbox);
            quota.poll(&outbox);
        });
        frequency_pace.run_if_due(meter, || frequency.poll(&outbox));
        thread_pace.run_if_due(meter, || processes.poll_threads(&outbox));
    }
}

struct Processes {
    are_in_proc: bool,
    allowance: Allowance,
    /// Asked for, but not yet looked at.
    waiting: FxHashSet<u32>,
    watched: FxHashMap<u32, Process>,
    /// Those whose threads this pass has yet to read.
    unread: Vec<u32>,
}

impl Processes {
    fn new(allowance: &Allowance) -> Self {
        Self {
            are_in_proc: procfs::shows_our_pids(),
            allowance: allowance.clone(),
            waiting: FxHashSet::default(),
            watched: FxHashMap::default(),
            unread: Vec::new(),
        }
    }

    fn note(&mut self, request: Request) {
        match request {
            Request::Watch(pid) => _ = self.waiting.insert(pid),
            Request::Forget(pid) => {
                self.waiting.remove(&pid);
                self.watched.remove(&pid);
            }
        }
    }

    fn admit(&mut self, outbox: &mut Outbox) {
        for pid in self.waiting.drain() {
            if self.watched.get_mut(&pid).is_none_or(Process::is_replaced) {
                let mut process = Process::new(pid, self.are_in_proc, &self.allowance);
                if process.poll(host_ns(), outbox).is_ok() {
                    self.watched.insert(pid, process);
                }
            }
        }
    }

    fn poll(&mut self, outbox: &mut Outbox) {
        self.watched.retain(|_, process| process.poll(host_ns(), outbox).is_ok());
        self.admit(outbox);
    }

    fn poll_threads(&mut self, outbox: &Outbox) {
        if self.unread.is_empty() {
            self.unread.extend(self.watched.keys());
        }
        let mut quota = THREADS_A_ROUND;
        while quota > 0
            && let Some(pid) = self.unread.last()
        {
            if self
                .watched
                .get_mut(pid)
                .is_none_or(|process| process.poll_threads(host_ns(), &mut quota, outbox))
            {
                self.unread.pop();
            }
        }
    }
}
