//! Stops a thread's signals in a long pause. In a virtual machine they cost 1%, even if they are ignored.
//!
//! They go on unless a thread of ours polls, since a busy process has no other way to notice the pause's end.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use lanescope_channel::clock;
use lanescope_model::Sampling;
use lanescope_session::pause;

use super::clocks::Timer;
use super::{Sampler, cpu_ns, has_own_filter, period_ns};
use crate::SOURCE;

/// Of a thread's CPU time. Through a shorter pause it keeps its pace, and its perf event.
const LONG_PAUSE_NS: u64 = 100_000_000;

/// Zeros, and the timers that have been stopped. One that finds no room goes on.
static STOPPED: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];
/// The process whose timers they are, or 0 if there are none. In a child, the numbers mean other timers.
static STOPPED_IN: AtomicU32 = AtomicU32::new(0);

fn replace(from: u32, to: u32) -> bool {
    let is_swapped = |place: &AtomicU32| place.compare_exchange(from, to, SeqCst, Relaxed).is_ok();
    STOPPED.iter().any(|place| place.load(Relaxed) == from && is_swapped(place))
}

pub(crate) fn wake_all() {
    fence(SeqCst);
    let is_any_stopped = || matches!(STOPPED_IN.swap(0, SeqCst), pid @ 1.. if pid == std::process::id());
    let Some(settings) = SOURCE.sampling.get().filter(|_| is_any_stopped()) else { return };
    let period = period_ns(settings);
    for timer in STOPPED.iter().filter_map(|place| NonZeroU32::new(place.swap(0, SeqCst)).map(Timer)) {
        // As if it had never stopped, it fires anywhere in a period, counting its wait for a tick.
        let first_ns = 1 + clock::host_ns() as u64 % period.saturating_sub(tick_ns()).max(1);
        // Linux does not soon use a number again, so no other timer is harmed if a thread has just ended.
        timer.set(first_ns, period);
    }
}

/// For a forked child.
pub(super) fn forget_all() {
    STOPPED.iter().filter(|place| place.load(Relaxed) != 0).for_each(|place| place.store(0, Relaxed));
}

fn tick_ns() -> u64 {
    let mut tick = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid. It takes no lock, and cannot fail for this clock.
    unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &mut tick) };
    tick.tv_nsec as u64
}

impl Sampler {
    /// Call it at a tick of the CPU timer whose sample nobody wants.
    pub(super) fn doze(&self, settings: &Sampling) {
        let now_ns = self.accounted_ns.get();
        let since_ns = self.unwanted_since_ns.get().map_or(now_ns, NonZeroU64::get);
        self.unwanted_since_ns.set(NonZeroU64::new(since_ns));
        // Otherwise the timer alone could not begin the next window, and a short one's CPU time would be wrong.
        let ticks_suffice = period_ns(settings) >= tick_ns() && settings.real_time_signal.is_none();
        if now_ns.saturating_sub(since_ns) < LONG_PAUSE_NS || !ticks_suffice {
            return;
        }
        let Some(timer) = self.cpu_timer.get().filter(|_| pause::is_polled() && !has_own_filter(settings))
        else {
            return;
        };
        self.last_review.take();
        self.perf_event.take().close();
        // It stops before it is listed, so that whoever takes it from the list has the last word.
        timer.set(0, 0);
        if !replace(0, timer.0.get()) {
            return timer.set(period_ns(settings), period_ns(settings));
        }
        self.is_dozing.set(true);
        STOPPED_IN.store(std::process::id(), SeqCst);
        fence(SeqCst);
        if !pause::is_paused() || !pause::is_polled() {
            wake_all();
        }
    }

    /// Call it at each tick of the CPU timer. The first after a pause stands for one period, or more if a system call
    /// has held it up.
    pub(super) fn wake(&self, missed_periods: u64) {
        if let Some(settings) = SOURCE.sampling.get().filter(|_| self.is_dozing.take()) {
            let awake_ns = (1 + missed_periods) * period_ns(settings);
            self.accounted_ns.update(|ns| ns.max(cpu_ns().saturating_sub(awake_ns)));
            self.unwanted_since_ns.take();
        }
    }

    /// Call it before the timer is deleted.
    pub(super) fn unlist(&self) {
        if let Some(timer) = self.cpu_timer.get().filter(|_| self.is_dozing.get()) {
            replace(timer.0.get(), 0);
        }
    }
}
