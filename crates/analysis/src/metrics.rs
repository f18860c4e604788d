//! Quantities that were read from outside the program, over time.

use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_model::rows::{Gpu, Metric, Process, Track, TrackKind, Unit};
use lanescope_model::{Catalog, Real, TrackId};
use lanescope_store::{Order, Query, Recording};
use serde::{Deserialize, Serialize, Serializer};

use crate::Selection;

/// A rate or a load describes about this long before its row.
const POLL_NS: i64 = 100_000_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct MetricSummary {
    pub name: String,
    /// `host`, `pid N` or `GPU N`.
    pub subject: String,
    pub unit: String,
    /// Weighted by time.
    pub mean: f64,
    #[serde(serialize_with = "whole_if_possible")]
    pub min: f64,
    #[serde(serialize_with = "whole_if_possible")]
    pub max: f64,
    pub gpu_uuid: Option<String>,
}

fn whole_if_possible<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if *value as i64 as f64 == *value {
        serializer.serialize_i64(*value as i64)
    } else {
        serializer.serialize_f64(*value)
    }
}

/// A value, and the time for which it holds.
pub struct MetricStep {
    pub track: TrackId,
    pub span: Range<i64>,
    pub value: f64,
}

/// The steps in the selection, cut to its window. Those of one track come in order.
pub fn metric_steps(recording: &Recording, selection: &Selection) -> impl Iterator<Item = MetricStep> {
    let (catalog, whole) = (recording.catalog(), recording.span_ns());
    // A value that holds in the window may have been read at any time before it.
    let query = Query { window: None, ..selection.query(catalog) };
    let mut rows = recording.ordered::<Metric>(&query, Order::Forwards).fuse();
    let mut open = BTreeMap::<TrackId, MetricStep>::new();
    let steps = std::iter::from_fn(move || {
        for row in rows.by_ref() {
            let track = catalog.get::<Track>(row.track).unwrap_or_default();
            let process = catalog.get::<Process>(track.process);
            let lag_ns = if matches!(track.unit, Unit::Percent | Unit::BytesPerSecond) { POLL_NS } else { 0 };
            let first_ns = process.map_or(whole.start, |process| process.start_ns).min(row.start_ns);
            let start = row.start_ns.saturating_sub(lag_ns).max(first_ns);
            let end = process.and_then(|process| process.end_ns).unwrap_or(whole.end).max(start);
            let step = MetricStep {
                track: row.track,
                span: start..end,
                value: row.exact.map_or(row.value as f64, Real::get),
            };
            if let Some(last) = open.insert(row.track, step) {
                return Some(MetricStep { span: last.span.start..start, ..last });
            }
        }
        open.pop_first().map(|(_, step)| step)
    });
    steps.filter_map(|step| {
        let span = selection.clip(step.span.clone());
        (selection.window.is_none() || !span.is_empty()).then_some(MetricStep { span, ..step })
    })
}

pub fn metric_subject(track: &Track, catalog: &Catalog) -> String {
    match (catalog.get::<Gpu>(track.gpu), catalog.get::<Process>(track.process)) {
        (Some(gpu), _) => format!("GPU {}", gpu.ordinal),
        (None, Some(process)) => format!("pid {}", process.pid),
        (None, None) => "host".into(),
    }
}

/// For a timeline, where the track stands under its process or host.
pub fn track_label(track: &Track, catalog: &Catalog) -> String {
    let (name, gpu) = (catalog.name(track.name), catalog.get::<Gpu>(track.gpu).map(|gpu| gpu.ordinal));
    match (track.kind, gpu) {
        (TrackKind::Thread, _) => {
            format!("{} {}", if name.is_empty() { "thread" } else { name }, track.number)
        }
        (TrackKind::Stream, _) if track.number < 0 => format!("GPU {}", gpu.unwrap_or(0)),
        (TrackKind::Stream, _) => format!("GPU {} stream {}", gpu.unwrap_or(0), track.number),
        (TrackKind::Memory, Some(gpu)) => format!("GPU {gpu} memory"),
        (TrackKind::Memory, None) if name.is_empty() => "pinned host memory".into(),
        (TrackKind::Metric, Some(gpu)) => format!("GPU {gpu} {name}"),
        _ => name.into(),
    }
}

pub fn unit_symbol(unit: Unit) -> &'static str {
    match unit {
        Unit::Plain => "",
        Unit::Bytes => "B",
        Unit::BytesPerSecond => "B/s",
        Unit::Percent => "%",
        Unit::Megahertz => "MHz",
        Unit::Milliwatts => "mW",
        Unit::Celsius => "°C",
    }
}

pub(crate) fn summarize(recording: &Recording) -> Vec<MetricSummary> {
    struct Tally {
        area: f64,
        ns: f64,
        min: f64,
        max: f64,
    }
    let (catalog, mut tallies) = (recording.catalog(), BTreeMap::new());
    for MetricStep { track, span, value } in metric_steps(recording, &Selection::default()) {
        let tally = tallies.entry(track).or_insert(Tally { area: 0.0, ns: 0.0, min: value, max: value });
        // A lone reading at the very end is still the mean.
        let ns = span.end.saturating_sub(span.start).max(1) as f64;
        (tally.area, tally.ns) = (tally.area + value * ns, tally.ns + ns);
        (tally.min, tally.max) = (tally.min.min(value), tally.max.max(value));
    }
    let summarize = |(track, Tally { area, ns, min, max })| {
        let track = catalog.get::<Track>(track).unwrap_or_default();
        MetricSummary {
            name: catalog.name(track.name).into(),
            subject: metric_subject(&track, catalog),
            unit: unit_symbol(track.unit).into(),
            mean: area / ns,
            min,
            max,
            gpu_uuid: catalog.get::<Gpu>(track.gpu).map(|gpu| catalog.name(gpu.uuid).into()),
        }
    };
    tallies.into_iter().map(summarize).collect()
}
