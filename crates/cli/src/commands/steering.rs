//! `record`'s flags for when to record, and for the flight recorder.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ArgGroup;
use lanescope_model::{Capture, Choice, Numbers};
use lanescope_recorder::{Flight, Run, Steering};
use regex_lite::Regex;

use super::inspection::from_one;

const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "When to record")]
#[command(group = ArgGroup::new("beginning"))]
pub(super) struct Arguments {
    /// Record nothing until `lanescope ctl PATH start`, cudaProfilerStart or roctxProfilerResume
    #[arg(long, group = "beginning")]
    paused: bool,
    /// Record nothing for this long, such as 30s
    #[arg(long, value_name = "TIME", group = "beginning", value_parser = time)]
    delay: Option<Duration>,
    /// Finish the recording this long after it has begun; the program runs on
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<Duration>,
    /// Record only during a range whose label matches
    #[arg(long, value_name = "REGEX", group = "beginning")]
    capture_range: Option<Regex>,
    /// Which of those ranges, counted from 1 in each process, as in 10-12,100 [default: 1]
    #[arg(long, value_name = "LIST", requires = "capture_range", value_parser = from_one)]
    occurrences: Option<Numbers>,
    /// Record through the program's cudaProfilerStop and roctxProfilerPause
    #[arg(long)]
    ignore_pauses: bool,
    /// Keep only this much of the past, for `lanescope ctl PATH snapshot` and for the program's end
    #[arg(long, value_name = "TIME", value_parser = time)]
    keep_last: Option<Duration>,
    /// Take a snapshot when a range whose label matches runs for longer, as in 'request.*=500ms'
    #[arg(long, value_name = "REGEX=TIME", requires = "keep_last", value_parser = slow_range)]
    slow_range: Vec<(Regex, Duration)>,
    /// Take a snapshot when a GPU that has had work finishes none for this long
    #[arg(long, value_name = "TIME", requires = "keep_last", value_parser = time)]
    gpu_gap: Option<Duration>,
    /// The most snapshots that those two take
    #[arg(long, value_name = "N", default_value_t = 10, requires = "keep_last")]
    max_snapshots: u32,
}

pub(super) fn time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && *time <= LONGEST);
    time.ok_or("give a time above zero and up to a year, with its unit, such as 500ms, 10s or 2m")
}

fn slow_range(text: &str) -> Result<(Regex, Duration), String> {
    let (pattern, limit) =
        text.rsplit_once('=').ok_or("give a pattern and a limit, as in 'request.*=500ms'")?;
    Ok((Regex::new(pattern).map_err(|error| error.to_string())?, time(limit)?))
}

impl Arguments {
    /// A pause that the program asks for would spoil the other ways of choosing.
    pub(super) fn obeys_program(&self) -> bool {
        !self.ignore_pauses
            && self.capture_range.is_none()
            && self.delay.is_none()
            && (self.paused || self.keep_last.is_none())
    }

    pub(super) fn steering(&self, runs: &[Run], choice: &Choice) -> Result<Steering> {
        let starts_paused = self.paused || self.delay.is_some() || self.capture_range.is_some();
        if (starts_paused || self.duration.is_some()) && !runs.iter().all(|run| run.can_pause(choice)) {
            bail!(
                "these samples or counts belong to no launch, so they cannot be kept to a window; use \
                 --pc-sampling=exact, or add --dispatches 1- to --lanes"
            );
        }
        let is_by_launch = |run: &Run| {
            run.inspection.is_some() || run.counting.as_ref().is_some_and(|how| how.is_by_launch())
        };
        if self.keep_last.is_some() && runs.iter().any(is_by_launch) {
            bail!(
                "--keep-last cannot go with --pc-sampling, --lanes, --thread-trace or --counters; use --stream-counters"
            );
        }
        let capture = |label: &Regex| Capture {
            label: label.to_string(),
            occurrences: self.occurrences.clone().unwrap_or(Numbers(vec![1..=1])),
        };
        let flight = |window| Flight {
            window,
            slow_ranges: self.slow_range.clone(),
            gpu_gap: self.gpu_gap,
            max_snapshots: self.max_snapshots,
        };
        Ok(Steering {
            starts_paused,
            delay: self.delay,
            duration: self.duration,
            capture: self.capture_range.as_ref().map(capture),
            flight: self.keep_last.map(flight),
        })
    }
}
