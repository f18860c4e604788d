//! `lanescope report`.

use std::io::{BufWriter, Write, stdout};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ArgGroup;
use lanescope_analysis::{Direction, Frames, Profile, Selection, Summary, Tree, incompleteness};
use lanescope_model::rows::Process;
use lanescope_store::Recording;
use serde::Serializer;

use super::counters::BadList;
use super::shares;
use crate::open::{Opened, open, open_rank};
use crate::text::{self, Style};
use crate::{progress, tell};

const DEFAULT_MIN_PERCENT: f64 = 1.0;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("trees").conflicts_with_all(["top", "lines", "threads", "counters", "metric", "standstill", "coverage"]))]
#[command(group = ArgGroup::new("narrowing").args(["pid", "tid", "min_share"]).multiple(true).requires("trees"))]
pub(crate) struct Arguments {
    /// A recording, or another profiler's file or folder
    path: PathBuf,
    /// Print everything as JSON, with full names
    #[arg(long)]
    json: bool,
    /// Only this rank of a job, with any that share its recorder
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// The most rows in each table [default: 5, or 30 with --lines or --threads]
    #[arg(long, value_name = "N", conflicts_with = "json")]
    top: Option<usize>,
    /// Print the lines of source code that took the most time
    #[arg(long, conflicts_with = "json")]
    lines: bool,
    /// Print the table of processes and threads
    #[arg(long, conflicts_with = "json")]
    threads: bool,
    /// Print where each thread and stream stood, in a snapshot or a killed program
    #[arg(long = "stacks", conflicts_with = "json")]
    standstill: bool,
    /// Print which of the instrumented functions ran, which did not, and which were skipped
    #[arg(long, conflicts_with = "json")]
    coverage: bool,
    /// Print each kernel's GPU counters and metrics
    #[arg(long, conflicts_with = "json")]
    counters: bool,
    /// Work out a metric of your own from the GPU's counters
    #[arg(long, value_name = "NAME=EXPRESSION")]
    metric: Vec<String>,
    /// Print the call tree, with CPU, wait and GPU time
    #[arg(long, group = "trees")]
    tree: bool,
    /// Print the call tree from where time was spent up to the callers
    #[arg(long, group = "trees")]
    bottom_up: bool,
    /// Leave out tree nodes with less than this share of every column [default: 1, or 0 with --json]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    min_share: Option<f64>,
    #[command(flatten)]
    stacks: StackArguments,
}

/// Which call stacks to show, and how. `export` has these too.
#[derive(clap::Args)]
pub(super) struct StackArguments {
    /// Only the stacks of this process
    #[arg(long, value_name = "N")]
    pub(super) pid: Option<u32>,
    /// Only the stacks of this thread, and the GPU work that it launched
    #[arg(long, value_name = "N")]
    pub(super) tid: Option<u32>,
    /// Keep the Python interpreter's own frames and C start-up code, and fold no frames
    #[arg(long)]
    all_frames: bool,
}

impl StackArguments {
    pub(super) fn frames(&self) -> Frames {
        if self.all_frames { Frames::All } else { Frames::Telling }
    }

    pub(super) fn selection(&self, recording: &Recording, window: Option<Range<i64>>) -> Result<Selection> {
        let selection =
            Selection { window, pid: self.pid.map(i64::from), tid: self.tid.map(i64::from), tracks: None };
        let (catalog, remedy) = (recording.catalog(), "`report --threads` lists those that it has");
        if let Some(pid) =
            selection.pid.filter(|&pid| !catalog.all::<Process>().any(|process| process.pid == pid))
        {
            bail!("the recording has no process {pid}; {remedy}");
        }
        if let Some(tid) =
            selection.tid.filter(|_| selection.query(catalog).tracks.is_some_and(|t| t.is_empty()))
        {
            let owner = selection.pid.map_or("the recording".into(), |pid| format!("process {pid}"));
            bail!("{owner} has no thread {tid}; {remedy}");
        }
        Ok(selection)
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("give a number from 0 to 100")
}

pub(crate) fn summarize(path: &Path) -> Result<Summary> {
    summarize_with(path, None, Frames::default(), &[])
}

fn open_chosen(path: &Path, rank: Option<u32>) -> Result<Opened> {
    rank.filter(|_| path.exists()).map_or_else(|| open(path), |rank| open_rank(path, rank))
}

fn summarize_with(path: &Path, rank: Option<u32>, frames: Frames, definitions: &[String]) -> Result<Summary> {
    if let Some(shares) = shares::plan(path).filter(|_| rank.is_none() && definitions.is_empty()) {
        return progress::while_doing("reading the recording", || {
            shares::summarize_on_threads(path, &shares, frames)
        });
    }
    let recording = open_chosen(path, rank)?;
    let mut metrics = lanescope_analysis::metrics_of(&recording);
    definitions
        .iter()
        .try_for_each(|definition| metrics.define(definition).map(drop))
        .map_err(BadList::new)?;
    Ok(progress::while_doing("reading the recording", || {
        lanescope_analysis::summarize(&recording, frames, &metrics)
    }))
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut out = BufWriter::new(stdout().lock());
    if arguments.tree || arguments.bottom_up {
        print_tree(arguments, &mut out)?;
    } else {
        print_summary(arguments, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn print_summary(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let summary =
        summarize_with(&arguments.path, arguments.rank, arguments.stacks.frames(), &arguments.metric)?;
    let style = |rows| Style::of(stdout(), arguments.top.unwrap_or(rows));
    if arguments.json {
        print_json(&summary, out)?;
    } else if arguments.lines
        || arguments.threads
        || arguments.counters
        || arguments.standstill
        || arguments.coverage
    {
        let Arguments { lines, threads, counters, standstill: stacks, coverage, .. } = *arguments;
        // Each kernel's counters take a screen.
        let rows = if counters { text::DEFAULT_ROWS } else { text::DETAIL_ROWS };
        out.write_all(
            text::details(
                &summary,
                text::Details { lines, threads, counters, stacks, coverage },
                &style(rows),
            )
            .as_bytes(),
        )?;
    } else {
        out.write_all(text::summary(&summary, &style(text::DEFAULT_ROWS)).as_bytes())?;
    }
    // The process is about to end, and freeing it piece by piece takes a thirtieth of a short report's time.
    std::mem::forget(summary);
    Ok(())
}

fn print_tree(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let (recording, frames) = (open_chosen(&arguments.path, arguments.rank)?, arguments.stacks.frames());
    let selection = arguments.stacks.selection(&recording, None)?;
    let profile =
        progress::while_doing("reading the recording", || Profile::read(&recording, &selection, frames));
    let direction = if arguments.bottom_up { Direction::BottomUp } else { Direction::TopDown };
    let min_share =
        arguments.min_share.unwrap_or(if arguments.json { 0.0 } else { DEFAULT_MIN_PERCENT }) / 100.0;
    let tree = Tree::new(&profile, direction, min_share);
    if arguments.json {
        // Node by node, since a whole bottom-up tree may not fit in memory.
        write!(out, "{{\"tree\":")?;
        serde_json::Serializer::new(&mut *out).collect_seq(tree).map_err(std::io::Error::from)?;
        writeln!(out, "}}")?;
    } else {
        let view = text::TreeView { direction, frames, min_share, whole: profile.total() };
        out.write_all(text::tree(&Vec::from_iter(tree), &view, &Style::of(stdout(), usize::MAX)).as_bytes())?;
    }
    out.flush()?;
    warn_of_gaps(&recording);
    Ok(())
}

pub(super) fn warn_of_gaps(recording: &Recording) {
    incompleteness(recording).iter().for_each(|warning| tell(format_args!("warning: {warning}")));
}

pub(super) fn print_json(value: &impl serde::Serialize, out: &mut impl Write) -> std::io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
