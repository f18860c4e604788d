//! `record` as one rank of a job, and `lanescope collect`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use lanescope_store::{Error, Task, describe_parts, is_being_written};

use super::destination::{names_after, taken};
use crate::{tell, text};

/// A larger job's summary would keep its whole allocation waiting.
const MOST_SUMMARIZED: u32 = 256;
/// Their ranks are never their children.
const REMOTE_LAUNCHERS: [&str; 4] = ["srun", "aprun", "jsrun", "ibrun"];

#[derive(clap::Args)]
#[command(next_help_heading = "Under mpirun or srun")]
#[group(id = "job")]
pub(super) struct Arguments {
    /// Where each rank writes while it runs [default: TMPDIR, or /tmp]
    #[arg(long, value_name = "FOLDER")]
    stage: Option<PathBuf>,
    /// Give this rank a recording of its own
    #[arg(long, conflicts_with = "stage")]
    alone: bool,
}

/// This recorder's place in a recording that it shares.
pub(super) struct Member {
    pub(super) recording: PathBuf,
    task: Task,
    pub(super) staged: PathBuf,
}

impl Arguments {
    pub(super) fn task(&self) -> Option<Task> {
        lanescope_recorder::task().filter(|_| !self.alone)
    }

    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if self.alone && lanescope_recorder::task().is_some() {
            error.context("with --alone, each rank needs its own -o")
        } else {
            error
        }
    }

    pub(super) fn join(
        &self,
        task: Task,
        output: Option<&Path>,
        force: bool,
        command: &[OsString],
    ) -> Result<Member> {
        let folder = std::path::absolute(self.stage.clone().unwrap_or_else(std::env::temp_dir))?;
        let staged =
            tempfile::Builder::new().prefix(&format!("lanescope-rank-{}-", task.number)).tempdir_in(&folder);
        let staged = staged.with_context(|| {
            format!("cannot write in {}; choose another place with --stage", folder.display())
        })?;
        lanescope_store::create(staged.path()).map_err(lanescope_recorder::Error::from)?;
        let task = Task { staged: Some(staged.path().into()), ..task };
        let info =
            lanescope_recorder::part_info(command.iter().map(|word| word.to_string_lossy().into()).collect());
        let mut paths = names_after(Path::new(&command[0]));
        while let Some(recording) = output.map(Into::into).or_else(|| paths.next()) {
            match task.join(&recording, info.clone(), force) {
                Ok(()) => return Ok(Member { recording, task, staged: staged.keep() }),
                Err(Error::Exists(_)) if output.is_none() => {}
                Err(Error::Exists(_)) => return Err(taken(&recording)),
                Err(error) => {
                    let error = lanescope_recorder::Error::from(error);
                    return Err(error).context("cannot make the recording; choose a writable place with -o");
                }
            }
        }
        bail!("every name for a recording is taken; choose one with -o")
    }
}

impl Member {
    /// As its own parts describe it.
    pub(super) fn task(&self) -> Task {
        Task { staged: None, ..self.task.clone() }
    }

    pub(super) fn leave(&self) {
        self.task.leave(&self.recording);
    }

    /// Gives the recording if this rank is the one to print its summary.
    pub(super) fn publish(&self, is_quiet: bool) -> Option<&Path> {
        let (path, Task { number, of, .. }) =
            (text::quoted(&self.recording.to_string_lossy()), self.task.clone());
        if let Err(error) = self.task.publish(&self.recording) {
            let staged = self.staged.display();
            tell(format_args!(
                "warning: {error}; rank {number} is left in {staged}, for `lanescope collect {path}`"
            ));
            return None;
        }
        (!is_quiet && self.task.is_last(&self.recording)).then_some(())?;
        if of > MOST_SUMMARIZED {
            tell(format_args!("{of} ranks are recorded; for the summary: lanescope report {path}"));
        }
        (of <= MOST_SUMMARIZED).then_some(&self.recording)
    }
}

/// It is said before the job runs, which may take hours.
pub(super) fn warn_if_remote(program: &Path) {
    if let Some(name) =
        program.file_name().and_then(|name| name.to_str()).filter(|name| REMOTE_LAUNCHERS.contains(name))
    {
        tell(format_args!(
            "warning: the ranks that {name} starts will not be recorded; run `{name} … lanescope record -- PROGRAM`"
        ));
    }
}

#[derive(clap::Args)]
pub(crate) struct Collect {
    /// The job's recording
    path: PathBuf,
}

pub(crate) fn collect(Collect { path }: &Collect) -> Result<ExitCode> {
    if !lanescope_store::is_recording(path) {
        return Err(if path.exists() {
            Error::NotARecording(path.clone())
        } else {
            Error::NotFound(path.clone())
        }
        .into());
    }
    let (mut collected, mut left) = (0, 0);
    for task in describe_parts(path).into_values().filter_map(|part| part.task) {
        match task.staged.as_deref().map(|staged| staged.exists() && !is_being_written(staged)) {
            Some(true) => collected += task.publish(path).map(|()| 1)?,
            Some(false) => left += 1,
            None => {}
        }
    }
    tell(format_args!("ranks collected here: {collected}; still running, or on other hosts: {left}"));
    Ok(ExitCode::SUCCESS)
}
