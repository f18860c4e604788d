//! How processes find each other, and each other's memory files, through `/proc`.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{Error, Result};
use std::os::fd::FromRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A new, empty memory file, and the path at which others can open it while this process holds it.
pub fn memory_file(name: &CStr) -> Result<(File, PathBuf)> {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
    if fd < 0 {
        return Err(Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    // Inside a PID namespace, `/proc` may know us by another number than `getpid` gives.
    Ok((file, Path::new("/proc").join(fs::read_link("/proc/self")?).join(format!("fd/{fd}"))))
}

/// Two processes mean the same by a pid only if this is equal for both. 0 if unknown.
pub fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}
