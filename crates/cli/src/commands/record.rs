//! `lanescope record`.

use std::ffi::OsString;
use std::fs;
use std::io::{Write, stderr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{ValueEnum, value_parser};
use lanescope_model::{ApiScope, GraphDetail, Settings};
use lanescope_recorder::{Outcome, Plan, Run, Steering};
use lanescope_system::Counter;

use super::destination::Destination;
use super::job::{self, Member};
use crate::text::{self, Style};
use crate::{AGENT, tell};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder to record into [default: PROGRAM.lanescope, numbered if that exists]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Replace the recording at PATH, if there is one
    #[arg(long, requires = "output")]
    force: bool,
    /// Which of the GPU's calls to trace
    #[arg(long, value_enum, default_value_t = Api::Essential)]
    api: Api,
    /// How to trace CUDA graphs
    #[arg(long, value_enum, default_value_t = Graphs::Nodes)]
    graphs: Graphs,
    #[command(flatten)]
    sampling: super::sampling::Arguments,
    /// Take no stacks at the GPU's launches, copies and waits
    #[arg(long)]
    no_launch_stacks: bool,
    /// Do not record where threads wait on the host
    #[arg(long)]
    no_waits: bool,
    /// Do not trace MPI, NCCL, OpenMP or Kokkos
    #[arg(long)]
    no_runtimes: bool,
    /// Count these for each thread [default: cycles,instructions,cache-misses,branch-misses]
    #[arg(long, value_name = "LIST", value_delimiter = ',', num_args = 0.., require_equals = true)]
    cpu_counters: Option<Vec<Counter>>,
    /// The memory between the program and the recorder; each thread that records holds 16 KiB of it
    /// [default: 64, or 16 for each rank of a job]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..=16384))]
    buffer_size: Option<u32>,
    /// Leave LD_PRELOAD alone; CUDA and NVTX are still recorded, but no samples, waits or ROCTx
    #[arg(long, conflicts_with = "sampling")]
    no_preload: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// Record the parent process, which COMMAND only names
    #[arg(long, hide = true)]
    parent: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    steering: super::steering::Arguments,
    #[command(flatten)]
    functions: super::instrumentation::Arguments,
    #[command(flatten)]
    counting: super::counting::Arguments,
    #[command(flatten)]
    inspection: super::inspection::Arguments,
    #[command(flatten)]
    job: job::Arguments,
}

impl Arguments {
    /// What each run of the program would ask of this machine's GPU.
    pub(super) fn runs(&self) -> Result<Vec<Run>> {
        Ok(super::runs::plan(&self.inspection, &self.counting)?.0)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Api {
    /// The calls that launch, copy, allocate or wait, and RCCL's
    Essential,
    /// Those, and every call of the CUDA or HIP runtime
    Runtime,
    /// Those of the CUDA driver, HSA and HIP's compiler too, at more cost
    All,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Graphs {
    /// Each kernel and copy in a graph
    Nodes,
    /// Each run of a graph as one, at less cost
    Whole,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.parent {
        return with_plan(arguments, None, |plan| match plan.runs {
            [_, _, ..] => bail!("these flags need several runs, and a program cannot run itself again"),
            _ => Ok(lanescope_recorder::record_parent(plan)?),
        })
        .map(|_| ExitCode::SUCCESS);
    }
    if arguments.functions.list_functions {
        return arguments.functions.list(&arguments.command[0]);
    }
    job::warn_if_remote(Path::new(&arguments.command[0]));
    let join = |task| {
        lanescope_recorder::step_behind();
        arguments.job.join(task, arguments.output.as_deref(), arguments.force, &arguments.command)
    };
    let member = arguments.job.task().map(join).transpose().map_err(|error| run_anyway(arguments, error))?;
    let (recording, outcome) = make_as(arguments, member.as_ref())?;

    // The program has run, so its status is ours whatever happens now.
    if !outcome.outran {
        conclude(arguments, member.as_ref(), &recording);
    }
    if let Some(cause) = outcome.skipped {
        tell(format_args!("warning: the program was not run again: {cause}"));
    }
    if let Some(error) = outcome.write_error {
        tell(format_args!("warning: {error}; free some space, or record elsewhere with -o"));
    }
    outcome.ending.pass_on_interrupt();
    Ok(outcome.ending.status().into())
}

/// Whether it has printed the summary.
fn conclude(arguments: &Arguments, member: Option<&Member>, recording: &Path) -> bool {
    let finished = member.map_or(Some(recording), |member| member.publish(arguments.quiet));
    finished.filter(|_| !arguments.quiet).map(print_summary).is_some()
}

fn print_summary(recording: &Path) {
    let summary = match super::report::summarize(recording) {
        Ok(summary) => summary,
        Err(error) => return tell(format_args!("error: {error:#}")),
    };
    let page = text::summary(&summary, &Style::of(stderr(), text::DEFAULT_ROWS));
    let _ = write!(stderr(), "\n{page}\n");
    let path = text::quoted(&recording.to_string_lossy());
    if !summary.instructions.is_empty() || summary.thread_trace.is_some() {
        tell(format_args!("for the kernels' source and instructions: lanescope annotate {path}"));
    }
    if !summary.counters.measured_kernels.is_empty() || summary.counters.streamed.is_some() {
        tell(format_args!("for each kernel's counters: lanescope report {path} --counters"));
    }
    if !summary.standstill.threads.is_empty() {
        tell(format_args!("for where each thread stood: lanescope report {path} --stacks"));
    }
    if !summary.instrumented.is_empty() {
        tell(format_args!(
            "for which functions ran, and which were skipped: lanescope report {path} --coverage"
        ));
    }
    if summary.job.ranks.len() > 1 {
        tell(format_args!("for the path across ranks, and the straggler: lanescope why {path}"));
    }
    tell(format_args!("for the call tree: lanescope report {path} --tree"));
    tell(format_args!("for the timeline and the flame graph: lanescope view {path}"));
}

/// Runs the program, and gives the path of its recording.
pub(super) fn make(arguments: &Arguments) -> Result<(PathBuf, Outcome)> {
    make_as(arguments, None)
}

fn make_as(arguments: &Arguments, member: Option<&Member>) -> Result<(PathBuf, Outcome)> {
    let record = |plan: &Plan| {
        let path = text::quoted(&plan.recording.to_string_lossy());
        match &plan.steering {
            _ if arguments.quiet || plan.task.as_ref().is_some_and(|task| task.number > 0) => {}
            _ if plan.runs.len() > 1 => tell(format_args!("the program will run {} times", plan.runs.len())),
            Steering { starts_paused: true, delay: None, capture: None, .. } => {
                tell(format_args!("paused; to begin: lanescope ctl {path} start"))
            }
            Steering { flight: Some(_), .. } => {
                tell(format_args!("to keep a window: lanescope ctl {path} snapshot"))
            }
            _ => {}
        }
        Ok(lanescope_recorder::record(plan)?)
    };
    with_plan(arguments, member, record).map_err(|error| {
        member.inspect(|member| member.leave());
        run_anyway(arguments, error)
    })
}

/// A job may have queued for hours, and is not to fail for the profiler's lack of room.
fn run_anyway(arguments: &Arguments, error: anyhow::Error) -> anyhow::Error {
    if !error.downcast_ref().is_some_and(lanescope_recorder::Error::is_lack_of_room) {
        return error;
    }
    tell(format_args!("warning: {error:#}; the program runs unrecorded"));
    lanescope_recorder::run_unrecorded(&arguments.command[0], &arguments.command[1..]).into()
}

/// Makes an empty recording for `record` to fill, and gives its path.
fn with_plan<T>(
    arguments: &Arguments,
    member: Option<&Member>,
    record: impl FnOnce(&Plan) -> Result<T>,
) -> Result<(PathBuf, T)> {
    let (program, program_arguments) = arguments.command.split_first().context("no program was given")?;
    let (runs, counters) = super::runs::plan(&arguments.inspection, &arguments.counting)?;
    let steering = arguments.steering.steering(&runs, &arguments.inspection.choice())?;
    let instrumentation = arguments.functions.instrumentation()?;
    let (sampling, _perf_events) = arguments.sampling.choose()?;
    let destination = match (member, &arguments.output) {
        (Some(member), _) => Destination::made(&member.staged),
        (_, Some(path)) => {
            Destination::named(path, arguments.force).map_err(|error| arguments.job.explain(error))?
        }
        (_, None) => Destination::after(Path::new(program))?,
    };
    if steering.flight.is_some() {
        // A server's labels may say what its users asked. Some file systems have no modes.
        for recording in member.map(|member| &member.recording).into_iter().chain([&destination.path]) {
            let _ = fs::set_permissions(recording.join("parts"), fs::Permissions::from_mode(0o700));
        }
    }
    let on_outrun = |recording: &Path| {
        if conclude(arguments, member, recording) {
            tell("the recording is finished, and the program runs on");
        }
    };
    let plan = Plan {
        recording: &destination.path,
        task: member.map(Member::task),
        program,
        arguments: program_arguments,
        agent: AGENT,
        settings: Settings {
            api: match arguments.api {
                Api::Essential => ApiScope::Essential,
                Api::Runtime => ApiScope::Runtime,
                Api::All => ApiScope::All,
            },
            graphs: if arguments.graphs == Graphs::Whole { GraphDetail::Whole } else { GraphDetail::Nodes },
            call_stacks: !arguments.no_launch_stacks,
            waits: !arguments.no_waits,
            runtimes: !arguments.no_runtimes,
            sampling,
            inspection: None,
            obeys_program: arguments.steering.obeys_program(),
        },
        runs: &runs,
        metrics: &counters.metrics,
        warnings: &counters.warnings,
        poll_counters_every: arguments.counting.poll_counters,
        choice: arguments.inspection.choice(),
        keeps_source: !arguments.inspection.no_source,
        cpu_counters: match arguments.cpu_counters.as_deref() {
            Some([]) => Counter::DEFAULT,
            chosen => chosen.unwrap_or_default(),
        },
        buffer_bytes: (arguments.buffer_size.unwrap_or(if member.is_some() { 16 } else { 64 }) as usize)
            << 20,
        preload: !arguments.no_preload,
        steering,
        instrumentation,
        tell: if arguments.quiet { |_| {} } else { |message| tell(message) },
        on_outrun: &on_outrun,
    };
    let outcome = record(&plan).inspect_err(|_| destination.undo())?;
    Ok((destination.path, outcome))
}
