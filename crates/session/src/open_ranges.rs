//! The chosen ranges that are open in the whole process, for launches that are in one which is not on their
//! thread's stack.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, OnceLock};

use lanescope_model::AUTOGRAD_THREAD;
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::Slot;
use regex_lite::Regex;

use crate::names::Question;
use crate::{Emitter, MAX_DEPTH, MAX_WAIT, PerProcess, identity, lock_within, pause};

/// Of the first choice. Threads remember what it matches, so after another choice all ranges are kept.
static PATTERN: OnceLock<Regex> = OnceLock::new();
static KEEPS_ALL: AtomicBool = AtomicBool::new(false);
/// The oldest first.
static OPEN: PerProcess<Vec<Open>> = PerProcess::new();
static HAS_OPEN: AtomicBool = AtomicBool::new(false);
/// A signal handler has jumped out of a thread that held the lock.
static IS_STUCK: AtomicBool = AtomicBool::new(false);

struct Open {
    id: u64,
    /// The key of the one that began it.
    thread: u64,
    label: Box<CStr>,
}

pub(crate) fn keep(pattern: &Regex) {
    KEEPS_ALL.fetch_or(PATTERN.get_or_init(|| pattern.clone()).as_str() != pattern.as_str(), Relaxed);
    pause::see_every_range();
}

fn is_kept(label: Slot, emitter: &mut Emitter) -> bool {
    PATTERN.get().is_some_and(|pattern| {
        KEEPS_ALL.load(Relaxed)
            || emitter.verdict(label, Question::IsChosen, |text| pattern.is_match(&text.to_string_lossy()))
    })
}

fn lock() -> Option<MutexGuard<'static, Vec<Open>>> {
    let open = (!IS_STUCK.load(Relaxed)).then(|| lock_within(OPEN.get(Vec::new), MAX_WAIT))?;
    if open.is_none() && !IS_STUCK.swap(true, Relaxed) {
        let message = "a signal handler jumped out of lanescope, so later launches are chosen only by their \
                       own thread's pushed ranges";
        Emitter::default().notice(NoticeKind::Warning, message, 1);
    }
    open
}

pub(crate) fn begin(id: u64, label: Slot, emitter: &mut Emitter) {
    if is_kept(label, emitter)
        && let Some(mut open) = lock()
    {
        // A program may start ranges and never stop them.
        if open.len() == MAX_DEPTH {
            open.remove(0);
        }
        open.push(Open { id, thread: emitter.context.hello.thread, label: emitter.text(label).into() });
        HAS_OPEN.store(true, Relaxed);
    }
}

/// The label of a range that is on no stack is not known.
pub(crate) fn end(id: u64, label: Option<Slot>, emitter: &mut Emitter) {
    if HAS_OPEN.load(Relaxed)
        && label.is_none_or(|label| is_kept(label, emitter))
        && let Some(mut open) = lock()
        && let Some(index) = open.iter().rposition(|range| range.id == id)
    {
        open.remove(index);
        HAS_OPEN.store(!open.is_empty(), Relaxed);
    }
}

/// The oldest that the calling thread began. Autograd's thread works for the others, so it is in theirs too.
pub(crate) fn find(emitter: &Emitter, is_chosen: impl Fn(&CStr) -> bool) -> Option<u64> {
    HAS_OPEN.load(Relaxed).then_some(())?;
    let is_autograd = identity::thread().1.starts_with(AUTOGRAD_THREAD.as_bytes());
    let is_within = |range: &&Open| is_autograd || range.thread == emitter.context.hello.thread;
    lock()?.iter().filter(is_within).find(|range| is_chosen(&range.label)).map(|range| range.id)
}
