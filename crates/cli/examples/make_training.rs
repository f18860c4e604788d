//! Writes the recording of a training run that never ran, to measure the viewer on: `make_training PATH EVENTS THREADS`.
//!
//! The threads take steps side by side, each with a stream. A launch is four events: two operators, a call and a kernel.
//! Every time has random nanoseconds.

use lanescope_model::rows::*;
use lanescope_model::{Batch, Catalog, IdSpace, NameId, TrackId};
use lanescope_store::{BulkWriter, PartInfo};

const LAUNCHES_A_STEP: u64 = 1500;
const KINDS: usize = 200;

struct Worker {
    thread: TrackId,
    stream: TrackId,
    now_ns: i64,
    step_start_ns: i64,
    stream_free_ns: i64,
}

fn main() -> anyhow::Result<()> {
    let [_, path, events, threads] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("give a path, events and threads")
    };
    let (mut ids, mut things, threads) = (IdSpace::of_part(0), Batch::default(), threads.parse::<i64>()?);
    let mut name = |text: String| {
        let id: NameId = ids.fresh();
        things.names.push((id, text.into()));
        id
    };
    let [command, step, launch] = ["python train.py", "step", "cuLaunchKernel"].map(|text| name(text.into()));
    let kinds: [_; KINDS] = std::array::from_fn(|kind| {
        [
            format!("aten::layer_{kind}"),
            format!("aten::op_{kind}"),
            format!("void kernel_{kind}<float>(float*)"),
        ]
        .map(&mut name)
    });
    let (process, gpu) = (ids.fresh(), ids.fresh());
    things.push(Process { id: process, pid: 100, command, start_ns: 1, ..Process::default() });
    things.push(Gpu { id: gpu, ..Gpu::default() });
    let mut workers = Vec::from_iter((0..threads).map(|number| {
        let (thread, stream) = (ids.fresh(), ids.fresh());
        things.push(Track { id: thread, process, number: 100 + number, ..Track::default() });
        things.push(Track { id: stream, process, kind: TrackKind::Stream, gpu, number, ..Track::default() });
        Worker { thread, stream, now_ns: 1, step_start_ns: 1, stream_free_ns: 1 }
    }));

    let mut state = 1u64;
    let mut below = |limit: i64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as i64 % limit
    };
    lanescope_store::create(path.as_ref())?;
    let (mut writer, mut batch) = (BulkWriter::begin(path.as_ref(), 0)?, Batch::default());
    let turns = events.parse::<u64>()?.div_ceil(4 * threads as u64);
    for turn in 0..turns {
        let kind = (turn % LAUNCHES_A_STEP) as usize % KINDS;
        for worker in &mut workers {
            let (track, [outer, inner, kernel], mut times) = (worker.thread, kinds[kind], [0; 6]);
            for time in &mut times {
                worker.now_ns += 1000 + below(3000);
                *time = worker.now_ns;
            }
            let [outer_id, inner_id, id] = [(); 3].map(|()| ids.fresh());
            let call = Call {
                track,
                start_ns: times[2],
                duration_ns: times[3] - times[2],
                name: launch,
                id,
                ..Call::default()
            };
            batch.push(Call {
                parent: inner_id,
                role: Role::LaunchKernel,
                status: Some(0),
                stream: worker.stream,
                ..call
            });
            for (name, id, start_ns, end_ns) in
                [(inner, inner_id, times[1], times[4]), (outer, outer_id, times[0], times[5])]
            {
                batch.push(Range {
                    track,
                    start_ns,
                    duration_ns: end_ns - start_ns,
                    name,
                    id,
                    ..Range::default()
                });
            }
            let start_ns = worker.stream_free_ns.max(times[3]) + 1000 + below(500);
            let duration_ns = 1000 + (kind as i64).pow(4) / 40_000 + below(2000);
            batch.push(Kernel {
                track: worker.stream,
                start_ns,
                duration_ns,
                name: kernel,
                launch: id,
                ..Kernel::default()
            });
            worker.stream_free_ns = start_ns + duration_ns;
            if (turn + 1) % LAUNCHES_A_STEP == 0 {
                let (start_ns, end_ns) = (worker.step_start_ns, worker.now_ns.max(worker.stream_free_ns) + 1);
                batch.push(Range {
                    track,
                    start_ns,
                    duration_ns: end_ns - start_ns,
                    name: step,
                    id: ids.fresh(),
                    ..Range::default()
                });
                worker.now_ns = end_ns + below(5_000_000);
                worker.step_start_ns = worker.now_ns;
            }
        }
        if batch.bytes() > 1 << 20 || turn + 1 == turns {
            writer.append(&batch)?;
            batch.clear();
        }
    }
    let (mut catalog, end_ns) =
        (Catalog::default(), workers.iter().map(|it| it.now_ns.max(it.stream_free_ns)).max());
    catalog.absorb(&things);
    Ok(writer.finish(PartInfo { start_ns: 1, end_ns, complete: true, ..PartInfo::default() }, &catalog)?)
}
