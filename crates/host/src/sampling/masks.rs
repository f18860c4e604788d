//! Keeps the sampling signals unblocked, while the program sees the masks that it set.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_channel::sys::change_signal_mask;
use lanescope_session::Thread;
use libc::{siginfo_t, sigset_t};

use super::actions::{TAKEN, bit, first_word};
use super::{clocks, merging};
use crate::local::local;
use crate::{Call, Next, processes, waits};

pub(super) fn unblock() {
    let taken = TAKEN.load(Relaxed);
    let was_blocked = change_signal_mask(libc::SIG_UNBLOCK, taken) & taken;
    local().sampler.seemingly_blocked.update(|blocked| blocked | was_blocked);
}

/// `sigprocmask` and `pthread_sigmask`. Worker threads often block every signal, and would have no samples.
pub fn set_mask(mut call: Call) -> usize {
    let (sampler, taken) = (&local().sampler, TAKEN.load(Relaxed));
    if !sampler.is_running.get() || !Thread::is_known() {
        return call.proceed();
    }
    // SAFETY: it is null or valid, as libc requires.
    let mut set = unsafe { (call.arguments[1] as *const sigset_t).as_ref().copied() };
    let (before, named) = (sampler.seemingly_blocked.get(), set.as_mut().map(|set| *first_word(set) & taken));
    // A child of `vfork` has no timers, and its mask is for the program that it will run.
    if named.is_some_and(|named| named | before != 0) && processes::is_borrowed() {
        return call.proceed();
    }
    if let Some(set) = set.as_mut().filter(|_| call.int(0) != libc::SIG_UNBLOCK) {
        *first_word(set) &= !taken;
        call.arguments[1] = set as *mut _ as usize;
    }
    let after = match (named, call.int(0)) {
        (Some(named), libc::SIG_BLOCK) => before | named,
        (Some(named), libc::SIG_UNBLOCK) => before & !named,
        (Some(named), libc::SIG_SETMASK) => named,
        _ => before,
    };
    // First, since the call delivers a signal that has been waiting.
    sampler.seemingly_blocked.set(after);
    let status = call.proceed();
    if status as i32 == 0 && call.arguments[2] != 0 {
        // SAFETY: the call has just written it.
        *first_word(unsafe { &mut *(call.arguments[2] as *mut sigset_t) }) |= before;
    }
    status
}

/// Runs a call that starts another program, which is to inherit the mask that this one thinks it has.
pub(crate) fn with_programs_mask(call: Call) -> usize {
    let blocked = local().sampler.seemingly_blocked.get();
    if blocked == 0 {
        return call.proceed();
    }
    let (before, result) = (change_signal_mask(libc::SIG_BLOCK, blocked), call.proceed());
    change_signal_mask(libc::SIG_SETMASK, before);
    result
}

/// `sigwaitinfo` and `sigtimedwait`. A signal of ours is an interruption, and not the answer.
pub fn wait_with_info(mut call: Call) -> usize {
    // SAFETY: zeros are a valid `siginfo_t`.
    let mut own: siginfo_t = unsafe { std::mem::zeroed() };
    if call.arguments[1] == 0 {
        call.arguments[1] = &raw mut own as usize;
    }
    let signal = waits::sleep(call);
    // SAFETY: with that result, the call has filled it; and `errno` is this thread's.
    unsafe {
        let info = call.arguments[1] as *mut siginfo_t;
        if TAKEN.load(Relaxed) & bit(signal as i32) == 0
            || merging::is_programs(signal as i32, clocks::cause(&*info).is_some(), &mut *info)
        {
            return signal;
        }
        *libc::__errno_location() = libc::EINTR;
    }
    usize::MAX
}

/// `sigwait`, which no interruption ends.
pub fn wait(call: Call) -> usize {
    static SIGWAITINFO: Next = Next::new(c"sigwaitinfo");
    let [set, answer, ..] = call.arguments;
    // SAFETY: both are valid, as libc requires; and `errno` is this thread's.
    unsafe {
        if *(set as *const u64) & TAKEN.load(Relaxed) == 0 {
            return waits::sleep(call);
        }
        let (errno, saved) = (libc::__errno_location(), *libc::__errno_location());
        loop {
            let signal = wait_with_info(Call { next: &SIGWAITINFO, arguments: [set, 0, 0, 0, 0, 0] }) as i32;
            match (signal, errno.replace(saved)) {
                (1.., _) => {
                    *(answer as *mut c_int) = signal;
                    return 0;
                }
                (_, libc::EINTR) => {}
                (_, error) => return error as usize,
            }
        }
    }
}
