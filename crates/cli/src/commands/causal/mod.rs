//! `lanescope causal`.

mod runner;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use lanescope_causal::{Gain, Scope, Speedup, Target, Trial};
use lanescope_model::Table;
use lanescope_model::experiment::MAX_TARGETS;
use lanescope_model::rows::{Process, Sampler};
use lanescope_store::Recording;
use regex_lite::Regex;
use runner::Runner;
use serde::Serialize;

use crate::tell;
use crate::text::{self, Style};

/// A round tries each target at one of these. The large ones say the most.
const PERCENTS: [u8; 5] = [90, 50, 90, 70, 30];
/// Fewer give no interval, however long they take. One more is needed to call an interval narrow.
const LEAST_ROUNDS: usize = 3;
/// A round may take this much longer than the others did.
const TIME_MARGIN: f64 = 1.2;
const BUSY_CORES: f64 = 0.5;
const LEAST_SAMPLES: u64 = 20;
const SHORT_RUN: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Try these functions, each with all that it calls [default: your own with the most CPU time]
    #[arg(long, value_name = "REGEX")]
    function: Option<Regex>,
    /// Try lines of source code, and not whole functions
    #[arg(long)]
    lines: bool,
    /// The most functions or lines to try
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u8).range(1..=MAX_TARGETS as i64))]
    top: u8,
    /// Measure how often ranges with such labels begin, and not the whole run. The program need not end
    #[arg(long, value_name = "REGEX")]
    progress: Option<Regex>,
    /// Stop trying a function once its gain is known to within this
    #[arg(long, value_name = "GAIN", default_value_t = 0.05, value_parser = precision)]
    precision: f64,
    /// After three rounds, begin none that would end later than this
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = super::steering::time)]
    max_time: Duration,
    /// Also write the trials to this file, for Coz's viewer
    #[arg(long, value_name = "FILE")]
    coz: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// The program and its arguments. It is run many times, with no standard input
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Its fields are the keys of `causal --json`.
#[derive(Serialize)]
pub(crate) struct Outcome {
    pub(crate) functions: Vec<Gain>,
    pub(crate) runs: usize,
    pub(crate) trials: usize,
    pub(crate) elapsed_ns: i64,
    /// Of a run, or from one visit to the next.
    pub(crate) baseline_ns: Option<i64>,
    pub(crate) progress: Option<String>,
    pub(crate) converged: bool,
    pub(crate) warnings: Vec<String>,
}

fn precision(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (0.025..=1.0).contains(it)).ok_or("give a number from 0.025 to 1")
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let began = Instant::now();
    let unwritable = |path: &PathBuf| format!("cannot write {}; give --coz another path", path.display());
    let open = |path| File::options().append(true).create(true).open(path).with_context(|| unwritable(path));
    let coz_file = arguments.coz.as_ref().map(open).transpose()?;
    tell("the program will be run many times, first to choose what to try; only that run's output is shown");
    let mut runner = Runner::new(&arguments.command, arguments.progress.as_ref())?;
    let profile = runner.profile(arguments.max_time)?;
    if profile.row_count(Table::Samples) < LEAST_SAMPLES {
        bail!("the program used too little CPU time to try anything; give it more work");
    }
    let from_ns =
        arguments.progress.as_ref().and_then(|pattern| lanescope_causal::first_visit_ns(&profile, pattern));
    let scope = Scope {
        from_ns,
        by_line: arguments.lines,
        functions: arguments.function.clone(),
        most: arguments.top.into(),
    };
    let (targets, sites) = lanescope_causal::choose(&profile, &scope);
    if targets.is_empty() {
        bail!("{}", lack_of_targets(arguments));
    }
    let mut warnings = doubts(&profile, arguments);
    let least_time = began.elapsed() * (LEAST_ROUNDS * (targets.len() + 1) + 2) as u32;
    let most_time =
        if arguments.progress.is_some() { arguments.max_time } else { arguments.max_time.max(least_time) };
    tell(format_args!(
        "trying {} of them, for up to about {}",
        targets.len(),
        text::duration(most_time.as_nanos() as i64)
    ));

    let (mut trials, others_before) = (Vec::new(), others_cpu_s());
    let ended = experiment(arguments, &targets, began, &mut trials, |speedup| runner.trial(&sites, speedup));
    let runs = runner.finish();
    match ended {
        Err(error) if trials.len() <= targets.len() => return Err(error),
        Err(error) => warnings.push(format!("the trials ended early: {error:#}")),
        Ok(()) => {}
    }
    if others_cpu_s()
        .zip(others_before)
        .is_some_and(|(after, before)| after - before > BUSY_CORES * began.elapsed().as_secs_f64())
    {
        warnings.push("other programs used the CPU meanwhile; if they left its threads short of cores, the gains are off".into());
    }
    let progress = arguments.progress.as_ref().map(|pattern| pattern.as_str().to_owned());
    if let Some((file, path)) = coz_file.zip(arguments.coz.as_ref()) {
        let (mut out, unit) = (BufWriter::new(&file), progress.as_deref().unwrap_or("run"));
        let _ = file.set_len(0);
        let written =
            lanescope_causal::write_coz(&targets, &trials, unit, &mut out).and_then(|()| out.flush());
        warnings.extend(written.err().map(|error| format!("{}: {error}", unwritable(path))));
    }
    let mut functions = lanescope_causal::gains(&targets, &trials);
    let unseen = functions.iter().filter(|it| it.gain.is_none()).map(|it| &it.target.name);
    warnings.extend(unseen.map(|name| {
        format!(
            "{name} was in no trial's samples; it may be rare, or its file may have another path in each run"
        )
    }));
    functions.sort_by(|a, b| b.gain.unwrap_or(f64::MIN).total_cmp(&a.gain.unwrap_or(f64::MIN)));
    let baselines = trials.iter().filter(|trial| trial.speedup.is_none());
    let (ns, units) =
        baselines.fold((0, 0), |(ns, units), trial| (ns + trial.ns, units + trial.units as i64));
    let outcome = Outcome {
        converged: functions.iter().all(|gain| gain.is_within(arguments.precision)),
        functions,
        runs,
        trials: trials.len(),
        elapsed_ns: began.elapsed().as_nanos() as i64,
        baseline_ns: ns.checked_div(units),
        progress,
        warnings,
    };
    let mut out = stdout().lock();
    match arguments.json {
        true => super::report::print_json(&outcome, &mut out)?,
        false => out.write_all(text::causal(&outcome, &Style::of(stdout(), usize::MAX)).as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Rounds of trials, with a baseline before and after each.
fn experiment(
    arguments: &Arguments,
    targets: &[Target],
    began: Instant,
    trials: &mut Vec<Trial>,
    mut try_one: impl FnMut(Option<Speedup>) -> Result<Trial>,
) -> Result<()> {
    let (first_began, mut tick) = (Instant::now(), crate::progress::steps("trials"));
    trials.push(try_one(None)?);
    for round in 0.. {
        let gains = lanescope_causal::gains(targets, trials);
        let is_open = |&target: &usize| {
            round <= LEAST_ROUNDS
                || gains[target].gain.is_some() && !gains[target].is_within(arguments.precision)
        };
        let mut open = Vec::from_iter((0..targets.len()).filter(is_open));
        let needed =
            first_began.elapsed().mul_f64(TIME_MARGIN * (open.len() + 1) as f64 / trials.len() as f64);
        if open.is_empty() || round >= LEAST_ROUNDS && began.elapsed() + needed > arguments.max_time {
            break;
        }
        // So that none is always the furthest from a baseline.
        let turn = round % open.len();
        open.rotate_left(turn);
        let percent = PERCENTS[round % PERCENTS.len()];
        for speedup in open.into_iter().map(|target| Some(Speedup { target, percent })).chain([None]) {
            trials.push(try_one(speedup)?);
            tick();
        }
    }
    Ok(())
}

/// The machine's CPU time in programs and the kernel, less that of our children that have ended.
fn others_cpu_s() -> Option<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let sum = |words: &str, skipped, count| {
        words
            .split_whitespace()
            .skip(skipped)
            .take(count)
            .map(|it| it.parse::<f64>().ok())
            .sum::<Option<f64>>()
    };
    let [all, own] = ["/proc/stat", "/proc/self/stat"].map(|path| std::fs::read_to_string(path).ok());
    Some((sum(&all?, 1, 3)? - sum(own?.rsplit_once(')')?.1, 13, 2)?) / TICKS_A_SECOND)
}

fn lack_of_targets(arguments: &Arguments) -> &'static str {
    match &arguments.function {
        _ if arguments.lines => {
            "no line that could be tried was in the samples; build with -g, or leave --lines out"
        }
        Some(_) => {
            "--function matched nothing that was in the samples; `lanescope record` lists the functions"
        }
        None => "no function of your own has 2% of the CPU time; name some with --function",
    }
}

fn doubts(profile: &Recording, arguments: &Arguments) -> Vec<String> {
    let has_gpu_work = [Table::Kernels, Table::Graphs].iter().any(|&table| profile.row_count(table) > 0);
    let has_timers = profile.catalog().all().any(|it: Process| it.sampler == Sampler::PosixTimers);
    let is_short = arguments.progress.is_none() && profile.duration_ns() < SHORT_RUN.as_nanos() as i64;
    let doubts = [
        (
            has_gpu_work,
            "a GPU cannot be held up, so gains are too high where the program waits for it; use `lanescope why --speedup`",
        ),
        (
            has_timers,
            "with no perf events, samples come once a tick, so the gains of short threads and steps are less sure",
        ),
        (is_short, "a run takes under 100 ms, so its start and end count for much; give it more work"),
    ];
    doubts.into_iter().filter(|it| it.0).map(|it| it.1.into()).collect()
}
