//! What is open on one thread, and the texts that its stream has defined.

use lanescope_model::rows::{Call, Range};
use lanescope_model::wire::{Hello, Slot, Text};
use lanescope_model::{Batch, CorrelationId, NameId, PathId, TrackId};

use crate::Output;

pub(crate) struct OpenRange {
    /// The low half of its id in the program.
    pub(crate) key: u32,
    /// With no id if it began before the session did; then it is never written.
    pub(crate) row: Range,
}

pub(crate) struct OpenCall {
    pub(crate) key: u32,
    pub(crate) row: Call,
    /// The vendor's id, if the call's work is awaited under it.
    pub(crate) launch: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub(crate) hello: Hello,
    /// Made when the thread first needs one.
    pub(crate) track: TrackId,
    pub(crate) texts: Texts,
    pub(crate) ranges: Vec<OpenRange>,
    pub(crate) calls: Vec<OpenCall>,
    pub(crate) external_id: Option<i64>,
    /// The labels of its open ranges, until they change.
    pub(crate) path: Option<PathId>,
    pub(crate) last_seen_ns: i64,
}

impl Thread {
    pub(crate) fn name(&self) -> &[u8] {
        self.hello.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// PyTorch runs a backward pass on such a thread while the caller waits.
    pub(crate) fn works_for_another(&self) -> bool {
        self.hello.name.starts_with(b"pt_autograd")
    }

    #[inline(always)]
    pub(crate) fn innermost(&self) -> Option<CorrelationId> {
        self.calls.last().map(|call| call.row.id).or_else(|| self.ranges.last().map(|range| range.row.id))
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self, key: u32, now_ns: i64, out: &mut Output) {
        // Each NVTX domain has a stack of its own, so the range may lie below the top.
        let Some(index) = self.ranges.iter().rposition(|range| range.key == key) else { return };
        let row = &self.ranges[index].row;
        if !row.id.is_none() {
            out.batch.push(Range { duration_ns: since(row.start_ns, now_ns), ..*row });
            out.release(row.id, true);
        }
        if index + 1 == self.ranges.len() {
            self.ranges.truncate(index);
        } else {
            self.ranges.remove(index);
        }
        self.path = None;
    }

    /// The rows that would be written if the thread ended now.
    pub(crate) fn open_rows(&self, now_ns: i64, batch: &mut Batch) {
        for OpenRange { row, .. } in self.ranges.iter().filter(|range| !range.row.id.is_none()) {
            batch.push(cut_short(row, now_ns));
        }
        for OpenCall { row, .. } in &self.calls {
            batch.push(Call { duration_ns: since(row.start_ns, now_ns), ..*row });
        }
    }

    /// Gives up on all that is open.
    pub(crate) fn close(&mut self, now_ns: i64, out: &mut Output) {
        self.open_rows(now_ns, &mut out.batch);
        self.calls.drain(..).for_each(|call| out.release(call.row.id, false));
        self.ranges.drain(..).for_each(|range| out.release(range.row.id, false));
        self.path = None;
    }
}

#[inline(always)]
pub(crate) fn since(start_ns: i64, now_ns: i64) -> i64 {
    now_ns.saturating_sub(start_ns).max(0)
}

pub(crate) fn cut_short(range: &Range, now_ns: i64) -> Range {
    Range { duration_ns: since(range.start_ns, now_ns), unfinished: true, ..*range }
}

/// A stream's slots.
#[derive(Default)]
pub(crate) struct Texts {
    names: Vec<NameId>,
    /// The last text, which is interned at its first use, since more parts of it may follow.
    arriving: Option<Text>,
}

impl Texts {
    pub(crate) fn define(&mut self, part: Text, out: &mut Output) {
        match &mut self.arriving {
            Some(text) if part.continues && text.bytes.len() < Text::MAX_BYTES => {
                text.bytes.extend(part.bytes)
            }
            _ => {
                self.intern_arriving(out);
                self.arriving = Some(part);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, slot: Slot, out: &mut Output) -> NameId {
        if self.arriving.is_some() {
            self.intern_arriving(out);
        }
        self.names.get(usize::from(slot.0)).copied().unwrap_or_default()
    }

    #[cold]
    fn intern_arriving(&mut self, out: &mut Output) {
        let Some(Text { slot, bytes, .. }) = self.arriving.take() else { return };
        let index = usize::from(slot.0);
        if self.names.len() <= index {
            self.names.resize(index + 1, NameId::NONE);
        }
        self.names[index] = out.intern(&String::from_utf8_lossy(&bytes));
    }
}
