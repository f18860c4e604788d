//! `lanescope view`, and the opening of what it and `export --format html` show.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lanescope_analysis::{Frames, metrics_of, plan_shares, summarize};
use lanescope_store::{PartInfo, Recording, describe_parts};
use lanescope_viewer::{FIRST_RANKS, Job, Server, Source};

use super::{annotate, shares};
use crate::open::{self, Opened};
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
    /// Where to look for the kernels' source files whose lines the recording lacks
    #[arg(long, value_name = "FOLDER")]
    source_dir: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let port = arguments.port.unwrap_or(0);
    let server = Server::listen(port)
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let paths = [&arguments.path].into_iter().chain(&arguments.other);
    // An imported file's recording lasts as long as these.
    let (_opened, sources): (Vec<_>, _) =
        paths.map(|path| open(path, arguments.source_dir.as_deref())).collect::<Result<_>>()?;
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
pub(super) fn open(path: &Path, source_folder: Option<&Path>) -> Result<(Opened, Source)> {
    source_folder.map_or(Ok(()), annotate::check_source_folder)?;
    let parts = describe_parts(path);
    let tasks = parts.values().find_map(|part| part.task.as_ref()).map(|task| task.of);
    let ranks =
        tasks.filter(|&ranks| (FIRST_RANKS + 1..=1 << 20).contains(&ranks) && plan_shares(&parts).len() > 1);
    let first = ranks.and_then(|ranks| open_ranks(path, &parts, ranks, &Vec::from_iter(0..FIRST_RANKS)).ok());
    let (ranks, mut opened) =
        (ranks.filter(|_| first.is_some()), first.map_or_else(|| open::open(path), Ok)?);

    let recording = Arc::get_mut(&mut opened.recording).context("the recording is in use")?;
    let warnings = progress::while_doing("disassembling", || annotate::disassemble(recording));
    if let Some(folder) = source_folder {
        annotate::add_sources(recording, |file| annotate::find_within(folder, file).unwrap_or_default());
    }
    let job = ranks.map(|ranks| {
        let (path, known) = (path.to_owned(), parts.clone());
        let open = move |chosen: &[u32]| {
            open_ranks(&path, &known, ranks, chosen)
                .map(|opened| source(&path, &opened))
                .map_err(|error| error.to_string())
        };
        Job { ranks, parts, open_ranks: Box::new(open) }
    });
    let source = Source { warnings, job, ..source(path, &opened) };
    Ok((opened, source))
}

fn open_ranks(path: &Path, parts: &BTreeMap<u32, PartInfo>, ranks: u32, chosen: &[u32]) -> Result<Opened> {
    let numbers = Vec::from_iter(parts.keys().copied().filter(|number| chosen.contains(&(number % ranks))));
    ensure!(
        !numbers.is_empty(),
        "{} has none of those ranks; its summary lists those that are missing",
        path.display()
    );
    open::open_parts(path, Some(&numbers))
}

fn source(path: &Path, opened: &Opened) -> Source {
    let (folder, frames) = (path.to_owned(), Frames::default());
    let summarize = move |recording: &Recording| {
        let in_shares =
            shares::plan(&folder).and_then(|plan| shares::summarize_on_threads(&folder, &plan, frames).ok());
        in_shares.unwrap_or_else(|| summarize(recording, frames, &metrics_of(recording)))
    };
    let (name, recording) = (path.display().to_string(), opened.recording.clone());
    Source {
        name,
        folder: lanescope_store::has_parts(path).then(|| path.into()),
        recording,
        summarize: Box::new(summarize),
        warnings: Vec::new(),
        job: None,
    }
}
