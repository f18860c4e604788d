//! Puts the agent, which the command carries inside itself, where a program can load it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use lanescope_channel::procfs;

pub struct AgentFile {
    pub path: PathBuf,
    /// Set where no folder would do. The path is then valid only while this process lives.
    memory_file: Option<File>,
}

impl AgentFile {
    /// Uses the first of the user's cache and the temporary folders that is writable and lets code run.
    pub fn install(library: &[u8]) -> io::Result<Self> {
        let name = format!("liblanescope-{:08x}-{}.so", crc32fast::hash(library), library.len());
        match folders().find_map(|folder| install_in(&folder, &name, library).ok()) {
            Some(path) => Ok(Self { path, memory_file: None }),
            None => Self::in_memory(library),
        }
    }

    pub fn outlives_recorder(&self) -> bool {
        self.memory_file.is_none()
    }

    fn in_memory(library: &[u8]) -> io::Result<Self> {
        let (mut file, path) = procfs::memory_file(c"liblanescope.so")?;
        file.write_all(library)?;
        check_runnable(&file)?;
        Ok(Self { path, memory_file: Some(file) })
    }
}

fn user() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::geteuid() }
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    // Root's programs often become another user, who cannot read root's home; the loader would complain.
    let home = variable("HOME").filter(|_| user() != 0);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache")));
    let temporary = [Some(std::env::temp_dir()), variable("XDG_RUNTIME_DIR"), Some("/var/tmp".into())];
    let temporary =
        temporary.into_iter().flatten().map(|folder| folder.join(format!("lanescope-{}", user())));
    // `LD_PRELOAD` splits at spaces and colons, and expands `$`.
    let is_usable = |folder: &PathBuf| {
        folder.is_absolute()
            && !folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte))
    };
    cache.map(|folder| folder.join("lanescope")).into_iter().chain(temporary).filter(is_usable)
}

fn install_in(folder: &Path, name: &str, library: &[u8]) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // In a shared temporary folder, someone else may have made ours first.
    let metadata = folder.symlink_metadata()?;
    if !metadata.is_dir() || metadata.uid() != user() || metadata.mode() & 0o022 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|found| found == library) {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(library)?;
        check_runnable(draft.as_file())?;
        draft.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
        draft.persist(&path)?;
    }
    check_runnable(&File::open(&path)?)?;
    Ok(path)
}

/// Fails on a `noexec` mount, as the loader would.
fn check_runnable(file: &File) -> io::Result<()> {
    // SAFETY: the mapping is never read.
    unsafe { memmap2::MmapOptions::new().map_exec(file) }.map(drop)
}
