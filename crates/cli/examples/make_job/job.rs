//! A made-up job. In each step a rank computes, passes a message round a ring, and joins an all-reduce. Each host's
//! clock has an offset and a rate of its own, and its time of day is wrong too.

use std::path::Path;

use lanescope_model::rows::*;
use lanescope_model::{Batch, Catalog, CorrelationId, IdSpace, NameId, StackId};
use lanescope_store::{BulkWriter, Error, PartInfo, Task};

pub(crate) const EVENTS_A_STEP: u64 = 10;
pub(crate) const STRAGGLER: i64 = 1;
const STEP_NS: i64 = 10_000_000;
/// The least that a message takes.
pub(crate) const LATENCY_NS: i64 = 2_000;

pub(crate) struct Job {
    pub(crate) ranks: i64,
    pub(crate) ranks_on_a_host: i64,
    pub(crate) steps: i64,
    pub(crate) functions: i64,
    pub(crate) has_gpus: bool,
}

/// What a host's clock reads, at a time on the first host's.
pub(crate) fn clock(host: i64, ns: i64) -> i64 {
    ns + host * 7_000_000_011 + ns / 1_000_000 * (host % 5) * 9
}

fn scatter(a: i64, b: i64) -> i64 {
    (((a * 1_000_003 + b + 1) as u64)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(23)
        .wrapping_mul(0xff51_afd7_ed55_8ccd)
        >> 33) as i64
}

struct Part {
    ids: IdSpace,
    batch: Batch,
}

impl Part {
    fn name(&mut self, text: &str) -> NameId {
        let id = self.ids.fresh();
        self.batch.names.push((id, text.into()));
        id
    }

    fn stack(&mut self, parent: StackId, function: &str, line: i64) -> StackId {
        let (function, file, frame, id) =
            (self.name(function), self.name("/src/solver.c"), self.ids.fresh(), self.ids.fresh());
        self.batch.push(Frame { id: frame, function, file, line: Some(line), ..Frame::default() });
        self.batch.push(Stack { id, parent, frame });
        id
    }
}

impl Job {
    pub(crate) fn write(&self, path: &Path) -> Result<(), Error> {
        lanescope_store::create(path)?;
        (0..self.ranks).try_for_each(|rank| self.write_rank(path, rank))
    }

    /// When a rank has done a step's computing. All are done together in each tenth.
    fn ready_ns(&self, rank: i64, step: i64) -> i64 {
        let work_ns = if rank == STRAGGLER || step % 10 == 9 { 9_000_000 } else { 5_000_000 };
        (step + 1) * STEP_NS + work_ns + scatter(rank, step) % 3_000
    }

    fn write_rank(&self, path: &Path, rank: i64) -> Result<(), Error> {
        let (host, mut part) = (
            rank / self.ranks_on_a_host,
            Part { ids: IdSpace::of_part(rank as u32), batch: Batch::default() },
        );
        let (start_ns, end_ns) = (clock(host, STEP_NS), clock(host, (self.steps + 1) * STEP_NS));
        let [command, step_label, members, kernel] =
            ["./solver", "step", &format!("0-{}", self.ranks - 1), "stencil"].map(|text| part.name(text));
        let [irecv, isend, waitall, allreduce] =
            ["MPI_Irecv", "MPI_Isend", "MPI_Waitall", "MPI_Allreduce"].map(|text| part.name(text));
        let (process, track, stream, gpu, communicator) =
            (part.ids.fresh(), part.ids.fresh(), part.ids.fresh(), part.ids.fresh(), part.ids.fresh());
        let (pid, cpu_ns) = (1000 + rank, Some(self.steps * STEP_NS));
        let (rank_and_size, sampler) = ([rank, self.ranks].map(Some), Sampler::PerfEvents);
        let life = Process {
            id: process,
            pid,
            command,
            start_ns,
            end_ns: Some(end_ns),
            cpu_ns,
            ..Process::default()
        };
        part.batch.push(Process {
            rank: rank_and_size[0],
            ranks: rank_and_size[1],
            exit_code: Some(0),
            sampler,
            ..life
        });
        part.batch.push(Track {
            id: track,
            process,
            number: pid,
            start_ns: Some(start_ns),
            ..Track::default()
        });
        part.batch.push(Communicator { id: communicator, process, members, number: 0, size: self.ranks });
        part.batch.push(ClockSnapshot {
            start_ns,
            realtime_ns: host * 3_000_000,
            ..ClockSnapshot::default()
        });
        if self.has_gpus {
            let uuid = part.name(&format!("GPU-{}", rank / 2));
            part.batch.push(Gpu { id: gpu, uuid, ..Gpu::default() });
            part.batch.push(Track { id: stream, process, kind: TrackKind::Stream, gpu, ..Track::default() });
        }
        let main = part.stack(StackId::NONE, "solve", 1);
        let mut stacks = vec![part.stack(main, "compute", 2)];
        for number in 1..self.functions {
            let caller = stacks[(scatter(0, number) % number) as usize];
            stacks.push(part.stack(
                caller,
                &format!("solver::Stage{number}::apply(Field&, Field const&)"),
                number + 2,
            ));
        }
        let mut catalog = Catalog::default();
        catalog.absorb(&part.batch);

        let (mut writer, mut begun_ns) = (BulkWriter::begin(path, rank as u32)?, STEP_NS);
        let (left, right) = ((rank + self.ranks - 1) % self.ranks, (rank + 1) % self.ranks);
        let span = |from, to| (clock(host, from), clock(host, to) - clock(host, from));
        for step in 0..self.steps {
            let ready = self.ready_ns(rank, step);
            let arrived = (ready + 1_000)
                .max(self.ready_ns(left, step) + 400 + LATENCY_NS + scatter(step, rank) % 1_000);
            let left_at = (step + 1) * STEP_NS + 9_012_000 + scatter(rank, step + 1) % 2_000;
            let times = [
                (irecv, ready, ready + 300),
                (isend, ready + 400, ready + 900),
                (waitall, ready + 1_000, arrived),
                (allreduce, arrived + 100, left_at),
            ];
            let calls = times.map(|(name, from, to)| {
                let ((start_ns, duration_ns), id): (_, CorrelationId) = (span(from, to), part.ids.fresh());
                let call = Call {
                    track,
                    start_ns,
                    duration_ns,
                    name,
                    id,
                    role: Role::Communicate,
                    status: Some(0),
                    stack: main,
                    ..Call::default()
                };
                part.batch.push(call);
                call
            });
            let sides = [
                (MessageKind::Receive, 0, 2, Some(left)),
                (MessageKind::Send, 1, 2, Some(right)),
                (MessageKind::Synchronizing, 3, 3, None),
            ];
            for (kind, first, last, peer) in sides {
                let (Call { start_ns, name, id: posted_by, .. }, last) = (calls[first], calls[last]);
                let (duration_ns, completed_by) = (last.start_ns + last.duration_ns - start_ns, last.id);
                let (tag, bytes, sequence) =
                    (peer.map(|_| 7), Some(if peer.is_some() { 8192 } else { 8 }), Some(step));
                part.batch.push(Message {
                    track,
                    start_ns,
                    duration_ns,
                    name,
                    kind,
                    communicator,
                    peer,
                    tag,
                    bytes,
                    sequence,
                    posted_by,
                    completed_by,
                });
            }
            let Call { start_ns, duration_ns, name, .. } = calls[3];
            part.batch.push(Wait {
                track,
                start_ns,
                duration_ns,
                name,
                kind: WaitKind::Mpi,
                stack: main,
                ..Wait::default()
            });
            let ((start_ns, weight_ns), stack) =
                (span(begun_ns, ready), stacks[(scatter(step, rank) % self.functions) as usize]);
            part.batch.push(Sample {
                track,
                start_ns: start_ns + weight_ns / 2,
                weight_ns,
                stack,
                ..Sample::default()
            });
            part.batch.push(Range {
                track,
                start_ns,
                duration_ns: span(begun_ns, left_at).1,
                name: step_label,
                id: part.ids.fresh(),
                ..Range::default()
            });
            if self.has_gpus {
                let duration_ns = 1_000 + scatter(rank, step) % 100_000;
                part.batch.push(Kernel {
                    track: stream,
                    start_ns,
                    duration_ns,
                    name: kernel,
                    grid_x: step % 2,
                    ..Kernel::default()
                });
            }
            begun_ns = left_at;
        }
        writer.append(&part.batch)?;
        let task = Some(Task { job: 0, number: rank as u32, of: self.ranks as u32, staged: None });
        let (host, command) = (format!("node{host:04}"), vec!["./solver".into()]);
        writer.finish(
            PartInfo {
                host,
                command,
                start_ns,
                end_ns: Some(end_ns),
                complete: true,
                task,
                ..PartInfo::default()
            },
            &catalog,
        )
    }
}
