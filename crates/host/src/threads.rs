//! The start, the name and the end of a thread.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_channel::sys;
use lanescope_model::wire;
use lanescope_session::{Loan, Thread, Topics, now};

use crate::local::local;
use crate::{Call, sampling, usage, waits};

static HAS_MADE_ANY: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_made_any() -> bool {
    HAS_MADE_ANY.load(Relaxed)
}

/// For a process that is just beginning.
pub(crate) fn forget_others() {
    HAS_MADE_ANY.store(false, Relaxed);
}

#[repr(C)]
struct Start {
    routine: usize,
    argument: usize,
}

struct Birth {
    start: Start,
    creator: u64,
    since: u64,
    /// Makes the creator's innermost range the new thread's first parent.
    loan: Option<Loan>,
    blocked_signals: u64,
}

/// `pthread_create` and `thrd_create`, whose routine is the argument at `AT`, followed by its own argument.
pub fn create<const AT: usize>(mut call: Call) -> usize {
    HAS_MADE_ANY.store(true, Relaxed);
    crate::experiment::before_waking();
    let start = Start { routine: call.arguments[AT], argument: call.arguments[AT + 1] };
    let blocked_signals = local().sampler.seemingly_blocked.get();
    // A thread that is made from inside the profiler is ours or CUPTI's.
    let Some((birth, loan)) = Thread::with(|thread| {
        let (creator, loan) = (thread.key(), thread.lend());
        (Box::into_raw(Box::new(Birth { start, creator, since: now(), loan, blocked_signals })), loan)
    }) else {
        return call.proceed();
    };
    (call.arguments[AT], call.arguments[AT + 1]) = (begin_thread as *const () as usize, birth as usize);
    let status = call.proceed();
    if status as i32 != 0 {
        // SAFETY: no thread was made to take it.
        drop(unsafe { Box::from_raw(birth) });
        Thread::with(|thread| loan.into_iter().for_each(|loan| thread.repay(loan)));
    }
    status
}

/// Jumps to the program's routine, so that no frame of ours is there for `pthread_exit` to unwind.
// SAFETY: it follows the System V convention: the stack is aligned for the call, and `Start` comes
// back in `rax` and `rdx`.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn begin_thread(birth: *mut Birth) {
    std::arch::naked_asm!("push rax", "call {adopt}", "pop rcx", "mov rdi, rdx", "jmp rax", adopt = sym adopt)
}

extern "C" fn adopt(birth: *mut Birth) -> Start {
    // SAFETY: `create` made the box for this thread alone.
    let Birth { start, creator, since, loan, blocked_signals } = *unsafe { Box::from_raw(birth) };
    local().sampler.seemingly_blocked.set(blocked_signals);
    Thread::with(|thread| {
        loan.into_iter().for_each(|loan| thread.borrow(loan));
        follow(thread, creator, since, Some(start.routine));
    });
    start
}

/// Begins to record the calling thread. `routine` is its first function, unless it has come through a fork.
pub(crate) fn follow(thread: &mut Thread, creator: u64, since: u64, routine: Option<usize>) {
    local().tid.set(sys::thread_id());
    thread.on_end = Some(end);
    thread.emit(Topics::CONTEXT, wire::ThreadBegan { unused: 0, creator, since, handle: handle() as u64 });
    sampling::start(thread, routine);
}

fn end(thread: &mut Thread) {
    let usage = usage::of(libc::RUSAGE_THREAD);
    sampling::stop(thread);
    waits::wake_joiner(thread, handle());
    thread.emit(Topics::CONTEXT, wire::ThreadUsage { has_ended: true, usage });
}

fn handle() -> usize {
    // SAFETY: it only reads the thread pointer.
    unsafe { libc::pthread_self() as usize }
}

/// `pthread_setname_np`.
pub fn set_name(call: Call) -> usize {
    let (status, mut clock) = (call.proceed(), 0);
    // SAFETY: the call has just succeeded with that thread and that C string.
    unsafe {
        if status as i32 == 0
            && libc::pthread_getcpuclockid(call.arguments[0] as libc::pthread_t, &mut clock) == 0
        {
            renamed(usage::thread_of(clock), CStr::from_ptr(call.arguments[1] as _).to_bytes());
        }
    }
    status
}

/// `prctl`.
pub fn control(call: Call) -> usize {
    let status = call.proceed();
    if call.int(0) == libc::PR_SET_NAME && status as i32 == 0 {
        renamed(sys::thread_id(), &sys::thread_name());
    }
    status
}

fn renamed(tid: u32, text: &[u8]) {
    let name = std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
    Thread::if_known(|thread| thread.emit(Topics::CONTEXT, wire::ThreadRenamed { tid, name }));
}
