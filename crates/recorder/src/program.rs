//! The program that the recorder starts, and the signals meant for it.

use std::io;
use std::process::Command;
use std::time::Duration;

use lanescope_channel::{clock, procfs};
use lanescope_collate::{Pid, Reaping};
use lanescope_model::Usage;

use crate::front;
use crate::signals::{self, Blocked, PASSED_ON, Received};
use crate::witness::Witness;

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub(crate) reaping: Reaping,
    by_keyboard: bool,
}

impl Ending {
    /// As a shell gives it: the exit code, or 128 plus the signal.
    pub fn status(&self) -> u8 {
        self.reaping.exit_code().or(self.reaping.signal().map(|signal| 128 + signal)).unwrap_or(1)
    }

    /// If Ctrl-C ended the program, ends this process likewise: only then does a shell leave its loop or
    /// script. The shell still shows 130. A rank's recorder passes on any signal so.
    pub fn pass_on_interrupt(&self) {
        self.reaping.signal().inspect(|&signal| front::pass_on_death(signal.into()));
        if self.by_keyboard && self.reaping.signal() == Some(libc::SIGINT as u8) {
            // SAFETY: it takes a plain number.
            unsafe { libc::raise(libc::SIGINT) };
        }
    }
}

pub(crate) struct Program {
    pub(crate) pid: Pid,
    pub(crate) start_ns: i64,
    witness: Option<Witness>,
    saw_ctrl_c: bool,
}

impl Program {
    pub(crate) fn start(mut command: Command, blocked: &Blocked) -> io::Result<Self> {
        // Without a witness every signal is passed on, which is the lesser harm.
        let witness = Witness::spawn().ok();
        blocked.undo_in(front::put_in_place(&mut command));
        let namespace = procfs::pid_namespace();
        let start_ns = clock::host_ns();
        Ok(Self {
            pid: Pid { namespace, number: command.spawn()?.id() },
            start_ns,
            witness,
            saw_ctrl_c: false,
        })
    }

    /// Waits for at most `timeout`, passing signals on.
    pub(crate) fn wait(&mut self, timeout: Duration) -> Option<Ending> {
        match signals::wait(&[&PASSED_ON[..], &[libc::SIGCHLD]].concat(), timeout) {
            Some(received) if received.signal != libc::SIGCHLD && !front::is_echo(received.sender) => {
                self.pass_on(&received)
            }
            _ => {}
        }
        self.reap()
    }

    pub(crate) fn wait_for_end(&mut self) -> Ending {
        loop {
            if let Some(ending) = self.wait(Duration::from_millis(500)) {
                return ending;
            }
        }
    }

    fn pass_on(&mut self, &Received { signal, sender, from_kernel }: &Received) {
        self.saw_ctrl_c |= from_kernel && signal == libc::SIGINT;
        let pid = self.pid.number as i32;
        let was_for_group = self.witness.as_mut().is_some_and(|witness| witness.also_got(signal));
        if was_for_group {
            // `timeout` signals its child and then its group: one event, which has reached us twice.
            signals::wait(&[signal], Duration::ZERO);
        }
        // SAFETY: these take plain numbers, and the pid is that of our child, which is not yet reaped.
        unsafe {
            let got_it_too = was_for_group && libc::getpgid(pid) == front::group();
            if !got_it_too && sender != pid {
                libc::kill(pid, signal);
            }
        }
    }

    /// Reaps every child that has ended: as PID 1 the recorder inherits orphans.
    fn reap(&mut self) -> Option<Ending> {
        loop {
            // SAFETY: `rusage` is plain data, and both pointers are valid.
            let (pid, status, usage) = unsafe {
                let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
                (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), status, usage)
            };
            if pid <= 0 {
                return None;
            }
            if pid as u32 == self.pid.number {
                let (usage, peak_rss_bytes) =
                    (Some(Usage::from(&usage)), Some(usage.ru_maxrss as u64 * 1024));
                return Some(Ending {
                    reaping: Reaping {
                        at_ns: clock::host_ns(),
                        status: status as u32,
                        usage,
                        peak_rss_bytes,
                    },
                    by_keyboard: self.saw_ctrl_c
                        || signals::wait(&[libc::SIGINT], Duration::ZERO)
                            .is_some_and(|late| late.from_kernel),
                });
            }
        }
    }

    /// Whether another process is known to be gone. Of one in another namespace we cannot tell.
    pub(crate) fn is_gone(&self, other: Pid) -> bool {
        other != self.pid
            && other.namespace == self.pid.namespace
            // SAFETY: signal 0 only asks whether the process exists.
            && unsafe { libc::kill(other.number.clamp(1, i32::MAX as u32) as i32, 0) } != 0
            && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
}
