//! The waits of one process's threads, and who ended them.

use std::collections::VecDeque;

use lanescope_model::rows::{Wait, WaitKind};
use lanescope_model::{Batch, StackId, TrackId};
use rustc_hash::FxHashMap;

use crate::thread::since;

/// A lock that was free again this soon was not waited for.
const LEAST_NS: i64 = 1_000;
/// The ids of a thread's waits in a call of a GPU's driver or of MPI, and in OpenMP. The others count from 1.
pub(crate) const GPU_WAIT: u32 = 0;
pub(crate) const MPI_WAIT: u32 = u32::MAX;
pub(crate) const TEAM_WAIT: u32 = u32::MAX - 1;
pub(crate) const IDLE_WAIT: u32 = u32::MAX - 2;

#[derive(Clone, Copy)]
pub(crate) struct Waking {
    pub(crate) track: TrackId,
    pub(crate) at_ns: i64,
    pub(crate) stack: StackId,
    /// The stream of the thread on whose behalf it was made, if that has Python frames or ranges to give.
    pub(crate) client: Option<u64>,
}

/// Something that threads are waiting for now.
#[derive(Default)]
struct Object {
    waiters: usize,
    /// The stream of the last to arrive.
    newest: u64,
    latest: Option<Waking>,
    /// A thread that never waited may take its posts, so the older ones mean nothing.
    is_semaphore: bool,
    /// Those that wake one waiter each, and that none has claimed; for a barrier, those that opened it.
    queue: VecDeque<Waking>,
}

#[derive(Default)]
pub(crate) struct Objects(FxHashMap<i64, Object>);

/// One thread's.
#[derive(Default)]
pub(crate) struct Waits {
    /// With its id.
    open: Option<(u32, Wait)>,
    /// The one that a signal handler's wait has cut short. It goes on if its own end still comes.
    interrupted: Option<(u32, Wait)>,
    last_end_ns: i64,
    /// When the last sample was, and its weight.
    last_sample: (i64, i64),
}

fn has_waker(kind: WaitKind) -> bool {
    kind <= WaitKind::Gil || kind == WaitKind::OpenMp
}

impl Objects {
    pub(crate) fn wake(&mut self, object: u64, waking: Waking, wakes_one: bool) {
        let Some(object) = self.0.get_mut(&(object as i64)) else { return };
        object.latest = Some(waking);
        if object.is_semaphore && object.queue.len() >= object.waiters {
            object.queue.pop_front();
        }
        if wakes_one && object.queue.len() < object.waiters {
            object.queue.push_back(waking);
        }
    }

    /// The stream of a thread that waits for it.
    pub(crate) fn waiter(&self, object: u64) -> Option<u64> {
        Some(self.0.get(&(object as i64))?.newest)
    }

    fn arrive(&mut self, wait: &Wait, stream: u64) {
        if let Some(address) = wait.object.filter(|_| has_waker(wait.kind)) {
            let object = self.0.entry(address).or_default();
            (object.waiters, object.newest) = (object.waiters + 1, stream);
            object.is_semaphore = wait.kind == WaitKind::Semaphore;
        }
    }

    fn leave(&mut self, wait: &Wait, was_released: bool) -> Option<Waking> {
        let address = wait.object.filter(|_| has_waker(wait.kind))?;
        let object = self.0.get_mut(&address)?;
        let is_since = |waking: &Waking| waking.at_ns >= wait.start_ns;
        let mut queue = object.queue.iter();
        let queued = if object.is_semaphore { queue.rposition(is_since) } else { queue.position(is_since) };
        let waking = match (wait.kind, queued.filter(|_| was_released)) {
            (WaitKind::Barrier, Some(index)) => Some(object.queue[index]),
            // The first to leave a barrier settles who opened it, before any can arrive for the next round.
            (WaitKind::Barrier, None) => {
                object.queue.drain(..object.queue.len().saturating_sub(1));
                object.queue.extend(object.latest);
                object.latest
            }
            (_, Some(index)) => object.queue.remove(index),
            (_, None) => object.latest,
        };
        object.waiters -= 1;
        object.queue.drain(..object.queue.len().saturating_sub(object.waiters.max(2)));
        if object.waiters == 0 {
            self.0.remove(&address);
        }
        waking.filter(|waking| was_released && is_since(waking))
    }
}

impl Waits {
    pub(crate) fn current(&self) -> Option<&Wait> {
        self.open.as_ref().map(|(_, wait)| wait)
    }

    pub(crate) fn sampled(&mut self, at_ns: i64, weight_ns: i64) {
        match &mut self.open {
            Some((_, wait)) => wait.cpu_ns = wait.cpu_ns.saturating_add(weight_ns),
            None => self.last_sample = (at_ns, weight_ns),
        }
    }

    pub(crate) fn begin(
        &mut self,
        id: u32,
        mut wait: Wait,
        stream: u64,
        objects: &mut Objects,
        batch: &mut Batch,
    ) {
        if self.current().is_some_and(|open| open.kind.may_spin()) && !wait.kind.may_spin() {
            return;
        }
        if let Some((outer, row)) = self.open {
            self.end(outer, wait.start_ns, false, |_| {}, objects, batch);
            self.interrupted = Some((outer, Wait { cpu_ns: 0, ..row }));
        }
        wait.start_ns = wait.start_ns.max(self.last_end_ns);
        wait.cpu_ns = if self.last_sample.0 >= wait.start_ns { self.last_sample.1 } else { 0 };
        objects.arrive(&wait, stream);
        self.open = Some((id, wait));
    }

    /// `amend` adds what only the end knows. Returns the wait and what ended it, if another thread did.
    pub(crate) fn end(
        &mut self,
        id: u32,
        now_ns: i64,
        was_released: bool,
        amend: impl FnOnce(&mut Wait),
        objects: &mut Objects,
        batch: &mut Batch,
    ) -> Option<(WaitKind, Waking)> {
        let is_it = |(open, _): &mut (u32, Wait)| *open == id;
        let (mut wait, waking) = match self.open.take_if(is_it) {
            Some((_, wait)) => (wait, objects.leave(&wait, was_released)),
            None => (Wait { start_ns: self.last_end_ns, ..self.interrupted.take_if(is_it)?.1 }, None),
        };
        (wait.duration_ns, self.last_end_ns) = (since(wait.start_ns, now_ns), now_ns.max(wait.start_ns));
        if let Some(Waking { track, at_ns, stack, .. }) = waking {
            (wait.waker, wait.woken_ns, wait.waker_stack) = (track, Some(at_ns), stack);
        }
        if wait.duration_ns >= if wait.kind.counts_only_if_slow() { WaitKind::SLOW_CALL_NS } else { LEAST_NS }
        {
            amend(&mut wait);
            batch.push(wait);
        }
        Some((wait.kind, waking?))
    }

    /// The row that would be written if the thread ended now.
    pub(crate) fn open_row(&self, now_ns: i64) -> Option<Wait> {
        self.current().map(|&wait| Wait {
            duration_ns: since(wait.start_ns, now_ns),
            unfinished: true,
            ..wait
        })
    }

    pub(crate) fn close(&mut self, now_ns: i64, objects: &mut Objects, batch: &mut Batch) {
        if let Some((id, _)) = self.open {
            self.end(id, now_ns, false, |wait| wait.unfinished = true, objects, batch);
        }
        self.interrupted = None;
    }
}
