//! Tells whether a signal was sent to the recorder alone.
//!
//! Ctrl-C, `timeout` and schedulers signal a whole group, the program included. Passing such a signal
//! on would deliver it twice, and a second `SIGINT` aborts the clean-up that the first began. The kernel
//! does not say how a signal was addressed. So an idle process of ours sits in the same group, and is
//! asked whether it got the signal too.

use std::ffi::c_int;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::{front, signals};

/// Not "lanescope", so that `pkill lanescope` reaches the recorder alone, and is passed on.
pub(crate) const NAME: &str = "signal-witness";
/// A scheduler signals a job's processes one after another.
const GRACE: Duration = Duration::from_millis(20);

pub(crate) struct Witness {
    child: Child,
    line: UnixStream,
}

impl Witness {
    /// The signals must be blocked, so that it inherits them so.
    pub(crate) fn spawn() -> std::io::Result<Self> {
        let (line, theirs) = UnixStream::pair()?;
        line.set_read_timeout(Some(Duration::from_secs(1)))?;
        let (input, output) = (OwnedFd::from(theirs.try_clone()?), OwnedFd::from(theirs));
        let child = front::put_in_place(&mut Command::new("/proc/self/exe"))
            .arg0(NAME)
            .stdin(input)
            .stdout(output)
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, line })
    }

    pub(crate) fn also_got(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        self.line.write_all(&[signal as u8]).and_then(|()| self.line.read_exact(&mut answer)).is_ok()
            && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // An error from `try_wait` means that it has been reaped, and its pid may be another's.
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}

/// The witness's whole life.
pub(crate) fn serve() -> ! {
    let mut question = [0];
    while std::io::stdin().read_exact(&mut question).is_ok() {
        let answer = [signals::wait(&[question[0].into()], GRACE).is_some().into()];
        let _ = std::io::stdout().write_all(&answer).and_then(|()| std::io::stdout().flush());
    }
    std::process::exit(0);
}
