//! `lanescope annotate`.

use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use lanescope_analysis::annotate;
use lanescope_store::Recording;
use lanescope_symbols::gpu::Amendment;
use regex_lite::Regex;

use crate::open::open;
use crate::progress;
use crate::text::{self, Style};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A recording, another profiler's file or folder, or a GPU code object
    path: PathBuf,
    /// Only the kernels whose names match
    #[arg(long, value_name = "REGEX")]
    kernel: Option<Regex>,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
    /// The most kernels to show
    #[arg(long, value_name = "N", default_value_t = text::DEFAULT_ROWS, conflicts_with = "json")]
    top: usize,
    /// List every instruction, and not only the hot ones
    #[arg(long, conflicts_with = "json")]
    all: bool,
    /// Where to look for the source files whose lines the recording lacks
    #[arg(long, value_name = "FOLDER")]
    source_dir: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (mut opened, path) = (open(&arguments.path)?, arguments.path.display());
    arguments.source_dir.as_deref().map_or(Ok(()), check_source_folder)?;
    let recording = Arc::get_mut(&mut opened.recording).context("the recording is in use")?;
    let warnings =
        progress::while_doing("disassembling", || complete(recording, arguments.source_dir.as_deref()));
    let is_chosen = arguments.kernel.as_ref().map(|pattern| |name: &str| pattern.is_match(name));
    let mut annotation = progress::while_doing("reading the recording", || {
        annotate(recording, is_chosen.as_ref().map(|is_chosen| is_chosen as _))
    });
    annotation.warnings.extend(warnings);
    if annotation.kernels.is_empty() && annotation.samples.is_none_or(|_| is_chosen.is_some()) {
        let causes = String::from_iter(annotation.warnings.iter().map(|warning| format!(" ({warning})")));
        match &arguments.kernel {
            Some(pattern) if !annotate(recording, None).kernels.is_empty() => {
                bail!(
                    "no kernel with instructions in {path} matches '{pattern}'; leave --kernel out to see them"
                )
            }
            _ => bail!(
                "{path} has no samples or counts of GPU instructions{causes}; record with --pc-sampling, --lanes or --thread-trace"
            ),
        }
    }
    let mut out = BufWriter::new(stdout().lock());
    if arguments.json {
        super::report::print_json(&annotation, &mut out)?;
    } else {
        out.write_all(
            text::annotation(&annotation, arguments.all, &Style::of(stdout(), arguments.top)).as_bytes(),
        )?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Adds what this machine has and the recorder's did not: a disassembler, or the source. Gives the warnings.
fn complete(recording: &mut Recording, source_folder: Option<&Path>) -> Vec<String> {
    let warnings = disassemble(recording);
    add_sources(recording, |file| {
        source_folder.and_then(|folder| find_within(folder, file)).unwrap_or_else(|| file.into())
    });
    warnings
}

pub(super) fn check_source_folder(folder: &Path) -> Result<()> {
    if !folder.is_dir() {
        bail!("{} is not a folder; give the one that holds the source files", folder.display());
    }
    Ok(())
}

pub(super) fn add_sources(recording: &mut Recording, locate: impl Fn(&str) -> PathBuf) {
    let mut sources = Amendment::of(recording.catalog());
    sources.read_sources(locate);
    let rows = sources.rows;
    recording.amend(&rows);
}

/// Lists the kernels that have no listing yet. The warnings say why some still have none.
pub(super) fn disassemble(recording: &mut Recording) -> Vec<String> {
    let mut listing = Amendment::of(recording.catalog());
    listing.list(|digest| recording.code.load(digest).map_err(|error| error.to_string()), &[]);
    let Amendment { rows, warnings, .. } = listing;
    recording.amend(&rows);
    warnings.into_iter().collect()
}

/// By as much of the end of its path as is there.
pub(super) fn find_within(folder: &Path, file: &str) -> Option<PathBuf> {
    let ends = std::iter::successors(Some(file), |path| Some(path.split_once('/')?.1));
    ends.filter(|end| !end.starts_with('/') && !end.split('/').any(|name| name == ".."))
        .map(|end| folder.join(end))
        .find(|path| path.is_file())
}
