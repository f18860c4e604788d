//! The recorder takes signals only when it asks for them, and the program starts with the signal
//! state that the recorder was started with.

use std::ffi::c_int;
use std::mem::{ManuallyDrop, zeroed};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Those that people and schedulers send to a job.
pub(crate) const PASSED_ON: [c_int; 8] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGURG,
];

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores `SIGPIPE` before `main` begins, so look earlier still.
// SAFETY: the section holds functions that the loader calls, with arguments that this one ignores.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
    }
    note_sigpipe
};

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: an all-zero set is empty.
    unsafe {
        let mut set = zeroed();
        signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

pub(crate) struct Received {
    pub(crate) signal: c_int,
    /// 0 for the kernel, or a process outside our PID namespace.
    pub(crate) sender: i32,
    /// As those from the terminal are.
    pub(crate) from_kernel: bool,
}

/// Takes one of `signals`, which must be blocked.
pub(crate) fn wait(signals: &[c_int], timeout: Duration) -> Option<Received> {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointers are valid, and `si_pid` is set, or zero, for each of these signals.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let signal = libc::sigtimedwait(&set_of(signals), &mut info, &timeout);
        (signal > 0).then(|| Received {
            signal,
            sender: info.si_pid(),
            from_kernel: info.si_code == libc::SI_KERNEL,
        })
    }
}

/// While it lives the signals are blocked. That also keeps them for PID 1, which would otherwise discard them.
pub(crate) struct Blocked {
    mask_before: libc::sigset_t,
    sigchld_was_ignored: bool,
}

impl Blocked {
    /// Call it before any thread starts, so that all inherit the mask.
    pub(crate) fn begin() -> Self {
        let sigchld_was_ignored = is_ignored(libc::SIGCHLD);
        // With `SIGXFSZ` blocked, a write past `ulimit -f` fails as one to a full disk does.
        let set = set_of(&[&PASSED_ON[..], &[libc::SIGCHLD, libc::SIGXFSZ]].concat());
        // SAFETY: the sets are valid. If `SIGCHLD` stayed ignored, the program's status would be lost.
        unsafe {
            let mut mask_before = zeroed();
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut mask_before);
            Self { mask_before, sigchld_was_ignored }
        }
    }

    pub(crate) fn undo_in(&self, command: &mut Command) {
        let mask = self.mask_before;
        let ignored =
            [(libc::SIGCHLD, self.sigchld_was_ignored), (libc::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed))];
        // SAFETY: the closure calls only functions that are safe after a fork.
        unsafe {
            command.pre_exec(move || {
                for (signal, is_ignored) in ignored {
                    libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
                Ok(())
            });
        }
    }
}

/// For a command that is to replace this process, after a [`Blocked`] may have come and gone.
pub(crate) fn undo_all_in(command: &mut Command) {
    let mut blocked = ManuallyDrop::new(Blocked::begin());
    while wait(&[libc::SIGXFSZ], Duration::ZERO).is_some() {}
    // SAFETY: the set is valid.
    unsafe { libc::sigdelset(&mut blocked.mask_before, libc::SIGXFSZ) };
    blocked.undo_in(command);
}

impl Drop for Blocked {
    /// A signal that came as the recording was being closed has had its effect: the program has ended.
    fn drop(&mut self) {
        while wait(&PASSED_ON, Duration::ZERO).is_some() {}
        // SAFETY: the set is valid.
        unsafe {
            libc::sigaddset(&mut self.mask_before, libc::SIGXFSZ);
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, null_mut());
        }
    }
}
