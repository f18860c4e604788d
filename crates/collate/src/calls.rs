//! Begins and ends the traced calls of one process.

use lanescope_model::rows::{Call, Role, UnfinishedLaunch, Wait, WaitKind};
use lanescope_model::wire;

use crate::Output;
use crate::gpu::unless_zero;
use crate::launches::Launch;
use crate::process::Process;
use crate::thread::{OpenCall, Thread, since};
use crate::waits::{GPU_WAIT, MPI_WAIT};

/// The id and the kind of the wait that such a call is.
fn wait_in(role: Role) -> Option<(u32, WaitKind)> {
    match role {
        Role::Synchronize => Some((GPU_WAIT, WaitKind::Gpu)),
        Role::Communicate | Role::StartOrEnd => Some((MPI_WAIT, WaitKind::Mpi)),
        _ => None,
    }
}

impl Process {
    pub(crate) fn enter(&mut self, enter: wire::Enter, start_ns: i64, thread: &mut Thread, out: &mut Output) {
        if self.hides(thread) {
            return self.enter_unseen(&enter, thread, out);
        }
        let (id, parent) = (out.ids.correlation(enter.id), self.parent(thread));
        out.open(id, parent);
        thread.begun = thread.begun.wrapping_add(1);
        let (track, stream) = (self.track(thread, out), self.gpu.stream(enter.queue, out));
        let (name, kernel) = (thread.texts.get(enter.names.0, out), thread.texts.get(enter.names.1, out));
        let (mut launch, captured) = (None, thread.stacks.get(enter.stack));
        let stack = captured.above_driver;
        if enter.stack != 0 {
            thread.last_stack = captured;
        }
        if let Some((id, kind)) = wait_in(enter.role) {
            let wait = Wait { track, start_ns, name, kind, stack, ..Wait::default() };
            thread.waits.begin(id, wait, thread.stream, &mut self.awaited, &mut out.batch);
        }
        if self.awaits_work && enter.role.starts_work() {
            self.gpu.collectives.launch(enter.correlation, enter.queue.device, kernel, out);
            self.pause.first_launch.get_or_insert(enter.correlation);
            let name = if kernel.is_none() { name } else { out.demangled(kernel) };
            let row = UnfinishedLaunch { track, start_ns, name, launch: id, stream, ..Default::default() };
            let cause = self.cause_of_launch(thread, captured, out);
            let awaited =
                Launch { row, role: enter.role, cause, returned_ns: None, executed: false, pieces: None };
            launch = self.gpu.launches.begin(enter.correlation, awaited, out).then_some(enter.correlation);
        }
        let (external_id, role, event) = (thread.external_id, enter.role, self.gpu.event(enter.event));
        let row = Call {
            track,
            start_ns,
            name,
            id,
            parent,
            external_id,
            role,
            stream,
            event,
            stack,
            ..Call::default()
        };
        thread.calls.push(OpenCall { key: enter.id as u32, row, launch });
    }

    /// Its launch is still followed, so that its work can be left out too.
    fn enter_unseen(&mut self, enter: &wire::Enter, thread: &mut Thread, out: &mut Output) {
        let (row, cause) = Default::default();
        let hidden =
            Launch { row, role: enter.role, cause, returned_ns: None, executed: false, pieces: None };
        let is_awaited = self.awaits_work
            && enter.role.starts_work()
            && self.gpu.launches.begin(enter.correlation, hidden, out);
        let launch = is_awaited.then_some(enter.correlation);
        thread.calls.push(OpenCall { key: enter.id as u32, row: Call::default(), launch });
    }

    pub(crate) fn leave(&mut self, leave: wire::Leave, now_ns: i64, thread: &mut Thread, out: &mut Output) {
        let Some(index) = thread.calls.iter().rposition(|call| call.key == leave.id) else { return };
        let OpenCall { row, launch, .. } = thread.calls.remove(index);
        let (status, graph_node) = (Some(leave.status as i64), unless_zero(leave.node));
        if !row.id.is_none() {
            out.batch.push(Call { duration_ns: since(row.start_ns, now_ns), status, graph_node, ..row });
        }
        if let Some((id, _)) = wait_in(row.role) {
            thread.waits.end(id, now_ns, false, |_| {}, &mut self.awaited, &mut out.batch);
        }
        if let Some(launch) = launch {
            let has_run = leave.status == 0 && leave.node == 0;
            if !has_run {
                self.gpu.collectives.not_run(launch, leave.node);
            }
            self.gpu.launches.returned(launch, has_run, leave.node, now_ns, out);
        }
        out.release(row.id, true);
    }

    pub(crate) fn enqueued(&mut self, piece: wire::Enqueued, thread: &mut Thread, out: &mut Output) {
        let (symbol, stream) = (thread.texts.get(piece.symbol, out), self.gpu.stream(piece.queue, out));
        self.gpu.collectives.launch(piece.correlation, piece.queue.device, symbol, out);
        self.gpu.launches.enqueued(&piece, out.demangled(symbol), stream);
        if let Some(call) = thread.calls.iter_mut().rfind(|call| call.launch == Some(piece.correlation)) {
            call.row.stream = stream;
        }
    }
}
