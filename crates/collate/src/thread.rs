//! What is open on one thread.

use lanescope_model::rows::{Call, FrameKind, Range};
use lanescope_model::wire::Hello;
use lanescope_model::{Batch, CorrelationId, FrameId, PathId, StackId, TrackId};

use crate::functions::{OpenFunction, as_call};
use crate::messages::Within;
use crate::slots::{Captured, StackSlots, Texts};
use crate::waits::{Objects, Waits};
use crate::{Output, Pid};

pub(crate) struct OpenRange {
    /// The low half of its id in the program.
    pub(crate) key: u32,
    /// With no id if it began before the session did; then it is never written.
    pub(crate) row: Range,
    /// Set if it is a call of one.
    pub(crate) function: Option<OpenFunction>,
}

pub(crate) struct OpenCall {
    pub(crate) key: u32,
    /// With no id if it is left out.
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
    /// Counts the things that have taken a parent from it, but for functions.
    pub(crate) begun: u32,
    pub(crate) external_id: Option<i64>,
    /// The labels of its open ranges, until they change.
    pub(crate) path: Option<PathId>,
    pub(crate) last_seen_ns: i64,
    pub(crate) stream: u64,
    /// What a join of it names.
    pub(crate) handle: u64,
    pub(crate) stacks: StackSlots,
    /// The bytes so far of the next code object.
    pub(crate) code: Vec<u8>,
    pub(crate) wave: Option<crate::gpu_code::OpenWave>,
    /// That of its last launch, wait or wake.
    pub(crate) last_stack: Captured,
    /// When it last gave a stack outside a wait, and that stack.
    pub(crate) sighting: (i64, StackId),
    /// The ranges of its last sample.
    pub(crate) sampled_path: Option<PathId>,
    pub(crate) is_suppressed: bool,
    pub(crate) waits: Waits,
    /// The OpenMP team in which it is waiting, and since when.
    pub(crate) team_wait: Option<(u64, i64)>,
    /// The stream of the thread that last gave it work.
    pub(crate) client: Option<u64>,
    /// Its frame in stacks that go on from its client's, until its name changes.
    pub(crate) joint: Option<FrameId>,
}

impl Thread {
    pub(crate) fn pid(&self) -> Pid {
        Pid { namespace: self.hello.pid_namespace, number: self.hello.pid }
    }

    pub(crate) fn is_autograd(&self) -> bool {
        self.hello.name.starts_with(lanescope_model::AUTOGRAD_THREAD.as_bytes())
    }

    pub(crate) fn joint(&mut self, out: &mut Output) -> FrameId {
        let name = String::from_utf8_lossy(until_nul(&self.hello.name));
        *self.joint.get_or_insert_with(|| out.marker(FrameKind::OtherThread, &format!("(thread {name})")))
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
        self.forget_range(index);
    }

    #[inline(always)]
    pub(crate) fn forget_range(&mut self, index: usize) {
        if index + 1 == self.ranges.len() {
            self.ranges.truncate(index);
        } else {
            self.ranges.remove(index);
        }
        self.path = None;
    }

    /// The call of MPI that is ending.
    pub(crate) fn within(&self, now_ns: i64) -> Within {
        let call = self.calls.last().map(|call| &call.row).filter(|call| call.role.is_mpi());
        call.map_or_else(Within::default, |&Call { track, name, id, start_ns, .. }| Within {
            track,
            name,
            id,
            start_ns,
            now_ns,
        })
    }

    /// The ranges and calls that would be written if the thread ended now.
    pub(crate) fn open_rows(&self, now_ns: i64, batch: &mut Batch) {
        for OpenRange { row, function, .. } in self.ranges.iter().filter(|range| !range.row.id.is_none()) {
            match function {
                Some(_) => batch.push(as_call(row, now_ns, None)),
                None => batch.push(cut_short(row, now_ns)),
            }
        }
        for OpenCall { row, .. } in self.calls.iter().filter(|call| !call.row.id.is_none()) {
            batch.push(Call { duration_ns: since(row.start_ns, now_ns), ..*row });
        }
    }

    /// Gives up on all that is open.
    pub(crate) fn close(&mut self, now_ns: i64, awaited: &mut Objects, out: &mut Output) {
        self.waits.close(now_ns, awaited, &mut out.batch);
        self.team_wait = None;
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

pub(crate) fn until_nul(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or_default()
}
