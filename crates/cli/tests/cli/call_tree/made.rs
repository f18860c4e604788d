//! Recordings that are written row by row, so that every figure in them is known.

use std::collections::HashMap;
use std::path::Path;

use lanescope_model::rows::{
    Call, Frame, FrameKind, Gpu, Kernel, Memset, Metric, Process, Range, RangePath, Role, Sample, SampleKind,
    Sampler, Stack, ThreadCounter, Track, TrackKind, Transfer, Unit, Wait, WaitKind,
};
use lanescope_model::{Batch, Cell, FrameId, IdSpace, NameId, ProcessId, Row, StackId, TrackId};
use lanescope_store::{PartInfo, PartWriter, create};

use crate::harness::Lab;

pub(crate) const MS: i64 = 1_000_000;
const START_NS: i64 = 5000 * MS;
/// Of each recording, process and thread.
const WALL_MS: i64 = 2000;

pub(crate) fn at(ms: i64) -> i64 {
    START_NS + ms * MS
}

/// One part of the recording `out`.
pub(crate) struct Part {
    writer: PartWriter,
    ids: IdSpace,
    batch: Batch,
    names: HashMap<String, NameId>,
    frames: HashMap<String, FrameId>,
    stacks: HashMap<(StackId, FrameId), StackId>,
}

impl Part {
    pub(crate) fn begin(path: &Path) -> Self {
        let _ = create(path);
        let command = vec!["python".into(), "train.py".into()];
        let writer =
            PartWriter::begin(path, PartInfo { start_ns: at(0), command, ..PartInfo::default() }).unwrap();
        let (ids, (batch, names, frames, stacks)) = (IdSpace::of_part(writer.number()), Default::default());
        Self { writer, ids, batch, names, frames, stacks }
    }

    pub(crate) fn finish(self) {
        self.finish_at(at(WALL_MS));
    }

    pub(crate) fn finish_at(mut self, end_ns: i64) {
        self.writer.append(&self.batch).unwrap();
        self.writer.finish(end_ns).unwrap();
    }

    pub(crate) fn id<T: Cell>(&mut self) -> T {
        self.ids.fresh()
    }

    pub(crate) fn push<R: Row>(&mut self, row: R) -> R {
        self.batch.push(row);
        row
    }

    pub(crate) fn name(&mut self, text: &str) -> NameId {
        if text.is_empty() {
            return NameId::NONE;
        }
        *self.names.entry(text.into()).or_insert_with(|| {
            let id = self.ids.fresh();
            self.batch.names.push((id, text.into()));
            id
        })
    }

    pub(crate) fn process(&mut self, pid: i64, command: &str, cpu_ms: i64, parent: ProcessId) -> Process {
        let (id, command) = (self.id(), self.name(command));
        self.push(Process {
            id,
            pid,
            parent,
            command,
            start_ns: at(0),
            end_ns: Some(at(WALL_MS)),
            exit_code: Some(pid / 100 - 1),
            cpu_ns: Some(cpu_ms * MS),
            peak_rss_bytes: Some(pid << 20),
            sampler: Sampler::PerfEvents,
            sample_rate: Some(100),
            ..Process::default()
        })
    }

    pub(crate) fn thread(&mut self, process: ProcessId, number: i64, name: &str, cpu_ms: i64) -> TrackId {
        let (id, name, cpu_ns) = (self.id(), self.name(name), Some(cpu_ms * MS));
        let (start_ns, end_ns, minor_faults) = (Some(at(0)), Some(at(WALL_MS)), Some(number));
        self.push(Track {
            id,
            process,
            number,
            name,
            start_ns,
            end_ns,
            cpu_ns,
            minor_faults,
            ..Track::default()
        })
        .id
    }

    /// Frames from the root inwards, between `|`. `f@file:3` is Python, `f#file:3` native with a line, `%f` the
    /// interpreter's, `module+16` unresolved, and `f > g` has `g` inlined in `f`.
    pub(crate) fn stack(&mut self, frames: &str) -> StackId {
        frames
            .split('|')
            .filter(|frame| !frame.is_empty())
            .fold(StackId::NONE, |parent, frame| self.under(parent, frame))
    }

    pub(crate) fn under(&mut self, parent: StackId, frame: &str) -> StackId {
        let frame = self.frame(frame);
        *self.stacks.entry((parent, frame)).or_insert_with(|| {
            let id = self.ids.fresh();
            self.batch.push(Stack { id, parent, frame });
            id
        })
    }

    fn frame(&mut self, text: &str) -> FrameId {
        if let Some(&id) = self.frames.get(text) {
            return id;
        }
        let (inlined_into, own) = match text.split_once(" > ") {
            Some((outer, inner)) => (self.frame(outer), inner),
            None => (FrameId::NONE, text),
        };
        let (function, place) = own.split_once(['@', '#']).unwrap_or((own, ":"));
        let (file, line) = place.rsplit_once(':').unwrap();
        let (kind, function, module, address) = match (function, function.split_once('+')) {
            _ if own.contains('@') => (FrameKind::Python, function, "", None),
            (_, Some((module, address))) => (FrameKind::Native, "", module, address.parse().ok()),
            ("(jit)", _) => (FrameKind::Jit, "", "", Some(1 << 40)),
            ("(truncated)", _) => (FrameKind::Truncated, function, "", None),
            ("(lanescope)", _) => (FrameKind::Profiler, function, "", None),
            _ if function.starts_with("(thread") => (FrameKind::OtherThread, function, "", None),
            _ if function.starts_with('%') => (FrameKind::Interpreter, &function[1..], "/bin/python3", None),
            _ => (FrameKind::Native, function, "/lib/libwork.so", None),
        };
        let [function, file, module] = [function, file, module].map(|text| self.name(text));
        let (id, line) = (self.id(), line.parse().ok());
        self.push(Frame {
            id,
            kind,
            function,
            file,
            line,
            inlined_into,
            module,
            address,
            ..Frame::default()
        });
        *self.frames.entry(text.into()).or_insert(id)
    }

    /// Samples of unequal weights that fill a span of milliseconds.
    pub(crate) fn run(&mut self, like: Sample, ms: std::ops::Range<i64>, stack: &str) {
        let stack = self.stack(stack);
        for start in ms.step_by(10) {
            self.push(Sample { start_ns: at(start + 1), weight_ns: 5 * MS / 2, stack, ..like });
            self.push(Sample { start_ns: at(start + 9), weight_ns: 15 * MS / 2, stack, ..like });
        }
    }

    /// A row to change and push.
    pub(crate) fn wait(
        &mut self,
        track: TrackId,
        ms: std::ops::Range<i64>,
        kind: WaitKind,
        call: &str,
    ) -> Wait {
        let (stack, name) = call.rsplit_once('|').unwrap();
        let (stack, name, duration_ns) = (self.stack(stack), self.name(name), (ms.end - ms.start) * MS);
        Wait { track, start_ns: at(ms.start), duration_ns, name, kind, stack, ..Wait::default() }
    }

    /// Writes the call, and gives the kernel's row to change and push.
    fn launch(&mut self, [thread, track]: [TrackId; 2], ms: std::ops::Range<i64>, call: &str) -> Kernel {
        let Wait { start_ns, duration_ns, name, stack, .. } = self.wait(track, ms, WaitKind::Gpu, call);
        let (id, function, role) = (self.id(), self.name("cuLaunchKernel"), Role::LaunchKernel);
        self.push(Call {
            track: thread,
            start_ns,
            name: function,
            id,
            role,
            status: Some(0),
            stack,
            ..Call::default()
        });
        Kernel { track, start_ns, duration_ns, name, launch: id, stack, ..Kernel::default() }
    }

    pub(crate) fn metric(&mut self, subject: Track, name: &str, unit: Unit, readings: &[(i64, i64)]) {
        let (id, name) = (self.id(), self.name(name));
        self.push(Track { id, kind: TrackKind::Metric, name, unit, ..subject });
        readings.iter().for_each(|&(ms, value)| {
            _ = self.push(Metric { track: id, start_ns: at(ms), value, exact: None })
        });
    }

    pub(crate) fn gpu(&mut self, ordinal: i64) -> Track {
        let (id, uuid, name) = (self.id(), self.name(&format!("GPU-{ordinal}")), self.name("H100"));
        Track { gpu: self.push(Gpu { id, uuid, name, ordinal, ..Gpu::default() }).id, ..Track::default() }
    }
}

pub(crate) fn on(track: TrackId) -> Sample {
    Sample { track, ..Sample::default() }
}

/// A recording of one thread, which `fill` gives its rows.
pub(crate) fn one_thread(cpu_ms: i64, fill: impl FnOnce(&mut Part, TrackId)) -> Lab {
    let lab = Lab::new();
    let mut part = Part::begin(&lab.path("out"));
    let process = part.process(100, "program", cpu_ms, ProcessId::NONE).id;
    let thread = part.thread(process, 100, "main", cpu_ms);
    fill(&mut part, thread);
    part.finish();
    lab
}

const MAIN: &str =
    "_start|/lib/libc.so.6+160|__libc_start_main|%Py_BytesMain|<module>@/proj/train.py:50|%_PyEval";
const LINEAR: &str = "forward@/proj/model.py:12|%_PyEval|\
    forward@/venv/lib/python3.12/site-packages/torch/linear.py:125|%cfunction_call|dispatch|redispatch|addmm";
const AUTOGRAD: &str =
    "step@/proj/train.py:22|(thread pt_autograd_0)|/lib/libc.so.6+320|start_thread|Engine::evaluate";

/// A training step with an idle pool, in one part; and a native child and a static one, in another.
pub(crate) fn training() -> Lab {
    let lab = Lab::new();
    let mut part = Part::begin(&lab.path("out"));
    let python = part.process(100, "python train.py", 900, ProcessId::NONE).id;
    let main = part.thread(python, 100, "python", 800);
    let autograd = part.thread(python, 101, "pt_autograd_0", 100);
    host_work(&mut part, python, [main, autograd]);
    gpu_work(&mut part, python, [main, autograd]);
    part.metric(Track::default(), "CPU load", Unit::Percent, &[(100, 100), (1100, 200)]);
    let of_python = Track { process: python, ..Track::default() };
    part.metric(of_python, "RSS", Unit::Bytes, &[(0, 1000), (1500, 5000)]);
    part.finish();

    let mut part = Part::begin(&lab.path("out"));
    let child = part.process(200, "./split", 1000, python).id;
    let thread = part.thread(child, 200, "split", 1000);
    part.run(on(thread), 0..600, "_start|main#split.c:60|work#split.c:20 > inlined_leaf#split.c:9");
    part.run(
        on(thread),
        600..900,
        "_start|main#split.c:61|walk#split.c:30|walk#split.c:30|walk#split.c:31|addmm",
    );
    part.run(on(thread), 900..950, "_start|main#split.c:62|/lib/libz.so.1+4096");
    part.run(on(thread), 950..980, "(truncated)|(jit)");
    part.run(on(thread), 980..1000, "_start|main#split.c:62|(lanescope)");
    let (unseen, not_followed) =
        (part.process(300, "/bin/busybox true", 0, python), part.name("it is static"));
    part.push(Process { not_followed, sampler: Sampler::Off, cpu_ns: None, ..unseen });
    part.finish();
    lab
}

fn host_work(part: &mut Part, python: ProcessId, [main, autograd]: [TrackId; 2]) {
    let (id, name) = (part.id(), part.name("step"));
    let range_path = part.push(RangePath { id, name, ..RangePath::default() }).id;
    part.push(Range { track: main, start_ns: at(100), duration_ns: 500 * MS, name, ..Range::default() });
    part.run(on(main), 0..100, "_start|%Py_BytesMain|%Py_Initialize");
    part.run(
        Sample { range_path, ..on(main) },
        100..300,
        &format!("{MAIN}|step@/proj/train.py:21|%_PyEval|%long_add"),
    );
    part.run(Sample { range_path, ..on(main) }, 300..600, &format!("{MAIN}|step@/proj/train.py:21|{LINEAR}"));
    part.run(on(autograd), 600..700, &format!("{MAIN}|{AUTOGRAD}"));
    let (id, name) = (part.id(), part.name("instructions"));
    part.push(ThreadCounter { id, track: main, name, value: 7 });

    let backward = format!("{MAIN}|step@/proj/train.py:22|pthread_cond_wait");
    let backward = part.wait(main, 600..750, WaitKind::Condition, &backward);
    part.push(Wait { waker: autograd, woken_ns: Some(at(749)), ..backward });
    // It spins for half of the time.
    let synchronize = format!("{MAIN}|step@/proj/train.py:23|cuStreamSynchronize");
    part.run(on(main), 800..990, &synchronize);
    let synchronize = part.wait(main, 800..1180, WaitKind::Gpu, &synchronize);
    part.push(Wait { cpu_ns: 190 * MS, ..synchronize });
    // One sample fell into these, and weighs more than the wait that it hit.
    let read = format!("{MAIN}|load@/proj/data.py:7|read");
    let (stack, path) = (part.stack(&read), part.name("/data/shard.bin"));
    part.push(Sample { start_ns: at(1201), weight_ns: 10 * MS, stack, ..on(main) });
    for number in 0..10 {
        let read = part.wait(main, 1200 + 10 * number..1205 + 10 * number, WaitKind::File, &read);
        part.push(Wait { path, bytes: Some(4096), cpu_ns: if number == 0 { 10 * MS } else { 0 }, ..read });
    }
    for tid in 110..114 {
        let pool = part.thread(python, tid, "pool", 0);
        let idle = part.wait(pool, 0..WALL_MS, WaitKind::Futex, "start_thread|pool_worker|futex");
        part.push(idle);
    }
}

fn gpu_work(part: &mut Part, process: ProcessId, [main, autograd]: [TrackId; 2]) {
    let (gpu, unused, id) = (part.gpu(0), part.gpu(1), part.id());
    let stream = part.push(Track { id, process, kind: TrackKind::Stream, number: 7, ..gpu }).id;
    let forward = part.launch(
        [main, stream],
        300..500,
        &format!("{MAIN}|step@/proj/train.py:21|{LINEAR}|gemm(float*)"),
    );
    let backward = part.launch([autograd, stream], 600..1000, &format!("{MAIN}|{AUTOGRAD}|gemm_backward"));
    let node = part.launch(
        [main, stream],
        1400..1500,
        &format!("{MAIN}|serve@/proj/train.py:41|replay|gemm(float*)"),
    );
    let capture_stack = part.stack(&format!("{MAIN}|serve@/proj/train.py:38|{LINEAR}"));
    [forward, backward, Kernel { capture_stack, ..node }]
        .into_iter()
        .for_each(|kernel| _ = part.push(kernel));

    let upload =
        part.launch([main, stream], 1500..1530, &format!("{MAIN}|load@/proj/data.py:8|host to device"));
    let Kernel { track, start_ns, duration_ns, name, launch, stack, .. } = upload;
    part.push(Transfer { track, start_ns, duration_ns, name, launch, stack, ..Transfer::default() });
    let launch = part.launch([main, stream], 1600..1620, "|").launch;
    part.push(Memset { track, start_ns: at(1600), duration_ns: 20 * MS, launch, ..Memset::default() });

    part.metric(gpu, "utilisation", Unit::Percent, &[(100, 0), (600, 80)]);
    part.metric(gpu, "power", Unit::Milliwatts, &[(0, 100_000), (1000, 500_000)]);
    part.metric(gpu, "throttled by power", Unit::Percent, &[(100, 0), (1600, 100)]);
    part.metric(unused, "throttled by heat", Unit::Percent, &[(100, 100)]);
}

/// A thread that runs for 300 ms and sleeps for 700, sampled by both clocks.
pub(crate) fn real_time() -> Lab {
    one_thread(300, |part, thread| {
        let real = Sample { kind: SampleKind::RealTime, ..on(thread) };
        part.run(on(thread), 0..300, "main|work");
        part.run(real, 0..300, "main|work");
        part.run(real, 300..1000, "main|nap");
    })
}
