//! The source for the calls of chosen functions. The recorder reads their code and says how to patch it.
#![cfg(feature = "exports")]

mod asking;
mod calls;
mod hooks;
mod libraries;
mod machine_code;
mod python;
mod trampolines;

use std::sync::OnceLock;

pub use calls::{before_jump, is_inside_any, set_signal_stack};
use lanescope_model::instrumentation::FunctionChoice;
use lanescope_model::rows::NoticeKind;
use lanescope_session::Thread;

struct Settings {
    choice: FunctionChoice,
    socket: String,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// Call it before the program has a second thread.
pub fn turn_on(variable: &str) {
    let Some((choice, socket)) = FunctionChoice::from_variable(variable) else { return };
    SETTINGS.get_or_init(|| Settings { choice, socket: socket.into() });
    Thread::with(|thread| {
        python::await_interpreter();
        if let Err(error) = machine_code::prepare() {
            let message = format!("no function is patched, as the system lets no new code run: {error}");
            return thread.notice(NoticeKind::Warning, &message, 1);
        }
        libraries::follow(Some(thread));
        if let Err(cause) = libraries::watch_loader() {
            let message = format!("libraries that are loaded later are not patched, as {cause}");
            thread.notice(NoticeKind::Warning, &message, 1);
        }
    });
}
