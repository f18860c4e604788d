//! Patches each library once, before its code can run on another thread.

use std::ops::Range;
use std::sync::Mutex;

use lanescope_model::instrumentation::{Patch, Question};
use lanescope_model::rows::NoticeKind;
use lanescope_session::Thread;
use lanescope_stacks::{Checked, Library, Memory};

use crate::asking::ask;
use crate::hooks::Hooked;
use crate::trampolines::{self, Trampolines};

/// In place of a function's number.
pub(crate) const LOADER: u32 = u32::MAX;

static SEEN: Mutex<Vec<Seen>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Seen {
    span: Range<usize>,
    trampolines: Option<Trampolines>,
    hooked: Option<Hooked>,
}

/// Catches up with the loader's list. With no thread, lanescope itself is loading, and what is new is left alone.
pub(crate) fn follow(mut thread: Option<&mut Thread>) {
    // The loader lets one thread in at a time, so only a fork can have left it locked.
    let Ok(mut seen) = SEEN.try_lock() else {
        let message = "a child's new libraries are not patched, as it was forked while its parent loaded one";
        return thread.into_iter().for_each(|thread| thread.notice(NoticeKind::Warning, message, 1));
    };
    let libraries = lanescope_stacks::libraries();
    seen.retain(|old| libraries.iter().any(|library| library.span == old.span));
    for library in libraries {
        if seen.iter().all(|old| old.span != library.span) {
            let mut new = Seen { span: library.span.clone(), ..Seen::default() };
            if let Some(thread) =
                thread.as_mut().filter(|_| !library.span.contains(&(follow as *const () as usize)))
            {
                patch(&library, &mut new, thread);
            }
            seen.push(new);
        }
    }
}

fn patch(library: &Library, seen: &mut Seen, thread: &mut Thread) {
    let path = library.path();
    let question = Question::Library { path: path.clone(), build_id: library.build_id() };
    let answer = ask(&question, thread).unwrap_or_default();
    let (mut rest, path) = (&answer[..], String::from_utf8_lossy(&path));
    let (hooked, mut patches): (Vec<_>, Vec<_>) =
        std::iter::from_fn(|| Patch::decode(&mut rest)).partition(|patch| patch.original.is_empty());
    seen.hooked = (!hooked.is_empty()).then(|| Hooked::add(&hooked, library.bias));
    let changed = patches.extract_if(.., |patch| !trampolines::fits(patch, library.bias)).count();
    if changed > 0 {
        let message =
            format!("{changed} functions of {path} are not traced, as something else has changed their code");
        thread.notice(NoticeKind::Warning, &message, 1);
    }
    if patches.is_empty() {
        return;
    }
    // SAFETY: they fit, the recorder gives them in order, and the library is new or the process has one thread.
    let patched = unsafe { Trampolines::patch(&patches, library.bias, &library.span, &mut seen.trampolines) };
    if let Err(error) = patched {
        thread.notice(
            NoticeKind::Warning,
            &format!("the functions of {path} could not be patched: {error}"),
            1,
        );
    }
}

/// A wrapper of `dlopen` would change where it searches, and would run after the library's constructors.
pub(crate) fn watch_loader() -> Result<(), String> {
    const RETURN: u8 = 0xc3;
    let (address, memory) = (lanescope_stacks::loaders_breakpoint(), Checked::default());
    match memory.bytes(address, Patch::JUMP_BYTES) {
        Some([0xf3, 0x0f, 0x1e, 0xfa, RETURN]) => {}
        Some([RETURN, 0x66 | 0x0f | 0x90 | 0xcc, ..]) if address % 16 == 0 => {}
        _ => return Err("the loader is not glibc's, or a debugger is watching it".into()),
    }
    let patch = Patch { address: address as u64, function: LOADER, code: vec![RETURN], ..Patch::default() };
    let mut made = None;
    // SAFETY: the function is empty, and is followed by padding. The process has one thread.
    let patched =
        unsafe { Trampolines::patch(&[patch], 0, &(address..address + Patch::JUMP_BYTES), &mut made) };
    std::mem::forget(made);
    patched.map_err(|error| format!("the loader could not be patched: {error}"))
}
