//! OpenMP's regions, and their threads' waits.

use lanescope_model::rows::{ParallelRegion, Wait, WaitKind};
use lanescope_model::{StackId, wire};

use crate::Output;
use crate::process::Process;
use crate::thread::{Thread, since};
use crate::waits::{IDLE_WAIT, TEAM_WAIT, Waking};

/// Sets a barrier's number apart from the addresses of locks.
const BARRIER: u64 = 1 << 62;

pub(crate) struct Team {
    row: ParallelRegion,
    /// The streams of all but the thread that began it.
    workers: Vec<u64>,
}

impl Process {
    pub(crate) fn begin_team(
        &mut self,
        began: wire::TeamBegan,
        start_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        let (track, stack) = (self.track(thread, out), thread.stacks.get(began.stack).above_driver);
        let row = ParallelRegion { track, start_ns, stack, threads: 1, ..ParallelRegion::default() };
        self.teams.insert(began.team, Team { row, workers: Vec::new() });
    }

    pub(crate) fn join_team(
        &mut self,
        joined: wire::TeamJoined,
        now_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        let track = self.track(thread, out);
        let Some(Team { row, workers }) = self.teams.get_mut(&joined.team) else { return };
        row.threads = joined.threads.into();
        if track != row.track {
            workers.push(thread.stream);
            let amend = |idle: &mut Wait| {
                (idle.waker, idle.woken_ns, idle.waker_stack) = (row.track, Some(row.start_ns), row.stack)
            };
            thread.waits.end(IDLE_WAIT, now_ns, false, amend, &mut self.awaited, &mut out.batch);
        }
    }

    pub(crate) fn wait_in_team(
        &mut self,
        wait: wire::TeamWait,
        start_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        self.end_wait_in_team(start_ns, thread, out);
        let (track, stack) = (self.track(thread, out), thread.stacks.get(wait.stack).above_driver);
        let object = wait.barrier.map(|turn| BARRIER | wait.team << 1 | turn);
        // Any thread that arrives may be the last, but it does not wake itself.
        let arrival = Waking { track, at_ns: start_ns - 1, stack, client: None };
        object.inspect(|&barrier| self.awaited.wake(barrier, arrival, false));
        let name = out.intern(if object.is_some() { "omp barrier" } else { "omp taskwait" });
        let (kind, object) = (WaitKind::OpenMp, object.map(|object| object as i64));
        let row = Wait { track, start_ns, name, kind, stack, object, ..Wait::default() };
        thread.waits.begin(TEAM_WAIT, row, thread.stream, &mut self.awaited, &mut out.batch);
        thread.team_wait = Some((wait.team, start_ns));
    }

    pub(crate) fn end_wait_in_team(&mut self, now_ns: i64, thread: &mut Thread, out: &mut Output) {
        let Some((team, start_ns)) = thread.team_wait.take() else { return };
        self.teams.entry(team).and_modify(|team| team.row.waiting_ns += since(start_ns, now_ns));
        thread.waits.end(TEAM_WAIT, now_ns, true, |_| {}, &mut self.awaited, &mut out.batch);
    }

    /// LLVM's runtime leaves a worker in the last barrier until the next region, but from here on it is idle.
    pub(crate) fn end_team(&mut self, team: u64, now_ns: i64, out: &mut Output) {
        let workers = self.teams.get_mut(&team).map(|team| std::mem::take(&mut team.workers));
        for stream in workers.into_iter().flatten() {
            let Some(mut worker) = self.threads.remove(&stream) else { continue };
            self.end_wait_in_team(now_ns, &mut worker, out);
            let (name, stack) = (out.intern("omp idle"), StackId::NONE);
            let idle = Wait {
                track: worker.track,
                start_ns: now_ns,
                name,
                kind: WaitKind::OpenMp,
                stack,
                ..Wait::default()
            };
            worker.waits.begin(IDLE_WAIT, idle, stream, &mut self.awaited, &mut out.batch);
            self.threads.insert(stream, worker);
        }
        if let Some(Team { row, .. }) = self.teams.remove(&team) {
            out.batch.push(ParallelRegion { duration_ns: since(row.start_ns, now_ns), ..row });
        }
    }
}
