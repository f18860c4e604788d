//! Shares work between the cores.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Each holds a few decoded blocks, and a login node is not ours alone.
const MOST_THREADS: usize = 16;

/// Items are begun in order. Each thread adds to a tally of its own.
pub(crate) fn tally<T: Sync, S: Default + Send>(items: &[T], add: impl Fn(&mut S, &T) + Sync) -> Vec<S> {
    let (next, cores) =
        (AtomicUsize::new(0), std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
    let work = || {
        let mut sum = S::default();
        std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed))).for_each(|item| add(&mut sum, item));
        sum
    };
    std::thread::scope(|scope| {
        let helpers = (1..cores.min(MOST_THREADS).min(items.len()))
            .map(|_| std::thread::Builder::new().spawn_scoped(scope, work));
        let (helpers, own) = (Vec::from_iter(helpers.flatten()), work());
        let joined =
            helpers.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.chain([own]).collect()
    })
}

/// Lets zooming come first. It lasts for the thread's life, and its new threads inherit it.
pub(crate) fn lower_priority() {
    // SAFETY: it only reads the parameter, and 0 is the calling thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
}

/// A request that panicked leaves only caches behind, and they stay usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
