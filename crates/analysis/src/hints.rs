//! How to get a better recording, and what may have distorted this one.

use crate::code::UNNAMED_JIT;
use crate::{FunctionSummary, GpuFigures, GpuSummary, MetricSummary, base_name, sum_of_known};

/// The least that CUPTI adds to each traced graph node on an H100: see `docs/performance.md`.
pub(crate) const NODE_COST_NS: f64 = 250.0;
const NOTABLE_THROTTLING_PERCENT: f64 = 10.0;

pub(crate) fn hints(gpu: &GpuFigures, gpus_used: usize, duration_ns: i64, is_imported: bool) -> Vec<String> {
    let (Some(busy_ns @ 1..), Some(short_gaps_ns)) = (gpu.time.busy_ns, gpu.time.idle_in_short_gaps_ns)
    else {
        return Vec::new();
    };
    // Long pauses, such as loading a model, would hide what matters while the GPU has work.
    let working_ns = busy_ns as f64 + short_gaps_ns as f64;
    let percent = |ns: f64| (100.0 * ns / working_ns).min(100.0);
    let nodes = gpu.graph_node_count.unwrap_or(0);
    let mut hints = Vec::new();

    let node_cost = percent(nodes as f64 * NODE_COST_NS / gpus_used as f64);
    if node_cost >= 3.0 && !is_imported {
        hints.push(format!(
            "tracing {nodes} graph nodes one by one probably took about {node_cost:.0}% of the GPU's working time; \
             `record --graphs whole` times each graph as one, at far less cost"
        ));
    }
    let unused = 100.0 - 100.0 * working_ns / duration_ns.max(1) as f64;
    // A kernel that never ended has no times, and may be what kept it busy.
    if unused >= 50.0 && gpu.unfinished_launches.is_none_or(|launches| launches == 0) {
        hints.push(format!(
            "the GPU had no work for {unused:.0}% of the run; unless that is start-up, look at the host in the timeline"
        ));
    }
    hints
}

/// For each cause, about the GPU that it slowed the longest.
pub(crate) fn throttling(gpus: &[GpuSummary], metrics: &[MetricSummary]) -> Vec<String> {
    let hint = |(name, remedy)| {
        let shares = gpus.iter().filter_map(|gpu| Some((gpu.ordinal, gpu.metric(name, metrics)?.mean)));
        let (ordinal, percent) = shares.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (percent >= NOTABLE_THROTTLING_PERCENT).then(|| {
            format!(
                "GPU {ordinal} was {name} for {percent:.0}% of the run, which slows its kernels; {remedy}"
            )
        })
    };
    [("throttled by power", "check its power limit"), ("throttled by heat", "check its cooling")]
        .into_iter()
        .filter_map(hint)
        .collect()
}

pub(crate) fn gnu_openmp(functions: &[FunctionSummary]) -> Vec<String> {
    let is_gnus = |function: &&FunctionSummary| {
        function.module.as_deref().is_some_and(|it| base_name(it).starts_with("libgomp"))
    };
    let under_ns =
        functions.iter().filter(is_gnus).filter_map(|function| function.time.total_ns).max().unwrap_or(0);
    let all_ns = sum_of_known(functions.iter().map(|function| function.time.self_ns)).unwrap_or(0);
    Vec::from_iter((under_ns > all_ns / 10).then(|| {
        "GCC's OpenMP runtime tells tools nothing; for regions and their waits, run the same program on LLVM's, with \
         LD_PRELOAD=libomp.so.5"
            .into()
    }))
}

pub(crate) fn unnamed_code(functions: &[FunctionSummary]) -> Vec<String> {
    let self_ns = |function: &FunctionSummary| function.time.self_ns.unwrap_or(0) as f64;
    let unnamed: f64 = functions.iter().filter(|function| function.name == UNNAMED_JIT).map(self_ns).sum();
    let percent = 100.0 * unnamed / functions.iter().map(self_ns).sum::<f64>();
    Vec::from_iter((percent >= 10.0).then(|| {
        format!(
            "{percent:.0}% of the CPU time is in generated code that has no names; for those, run node with \
             --perf-basic-prof, or java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer"
        )
    }))
}
