//! `lanescope report`.

use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use lanescope_analysis::Summary;
use lanescope_store::Recording;

use crate::progress;
use crate::text::{self, Style};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A recording
    path: PathBuf,
    /// Print everything as JSON, with full names
    #[arg(long)]
    json: bool,
    /// The most rows in each table
    #[arg(long, value_name = "N", default_value_t = text::DEFAULT_ROWS, conflicts_with = "json")]
    top: usize,
}

pub(crate) fn summarize(path: &Path) -> Result<Summary> {
    progress::while_doing("reading the recording", || {
        Ok(lanescope_analysis::summarize(&Recording::open(path)?))
    })
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let summary = summarize(&arguments.path)?;
    let mut out = BufWriter::new(stdout().lock());
    if arguments.json {
        serde_json::to_writer_pretty(&mut out, &summary).map_err(std::io::Error::from)?;
        writeln!(out)?;
    } else {
        out.write_all(text::summary(&summary, &Style::of(stdout(), arguments.top)).as_bytes())?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
