//! Calls, ranges and marks.

use lanescope_model::rows::{Call, Mark, Range, RangeKind, Role, rocprof};
use lanescope_model::{CorrelationId, IdSpace, NameId, TrackId};

use super::{Launch, Made, Sweep};
use crate::rocprof::Domain;
use crate::rocprof::domain::{CUDA_DRIVER, CUDA_RUNTIME};
use crate::rocprof::record::{Detail, Marker, Record};

/// A call or a pushed range that has not ended.
#[derive(Clone, Copy)]
pub(super) struct Open {
    correlation: i64,
    end_ns: i64,
    /// The correlation id of the call to CUDA's runtime that this is, or is inside.
    runtime: Option<i64>,
}

impl<'a> Sweep<'a> {
    pub(super) fn call(&mut self, row: &Call) -> Option<Made<'a>> {
        (row.role != Role::Function).then_some(())?;
        let (name, outer) = (self.run.text(row.name), self.innermost(row.track, row.start_ns));
        let runtime = outer.and_then(|outer| outer.runtime);
        let (domain, word) = Domain::of_call(name, runtime.is_some());
        let (record, is_collected) = self.begin(domain, name, row.track, row.start_ns, row.duration_ns);
        let record = Record {
            category: self.category(row.track, row.domain, word),
            correlation: self.correlation(row.id, row.vendor_id),
            ancestor: outer.map_or(0, |outer| outer.correlation),
            external_id: row.external_id.unwrap_or(0),
            detail: match domain {
                Domain::Scratch => Detail::Memory { agent: None, queue: 0, address: 0, bytes: 0, flags: 0 },
                _ => Detail::Call { starts_work: row.role.starts_work() },
            },
            ..record
        };
        self.enter(&record, runtime.or((word == CUDA_RUNTIME).then_some(record.correlation)));
        // Scripts join a kernel to the runtime's call, and NVIDIA's belong to the driver's call inside that.
        let correlation = runtime.filter(|_| word == CUDA_DRIVER).unwrap_or(record.correlation);
        self.launches.insert(row.id, Launch { tid: record.tid, correlation, is_collected });
        if matches!(row.role, Role::Allocate | Role::Free) {
            self.note_memory_call((Record { correlation, ..record }, is_collected));
        }
        // An imported file has these among its memory operations too, with more.
        (domain != Domain::Scratch || !self.is_own(row.track)).then_some((record, is_collected))
    }

    pub(super) fn range(&mut self, row: &Range) -> Made<'a> {
        let kind = if row.kind != RangeKind::Stacked { Marker::Started } else { Marker::Pushed };
        let (record, is_collected) =
            self.marker(kind, [row.name, row.domain], row.track, row.start_ns, row.duration_ns);
        let (correlation, external_id) =
            (self.correlation(row.id, row.vendor_id), row.external_id.unwrap_or(0));
        let record = Record { correlation, external_id, ..record };
        // Where calls were not traced, AMD's kernels have their range for a launch.
        self.launches.insert(row.id, Launch { tid: record.tid, correlation, is_collected });
        if kind == Marker::Pushed {
            self.enter(&record, None);
        }
        (record, is_collected)
    }

    pub(super) fn mark(&mut self, row: &Mark) -> Option<Made<'a>> {
        let (record, is_collected) =
            self.marker(Marker::Mark, [row.name, row.domain], row.track, row.start_ns, 0);
        if self.run.text(row.domain) == rocprof::CONTROL_DOMAIN && self.run.options.begins_paused.is_some() {
            self.paused.insert(record.process, record.name == rocprof::PAUSE);
            return None;
        }
        Some((Record { correlation: row.vendor_id.0, ..record }, is_collected))
    }

    fn marker(
        &mut self,
        kind: Marker,
        [name, domain]: [NameId; 2],
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
    ) -> Made<'a> {
        let (record, is_collected) =
            self.begin(Domain::Marker, self.run.text(name), track, start_ns, duration_ns);
        let record = Record {
            category: self.category(track, domain, "MARKER_CORE_RANGE_API"),
            ancestor: self.innermost(track, start_ns).map_or(0, |outer| outer.correlation),
            detail: Detail::Marker(kind),
            ..record
        };
        (record, is_collected)
    }

    fn category(&self, track: TrackId, written: NameId, usual: &'static str) -> &'a str {
        if self.is_own(track) && !written.is_none() { self.run.text(written) } else { usual }
    }

    fn correlation(&self, id: CorrelationId, vendor_id: CorrelationId) -> i64 {
        if self.is_own(id) {
            vendor_id.0
        } else {
            id.0 - IdSpace::of_part(IdSpace::part_of(id)).correlation(0).0
        }
    }

    fn innermost(&mut self, track: TrackId, now_ns: i64) -> Option<Open> {
        let open = self.open.get_mut(&track)?;
        while open.pop_if(|last| last.end_ns <= now_ns).is_some() {}
        open.last().copied()
    }

    fn enter(&mut self, record: &Record, runtime: Option<i64>) {
        let open = self.open.entry(record.track).or_default();
        // Those that end first can never be the innermost again.
        while open.pop_if(|last| last.end_ns <= record.end_ns).is_some() {}
        open.push(Open { correlation: record.correlation, end_ns: record.end_ns, runtime });
    }
}
