//! Begins and ends the ranges of one process.

use lanescope_model::NameId;
use lanescope_model::rows::{Range, RangeKind};
use lanescope_model::wire::{self, Label};

use crate::Output;
use crate::process::Process;
use crate::thread::{Thread, cut_short, since};

/// GPU work is attributed to at most this many of its thread's start/stop ranges, the newest.
const MAX_FREE_LABELS: usize = 64;

impl Process {
    #[inline(always)]
    pub(crate) fn begin_range(
        &mut self,
        label: Label,
        id: u64,
        kind: RangeKind,
        start_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) -> Range {
        let (id, parent) = (out.ids.correlation(id), self.parent(thread));
        out.open(id, parent);
        thread.begun = thread.begun.wrapping_add(1);
        Range {
            track: self.track(thread, out),
            start_ns,
            duration_ns: 0,
            name: thread.texts.in_passing(label.name, out),
            domain: thread.texts.get(label.domain, out),
            id,
            parent,
            external_id: thread.external_id,
            kind,
            ..Range::default()
        }
    }

    pub(crate) fn start(&mut self, start: wire::Start, now_ns: i64, thread: &mut Thread, out: &mut Output) {
        let kind = if start.is_task { RangeKind::Task } else { RangeKind::Free };
        let row = self.begin_range(start.label, start.id, kind, now_ns, thread, out);
        self.free_ranges.insert(start.id, row);
        if start.is_task {
            return;
        }
        let labels = self.free_labels.entry(row.track).or_default();
        if labels.len() == MAX_FREE_LABELS {
            labels.remove(0);
        }
        labels.push((start.id, row.name));
        thread.path = None;
    }

    pub(crate) fn stop(&mut self, id: u64, now_ns: i64, thread: &mut Thread, out: &mut Output) {
        let Some(row) = self.free_ranges.remove(&id) else { return };
        out.batch.push(Range { duration_ns: since(row.start_ns, now_ns), ..row });
        out.release(row.id, true);
        self.free_labels.entry(row.track).or_default().retain(|&(open, _)| open != id);
        thread.path = None;
        if thread.track != row.track {
            self.threads.values_mut().for_each(|other| other.path = None);
        }
    }

    pub(crate) fn close_free_ranges(&mut self, now_ns: i64, out: &mut Output) {
        for (_, range) in self.free_ranges.drain() {
            out.batch.push(cut_short(&range, now_ns));
            out.release(range.id, false);
        }
        self.free_labels.clear();
    }

    pub(crate) fn labels(&self, thread: &Thread) -> impl Iterator<Item = NameId> {
        let free = self.free_labels.get(&thread.track).into_iter().flatten().map(|&(_, name)| name);
        free.chain(thread.labels())
    }
}
