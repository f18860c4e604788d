//! Keeps the program's calls of the driver apart from our flushes.
//!
//! While lanes are counted, CUPTI 13.0 takes a lock of its own and one of the driver's in one order in a flush, and
//! in the other in a launch. When the two meet, the program never ends.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::{Duration, Instant};

use lanescope_cupti::Cupti;
use lanescope_cupti::activity::ATTR_PER_THREAD_ACTIVITY_BUFFER;
use lanescope_session::{MAX_WAIT, nap};

const CLOSED: u32 = 1 << 31;
/// A call that takes longer may be waiting for one that is being kept out.
const PATIENCE: Duration = Duration::from_millis(10);

/// CUPTI also flushes by itself: as it sees fit, and when a thread that has a buffer of its own ends. Call this
/// before it is given the buffers' callbacks.
pub(crate) fn forbid_other_flushes(cupti: &Cupti) {
    const A_DAY_MS: u32 = 24 * 60 * 60 * 1000;
    // SAFETY: the pointers are valid, and the value is a byte. An old CUPTI refuses, having only shared buffers.
    unsafe {
        let _ = (cupti.set_attribute)(
            ATTR_PER_THREAD_ACTIVITY_BUFFER,
            &mut 1,
            std::ptr::from_mut(&mut 0u8).cast(),
        );
        let _ = (cupti.set_flush_period)(A_DAY_MS);
    }
}

thread_local! {
    /// How many calls the thread is in.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// The number of threads inside, and [`CLOSED`].
pub(crate) struct Turnstile(AtomicU32);

pub(crate) static DRIVER: Turnstile = Turnstile::new();

impl Turnstile {
    const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub(crate) fn enter(&self) {
        if DEPTH.replace(DEPTH.get() + 1) > 0 {
            return;
        }
        let began = Instant::now();
        let admit = |word| (word & CLOSED == 0 || began.elapsed() >= MAX_WAIT).then_some(word + 1);
        while self.0.fetch_update(AcqRel, Acquire, admit).is_err() {
            nap(20_000);
        }
    }

    /// A call that began before the hooks were on ends without having entered.
    pub(crate) fn leave(&self) {
        if DEPTH.replace(DEPTH.get().saturating_sub(1)) == 1 {
            self.0.fetch_sub(1, Release);
        }
    }

    /// `None` if the calls inside did not end in time. Only one thread may use it.
    pub(crate) fn when_empty<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        self.0.fetch_or(CLOSED, AcqRel);
        let (began, is_empty) = (Instant::now(), || self.0.load(Acquire) == CLOSED);
        while !is_empty() && began.elapsed() < PATIENCE {
            nap(20_000);
        }
        let result = is_empty().then(work);
        self.0.fetch_and(!CLOSED, Release);
        result
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn work_is_skipped_while_a_call_stays_inside() {
        let turnstile = Turnstile::new();
        turnstile.leave();
        turnstile.enter();
        turnstile.enter();
        turnstile.leave();
        assert_eq!(turnstile.when_empty(|| ()), None);
        turnstile.leave();
        assert_eq!(turnstile.when_empty(|| ()), Some(()));
    }

    #[test]
    fn work_gets_its_turn_among_threads_that_never_stop_calling_and_meets_none() {
        let (turnstile, inside, is_done) = (Turnstile::new(), AtomicU32::new(0), AtomicBool::new(false));
        let call = || {
            while !is_done.load(SeqCst) {
                turnstile.enter();
                inside.fetch_add(1, SeqCst);
                nap(50_000);
                inside.fetch_sub(1, SeqCst);
                turnstile.leave();
            }
        };
        let look = || {
            nap(100_000);
            inside.load(SeqCst)
        };
        let met: u32 = std::thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(call)));
            let attempt = || (look(), turnstile.when_empty(look)).1;
            let met = std::iter::repeat_with(attempt).flatten().take(100).sum();
            is_done.store(true, SeqCst);
            met
        });
        assert_eq!(met, 0);
    }
}
