//! `lanescope why`.

use std::io::{BufWriter, Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use lanescope_analysis::{Question, Refusal, Speedup, WhatIf};
use regex_lite::Regex;

use super::report::print_json;
use crate::open::{open, window};
use crate::progress;
use crate::text::{self, Style};

const ROWS: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A recording, or another profiler's file or folder
    path: PathBuf,
    /// Predict the time if the functions and kernels that match were so many times faster, as in 'gemm=2'
    #[arg(long, value_name = "REGEX=FACTOR", value_parser = speedup)]
    speedup: Vec<Speedup>,
    /// Predict the time if launches cost nothing, as in a graph
    #[arg(long)]
    free_launches: bool,
    /// Predict the time if all communication ran beside compute
    #[arg(long)]
    overlap_communication: bool,
    /// Only this step, counted from 1
    #[arg(long, value_name = "N")]
    step: Option<NonZeroUsize>,
    /// Steps are the ranges whose labels match [default: found from the labels or the launches]
    #[arg(long, value_name = "REGEX")]
    step_label: Option<Regex>,
    /// Only from this time after the start of the recording, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    from: Option<Duration>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    to: Option<Duration>,
    /// The most rows in each table
    #[arg(long, value_name = "N", default_value_t = ROWS, conflicts_with = "json")]
    top: usize,
    /// Print everything as JSON, with full names
    #[arg(long)]
    json: bool,
}

fn speedup(text: &str) -> Result<Speedup, String> {
    let (pattern, factor) = text.rsplit_once('=').ok_or("give a name and a factor, as in 'gemm=2'")?;
    let factor = factor.trim_end_matches('x').parse().ok().filter(|factor| *factor >= 0.01);
    Ok(Speedup {
        pattern: Regex::new(pattern).map_err(|error| error.to_string())?,
        factor: factor
            .ok_or("the factor is a number from 0.01 up: 2 is twice as fast, and inf takes no time")?,
    })
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let &Arguments { ref path, free_launches, overlap_communication, from, to, .. } = arguments;
    let recording = open(path)?;
    let question = Question {
        window: window(path, recording.span_ns(), from, to)?,
        step: arguments.step.map(NonZeroUsize::get),
        step_label: arguments.step_label.clone(),
        what_if: WhatIf { speedups: arguments.speedup.clone(), free_launches, overlap_communication },
    };
    let why =
        progress::while_doing("reading the recording", || lanescope_analysis::why(&recording, &question))
            .map_err(|refusal| anyhow!("{} {}", path.display(), explain(&refusal)))?;
    let mut out = BufWriter::new(stdout().lock());
    if arguments.json {
        print_json(&why, &mut out)?;
    } else {
        out.write_all(text::why(&why, &Style::of(stdout(), arguments.top)).as_bytes())?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn explain(refusal: &Refusal) -> String {
    match refusal {
        Refusal::NoTimeline => {
            "has no timeline of threads or GPU work; a pause has none, so choose a time that was recorded; nor have \
             runs that count, serialize or trace inside kernels, so record again without that, or with --replay application"
                .into()
        }
        Refusal::TooLarge { most_events } => {
            format!("has over {} calls, waits and kernels; choose a part with --from and --to", text::count(*most_events))
        }
        Refusal::NoSuchStep { steps: 0 } => {
            "has no steps that could be found; name their ranges with --step-label, or use --from and --to".into()
        }
        Refusal::NoSuchStep { steps } => format!("has only {steps} steps; give --step a number up to that"),
        Refusal::NoStepLabel => "has no whole range that matches --step-label; `report` lists the labels".into(),
        Refusal::NoMatch(pattern) => {
            format!("has no function, call or kernel that matches `{pattern}`; `why --json` has the full names")
        }
    }
}
