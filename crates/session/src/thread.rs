//! The state of one of the program's threads, and the guard that marks it as inside the profiler.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use lanescope_channel::Channel;
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::{self, Label};
use lanescope_stacks::Walker;

use crate::emitter::OpenRange;
use crate::spare_stack::SpareStack;
use crate::{Emitter, Topics, identity, open_ranges, pause, tls};

/// Ranges nested deeper than this on one thread are counted as lost.
pub const MAX_DEPTH: usize = 10_000;

/// The thread's word holds one of these, or else its `Box<Thread>`.
const NO_STATE: usize = 0;
const OURS: usize = 1;
const INSIDE: usize = 2;

crate::signal_safe_local!(fn is_in_vendor() -> *mut bool = "lanescope_is_in_vendor");

crate::signal_safe_local!(fn has_ended() -> *mut bool = "lanescope_thread_has_ended");

/// Its destructor frees a thread's state.
static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

/// Tells a thread's stacks of ranges apart. Any number will do that is the same for push and pop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Domain(pub usize);

/// Makes the innermost open range or call of one thread the first parent of another.
#[derive(Clone, Copy, Debug)]
pub struct Loan(u64);

/// A call of an instrumented function that has not ended.
#[derive(Clone, Copy)]
pub struct OpenFunction {
    /// All that it calls lies below this on the stack.
    pub stack: usize,
    /// The low half.
    pub id: u32,
    pub function: u32,
}

pub struct Thread {
    pub(crate) emitter: Emitter,
    pub(crate) walker: Walker,
    /// Absent while the thread is on it.
    pub(crate) spare_stack: Option<Box<MaybeUninit<SpareStack>>>,
    /// Called as the thread ends, after the program's own destructors.
    pub on_end: Option<fn(&mut Self)>,
    errno: *mut c_int,
    /// Pushes past [`MAX_DEPTH`] that have not been popped.
    too_deep: u32,
    /// How often the thread, as it ends, has called our destructor.
    last_rounds: u8,
    /// A source's note to itself from the start of a call to its end.
    pub call_scratch: u64,
    /// Those whose end is caught, and those that announce it themselves.
    pub patched_functions: Vec<OpenFunction>,
    pub announced_functions: Vec<OpenFunction>,
}

impl Thread {
    /// Runs `work` inside the profiler. Gives `None`, and does nothing, if the thread is inside already:
    /// it is one of ours, or a wrapper or signal handler has re-entered. `errno` is kept. A panic is
    /// caught, and leaves the thread untraced from then on.
    #[inline(always)]
    pub fn with<R>(work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        let word = match tls::replace(INSIDE) {
            word @ (OURS | INSIDE) => {
                tls::replace(word);
                return None;
            }
            NO_STATE => Self::create(),
            word => word,
        };
        // SAFETY: the word came from `create`, and the guard makes this the only reference.
        let thread = unsafe { &mut *(word as *mut Self) };
        // SAFETY: it points to this thread's `errno`.
        let errno = unsafe { *thread.errno };
        let result = catch_unwind(AssertUnwindSafe(|| {
            thread.prepare();
            let result = work(thread);
            // The quick way pushes up to the stack's capacity, and knows nothing of the limit.
            let has_room = thread.context.ranges.capacity() < MAX_DEPTH;
            thread.choose_way(has_room);
            result
        }));
        // SAFETY: as above.
        unsafe { *thread.errno = errno };
        match result {
            Ok(_) => _ = tls::replace(word),
            Err(_) => {
                let message = "threads stopped being recorded after a fault in lanescope; please report it";
                // The thread's own state may be half changed.
                let _ = catch_unwind(|| Emitter::default().notice(NoticeKind::Loss, message, 1));
            }
        }
        result.ok()
    }

    /// As [`Self::with`], for an event that the program made itself. If the thread is inside already, a
    /// signal handler has interrupted us, or has jumped out and left it so; the event is counted as lost.
    #[inline(always)]
    pub fn annotate<R>(work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        let result = Self::with(work);
        if result.is_none() {
            identity::recorder()
                // SAFETY: the flag is this thread's own.
                .filter(|_| tls::get() == INSIDE && !unsafe { is_in_vendor().read() })
                .into_iter()
                .for_each(Channel::count_skipped);
        }
        result
    }

    /// For an event that a signal handler has left no room for.
    #[inline(always)]
    pub fn count_skipped() {
        identity::recorder().inspect(|channel| channel.count_skipped());
    }

    /// As [`Self::with`], for work that calls a library which makes annotations of its own. Those are no loss.
    pub fn with_vendor<R>(work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        calling_others(|| Self::with(work))
    }

    /// Whether the thread has a state, and is not inside the profiler.
    #[inline(always)]
    pub fn is_known() -> bool {
        tls::get() > INSIDE
    }

    #[inline(always)]
    pub fn is_inside() -> bool {
        tls::get() == INSIDE
    }

    /// Whether its state has been freed. One that is made now may never be.
    #[inline(always)]
    pub fn has_ended() -> bool {
        // SAFETY: the flag is this thread's own.
        unsafe { has_ended().read() }
    }

    /// Whether it is a thread of the profiler's, such as one that calls a buffer's callback.
    pub fn is_ours() -> bool {
        tls::get() == OURS
    }

    /// As [`Self::with`], but it gives no state to a thread that has none, such as one that is ending.
    #[inline(always)]
    pub fn if_known<R>(work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        if Self::is_known() { Self::with(work) } else { None }
    }

    /// `work` neither panics nor changes `errno`.
    #[inline(always)]
    fn borrow_existing<R>(work: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        let word = tls::replace(INSIDE);
        // SAFETY: as in `with`.
        let result = if word > INSIDE { work(unsafe { &mut *(word as *mut Self) }) } else { None };
        tls::replace(word);
        result
    }

    /// Runs `work` if the thread is in its usual state, and its one buffer takes `topic`. `work` calls
    /// nothing that could panic or change `errno`; if it gives `None`, the caller goes the long way.
    #[inline(always)]
    pub fn quickly<R>(topic: Topics, work: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        Self::borrow_existing(
            #[inline(always)]
            |thread| if thread.is_quick() && thread.takes(topic) { work(thread) } else { None },
        )
    }

    /// Does as [`Self::push`] in the usual case, with no call and few checks. Otherwise it does nothing.
    ///
    /// # Safety
    /// Each text is null or a C string.
    #[inline(always)]
    pub unsafe fn push_quickly(
        domain: Domain,
        name: *const c_char,
        domain_name: *const c_char,
    ) -> Option<u32> {
        Self::borrow_existing(
            #[inline(always)]
            |Self { emitter, .. }| {
                let ranges = &emitter.context.ranges;
                if !emitter.is_quick() || ranges.len() == ranges.capacity() || pause::sees_ranges() {
                    return None;
                }
                let depth = match ranges.last() {
                    Some(top) => (top.domain == domain.0).then_some(top.depth + 1)?,
                    None => 0,
                };
                // SAFETY: the caller's promise is the same.
                let label =
                    unsafe { Label { name: emitter.recall(name)?, domain: emitter.recall(domain_name)? } };
                let id = emitter.ids.peek()?;
                emitter.emit_quickly(wire::Push { label, id })?;
                emitter.ids.take(id);
                emitter.context.ranges.push(OpenRange { id, label, domain: domain.0, depth });
                Some(depth)
            },
        )
    }

    /// To [`Self::pop`] as [`Self::push_quickly`] is to `push`.
    #[inline(always)]
    pub fn pop_quickly(domain: Domain) -> Option<u32> {
        Self::borrow_existing(
            #[inline(always)]
            |Self { emitter, .. }| {
                let is_usual =
                    |top: &&OpenRange| top.domain == domain.0 && emitter.is_quick() && !pause::sees_ranges();
                let id = emitter.context.ranges.last().filter(is_usual)?.id;
                emitter.emit_quickly(wire::Pop { id: id as u32 })?;
                emitter.context.ranges.pop().map(|range| range.depth)
            },
        )
    }

    /// The kernel's id for the calling thread.
    pub fn tid() -> u32 {
        identity::thread().0
    }

    #[cold]
    fn create() -> usize {
        // SAFETY: `errno` is this thread's own. The key's destructor has the signature that it needs.
        unsafe {
            let errno = libc::__errno_location();
            let saved = *errno;
            let thread = Box::into_raw(Box::new(Self {
                emitter: Emitter::default(),
                walker: Walker::default(),
                spare_stack: Some(Box::new_uninit()),
                on_end: None,
                errno,
                too_deep: 0,
                last_rounds: 0,
                call_scratch: 0,
                patched_functions: Vec::new(),
                announced_functions: Vec::new(),
            }));
            let key = KEY.get_or_init(|| {
                let mut key = 0;
                (libc::pthread_key_create(&mut key, Some(Self::destroy)) == 0).then_some(key)
            });
            if let Some(key) = *key {
                libc::pthread_setspecific(key, thread.cast());
            }
            *errno = saved;
            thread as usize
        }
    }

    /// Ends the thread's streams, so that their chunks are used again.
    extern "C" fn destroy(state: *mut c_void) {
        // The program's own destructors may still record. libc makes four rounds, and ours waits for the third.
        let is_early = |thread: &mut Self| {
            thread.last_rounds += 1;
            (thread.last_rounds < 3).then_some(())
        };
        if let (Some(()), Some(&Some(key))) = (Self::borrow_existing(is_early), KEY.get()) {
            // SAFETY: the key is ours.
            unsafe { libc::pthread_setspecific(key, state) };
            return;
        }
        Self::with(|thread| {
            thread.repay(Loan(thread.context.hello.loan));
            thread.on_end.into_iter().for_each(|on_end| on_end(thread));
            for index in 0..thread.context.ranges.len() {
                open_ranges::end(thread.context.ranges[index].id, None, thread);
            }
            thread.bequeath_key();
        });
        if tls::replace(INSIDE) == state as usize {
            // SAFETY: it is the box from `create`, and the thread's word no longer refers to it.
            let _ = catch_unwind(|| drop(unsafe { Box::from_raw(state.cast::<Self>()) }));
            tls::replace(NO_STATE);
            // SAFETY: the flag is this thread's own.
            unsafe { has_ended().write(true) };
        }
    }

    /// Returns the range's depth in its domain, from 0.
    pub fn push(&mut self, domain: Domain, label: Label) -> u32 {
        let ranges = &self.context.ranges;
        if ranges.len() == MAX_DEPTH {
            let message =
                "ranges were nested more than 10,000 deep, and left out; look for a push with no pop";
            self.notice(NoticeKind::Loss, message, 1);
            self.too_deep = self.too_deep.saturating_add(1);
            return (MAX_DEPTH as u32 - 1).saturating_add(self.too_deep);
        }
        let depth = ranges.iter().rfind(|range| range.domain == domain.0).map_or(0, |range| range.depth + 1);
        let id = self.new_id();
        pause::range_begins(id, label.name, self);
        open_ranges::begin(id, label.name, self);
        self.emit(Topics::RANGES, wire::Push { label, id });
        self.context.ranges.push(OpenRange { id, label, domain: domain.0, depth });
        depth
    }

    /// Returns the depth of the range that it ended, or `None` if the domain has none open.
    pub fn pop(&mut self, domain: Domain) -> Option<u32> {
        if self.too_deep > 0 {
            self.too_deep -= 1;
            return Some((MAX_DEPTH as u32).saturating_add(self.too_deep));
        }
        let index = self.context.ranges.iter().rposition(|range| range.domain == domain.0)?;
        let OpenRange { id, label, depth, .. } = self.context.ranges[index];
        self.emit(Topics::RANGES, wire::Pop { id: id as u32 });
        self.context.ranges.remove(index);
        open_ranges::end(id, Some(label.name), self);
        pause::range_ended(id, Some(label.name), self);
        Some(depth)
    }

    /// Begins a range that any thread may stop, and returns its id.
    pub fn start(&mut self, label: Label) -> u64 {
        self.start_as(label, false)
    }

    /// A task's range labels none of the thread's samples and launches.
    pub fn start_as(&mut self, label: Label, is_task: bool) -> u64 {
        let id = self.new_id();
        pause::range_begins(id, label.name, self);
        if !is_task {
            open_ranges::begin(id, label.name, self);
        }
        self.emit(Topics::RANGES, wire::Start { label, id, is_task });
        id
    }

    pub fn stop(&mut self, id: u64) {
        self.emit(Topics::RANGES, wire::Stop { unused: 0, id });
        open_ranges::end(id, None, self);
        pause::range_ended(id, None, self);
    }

    pub fn mark(&mut self, label: Label) {
        self.emit(Topics::RANGES, wire::Mark { label });
    }

    /// The user's own id, which the calls and ranges begun from now on carry.
    pub fn push_external_id(&mut self, id: u64) {
        self.context.external_ids.push(id);
        self.emit(Topics::CONTEXT, wire::External { unused: 0, id: Some(id) });
    }

    pub fn pop_external_id(&mut self) -> Option<u64> {
        let popped = self.context.external_ids.pop()?;
        let id = self.context.external_ids.last().copied();
        self.emit(Topics::CONTEXT, wire::External { unused: 0, id });
        Some(popped)
    }

    /// Leaves out what the thread begins, and the GPU work that it launches, until [`Self::unsuppress`].
    pub fn suppress(&mut self) {
        self.emit(Topics::CONTEXT, wire::Suppressed { is_suppressed: true });
        self.context.suppressions = self.context.suppressions.saturating_add(1);
    }

    /// `None` if it was not suppressed.
    pub fn unsuppress(&mut self) -> Option<()> {
        self.context.suppressions = self.context.suppressions.checked_sub(1)?;
        let is_suppressed = self.context.suppressions > 0;
        self.emit(Topics::CONTEXT, wire::Suppressed { is_suppressed });
        Some(())
    }

    /// Tells the thread from all others, as its id does not.
    pub fn key(&self) -> u64 {
        self.context.hello.thread
    }

    /// For a thread that is about to be created. `None` if there is no parent to pass on.
    pub fn lend(&mut self) -> Option<Loan> {
        (!self.context.ranges.is_empty() || self.context.hello.loan != 0).then_some(())?;
        let loan = self.new_id();
        self.emit(Topics::CONTEXT, wire::Lend { unused: 0, loan });
        Some(Loan(loan))
    }

    /// The new thread calls it before anything else. The loan is repaid when the thread ends.
    pub fn borrow(&mut self, loan: Loan) {
        self.context.hello.loan = loan.0;
    }

    /// For a thread that could not be created.
    pub fn repay(&mut self, Loan(loan): Loan) {
        if loan != 0 {
            self.emit(Topics::CONTEXT, wire::Repay { unused: 0, loan });
        }
    }
}

/// The annotations and instrumented calls that `work` causes are not the program's.
#[inline(always)]
pub(crate) fn calling_others<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the flag is this thread's own.
    let set = |is_in| unsafe { is_in_vendor().replace(is_in) };
    let (was_in, result) = (set(true), work());
    set(was_in);
    result
}

/// Marks the calling thread as one of ours, for good.
pub(crate) fn never_trace_this_thread() {
    tls::replace(OURS);
}

/// While it lives, nothing that the thread does is traced.
pub(crate) struct Inside(usize);

impl Inside {
    pub(crate) fn enter() -> Self {
        Self(tls::replace(INSIDE))
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        tls::replace(self.0);
    }
}

/// Runs `work` as the profiler's own. `None` if already inside.
pub fn untraced<R>(work: impl FnOnce() -> R) -> Option<R> {
    let inside = Inside::enter();
    (!matches!(inside.0, OURS | INSIDE)).then(work)
}

impl Deref for Thread {
    type Target = Emitter;

    fn deref(&self) -> &Emitter {
        &self.emitter
    }
}

impl DerefMut for Thread {
    fn deref_mut(&mut self) -> &mut Emitter {
        &mut self.emitter
    }
}
