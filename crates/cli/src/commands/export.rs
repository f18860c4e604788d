//! `lanescope export`.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lanescope_export::perfetto;
use lanescope_store::Recording;

use crate::{progress, tell, text};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A recording
    path: PathBuf,
    #[arg(long, value_enum)]
    format: Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out what ended before this time from the start of the recording, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    from: Option<Duration>,
    /// Leave out what began after this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    to: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let recording = Recording::open(&arguments.path)?;
    let window = window(arguments, recording.span_ns())?;
    let write = |out: &mut dyn Write| match arguments.format {
        Format::Perfetto => {
            let progress = progress::counter(perfetto::event_count(&recording));
            perfetto::write(&recording, window.clone(), BufWriter::with_capacity(1 << 16, out), progress)
        }
    };
    let output = &arguments.output;
    if output == "-" {
        write(&mut io::stdout().lock())?;
    } else {
        refuse_own_files(output, &arguments.path)?;
        replace_file(output, write).with_context(|| format!("cannot write {}", output.display()))?;
    }
    lanescope_analysis::incompleteness(&recording)
        .iter()
        .for_each(|warning| tell(format_args!("warning: {warning}")));
    Ok(ExitCode::SUCCESS)
}

fn window(arguments: &Arguments, span: Range<i64>) -> Result<Option<Range<i64>>> {
    let at = |time: Duration| span.start.saturating_add(time.as_nanos().try_into().unwrap_or(i64::MAX));
    let window = match (arguments.from, arguments.to) {
        (None, None) => return Ok(None),
        (from, to) => from.map_or(span.start, at)..to.map_or(i64::MAX, at),
    };
    if window.start > span.end {
        let length = text::duration(span.end.saturating_sub(span.start));
        bail!("{} lasts only {length}; give an earlier --from", arguments.path.display());
    }
    if window.is_empty() {
        bail!("the time window is empty; --to must be later than --from");
    }
    Ok(Some(window))
}

fn refuse_own_files(output: &Path, recording: &Path) -> Result<()> {
    if let (Ok(target), Ok(folder)) = (output.canonicalize(), recording.canonicalize())
        && (target.starts_with(folder.join("parts")) || target == folder.join("manifest.json"))
    {
        bail!("{} is part of the recording; choose another file", output.display());
    }
    Ok(())
}

/// A failure leaves an existing file as it was. A pipe or a device is written to directly.
fn replace_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return write(&mut File::create(path)?);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::metadata(folder)?;
    let mut draft =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
    write(draft.as_file_mut())?;
    draft.persist(path).map(drop).map_err(|error| error.error)
}
