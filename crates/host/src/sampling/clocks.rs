//! What raises the signals: POSIX timers and perf events. Neither holds a descriptor, and `fork` and `exec`
//! leave both behind.

use std::num::NonZeroU32;

use lanescope_channel::{perf_event, sys};
use lanescope_model::Sampling;
use libc::siginfo_t;

/// A timer's signal carries this plus its clock, which tells it from the program's own.
const TIMER_TAG: usize = u64::from_be_bytes(*b"lanesco\0") as usize;
const POLL_IN: i32 = 1;
const F_SETSIG: usize = 10;
const F_SETOWN_EX: usize = 15;
const F_OWNER_TID: u32 = 0;
const PAGE: usize = 4096;

/// The kernel's number for it, plus one.
#[derive(Clone, Copy)]
pub(super) struct Timer(pub(super) NonZeroU32);

impl Timer {
    /// It signals the calling thread.
    pub(super) fn start(clock: libc::clockid_t, signal: u8, first_ns: u64, period_ns: u64) -> Option<Self> {
        let mut id = 0u32;
        // SAFETY: zeros are a valid `sigevent`, and each pointer is valid for its call.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_notify_thread_id) =
                (libc::SIGEV_THREAD_ID, sys::thread_id() as i32);
            (event.sigev_signo, event.sigev_value.sival_ptr) =
                (signal.into(), (TIMER_TAG + clock as usize) as _);
            let arguments = [clock as usize, &raw const event as usize, &raw mut id as usize];
            sys::checked(sys::call(libc::SYS_timer_create, arguments))?;
        }
        NonZeroU32::new(id + 1).map(Self).inspect(|timer| timer.set(first_ns, period_ns))
    }

    /// Any thread may call it. Zeros stop the timer.
    pub(super) fn set(self, first_ns: u64, period_ns: u64) {
        let time = |ns: u64| libc::timespec {
            tv_sec: (ns / 1_000_000_000) as i64,
            tv_nsec: (ns % 1_000_000_000) as i64,
        };
        let times = libc::itimerspec { it_interval: time(period_ns), it_value: time(first_ns) };
        // SAFETY: the pointer is valid.
        unsafe {
            sys::call(libc::SYS_timer_settime, [self.0.get() as usize - 1, 0, &raw const times as usize])
        };
    }

    pub(super) fn delete(self) {
        // SAFETY: it takes a plain number.
        unsafe { sys::call(libc::SYS_timer_delete, [self.0.get() as usize - 1]) };
    }
}

/// The address of a mapping of its first page, or 0. That keeps it alive, so a program that closes every
/// descriptor does not end it.
#[derive(Clone, Copy, Default)]
pub(super) struct PerfEvent {
    page: usize,
}

impl PerfEvent {
    /// A little over `period_ns`. An event that falls within a scheduler tick gives no sample, and at a round rate one
    /// that did so once would go on doing so.
    pub(super) fn drifting(period_ns: u64) -> u64 {
        period_ns + period_ns / 317
    }

    pub(super) fn open(tid: u32, signal: u8, period_ns: u64) -> Option<Self> {
        let (descriptor, owner) = (perf_event::open_task_clock(tid, period_ns).ok()?, [F_OWNER_TID, tid]);
        let requests = [
            [F_SETOWN_EX, &raw const owner as usize],
            [F_SETSIG, signal.into()],
            [libc::F_SETFL as usize, libc::O_ASYNC as usize],
        ];
        // SAFETY: the descriptor is ours, the pointer is valid, and the mapping is a new one.
        let page = unsafe {
            let is_set =
                |[request, value]: [usize; 2]| sys::call(libc::SYS_fcntl, [descriptor, request, value]) == 0;
            let arguments = [0, PAGE, libc::PROT_READ as usize, libc::MAP_SHARED as usize, descriptor];
            let page = requests.into_iter().all(is_set).then(|| sys::call(libc::SYS_mmap, arguments));
            sys::call(libc::SYS_close, [descriptor]);
            sys::checked(page?)?
        };
        Some(Self { page })
    }

    pub(super) fn is_open(&self) -> bool {
        self.page != 0
    }

    pub(super) fn close(self) {
        if self.is_open() {
            // SAFETY: the mapping is ours, and nothing reads it.
            unsafe { sys::call(libc::SYS_munmap, [self.page, PAGE]) };
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    CpuTimer,
    PerfEvent,
    RealTimer {
        periods: u64,
    },
    /// The recorder wants to know where a blocked thread is.
    Question,
}

/// `None` for a signal that is the program's. One that it has asked a descriptor for, by `F_SETSIG`, would pass
/// for an event's.
pub(super) fn cause(info: &siginfo_t) -> Option<Cause> {
    // SAFETY: the union's fields are plain numbers.
    let value = unsafe { info.si_value().sival_ptr as usize };
    match (info.si_code, value.wrapping_sub(TIMER_TAG)) {
        (libc::SI_TIMER, clock) if clock == libc::CLOCK_THREAD_CPUTIME_ID as usize => Some(Cause::CpuTimer),
        (libc::SI_TIMER, clock) if clock == libc::CLOCK_MONOTONIC as usize => {
            Some(Cause::RealTimer { periods: 1 + missed_periods(info) })
        }
        (libc::SI_QUEUE, _) if value == Sampling::QUESTION => Some(Cause::Question),
        (POLL_IN, _) => Some(Cause::PerfEvent),
        _ => None,
    }
}

/// Of a timer's signal.
pub(super) fn missed_periods(info: &siginfo_t) -> u64 {
    // SAFETY: the union's fields are plain numbers. A timer's id and overrun lie where a sender's pid and uid do.
    unsafe { info.si_uid() }.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_events_fall_within_ticks_wherever_the_first_does() {
        const TICK_TAKES_NS: u64 = 20_000;
        for rate in [1, 10, 50, 99, 100, 199, 200, 250, 300, 500, 997, 999, 1000, 2000, 4000, 5000, 10_000] {
            let period = PerfEvent::drifting(1_000_000_000 / rate);
            for tick in [100, 250, 300, 1000].map(|hz| 1_000_000_000 / hz) {
                for first in (0..tick).step_by(TICK_TAKES_NS as usize) {
                    let lost =
                        (0..1000).filter(|event| (first + event * period) % tick < TICK_TAKES_NS).count();
                    assert!(lost <= 40, "{lost} of 1000 at {rate} Hz, with a tick every {tick} ns");
                }
            }
        }
    }
}
