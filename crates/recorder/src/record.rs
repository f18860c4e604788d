//! One run of a program, from the channel's creation to the finished part.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use lanescope_channel::clock;
use lanescope_collate::{Collator, Matcher};
use lanescope_model::instrumentation::FunctionChoice;
use lanescope_model::rows::NoticeKind;
use lanescope_model::{Choice, Counting, Inspection, Settings, amd};
use lanescope_store::Task;
use lanescope_system::Counter;

use crate::pass::{Pass, while_reserving};
use crate::planner::{Instrumentation, Planner};
use crate::program::{Ending, Program};
use crate::signals::{self, Blocked};
use crate::sink::Sink;
use crate::steering::Helm;
use crate::{AgentFile, Steering, environment, front};

/// The pause between polls is shortened after one that brought this much.
const BUSY_BYTES: usize = 256 << 10;
const BUSY_PAUSE: Duration = Duration::from_micros(200);
const IDLE_PAUSE: Duration = Duration::from_millis(4);
/// Where every core is busy, each waking holds up a thread, and all those that wait for it.
const QUIET_PAUSE: Duration = Duration::from_millis(16);
const QUIET_AFTER: Duration = Duration::from_millis(500);
const LOOK_FOR_DEATHS_EVERY: Duration = Duration::from_millis(50);
const STRAGGLER_GRACE: Duration = Duration::from_millis(200);
/// Waiting for room distorts the timings, so more than this is declared.
const NOTABLE_WAIT: Duration = Duration::from_millis(1);
/// What one run of the program asks of the GPU's profiling hardware, which can do one of these at a time.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub inspection: Option<Inspection>,
    pub amd_sampler: amd::PcSampler,
    pub counting: Option<Counting>,
}

impl Run {
    /// Whether all that it collects belongs to a launch or a time.
    pub fn can_pause(&self, choice: &Choice) -> bool {
        match self.inspection {
            Some(Inspection::PcSamples { is_exact, .. }) => is_exact,
            Some(Inspection::Lanes) => choice.is_by_launch(),
            _ => true,
        }
    }
}

pub struct Plan<'a> {
    /// A recording that exists, to which this run adds a part.
    pub recording: &'a Path,
    pub task: Option<Task>,
    pub program: &'a OsString,
    pub arguments: &'a [OsString],
    pub agent: &'a [u8],
    pub settings: Settings,
    /// The first has `settings`. Of the others, only the GPU's samples and counts are kept.
    pub runs: &'a [Run],
    /// The user's own, each as `NAME=EXPRESSION`.
    pub metrics: &'a [String],
    /// For the recording to keep.
    pub warnings: &'a [String],
    pub poll_counters_every: Option<Duration>,
    pub choice: Choice,
    pub keeps_source: bool,
    pub buffer_bytes: usize,
    pub preload: bool,
    pub cpu_counters: &'a [Counter],
    pub steering: Steering,
    pub instrumentation: Option<Instrumentation>,
    /// Tells the user something while the program runs.
    pub tell: fn(&str),
    /// Called with the recording if it is finished while the program runs on.
    pub on_outrun: &'a dyn Fn(&Path),
}

pub struct Outcome {
    pub ending: Ending,
    pub loaded_agent: bool,
    /// The first failure to write. What had been written before it is still readable.
    pub write_error: Option<lanescope_store::Error>,
    /// Why a further run was not made.
    pub skipped: Option<String>,
    /// [`Plan::on_outrun`] was called.
    pub outran: bool,
}

/// The program has not been run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {0:?}: {1}; check the name, and that the file is executable")]
    Start(OsString, io::Error),
    #[error(
        "cannot reserve shared memory: {0}; lanescope needs /proc, and `ulimit -f` and free memory above the buffer's size"
    )]
    Channel(io::Error),
    #[error(
        "found nowhere to put the library that lanescope injects: {0}; set TMPDIR to a writable folder that lets code run"
    )]
    Agent(io::Error),
    #[error("cannot open the socket by which --instrument reaches the program: {0}; raise `ulimit -n`")]
    Planner(io::Error),
    #[error(transparent)]
    Store(#[from] lanescope_store::Error),
}

impl Error {
    /// A full disk, a quota or `ulimit -f`: no fault of the command line.
    pub fn is_lack_of_room(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let cause = match self {
            Self::Start(..) | Self::Planner(_) => None,
            Self::Channel(cause) | Self::Agent(cause) => Some(cause),
            Self::Store(error) => error.io_cause(),
        };
        cause.is_some_and(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }
}

/// Replaces this process with the program, unrecorded. It returns only if that fails.
pub fn run_unrecorded(program: &OsString, arguments: &[OsString]) -> Error {
    let mut command = Command::new(program);
    signals::undo_all_in(front::put_in_place(&mut command).args(arguments));
    Error::Start(program.clone(), command.exec())
}

/// Runs the program to its end. The process must have no other thread, and its `main` must begin with
/// [`crate::serve_if_helper`].
pub fn record(plan: &Plan) -> Result<Outcome, Error> {
    let blocked = Blocked::begin();
    let agent = AgentFile::install(plan.agent).map_err(Error::Agent)?;
    let mut matcher = Matcher::default();
    let mut outcome = record_pass(plan, 0, &mut matcher, &agent, &blocked)?;
    for pass in 1..plan.runs.len() as u32 {
        let next = match outcome.ending.status() {
            0 => record_pass(plan, pass, &mut matcher, &agent, &blocked).map_err(|error| error.to_string()),
            _ => Err("it failed".into()),
        };
        match next {
            Ok(next) => outcome = Outcome { write_error: outcome.write_error.or(next.write_error), ..next },
            Err(cause) => return Ok(Outcome { skipped: Some(cause), ..outcome }),
        }
    }
    Ok(outcome)
}

fn record_pass(
    plan: &Plan,
    number: u32,
    matcher: &mut Matcher,
    agent: &AgentFile,
    blocked: &Blocked,
) -> Result<Outcome, Error> {
    let mut pass = Pass::begin(plan, number, false, matcher)?;
    let mut command = Command::new(plan.program);
    for (name, value) in pass.variables(plan) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let planner =
        plan.instrumentation.as_ref().filter(|_| number == 0).map(|asked| Ok((Planner::open()?, asked)));
    let planner = planner.transpose().map_err(Error::Planner)?;
    match &planner {
        Some((planner, asked)) => command.env(FunctionChoice::VARIABLE, planner.variable(asked)),
        None => command.env_remove(FunctionChoice::VARIABLE),
    };
    for warning in environment::inject(
        command.args(plan.arguments),
        &agent.path,
        &pass.address,
        plan.preload,
        plan.settings.runtimes,
    ) {
        pass.collator.output.note(NoticeKind::Warning, &warning, 1);
    }
    let mut program =
        Program::start(command, blocked).map_err(|error| Error::Start(plan.program.clone(), error))?;
    let path = plan.program.to_string_lossy();
    pass.collator.announce(program.pid, &pass.command_line, plan.preload.then_some(&path), program.start_ns);
    let (channel, can_pause) = (pass.channel.clone(), pass.run.can_pause(&plan.choice));
    let (mut collator, mut sink) = pass.into_sink(plan);

    let mut helm = Helm::new(plan, program.pid.number, can_pause, &mut collator);
    let mut work = |functions| {
        collator.output.functions = functions;
        while_reserving(&channel, || follow(&mut program, &mut helm, &mut collator, &mut sink))
    };
    let ending = match planner {
        Some((planner, asked)) => {
            let (ending, warnings) = planner.while_answering(asked, work);
            warnings.iter().for_each(|warning| collator.output.note(NoticeKind::Warning, warning, 1));
            ending
        }
        None => work(Default::default()),
    };
    helm.finish(&mut collator, &mut sink);
    let loaded_agent = collator.has_heard_from(program.pid);
    if let Some(ending) = ending {
        collator.reap(program.pid, ending.reaping);
        note_survivors(&program, &mut collator);
    }
    note_waiting(&mut collator);
    let write_error =
        sink.finish(&mut collator, ending.map_or_else(clock::host_ns, |ending| ending.reaping.at_ns));
    *matcher = std::mem::take(&mut collator.output.matcher);
    drop(collator);
    channel.finish();
    let outran = ending.is_none() && plan.runs.len() <= 1;
    if outran {
        (plan.on_outrun)(plan.recording);
    }
    let ending = ending.unwrap_or_else(|| program.wait_for_end());
    Ok(Outcome { ending, loaded_agent, write_error, skipped: None, outran })
}

/// Drains the channel until the program has ended and all that it wrote has been read, or the recording is over.
fn follow(
    program: &mut Program,
    helm: &mut Helm,
    collator: &mut Collator,
    sink: &mut Sink,
) -> Option<Ending> {
    let (mut pause, mut last_look, mut last_busy) = (IDLE_PAUSE, Instant::now(), Instant::now());
    loop {
        let ending = program.wait(pause);
        if ending.is_some() {
            // Learn of the last processes, so that they too can be found dead.
            sink.drain(collator);
        }
        let bytes = if ending.is_some() || last_look.elapsed() >= LOOK_FOR_DEATHS_EVERY {
            last_look = Instant::now();
            drain_and_bury(program, collator, sink)
        } else {
            sink.drain(collator)
        };
        pause = if bytes >= BUSY_BYTES {
            last_busy = Instant::now();
            BUSY_PAUSE
        } else if last_busy.elapsed() >= QUIET_AFTER && !helm.keeps_time() {
            QUIET_PAUSE
        } else {
            (pause * 2).min(IDLE_PAUSE)
        };
        if ending.is_some() {
            await_stragglers(program, collator, sink);
            return ending;
        }
        helm.steer(collator, sink).then_some(())?;
    }
}

/// Helpers such as Python's resource tracker end when they notice that the program has.
fn await_stragglers(program: &Program, collator: &mut Collator, sink: &mut Sink) {
    let began = Instant::now();
    while collator.survivors(program.pid).next().is_some() && began.elapsed() < STRAGGLER_GRACE {
        std::thread::sleep(IDLE_PAUSE);
        drain_and_bury(program, collator, sink);
    }
}

/// A process is ended only after a drain that began when it was already dead.
fn drain_and_bury(program: &Program, collator: &mut Collator, sink: &mut Sink) -> usize {
    let dead: Vec<_> = collator.running().filter(|&pid| program.is_gone(pid)).collect();
    let bytes = sink.drain(collator);
    dead.into_iter().for_each(|pid| sink.bury(pid, collator));
    bytes
}

fn note_survivors(program: &Program, collator: &mut Collator) {
    let survivors: Vec<_> = collator.survivors(program.pid).collect();
    if let Some(pid) = survivors.iter().map(|pid| pid.number).min() {
        let count = survivors.len();
        let warning = format!(
            "the recording ends with the program, but {count} of its processes ran on, such as pid {pid}"
        );
        collator.output.note(NoticeKind::Warning, &warning, 1);
    }
}

fn note_waiting(collator: &mut Collator) {
    let waited = collator.channel().waited();
    if waited > NOTABLE_WAIT {
        let warning = format!(
            "the program waited {waited:.0?} for room in the buffer, which its timings include; a larger buffer helps"
        );
        collator.output.note(NoticeKind::Warning, &warning, 1);
    }
}
