//! The start of a thread, and the end of a process.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_session::{Loan, Thread};
use libc::{pthread_attr_t, pthread_t};

pub type StartRoutine = extern "C" fn(*mut c_void) -> *mut c_void;
type PthreadCreate =
    unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, StartRoutine, *mut c_void) -> c_int;

/// The definition of a function that ours hides.
struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

static PTHREAD_CREATE: Next = Next { name: c"pthread_create", address: AtomicPtr::new(null_mut()) };
static EXIT_NOW: Next = Next { name: c"_exit", address: AtomicPtr::new(null_mut()) };

impl Next {
    fn resolve(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            self.address.store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) }, Relaxed);
        }
        self.address.load(Relaxed)
    }
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Call it once, as the library loads: `dlsym` is not safe in all the places where `_exit` is.
pub fn install() {
    extern "C" fn exiting(code: c_int, _: *mut c_void) {
        // Programs call `exit` from signal handlers, where allocating could deadlock.
        Thread::with_existing(|thread| thread.exit(code));
    }
    PTHREAD_CREATE.resolve();
    EXIT_NOW.resolve();
    // SAFETY: the handler stays valid, as the library is never unloaded.
    unsafe { on_exit(exiting, null_mut()) };
}

/// `_exit`, which runs no exit handlers. Python's `multiprocessing` ends its workers so.
pub fn exit_now(code: c_int) -> ! {
    lanescope_session::before_exit();
    Thread::with_existing(|thread| thread.exit(code));
    // SAFETY: the address is null or that of `_exit`, and the system call takes just the status.
    unsafe {
        if let Some(next) = std::mem::transmute::<*mut c_void, Option<extern "C" fn(c_int) -> !>>(
            EXIT_NOW.address.load(Relaxed),
        ) {
            next(code);
        }
        loop {
            libc::syscall(libc::SYS_exit_group, code);
        }
    }
}

#[repr(C)]
struct Start {
    routine: StartRoutine,
    argument: *mut c_void,
}

struct Birth {
    start: Start,
    loan: Loan,
}

/// Gives the new thread the creator's innermost range as its first parent.
///
/// # Safety
/// As for `pthread_create`.
pub unsafe fn create_thread(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: StartRoutine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the address is null or that of `pthread_create`.
    let Some(next) =
        (unsafe { std::mem::transmute::<*mut c_void, Option<PthreadCreate>>(PTHREAD_CREATE.resolve()) })
    else {
        return libc::EAGAIN;
    };
    // An allocator may be starting a thread of its own, so allocate only where there is a range to pass on.
    let loan = if Thread::has_parent_to_lend() { Thread::with(Thread::lend) } else { None };
    let Some(loan) = loan else {
        // SAFETY: the caller's arguments, unchanged.
        return unsafe { next(id, attributes, routine, argument) };
    };
    let birth = Box::into_raw(Box::new(Birth { start: Start { routine, argument }, loan }));
    // SAFETY: `begin_thread` takes the box and then does as `routine` would.
    let status = unsafe { next(id, attributes, begin_thread, birth.cast()) };
    if status != 0 {
        // SAFETY: no thread was made to take it.
        drop(unsafe { Box::from_raw(birth) });
        Thread::with(|thread| thread.repay(loan));
    }
    status
}

extern "C" fn adopt(birth: *mut Birth) -> Start {
    // SAFETY: `create_thread` made the box for this thread alone.
    let Birth { start, loan } = *unsafe { Box::from_raw(birth) };
    Thread::with(|thread| thread.borrow(loan));
    start
}

/// Jumps to the program's routine, so that no frame of ours is there for `pthread_exit` to unwind.
// SAFETY: it follows the System V convention: the stack is aligned for the call, and `Start` comes
// back in `rax` and `rdx`.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn begin_thread(birth: *mut c_void) -> *mut c_void {
    std::arch::naked_asm!("push rax", "call {adopt}", "pop rcx", "mov rdi, rdx", "jmp rax", adopt = sym adopt)
}
