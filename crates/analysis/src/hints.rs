//! What to try next, where the figures point plainly at something.

use crate::{CopySummary, GpuFigures};

/// What CUPTI adds to each traced graph node on an H100: see `docs/performance.md`.
const NODE_COST_NS: f64 = 260.0;

pub(crate) fn hints(gpu: &GpuFigures, gpus_used: usize, copies: &[CopySummary]) -> Vec<String> {
    let (Some(span_ns @ 1..), Some(kernels)) = (gpu.time.span_ns, gpu.kernel_count) else {
        return Vec::new();
    };
    let percent_of_span = |ns: f64| 100.0 * ns / span_ns as f64;
    let nodes = gpu.graph_node_count.unwrap_or(0);
    let mut hints = Vec::new();

    // Long pauses, such as loading a model, would hide a cost that matters while the graphs run.
    let working_ns =
        gpu.time.busy_ns.unwrap_or(0) as f64 + gpu.time.idle_in_short_gaps_ns.unwrap_or(0) as f64;
    let node_cost = (100.0 * nodes as f64 * NODE_COST_NS / gpus_used as f64 / working_ns.max(1.0)).min(100.0);
    if node_cost >= 3.0 {
        hints.push(format!(
            "tracing {nodes} graph nodes one by one probably took about {node_cost:.0}% of the GPU's working time; \
             `record --graphs whole` times each graph as one, at far less cost"
        ));
    }
    let short_gaps = percent_of_span(gpu.time.idle_in_short_gaps_ns.unwrap_or(0) as f64);
    if short_gaps >= 25.0 && kernels >= 100 && nodes < kernels / 2 {
        hints.push(format!(
            "the GPU sat idle in gaps under 1 ms for {short_gaps:.0}% of its active span, so the host is probably \
             the limit; try larger batches, fused kernels or CUDA graphs"
        ));
    }
    let pageable_ns: f64 = copies.iter().filter(|copy| copy.pageable).map(|copy| copy.total_ns as f64).sum();
    let pageable = percent_of_span(pageable_ns / gpus_used as f64);
    if pageable >= 10.0 {
        hints.push(format!(
            "copies to or from pageable memory took {pageable:.0}% of the GPU's active span; pinned memory is faster, \
             and can overlap with kernels"
        ));
    }
    hints
}
