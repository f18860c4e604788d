//! Opens what a command was given: a recording as it is, and anything else by importing it.

use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lanescope_import::Plan;
use lanescope_model::rows::Process;
use lanescope_store::Recording;

use crate::scratch::Scratch;
use crate::{progress, text};

pub(crate) struct Opened {
    pub(crate) recording: Arc<Recording>,
    _imported: Option<Scratch>,
}

impl Deref for Opened {
    type Target = Recording;

    fn deref(&self) -> &Recording {
        &self.recording
    }
}

pub(crate) fn open(path: &Path) -> Result<Opened> {
    if lanescope_store::has_parts(path) {
        return open_parts(path, None);
    }
    let (scratch, imported) = import(&[path.into()], &std::env::temp_dir())?;
    Ok(Opened { recording: Recording::open(&imported)?.into(), _imported: Some(scratch) })
}

pub(crate) fn open_parts(path: &Path, numbers: Option<&[u32]>) -> Result<Opened> {
    let mut recording = Recording::open_parts(path, numbers)?;
    lanescope_analysis::align_clocks(&mut recording);
    Ok(Opened { recording: recording.into(), _imported: None })
}

/// The parts of the recorder that followed a rank.
pub(crate) fn open_rank(path: &Path, rank: u32) -> Result<Opened> {
    let parts = lanescope_store::describe_parts(path);
    let Some(tasks) = parts.values().find_map(|part| part.task.as_ref()).map(|task| task.of.max(1)) else {
        bail!(
            "{} is not the recording of a job with a recorder for each rank; --pid and `sql` can tell its ranks apart",
            path.display()
        );
    };
    // Where each recorder has several ranks, only their tables say which.
    for task in [rank].into_iter().chain(0..tasks).filter(|task| parts.contains_key(task)) {
        let opened = open_parts(
            path,
            Some(&Vec::from_iter(parts.keys().copied().filter(|number| number % tasks == task))),
        )?;
        let size = opened.catalog().all().filter_map(|process: Process| process.ranks).max();
        if opened
            .catalog()
            .all()
            .any(|process: Process| (process.rank, process.ranks) == (Some(rank.into()), size))
        {
            return Ok(opened);
        } else if size == Some(tasks.into()) {
            break;
        }
    }
    bail!("{} has no rank {rank}; `report` lists those that are missing", path.display())
}

/// Makes a recording in a scratch folder under `parent`, and gives its path.
pub(crate) fn import(paths: &[PathBuf], parent: &Path) -> Result<(Scratch, PathBuf)> {
    let plan = Plan::of(paths)?;
    let scratch = Scratch::within(parent).with_context(|| {
        format!("cannot write in {}; choose another place with TMPDIR or `import -o`", parent.display())
    })?;
    let recording = scratch.path().join("recording");
    progress::while_reading(|| plan.progress(), || plan.write(&recording))?;
    Ok((scratch, recording))
}

/// What `--from` and `--to` choose of a recording that lasts for `span`.
pub(crate) fn window(
    path: &Path,
    span: Range<i64>,
    from: Option<Duration>,
    to: Option<Duration>,
) -> Result<Option<Range<i64>>> {
    let at = |time: Duration| span.start.saturating_add(time.as_nanos().try_into().unwrap_or(i64::MAX));
    let window = match (from, to) {
        (None, None) => return Ok(None),
        (from, to) => from.map_or(span.start, at)..to.map_or(i64::MAX, at),
    };
    if window.start > span.end {
        let length = text::duration(span.end.saturating_sub(span.start));
        bail!("{} lasts only {length}; give an earlier --from", path.display());
    }
    if window.is_empty() {
        bail!("the time window is empty; --to must be later than --from");
    }
    Ok(Some(window))
}
