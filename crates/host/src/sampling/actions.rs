//! Keeps our handler on the sampling signals, while the program sees the actions that it set, and gets the
//! signals that are its own.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use lanescope_channel::sys::{self, change_signal_mask};
use libc::{
    SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_DFL, SIG_IGN, sigaction, siginfo_t, sigset_t, ucontext_t,
};

use super::{handler, merging};
use crate::local::local;
use crate::{Call, Next, processes};

static SIGACTION: Next = Next::new(c"sigaction");
/// As a signal mask.
pub(super) static TAKEN: AtomicU64 = AtomicU64::new(0);
/// Go preempts its threads with `SIGURG`. It sets their masks by raw system calls, so what seems blocked is not; and
/// it never sends another if one is merged with ours. It is built to ignore spurious ones, so it gets them all.
static IS_GO: AtomicBool = AtomicBool::new(false);
static ACTIONS: [ProgramsAction; 2] = [const { ProgramsAction::new() }; 2];

struct ProgramsAction {
    signal: AtomicI32,
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

pub(super) fn bit(signal: c_int) -> u64 {
    1u64.checked_shl((signal as u32).wrapping_sub(1)).unwrap_or(0)
}

/// The kernel looks only at a set's first word.
pub(super) fn first_word(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of words.
    unsafe { &mut *(set as *mut sigset_t).cast() }
}

fn new_action(handler: usize, flags: c_int, mask: u64) -> sigaction {
    // SAFETY: zeros are a valid action.
    let mut action: sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags, *first_word(&mut action.sa_mask)) = (handler, flags, mask);
    action
}

fn install(signal: c_int, action: Option<&sigaction>) -> sigaction {
    let (mut old, new) = (new_action(SIG_DFL, 0, 0), action.map_or(0, |action| action as *const _ as usize));
    Call { next: &SIGACTION, arguments: [signal as usize, new, &raw mut old as usize, 0, 0, 0] }.proceed();
    old
}

impl ProgramsAction {
    const fn new() -> Self {
        Self {
            signal: AtomicI32::new(0),
            handler: AtomicUsize::new(0),
            flags: AtomicI32::new(0),
            mask: AtomicU64::new(0),
        }
    }

    fn of(signal: c_int) -> Option<&'static Self> {
        ACTIONS.iter().find(|action| action.signal.load(Relaxed) == signal)
    }

    fn get(&self) -> sigaction {
        new_action(self.handler.load(Relaxed), self.flags.load(Relaxed), self.mask.load(Relaxed))
    }

    fn set(&self, mut action: sigaction) {
        self.flags.store(action.sa_flags, Relaxed);
        self.mask.store(*first_word(&mut action.sa_mask), Relaxed);
        self.handler.store(action.sa_sigaction, Relaxed);
        let has_handler = !matches!(action.sa_sigaction, SIG_DFL | SIG_IGN);
        if has_handler {
            IS_GO.store(lanescope_stacks::are_defined_together(&["crosscall2"]), Relaxed);
        }
        let restart = if has_handler { action.sa_flags & SA_RESTART } else { SA_RESTART };
        // Go needs every handler to run on the stack that a thread has for signals.
        let ours = new_action(
            handler::on_signal as *const () as usize,
            libc::SA_SIGINFO | libc::SA_ONSTACK | restart,
            u64::MAX,
        );
        install(self.signal.load(Relaxed), Some(&ours));
    }
}

pub(super) fn take(signal: c_int) {
    if TAKEN.fetch_or(bit(signal), Relaxed) & bit(signal) == 0
        && let Some(action) = ProgramsAction::of(0)
    {
        action.signal.store(signal, Relaxed);
        action.set(install(signal, None));
    }
}

pub(super) fn is_gos(signal: c_int) -> bool {
    signal == libc::SIGURG && IS_GO.load(Relaxed)
}

/// Does what the kernel would have done without us.
pub(super) fn pass_to_program(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    let Some(stored) = ProgramsAction::of(signal) else { return };
    let interrupted_mask = first_word(&mut context.uc_sigmask);
    // If that has it blocked too, a call such as `sigsuspend` has let it in.
    if local().sampler.seemingly_blocked.get() & !*interrupted_mask & bit(signal) != 0 && !IS_GO.load(Relaxed)
    {
        *interrupted_mask |= bit(signal);
        return send_again(signal, info);
    }
    let mut action = stored.get();
    match action.sa_sigaction {
        SIG_IGN => {}
        SIG_DFL if matches!(signal, libc::SIGURG | libc::SIGWINCH) => {}
        SIG_DFL => {
            install(signal, Some(&action));
            // SAFETY: it takes a plain number. The signal ends the process once this handler returns.
            unsafe { libc::raise(signal) };
        }
        handler => {
            if action.sa_flags & SA_RESETHAND != 0 {
                stored.set(new_action(SIG_DFL, 0, 0));
            }
            let itself = if action.sa_flags & SA_NODEFER == 0 { bit(signal) } else { 0 };
            change_signal_mask(
                libc::SIG_SETMASK,
                *first_word(&mut context.uc_sigmask) | *first_word(&mut action.sa_mask) | itself,
            );
            type Handler = extern "C-unwind" fn(c_int, &mut siginfo_t, &mut ucontext_t);
            // SAFETY: the program gave it as a handler. One that takes only the number ignores the rest.
            (unsafe { std::mem::transmute::<usize, Handler>(handler) })(signal, info, context);
        }
    }
}

/// Leaves it pending, for the thread or for the process as it was sent. Only the first may keep its details.
fn send_again(signal: c_int, info: &siginfo_t) {
    let [pid, tid, signal] =
        [std::process::id(), sys::thread_id(), signal as u32].map(|number| number as usize);
    // SAFETY: `info` is valid, and the rest are plain numbers.
    unsafe {
        if info.si_code == libc::SI_TKILL {
            merging::expect(signal as c_int);
            sys::call(libc::SYS_rt_tgsigqueueinfo, [pid, tid, signal, info as *const _ as usize]);
        } else if sys::call(libc::SYS_rt_sigqueueinfo, [pid, signal, info as *const _ as usize]) != 0 {
            sys::call(libc::SYS_kill, [pid, signal]);
        }
    }
}

/// A child of `vfork` has actions of its own, but shares our memory.
fn shared(signal: c_int) -> Option<&'static ProgramsAction> {
    ProgramsAction::of(signal).filter(|_| signal != 0 && !processes::is_borrowed())
}

pub(super) fn is_shared(signal: c_int) -> bool {
    shared(signal).is_some()
}

/// `sigaction`.
pub fn set_action(call: Call) -> usize {
    let Some(stored) = shared(call.int(0)) else { return set_other_action(call) };
    let (new, old, before) =
        (call.arguments[1] as *const sigaction, call.arguments[2] as *mut sigaction, stored.get());
    // SAFETY: each is null or valid, as libc requires. They may be the same.
    unsafe {
        new.as_ref().copied().into_iter().for_each(|new| stored.set(new));
        old.as_mut().into_iter().for_each(|old| *old = before);
    }
    0
}

/// Keeps samples out of handlers that run on a stack for signals, where a second frame of the kernel's may not fit.
fn set_other_action(mut call: Call) -> usize {
    /// By signal, what we have added to its handler's mask.
    static ADDED: [AtomicU64; 65] = [const { AtomicU64::new(0) }; 65];
    let Some(added) = ADDED.get(call.int(0) as usize).filter(|_| !processes::is_borrowed()) else {
        return call.proceed();
    };
    // SAFETY: it is null or valid, as libc requires.
    let mut new = unsafe { (call.arguments[1] as *const sigaction).as_ref() }.copied();
    let (old, before, mut adding) = (call.arguments[2] as *mut sigaction, added.load(Relaxed), 0);
    if let Some(new) = new.as_mut().filter(|new| new.sa_flags & libc::SA_ONSTACK != 0 && !has_roomy_stack()) {
        adding = TAKEN.load(Relaxed) & !*first_word(&mut new.sa_mask);
        *first_word(&mut new.sa_mask) |= adding;
        call.arguments[1] = new as *const sigaction as usize;
    }
    let status = call.proceed();
    if status as i32 == 0 {
        new.inspect(|_| added.store(adding, Relaxed));
        // SAFETY: it is null, or the call has just written it.
        unsafe { old.as_mut() }.into_iter().for_each(|old| *first_word(&mut old.sa_mask) &= !before);
    }
    status
}

/// Whether this thread's stack for signals holds two frames with AVX-512's registers, and their handlers.
fn has_roomy_stack() -> bool {
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: with no new stack, the call only writes the old one.
    unsafe { libc::syscall(libc::SYS_sigaltstack, 0, &mut stack) };
    stack.ss_size >= 32 << 10
}

/// `signal`, in its BSD form or (with `IS_ONCE`) its System V form.
pub fn set_handler<const IS_ONCE: bool>(call: Call) -> usize {
    let Some(stored) = shared(call.int(0)).filter(|_| call.arguments[1] != libc::SIG_ERR) else {
        return call.proceed();
    };
    let before = stored.get().sa_sigaction;
    stored.set(new_action(
        call.arguments[1],
        if IS_ONCE { SA_RESETHAND | SA_NODEFER } else { SA_RESTART },
        0,
    ));
    before
}
