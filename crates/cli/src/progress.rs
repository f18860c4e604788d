//! Progress on standard error, where that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};

pub(crate) fn while_doing<R>(message: &'static str, work: impl FnOnce() -> R) -> R {
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    work()
}

/// Returns a function to call for each of `total` steps.
pub(crate) fn counter(total: u64) -> impl FnMut() {
    let (bar, mut done) = (ProgressBar::new(total).with_finish(ProgressFinish::AndClear), 0u64);
    move || {
        done += 1;
        if done.is_multiple_of(1 << 16) {
            bar.set_position(done);
        }
    }
}
