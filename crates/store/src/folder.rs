//! The folder's layout, and its two kinds of JSON file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use lanescope_model::{IdSpace, Table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Task};

pub const FORMAT_VERSION: u32 = 1;
pub(crate) const INFO_NAME: &str = "part.json";
const FORMAT_NAME: &str = "lanescope";
/// A command line can reach 2 MiB; nothing else in these files is large.
const MAX_JSON_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: String,
    version: u32,
}

/// What one recorder says of its part. It is written at the start, and again at the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartInfo {
    pub lanescope_version: String,
    pub host: String,
    /// Which run of the program this is.
    pub pass: u32,
    pub command: Vec<String>,
    /// Only the variables that identify a rank, a job or the visible GPUs.
    pub environment: BTreeMap<String, String>,
    pub start_ns: i64,
    pub end_ns: Option<i64>,
    /// The recorder ran to its end, and could write all that it had.
    pub complete: bool,
    /// The rows that the disk refused.
    pub unwritten_rows: u64,
    /// Each Parquet file's table and the CRC-32 of its footer. Absent until they replace the journal.
    pub tables: Option<BTreeMap<String, u32>>,
    /// Its kernels were run one at a time, so it says nothing of overlap or idle time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub serialized: bool,
    /// Its kernels had code added to them, so their times are not their own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub patched: bool,
    /// It has only the counts that a further run of the program gave, and no timeline.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub supplement: bool,
    /// It has only a stretch of its processes' lives, from its start to its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub excerpt: bool,
    /// Why it was taken, if it is a snapshot of a recording that went on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Those that all the runs of the program were to read at launches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<String>,
    /// The user's own metrics over the GPU's counters, each as `NAME=EXPRESSION`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<Imported>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
}

/// Where a part came from, if another profiler recorded it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Imported {
    pub format: String,
    pub files: Vec<String>,
    /// The tables that would have had rows if there had been such events.
    pub measured: BTreeSet<String>,
    /// Its times count a GPU's cycles, from 0, as if each took a nanosecond.
    pub in_cycles: bool,
    /// It may be one of several windows on a run, and shares no GPU with other parts.
    pub is_window: bool,
    /// The names that were malformed.
    pub repairs: u64,
    /// What the tables have no place for, and how many of each there were.
    pub left_out: BTreeMap<String, u64>,
}

/// Makes an empty recording. The folder may exist if it is empty.
pub fn create(path: &Path) -> Result<(), Error> {
    if !is_free(path) {
        return Err(Error::Exists(path.into()));
    }
    fs::create_dir_all(path).map_err(Error::io(path))?;
    create_within(path)
}

pub(crate) fn is_free(path: &Path) -> bool {
    path.symlink_metadata().is_err() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// Makes an empty recording in a folder that may hold other files.
pub fn create_within(path: &Path) -> Result<(), Error> {
    // Of two recorders that pick one name at once, only one gets past this.
    match fs::create_dir(path.join("parts")) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(Error::Exists(path.into())),
        other => other.map_err(Error::io(path))?,
    }
    write_json(&manifest_path(path), &Manifest { format: FORMAT_NAME.into(), version: FORMAT_VERSION })
}

pub fn is_recording(path: &Path) -> bool {
    read_json::<Manifest>(&manifest_path(path)).is_ok_and(|manifest| manifest.format == FORMAT_NAME)
}

/// Whether it is a recording, or what is left of one.
pub fn has_parts(path: &Path) -> bool {
    is_recording(path) || !parts(path).is_empty()
}

/// What the parts say of themselves, by number, with no table read. One that is damaged says nothing.
pub fn describe_parts(path: &Path) -> BTreeMap<u32, PartInfo> {
    parts(path).iter().map(|part| (part.number, read_json(&part.info()).unwrap_or_default())).collect()
}

/// Whether a recorder is writing to it now, as far as the file system's locks can tell.
pub fn is_being_written(path: &Path) -> bool {
    let is_locked = |file: fs::File| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
    parts(path).iter().any(|part| open_file(&part.journal()).is_ok_and(is_locked))
}

/// The file in which a running recorder says how to reach it.
pub fn control_path(recording: &Path) -> PathBuf {
    recording.join("parts/control")
}

/// Checks the manifest. If it is damaged but there are parts to try, returns what is wrong with it.
pub(crate) fn check_manifest(path: &Path) -> Result<Option<io::Error>, Error> {
    match read_json::<Manifest>(&manifest_path(path)) {
        Ok(manifest) if manifest.format != FORMAT_NAME => Err(Error::NotARecording(path.into())),
        Ok(Manifest { version, .. }) if version > FORMAT_VERSION => {
            Err(Error::TooNew { path: path.into(), found: version })
        }
        Ok(_) => Ok(None),
        Err(error) if !parts(path).is_empty() => Ok(Some(error)),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Error::io(path)(error)),
        Err(_) if !path.exists() => Err(Error::NotFound(path.into())),
        Err(_) => Err(Error::NotARecording(path.into())),
    }
}

pub(crate) fn manifest_path(recording: &Path) -> PathBuf {
    recording.join("manifest.json")
}

/// The files of one part.
#[derive(Clone, Debug)]
pub(crate) struct PartFolder {
    pub(crate) number: u32,
    pub(crate) path: PathBuf,
}

impl PartFolder {
    /// Takes the lowest free number. Making a folder is atomic, on shared file systems too.
    pub(crate) fn claim(recording: &Path) -> Result<Self, Error> {
        for number in 0..IdSpace::MAX_PARTS {
            match Self::create(recording, number) {
                Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => {}
                other => return other,
            }
        }
        Err(Error::io(recording)(ErrorKind::TooManyLinks.into()))
    }

    pub(crate) fn create(recording: &Path, number: u32) -> Result<Self, Error> {
        let part = Self::at(recording, number);
        fs::create_dir(&part.path).map_err(Error::io(&part.path))?;
        Ok(part)
    }

    pub(crate) fn at(recording: &Path, number: u32) -> Self {
        Self { number, path: recording.join("parts").join(number.to_string()) }
    }

    pub(crate) fn info(&self) -> PathBuf {
        self.path.join(INFO_NAME)
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.path.join("journal")
    }

    /// A flight recorder keeps its journal in these, so that it can delete the oldest.
    pub(crate) fn segment(&self, number: u64) -> PathBuf {
        self.path.join(format!("journal-{number}"))
    }

    /// Oldest first.
    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("journal-")?.parse().ok();
        let numbers =
            BTreeSet::from_iter(fs::read_dir(&self.path).into_iter().flatten().flatten().filter_map(number));
        numbers.into_iter().map(|number| self.segment(number)).collect()
    }

    pub(crate) fn table(&self, table: Table) -> PathBuf {
        self.path.join(format!("{}.parquet", table.schema().name))
    }
}

pub(crate) fn parts(recording: &Path) -> Vec<PartFolder> {
    let entries = fs::read_dir(recording.join("parts")).into_iter().flatten().flatten();
    let part = |entry: fs::DirEntry| {
        Some(PartFolder { number: entry.file_name().to_str()?.parse().ok()?, path: entry.path() })
    };
    let mut parts: Vec<_> = entries.filter_map(part).collect();
    parts.sort_by_key(|part| part.number);
    parts
}

/// Refuses a pipe or a device, which could block or never end.
pub(crate) fn open_file(path: &Path) -> io::Result<fs::File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    fs::File::open(path)
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let mut text = String::new();
    open_file(path)?.take(MAX_JSON_BYTES).read_to_string(&mut text)?;
    // An editor on Windows may have put a byte order mark in front.
    Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
}

/// A reader sees the old file or the new one, whole. On a full disk the old one's block is written over.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let text = serde_json::to_string_pretty(value).map_err(|error| Error::io(path)(error.into()))? + "\n";
    let draft = path.with_extension("tmp");
    let in_place = |error| {
        let _ = fs::remove_file(&draft);
        let mut file = fs::File::options().write(true).open(path).map_err(|_| error)?;
        file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64))
    };
    fs::write(&draft, &text)
        .and_then(|()| fs::rename(&draft, path))
        .or_else(in_place)
        .map_err(Error::io(path))
}
