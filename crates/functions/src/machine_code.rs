//! The way from a patched function's first bytes into lanescope, and from its return.
//!
//! A function returns to a *stub*, which stands for one return address for good. So whatever a program does with its
//! stacks, the way back is never lost, and any unwinder finds the caller by the stubs' own table.
//!
//! Compilers keep values across a call in any register that the callee leaves alone, so all are kept. The quick way
//! calls nothing, and so can touch only the general registers and `xmm0` to `xmm15`.

use std::arch::{global_asm, naked_asm};
use std::ffi::c_int;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_stacks::scaffolding::{self, RETURN_OFFSET, STUBS_BYTES};

use crate::calls;

const STUB_BYTES: usize = 16;
const MAX_PROBES: usize = 256;
/// x87, SSE, AVX and AVX-512, and the room that they take.
const STATE_PARTS: u32 = 0xe7;
const STATE_BYTES: usize = 2688;

/// What `enter` and `leave` leave on the stack, up to the function's return address.
#[repr(C)]
pub(crate) struct Passage {
    /// Where a stub and a trampoline then look, below the stack pointer.
    pub(crate) body: usize,
    pub(crate) stub: usize,
    pub(crate) trampoline: usize,
    pub(crate) return_address: usize,
}

#[repr(u32)]
#[derive(Clone, Copy)]
pub(crate) enum Way {
    Straight = 0,
    ThroughStub = 1,
    /// The quick way could not tell.
    Slowly = 2,
}

// The rules say that the caller's stack pointer is the stub's, and that its address lies `STUBS_BYTES` beyond the stub.
// Unwinders tell frames apart by their CFA, so the stub claims a word of its own.
global_asm!(
    ".pushsection .bss.lanescope_stubs,\"aw\",@nobits",
    ".balign 4096",
    ".globl lanescope_stubs",
    ".hidden lanescope_stubs",
    "lanescope_stubs:",
    ".cfi_startproc simple",
    ".cfi_personality 0x1b, {personality}",
    ".cfi_def_cfa rsp, 8",
    ".cfi_escape 0x16, 7, 2, 0x38, 0x1c",
    ".cfi_escape 0x16, 16, 10, 0x40, 0x1c, 0x06, 0x0c, {d} & 255, ({d} >> 8) & 255, {d} >> 16, 0, 0x22, 0x06",
    ".skip {bytes}",
    ".cfi_endproc",
    ".skip {bytes}",
    ".popsection",
    personality = sym personality,
    d = const STUBS_BYTES - RETURN_OFFSET,
    bytes = const STUBS_BYTES,
);

#[inline(always)]
fn stubs() -> usize {
    let address;
    // SAFETY: it only takes an address.
    unsafe {
        std::arch::asm!("lea {}, [rip + lanescope_stubs]", out(reg) address, options(pure, nomem, nostack))
    };
    address
}

/// An unwinder calls it for each stub, first as it searches and then as it leaves.
extern "C" fn personality(_version: c_int, actions: c_int) -> c_int {
    const IS_LEAVING: c_int = 2;
    const GO_ON: c_int = 8;
    if actions & IS_LEAVING != 0 {
        calls::unwound();
    }
    GO_ON
}

pub(crate) fn prepare() -> io::Result<()> {
    if !is_x86_feature_detected!("xsave") {
        return Err(io::Error::other("the processor lacks XSAVE"));
    }
    for stub in (stubs()..).step_by(STUB_BYTES).take(STUBS_BYTES / STUB_BYTES) {
        // call [rsp - 32]; push [its return address]; jmp leave
        let mut code: [u8; STUB_BYTES] = *b"\xff\x54\x24\xe0\xff\x35....\xe9....\xcc";
        code[6..10].copy_from_slice(&(STUBS_BYTES as u32 - 10).to_le_bytes());
        code[11..15]
            .copy_from_slice(&((leave as *const () as usize).wrapping_sub(stub + 15) as u32).to_le_bytes());
        // SAFETY: it is in the memory that is set aside above, which nothing uses yet.
        unsafe { (stub as *mut [u8; STUB_BYTES]).write(code) };
    }
    protect(stubs()..stubs() + STUBS_BYTES, libc::PROT_EXEC)?;
    // SAFETY: that is their layout.
    unsafe { scaffolding::set_stubs(stubs()) };
    Ok(())
}

/// The pages are readable too.
pub(crate) fn protect(pages: std::ops::Range<usize>, access: c_int) -> io::Result<()> {
    // SAFETY: callers pass only pages of code, and leave those that are in use executable.
    let status = unsafe { libc::mprotect(pages.start as _, pages.len(), libc::PROT_READ | access) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// `None` if it has none, and may not or cannot be given one.
#[inline(always)]
pub(crate) fn stub_for(return_address: usize, may_add: bool) -> Option<usize> {
    let mut offset = return_address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32 << 4;
    for _ in 0..MAX_PROBES {
        let stub = stubs() + offset % STUBS_BYTES;
        // SAFETY: it is the stub's own word, which is aligned, and is only ever used so.
        let word = unsafe { AtomicUsize::from_ptr((stub + STUBS_BYTES) as *mut usize) };
        let holder = match word.load(Relaxed) {
            0 if !may_add => return None,
            0 => word.compare_exchange(0, return_address, Relaxed, Relaxed).err().unwrap_or(return_address),
            holder => holder,
        };
        if holder == return_address {
            return Some(stub);
        }
        offset += STUB_BYTES;
    }
    None
}

/// Calls `$quickly`, and if need be `$slowly`, with a [`Passage`] of which `$words` are not yet on the stack. It returns
/// with the zero flag set for [`Way::Straight`].
macro_rules! passage {
    ($name:ident, $words:literal, $quickly:path, $slowly:path) => {
        // SAFETY: it aligns the stack for its calls, and gives every register back as it was.
        #[unsafe(naked)]
        pub(crate) unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc", ".cfi_def_cfa_offset 32 - 8 * {words}",
                "sub rsp, 8 * {words}", ".cfi_def_cfa_offset 32",
                "push rbp", ".cfi_def_cfa_offset 40", ".cfi_offset rbp, -40",
                "mov rbp, rsp", ".cfi_def_cfa_register rbp",
                "push rax", "push rcx", "push rdx", "push rsi", "push rdi", "push r8", "push r9", "push r10", "push r11",
                "and rsp, -64", "sub rsp, 256",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "movaps [rsp + 16 * \\n], xmm\\n", ".endr",
                "lea rdi, [rbp + 8]", "call {quickly}",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "movaps xmm\\n, [rsp + 16 * \\n]", ".endr",
                "cmp eax, {slow}", "jne 2f",
                "sub rsp, {state_bytes} - 256", "xor edx, edx",
                ".irp n,0,1,2,3,4,5,6,7", "mov [rsp + 512 + 8 * \\n], rdx", ".endr",
                "mov eax, {parts}", "xsave64 [rsp]",
                "lea rdi, [rbp + 8]", "call {slowly}", "mov ecx, eax",
                "mov eax, {parts}", "xor edx, edx", "xrstor64 [rsp]", "mov eax, ecx",
                "2:", "test eax, eax", "lea rsp, [rbp - 72]",
                "pop r11", "pop r10", "pop r9", "pop r8", "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop rax",
                "pop rbp", ".cfi_def_cfa rsp, 32", ".cfi_restore rbp",
                "lea rsp, [rsp + 8 * {words}]", ".cfi_def_cfa_offset 32 - 8 * {words}",
                "ret", ".cfi_endproc",
                words = const $words, quickly = sym $quickly, slowly = sym $slowly,
                slow = const Way::Slowly as u32, parts = const STATE_PARTS, state_bytes = const STATE_BYTES,
            )
        }
    };
}

passage!(enter, 2, calls::enter_quickly, calls::enter_slowly);
passage!(leave, 3, calls::leave_quickly, calls::leave_slowly);
