//! Progress on standard error, where that is a terminal.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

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

/// Returns a function to call after each of an unknown number of slow steps.
pub(crate) fn steps(name: &'static str) -> impl FnMut() {
    let style =
        ProgressStyle::with_template("{spinner} {pos} {msg} in {elapsed}").expect("the template is valid");
    let bar =
        ProgressBar::new_spinner().with_style(style).with_message(name).with_finish(ProgressFinish::AndClear);
    move || bar.inc(1)
}

/// `position` gives the bytes that have been read, and how many there are.
pub(crate) fn while_reading<R>(position: impl Fn() -> (u64, u64) + Send, work: impl FnOnce() -> R) -> R {
    let bar = ProgressBar::new(position().1).with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        return work();
    }
    bar.set_style(
        ProgressStyle::with_template("{spinner} {msg} {wide_bar} {bytes}/{total_bytes}")
            .expect("the template is valid"),
    );
    std::thread::scope(|scope| {
        let (_alive, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
                let (done, all) = position();
                bar.set_message(if done < all { "importing" } else { "sorting and linking" });
                bar.set_position(done);
                bar.tick();
            }
        });
        work()
    })
}
