//! Wrappers for the calls in which threads block. A wait is written as it begins, with its stack, so that one
//! that never ends is there too.

pub mod io;
pub mod locks;
mod pipes;
mod wakers;

use std::cell::Cell;

use lanescope_model::rows::{NoticeKind, WaitKind};
use lanescope_model::wire;
use lanescope_session::{Emitter, Thread, Topics, now};
use lanescope_stacks::Origin;
pub(crate) use wakers::wake_joiner;

use crate::local::local;
use crate::{Call, experiment};

/// What one thread has lately done. It begins as zeros.
pub(crate) struct Habits {
    last_wait: Cell<u32>,
    is_waiting: Cell<bool>,
    has_jumped_out: Cell<bool>,
    last_wake: Cell<wakers::LastWake>,
    sites: io::Sites,
    last_pipe: Cell<pipes::LastUse>,
}

/// Records `wait`, which makes the call, as a wait with no waker.
#[inline(always)]
pub(crate) fn around(
    call: &Call,
    kind: WaitKind,
    object: Option<usize>,
    wait: impl FnOnce() -> usize,
) -> usize {
    (kind == WaitKind::Child).then(experiment::before_waking);
    let id = begin(call, kind, object, None);
    let result = wait();
    (kind == WaitKind::Child).then(experiment::woken);
    id.into_iter().for_each(|id| end(|_| wire::WaitEnd { id, ..Default::default() }));
    result
}

pub fn sleep(call: Call) -> usize {
    around(&call, WaitKind::Sleep, None, || call.proceed())
}

/// `system` and `pclose`.
pub fn child(call: Call) -> usize {
    around(&call, WaitKind::Child, None, || call.proceed())
}

/// Whether a jump now would leave a wait, or the profiler, with no return.
#[inline(always)]
pub fn is_in_a_call(_: usize) -> bool {
    local().habits.is_waiting.get() || Thread::is_inside()
}

/// `longjmp`, from a signal handler: the classic way to time a call out.
pub fn jump_out(call: Call) -> usize {
    if Thread::is_inside() && !local().habits.has_jumped_out.replace(true) {
        let message = "threads stopped being recorded, as a signal handler jumped out of lanescope's code";
        Emitter::default().notice(NoticeKind::Loss, message, 1);
    }
    end(|_| wire::WaitEnd { id: local().habits.last_wait.get(), ..Default::default() });
    call.proceed()
}

/// Returns the wait's id, if it is being recorded. `since` is for one that began earlier.
#[inline(never)]
fn begin(call: &Call, kind: WaitKind, object: Option<usize>, since: Option<u64>) -> Option<u32> {
    let origin = Origin::here();
    let record = |thread: &mut Thread| {
        thread.wants(Topics::WAITS).then_some(())?;
        let (last, stack) = (&local().habits.last_wait, thread.stack(&origin));
        // SAFETY: the name is a C string.
        let (name, id) = (unsafe { thread.intern_raw(call.next.name.as_ptr()) }, last.get().wrapping_add(1));
        let (object, since) = (object.map(|object| object as u64), since.unwrap_or_else(now));
        thread.emit(Topics::WAITS, wire::WaitBegin { name, id, kind, stack, object, since });
        thread.make_room_for_others();
        last.set(id);
        local().habits.is_waiting.set(true);
        Some(id)
    };
    Thread::if_known(record).flatten()
}

#[inline(always)]
fn end(describe: impl FnOnce(&mut Thread) -> wire::WaitEnd) {
    local().habits.is_waiting.set(false);
    Thread::if_known(|thread| {
        let record = describe(thread);
        thread.emit(Topics::WAITS, record);
    });
}
