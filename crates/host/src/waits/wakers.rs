//! Lets a thread that releases an object see, in one load, whether another waits for it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use lanescope_model::rows::WaitKind;
use lanescope_model::wire;
use lanescope_session::{Thread, Topics};
use lanescope_stacks::Origin;

use crate::local::local;
use crate::{Call, experiment};

const ARRIVAL: u64 = 1 << 32;

/// By a hash of the object's address: the waiters that there have been, above those that there are. A
/// collision, or a waiter that was cancelled, costs only a record that matches no wait.
static WAITERS: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; 2048];

#[inline(always)]
fn waiters(object: usize) -> &'static AtomicU64 {
    &WAITERS[object.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - WAITERS.len().ilog2())]
}

#[derive(Clone, Copy)]
pub(super) struct LastWake {
    object: usize,
    arrivals: u32,
    /// How many of those waiters the thread has woken.
    woken: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wakes {
    One,
    All,
    /// Whoever then wins the object. Until one does, each release may be the one that matters.
    Contenders,
}

/// Makes the call as a wait for `object`, which has been released to it if the call returns 0.
#[inline(never)]
pub(super) fn wait_for(object: usize, kind: WaitKind, call: Call) -> usize {
    experiment::before_waking();
    let id = super::begin(&call, kind, Some(object), None);
    if id.is_none() && !experiment::is_on() {
        return call.proceed();
    }
    waiters(object).fetch_add(ARRIVAL + 1, SeqCst);
    let result = call.proceed();
    waiters(object).fetch_sub(1, Relaxed);
    let was_released = result as i32 == 0 || kind == WaitKind::Barrier;
    was_released.then(experiment::woken);
    id.inspect(|&id| super::end(|_| wire::WaitEnd { id, was_released, ..Default::default() }));
    result
}

#[inline(always)]
pub fn has_waiters(object: usize) -> bool {
    waiters(object).load(Relaxed) as u32 != 0
}

/// Call it before the release, so that it precedes the end of the wait.
#[inline(never)]
pub(super) fn wake(object: usize, wakes: Wakes) {
    experiment::before_waking();
    let origin = Origin::here();
    // A producer may signal thousands of times before a consumer that it has woken gets to run.
    let (state, last) = (waiters(object).load(Relaxed), &local().habits.last_wake);
    let (arrivals, before) = ((state / ARRIVAL) as u32, last.get());
    let woken = if (before.object, before.arrivals) == (object, arrivals) { before.woken } else { 0 };
    if woken >= state as u32 {
        return;
    }
    if wakes != Wakes::Contenders {
        last.set(LastWake {
            object,
            arrivals,
            woken: if wakes == Wakes::All { u32::MAX } else { woken + 1 },
        });
    }
    Thread::if_known(|thread| {
        if thread.wants(Topics::WAITS) {
            let stack = thread.stack(&origin);
            thread.emit(
                Topics::WAITS,
                wire::Wake { stack, object: object as u64, wakes_one: wakes == Wakes::One },
            );
        }
    });
}

pub(crate) fn wake_joiner(thread: &mut Thread, handle: usize) {
    if has_waiters(handle) {
        thread.emit(Topics::WAITS, wire::Wake { stack: 0, object: handle as u64, wakes_one: false });
    }
}
