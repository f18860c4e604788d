//! `lanescope view`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use lanescope_analysis::{Frames, metrics_of, summarize};
use lanescope_viewer::{Server, Source};

use super::{annotate, shares};
use crate::open::{Opened, open, open_rank};
use crate::{progress, tell};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A recording, or another profiler's file or folder
    path: PathBuf,
    /// A later run, to show beside it
    other: Option<PathBuf>,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only this rank of a job, with any that share its recorder
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Where to look for the kernels' source files whose lines the recording lacks
    #[arg(long, value_name = "FOLDER")]
    source_dir: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let port = arguments.port.unwrap_or(0);
    let server = Server::listen(port)
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    // An imported file's recording lasts as long as these.
    let (mut opened, mut sources) = (Vec::new(), Vec::new());
    for path in [&arguments.path].into_iter().chain(&arguments.other) {
        let mut recording = arguments
            .rank
            .filter(|_| path.exists())
            .map_or_else(|| open(path), |rank| open_rank(path, rank))?;
        sources.push(source(path, &mut recording, arguments.source_dir.as_deref())?);
        opened.push(recording);
    }
    let port = server.port()?;
    writeln!(stdout(), "{}", server.url()?)?;
    tell("open that address in a browser; Ctrl-C ends the viewer");
    if std::env::var_os("SSH_CONNECTION").is_some() {
        tell(format_args!("from your own machine, first run: ssh -N -L {port}:127.0.0.1:{port} THIS_HOST"));
    }
    server.serve(sources);
    Ok(ExitCode::SUCCESS)
}

/// Source files are read only here, and only from a folder that the user has named.
pub(super) fn source(path: &Path, opened: &mut Opened, source_folder: Option<&Path>) -> Result<Source> {
    let recording = Arc::get_mut(&mut opened.recording).context("the recording is in use")?;
    let warnings = progress::while_doing("disassembling", || annotate::disassemble(recording));
    if let Some(folder) = source_folder {
        annotate::check_source_folder(folder)?;
        annotate::add_sources(recording, |file| annotate::find_within(folder, file).unwrap_or_default());
    }
    let (recording, folder) = (opened.recording.clone(), path.to_owned());
    let summarize = move || {
        let plan = recording.is_whole().then(|| shares::plan(&folder)).flatten();
        let in_shares =
            plan.and_then(|plan| shares::summarize_on_threads(&folder, &plan, Frames::default()).ok());
        in_shares.unwrap_or_else(|| summarize(&recording, Frames::default(), &metrics_of(&recording)))
    };
    Ok(Source {
        name: path.display().to_string(),
        recording: opened.recording.clone(),
        summarize: Box::new(summarize),
        warnings,
    })
}
