//! The functions of libc that the injected library hides, and where each call goes.

use std::ffi::CStr;

use lanescope_host::processes::{self, Places};
use lanescope_host::sampling::{self, actions, masks, merging};
use lanescope_host::waits::locks::{self, Wakes};
use lanescope_host::waits::{self, io};
use lanescope_host::{Call, Next, threads};
use lanescope_model::rows::WaitKind;

use crate::recording::started;

const fn c_name(with_nul: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(with_nul.as_bytes()) {
        Ok(name) => name,
        Err(_) => unreachable!(),
    }
}

macro_rules! wrap {
    ($($($name:ident)+ => $wrapper:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            static NEXT: Next = Next::new(c_name(concat!(stringify!($name), "\0")));
            let wrapper: fn(Call) -> usize = $wrapper;
            // SAFETY: they are the caller's arguments, and the table below says whose wrapper is whose.
            wrapper(unsafe { Call::new(&NEXT, [a, b, c, d, e, f]) })
        }
    )+)*};
}

/// For functions that are called millions of times a second. Unless the first argument passes the test, the
/// export jumps to the real function with no frame of its own.
macro_rules! wrap_if {
    ($($($name:ident)+ ($test:path) => $wrapper:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(a: usize, b: usize, c: usize, d: usize) -> usize {
            static NEXT: Next = Next::new(c_name(concat!(stringify!($name), "\0")));
            #[cold]
            #[inline(never)]
            unsafe extern "C-unwind" fn slowly(a: usize, b: usize, c: usize, d: usize) -> usize {
                let wrapper: fn(Call) -> usize = if $test(a) { $wrapper } else { Call::proceed };
                // SAFETY: as in `wrap`.
                wrapper(unsafe { Call::new(&NEXT, [a, b, c, d, 0, 0]) })
            }
            // SAFETY: they are the caller's arguments; none of these functions takes more.
            unsafe {
                match NEXT.known() {
                    Some(real) if !$test(a) => real(a, b, c, d, 0, 0),
                    _ => slowly(a, b, c, d),
                }
            }
        }
    )+)*};
}

wrap_if! {
    pthread_mutex_lock pthread_mutex_timedlock pthread_mutex_clocklock (locks::is_mutex_taken) =>
        |call| locks::acquire(call, WaitKind::Mutex);
    pthread_rwlock_rdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock (locks::has_writer) =>
        |call| locks::acquire(call, WaitKind::RwLock);
    pthread_rwlock_wrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock (locks::has_holder) =>
        |call| locks::acquire(call, WaitKind::RwLock);
    sem_wait sem_timedwait sem_clockwait (locks::is_at_zero) => |call| locks::acquire(call, WaitKind::Semaphore);
    pthread_mutex_unlock (locks::has_sleepers) => |call| locks::release(call, Wakes::Contenders);
    pthread_rwlock_unlock (locks::has_waiters) => |call| locks::release(call, Wakes::Contenders);
    pthread_cond_signal sem_post (locks::has_waiters) => |call| locks::release(call, Wakes::One);
    longjmp _longjmp siglongjmp __longjmp_chk (may_leave_a_call) => jump;
    pthread_cond_broadcast (locks::has_waiters) => |call| locks::release(call, Wakes::All);
}

#[inline(always)]
fn may_leave_a_call(buffer: usize) -> bool {
    waits::is_in_a_call(buffer) || lanescope_functions::is_inside_any()
}

fn jump(call: Call) -> usize {
    // SAFETY: it is the buffer that the program is about to jump with.
    unsafe { lanescope_functions::before_jump(call.first_argument()) };
    if waits::is_in_a_call(0) { waits::jump_out(call) } else { call.proceed() }
}

fn set_signal_stack(call: Call) -> usize {
    let (status, stack) = (sampling::set_signal_stack(call), call.first_argument() as *const libc::stack_t);
    if status as i32 == 0
        // SAFETY: it is null, or the call has just read it.
        && let Some(stack) = unsafe { stack.as_ref() }
    {
        let is_on = stack.ss_flags & libc::SS_DISABLE == 0;
        lanescope_functions::set_signal_stack(if is_on { stack.ss_sp as usize } else { 0 });
    }
    status
}

const ANY_CHILD: usize = usize::MAX;

wrap! {
    // Another library's constructor may start threads before ours has run.
    pthread_create => |call| if started() { threads::create::<2>(call) } else { call.proceed() };
    thrd_create => |call| if started() { threads::create::<1>(call) } else { call.proceed() };
    pthread_setname_np => threads::set_name;
    prctl => threads::control;
    dlclose => |call| lanescope_stacks::while_unloading(|| call.proceed());

    _exit _Exit => processes::exit_now;
    execv execvp => |call| processes::exec(call, Places { path: Some(0), words: 1, environment: None });
    execve execvpe => |call| processes::exec(call, Places { path: Some(0), words: 1, environment: Some(2) });
    fexecve => |call| processes::exec(call, Places { path: None, words: 1, environment: Some(2) });
    execveat => |call| processes::exec(call, Places { path: Some(1), words: 2, environment: Some(3) });
    posix_spawn posix_spawnp => processes::spawn;
    wait => |call| processes::wait(call, |[status, ..]| [ANY_CHILD, status, 0, 0]);
    wait3 => |call| processes::wait(call, |[status, options, usage, ..]| [ANY_CHILD, status, options, usage]);
    waitpid => |call| processes::wait(call, |[pid, status, options, ..]| [pid, status, options, 0]);
    wait4 => |call| processes::wait(call, |[pid, status, options, usage, ..]| [pid, status, options, usage]);
    waitid => processes::wait_by_id;
    system pclose => waits::child;

    sigaction => actions::set_action;
    signal => actions::set_handler::<false>;
    __sysv_signal => actions::set_handler::<true>;
    sigprocmask pthread_sigmask => masks::set_mask;
    sigwait => masks::wait;
    sigwaitinfo sigtimedwait => masks::wait_with_info;
    raise => merging::raise;
    sigaltstack => set_signal_stack;

    pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait => locks::wait_for_condition;
    pthread_barrier_wait => locks::wait_at_barrier;
    pthread_join pthread_timedjoin_np pthread_clockjoin_np thrd_join => |call| locks::acquire(call, WaitKind::Join);

    sleep usleep nanosleep clock_nanosleep pause sigsuspend => waits::sleep;
    poll __poll_chk => io::poll;
    epoll_wait epoll_pwait => io::epoll;
    epoll_pwait2 => io::epoll_for_long;
    ppoll __ppoll_chk => io::ppoll;
    select pselect => io::select;
    read pread pread64 readv preadv preadv64 __read_chk __pread_chk __pread64_chk => io::transfer::<false>;
    write pwrite pwrite64 writev pwritev pwritev64 sendfile sendfile64 send sendto sendmsg => io::transfer::<true>;
    recv recvfrom recvmsg __recv_chk __recvfrom_chk => io::transfer::<false>;
    accept accept4 connect fsync fdatasync flock recvmmsg sendmmsg => io::operate;
    open open64 __open_2 __open64_2 => io::open::<0>;
    openat openat64 => io::open::<1>;
}

/// Wraps a form of `exec` that takes a list, by the form that takes an array.
macro_rules! wrap_exec_list {
    ($name:ident => $array_form:literal, $has_environment:literal) => {
        // SAFETY: with the return address out of the way, the registers that are pushed and the arguments on
        // the stack make one array. Six words are pushed for one that is popped, so the stack is aligned.
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn forward(path: usize, words: *const usize) -> usize {
                static NEXT: Next = Next::new($array_form);
                // SAFETY: these are the caller's own arguments.
                unsafe { processes::exec_list(&NEXT, path, words, $has_environment) }
            }
            std::arch::naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push rax",
                "call {forward}",
                "pop rcx", "add rsp, 40", "push rcx", "ret",
                forward = sym forward,
            )
        }
    };
}

wrap_exec_list!(execl => c"execv", false);
wrap_exec_list!(execlp => c"execvp", false);
wrap_exec_list!(execle => c"execve", true);

static SYSCALL: Next = Next::new(c"syscall");

/// All but futexes jump to the real function, since some (`clone`, `vfork`) cannot return through a frame.
// SAFETY: it changes only `rax` and `r11`, which hold no argument; the lookup's arguments are put back.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall() {
    extern "C" fn resolve() -> usize {
        SYSCALL.address()
    }
    unsafe extern "C-unwind" fn real(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
        type Syscall = unsafe extern "C-unwind" fn(i64, usize, usize, usize, usize, usize, usize) -> usize;
        // SAFETY: it is `syscall`, with the caller's own arguments.
        unsafe { std::mem::transmute::<usize, Syscall>(SYSCALL.address())(libc::SYS_futex, a, b, c, d, e, f) }
    }
    unsafe extern "C-unwind" fn futex(
        _: i64,
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
        f: usize,
    ) -> usize {
        static FUTEX: Next = Next::at(c"futex", real);
        // SAFETY: they are the caller's arguments.
        locks::futex(unsafe { Call::new(&FUTEX, [a, b, c, d, e, f]) })
    }
    std::arch::naked_asm!(
        "cmp rdi, {number}", "je {futex}",
        "mov rax, [rip + {next}]", "test rax, rax", "jz 2f", "jmp rax",
        "2:", "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
        "call {resolve}",
        "pop r11", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi", "jmp rax",
        number = const libc::SYS_futex, futex = sym futex, next = sym SYSCALL, resolve = sym resolve,
    )
}
