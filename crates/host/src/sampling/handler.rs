//! What a sampling signal does.

use std::ffi::c_int;

use lanescope_channel::{clock, sys};
use lanescope_model::rows::{NoticeKind, SampleKind};
use lanescope_model::{Sampling, wire};
use lanescope_session::{Thread, Topics, pause};
use lanescope_stacks::scaffolding;
use libc::{siginfo_t, ucontext_t};

use super::clocks::{self, Cause, PerfEvent};
use super::{Sampler, actions, aside, cpu_ns, has_own_filter, merging, period_ns};
use crate::local::local;
use crate::{SOURCE, experiment, usage};

/// Time in the kernel that no tick has caught goes to the next sample once it is this many periods.
const MAX_PERIODS_OWED: u64 = 100;
/// An event sets a hardware timer at each context switch, which takes 3 µs in a virtual machine. So at a rate that
/// ticks can keep, a thread that switches more often than this goes without.
const LEAST_NS_A_SWITCH: u64 = 200_000;
const USUAL_TICK_RATE: u16 = 250;
const REVIEW_EVERY_NS: u64 = 20_000_000;
/// Walking a very deep stack can take longer than a period. Such walks get this part of the thread's time.
const DEEP_WALKS_PART: u64 = 10;
const USUAL_WALK_NS: u64 = 50_000;

/// It runs with all signals blocked.
pub(super) extern "C-unwind" fn on_signal(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    let cause = clocks::cause(info);
    if cause == Some(Cause::CpuTimer) {
        local().sampler.wake(clocks::missed_periods(info));
    }
    cause.into_iter().for_each(|cause| sample(cause, context));
    if merging::is_programs(signal, cause.is_some(), info) || actions::is_gos(signal) {
        actions::pass_to_program(signal, info, context);
    }
}

fn sample(cause: Cause, context: &ucontext_t) {
    let sampler = &local().sampler;
    let Some(settings) = SOURCE.sampling.get().filter(|_| sampler.is_running.get()) else { return };
    let period = period_ns(settings);
    let (kind, weight_ns) = match cause {
        Cause::Question => return answer(context),
        Cause::RealTimer { periods } => (SampleKind::RealTime, periods * period),
        _ => (SampleKind::Cpu, sampler.account(cause, period, context)),
    };
    let work = |thread: &mut Thread| {
        if pause::is_paused() && !thread.wants(Topics::SAMPLES) && !experiment::is_on() {
            if pause::is_for_good() && !has_own_filter(settings) {
                super::stop(thread);
            } else if cause == Cause::CpuTimer {
                sampler.doze(settings);
            }
            return;
        }
        sampler.unwanted_since_ns.take();
        if weight_ns > 0 && experiment::is_on() {
            experiment::sample(context, weight_ns);
        } else if weight_ns > 0 {
            sampler.take(thread, kind, weight_ns, period, context);
        }
        if cause != Cause::PerfEvent && settings.uses_perf_events && !sampler.may_not_open.get() {
            sampler.review_perf_event(thread, settings);
        }
    };
    let is_ours = scaffolding::holds(context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize);
    // SAFETY: all signals are blocked.
    if (is_ours || Thread::if_known(|thread| unsafe { thread.with_room_in_handler(work) }).is_none())
        && !pause::is_paused()
    {
        sampler.own_ns[kind as usize].update(|ns| ns + weight_ns);
    }
}

fn answer(context: &ucontext_t) {
    let work = |thread: &mut Thread| {
        let stack = thread.sampled_stack(context);
        thread.emit(Topics::SAMPLES, wire::Standing { stack });
    };
    // SAFETY: all signals are blocked.
    Thread::if_known(|thread| unsafe { thread.with_room_in_handler(work) });
}

impl Sampler {
    /// The CPU time that a sample now stands for.
    fn account(&self, cause: Cause, period: u64, context: &ucontext_t) -> u64 {
        let has_event = self.perf_event.get().is_open();
        if has_event && cause == Cause::CpuTimer && !lanescope_stacks::was_in_kernel(context) {
            return 0;
        }
        let (owed, period) = (cpu_ns().saturating_sub(self.accounted_ns.get()), PerfEvent::drifting(period));
        let weight = match cause {
            Cause::PerfEvent if owed < MAX_PERIODS_OWED * period => owed.min(period),
            // The period that has begun is the event's.
            Cause::CpuTimer if has_event => owed - owed % period,
            // Whole microseconds store in fewer bytes.
            _ => owed - owed % 1_000,
        };
        self.accounted_ns.update(|ns| ns + weight);
        weight
    }

    fn take(&self, thread: &mut Thread, kind: SampleKind, weight_ns: u64, period: u64, context: &ucontext_t) {
        let (began_ns, carried) = (clock::host_ns(), &self.carried_ns[kind as usize]);
        if began_ns < self.quiet_until_ns.get() {
            return carried.update(|ns| ns + weight_ns);
        }
        // The last walk says whether this one is worth timing by the CPU's clock, which takes a system call.
        let cpu_before = self.was_slow.get().then(cpu_ns);
        let weight_ns = weight_ns + carried.take();
        self.write_own(thread);
        if thread.wants(Topics::SAMPLES) {
            let stack = thread.sampled_stack(context);
            thread.emit(Topics::SAMPLES, wire::Sample { stack, kind, weight_ns });
        }
        let (ended_ns, limit) = (clock::host_ns(), USUAL_WALK_NS.max(period / DEEP_WALKS_PART));
        self.was_slow.set((ended_ns - began_ns) as u64 > limit);
        if let Some(cost) = cpu_before.map(|before| cpu_ns() - before).filter(|&cost| cost > limit) {
            self.accounted_ns.update(|ns| ns + cost);
            self.own_ns[SampleKind::Cpu as usize].update(|ns| ns + cost);
            self.quiet_until_ns.set(ended_ns + (cost * (DEEP_WALKS_PART - 1)) as i64);
        }
    }

    /// Opens the event, or closes it while it costs more than it brings.
    pub(super) fn review_perf_event(&self, thread: &mut Thread, settings: &Sampling) {
        let (since_ns, switches_before) = self.last_review.get();
        if since_ns > 0 && self.accounted_ns.get() < since_ns + REVIEW_EVERY_NS {
            return;
        }
        let usage = usage::of(libc::RUSAGE_THREAD);
        let switches = usage.voluntary_switches + usage.involuntary_switches;
        self.last_review.set((usage.cpu_ns, switches));
        let is_restless = switches.saturating_sub(switches_before) * LEAST_NS_A_SWITCH
            > usage.cpu_ns.saturating_sub(since_ns);
        if is_restless && settings.rate <= USUAL_TICK_RATE {
            return self.perf_event.take().close();
        }
        if self.perf_event.get().is_open() {
            return;
        }
        let (is_allowed, tid) = (!has_own_filter(settings), sys::thread_id());
        let open = || PerfEvent::open(tid, settings.cpu_signal, PerfEvent::drifting(period_ns(settings)));
        // SAFETY: all signals are blocked, and `open` makes only raw system calls.
        match is_allowed.then(|| unsafe { aside::with_own_descriptors(open) }).flatten() {
            Some(event) => self.perf_event.set(event),
            None => {
                self.may_not_open.set(true);
                let message = "some threads could have no perf event, and were sampled by POSIX timers alone; they are \
                               under a seccomp filter, or `ulimit -l` lacks a page for each";
                thread.notice(NoticeKind::Warning, message, 1);
            }
        }
    }
}
