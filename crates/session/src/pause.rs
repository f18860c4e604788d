//! Pauses the recorder's session: at the recorder's request, at the program's, or outside chosen ranges.
//!
//! The last request wins. Any thread may notice the recorder's, even in a signal handler, so that only narrows what
//! is written. The vendor's hooks follow when [`release_hooks`] is next called.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use lanescope_channel::{Channel, Switch};
use lanescope_model::wire::Slot;
use lanescope_model::{Capture, Numbers};
use regex_lite::Regex;

use crate::names::Question;
use crate::source::{Running, Source, sources};
use crate::{Emitter, Error, MAX_WAIT, PerProcess, identity, lock_within, routes};

static SEEN_SWITCH: AtomicU64 = AtomicU64::new(0);
static POLLED_PID: AtomicU32 = AtomicU32::new(0);
static OBEYS_PROGRAM: AtomicBool = AtomicBool::new(false);
static SEES_RANGES: AtomicBool = AtomicBool::new(false);
static TRIGGER: OnceLock<Trigger> = OnceLock::new();

static WATCH: OnceLock<(Regex, fn())> = OnceLock::new();

struct Trigger {
    label: Regex,
    occurrences: Numbers,
    /// How many have begun, and the ids of the chosen ones that are open.
    seen: PerProcess<(u64, Vec<u64>)>,
    has_open: AtomicBool,
}

pub fn is_paused() -> bool {
    routes::is_paused()
}

/// Whether the recording has been finished while the program runs on.
pub fn is_for_good() -> bool {
    identity::recorder().is_some_and(Channel::is_finished)
}

/// Whether it is paused, with no request of the recorder's to notice.
#[inline(always)]
pub fn holds() -> bool {
    is_paused() && !is_switched()
}

/// Records only during these ranges, and between those that follow each other. Call it before the session starts.
pub fn capture(Capture { label, occurrences }: Capture) -> Result<(), Error> {
    let label = Regex::new(&label).map_err(Error::BadPattern)?;
    TRIGGER.get_or_init(|| Trigger { label, occurrences, seen: PerProcess::new(), has_open: false.into() });
    see_every_range();
    Ok(())
}

/// Calls `tell` as each range with such a label begins. A process cannot both watch and [`capture`].
pub fn watch(label: &str, tell: fn()) -> Result<(), Error> {
    let label = Regex::new(label).map_err(Error::BadPattern)?;
    WATCH.get_or_init(|| (label, tell));
    see_every_range();
    Ok(())
}

/// Gives [`ask`] effect.
pub fn obey_program() {
    OBEYS_PROGRAM.store(true, Relaxed);
}

pub fn obeys_program() -> bool {
    OBEYS_PROGRAM.load(Relaxed)
}

/// The program's own request. Says whether it changed anything.
pub fn ask(is_paused: bool, emitter: &mut Emitter) -> bool {
    let changes = obeys_program() && set(is_paused, emitter);
    move_hooks(MAX_WAIT);
    changes
}

fn set(wanted: bool, emitter: &mut Emitter) -> bool {
    let changes = wanted != is_paused();
    if changes {
        emitter.set_paused(wanted);
    }
    changes
}

fn move_hooks(patience: Duration) {
    if !is_paused() {
        sources().for_each(Source::wake);
    }
    Running::lock_within(patience).into_iter().for_each(|mut running| running.follow_pause());
}

/// A source whose hooks cost time calls it often from a thread of its own, since a process that is paused may call
/// nothing of ours.
pub fn poll(emitter: &mut Emitter) {
    POLLED_PID.store(std::process::id(), Relaxed);
    release_hooks(emitter);
}

/// That thread calls it as it ends.
pub fn stop_polling() {
    POLLED_PID.store(0, Relaxed);
    sources().for_each(Source::wake);
}

pub fn is_polled() -> bool {
    POLLED_PID.load(Relaxed) == std::process::id()
}

/// Takes the vendor's hooks off for a pause, or puts them back.
pub fn release_hooks(emitter: &mut Emitter) {
    emitter.prepare();
    // Whoever has the lock may be waiting for the caller.
    move_hooks(Duration::ZERO);
}

#[inline(always)]
pub(crate) fn is_switched() -> bool {
    identity::recorder().is_some_and(|channel| channel.switch().0 != SEEN_SWITCH.load(Relaxed))
}

/// The recorder's new request, unless it changes nothing. Only one caller gets it.
pub(crate) fn take_switch() -> Option<bool> {
    let switch = identity::recorder().map(Channel::switch)?;
    let seen = Switch(SEEN_SWITCH.swap(switch.0, Relaxed));
    // A pause that has come and gone unseen has still ended what was open.
    let matters = switch.is_paused() != is_paused() || switch.pauses() != seen.pauses();
    (seen != switch && matters).then_some(switch.is_paused())
}

/// Makes each push and pop go the long way, which tells of it.
pub(crate) fn see_every_range() {
    SEES_RANGES.store(true, Relaxed);
}

#[inline(always)]
pub(crate) fn sees_ranges() -> bool {
    SEES_RANGES.load(Relaxed)
}

#[inline(always)]
pub(crate) fn range_begins(id: u64, label: Slot, emitter: &mut Emitter) {
    if let Some(trigger) = TRIGGER.get() {
        trigger.begin(id, label, emitter);
    } else if let Some((pattern, tell)) = WATCH.get()
        && emitter.verdict(label, Question::IsTrigger, |text| pattern.is_match(&text.to_string_lossy()))
    {
        tell();
    }
}

/// The label of a range that is on no stack is not known.
#[inline(always)]
pub(crate) fn range_ended(id: u64, label: Option<Slot>, emitter: &mut Emitter) {
    if let Some(trigger) = TRIGGER.get().filter(|trigger| trigger.has_open.load(Relaxed)) {
        trigger.end(id, label, emitter);
    }
}

impl Trigger {
    fn matches(&self, label: Slot, emitter: &mut Emitter) -> bool {
        emitter.verdict(label, Question::IsTrigger, |text| self.label.is_match(&text.to_string_lossy()))
    }

    fn begin(&self, id: u64, label: Slot, emitter: &mut Emitter) {
        if self.matches(label, emitter) {
            self.update(emitter, |count, open| {
                *count += 1;
                self.occurrences.contains(*count).then(|| open.push(id)).map(|()| false)
            });
        }
    }

    fn end(&self, id: u64, label: Option<Slot>, emitter: &mut Emitter) {
        if label.is_none_or(|label| self.matches(label, emitter)) {
            self.update(emitter, |&mut count, open| {
                open.swap_remove(open.iter().position(|&chosen| chosen == id)?);
                let goes_on = self.occurrences.contains(count) && self.occurrences.contains(count + 1);
                (open.is_empty() && !goes_on).then_some(true)
            });
        }
    }

    /// `decide` says whether to pause or to resume, if either.
    fn update(&self, emitter: &mut Emitter, decide: impl FnOnce(&mut u64, &mut Vec<u64>) -> Option<bool>) {
        let Some(mut seen) = lock_within(self.seen.get(Default::default), MAX_WAIT) else { return };
        let (count, open) = &mut *seen;
        let decision = decide(count, open).inspect(|&is_paused| _ = set(is_paused, emitter));
        self.has_open.store(!open.is_empty(), Relaxed);
        drop(seen);
        decision.inspect(|_| move_hooks(MAX_WAIT));
    }
}
