//! Writes one recorder's part of a recording.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use lanescope_model::rows::{ThreadCounter, Track};
use lanescope_model::{Batch, Catalog, Forgotten};

use crate::folder::{PartFolder, write_json};
use crate::journal::{JournalWriter, Place};
use crate::recording::JournalFile;
use crate::ring::Ring;
use crate::tables::Converter;
use crate::{CodeFolder, Error, PartInfo, Snapshot};

/// Syncing the tables before the journal goes takes milliseconds a file. A shorter run is cheaper to repeat.
const SYNC_AFTER_NS: i64 = 10_000_000_000;

pub struct PartWriter {
    folder: PartFolder,
    code: CodeFolder,
    info: PartInfo,
    catalog: Catalog,
    journal: JournalWriter,
    keeping: Keeping,
    /// A failed append may have taken the only copy of an entity's last state.
    must_repeat_catalog: bool,
}

enum Keeping {
    All(Conversion),
    Last(Ring),
}

/// A thread that turns the journal into tables as it grows.
struct Conversion {
    frames: Sender<Place>,
    /// Gives back the converter, its handle on the journal, and the frames that it has not reached.
    thread: JoinHandle<io::Result<(Converter, File, Receiver<Place>)>>,
    is_finishing: Arc<AtomicBool>,
}

impl Conversion {
    fn start(folder: &PartFolder) -> io::Result<Self> {
        let (mut converter, written) = (Converter::new(folder.clone()), File::open(folder.journal())?);
        let ((frames, inbox), is_finishing) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        let (folder, must_stop) = (folder.clone(), is_finishing.clone());
        // It reads the frames back from the file, so it may lag as far as it likes in fixed memory.
        let thread = std::thread::Builder::new().name("parquet".into()).spawn(move || {
            yield_to_the_program();
            let mut places = std::iter::from_fn(|| (!must_stop.load(Relaxed)).then(|| inbox.recv().ok())?);
            let converted = places.try_for_each(|place| converter.take_frame(&written, place));
            converted.map(|()| (converter, written, inbox)).inspect_err(|_| Converter::remove_files(&folder))
        })?;
        Ok(Self { frames, thread, is_finishing })
    }

    /// The rest is converted on this thread, which has its full share of a busy machine.
    fn finish(self, catalog: &Catalog, sync: bool) -> io::Result<BTreeMap<String, u32>> {
        self.is_finishing.store(true, Relaxed);
        drop(self.frames);
        let (mut converter, written, rest) =
            self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the converter panicked")))?;
        rest.into_iter().try_for_each(|place| converter.take_frame(&written, place))?;
        converter.finish(catalog, sync)
    }
}

impl PartWriter {
    /// Adds a part to the recording at `path`.
    pub fn begin(path: &Path, info: PartInfo) -> Result<Self, Error> {
        Self::begin_keeping(path, info, None)
    }

    /// With a window, it keeps only about that much of the past, as long as [`Self::turn`] is called.
    pub fn begin_keeping(path: &Path, info: PartInfo, window_ns: Option<i64>) -> Result<Self, Error> {
        let folder = match &info.task {
            Some(task) => PartFolder::create(path, task.part(info.pass))?,
            None => PartFolder::claim(path)?,
        };
        write_json(&folder.info(), &info)?;
        let start = || {
            let file = File::create_new(folder.journal())?;
            // Only `is_being_written` looks at the lock, so a file system without locks will do.
            let _ = file.try_lock();
            io::Result::Ok(match window_ns {
                None => (JournalWriter::new(file), Keeping::All(Conversion::start(&folder)?)),
                Some(window_ns) => {
                    let (ring, journal) = Ring::begin(&folder, file, window_ns, info.start_ns)?;
                    (journal, Keeping::Last(ring))
                }
            })
        };
        let (journal, keeping) = start().map_err(Error::io(&folder.journal()))?;
        let (code, catalog) = (CodeFolder::of(path), Catalog::default());
        Ok(Self { folder, code, info, catalog, journal, keeping, must_repeat_catalog: false })
    }

    /// Ids in this part's rows must come from the [`lanescope_model::IdSpace`] of this number.
    pub fn number(&self) -> u32 {
        self.folder.number
    }

    /// The names and entities that have been appended.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The rows are safe from a kill once it returns. On an error they are lost and counted, but for
    /// names and entities, and later batches may still be appended.
    pub fn append(&mut self, batch: &Batch) -> Result<(), Error> {
        self.catalog.absorb(batch);
        let mut write = || {
            if std::mem::replace(&mut self.must_repeat_catalog, true) {
                self.journal.append(&self.catalog.to_batch(), &self.catalog, false)?;
            }
            self.journal.append(batch, &self.catalog, false)
        };
        let place = write().inspect_err(|_| self.info.unwritten_rows += batch.event_count() as u64);
        let place = place.map_err(Error::io(&self.folder.journal()))?;
        self.must_repeat_catalog = false;
        if let Keeping::All(conversion) = &self.keeping {
            // If the converter has failed, `finish` says so.
            let _ = conversion.frames.send(place);
        }
        Ok(())
    }

    /// Rows that stand only if the recorder is cut off before it appends again.
    pub fn append_provisional(&mut self, batch: &Batch) -> Result<(), Error> {
        self.journal.append(batch, &self.catalog, true).map(drop).map_err(Error::io(&self.folder.journal()))
    }

    /// Where only a window is kept, drops what is past if that is due. `forget` is given the time before which no
    /// row is kept, and says what no later row will refer to.
    pub fn turn(&mut self, now_ns: i64, forget: impl FnOnce(i64) -> Forgotten) -> Result<(), Error> {
        let Keeping::Last(ring) = &mut self.keeping else { return Ok(()) };
        if !ring.is_due(now_ns) {
            return Ok(());
        }
        let mut forgotten = forget(now_ns.saturating_sub(ring.memory_ns()));
        let orphans = self.catalog.all::<Track>().filter(|track| forgotten.contains(&track.process.0));
        forgotten.extend(Vec::from_iter(orphans.map(|track| track.id.0)));
        let orphans =
            self.catalog.all::<ThreadCounter>().filter(|counter| forgotten.contains(&counter.track.0));
        forgotten.extend(Vec::from_iter(orphans.map(|counter| counter.id.0)));
        self.catalog.forget(&forgotten);
        let turned = ring.turn(&self.folder, &mut self.journal, &self.catalog, now_ns);
        if ring.start_ns() > self.info.start_ns {
            (self.info.start_ns, self.info.excerpt) = (ring.start_ns(), true);
            write_json(&self.folder.info(), &self.info)?;
        }
        turned.map_err(Error::io(&self.folder.path))
    }

    /// What has been appended, with a last provisional frame. A window counts back from `event_ns`.
    pub fn snapshot(&self, cause: Option<String>, event_ns: i64, end_ns: i64) -> Result<Snapshot, Error> {
        let (paths, start_ns) = match &self.keeping {
            Keeping::All(_) => (vec![self.folder.journal()], self.info.start_ns),
            Keeping::Last(ring) => {
                (self.folder.segments(), self.info.start_ns.max(event_ns.saturating_sub(ring.window_ns)))
            }
        };
        let journals = paths.into_iter().map(JournalFile::open).collect::<Result<_, _>>();
        let excerpt = self.info.excerpt || start_ns > self.info.start_ns || cause.is_some();
        Ok(Snapshot {
            journals: journals.map_err(|(path, cause)| Error::io(&path)(cause))?,
            code: self.code.clone(),
            number: self.folder.number,
            info: PartInfo { start_ns, end_ns: Some(end_ns), excerpt, snapshot: cause, ..self.info.clone() },
        })
    }

    /// Replaces the journal with tables. If that fails, the journal stays and the part is still readable.
    pub fn finish(mut self, end_ns: i64) -> Result<(), Error> {
        let sync = end_ns.saturating_sub(self.info.start_ns) > SYNC_AFTER_NS;
        (self.info.end_ns, self.info.complete) =
            (Some(end_ns), self.info.unwritten_rows == 0 && !self.must_repeat_catalog);
        let replaced = match self.keeping {
            Keeping::All(conversion) => conversion
                .finish(&self.catalog, sync)
                .map_err(Error::io(&self.folder.path))
                .and_then(|tables| {
                    write_json(&self.folder.info(), &PartInfo { tables: Some(tables), ..self.info.clone() })
                }),
            Keeping::Last(_) => {
                self.snapshot(None, end_ns, end_ns).and_then(|last| last.write_tables(&self.folder))
            }
        };
        if replaced.is_err() {
            Converter::remove_files(&self.folder);
            return write_json(&self.folder.info(), &self.info).and(replaced);
        }
        let mut journals = self.folder.segments().into_iter().chain([self.folder.journal()]);
        journals.try_for_each(|path| fs::remove_file(&path).map_err(Error::io(&path)))
    }
}

fn yield_to_the_program() {
    // SAFETY: it takes a plain number. On Linux it changes the calling thread alone.
    unsafe { libc::nice(19) };
}
