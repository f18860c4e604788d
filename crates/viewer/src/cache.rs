//! Keeps what took long to work out of a large recording, in the user's cache folder. Any of it may be deleted.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytemuck::Pod;
use lanescope_store::digest;

use crate::source::Source;
use crate::timeline::{Digest, Level};

/// Those that were opened longest ago make room.
const MOST_RECORDINGS: usize = 8;

pub(crate) struct Cache(PathBuf);

impl Cache {
    /// `None` for a recording that may still change.
    pub(crate) fn of(source: &Source) -> Option<Self> {
        let parts = source.job.as_ref().map_or(source.recording.parts(), |job| &job.parts);
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let all = variable("XDG_CACHE_HOME")
            .or_else(|| Some(variable("HOME")?.join(".cache")))?
            .join("lanescope/views");
        // The parts have their tables' checksums, but a file may have been damaged since. Another build of ours may work
        // things out otherwise.
        let files = source
            .folder
            .iter()
            .flat_map(|folder| within(&folder.join("parts")))
            .flat_map(|part| within(&part));
        let stamps = files
            .chain(["/proc/self/exe".into()])
            .flat_map(fs::metadata)
            .map(|it| (it.size(), it.mtime(), it.mtime_nsec()));
        let identity = serde_json::to_vec(&(parts, &source.warnings, BTreeSet::from_iter(stamps))).ok()?;
        let is_settled = parts.values().all(|part| part.tables.is_some());
        let folder = is_settled.then(|| all.join(digest(&identity)))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        let _ = fs::File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        let _ = make_room(&all);
        Some(Self(folder))
    }

    pub(crate) fn load(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.0.join(name)).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(4)?);
        (crc32fast::hash(&bytes).to_le_bytes() == *checksum).then_some(bytes)
    }

    /// A failure costs only time, at the next opening.
    pub(crate) fn save(&self, name: &str, bytes: &[u8]) {
        let _ = tempfile::NamedTempFile::new_in(&self.0).and_then(|mut draft| {
            draft.write_all(bytes)?;
            draft.write_all(&crc32fast::hash(bytes).to_le_bytes())?;
            Ok(draft.persist(self.0.join(name))?)
        });
    }
}

fn within(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn make_room(all: &Path) -> io::Result<()> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(all)? {
        let entry = entry?;
        folders.push((entry.metadata()?.modified()?, entry.path()));
    }
    folders.sort();
    folders.iter().rev().skip(MOST_RECORDINGS).try_for_each(|(_, folder)| fs::remove_dir_all(folder))
}

pub(crate) fn encode<'a>(digests: impl Iterator<Item = &'a Digest>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Digest(levels) in digests {
        bytes.extend(levels.len().to_ne_bytes());
        for Level { width, runs, pieces } in levels {
            bytes.extend(bytemuck::cast_slice(&[*width, runs.len() as i64, pieces.len() as i64]));
            bytes.extend(bytemuck::cast_slice(runs));
            bytes.extend(bytemuck::cast_slice(pieces));
        }
    }
    bytes
}

pub(crate) fn decode(mut bytes: &[u8]) -> Option<Vec<Digest>> {
    fn take<T: Pod>(bytes: &mut &[u8], count: i64) -> Option<Vec<T>> {
        let taken = bytes.split_off(..usize::try_from(count).ok()?.checked_mul(size_of::<T>())?)?;
        Some(taken.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }
    let mut digests = Vec::new();
    while !bytes.is_empty() {
        let levels = (0..take::<i64>(&mut bytes, 1)?[0]).map(|_| {
            let [width, runs, pieces] = take::<[i64; 3]>(&mut bytes, 1)?[0];
            Some(Level { width, runs: take(&mut bytes, runs)?, pieces: take(&mut bytes, pieces)? })
        });
        digests.push(Digest(levels.collect::<Option<_>>()?));
    }
    Some(digests)
}
