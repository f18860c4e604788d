//! Samples each thread's stack in a signal handler.
//!
//! Every thread has a POSIX timer on its CPU clock. That fires on the scheduler's tick, as the thread returns
//! to user code, so it interrupts no system call. Where perf events are allowed, its first tick opens one, which
//! keeps the exact rate; a thread too short to see a tick never pays for that. An unprivileged event skips
//! the periods that end in the kernel, so from then on the timer samples those.
//!
//! Weights come from the thread's CPU clock, so they add up to its CPU time whatever is skipped.

pub mod actions;
mod aside;
mod clocks;
pub(crate) mod dozing;
mod handler;
pub mod masks;
pub mod merging;

use std::cell::Cell;
use std::num::NonZeroU64;

use clocks::{PerfEvent, Timer};
use lanescope_channel::sys;
use lanescope_model::rows::{self, NoticeKind, SampleKind};
use lanescope_model::{Sampling, wire};
use lanescope_session::{Thread, Topics};

use crate::local::local;
use crate::{Call, SOURCE, experiment, usage};

/// Three of the slowest ticks that Linux has.
const MAX_TICKS_LATE_NS: u64 = 30_000_000;
/// The kernel's frame with AVX-512, and what the handler needs before it moves to a stack of its own.
const LEAST_SIGNAL_STACK: usize = 4608;

/// One thread's state. It begins as zeros.
pub(crate) struct Sampler {
    is_running: Cell<bool>,
    cpu_timer: Cell<Option<Timer>>,
    real_timer: Cell<Option<Timer>>,
    perf_event: Cell<PerfEvent>,
    /// It was refused, or the thread is ending.
    may_not_open: Cell<bool>,
    /// The thread's CPU time and context switches when the event was last weighed up.
    last_review: Cell<(u64, u64)>,
    /// How far along the thread's CPU clock the samples reach.
    accounted_ns: Cell<u64>,
    /// The same when they first fell in this pause.
    unwanted_since_ns: Cell<Option<NonZeroU64>>,
    /// Its timer has been stopped for a pause, and has not ticked since.
    is_dozing: Cell<bool>,
    /// By [`SampleKind`]: samples that fell inside the profiler, where they could not be written.
    own_ns: [Cell<u64>; 2],
    /// By [`SampleKind`]: samples that were skipped before `quiet_until_ns`, as the stack is slow to walk.
    carried_ns: [Cell<u64>; 2],
    quiet_until_ns: Cell<i64>,
    was_slow: Cell<bool>,
    routine: Cell<usize>,
    /// Those of our signals that the program thinks that it has blocked.
    pub(crate) seemingly_blocked: Cell<u64>,
    /// Those that the thread has sent itself, and that have not arrived.
    awaited: Cell<u64>,
}

fn period_ns(settings: &Sampling) -> u64 {
    1_000_000_000 / u64::from(settings.rate.max(1))
}

/// A seccomp filter that the recorder does not have may end the program for a call that it does not expect.
fn has_own_filter(settings: &Sampling) -> bool {
    !settings.is_under_seccomp && sys::is_under_seccomp()
}

fn cpu_ns() -> u64 {
    usage::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

pub(crate) fn install(settings: &Sampling) {
    for signal in std::iter::once(settings.cpu_signal).chain(settings.real_time_signal) {
        actions::take(signal.into());
    }
}

/// For a forked child, which has none of its parent's timers and events.
pub(crate) fn disown() {
    let sampler = &local().sampler;
    dozing::forget_all();
    sampler.cpu_timer.set(None);
    sampler.real_timer.set(None);
    sampler.perf_event.take();
    sampler.may_not_open.set(false);
    sampler.last_review.take();
    sampler.awaited.take();
    sampler.own_ns.iter().chain(&sampler.carried_ns).for_each(|ns| ns.set(0));
}

pub(crate) fn start(thread: &mut Thread, routine: Option<usize>) {
    let (Some(settings), sampler) = (SOURCE.sampling.get(), &local().sampler) else { return };
    let is_first_thread = local().tid.get() == std::process::id();
    sampler.routine.set(routine.unwrap_or(sampler.routine.get()));
    sampler.accounted_ns.set(if is_first_thread { cpu_ns() } else { 0 });
    if is_first_thread {
        announce(thread, settings, sampler.accounted_ns.get());
    }
    if !experiment::is_on() {
        return start_timers(thread, settings);
    }
    experiment::begin_thread();
    experiment::as_delay(|| {
        start_timers(thread, settings);
        // It cannot wait for a tick, which a short thread may never see.
        if settings.uses_perf_events {
            thread.with_room(|thread| sampler.review_perf_event(thread, settings));
        }
        sampler.accounted_ns.set(cpu_ns());
    });
}

/// The sampling of one thread, for a recording that the program begins itself.
pub struct Late {
    /// The CPU time of the process's other threads as it began.
    others_ns: u64,
    own_ns: u64,
}

impl Late {
    /// Less is not worth a warning.
    const NOTABLE_NS: u64 = 50_000_000;

    /// `None` if the calling thread is being sampled already.
    pub fn start(thread: &mut Thread) -> Option<Self> {
        let (settings, sampler) = (SOURCE.sampling.get()?, &local().sampler);
        announce(thread, settings, 0);
        (!sampler.is_running.get()).then(|| {
            // SAFETY: it only reads.
            sampler.routine.set(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize);
            sampler.accounted_ns.set(cpu_ns());
            start_timers(thread, settings);
            Self::now()
        })
    }

    fn now() -> Self {
        let (own_ns, all_ns) = (cpu_ns(), usage::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or(0));
        Self { others_ns: all_ns.saturating_sub(own_ns), own_ns }
    }

    pub fn stop(self, thread: &mut Thread) {
        stop(thread);
        let now = Self::now();
        let missed_ns = now.others_ns.saturating_sub(self.others_ns);
        if missed_ns > Self::NOTABLE_NS.max(now.own_ns.saturating_sub(self.own_ns) / 4) {
            let message = format!(
                "other threads used {} ms of CPU time, which is in no figure here; `lanescope record` samples them all",
                missed_ns / 1_000_000
            );
            thread.notice(NoticeKind::Warning, &message, 1);
        }
    }
}

fn announce(thread: &mut Thread, settings: &Sampling, cpu_ns: u64) {
    let sampler =
        if settings.uses_perf_events { rows::Sampler::PerfEvents } else { rows::Sampler::PosixTimers };
    thread.emit(Topics::CONTEXT, wire::Sampling { sampler, rate: settings.rate.into(), cpu_ns });
}

fn start_timers(thread: &mut Thread, settings: &Sampling) {
    let (period, sampler) = (period_ns(settings), &local().sampler);
    sampler.is_dozing.take();
    sampler.unwanted_since_ns.take();
    sampler.is_running.set(true);
    masks::unblock();
    let real_timer = |signal| Timer::start(libc::CLOCK_MONOTONIC, signal, period, period);
    sampler.cpu_timer.set(Timer::start(libc::CLOCK_THREAD_CPUTIME_ID, settings.cpu_signal, 1_000, period));
    sampler.real_timer.set(settings.real_time_signal.and_then(real_timer));
    if sampler.cpu_timer.get().is_none() {
        let message = "threads could not be given a timer, and have no samples; raise `ulimit -i`";
        thread.notice(NoticeKind::Loss, message, 1);
    }
}

pub(crate) fn stop(thread: &mut Thread) {
    let sampler = &local().sampler;
    let close = || {
        sampler.unlist();
        [sampler.cpu_timer.take(), sampler.real_timer.take()].into_iter().flatten().for_each(Timer::delete);
        sampler.perf_event.take().close();
    };
    if experiment::is_on() {
        settle(thread);
        experiment::as_delay(close);
        experiment::end_thread();
    } else {
        close();
        settle(thread);
    }
    sampler.is_running.set(false);
}

/// `sigaltstack`. Samples would overflow a stack that is too small, though the program's own signals never come.
pub fn set_signal_stack(call: Call) -> usize {
    let status = call.proceed();
    // SAFETY: it is null, or the call has just read it.
    let stack = (status as i32 == 0)
        .then(|| unsafe { (call.arguments[0] as *const libc::stack_t).as_ref() })
        .flatten();
    if stack.is_some_and(|stack| stack.ss_flags & libc::SS_DISABLE == 0 && stack.ss_size < LEAST_SIGNAL_STACK)
    {
        Thread::if_known(|thread| {
            if local().sampler.is_running.get() {
                stop(thread);
                thread.notice(
                    NoticeKind::Loss,
                    "threads stopped being sampled, as their stacks for signals are too small",
                    1,
                );
            }
        });
    }
    status
}

/// Gives the CPU time since the last sample to that sample's stack, so that a short thread is not missed.
pub(crate) fn settle(thread: &mut Thread) {
    let (sampler, now_ns) = (&local().sampler, cpu_ns());
    if let Some(settings) = SOURCE.sampling.get().filter(|_| sampler.is_running.get()) {
        let rest_ns = now_ns.saturating_sub(sampler.accounted_ns.replace(now_ns));
        // More than that means that the signals did not come, which the report must be left to notice.
        let has_ticked = rest_ns <= 2 * period_ns(settings) + MAX_TICKS_LATE_NS && !sampler.is_dozing.get();
        let weight_ns = if has_ticked { rest_ns } else { 0 };
        let weight_ns = weight_ns + sampler.carried_ns[SampleKind::Cpu as usize].take();
        sampler.write_own(thread);
        if experiment::is_on() {
            experiment::sample_again(weight_ns);
        } else if thread.wants(Topics::SAMPLES) && weight_ns > 0 {
            let stack = thread.last_sampled_stack(sampler.routine.get());
            thread.emit(Topics::SAMPLES, wire::Rest { stack, weight_ns });
        }
    }
}

impl Sampler {
    fn write_own(&self, thread: &mut Thread) {
        for (kind, own_ns) in [SampleKind::Cpu, SampleKind::RealTime].into_iter().zip(&self.own_ns) {
            if let weight_ns @ 1.. = own_ns.take() {
                thread.emit(Topics::SAMPLES, wire::Sample { stack: 0, kind, weight_ns });
            }
        }
    }
}
