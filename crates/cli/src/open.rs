//! Opens what a command was given: a recording as it is, and anything else by importing it.

use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lanescope_import::Plan;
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
        return Ok(Opened { recording: Recording::open(path)?.into(), _imported: None });
    }
    let (scratch, imported) = import(&[path.into()], &std::env::temp_dir())?;
    Ok(Opened { recording: Recording::open(&imported)?.into(), _imported: Some(scratch) })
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
