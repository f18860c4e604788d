//! Shares work between the cores.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Each holds decoded blocks or a share's names, and a login node is not ours alone.
const MOST_THREADS: usize = 16;

pub fn thread_count() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_THREADS)
}

/// Items are begun in order. Each thread adds to a tally of its own.
pub fn on_cores<T: Sync, S: Default + Send>(items: &[T], add: impl Fn(&mut S, &T) + Sync) -> Vec<S> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut sum = S::default();
        std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed))).for_each(|item| add(&mut sum, item));
        sum
    };
    std::thread::scope(|scope| {
        let helpers = (1..thread_count().min(items.len()))
            .map(|_| std::thread::Builder::new().spawn_scoped(scope, work));
        let (helpers, own) = (Vec::from_iter(helpers.flatten()), work());
        let joined =
            helpers.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.chain([own]).collect()
    })
}
