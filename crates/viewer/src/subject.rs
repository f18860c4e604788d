//! A recording that is being looked at, with what has been worked out of it.

use std::sync::{Mutex, OnceLock};

use lanescope_analysis::{Launcher, launchers};
use lanescope_store::Recording;
use rustc_hash::FxHashMap;

use crate::answers::{Path, flame, kernel, summary};
use crate::cache::{self, Cache};
use crate::source::Source;
use crate::timeline::{Rows, Series, Timeline};

/// From here on a summary takes seconds: the page opens on the timeline, and what is worked out is cached.
const LARGE_EVENTS: u64 = 2_000_000;

pub(crate) struct Subject {
    pub(crate) source: Source,
    pub(crate) timeline: Timeline,
    pub(crate) rows: Rows,
    pub(crate) series: OnceLock<Series>,
    launchers: OnceLock<FxHashMap<String, Vec<Launcher>>>,
    /// The last that was asked for.
    pub(crate) path: Mutex<Option<Path>>,
    /// An analysis may take hundreds of megabytes, so they take turns.
    pub(crate) turn: Mutex<()>,
    summary: OnceLock<Vec<u8>>,
    flame: OnceLock<Vec<u8>>,
    cache: Option<Cache>,
}

impl Subject {
    pub(crate) fn new(source: Source) -> Self {
        let timeline = Timeline::of(source.recording.clone());
        let rows = Rows::of(&source.recording, &timeline.blocks);
        let (series, launchers, path, turn, summary, flame) = Default::default();
        Self { source, timeline, rows, series, launchers, path, turn, summary, flame, cache: None }
    }

    /// Takes up what an earlier opening has left, before any request.
    pub(crate) fn with_cache(self) -> Self {
        let is_worth_it = self.is_slow_to_read() && self.recording().damage().is_empty();
        let cache = is_worth_it.then(|| Cache::of(&self.source)).flatten();
        let load = |name| cache.as_ref()?.load(name);
        let digests = load("timeline").and_then(|bytes| cache::decode(&bytes));
        for (place, digest) in self.timeline.digests.iter().zip(digests.unwrap_or_default()) {
            place.get_or_init(|| digest);
        }
        let [summary, flame] =
            ["summary", "flame"].map(|name| load(name).map_or_else(OnceLock::new, OnceLock::from));
        Self { cache, summary, flame, ..self }
    }

    pub(crate) fn recording(&self) -> &Recording {
        &self.source.recording
    }

    pub(crate) fn is_large(&self) -> bool {
        self.timeline.event_count() >= LARGE_EVENTS
    }

    /// A large job's summary reads more ranks than are open.
    pub(crate) fn is_slow_to_read(&self) -> bool {
        self.is_large() || self.source.job.is_some()
    }

    pub(crate) fn summary_takes_long(&self) -> bool {
        self.summary.get().is_none() && self.is_slow_to_read()
    }

    pub(crate) fn digest_timeline(&self) {
        let digests = || self.timeline.digests.iter().map(OnceLock::get);
        if digests().any(|digest| digest.is_none()) {
            self.timeline.digest_all();
            self.save("timeline", &cache::encode(digests().flatten()));
        }
    }

    pub(crate) fn series(&self) -> &Series {
        self.series.get_or_init(|| Series::read(self.recording()))
    }

    /// By kernel.
    pub(crate) fn launchers(&self) -> &FxHashMap<String, Vec<Launcher>> {
        self.launchers.get_or_init(|| launchers(self.recording()))
    }

    pub(crate) fn summary(&self) -> &[u8] {
        self.once(&self.summary, "summary", || {
            let report = (self.source.summarize)(self.recording());
            summary::answer(self, &report, &kernel::Listings::of(self, None), summary::MOST_ROWS)
        })
    }

    pub(crate) fn whole_flame(&self) -> &[u8] {
        self.once(&self.flame, "flame", || flame::of_whole(self).answer(flame::MOST_NODES))
    }

    fn once<'a>(
        &self,
        place: &'a OnceLock<Vec<u8>>,
        name: &str,
        answer: impl FnOnce() -> serde_json::Value,
    ) -> &'a [u8] {
        place.get_or_init(|| {
            let _turn = crate::threads::lock(&self.turn);
            let answer = answer();
            let json = answer.to_string().into_bytes();
            // A job's summary has read ranks that are not open here.
            if answer["complete"] != false {
                self.save(name, &json);
            }
            json
        })
    }

    /// A file that was unreadable just now may be readable next time.
    fn save(&self, name: &str, bytes: &[u8]) {
        self.cache
            .as_ref()
            .filter(|_| self.recording().damage().is_empty())
            .inspect(|cache| cache.save(name, bytes));
    }
}
