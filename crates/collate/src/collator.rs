//! Drains a channel.

use lanescope_channel::{Channel, Reader, clock};
use lanescope_model::rows::{NoticeKind, Sampler};
use lanescope_model::{Batch, GpuId, NameId, ProcessId, TrackId};
use rustc_hash::FxHashMap;

use crate::amd_code::Symbol;
use crate::family::{Expected, Family, RECORDS_A_TURN};
use crate::merge::{Merger, StreamKey};
use crate::timebase::Timebase;
use crate::{Output, Pid, Reaping};

const SNAPSHOT_EVERY_NS: i64 = 10_000_000_000;
/// Past this many open things a process's are left out of [`Collator::open_rows`], which is called often.
const MAX_OPEN_ROWS: usize = 100_000;

pub struct Options {
    pub part: u32,
    /// Whether to work out retirements.
    pub retire: bool,
    /// Whether [`Collator::forget`] will be called.
    pub forgets: bool,
    /// Whether GPU work and flush marks come through this channel, so that launches can be reconciled.
    pub awaits_work: bool,
    pub demangle: fn(&str) -> Option<String>,
    /// Names a code object by its content. Without it, they are not kept.
    pub digest: Option<fn(&[u8]) -> String>,
    /// The functions of a code object whose samples come as addresses.
    pub functions_in: fn(&[u8]) -> Vec<Symbol>,
    /// Why the program at this path did not load the injected library.
    pub why_not_followed: fn(&str) -> &'static str,
    /// Each takes about 150 bytes, and deep recursion makes new ones without end.
    pub max_stacks: usize,
}

impl Default for Options {
    fn default() -> Self {
        let why_not_followed = |_: &str| "it did not load lanescope's library";
        Self {
            part: 0,
            retire: false,
            forgets: false,
            awaits_work: false,
            demangle: |_| None,
            digest: None,
            functions_in: |_| Vec::new(),
            why_not_followed,
            max_stacks: 7_000_000,
        }
    }
}

pub struct Collator {
    pub output: Output,
    merger: Merger,
    timebase: Timebase,
    pub(crate) family: Family,
    pub(crate) metrics: FxHashMap<(ProcessId, GpuId, NameId), TrackId>,
    noted_losses: [u64; 3],
    next_snapshot_ns: i64,
}

impl Collator {
    pub fn new(reader: Reader, options: &Options) -> Self {
        Self {
            output: Output::new(options),
            timebase: Timebase::new(reader.channel().config().ticks),
            merger: Merger::new(reader),
            family: Family::new(options),
            metrics: FxHashMap::default(),
            noted_losses: [0; 3],
            next_snapshot_ns: 0,
        }
    }

    pub fn channel(&self) -> &Channel {
        self.merger.reader.channel()
    }

    /// Changes [`Options::awaits_work`].
    pub fn await_work(&mut self, awaits_work: bool) {
        self.family.awaits_work = awaits_work;
        self.family.by_owner.values_mut().for_each(|process| process.awaits_work = awaits_work);
    }

    /// Gives a row to the process that the consumer started itself, whether or not it ever writes. `program` is
    /// its path, if it is meant to load the injected library.
    pub fn announce(&mut self, pid: Pid, command: &str, program: Option<&str>, start_ns: i64) {
        let (command, path) = (self.output.intern(command), program.map(|path| self.output.intern(path)));
        self.family.announce(Pid { number: 0, ..pid }, pid, command, start_ns, &mut self.output);
        let expected = path.map(|path| Expected { path, command, obstacle: None });
        self.family.get(pid).into_iter().for_each(|process| process.expected = expected);
    }

    /// Applies all that was written before the call. `turn` is called often, to empty the output if it
    /// has grown enough. Returns the bytes read from the channel.
    pub fn drain(&mut self, mut turn: impl FnMut(&mut Output)) -> usize {
        let now = self.timebase.advance();
        let words = self.merger.poll();
        let Self { merger, family, timebase, output, .. } = self;
        let mut applied = 0;
        let ended = merger.merge(now, |key, run| {
            applied += family.apply(key, run, timebase, output);
            if applied >= RECORDS_A_TURN {
                applied = 0;
                turn(output);
            }
        });
        for StreamKey { owner, stream } in ended {
            family
                .by_owner
                .get_mut(&owner)
                .into_iter()
                .for_each(|process| process.end_stream(stream, output));
        }
        family.gone.drain(..).for_each(|owner| merger.reader.release(owner));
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
                "annotations were skipped because a signal handler had interrupted the profiler on their thread, or had too little stack",
            ),
            (
                self.merger.malformed + self.family.unreadable,
                "records were unreadable; the program may have written over the profiler's memory",
            ),
        ];
        for ((total, message), noted) in losses.into_iter().zip(&mut self.noted_losses) {
            if total > *noted {
                self.output.note(NoticeKind::Loss, message, total - std::mem::replace(noted, total));
            }
        }
    }

    /// Pauses or resumes every process that has written. Drain just before.
    pub fn set_paused(&mut self, is_paused: bool) {
        let now_ns = clock::host_ns();
        self.family.heard_from().for_each(|process| process.set_paused(is_paused, now_ns, &mut self.output));
        self.channel().throw_switch(is_paused);
    }

    /// Whether some process is being recorded; `None` if none has written.
    pub fn is_any_recorded(&mut self) -> Option<bool> {
        self.family.heard_from().map(|process| !process.pause.is_on()).max()
    }

    /// Whether any process has begun unpaused, or has resumed.
    pub fn has_recorded(&self) -> bool {
        self.output.has_recorded
    }

    /// Whether GPU work that has been launched is still to come.
    pub fn awaits_work(&self) -> bool {
        self.family.by_owner.values().any(|process| process.gpu.launches.len() > 0)
    }

    /// The threads that are in no recorded wait, and have given no stack since then.
    pub fn silent_threads(&self, since_ns: i64) -> impl Iterator<Item = (Pid, u32)> {
        let sampled = self.family.by_owner.values().filter(|process| process.row.sampler != Sampler::Off);
        let threads = sampled
            .filter(|process| !process.pause.is_on() && process.expected.is_none())
            .flat_map(|process| process.threads.values());
        threads
            .filter(move |thread| {
                thread.handle != 0 && thread.waits.current().is_none() && thread.sighting.0 < since_ns
            })
            .map(|thread| (thread.pid(), thread.hello.tid))
    }

    /// The processes that have not been ended.
    pub fn running(&self) -> impl Iterator<Item = Pid> {
        self.family.owners.keys().copied()
    }

    /// Those of them, but for one, that have not said that they are exiting.
    pub fn survivors(&self, but_for: Pid) -> impl Iterator<Item = Pid> {
        let runs_on =
            |owner| self.family.by_owner.get(owner).is_some_and(|process| process.row.end_ns.is_none());
        self.family
            .owners
            .iter()
            .filter(move |&(&pid, owner)| pid != but_for && runs_on(owner))
            .map(|(&pid, _)| pid)
    }

    pub fn has_heard_from(&self, pid: Pid) -> bool {
        self.family.has_heard_from(pid)
    }

    /// Says how the process that the consumer started ended.
    pub fn reap(&mut self, pid: Pid, reaping: Reaping) {
        self.family.get(pid).into_iter().for_each(|process| process.row.end_ns = Some(reaping.at_ns));
        self.family.reap(pid, reaping, &mut self.output);
    }

    /// Closes what a process left open. Drain between its death and this call.
    pub fn end(&mut self, pid: Pid) {
        self.family.end(pid, clock::host_ns(), &mut self.output);
    }

    /// Gives up on all that is open, as a session's stop does.
    pub fn close_all(&mut self) {
        let now_ns = clock::host_ns();
        self.family.by_owner.values_mut().for_each(|process| process.close(now_ns, &mut self.output));
    }

    /// Ends every process.
    pub fn finish(&mut self) {
        for pid in self.running().collect::<Vec<_>>() {
            self.end(pid);
        }
        self.output.batch.push(self.timebase.snapshot());
    }

    /// The rows that [`Self::finish`] would add now: what is open, where threads stand, and the time. They may refer
    /// to what this adds to the output.
    pub fn open_rows(&mut self) -> Batch {
        let (mut batch, now_ns) = (Batch::default(), clock::host_ns());
        for process in self.family.by_owner.values().filter(|process| process.open_count() < MAX_OPEN_ROWS) {
            process.open_rows(now_ns, &mut batch);
            process.standings(now_ns, &mut self.output).into_iter().for_each(|row| batch.push(row));
        }
        batch.push(self.timebase.snapshot());
        batch
    }
}
