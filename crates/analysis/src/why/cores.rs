//! Uses a second core, or does without where no thread can be started.

use std::sync::mpsc::sync_channel;
use std::thread::{Builder, scope};

const BATCH: usize = 8192;
const BATCHES_AHEAD: usize = 16;

type Batches<'a, T> = Box<dyn Iterator<Item = Vec<T>> + 'a>;
pub(super) type Ahead<'a, T> = std::iter::Flatten<Batches<'a, T>>;

/// Gives `take` the items of `make`, which another thread reads ahead.
pub(super) fn ahead<T: Send, I: Iterator<Item = T>, R>(
    make: impl Fn() -> I + Sync,
    take: impl FnOnce(Ahead<T>) -> R,
) -> R {
    let batches = || {
        let mut items = make().fuse();
        std::iter::from_fn(move || {
            let mut batch = Vec::with_capacity(BATCH);
            batch.extend(items.by_ref().take(BATCH));
            Some(batch).filter(|batch| !batch.is_empty())
        })
    };
    scope(|scope| {
        let ((sender, receiver), batches) = (sync_channel(BATCHES_AHEAD), &batches);
        let thread =
            Builder::new().spawn_scoped(scope, move || _ = batches().try_for_each(|it| sender.send(it)));
        let batches: Batches<T> =
            if thread.is_ok() { Box::new(receiver.into_iter()) } else { Box::new(batches()) };
        take(batches.flatten())
    })
}
