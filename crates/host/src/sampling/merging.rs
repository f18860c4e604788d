//! Standard signals do not queue, so the kernel drops one that a thread sends itself while a sample's is pending.
//! The sample's then stands for both.

use std::ffi::c_int;

use lanescope_channel::sys::change_signal_mask;
use libc::siginfo_t;

use super::actions::{bit, is_shared};
use crate::Call;
use crate::local::local;

/// The signal must be blocked until it has been sent. Then the next to arrive is it, or the one that it merged with.
pub(super) fn expect(signal: c_int) {
    local().sampler.awaited.update(|awaited| awaited | bit(signal));
}

/// `raise`.
pub fn raise(call: Call) -> usize {
    let signal = call.int(0);
    if !is_shared(signal) {
        return call.proceed();
    }
    let before = change_signal_mask(libc::SIG_BLOCK, bit(signal));
    expect(signal);
    let status = call.proceed();
    change_signal_mask(libc::SIG_SETMASK, before);
    status
}

/// Call it for each sampling signal that arrives. If the program is to have it, `info` is then the program's.
pub(super) fn is_programs(signal: c_int, is_ours: bool, info: &mut siginfo_t) -> bool {
    /// Where a sender's pid and uid lie, in units of their size.
    const SENDER_AT: usize = 4;
    let awaited = &local().sampler.awaited;
    let is_awaited = awaited.replace(awaited.get() & !bit(signal)) & bit(signal) != 0;
    if is_ours && is_awaited {
        // SAFETY: zeros are a valid `siginfo_t`, which is 128 bytes of plain numbers.
        unsafe {
            *info = std::mem::zeroed();
            let sender = (info as *mut siginfo_t).cast::<u32>().add(SENDER_AT).cast::<[u32; 2]>();
            sender.write([std::process::id(), libc::getuid()]);
        }
        (info.si_signo, info.si_code) = (signal, libc::SI_TKILL);
    }
    is_awaited || !is_ours
}
