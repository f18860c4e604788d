//! `lanescope export`.

mod rocprof;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lanescope_analysis::{Profile, View, Weight, incompleteness};
use lanescope_export::firefox::Timeline;
use lanescope_export::{csv, folded, parquet, perfetto, pprof};
use lanescope_model::{Shape, Table};
use lanescope_store::Recording;
use tempfile::NamedTempFile;

use super::report::{StackArguments, warn_of_gaps};
use crate::open::{open, window};
use crate::{progress, tell};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A recording, or another profiler's file or folder
    path: PathBuf,
    #[arg(long, value_enum)]
    format: Format,
    /// The file to write, or - for standard output; for rocprofv3-csv, a folder
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out what ended before this time from the start of the recording, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    from: Option<Duration>,
    /// Leave out what began after this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    to: Option<Duration>,
    /// The time that folded counts, or that pprof shows first [default: cpu]
    #[arg(long, value_enum)]
    weight: Option<WeightName>,
    /// The table that csv or parquet holds, as `lanescope sql PATH` lists them [default: the events of the timeline]
    #[arg(long, value_name = "NAME", value_parser = table, required_if_eq("format", "parquet"))]
    table: Option<Table>,
    #[command(flatten)]
    stacks: StackArguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One page of at most 5 MB, with the summary, a flame graph, the hottest kernels and an overview
    Html,
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// One stack a line, for flame graphs and speedscope
    Folded,
    /// Stacks for Go's pprof and speedscope
    Pprof,
    /// Stacks over time for profiler.firefox.com
    Firefox,
    /// Rows for a spreadsheet
    Csv,
    /// One table, with its names joined in
    Parquet,
    /// rocprofv3's SQLite database
    Rocpd,
    /// A folder of rocprofv3's CSV files, with their statistics
    Rocprofv3Csv,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum WeightName {
    /// Time running on a CPU
    Cpu,
    /// Time in recorded waits
    Wait,
    /// All of each thread's time, running or not
    Wall,
    /// Time on a GPU, by the stack of the launch
    Gpu,
}

/// Few other profilers' files have CPU samples.
const IMPORTED_WEIGHTS: &[WeightName] = &[WeightName::Cpu, WeightName::Gpu, WeightName::Wall];

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    refuse_flags_of_other_formats(arguments);
    if matches!(arguments.format, Format::Html) {
        return write_html(arguments);
    }
    let recording = open(&arguments.path)?;
    let (span, frames) = (recording.span_ns(), arguments.stacks.frames());
    let selection = arguments
        .stacks
        .selection(&recording, window(&arguments.path, span.clone(), arguments.from, arguments.to)?)?;
    let output = Output::checked(&arguments.output, &arguments.path, &recording)?;
    let read =
        || progress::while_doing("reading the recording", || Profile::read(&recording, &selection, frames));
    match arguments.format {
        Format::Html => unreachable!("it is written above"),
        Format::Perfetto => {
            let events = perfetto::event_count(&recording);
            // Of a damaged recording, the warnings say more.
            if events == 0 && incompleteness(&recording).is_empty() {
                bail!("{} has no events", arguments.path.display());
            }
            let (window, progress) = (selection.window.clone(), progress::counter(events));
            output.write(|out| perfetto::write(&recording, window, frames, out, progress))?;
        }
        Format::Folded => {
            let profile = read();
            let weight = weight(
                arguments,
                &profile,
                if recording.is_imported() { IMPORTED_WEIGHTS } else { &[WeightName::Cpu] },
            )?;
            output.write(|out| folded::write(&profile, weight, out))?;
        }
        Format::Pprof => {
            let (profile, span) = (read(), selection.clip(span));
            let weight = weight(
                arguments,
                &profile,
                if recording.is_imported() {
                    IMPORTED_WEIGHTS
                } else {
                    &[WeightName::Cpu, WeightName::Gpu, WeightName::Wait]
                },
            )?;
            output.write(|out| pprof::write(&profile, weight, span.end.saturating_sub(span.start), out))?;
        }
        Format::Firefox => {
            let timeline = progress::while_doing("reading the recording", || {
                Timeline::of(&recording, &selection, frames)
            });
            let timeline = timeline.with_context(|| format!("{} has no events", subject(arguments)))?;
            output.write(|out| timeline.write(out))?;
        }
        Format::Csv => {
            let progress = progress::counter(csv_rows(arguments, &recording)?);
            output.write(|out| csv::write(&recording, arguments.table, &selection, out, progress))?;
        }
        Format::Parquet => {
            let table = arguments.table.context("give --table")?;
            let progress = progress::counter(View::of(table, &recording).row_count(&recording));
            output.build(|path| {
                parquet::write(&recording, table, &selection, BufWriter::new(File::create(path)?), progress)
            })?;
        }
        Format::Rocpd | Format::Rocprofv3Csv => rocprof::write(arguments, &recording, output)?,
    }
    warn_of_gaps(&recording);
    Ok(ExitCode::SUCCESS)
}

fn write_html(arguments: &Arguments) -> Result<ExitCode> {
    let (recording, source) = super::view::open(&arguments.path, None)?;
    let write = |out: BufWriter<&mut dyn Write>| {
        progress::while_doing("reading the recording", || lanescope_viewer::write_html(source, out))
    };
    Output::checked(&arguments.output, &arguments.path, &recording)?.write(write)?;
    warn_of_gaps(&recording);
    Ok(ExitCode::SUCCESS)
}

fn table(name: &str) -> Result<Table, String> {
    let known = || Table::ALL.iter().filter(|&&table| table != Table::Names);
    let names = || Vec::from_iter(known().map(|table| table.schema().name)).join(", ");
    known()
        .copied()
        .find(|table| table.schema().name == name)
        .ok_or_else(|| format!("the tables are {}", names()))
}

fn csv_rows(arguments: &Arguments, recording: &Recording) -> Result<u64> {
    if let Some(table) = arguments.table {
        return Ok(View::of(table, recording).row_count(recording));
    }
    let rows = csv::EVENTS.iter().map(|&(table, _)| recording.row_count(table)).sum();
    let has_events =
        |table: &&Table| table.schema().shape != Shape::Entity && recording.row_count(**table) > 0;
    let others = Vec::from_iter(Table::ALL.iter().filter(has_events).map(|table| table.schema().name));
    if rows == 0 && !others.is_empty() {
        bail!(
            "{} has no GPU work, calls, ranges or waits; choose among {} with --table",
            arguments.path.display(),
            others.join(", ")
        );
    }
    Ok(rows)
}

fn refuse_flags_of_other_formats(arguments: &Arguments) {
    let is_narrowed = arguments.stacks.pid.or(arguments.stacks.tid).is_some();
    let is_rocprofs = matches!(arguments.format, Format::Rocpd | Format::Rocprofv3Csv);
    let message = match arguments.format {
        _ if is_rocprofs && (is_narrowed || arguments.from.or(arguments.to).is_some()) => {
            "--from, --to, --pid and --tid are not for rocpd and rocprofv3-csv\n"
        }
        Format::Html if is_narrowed || arguments.from.or(arguments.to).is_some() => {
            "--from, --to, --pid and --tid are not for html; `lanescope view` can zoom and select\n"
        }
        Format::Rocprofv3Csv if arguments.output == Path::new("-") => {
            "rocprofv3-csv is several files; give -o a folder\n"
        }
        Format::Html
        | Format::Perfetto
        | Format::Firefox
        | Format::Csv
        | Format::Parquet
        | Format::Rocpd
        | Format::Rocprofv3Csv
            if arguments.weight.is_some() =>
        {
            "--weight is for folded and pprof\n"
        }
        Format::Perfetto if is_narrowed => "--pid and --tid are for folded, pprof, firefox and csv\n",
        Format::Csv | Format::Parquet => return,
        _ if arguments.table.is_some() => "--table is for csv and parquet\n",
        _ => return,
    };
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit()
}

/// The weight that was asked for, or else the first of `defaults` that some stack has.
fn weight(arguments: &Arguments, profile: &Profile, defaults: &[WeightName]) -> Result<Weight> {
    let meaning = |name| match name {
        WeightName::Cpu => (Weight::Cpu, "CPU samples", "cpu"),
        WeightName::Wait => (Weight::Wait, "waits", "wait"),
        WeightName::Wall => (Weight::Wall, "threads' times", "wall"),
        WeightName::Gpu => (Weight::Gpu, "GPU work", "gpu"),
    };
    let total = profile.total();
    let first_present = |names: &[WeightName]| {
        names.iter().map(|&name| meaning(name)).find(|found| profile.weigh(&total, found.0) > 0)
    };
    let wanted = if arguments.weight.is_some() { arguments.weight.as_slice() } else { defaults };
    if let Some((weight, what, _)) = first_present(wanted) {
        if matches!(arguments.format, Format::Folded) && arguments.weight.is_none() && weight != Weight::Cpu {
            tell(format_args!("{} has no CPU samples, so the weights are its {what}", subject(arguments)));
        }
        return Ok(weight);
    }
    let remedy = match first_present(&[WeightName::Cpu, WeightName::Gpu, WeightName::Wait]) {
        Some((_, what, flag)) => format!("; `--weight {flag}` gives its {what}"),
        None => String::new(),
    };
    bail!("{} has no {}{remedy}", subject(arguments), meaning(wanted[0]).1)
}

fn subject(arguments: &Arguments) -> String {
    let Arguments { from, to, stacks, path, .. } = arguments;
    let is_narrowed = from.or(*to).is_some() || stacks.pid.or(stacks.tid).is_some();
    format!("{}{}", if is_narrowed { "that part of " } else { "" }, path.display())
}

/// A file, or `-`.
struct Output<'a>(&'a Path);

impl<'a> Output<'a> {
    /// Finds a wrong path before the work of reading is done.
    fn checked(path: &'a Path, source: &Path, recording: &Recording) -> Result<Self> {
        let mut inputs =
            recording.parts().values().flat_map(|part| &part.imported).flat_map(|imported| &imported.files);
        if let (Ok(target), Ok(folder)) = (path.canonicalize(), source.canonicalize())
            && (inputs.any(|input| fs::canonicalize(input).is_ok_and(|input| input == target))
                || target.starts_with(folder.join("parts"))
                || target == folder.join("manifest.json"))
        {
            bail!("{} is part of the recording; choose another file", path.display());
        }
        fs::metadata(folder_of(path)).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self(path))
    }

    fn write(self, write: impl FnOnce(BufWriter<&mut dyn Write>) -> io::Result<()>) -> Result<()> {
        let write = |out: &mut dyn Write| write(BufWriter::with_capacity(1 << 16, out));
        if self.0 == "-" {
            return Ok(write(&mut io::stdout().lock())?);
        }
        replace_file(self.0, write).with_context(|| format!("cannot write {}", self.0.display()))
    }

    fn build(self, build: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        if self.0 == "-" {
            return Ok(build_and_copy(build, &mut io::stdout().lock())?);
        }
        build_file(self.0, build).with_context(|| format!("cannot write {}", self.0.display()))
    }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A failure leaves an existing file as it was. A pipe or a device is written to directly.
pub(super) fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if is_special(path) {
        return write(&mut File::create(path)?);
    }
    through_draft(path, |draft| write(draft.as_file_mut()))
}

/// The same, for a writer that needs the path of an empty file.
pub(super) fn build_file(path: &Path, build: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    if is_special(path) {
        return build_and_copy(build, &mut File::create(path)?);
    }
    through_draft(path, |draft| build(draft.path()))
}

fn build_and_copy(build: impl FnOnce(&Path) -> io::Result<()>, out: &mut impl Write) -> io::Result<()> {
    let mut draft = NamedTempFile::new()?;
    build(draft.path())?;
    io::copy(&mut draft, out).and_then(|_| out.flush())
}

fn is_special(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file())
}

fn through_draft(path: &Path, write: impl FnOnce(&mut NamedTempFile) -> io::Result<()>) -> io::Result<()> {
    let mut draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder_of(path))?;
    write(&mut draft)?;
    draft.persist(path).map(drop).map_err(|error| error.error)
}
