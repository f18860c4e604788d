//! Opens a recording, finished or not, and keeps what is readable of a damaged one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use lanescope_model::{Batch, Catalog, Cell, IdSpace, PerTable, Schema, Shape, Table};

use crate::folder::{self, PartFolder};
use crate::group::{Bounds, Columns};
use crate::journal::{self, Decoded, Journal, Place};
use crate::tables::TableFile;
use crate::{CodeFolder, Error, PartInfo, Shift, Shifts};

/// A file, or a piece of one, that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub path: PathBuf,
    pub cause: String,
    pub is_missing: bool,
    /// 0 where the number is not known.
    pub lost_rows: u64,
}

enum Source {
    Parquet(Arc<TableFile>, usize),
    /// The file stays open, since a recorder that is still running removes it at its end.
    Journal(Arc<(File, PathBuf)>, Place),
}

/// A journal, as far as it had been written when it was opened.
pub(crate) struct JournalFile {
    file: File,
    path: PathBuf,
    length: u64,
}

impl JournalFile {
    pub(crate) fn open(path: PathBuf) -> Result<Self, (PathBuf, io::Error)> {
        match folder::open_file(&path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((length, file)) => Ok(Self { file, path, length }),
            Err(error) => Err((path, error)),
        }
    }
}

pub(crate) struct Group {
    pub(crate) bounds: Bounds,
    pub(crate) rows: usize,
    source: Source,
    pub(crate) part: u32,
    shift: Option<Shift>,
}

/// Names and entities are held in memory; events are read a group at a time.
pub struct Recording {
    pub code: CodeFolder,
    parts: BTreeMap<u32, PartInfo>,
    is_whole: bool,
    shifts: Shifts,
    catalog: Catalog,
    groups: PerTable<Vec<Group>>,
    /// By file and the number of the group, so that reading a group twice counts it once.
    damage: Mutex<BTreeMap<(PathBuf, usize), Damage>>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_parts(path, None)
    }

    /// All of them, or those with these numbers.
    pub fn open_parts(path: &Path, numbers: Option<&[u32]>) -> Result<Self, Error> {
        let manifest_problem = folder::check_manifest(path)?;
        let mut recording =
            Self { is_whole: numbers.is_none(), ..Self::of_journals(CodeFolder::of(path), Vec::new()) };
        if let Some(problem) = manifest_problem {
            recording.note(&folder::manifest_path(path), 0, &problem, 0);
        }
        let chosen =
            numbers.map(|numbers| numbers.iter().map(|&number| PartFolder::at(path, number)).collect());
        chosen.unwrap_or_else(|| folder::parts(path)).iter().for_each(|part| recording.add_part(part));
        if recording.parts.is_empty() {
            return Err(match std::fs::read_dir(path.join("parts")) {
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Error::io(path)(cause),
                _ => Error::NoParts(path.into()),
            });
        }
        Ok(recording)
    }

    /// The rows and the catalog of one part.
    pub(crate) fn of_journals(code: CodeFolder, journals: Vec<JournalFile>) -> Self {
        let (parts, shifts, catalog, groups, damage) = Default::default();
        let mut recording = Self { code, parts, is_whole: true, shifts, catalog, groups, damage };
        journals.into_iter().for_each(|journal| recording.add_journal(journal));
        recording
    }

    pub(crate) fn into_catalog(self) -> Catalog {
        self.catalog
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Adds or replaces names and entities, in memory alone.
    pub fn amend(&mut self, batch: &Batch) {
        self.catalog.absorb(batch);
    }

    /// By number. A part that was cut off ends where its last row does.
    pub fn parts(&self) -> &BTreeMap<u32, PartInfo> {
        &self.parts
    }

    /// False if only some of its parts were opened.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// From here on all times are on one clock. Call it once.
    pub fn align(&mut self, shifts: Shifts) {
        let parts = &mut self.parts;
        let of = |part: u32| shifts.get(&parts.get(&part)?.host).copied();
        for group in self.groups.iter_mut().flatten() {
            group.shift = of(group.part);
            let Bounds { least_start, greatest_end, .. } = &mut group.bounds;
            group.shift.inspect(|shift| {
                [*least_start, *greatest_end] = [*least_start, *greatest_end].map(|ns| shift.apply(ns))
            });
        }
        let mut moved = Batch::default();
        for table in [Table::Processes, Table::Tracks, Table::RawTraces] {
            moved.cells_mut(table).extend(self.catalog.all_cells(table));
            for row in moved.cells_mut(table).chunks_exact_mut(table.schema().width()) {
                let shift = of(IdSpace::part_of(row[0])).unwrap_or_default();
                (0..)
                    .zip(row)
                    .for_each(|(position, cell)| shift.apply_to_cell(table.schema(), position, cell));
            }
        }
        self.catalog.absorb(&moved);
        for part in parts.values_mut() {
            let shift = shifts.get(&part.host).copied().unwrap_or_default();
            (part.start_ns, part.end_ns) =
                (shift.apply(part.start_ns), part.end_ns.map(|ns| shift.apply(ns)));
        }
        self.shifts = shifts;
    }

    /// Empty unless it has been aligned.
    pub fn shifts(&self) -> &Shifts {
        &self.shifts
    }

    /// The same for parts whose times can be compared.
    pub fn clock_of<'a>(&self, part: &'a PartInfo) -> &'a str {
        if self.shifts.contains_key(&part.host) { "" } else { &part.host }
    }

    /// The one that gave out this id.
    pub fn part_of(&self, id: impl Cell) -> Option<&PartInfo> {
        self.parts.get(&IdSpace::part_of(id))
    }

    /// From the first recorder's start to the last one's end.
    pub fn span_ns(&self) -> Range<i64> {
        hull(self.timed_parts())
    }

    /// The longest of the spans of [`Self::span_around`].
    pub fn duration_ns(&self) -> i64 {
        self.runs().into_iter().map(|(_, span)| span.end.saturating_sub(span.start)).max().unwrap_or(0)
    }

    /// The time for which a part's host was being recorded.
    pub fn span_around(&self, part: &PartInfo) -> Option<Range<i64>> {
        let runs = self.runs().into_iter().filter(|(host, _)| *host == self.clock_of(part));
        runs.map(|(_, span)| span).find(|span| span.end >= part.start_ns)
    }

    /// By clock, since hosts' need not agree. Between two windows, nothing was recorded.
    fn runs(&self) -> Vec<(&str, Range<i64>)> {
        let (mut parts, mut runs) = (Vec::from_iter(self.timed_parts()), Vec::<(&str, Range<i64>)>::new());
        parts.sort_by_key(|part| (self.clock_of(part), part.start_ns));
        for part in parts {
            let (span, is_window) =
                (hull([part].into_iter()), part.imported.as_ref().is_some_and(|file| file.is_window));
            match runs
                .last_mut()
                .filter(|(host, last)| *host == self.clock_of(part) && (!is_window || span.start <= last.end))
            {
                Some((_, last)) => last.end = last.end.max(span.end),
                None => runs.push((self.clock_of(part), span)),
            }
        }
        runs
    }

    /// An imported file with no events has no times, and cycles count only if no part has real times.
    pub fn timed_parts(&self) -> impl Iterator<Item = &PartInfo> + Clone {
        let is_in_cycles =
            |part: &PartInfo| part.imported.as_ref().is_some_and(|imported| imported.in_cycles);
        let parts = self
            .parts
            .values()
            .filter(|part| !part.supplement && (part.imported.is_none() || part.end_ns.is_some()));
        let is_all_in_cycles = parts.clone().all(is_in_cycles);
        parts.filter(move |part| is_all_in_cycles || !is_in_cycles(part))
    }

    /// Whether another profiler recorded all of it.
    pub fn is_imported(&self) -> bool {
        self.parts.values().all(|part| part.imported.is_some())
    }

    pub fn row_count(&self, table: Table) -> u64 {
        self.groups(table).iter().map(|group| group.rows as u64).sum()
    }

    /// What has been found so far. A group is checked when it is read, so ask after reading.
    pub fn damage(&self) -> Vec<Damage> {
        let mut by_file = Vec::<Damage>::new();
        for damage in self.damage.lock().unwrap_or_else(PoisonError::into_inner).values() {
            match by_file.last_mut().filter(|last| last.path == damage.path) {
                Some(last) => last.lost_rows += damage.lost_rows,
                None => by_file.push(damage.clone()),
            }
        }
        by_file
    }

    pub(crate) fn groups(&self, table: Table) -> &[Group] {
        &self.groups[table as usize]
    }

    /// A damaged group gives no rows.
    pub(crate) fn load(&self, table: Table, index: usize, positions: &[usize]) -> Columns {
        let (group, schema) = (&self.groups(table)[index], table.schema());
        let with_start = group.shift.map(|_| {
            [positions, &[Schema::START][usize::from(positions.contains(&Schema::START))..]].concat()
        });
        let positions = with_start.as_deref().unwrap_or(positions);
        let (path, loaded) = match &group.source {
            Source::Parquet(file, number) => (&file.path, file.load(*number, schema, positions)),
            Source::Journal(file, place) => {
                let mut decoded = Decoded::default();
                let loaded = journal::read_frame(&file.0, *place, &mut decoded).map(|_| {
                    let mut columns = decoded.tables.swap_remove(table as usize);
                    columns.loaded.retain(|(position, _)| positions.contains(position));
                    columns
                });
                (&file.1, loaded)
            }
        };
        let mut columns =
            loaded.inspect_err(|error| self.note(path, index, error, group.rows)).unwrap_or_default();
        group.shift.inspect(|shift| shift.apply_to_columns(schema, &mut columns));
        columns
    }

    fn note(&self, path: &Path, group: usize, cause: &io::Error, lost_rows: usize) {
        let is_missing = cause.kind() == io::ErrorKind::NotFound;
        let damage =
            Damage { path: path.into(), cause: cause.to_string(), is_missing, lost_rows: lost_rows as u64 };
        self.damage.lock().unwrap_or_else(PoisonError::into_inner).insert((path.into(), group), damage);
    }

    fn add_part(&mut self, folder: &PartFolder) {
        let known = self.groups.each_ref().map(Vec::len);
        let described = folder::read_json::<PartInfo>(&folder.info());
        let described = described.inspect_err(|error| self.note(&folder.info(), 0, error, 0)).ok();
        let mut info = described.clone().unwrap_or_default();
        if let Some(task) = info.task.as_ref().filter(|task| task.staged.is_some()) {
            match task.reachable().filter(|_| task.number == folder.number) {
                Some(staged) => self.add_part(&PartFolder::at(staged, task.number)),
                None => _ = self.parts.insert(folder.number, info),
            }
            return;
        }
        let existing: Vec<_> =
            Table::ALL.iter().copied().filter(|&table| folder.table(table).exists()).collect();
        match &info.tables {
            Some(checksums) => {
                for (table, &checksum) in
                    checksums.iter().filter_map(|(name, sum)| Some((Table::named(name)?, sum)))
                {
                    self.add_table(folder, table, Some(checksum));
                }
            }
            None if folder.journal().exists() || existing.is_empty() => {
                // A flight recorder may be deleting them, so all are opened before any is read.
                let segments = folder.segments().into_iter().map(JournalFile::open);
                let is_there = |opened: &Result<_, (_, io::Error)>| {
                    !opened.as_ref().is_err_and(|(_, error)| error.kind() == io::ErrorKind::NotFound)
                };
                for opened in Vec::from_iter(
                    [JournalFile::open(folder.journal())].into_iter().chain(segments.filter(is_there)),
                ) {
                    match opened {
                        Ok(journal) => self.add_journal(journal),
                        Err((path, error)) => self.note(&path, 0, &error, 0),
                    }
                }
            }
            None => existing.into_iter().for_each(|table| self.add_table(folder, table, None)),
        }

        for (groups, known) in self.groups.iter_mut().zip(known) {
            groups[known..].iter_mut().for_each(|group| group.part = folder.number);
        }
        let bounds = || {
            self.groups
                .iter()
                .zip(known)
                .flat_map(|(groups, known)| &groups[known..])
                .map(|group| group.bounds)
        };
        if described.is_none() || info.start_ns == 0 {
            info.start_ns = bounds().map(|bounds| bounds.least_start).min().unwrap_or(0);
        }
        info.end_ns = info.end_ns.or_else(|| bounds().map(|bounds| bounds.greatest_end).max());
        self.parts.insert(folder.number, info);
    }

    fn add_journal(&mut self, JournalFile { file, path, length }: JournalFile) {
        let file = Arc::new((file, path));
        let journal = match Journal::index(&file.0, length, &mut self.catalog) {
            Ok(journal) => journal,
            Err(error) => return self.note(&file.1, 0, &error, 0),
        };
        for (table, place, rows, bounds) in journal.groups {
            self.groups[table as usize].push(Group {
                bounds,
                rows,
                source: Source::Journal(file.clone(), place),
                part: 0,
                shift: None,
            });
        }
        if let bytes @ 1.. = journal.damaged_bytes {
            self.note(
                &file.1,
                0,
                &io::Error::other(format!("{bytes} bytes do not match their checksums")),
                0,
            );
        }
    }

    fn add_table(&mut self, folder: &PartFolder, table: Table, checksum: Option<u32>) {
        let file = match TableFile::open(folder.table(table), checksum) {
            Ok(file) => Arc::new(file),
            Err(error) => return self.note(&folder.table(table), 0, &error, 0),
        };
        for (number, entry) in file.index.iter().enumerate() {
            let rows = file.rows(number);
            if table.schema().shape != Shape::Entity {
                let source = Source::Parquet(file.clone(), number);
                self.groups[table as usize].push(Group {
                    bounds: entry.bounds,
                    rows,
                    source,
                    part: 0,
                    shift: None,
                });
                continue;
            }
            match load_entities(&file, number, table) {
                Ok(batch) => self.catalog.absorb(&batch),
                Err(error) => self.note(&file.path, number, &error, rows),
            }
        }
    }
}

fn hull<'a>(parts: impl Iterator<Item = &'a PartInfo> + Clone) -> Range<i64> {
    let start = parts.clone().map(|part| part.start_ns).min().unwrap_or(0);
    start..parts.filter_map(|part| part.end_ns).fold(start, i64::max)
}

fn load_entities(file: &TableFile, group: usize, table: Table) -> io::Result<Batch> {
    let (mut batch, schema) = (Batch::default(), table.schema());
    if table == Table::Names {
        batch.names = file.load_names(group)?;
        return Ok(batch);
    }
    file.load(group, schema, &Vec::from_iter(0..schema.width()))?.append_rows(table, &mut batch);
    Ok(batch)
}
