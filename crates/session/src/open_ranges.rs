//! The ranges that are open in the whole process, for choosing launches that are in one which is not on their
//! thread's stack. They are kept only once a choice asks for them.

use std::ffi::CStr;
use std::sync::MutexGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_model::AUTOGRAD_THREAD;
use lanescope_model::wire::Slot;

use crate::{Emitter, MAX_DEPTH, MAX_WAIT, PerProcess, identity, lock_within, pause};

static ARE_KEPT: AtomicBool = AtomicBool::new(false);
/// The oldest first.
static OPEN: PerProcess<Vec<Open>> = PerProcess::new();

struct Open {
    id: u64,
    /// The key of the one that began it.
    thread: u64,
    label: Box<CStr>,
}

pub fn keep_open_ranges() {
    ARE_KEPT.store(true, Relaxed);
    pause::see_every_range();
}

fn lock() -> Option<MutexGuard<'static, Vec<Open>>> {
    ARE_KEPT.load(Relaxed).then(|| lock_within(OPEN.get(Vec::new), MAX_WAIT))?
}

pub(crate) fn begin(id: u64, label: Slot, emitter: &Emitter) {
    let Some(mut open) = lock() else { return };
    // A program may start ranges and never stop them.
    if open.len() == MAX_DEPTH {
        open.remove(0);
    }
    open.push(Open { id, thread: emitter.context.hello.thread, label: emitter.text(label).into() });
}

pub(crate) fn end(id: u64) {
    if let Some(mut open) = lock()
        && let Some(index) = open.iter().rposition(|range| range.id == id)
    {
        open.remove(index);
    }
}

/// The oldest that the calling thread began. Autograd's thread works for the others, so it is in theirs too.
pub(crate) fn find(emitter: &Emitter, is_chosen: impl Fn(&CStr) -> bool) -> Option<u64> {
    let is_autograd = identity::thread().1.starts_with(AUTOGRAD_THREAD.as_bytes());
    let is_within = |range: &&Open| is_autograd || range.thread == emitter.context.hello.thread;
    lock()?.iter().filter(is_within).find(|range| is_chosen(&range.label)).map(|range| range.id)
}
