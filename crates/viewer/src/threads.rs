//! The priority of the server's threads, and their locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Lets zooming come first. It lasts for the thread's life, and its new threads inherit it.
pub(crate) fn lower_priority() {
    // SAFETY: it only reads the parameter, and 0 is the calling thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
}

/// A request that panicked leaves only caches behind, and they stay usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
