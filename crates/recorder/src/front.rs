//! Keeps a rank's recorder out of the process group that its launcher kills.
//!
//! When one rank fails, `mpirun` kills the groups of the others, often with no warning. So the process that it started
//! only stands in front: it passes signals on and gives the exit status. Its child records, from a group of its own, and
//! starts the program in the old one.

use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use crate::signals::{self, Blocked, PASSED_ON};

struct Front {
    pid: u32,
    group: i32,
    /// Those that the launcher bound the rank to.
    cores: Option<libc::cpu_set_t>,
}

static FRONT: OnceLock<Front> = OnceLock::new();

/// Returns in the child, or where there can be none. The process must have no other thread.
pub fn step_behind() {
    let (blocked, pid) = (Blocked::begin(), std::process::id());
    // SAFETY: these take plain numbers, and with one thread the child may go on as its parent would have.
    unsafe {
        // A group that is outside our PID namespace has no number.
        let group @ 1.. = libc::getpgrp() else { return };
        match libc::fork() {
            ..0 => {}
            0 if libc::setpgid(0, 0) == 0 => _ = FRONT.set(Front { pid, group, cores: unbind() }),
            0 => {}
            recorder => stand(recorder),
        }
    }
    drop(blocked);
}

/// Lets the recorder use any idle core of the job's, and gives those that it had.
fn unbind() -> Option<libc::cpu_set_t> {
    const BYTES: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: a set is plain bits, and the kernel leaves out the cores that the control group lacks.
    unsafe {
        let (mut bound, all) =
            (std::mem::zeroed(), std::mem::transmute::<[u8; BYTES], libc::cpu_set_t>([u8::MAX; BYTES]));
        (libc::sched_getaffinity(0, BYTES, &mut bound) == 0 && libc::sched_setaffinity(0, BYTES, &all) == 0)
            .then_some(bound)
    }
}

fn stand(recorder: i32) -> ! {
    loop {
        let received = signals::wait(&[&PASSED_ON[..], &[libc::SIGCHLD]].concat(), Duration::from_secs(60));
        let mut status = 0;
        // SAFETY: the pid is that of our child, which is signalled only while it is not reaped.
        unsafe {
            if libc::waitpid(recorder, &mut status, libc::WNOHANG) != 0 {
                if libc::WIFSIGNALED(status) {
                    die_by(libc::WTERMSIG(status));
                }
                libc::_exit(libc::WEXITSTATUS(status));
            }
            received.filter(|it| it.signal != libc::SIGCHLD).map(|it| libc::kill(recorder, it.signal));
        }
    }
}

/// A launcher tells a rank's death by a signal from an exit with any status.
pub(crate) fn pass_on_death(signal: i32) {
    FRONT.get().inspect(|_| die_by(signal));
}

fn die_by(signal: i32) -> ! {
    // SAFETY: they take plain numbers. The program has dumped its own core, if there is to be one.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        lanescope_channel::sys::change_signal_mask(libc::SIG_SETMASK, !(1 << (signal - 1)));
        libc::raise(signal);
        libc::_exit(128 + signal)
    }
}

/// The process group in which the program runs.
pub(crate) fn group() -> i32 {
    // SAFETY: it has no preconditions.
    FRONT.get().map_or_else(|| unsafe { libc::getpgrp() }, |front| front.group)
}

/// Gives it the rank's process group and cores.
pub(crate) fn put_in_place(command: &mut Command) -> &mut Command {
    if let Some(front) = FRONT.get() {
        let bind = || {
            // SAFETY: the set is valid.
            front.cores.inspect(|cores| _ = unsafe { libc::sched_setaffinity(0, size_of_val(cores), cores) });
            Ok(())
        };
        // SAFETY: that call is safe after a fork.
        unsafe { command.process_group(front.group).pre_exec(bind) };
    }
    command
}

/// A scheduler signals every process of a job, so the same signal may also come by way of the front.
pub(crate) fn is_echo(sender: i32) -> bool {
    FRONT.get().is_some_and(|front| sender as u32 != front.pid && parent_id() == front.pid)
}
