//! What can go wrong with a recording as a whole. Damage to a piece of one is a [`crate::Damage`].

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: std::io::Error },
    #[error("{0} does not exist; check the path, or make a recording with `lanescope record`")]
    NotFound(PathBuf),
    #[error("{0} already exists")]
    Exists(PathBuf),
    #[error(
        "{0} is not a recording; give the folder that `lanescope record` made, which holds manifest.json"
    )]
    NotARecording(PathBuf),
    #[error(
        "{path} has format version {found}, and this lanescope reads up to {}; upgrade lanescope",
        crate::FORMAT_VERSION
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error(
        "{0} holds no recorded data: its folder `parts` is missing or empty; copy the whole recording again"
    )]
    NoParts(PathBuf),
}

impl Error {
    pub fn io_cause(&self) -> Option<&std::io::Error> {
        if let Self::Io { cause, .. } = self { Some(cause) } else { None }
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}
