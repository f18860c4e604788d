//! One word of thread-local storage that is safe in a signal handler and in an allocator.
//!
//! `thread_local!` in a shared library goes through `__tls_get_addr`, which may call `malloc`. The
//! initial-exec model never does.

#[cfg(target_arch = "x86_64")]
mod arch {
    std::arch::global_asm!(
        ".pushsection .tbss,\"awT\",@nobits",
        ".balign 8",
        ".globl lanescope_thread_word",
        ".hidden lanescope_thread_word",
        ".type lanescope_thread_word,@tls_object",
        "lanescope_thread_word: .zero 8",
        ".popsection",
    );

    #[inline(always)]
    pub(super) fn address() -> *mut usize {
        let address;
        // SAFETY: it reads only the thread pointer and the offset that the loader filled in.
        unsafe {
            std::arch::asm!(
                "mov {0}, qword ptr fs:[0]",
                "add {0}, qword ptr [rip + lanescope_thread_word@GOTTPOFF]",
                out(reg) address,
                options(nostack, pure, readonly),
            );
        }
        address
    }
}

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

/// Replaces the calling thread's word. A signal handler sees the change in program order.
#[inline(always)]
pub(crate) fn replace(value: usize) -> usize {
    // SAFETY: the word is aligned, lives as long as this thread, and is used only here.
    let word = unsafe { AtomicUsize::from_ptr(arch::address()) };
    compiler_fence(SeqCst);
    let old = word.load(Relaxed);
    word.store(value, Relaxed);
    compiler_fence(SeqCst);
    old
}
