//! Keeps each thread's open calls, and writes their starts and ends.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_model::rows::NoticeKind;
use lanescope_model::wire;
use lanescope_session::{Emitter, OpenFunction, Thread, Topics, pause};
use lanescope_stacks::has_unwind_rule;
use lanescope_stacks::scaffolding::is_stub;

use crate::libraries::{self, LOADER};
use crate::machine_code::{Passage, Way, stub_for};
use crate::trampolines;

/// More than a stack of 8 MiB holds.
const MAX_DEPTH: usize = 1 << 20;
/// Tail calls nest this deep. Then each takes the place of the last, since they may go on for ever.
const MAX_TAIL_CALLS: usize = 8;

/// What the slow way may need of a stack.
const ROOM_BYTES: usize = 6 << 10;

lanescope_session::signal_safe_local!(fn signal_stack() -> *mut usize = "lanescope_signal_stack");

static HAS_BEGUN_ANY: AtomicBool = AtomicBool::new(false);

impl Passage {
    #[inline(always)]
    fn stack(&self) -> usize {
        &raw const self.return_address as usize
    }

    /// Gives the function, and the way to it if it is traced.
    #[inline(always)]
    fn aim(&mut self, may_add: bool) -> (u32, Option<Way>) {
        // SAFETY: only a trampoline calls `enter`.
        let (function, body) = unsafe { trampolines::read(self.trampoline) };
        self.body = body;
        // A tail call returns with its caller.
        if is_stub(self.return_address) {
            return (function, Some(Way::Straight));
        }
        (
            function,
            stub_for(self.return_address, may_add).map(|stub| self.stub = stub).map(|()| Way::ThroughStub),
        )
    }
}

/// The lowest address of the thread's stack for signals, or 0.
pub fn set_signal_stack(floor: usize) {
    // SAFETY: the word is this thread's own.
    unsafe { signal_stack().write(floor) };
}

pub(crate) extern "C" fn enter_quickly(passage: &mut Passage) -> Way {
    // SAFETY: the word is this thread's own.
    if passage.stack().wrapping_sub(unsafe { signal_stack().read() }) < ROOM_BYTES {
        Thread::count_skipped();
        return Way::Straight;
    }
    let ((function, Some(way)), stack) = (passage.aim(false), passage.stack()) else { return Way::Slowly };
    if function == LOADER {
        return Way::Slowly;
    }
    let begun = Thread::quickly(
        Topics::RANGES,
        #[inline(always)]
        |thread| {
            let open = &thread.patched_functions;
            let is_usual = match open.last() {
                Some(top) if top.stack == stack => {
                    let oldest = open.get(open.len().wrapping_sub(MAX_TAIL_CALLS));
                    matches!(way, Way::Straight) && oldest.is_none_or(|it| it.stack != stack)
                }
                top => top.is_none_or(|top| top.stack > stack),
            };
            (is_usual && open.len() < open.capacity()).then_some(())?;
            let id = thread.new_id_quickly()?;
            thread.emit_quickly(wire::FunctionEnter { function, id })?;
            let open = &mut thread.patched_functions;
            open.spare_capacity_mut().first_mut()?.write(OpenFunction { stack, id: id as u32, function });
            // SAFETY: that one has just been written.
            unsafe { open.set_len(open.len() + 1) };
            Some(way)
        },
    );
    begun.unwrap_or(if pause::holds() { Way::Straight } else { Way::Slowly })
}

pub(crate) extern "C" fn enter_slowly(passage: &mut Passage) -> Way {
    let ((function, way), stack) = (passage.aim(false), passage.stack());
    if function == LOADER {
        if Thread::with(|thread| libraries::follow(Some(thread))).is_none() {
            libraries::follow(None);
        }
        return Way::Straight;
    }
    let work = |thread: &mut Thread| {
        let way = way.or_else(|| first_call_from(passage, thread))?;
        let mut open = std::mem::take(&mut thread.patched_functions);
        let is_tail = matches!(way, Way::Straight);
        let is_below = |it: &OpenFunction| it.stack < stack + usize::from(!is_tail);
        let floor = if open.last().is_some_and(is_below) { signal_stacks_floor() } else { 0 };
        unwind(&mut open, thread, |it| is_below(it) && it.stack >= floor);
        if open.iter().rev().take_while(|it| it.stack == stack).count() >= MAX_TAIL_CALLS {
            open.pop().inspect(|last| thread.emit(Topics::RANGES, wire::FunctionLeave { id: last.id }));
        }
        let begun = begin(&mut open, function, stack, thread);
        thread.patched_functions = open;
        begun.then_some(way)
    };
    annotate(work).flatten().unwrap_or(Way::Straight)
}

/// 0 unless the thread is on a stack for signals, which may lie above its own.
fn signal_stacks_floor() -> usize {
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: it only fills that in.
    unsafe { libc::sigaltstack(std::ptr::null(), &mut stack) };
    if stack.ss_flags & libc::SS_ONSTACK != 0 { stack.ss_sp as usize } else { 0 }
}

fn first_call_from(passage: &mut Passage, thread: &mut Thread) -> Option<Way> {
    let caller = passage.return_address.max(1);
    // A runtime that makes its own code also walks it by its own means, which a stub would lead astray.
    // SAFETY: that is the caller. A fiber's first function returns to the very start of another.
    let is_known = |_: &mut Thread| unsafe { has_unwind_rule(caller - 1) || has_unwind_rule(caller) };
    let (way, message) = match thread.with_room(is_known) {
        true => (
            passage.aim(true).1,
            "calls were not traced, as they came from too many places; choose fewer functions",
        ),
        false => {
            (None, "calls were not traced, as they came from code with no unwind tables, such as a JIT's")
        }
    };
    way.or_else(|| (thread.notice(NoticeKind::Loss, message, 1), None).1)
}

pub(crate) extern "C" fn leave_quickly(passage: &mut Passage) -> Way {
    let stack = passage.stack();
    let ended = Thread::quickly(
        Topics::RANGES,
        #[inline(always)]
        |thread| {
            thread.patched_functions.last().is_none_or(|top| top.stack >= stack).then_some(())?;
            while let Some(&top) = thread.patched_functions.last().filter(|top| top.stack == stack) {
                thread.emit_quickly(wire::FunctionLeave { id: top.id })?;
                thread.patched_functions.pop();
            }
            Some(Way::Straight)
        },
    );
    ended.unwrap_or(Way::Slowly)
}

pub(crate) extern "C" fn leave_slowly(passage: &mut Passage) -> Way {
    let stack = passage.stack();
    with_patched(|open, emitter| {
        unwind(open, emitter, |it| it.stack < stack);
        while let Some(top) = open.pop_if(|top| top.stack == stack) {
            emitter.emit(Topics::RANGES, wire::FunctionLeave { id: top.id });
        }
    });
    Way::Straight
}

/// An exception is leaving the innermost patched function, with those that came to it by tail calls.
pub(crate) fn unwound() {
    with_patched(|open, emitter| {
        let stack = open.last().map(|top| top.stack);
        unwind(open, emitter, |it| Some(it.stack) == stack);
    });
}

/// The test for the wrappers of `longjmp`.
#[inline(always)]
pub fn is_inside_any() -> bool {
    HAS_BEGUN_ANY.load(Relaxed)
}

/// # Safety
/// `buffer` is a `jmp_buf` that glibc has filled.
pub unsafe fn before_jump(buffer: usize) {
    const STACK_POINTER: usize = 6;
    let guard: usize;
    // SAFETY: as the caller promises. glibc scrambles the pointer with a word of the thread's.
    let target = unsafe {
        std::arch::asm!("mov {}, fs:[0x30]", out(reg) guard, options(nostack, readonly));
        (*(buffer as *const usize).add(STACK_POINTER)).rotate_right(17) ^ guard
    };
    with_patched(|open, emitter| unwind(open, emitter, |it| it.stack < target));
    with_announced(|open, emitter| unwind(open, emitter, |it| it.stack < target));
}

/// For a function that says when it begins and ends.
pub(crate) fn announce_start(function: u32, stack: usize) {
    annotate(|thread| {
        let mut open = std::mem::take(&mut thread.announced_functions);
        begin(&mut open, function, stack, thread);
        thread.announced_functions = open;
    });
}

pub(crate) fn announce_end(function: u32, has_returned: bool) {
    with_announced(|open, emitter| {
        let Some(OpenFunction { id, .. }) = open.iter().rfind(|it| it.function == function).copied() else {
            return;
        };
        unwind(open, emitter, |it| it.id != id);
        open.pop();
        match has_returned {
            true => emitter.emit(Topics::RANGES, wire::FunctionLeave { id }),
            false => emitter.emit(Topics::RANGES, wire::FunctionUnwound { id }),
        }
    });
}

/// libc may call a patched allocator after the thread's last destructor.
fn annotate<R>(work: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    if Thread::has_ended() { None } else { Thread::annotate(work) }
}

fn with_patched(work: impl FnOnce(&mut Vec<OpenFunction>, &mut Emitter)) {
    with_list(|thread| &mut thread.patched_functions, work);
}

fn with_announced(work: impl FnOnce(&mut Vec<OpenFunction>, &mut Emitter)) {
    with_list(|thread| &mut thread.announced_functions, work);
}

fn with_list(
    list: impl Fn(&mut Thread) -> &mut Vec<OpenFunction>,
    work: impl FnOnce(&mut Vec<OpenFunction>, &mut Emitter),
) {
    Thread::if_known(|thread| {
        let mut open = std::mem::take(list(thread));
        work(&mut open, thread);
        *list(thread) = open;
    });
}

fn begin(open: &mut Vec<OpenFunction>, function: u32, stack: usize, emitter: &mut Emitter) -> bool {
    if open.len() >= MAX_DEPTH {
        emitter.notice(NoticeKind::Loss, "calls were nested over a million deep, and left out", 1);
        return false;
    }
    if !is_inside_any() {
        HAS_BEGUN_ANY.store(true, Relaxed);
    }
    let id = emitter.new_id();
    emitter.emit(Topics::RANGES, wire::FunctionEnter { function, id });
    open.push(OpenFunction { stack, id: id as u32, function });
    true
}

fn unwind(open: &mut Vec<OpenFunction>, emitter: &mut Emitter, is_left: impl Fn(&OpenFunction) -> bool) {
    while let Some(top) = open.pop_if(|top| is_left(top)) {
        emitter.emit(Topics::RANGES, wire::FunctionUnwound { id: top.id });
    }
}
