//! Runs the program under a recorder of its own, for a profile or for trials.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, LazyLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lanescope_causal::{BoardFile, Speedup, Trial};
use lanescope_model::experiment::{self, Site};
use lanescope_store::Recording;
use regex_lite::Regex;
use tempfile::TempDir;

use crate::scratch::is_ignored;

/// The program's stacks and waits are not needed, and naming them would take a core.
const FLAGS: [&str; 7] =
    ["record", "--quiet", "--force", "--alone", "--rate=1000", "--no-waits", "--no-launch-stacks"];
const PAUSE: Duration = Duration::from_millis(2);
/// A trial by progress lasts this long and has this many visits, at least.
const LEAST_TIME: Duration = Duration::from_millis(300);
const LEAST_VISITS: u64 = 8;
/// The first visits of a run, and of a trial, are not yet as the rest will be.
const WARM_UP_VISITS: u64 = 3;
const SETTLING_VISITS: u64 = 2;
/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

/// Set by a signal that asks the command to end. The trials so far are still worth printing.
static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let (flag, signals) = (Arc::<AtomicBool>::default(), [libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
    signals
        .into_iter()
        .filter(|&it| !is_ignored(it))
        .for_each(|it| _ = signal_hook::flag::register(it, flag.clone()));
    flag
});

fn rest() -> Result<()> {
    sleep(PAUSE);
    ensure!(!IS_INTERRUPTED.load(Relaxed), "it was interrupted");
    Ok(())
}

pub(super) struct Runner<'a> {
    command: &'a [OsString],
    progress: Option<&'a Regex>,
    /// A run that goes on from one trial to the next. It comes first, so that it ends before its folder does.
    live: Option<Run>,
    scratch: TempDir,
    runs: usize,
}

struct Run {
    recorder: Child,
    board: BoardFile,
}

impl Run {
    fn has_ended(&mut self) -> bool {
        !matches!(self.recorder.try_wait(), Ok(None))
    }

    /// The count of visits and the time of the last, once there are `least`. `None` if the program ends first.
    fn await_visits(&mut self, least: u64) -> Result<Option<(u64, i64)>> {
        let (read, began) = (
            |run: &Self| (run.board.visits.load(Acquire), run.board.visited_ns.load(Relaxed)),
            Instant::now(),
        );
        loop {
            let seen = read(self);
            if seen.0 >= least && seen == read(self) {
                return Ok(Some(seen));
            } else if self.has_ended() {
                return Ok(None);
            }
            ensure!(
                began.elapsed() < LONGEST_SILENCE,
                "the range of --progress hardly began in ten minutes; check its pattern"
            );
            if seen.0 < least {
                rest()?;
            }
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.has_ended() {
            // SAFETY: it is our child, and has not been reaped. It passes the signal on to the program.
            unsafe { libc::kill(self.recorder.id() as i32, libc::SIGTERM) };
        }
        let (began, pid) = (Instant::now(), self.recorder.id());
        while !self.has_ended() {
            if began.elapsed() > GRACE {
                let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
                for child in
                    children.unwrap_or(pid.to_string()).split_whitespace().filter_map(|it| it.parse().ok())
                {
                    // SAFETY: it takes plain numbers. The recorder outlives its program, and finishes the recording.
                    unsafe { libc::kill(child, libc::SIGKILL) };
                }
            }
            sleep(5 * PAUSE);
        }
    }
}

impl<'a> Runner<'a> {
    pub(super) fn new(command: &'a [OsString], progress: Option<&'a Regex>) -> Result<Self> {
        LazyLock::force(&IS_INTERRUPTED);
        let folder = std::path::absolute(std::env::temp_dir())?;
        let scratch = tempfile::Builder::new()
            .prefix("lanescope-causal-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(&folder)
            .with_context(|| format!("cannot write in {}; set TMPDIR", folder.display()))?;
        Ok(Self { command, progress, live: None, scratch, runs: 0 })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// With no sites it is a plain profile.
    fn start(&mut self, sites: Option<&[Site]>, speedup: Option<Speedup>) -> Result<Run> {
        let board = BoardFile::create(&self.path("board"), sites.unwrap_or_default())
            .context("cannot write in TMPDIR")?;
        speedup.inspect(|it| board.speed_up(it.target as u8, it.percent));
        let mut command = Command::new("/proc/self/exe");
        command
            .args(FLAGS)
            .arg("--output")
            .arg(self.path("run"))
            .arg("--")
            .args(self.command)
            .stdin(Stdio::null());
        if sites.is_some() {
            command
                .env(experiment::VARIABLE, self.path("board"))
                .stdout(Stdio::null())
                .stderr(File::create(self.path("errors"))?);
            command.envs(self.progress.map(|pattern| (experiment::PROGRESS_VARIABLE, pattern.as_str())));
        } else {
            command.stdout(std::io::stderr());
        }
        // SAFETY: the call is safe after a fork. A server must not outlive us.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
                Ok(())
            })
        };
        self.runs += 1;
        Ok(Run { recorder: command.spawn().context("cannot start a recorder")?, board })
    }

    fn check(&self, status: ExitStatus) -> Result<()> {
        rest()?;
        let errors = fs::read(self.path("errors")).unwrap_or_default();
        let last_words =
            String::from_utf8_lossy(&errors).lines().last().map(|line| format!(", after {line:?}"));
        ensure!(
            status.success(),
            "run {} of the program ended with {status}{}; it must succeed each time that it is run",
            self.runs,
            last_words.unwrap_or_default()
        );
        Ok(())
    }

    /// With a progress range, a program that goes on is ended: after a part of `max_time`, or all of it if no range matches.
    pub(super) fn profile(&mut self, max_time: Duration) -> Result<Recording> {
        let enough = max_time / 8;
        let (mut run, began) = (self.start(None, None)?, Instant::now());
        let mut next_look = enough;
        while !run.has_ended() {
            rest()?;
            if self.progress.is_some() && began.elapsed() > next_look {
                next_look += enough;
                // Its start says little about its steady work.
                if self.visited_for().is_some_and(|ns| ns >= enough.as_nanos() as i64 / 2)
                    || began.elapsed() > max_time
                {
                    break;
                }
            }
        }
        run.recorder.try_wait()?.map(|status| self.check(status)).transpose()?;
        drop(run);
        if let Some(pattern) = self.progress.filter(|_| self.visited_for().is_none()) {
            bail!(
                "no range of the program matches --progress {pattern} within --max-time; check it, or mark each unit of its work with NVTX, ROCTx or lanescope's own ranges"
            );
        }
        Ok(Recording::open(&self.path("run"))?)
    }

    /// For how much of the last recording the progress range has been coming.
    fn visited_for(&self) -> Option<i64> {
        let (recording, pattern) = (Recording::open(&self.path("run")).ok()?, self.progress?);
        Some(recording.span_ns().end - lanescope_causal::first_visit_ns(&recording, pattern)?)
    }

    pub(super) fn trial(&mut self, sites: &[Site], speedup: Option<Speedup>) -> Result<Trial> {
        if self.progress.is_none() {
            let mut run = self.start(Some(sites), speedup)?;
            while !run.has_ended() {
                (0..5).try_for_each(|_| rest())?;
            }
            self.check(run.recorder.wait()?)?;
            let ns = Recording::open(&self.path("run"))?.duration_ns() - run.board.delay_ns.load(Relaxed);
            return Ok(Trial { speedup, ns, units: 1, samples: run.board.samples.load(Relaxed) });
        }
        loop {
            let (is_fresh, known) = (self.live.is_none(), self.live.take());
            let mut run = known.map_or_else(|| self.start(Some(sites), None), Ok)?;
            let trial = by_progress(&mut run, speedup)?;
            match run.recorder.try_wait()? {
                Some(status) => self.check(status)?,
                None => self.live = Some(run),
            }
            match trial {
                Some(trial) => return Ok(trial),
                None if is_fresh => {
                    let least = WARM_UP_VISITS + LEAST_VISITS;
                    bail!(
                        "the range of --progress begins fewer than {least} times in a run; give it more work, or leave --progress out"
                    )
                }
                None => {}
            }
        }
    }

    /// Gives how many runs there were.
    pub(super) fn finish(self) -> usize {
        self.runs
    }
}

/// `None` if the program ends before it has enough visits.
fn by_progress(run: &mut Run, speedup: Option<Speedup>) -> Result<Option<Trial>> {
    let Speedup { target, percent } = speedup.unwrap_or(Speedup { target: 0, percent: 0 });
    run.board.speed_up(target as u8, percent);
    let settled = WARM_UP_VISITS.max(run.board.visits.load(Relaxed) + SETTLING_VISITS);
    let Some(first) = run.await_visits(settled)? else { return Ok(None) };
    let (began, samples) = (Instant::now(), run.board.samples.load(Relaxed));
    while began.elapsed() < LEAST_TIME && !run.has_ended() {
        sleep(5 * PAUSE);
    }
    Ok(run.await_visits(first.0 + LEAST_VISITS)?.map(|last| Trial {
        speedup,
        ns: last.1 - first.1,
        units: last.0 - first.0,
        samples: run.board.samples.load(Relaxed) - samples,
    }))
}
