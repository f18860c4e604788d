//! Applies a process's samples and waits, and works out on whose behalf a thread is running.

use lanescope_model::rows::{FrameKind, Sample, SampleKind, Standing, Wait, WaitKind};
use lanescope_model::{NameId, PathId, StackId, wire};

use crate::process::Process;
use crate::slots::{self, Captured};
use crate::thread::Thread;
use crate::waits::Waking;
use crate::{Arrival, Output};

/// What a launch or a sample belongs to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cause {
    pub(crate) path: PathId,
    pub(crate) stack: StackId,
}

impl Process {
    pub(crate) fn thread_began(
        &mut self,
        began: wire::ThreadBegan,
        since_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        let (pid, track) = (thread.pid(), self.track(thread, out));
        out.thread_tracks.insert((pid, thread.hello.tid), track);
        out.arrivals.push(Arrival::Thread(pid, thread.hello.tid));
        self.streams.insert(thread.hello.thread, thread.stream);
        (thread.client, thread.handle) = (self.streams.get(&began.creator).copied(), began.handle);
        let creator = thread.client.and_then(|stream| self.threads.get(&stream)).map(|creator| creator.track);
        let start_ns = if i64::from(thread.hello.tid) == self.row.pid { self.row.start_ns } else { since_ns };
        self.tracks.change(thread.hello.tid, out, |row| {
            (row.start_ns, row.creator) = (Some(start_ns), creator.unwrap_or_default());
        });
    }

    /// What ran before the sampler could, such as the loader, gets one sample.
    pub(crate) fn sampling(
        &mut self,
        record: wire::Sampling,
        now_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        (self.row.sampler, self.row.sample_rate) = (record.sampler, Some(record.rate.into()));
        out.batch.push(self.row);
        if self.hides(thread) {
            return;
        }
        let (track, tid) = (self.track(thread, out), thread.hello.tid);
        if let weight_ns @ 1.. = (record.cpu_ns as i64).saturating_sub(self.tracks.sampled(tid, 0, out)) {
            self.tracks.sampled(tid, weight_ns, out);
            let frame = out.marker(FrameKind::Native, "(start-up)");
            let stack = out.stack(StackId::NONE, frame);
            out.batch.push(Sample { track, start_ns: now_ns, weight_ns, stack, ..Sample::default() });
        }
    }

    /// `path` stands in for the ranges that are open.
    pub(crate) fn sample(
        &mut self,
        record: wire::Sample,
        path: Option<PathId>,
        start_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        let (track, kind, weight_ns) = (self.track(thread, out), record.kind, record.weight_ns as i64);
        if kind == SampleKind::Cpu {
            self.tracks.sampled(thread.hello.tid, weight_ns, out);
        }
        let Cause { path, stack } = if record.stack == 0 {
            let frame = slots::profiler(out);
            Cause { path: PathId::NONE, stack: out.stack(StackId::NONE, frame) }
        } else {
            if kind == SampleKind::Cpu {
                thread.waits.sampled(start_ns, weight_ns);
            }
            let own = thread.stacks.get(record.stack).id;
            thread.sighting = (start_ns, own);
            let is_idle = thread.waits.current().is_some_and(|wait| wait.kind == WaitKind::Condition);
            let client = self.client_of_autograd(thread).filter(|(_, estimated)| !estimated && !is_idle);
            let cause = self.cause(thread, own, client, out);
            Cause { path: *thread.sampled_path.insert(path.unwrap_or(cause.path)), ..cause }
        };
        out.batch.push(Sample { track, start_ns, kind, weight_ns, stack, range_path: path });
    }

    pub(crate) fn begin_wait(
        &mut self,
        begin: wire::WaitBegin,
        start_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        let (stack, name) = (thread.stacks.get(begin.stack), thread.texts.get(begin.name, out));
        let is_pythons = begin.object.is_some_and(|address| self.python_runtime.contains(&address));
        let kind = if begin.kind == WaitKind::Condition && is_pythons { WaitKind::Gil } else { begin.kind };
        let (track, object) = (self.track(thread, out), begin.object.map(|object| object as i64));
        let wait = Wait { track, start_ns, name, kind, stack: stack.id, object, ..Wait::default() };
        thread.last_stack = stack;
        thread.waits.begin(begin.id, wait, thread.stream, &mut self.awaited, &mut out.batch);
    }

    pub(crate) fn end_wait(
        &mut self,
        end: wire::WaitEnd,
        now_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        let (path, bytes) = (thread.texts.in_passing(end.path, out), end.bytes.map(|bytes| bytes as i64));
        let amend = |wait: &mut Wait| {
            (wait.path, wait.bytes) = (path, bytes);
            if let Some((waker, at_ns)) = out.pipes.waker(end.pipe, wait.track, wait.start_ns) {
                (wait.waker, wait.woken_ns) = (waker, Some(at_ns));
            }
        };
        let woken =
            thread.waits.end(end.id, now_ns, end.was_released, amend, &mut self.awaited, &mut out.batch);
        // A thread that waits in Python is not idle between jobs.
        if let Some((kind, Waking { client: Some(client), .. })) = woken
            && hands_over_work(kind)
            && thread.last_stack.python.is_none()
        {
            thread.client = Some(client);
        }
    }

    pub(crate) fn wake(&mut self, wake: wire::Wake, at_ns: i64, thread: &mut Thread, out: &mut Output) {
        thread.last_stack = thread.stacks.get(wake.stack);
        let client = match thread.is_autograd() {
            true => thread.client,
            false => self.has_context(thread).then_some(thread.stream),
        };
        let waking = Waking { track: self.track(thread, out), at_ns, stack: thread.last_stack.id, client };
        self.awaited.wake(wake.object, waking, wake.wakes_one);
    }

    /// Of the threads that were seen to begin, which ours and the vendor's were not.
    pub(crate) fn standings(&self, start_ns: i64, out: &mut Output) -> Vec<Standing> {
        let standing = |thread: &Thread| {
            let (track, range_path) = (thread.track, out.path(self.labels(thread), false));
            let (since_ns, stack, wait) = match (thread.waits.current(), thread.sighting) {
                (Some(wait), _) => (Some(wait.start_ns), wait.stack, wait.name),
                (None, (at_ns, stack)) => ((!stack.is_none()).then_some(at_ns), stack, NameId::NONE),
            };
            Standing { track, start_ns, stack, range_path, wait, since_ns }
        };
        let threads = self.threads.values().filter(|thread| thread.handle != 0 && !self.pause.is_on());
        threads.map(|thread| &**thread).map(standing).collect()
    }

    /// The ranges and the stack that a launch made now belongs to.
    pub(crate) fn cause_of_launch(&self, thread: &mut Thread, stack: Captured, out: &mut Output) -> Cause {
        let client = self.client_of_autograd(thread).or_else(|| self.client_of_worker(thread));
        self.cause(thread, stack.above_driver, client, out)
    }

    fn cause(
        &self,
        thread: &mut Thread,
        stack: StackId,
        client: Option<(&Thread, bool)>,
        out: &mut Output,
    ) -> Cause {
        let Some((client, estimated)) = client else {
            let path = thread.path.unwrap_or_else(|| out.path(self.labels(thread), false));
            return Cause { path: *thread.path.insert(path), stack };
        };
        let path = out.path(self.labels(client).chain(self.labels(thread)), estimated);
        // Its native frames differ by whether it has begun to wait yet.
        let root = match client.last_stack {
            Captured { python, .. } if !python.is_none() => python,
            Captured { above_driver, .. } if thread.is_autograd() => above_driver,
            _ => StackId::NONE,
        };
        if root.is_none() || stack.is_none() {
            return Cause { path, stack };
        }
        let joint = thread.joint(out);
        let root = out.stack(root, joint);
        Cause { path, stack: out.graft(root, stack) }
    }

    /// PyTorch runs a backward pass on a thread of its own, for the thread that woke or made it. With the
    /// client comes whether that is an estimate.
    fn client_of_autograd(&self, thread: &Thread) -> Option<(&Thread, bool)> {
        thread.is_autograd().then_some(())?;
        let known = thread
            .client
            .and_then(|stream| self.threads.get(&stream))
            .filter(|client| self.has_context(client));
        known.map(|client| (&**client, false)).or_else(|| {
            let callers =
                self.threads.values().filter(|other| !other.is_autograd() && self.has_context(other));
            Some((&**callers.max_by_key(|other| other.last_seen_ns)?, true))
        })
    }

    /// A thread with no ranges and no Python of its own works for one that joins it; or probably for the one
    /// that woke or made it, if that is now waiting.
    fn client_of_worker(&self, thread: &Thread) -> Option<(&Thread, bool)> {
        let client = thread.client.filter(|_| !self.has_context(thread))?;
        let joiner = self.awaited.waiter(thread.handle);
        let client = self.threads.get(&joiner.unwrap_or(client)).filter(|client| self.has_context(client))?;
        let wait = client.waits.current()?;
        (hands_over_work(wait.kind) || wait.kind == WaitKind::Join).then_some((client, joiner.is_none()))
    }

    fn has_context(&self, thread: &Thread) -> bool {
        !thread.last_stack.python.is_none() || self.labels(thread).next().is_some()
    }
}

fn hands_over_work(kind: WaitKind) -> bool {
    matches!(kind, WaitKind::Condition | WaitKind::Semaphore | WaitKind::Futex)
}
