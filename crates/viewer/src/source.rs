//! What the command opens for the viewer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use lanescope_analysis::Summary;
use lanescope_store::{PartInfo, Recording};

/// Of a [`Job`], these are open at first.
pub const FIRST_RANKS: u32 = 32;

pub struct Source {
    /// As the user gave it.
    pub name: String,
    /// Where it lies, unless it has just been imported.
    pub folder: Option<PathBuf>,
    pub recording: Arc<Recording>,
    /// The same as `report`'s, and so of all ranks.
    pub summarize: Box<dyn Fn(&Recording) -> Summary + Send + Sync>,
    /// Why some kernels have no listing.
    pub warnings: Vec<String>,
    pub job: Option<Job>,
}

/// One with too many ranks to hold at once.
pub struct Job {
    pub ranks: u32,
    pub parts: BTreeMap<u32, PartInfo>,
    pub open_ranks: Box<OpenRanks>,
}

type OpenRanks = dyn Fn(&[u32]) -> Result<Source, String> + Send + Sync;
