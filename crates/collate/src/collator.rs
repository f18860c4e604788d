//! Drains a channel, and keeps track of the processes that write to it.

use lanescope_channel::{Channel, Owner, Reader, clock};
use lanescope_model::rows::{self, NoticeKind};
use lanescope_model::wire::{Any, Hello};
use lanescope_model::{Batch, ProcessId};
use rustc_hash::FxHashMap;

use crate::Output;
use crate::merge::{Merger, Run, StreamKey};
use crate::process::Process;
use crate::timebase::Timebase;

/// Records applied between two chances for the consumer to empty the output.
const RECORDS_A_TURN: usize = 8192;
const SNAPSHOT_EVERY_NS: i64 = 10_000_000_000;
/// Past this many open things a process's are left out of [`Collator::open_rows`], which is called often.
const MAX_OPEN_ROWS: usize = 100_000;

pub struct Options {
    pub part: u32,
    /// Whether to work out retirements.
    pub retire: bool,
    /// Whether GPU work and flush marks come through this channel, so that launches can be reconciled.
    pub awaits_work: bool,
    pub demangle: fn(&str) -> Option<String>,
}

/// A process's number, and the namespace in which it has that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pid {
    pub namespace: u64,
    pub number: u32,
}

pub struct Collator {
    pub output: Output,
    merger: Merger,
    timebase: Timebase,
    processes: Processes,
    noted_losses: [u64; 3],
    next_snapshot_ns: i64,
}

#[derive(Default)]
struct Processes {
    awaits_work: bool,
    by_owner: FxHashMap<Owner, Process>,
    /// One that was announced and has written nothing yet has the owner [`ANNOUNCED`].
    owners: FxHashMap<Pid, Owner>,
    /// Owners that have run another program since, whose chunks can be freed.
    replaced: Vec<Owner>,
    /// Records that did not decode, or came from nobody known.
    unreadable: u64,
}

const ANNOUNCED: Owner = 0;

impl Collator {
    pub fn new(reader: Reader, options: &Options) -> Self {
        Self {
            output: Output::new(options),
            timebase: Timebase::new(reader.channel().config().ticks),
            merger: Merger::new(reader),
            processes: Processes { awaits_work: options.awaits_work, ..Processes::default() },
            noted_losses: [0; 3],
            next_snapshot_ns: 0,
        }
    }

    pub fn channel(&self) -> &Channel {
        self.merger.reader.channel()
    }

    /// Changes [`Options::awaits_work`].
    pub fn await_work(&mut self, awaits_work: bool) {
        self.processes.awaits_work = awaits_work;
        self.processes.by_owner.values_mut().for_each(|process| process.awaits_work = awaits_work);
    }

    /// Gives a row to the one process that the consumer started itself, whether or not it ever writes.
    pub fn announce(&mut self, pid: Pid, command: &str, start_ns: i64) {
        let (id, command) = (self.output.ids.fresh(), self.output.intern(command));
        let row = rows::Process { id, pid: pid.number.into(), command, start_ns, ..Default::default() };
        self.processes.add(pid, ANNOUNCED, row, &mut self.output);
    }

    /// Applies all that was written before the call. `turn` is called often, to empty the output if it
    /// has grown enough. Returns the bytes read from the channel.
    pub fn drain(&mut self, mut turn: impl FnMut(&mut Output)) -> usize {
        let now = self.timebase.advance();
        let words = self.merger.poll();
        let Self { merger, processes, timebase, output, .. } = self;
        let mut applied = 0;
        let ended = merger.merge(now, |key, run| {
            applied += processes.apply(key, run, timebase, output);
            if applied >= RECORDS_A_TURN {
                applied = 0;
                turn(output);
            }
        });
        for StreamKey { owner, stream } in ended {
            let thread =
                processes.by_owner.get_mut(&owner).and_then(|process| process.threads.remove(&stream));
            thread.into_iter().for_each(|mut thread| thread.close(thread.last_seen_ns, output));
        }
        processes.replaced.drain(..).for_each(|owner| merger.reader.release(owner));
        self.count_losses();
        let now_ns = self.timebase.ns(now);
        if now_ns >= self.next_snapshot_ns {
            self.output.batch.push(self.timebase.snapshot());
            self.next_snapshot_ns = now_ns + SNAPSHOT_EVERY_NS;
        }
        turn(&mut self.output);
        words * 8
    }

    fn count_losses(&mut self) {
        let losses = [
            (
                self.channel().dropped(),
                "records were dropped because the buffer was full; a larger buffer helps",
            ),
            (
                self.channel().skipped(),
                "annotations were skipped because a signal handler had interrupted the profiler on their thread",
            ),
            (
                self.merger.malformed + self.processes.unreadable,
                "records were unreadable; the program may have written over the profiler's memory",
            ),
        ];
        for ((total, message), noted) in losses.into_iter().zip(&mut self.noted_losses) {
            if total > *noted {
                self.output.note(NoticeKind::Loss, message, total - std::mem::replace(noted, total));
            }
        }
    }

    /// The processes that have not been ended.
    pub fn running(&self) -> impl Iterator<Item = Pid> {
        self.processes.owners.keys().copied()
    }

    /// Those of them, but for one, that have not said that they are exiting.
    pub fn survivors(&self, but_for: Pid) -> impl Iterator<Item = Pid> {
        let runs_on =
            |owner| self.processes.by_owner.get(owner).is_some_and(|process| process.row.end_ns.is_none());
        self.processes
            .owners
            .iter()
            .filter(move |&(&pid, owner)| pid != but_for && runs_on(owner))
            .map(|(&pid, _)| pid)
    }

    pub fn has_heard_from(&self, pid: Pid) -> bool {
        self.processes.owners.get(&pid).is_some_and(|&owner| owner != ANNOUNCED)
    }

    /// Closes what a process left open. Drain between its death and this call. `amend` may add what
    /// the caller knows of how it ended.
    pub fn end(&mut self, pid: Pid, amend: impl FnOnce(&mut rows::Process)) {
        let Some(owner) = self.processes.owners.remove(&pid) else { return };
        let Some(mut process) = self.processes.by_owner.remove(&owner) else { return };
        amend(&mut process.row);
        process.close(process.row.end_ns.unwrap_or_else(clock::host_ns), &mut self.output);
        self.output.batch.push(process.row);
        if owner != ANNOUNCED {
            self.merger.reader.release(owner);
        }
    }

    /// Ends every process.
    pub fn finish(&mut self) {
        for pid in self.running().collect::<Vec<_>>() {
            self.end(pid, |_| {});
        }
        self.output.batch.push(self.timebase.snapshot());
    }

    /// The rows that [`Self::finish`] would add now: what is open, and the time.
    pub fn open_rows(&self) -> Batch {
        let (mut batch, now_ns) = (Batch::default(), clock::host_ns());
        let processes =
            self.processes.by_owner.values().filter(|process| process.open_count() < MAX_OPEN_ROWS);
        processes.for_each(|process| process.open_rows(now_ns, &mut batch));
        batch.push(self.timebase.snapshot());
        batch
    }
}

impl Processes {
    /// Applies at least one record of a run, and returns how many.
    fn apply(&mut self, key: StreamKey, run: &mut Run, time: &Timebase, out: &mut Output) -> usize {
        let mut greeting = None;
        if !self.by_owner.contains_key(&key.owner) {
            let Some(record) = run.next() else { return 1 };
            let Some(Any::Hello(hello)) = Any::decode(record) else {
                self.unreadable += 1;
                return 1;
            };
            self.meet(key.owner, &hello, time.ns(record[1]), out);
            greeting = Some(hello);
        }
        let Some(process) = self.by_owner.get_mut(&key.owner) else { return 1 };
        let mut thread = process.threads.remove(&key.stream).unwrap_or_default();
        thread.hello = greeting.unwrap_or(thread.hello);
        let mut applied = 1;
        for record in run.take(RECORDS_A_TURN) {
            self.unreadable += u64::from(!process.apply(record, &mut thread, time, out));
            applied += 1;
        }
        process.threads.insert(key.stream, thread);
        applied
    }

    fn meet(&mut self, owner: Owner, hello: &Hello, now_ns: i64, out: &mut Output) {
        let pid = Pid { namespace: hello.pid_namespace, number: hello.pid };
        let mut continued = None;
        if let Some(&earlier) = self.owners.get(&pid)
            && let Some(mut process) = self.by_owner.remove(&earlier)
        {
            process.close(now_ns, out);
            self.replaced.extend((earlier != ANNOUNCED).then_some(earlier));
            // After `exec` it is the same process. After an exit it is a new one with the same number.
            continued = process.row.end_ns.is_none().then_some(process.row);
        }
        let row = continued.unwrap_or_else(|| {
            let parent = self.owners.get(&Pid { number: hello.parent_pid, ..pid });
            let parent = parent.and_then(|owner| self.by_owner.get(owner)).map(|parent| parent.row);
            rows::Process {
                id: out.ids.fresh(),
                pid: hello.pid.into(),
                parent: parent.map_or(ProcessId::NONE, |parent| parent.id),
                start_ns: now_ns,
                ..Default::default()
            }
        });
        self.add(pid, owner, row, out);
    }

    fn add(&mut self, pid: Pid, owner: Owner, row: rows::Process, out: &mut Output) {
        out.batch.push(row);
        self.owners.insert(pid, owner);
        self.by_owner.insert(owner, Process::new(row, self.awaits_work));
    }
}
