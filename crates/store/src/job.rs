//! How the recorders of a job share one recording, with no locks and little asked of a shared file system.
//!
//! Each writes a recording of its own on its node, and copies it over at its end. They agree by making folders, which
//! is atomic everywhere: the first to make `job-ID` prepares the recording, and each then makes its own part.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::folder::{self, PartFolder, read_json, write_json};
use crate::{CodeFolder, Error, PartInfo};

const MARKER_PREFIX: &str = "job-";
const READY: &str = "ready";
const SUMMARIZED: &str = "summarized";
const REPLACED: &str = "replaced";
const PREPARATION_WAIT: Duration = Duration::from_secs(60);
/// For a recorder that has not begun when another ends.
const LATECOMER_WAIT: Duration = Duration::from_secs(2);

/// One of the recorders that a launcher started together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// The same for them all. Some launchers give the same to each of their jobs.
    pub job: u32,
    pub number: u32,
    pub of: u32,
    /// The recording on its node, until that has been copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged: Option<PathBuf>,
}

impl Task {
    pub(crate) fn part(&self, pass: u32) -> u32 {
        self.number.saturating_add(pass.saturating_mul(self.of))
    }

    fn marker(&self, recording: &Path) -> PathBuf {
        recording.join(format!("{MARKER_PREFIX}{:08x}", self.job))
    }

    /// Takes this task's part of the recording at `path`, and says there where its data will be.
    pub fn join(&self, path: &Path, info: PartInfo, may_replace: bool) -> Result<(), Error> {
        let marker = self.marker(path);
        // The marker is looked at last, since whatever another task has made came after it.
        let is_free = folder::is_free(path)
            || folder::is_recording(path) && (may_replace || folder::parts(path).is_empty());
        if !is_free && !marker.exists() {
            return Err(Error::Exists(path.into()));
        }
        fs::create_dir_all(path).map_err(Error::io(path))?;
        match fs::create_dir(&marker) {
            Ok(()) => self.prepare(path)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => await_preparation(&marker)?,
            Err(error) => return Err(Error::io(path)(error)),
        }
        if may_replace && fs::remove_dir_all(PartFolder::at(path, self.number).path).is_ok() {
            let _ = fs::remove_dir(marker.join(SUMMARIZED));
        }
        let part = PartFolder::create(path, self.number).map_err(|error| {
            match error.io_cause().map(io::Error::kind) {
                Some(ErrorKind::AlreadyExists) => Error::Exists(path.into()),
                _ => error,
            }
        })?;
        write_json(&part.info(), &PartInfo { task: Some(self.clone()), ..info })
    }

    fn prepare(&self, path: &Path) -> Result<(), Error> {
        let marker = self.marker(path);
        // Moving it is quick, and the others are waiting.
        let _ = fs::rename(path.join("parts"), marker.join(REPLACED));
        forget_jobs(path, Some(&marker));
        folder::create_within(path)?;
        fs::create_dir(marker.join(READY)).map_err(Error::io(path))
    }

    /// Gives the part up, as the program never ran.
    pub fn leave(&self, path: &Path) {
        let _ = fs::remove_dir_all(PartFolder::at(path, self.number).path);
        self.staged.iter().for_each(|staged| _ = fs::remove_dir_all(staged));
    }

    /// Whether it is the recording of this job and this task.
    fn owns(&self, staged: &Path) -> bool {
        let task = read_json::<PartInfo>(&PartFolder::at(staged, self.number).info())
            .ok()
            .and_then(|info| info.task);
        task == Some(Self { staged: None, ..self.clone() })
    }

    /// The recording on its node, if that can be reached from here.
    pub(crate) fn reachable(&self) -> Option<&Path> {
        self.staged.as_deref().filter(|staged| self.owns(staged))
    }

    /// Moves what is staged into the recording at `path`. If that fails, it stays where it is.
    pub fn publish(&self, path: &Path) -> Result<(), Error> {
        let Some(staged) = self.reachable() else {
            return Err(Error::NotFound(self.staged.clone().unwrap_or_default()));
        };
        let marker = self.marker(path);
        fs::metadata(&marker).map_err(Error::io(&marker))?;
        CodeFolder::of(staged).copy_to(&CodeFolder::of(path))?;
        for snapshot in fs::read_dir(staged.join("snapshots")).into_iter().flatten().flatten() {
            let copy =
                path.join(format!("snapshots/rank-{}-{}", self.number, snapshot.file_name().display()));
            // A snapshot is its owner's alone.
            DirBuilder::new().recursive(true).mode(0o700).create(&copy).map_err(Error::io(path))?;
            copy_folder(&snapshot.path(), &copy).map_err(Error::io(path))?;
        }
        // The first part's description says that the task has ended, so it comes last.
        for part in folder::parts(staged).iter().rev() {
            let copy = PartFolder::at(path, part.number);
            copy_folder(&part.path, &copy.path).map_err(Error::io(&copy.path))?;
        }
        if self.number == 0 {
            let _ = fs::remove_dir_all(marker.join(REPLACED));
        }
        fs::remove_dir_all(staged).map_err(Error::io(staged))
    }

    /// True for one task, once all have published. Each asks about the others in a scattered order, and stops at the
    /// first that is still running, so a job makes a few reads for each task.
    pub fn is_last(&self, path: &Path) -> bool {
        let stride = [7919, 7907, 1].into_iter().find(|&prime| !self.of.is_multiple_of(prime)).unwrap_or(1);
        let other =
            |step: u32| (u64::from(self.number) + u64::from(step) * u64::from(stride)) % u64::from(self.of);
        let began = Instant::now();
        let has_ended = |number: u64| loop {
            match read_json::<PartInfo>(&PartFolder::at(path, number as u32).info()) {
                Ok(info) => return info.task.is_none_or(|task| task.staged.is_none()),
                Err(_) if began.elapsed() > LATECOMER_WAIT => return true,
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        };
        (1..self.of).map(other).all(has_ended) && fs::create_dir(self.marker(path).join(SUMMARIZED)).is_ok()
    }
}

fn await_preparation(marker: &Path) -> Result<(), Error> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
    // NFS remembers for a minute that a name was not there, but lists a folder afresh.
    while !fs::read_dir(marker).into_iter().flatten().flatten().any(|entry| entry.file_name() == READY) {
        if began.elapsed() > PREPARATION_WAIT {
            return Err(Error::io(marker)(io::Error::other(
                "the rank that was to prepare the recording never did",
            )));
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(1));
    }
    Ok(())
}

/// So that no task of theirs joins what has replaced their recording.
pub fn forget_jobs(recording: &Path, but_for: Option<&Path>) {
    for entry in fs::read_dir(recording).into_iter().flatten().flatten() {
        let is_marker = entry.file_name().to_string_lossy().starts_with(MARKER_PREFIX)
            && entry.path().join(READY).is_dir();
        if is_marker && Some(&*entry.path()) != but_for {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Each file is written once, from its start to its end. `part.json` comes last, and whole.
fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    let mut entries = fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name() == folder::INFO_NAME);
    for entry in entries {
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &copy)?;
        } else if entry.file_name() == folder::INFO_NAME {
            fs::copy(entry.path(), copy.with_extension("tmp"))?;
            fs::rename(copy.with_extension("tmp"), copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
