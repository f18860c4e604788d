//! Makes some code seem faster, by holding every other thread up while it runs.
//!
//! The board has the delay that each thread owes. A sample in the target raises it, and excuses its own thread. The others
//! pay at their own samples, and before they wake a thread, which is then excused since its waker has paid.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release};

use lanescope_channel::{clock, sys};
use lanescope_model::experiment::{Board, Claim, Site};
use lanescope_model::wire::FrameWord;
use lanescope_stacks::{Definition, Sink, Walker};
use libc::ucontext_t;

use crate::local::local;

/// A sleep overshoots by about as much.
const LEAST_PAYMENT_NS: i64 = 30_000;
/// In a handler no signal gets through, so a larger debt is paid in parts.
const MOST_PAYMENT_NS: i64 = 200_000_000;

struct Experiment {
    board: &'static Board,
    /// In order of path and function.
    sites: Vec<Site>,
}

static EXPERIMENT: OnceLock<Experiment> = OnceLock::new();

/// One thread's state. It begins as zeros.
pub(crate) struct Participant {
    /// The delay that it has served, or been excused.
    served_ns: Cell<i64>,
    /// The targets of its last sample.
    last_targets: Cell<u64>,
    judge: Cell<Option<Box<(Walker, Judge)>>>,
}

/// Finds the targets that a stack is in.
#[derive(Default)]
struct Judge {
    /// By their numbers in the walker.
    modules: Vec<&'static [Site]>,
    python_lines: Vec<Claim>,
    targets: u64,
}

/// Call it before the first thread is sampled.
pub fn join(path: &str) -> Option<()> {
    let file = std::fs::File::options().read(true).write(true).open(path).ok()?;
    // SAFETY: the file is made for this, and only its board changes.
    let memory = std::mem::ManuallyDrop::new(unsafe { memmap2::MmapMut::map_mut(&file) }.ok()?);
    let sites = Site::decode_all(str::from_utf8(memory.get(size_of::<Board>()..)?).ok()?);
    // SAFETY: a page is aligned, any bytes are a valid board, and it stays mapped.
    EXPERIMENT.set(Experiment { board: unsafe { &*memory.as_ptr().cast() }, sites }).ok()
}

#[inline(always)]
pub(crate) fn is_on() -> bool {
    EXPERIMENT.get().is_some()
}

pub(crate) fn begin_thread() {
    local().participant.judge.set(Some(Box::default()));
    woken();
}

pub(crate) fn end_thread() {
    before_waking();
    local().participant.judge.take();
}

pub(crate) fn sample(context: &ucontext_t, weight_ns: u64) {
    let participant = &local().participant;
    if let Some(mut both) = participant.judge.take() {
        let (walker, judge) = &mut *both;
        walker.sample(context, judge);
        participant.last_targets.set(judge.targets);
        participant.judge.set(Some(both));
    }
    sample_again(weight_ns);
}

/// As if where the last sample was.
pub(crate) fn sample_again(weight_ns: u64) {
    let (Some(Experiment { board, .. }), participant) = (EXPERIMENT.get(), &local().participant) else {
        return;
    };
    let (target, percent) = board.target_and_percent();
    if percent > 0
        && participant.last_targets.get().checked_shr(target.into()).is_some_and(|bits| bits & 1 != 0)
    {
        participant.served_ns.update(|ns| ns + weight_ns as i64 * i64::from(percent) / 100);
        board.delay_ns.fetch_max(participant.served_ns.get(), Relaxed);
        board.samples.fetch_add(1, Relaxed);
    }
    pay(board);
}

/// More may fall due while it sleeps.
fn pay(board: &Board) {
    let served_ns = &local().participant.served_ns;
    if board.delay_ns.load(Relaxed) - served_ns.get() < LEAST_PAYMENT_NS {
        return;
    }
    // A sample's signal would pay the same debt again.
    let (mask, limit_ns) =
        (sys::change_signal_mask(libc::SIG_SETMASK, u64::MAX), served_ns.get() + MOST_PAYMENT_NS);
    while let owed_ns @ LEAST_PAYMENT_NS.. = board.delay_ns.load(Relaxed).min(limit_ns) - served_ns.get() {
        let began_ns = clock::host_ns();
        clock::nap(owed_ns as u32);
        served_ns.update(|ns| ns + clock::host_ns() - began_ns);
    }
    sys::change_signal_mask(libc::SIG_SETMASK, mask);
}

/// All that it owes now, however much that is.
fn settle(board: &Board) {
    let due_ns = board.delay_ns.load(Relaxed);
    while due_ns - local().participant.served_ns.get() >= LEAST_PAYMENT_NS {
        pay(board);
    }
}

/// Also before a wait, since that may release a lock. What it has overslept, the others then owe.
#[inline(always)]
pub(crate) fn before_waking() {
    if let Some(Experiment { board, .. }) = EXPERIMENT.get().filter(|_| local().tid.get() != 0) {
        settle(board);
        board.delay_ns.fetch_max(local().participant.served_ns.get(), Relaxed);
    }
}

/// By another of the program's threads. Time that a sleep or a file takes does not shrink, and excuses nothing.
#[inline(always)]
pub(crate) fn woken() {
    if let Some(Experiment { board, .. }) = EXPERIMENT.get() {
        local().participant.served_ns.update(|ns| ns.max(board.delay_ns.load(Relaxed)));
    }
}

/// The profiler's own work holds its thread up as a delay does, so it is counted as one, and is in no trial's time.
pub(crate) fn as_delay(work: impl FnOnce()) {
    let began_ns = clock::host_ns();
    work();
    local().participant.served_ns.update(|ns| ns + clock::host_ns() - began_ns);
}

/// A unit of the program's work has begun.
pub fn visit() {
    if let Some(Experiment { board, .. }) = EXPERIMENT.get() {
        settle(board);
        board.visited_ns.store(clock::host_ns() - local().participant.served_ns.get(), Relaxed);
        board.visits.fetch_add(1, Release);
    }
}

fn sites_of(path: &str, function: &str) -> &'static [Site] {
    let sites = EXPERIMENT.get().map_or(&[][..], |experiment| &experiment.sites);
    let later = &sites[sites.partition_point(|site| (&*site.path, &*site.function) < (path, function))..];
    &later[..later.partition_point(|site| site.path == path && site.function == function)]
}

fn claim_at(sites: &[Site], place: u64) -> Claim {
    let site = sites.get(sites.partition_point(|site| site.span.end <= place));
    site.filter(|site| site.span.contains(&place)).map(|site| site.claim).unwrap_or_default()
}

fn put<T: Default + Clone>(list: &mut Vec<T>, number: usize, item: T) {
    list.resize(list.len().max(number + 1), T::default());
    list[number] = item;
}

impl Judge {
    fn claim(&self, frame: FrameWord) -> Option<Claim> {
        match frame.python_line() {
            Some(number) => self.python_lines.get(number as usize).copied(),
            None => Some(claim_at(self.modules.get(usize::from(frame.module()?))?, frame.address())),
        }
    }
}

impl Sink for Judge {
    fn define(&mut self, definition: Definition) {
        match definition {
            Definition::Module { number, path, .. } => {
                put(&mut self.modules, number.into(), sites_of(&String::from_utf8_lossy(path), ""))
            }
            Definition::PythonLine { number, function, file, line } => put(
                &mut self.python_lines,
                number as usize,
                claim_at(sites_of(file, function), line.unwrap_or(0).into()),
            ),
            Definition::Stack { frames, .. } => {
                self.targets = 0;
                for &frame in frames {
                    let claim = self.claim(frame).unwrap_or_default();
                    self.targets |= claim.targets;
                    if claim.is_final {
                        break;
                    }
                }
            }
            Definition::Warning(_) => {}
        }
    }
}
