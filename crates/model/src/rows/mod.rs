//! The tables of a recording. Names here are the format on disk: add, but never change.
//! `docs/format.md` describes them for users.

mod codes;
pub mod rocprof;

pub use codes::*;

use crate::schema::tables;
use crate::{
    Cell, Column, CommunicatorId, CorrelationId, CounterId, DetailsId, FrameId, GpuFunctionId, GpuId,
    InstructionId, InstrumentedId, NameId, NoticeId, PathId, ProcessId, PropertyId, RawTraceId, Real, Row,
    Schema, Shape, SourceLineId, StackId, TrackId, VariantId,
};

tables! {
    Entity Processes "processes": Process {
        id: ProcessId,
        pid: i64,
        parent: ProcessId,
        command: NameId,
        rank: Option<i64>,
        start_ns: i64,
        end_ns: Option<i64>,
        exit_code: Option<i64>,
        signal: Option<i64>,
        /// Without its children's, as far as those are known.
        cpu_ns: Option<i64>,
        peak_rss_bytes: Option<i64>,
        /// When it was last looked at.
        rss_bytes: Option<i64>,
        minor_faults: Option<i64>,
        major_faults: Option<i64>,
        voluntary_switches: Option<i64>,
        involuntary_switches: Option<i64>,
        sampler: Sampler,
        /// Samples asked for in a second of a thread's CPU time.
        sample_rate: Option<i64>,
        /// Why its last program was not recorded, if it was not.
        not_followed: NameId,
        /// How many its job has.
        ranks: Option<i64>,
    }

    Entity Gpus "gpus": Gpu {
        id: GpuId,
        uuid: NameId,
        name: NameId,
        /// Its number in the first process that used it.
        ordinal: i64,
        architecture: NameId,
        processors: Option<i64>,
        memory_bytes: Option<i64>,
    }

    Entity Tracks "tracks": Track {
        id: TrackId,
        process: ProcessId,
        kind: TrackKind,
        /// The thread's id, or the vendor's number for the stream.
        number: i64,
        name: NameId,
        gpu: GpuId,
        unit: Unit,
        /// This and the rest are a thread's.
        creator: TrackId,
        start_ns: Option<i64>,
        end_ns: Option<i64>,
        cpu_ns: Option<i64>,
        minor_faults: Option<i64>,
        major_faults: Option<i64>,
        voluntary_switches: Option<i64>,
        involuntary_switches: Option<i64>,
    }

    /// A function that `--instrument` chose.
    Entity Instrumented "instrumented": Instrumented {
        id: InstrumentedId,
        name: NameId,
        /// The path of its library, or of its Python file.
        module: NameId,
        address: Option<i64>,
        bytes: Option<i64>,
        /// Why it was not patched.
        skip_cause: NameId,
        calls: i64,
        /// Those of them that were too short to have a row.
        short_calls: i64,
    }

    /// One process's view of a communicator. Its members have the same `members` and `number`.
    Entity Communicators "communicators": Communicator {
        id: CommunicatorId,
        process: ProcessId,
        /// Their ranks in the job, in their order here.
        members: NameId,
        /// Counts the process's communicators with those members, from 0.
        number: i64,
        size: i64,
    }

    /// The total of one of the CPU's counters over a thread's life.
    Entity ThreadCounters "thread_counters": ThreadCounter {
        id: CounterId,
        track: TrackId,
        name: NameId,
        value: i64,
    }

    /// A place in the code. At an address in inlined code, it is the innermost function.
    Entity Frames "frames": Frame {
        id: FrameId,
        kind: FrameKind,
        /// Demangled. None if the address has not been resolved.
        function: NameId,
        file: NameId,
        line: Option<i64>,
        /// The frame, at the same address, of the function that this one was inlined into.
        inlined_into: FrameId,
        /// The path of the executable or library.
        module: NameId,
        build_id: NameId,
        /// As the module's own symbols count it. In a caller, it lies inside the call instruction.
        address: Option<i64>,
    }

    /// A frame, called from the stack `parent`.
    Entity Stacks "stacks": Stack {
        id: StackId,
        parent: StackId,
        frame: FrameId,
    }

    /// A label, under the labels of `parent`.
    Entity RangePaths "range_paths": RangePath {
        id: PathId,
        parent: PathId,
        name: NameId,
        /// The labels are another thread's, and were matched to the launch by time.
        estimated: bool,
    }

    /// Something that the reader of a recording should know.
    Entity Notices "notices": Notice {
        id: NoticeId,
        process: ProcessId,
        kind: NoticeKind,
        message: NameId,
        count: i64,
    }

    /// A kernel, or a function that kernels call, in one code object.
    Entity GpuFunctions "gpu_functions": GpuFunction {
        id: GpuFunctionId,
        /// Demangled.
        name: NameId,
        symbol: NameId,
        /// The digest that names its code object's file.
        code: NameId,
        /// None until that file has been read.
        architecture: NameId,
        address: i64,
        /// Of a wave.
        lanes: Option<i64>,
        registers: Option<i64>,
        scalar_registers: Option<i64>,
        accumulation_registers: Option<i64>,
        static_shared_bytes: Option<i64>,
        local_bytes: Option<i64>,
        spilled_registers: Option<i64>,
    }

    /// One build of a kernel with one shape, in a run that read counters at launches.
    Entity KernelVariants "kernel_variants": KernelVariant {
        id: VariantId,
        /// Its GPU's.
        track: TrackId,
        /// Demangled. None for all graphs together.
        name: NameId,
        grid_x: i64,
        grid_y: i64,
        grid_z: i64,
        block_x: i64,
        block_y: i64,
        block_z: i64,
        registers: Option<i64>,
        static_shared_bytes: Option<i64>,
        dynamic_shared_bytes: Option<i64>,
        launches: i64,
        /// The launches that the filters chose and that were not measured, and why the last was not.
        skipped: i64,
        skip_cause: NameId,
    }

    /// What one of AMD's shader engines logged of one kernel, before it is decoded.
    Entity RawTraces "raw_traces": RawTrace {
        id: RawTraceId,
        /// Its GPU's.
        track: TrackId,
        /// Demangled.
        kernel: NameId,
        dispatch: i64,
        launched_ns: i64,
        engine: i64,
        clock_mhz: i64,
        /// The digests that name its own file and its code object's.
        data: NameId,
        code: NameId,
        /// This and the rest are how the log knows that code object.
        code_object: i64,
        load_address: i64,
        load_bytes: i64,
    }

    /// A line that an instruction came from, as it was when it was recorded.
    Entity SourceLines "source_lines": SourceLine {
        id: SourceLineId,
        file: NameId,
        line: i64,
        text: NameId,
    }

    /// One instruction of GPU code. What a source does not say of it is left empty.
    Entity Instructions "instructions": Instruction {
        id: InstructionId,
        kernel: NameId,
        /// The vendor's number for it, within a process.
        code_object: Option<i64>,
        /// Its function's, plus its offset in that.
        address: Option<i64>,
        text: NameId,
        file: NameId,
        line: Option<i64>,
        function: GpuFunctionId,
        /// That file and line, with the calls that they were inlined into.
        frame: FrameId,
        /// The address of the load whose result it needs.
        waits_for: Option<i64>,
    }

    /// What rocprofv3's files say of their run and its agents: see [`rocprof`].
    Entity Properties "properties": Property {
        id: PropertyId,
        process: ProcessId,
        agent: Option<i64>,
        name: NameId,
        value: Option<i64>,
        text: NameId,
    }

    /// The rest of what rocprofv3 says of a kernel or a copy. Many share one row.
    Entity WorkDetails "work_details": WorkDetails {
        id: DetailsId,
        /// The id of the thread that launched it.
        thread: Option<i64>,
        kernel_number: Option<i64>,
        /// The grid in work-items, which need not fill their blocks.
        items_x: Option<i64>,
        items_y: Option<i64>,
        items_z: Option<i64>,
        symbol: NameId,
        code_object: Option<i64>,
        static_shared_bytes: Option<i64>,
        static_local_bytes: Option<i64>,
        /// The label that `--kernel-rename` gave it.
        region: NameId,
        source_agent: Option<i64>,
        target_agent: Option<i64>,
    }

    Span Ranges "ranges": Range {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        domain: NameId,
        id: CorrelationId,
        parent: CorrelationId,
        external_id: Option<i64>,
        kind: RangeKind,
        /// Its end was never seen: the duration runs to when its thread, process or session ended.
        unfinished: bool,
        /// The correlation id that an imported file of rocprofv3's gave it.
        vendor_id: CorrelationId,
    }

    /// The tensors that an operator was given, as its framework writes them.
    Instant OperatorInputs "operator_inputs": OperatorInput {
        track: TrackId,
        start_ns: i64,
        range: CorrelationId,
        shapes: NameId,
        types: NameId,
    }

    /// One call of a function that another profiler traced. Its own time is also among the samples.
    Span FunctionCalls "function_calls": FunctionCall {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
    }

    Instant Marks "marks": Mark {
        track: TrackId,
        start_ns: i64,
        name: NameId,
        domain: NameId,
        vendor_id: CorrelationId,
    }

    Instant Samples "samples": Sample {
        track: TrackId,
        start_ns: i64,
        kind: SampleKind,
        /// The time that it stands for.
        weight_ns: i64,
        stack: StackId,
        range_path: PathId,
    }

    /// A thread's waits never overlap.
    Span Waits "waits": Wait {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        /// The function that waited. `stack` ends with its caller.
        name: NameId,
        kind: WaitKind,
        stack: StackId,
        /// The weight of the CPU-time samples taken inside it. It is right only in sums.
        cpu_ns: i64,
        /// The address of a lock, a descriptor, or a child's pid.
        object: Option<i64>,
        /// What the descriptor named.
        path: NameId,
        bytes: Option<i64>,
        /// The thread that ended it, when, and from where.
        waker: TrackId,
        woken_ns: Option<i64>,
        waker_stack: StackId,
        unfinished: bool,
    }

    Instant Metrics "metrics": Metric {
        track: TrackId,
        start_ns: i64,
        value: i64,
        /// The value before rounding, if it is not whole.
        exact: Option<Real>,
    }

    Span Calls "calls": Call {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        id: CorrelationId,
        parent: CorrelationId,
        external_id: Option<i64>,
        role: Role,
        /// The vendor's result; null if the call never returned.
        status: Option<i64>,
        stream: TrackId,
        /// Numbers the vendor's event objects within a process.
        event: Option<i64>,
        /// The node that the call added to a graph, in place of running anything.
        graph_node: Option<i64>,
        /// It ends with the driver's caller.
        stack: StackId,
        /// Its interface, as an imported file of rocprofv3's names it.
        domain: NameId,
        vendor_id: CorrelationId,
    }

    /// One rank's side of a message, a collective or a file's access: from the start of the call that posted it to
    /// the end of the one that completed it.
    Span Messages "messages": Message {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        kind: MessageKind,
        communicator: CommunicatorId,
        /// The other side's rank in the job, or the root's.
        peer: Option<i64>,
        tag: Option<i64>,
        bytes: Option<i64>,
        /// The same on all sides, of those with one communicator, pair of ranks and tag.
        sequence: Option<i64>,
        posted_by: CorrelationId,
        completed_by: CorrelationId,
    }

    /// One run of an OpenMP region, on the thread that began it.
    Span ParallelRegions "parallel_regions": ParallelRegion {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        stack: StackId,
        threads: i64,
        /// At barriers and for tasks, summed over its threads.
        waiting_ns: i64,
    }

    Span Kernels "kernels": Kernel {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        /// Demangled.
        name: NameId,
        symbol: NameId,
        launch: CorrelationId,
        /// The ranges open at the launch.
        range_path: PathId,
        /// The ranges open when its graph node was captured.
        capture_path: PathId,
        stack: StackId,
        capture_stack: StackId,
        graph: Option<i64>,
        graph_node: Option<i64>,
        grid_x: i64,
        grid_y: i64,
        grid_z: i64,
        block_x: i64,
        block_y: i64,
        block_z: i64,
        cluster_blocks: Option<i64>,
        registers: Option<i64>,
        static_shared_bytes: Option<i64>,
        dynamic_shared_bytes: Option<i64>,
        local_bytes: Option<i64>,
        /// Numbers a process's kernels, for its counters and samples to refer to.
        dispatch: Option<i64>,
        /// This and the rest are AMD's.
        queue: Option<i64>,
        scalar_registers: Option<i64>,
        accumulation_registers: Option<i64>,
        vendor_id: CorrelationId,
        details: DetailsId,
    }

    /// What a communication kernel did. It has that kernel's track and times, or its call's if it needed no kernel.
    Span Collectives "collectives": Collective {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        launch: CorrelationId,
        group_name: NameId,
        group_size: Option<i64>,
        group_ranks: NameId,
        element_type: NameId,
        input_elements: Option<i64>,
        output_elements: Option<i64>,
        /// Of the input or the output, whichever is larger.
        bytes: Option<i64>,
    }

    /// A GPU counter's total over one kernel.
    Span Counters "counters": Counter {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        kernel: NameId,
        dispatch: Option<i64>,
        value: Real,
        /// These are known where lanescope read it.
        variant: VariantId,
        launch: CorrelationId,
        range_path: PathId,
        /// AMD's number for the launch, which is its kernel's `dispatch` in a trace.
        vendor_dispatch: Option<i64>,
    }

    /// A whole GPU's counter over one interval. The track has its name.
    Span CounterSamples "counter_samples": CounterSample {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        value: Real,
    }

    /// Where `count` waves were when they were sampled.
    Instant PcSamples "pc_samples": PcSample {
        track: TrackId,
        start_ns: i64,
        instruction: InstructionId,
        dispatch: Option<i64>,
        count: i64,
        /// The active lanes, 32 in each half: all 64 bits would leave no value for null.
        mask_low: Option<i64>,
        mask_high: Option<i64>,
        issued: Option<i64>,
        /// Why it did not issue.
        stall: NameId,
        category: NameId,
        /// The waves on its processor.
        waves: Option<i64>,
        /// These three are known where each launch is sampled by itself.
        launch: CorrelationId,
        range_path: PathId,
        stack: StackId,
        vendor_id: CorrelationId,
    }

    /// From here on, the track's GPU is sampled.
    Instant PcSamplers "pc_samplers": PcSampler {
        track: TrackId,
        start_ns: i64,
        /// Between two samples of one processor.
        period_cycles: i64,
        /// The GPU's highest.
        clock_khz: Option<i64>,
        /// Only the samples of chosen kernels are kept.
        filtered: bool,
    }

    /// An instruction's totals over the traced waves of one launch, or over all the launches that were counted.
    Instant InstructionCounts "instruction_counts": InstructionCount {
        track: TrackId,
        start_ns: i64,
        instruction: InstructionId,
        dispatch: Option<i64>,
        hits: i64,
        latency_cycles: Option<i64>,
        stall_cycles: Option<i64>,
        idle_cycles: Option<i64>,
        /// Sums over the hits: the lanes that were active, and those whose predicate was true as well.
        active_lanes: Option<i64>,
        enabled_lanes: Option<i64>,
        launch: CorrelationId,
    }

    /// The life of a wave (a warp) in a slot of a processor.
    Span Waves "waves": Wave {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        /// Its kernel's.
        name: NameId,
        id: CorrelationId,
        dispatch: Option<i64>,
        engine: Option<i64>,
        processor: i64,
        simd: Option<i64>,
        slot: i64,
    }

    /// One instruction that a traced wave ran.
    Span WaveInstructions "wave_instructions": WaveInstruction {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        wave: CorrelationId,
        instruction: InstructionId,
        category: NameId,
        stall_cycles: Option<i64>,
        /// As in a PC sample.
        mask_low: Option<i64>,
        mask_high: Option<i64>,
        /// The 32-byte sectors of global memory that it touched, and the fewest that could hold those bytes.
        sectors: Option<i64>,
        least_sectors: Option<i64>,
    }

    Span Copies "copies": Transfer {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        launch: CorrelationId,
        range_path: PathId,
        capture_path: PathId,
        stack: StackId,
        capture_stack: StackId,
        graph: Option<i64>,
        graph_node: Option<i64>,
        bytes: Option<i64>,
        direction: Direction,
        source_memory: MemoryKind,
        target_memory: MemoryKind,
        vendor_id: CorrelationId,
        details: DetailsId,
    }

    Span Memsets "memsets": Memset {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        launch: CorrelationId,
        range_path: PathId,
        capture_path: PathId,
        stack: StackId,
        capture_stack: StackId,
        graph: Option<i64>,
        graph_node: Option<i64>,
        bytes: Option<i64>,
    }

    /// One run of a graph, where graphs are traced whole and their nodes have no rows.
    Span Graphs "graphs": GraphRun {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        launch: CorrelationId,
        range_path: PathId,
        stack: StackId,
        graph: Option<i64>,
    }

    Instant Allocations "allocations": Allocation {
        track: TrackId,
        start_ns: i64,
        address: i64,
        /// Negative for a release.
        bytes: i64,
        memory: MemoryKind,
    }

    /// An allocation or a release, of scratch memory too, as an imported file of rocprofv3's has it.
    Span MemoryOperations "memory_operations": MemoryOperation {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
        name: NameId,
        vendor_id: CorrelationId,
        thread: Option<i64>,
        agent: Option<i64>,
        queue: Option<i64>,
        address: Option<i64>,
        bytes: Option<i64>,
        flags: Option<i64>,
    }

    /// A launch whose work has no row, or not all of its rows.
    Instant Unfinished "unfinished": UnfinishedLaunch {
        track: TrackId,
        start_ns: i64,
        /// The kernel's, or else the call's.
        name: NameId,
        launch: CorrelationId,
        stream: TrackId,
        fate: Fate,
    }

    /// The host's other clocks at the moment `start_ns`.
    Instant Clocks "clocks": ClockSnapshot {
        track: TrackId,
        start_ns: i64,
        ticks: i64,
        monotonic_ns: i64,
        boottime_ns: i64,
        realtime_ns: i64,
    }

    /// A time in which a process was not recorded. The track is its first thread's.
    Span Pauses "pauses": Pause {
        track: TrackId,
        start_ns: i64,
        duration_ns: i64,
    }

    /// Where a thread stood when a snapshot was taken or its process was killed, which is at `start_ns`.
    Instant Standings "standings": Standing {
        track: TrackId,
        start_ns: i64,
        stack: StackId,
        range_path: PathId,
        /// The function in which it was waiting, if it was. `stack` ends with its caller.
        wait: NameId,
        /// When that wait began, or else when the stack was taken.
        since_ns: Option<i64>,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_begins_with_the_columns_of_its_shape() {
        for schema in Table::ALL.iter().map(|table| table.schema()) {
            let expected: &[&str] = match schema.shape {
                Shape::Entity => &["id"],
                Shape::Instant => &["track", "start_ns"],
                Shape::Span => &["track", "start_ns", "duration_ns"],
            };
            let names: Vec<_> = schema.columns.iter().map(|column| column.name).collect();
            assert!(names.starts_with(expected), "{}", schema.name);
        }
    }
}
