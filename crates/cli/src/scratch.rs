//! Folders that go away when the command ends, also by a signal.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Only its owner can read it.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn within(parent: &Path) -> io::Result<Self> {
        static WATCH: Once = Once::new();
        WATCH.call_once(|| _ = remove_on_signals());
        let mut folders = folders();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let path =
            tempfile::Builder::new().prefix(".lanescope-").permissions(private).tempdir_in(parent)?.keep();
        folders.push(path.clone());
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        folders()
            .extract_if(.., |folder| *folder == self.0)
            .for_each(|folder| _ = std::fs::remove_dir_all(folder));
    }
}

fn folders() -> MutexGuard<'static, Vec<PathBuf>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove_on_signals() -> io::Result<()> {
    let mut signals =
        Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)))?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in &mut signals {
            // The lock stays held, so that no other thread reports the files that vanish under it.
            let folders = folders();
            // A writer may add a file while its folder is being emptied.
            folders.iter().for_each(|folder| _ = (0..3).any(|_| std::fs::remove_dir_all(folder).is_ok()));
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

/// As under `nohup`.
pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
