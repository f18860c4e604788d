//! Two jobs at once, or in turn if no thread can be had.

use std::panic::resume_unwind;
use std::thread::{Builder, scope};

pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    scope(|scope| {
        let thread = Builder::new().spawn_scoped(scope, &second);
        let first = first();
        (first, thread.map_or_else(|_| second(), |it| it.join().unwrap_or_else(|panic| resume_unwind(panic))))
    })
}
