//! The folder that `record` writes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use lanescope_store::{Error, create, is_being_written, is_recording};
use tempfile::TempDir;

/// A new, empty recording.
pub(super) struct Destination {
    pub(super) path: PathBuf,
    folder_existed: bool,
    /// Holds the recording that this one replaces, until the program has run.
    replaced: Option<TempDir>,
}

impl Destination {
    pub(super) fn made(path: &Path) -> Self {
        Self { path: path.into(), folder_existed: false, replaced: None }
    }

    pub(super) fn named(path: &Path, force: bool) -> Result<Self> {
        let mut replaced = None;
        if force && is_recording(path) {
            if is_being_written(path) {
                bail!(
                    "another recorder is still writing {}; wait for it, or choose another path",
                    path.display()
                );
            }
            let aside = tempfile::Builder::new().prefix(".replaced").tempdir_in(path);
            let aside = aside.with_context(|| format!("cannot replace {}", path.display()))?;
            move_recording(path, aside.path())
                .with_context(|| format!("cannot replace {}", path.display()))?;
            replaced = Some(aside);
            lanescope_store::forget_jobs(path, None);
        }
        let destination = Self { path: path.into(), folder_existed: path.exists(), replaced };
        let created =
            if destination.replaced.is_some() { lanescope_store::create_within(path) } else { create(path) };
        match created {
            Ok(()) => Ok(destination),
            Err(Error::Exists(_)) => Err(taken(path)),
            Err(error) => {
                destination.undo();
                Err(lanescope_recorder::Error::from(error))
                    .context("cannot make the recording; choose a writable place with -o")
            }
        }
    }

    pub(super) fn after(program: &Path) -> Result<Self> {
        for path in names_after(program) {
            match Self::named(&path, false) {
                Err(_) if path.symlink_metadata().is_ok() => {}
                result => return result,
            }
        }
        bail!("every name for a recording is taken; choose one with -o")
    }

    /// Leaves things as they were, as the program never ran.
    pub(super) fn undo(&self) {
        let _ = fs::remove_dir_all(self.path.join("parts"));
        let _ = fs::remove_file(self.path.join("manifest.json"));
        if let Some(aside) = &self.replaced {
            let _ = move_recording(aside.path(), &self.path);
        }
        if !self.folder_existed {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Moves a recording's own files, and leaves any that the user has put beside them.
fn move_recording(from: &Path, to: &Path) -> std::io::Result<()> {
    let present = ["parts", "manifest.json"].into_iter().filter(|name| from.join(name).exists());
    present.into_iter().try_for_each(|name| fs::rename(from.join(name), to.join(name)))
}

/// `app.lanescope`, `app-2.lanescope` and so on.
pub(super) fn names_after(program: &Path) -> impl Iterator<Item = PathBuf> {
    let name = program.file_name().unwrap_or("recording".as_ref()).to_string_lossy();
    let numbers = [String::new()].into_iter().chain((2..u32::MAX).map(|number| format!("-{number}")));
    numbers.map(move |number| format!("{name}{number}.lanescope").into())
}

pub(super) fn taken(path: &Path) -> anyhow::Error {
    if is_recording(path) {
        anyhow!(
            "{} already holds a recording; choose another path, or add --force to replace it",
            path.display()
        )
    } else {
        anyhow!("{} exists and is not a recording; choose another path", path.display())
    }
}
