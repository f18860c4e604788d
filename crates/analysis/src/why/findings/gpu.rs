//! Faults in how a GPU is driven, and in its kernels.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::Table;
use lanescope_model::rows::{Direction, Gpu, MemoryKind, Role, Transfer};
use lanescope_store::Query;

use super::{Fault, Inquiry, Suspect};
use crate::gpu_time::Class;
use crate::why::graph::{Deed, Traits};
use crate::why::idle::IdleCause;
use crate::why::path::PathKind;
use crate::why::places::{Place, foremost};
use crate::why::replay::{Change, Effect};
use crate::{AnnotatedKernel, BoundKind, annotate};

pub(super) const SUSPECTS: &[fn(&Inquiry) -> Option<Suspect>] = &[
    synchronization,
    pageable,
    exposed_copies,
    allocation,
    communication,
    throttling,
    divergence,
    memory_bound,
];

/// Bytes a nanosecond from pinned memory over PCIe 4, for a run that has no large pinned copy to measure.
const PINNED_RATE: f64 = 24.0;
/// The starts of the architectures that have PCIe 5, which is twice as fast.
const WITH_PCIE_5: [&str; 6] = ["sm_90", "sm_10", "sm_12", "gfx94", "gfx95", "gfx12"];
const LARGE_COPY_BYTES: i64 = 1 << 20;
const NOTABLE_THROTTLING_PERCENT: f64 = 10.0;
/// A kernel with a smaller share of its lanes active is divergent.
const FULL_LANES: f64 = 0.75;
/// PyTorch's functions that wait for the GPU, and what its users call them.
const HIDDEN: [(&str, &str); 4] = [
    ("_local_scalar_dense", "`.item()`, or a tensor used as a Python number or condition,"),
    ("nonzero", "`nonzero`, or indexing by a mask,"),
    ("unique", "`unique`"),
    ("copy_", "A blocking copy, such as `.cpu()` or `.to()`,"),
];

impl Inquiry<'_> {
    /// Pageable copies that are large enough for their speed to matter: the work, and the calls that wait for it.
    fn staged(&self) -> (Vec<usize>, Vec<usize>) {
        let stacks = &self.graph.stacks;
        let mut copies = self.repeated(|traits| traits.is_work() && traits.is_pageable);
        copies.retain(|&it| self.usage[it].ns / self.usage[it].count as i64 >= 10_000);
        let callers =
            BTreeSet::from_iter(copies.iter().map(|&it| stacks.origin(stacks.parent(self.node(it)))));
        let is_its_call = |traits: &Traits| {
            (traits.waits_for_gpu() || traits.deed == Deed::Call(Role::Copy))
                && callers.contains(&stacks.origin(stacks.parent(traits.node)))
        };
        (copies, self.those(is_its_call))
    }

    fn synchronizations(&self) -> Vec<usize> {
        let mut waits =
            self.repeated(|it| matches!(it.deed, Deed::Call(Role::Synchronize) | Deed::Blocked(Role::Copy)));
        let staged = self.staged().1;
        waits.retain(|it| !staged.contains(it));
        waits
    }

    fn allocations(&self) -> Vec<usize> {
        self.repeated(|traits| matches!(traits.deed, Deed::Call(Role::Allocate | Role::Free)))
    }

    fn kernels_named(&self, name: &str) -> Vec<usize> {
        self.those(|traits| traits.is_work() && self.graph.stacks.function(traits.node).name == name)
    }

    fn kernel_times(&self) -> BTreeMap<&str, i64> {
        let mut times = BTreeMap::new();
        for &(_, node, ns) in self.path.times.iter().filter(|row| row.0.0 == PathKind::Kernel) {
            *times.entry(&*self.graph.stacks.function(node).name).or_default() += ns;
        }
        times.retain(|_, ns| self.matters(*ns));
        times
    }
}

fn scaled(keeps: f64) -> Effect {
    Effect { keeps, is_freed: false }
}

/// With it comes the run as it would be with all else that drains the queue mended, if anything does.
pub(super) fn launches(inquiry: &Inquiry) -> Option<(Suspect, Option<Change>)> {
    let idle_ns = inquiry.idle.ns(IdleCause::LaunchBound) + inquiry.idle.ns(IdleCause::Synchronization);
    let (launches, stacks) = (inquiry.those(Traits::is_launch), &inquiry.graph.stacks);
    let (count, work) = (inquiry.total(&launches).count, inquiry.total(&inquiry.those(Traits::is_work)));
    (inquiry.matters(idle_ns) && count >= 100).then_some(())?;
    let evidence = format!(
        "There {}, whose work takes {:.1} µs on average, and the GPU is idle between them for {}.",
        inquiry.how_often(count, "launch", "launches"),
        work.ns as f64 / count as f64 / 1e3,
        inquiry.percent(idle_ns)
    );
    let remedy = "Capture the step in a CUDA or HIP graph (torch.compile with mode=\"reduce-overhead\" does), fuse \
                  kernels, or use larger batches.";
    let place =
        foremost(stacks, launches.iter().map(|&it| (inquiry.node(it), inquiry.usage[it].count as i64)));
    let drains = [inquiry.synchronizations(), inquiry.staged().1, inquiry.allocations()].concat();
    let mut suspect =
        inquiry.suspect(Fault::LaunchBound, place, evidence, remedy).with(&drains, Effect::GONE);
    let mended = (!drains.is_empty()).then(|| suspect.change.clone());
    suspect.change.has_free_launches = true;
    Some((suspect, mended))
}

fn synchronization(inquiry: &Inquiry) -> Option<Suspect> {
    let (waits, stacks) = (inquiry.synchronizations(), &inquiry.graph.stacks);
    let longest = waits.iter().copied().max_by_key(|&it| inquiry.usage[it].ns)?;
    let place = inquiry.place(&waits);
    let here = Vec::from_iter(waits.iter().copied().filter(|&it| inquiry.place(&[it]) == place));
    let node = inquiry.node(here.iter().copied().max_by_key(|&it| inquiry.usage[it].ns).unwrap_or(longest));
    let has = |word| stacks.outwards(node).any(|node| stacks.function(node).name.contains(word));
    let hidden = HIDDEN.iter().find(|(word, _)| has(*word)).map(|(_, what)| String::from(*what));
    // A small copy and the wait after it are one synchronisation.
    let count = |deed| {
        inquiry
            .total(&Vec::from_iter(waits.iter().copied().filter(|&it| inquiry.graph.traits[it].deed == deed)))
            .count
    };
    let evidence = format!(
        "{} waits for the GPU, which then has nothing queued. In all there {}, and the host is in them for {}.",
        hidden.unwrap_or_else(|| stacks.function(node).name.to_string()),
        inquiry.how_often(
            count(Deed::Call(Role::Synchronize)).max(count(Deed::Blocked(Role::Copy))),
            "wait",
            "waits"
        ),
        inquiry.percent(inquiry.total(&waits).ns)
    );
    let remedy =
        "Unless the host needs the result at once, keep it on the GPU and read it once in many steps.";
    Some(inquiry.suspect(Fault::Synchronization, place, evidence, remedy).with(&waits, Effect::GONE))
}

fn pageable(inquiry: &Inquiry) -> Option<Suspect> {
    let ((copies, calls), graph) = (inquiry.staged(), inquiry.graph);
    copies.first()?;
    // Bytes and nanoseconds, of pinned and of pageable copies.
    let (mut sums, columns) = ([[0.0; 2]; 2], &["bytes", "direction", "source_memory", "target_memory"]);
    let query = Query { window: Some(graph.window.clone()), ..Query::columns(columns) };
    inquiry.case.recording.for_each(&query, |copy: Transfer| {
        let is_pageable = [copy.source_memory, copy.target_memory].contains(&MemoryKind::Pageable);
        let crosses = matches!(copy.direction, Direction::HostToDevice | Direction::DeviceToHost);
        if let Some(bytes) = copy.bytes.filter(|&bytes| crosses && (is_pageable || bytes >= LARGE_COPY_BYTES))
        {
            let sums = &mut sums[usize::from(is_pageable)];
            (sums[0], sums[1]) = (sums[0] + bytes as f64, sums[1] + copy.duration_ns as f64);
        }
    });
    let [pinned, pageable] = sums.map(|[bytes, ns]| Some(bytes / ns).filter(|rate| rate.is_normal()));
    let is_new =
        |gpu: Gpu| WITH_PCIE_5.iter().any(|start| graph.catalog.name(gpu.architecture).starts_with(start));
    let rated = if graph.catalog.all().any(is_new) { 2.0 * PINNED_RATE } else { PINNED_RATE };
    let keeps = pageable.map_or(1.0, |rate| (rate / pinned.unwrap_or(rated)).clamp(0.0, 1.0));
    let evidence = format!(
        "There {}{}. They take {} on the GPU, and the host waits for them.",
        inquiry.how_often(inquiry.total(&copies).count, "such copy", "such copies"),
        pageable.map(|rate| format!(", at {rate:.1} GB/s")).unwrap_or_default(),
        inquiry.percent(inquiry.total(&copies).ns)
    );
    let remedy = "Use pinned memory and asynchronous copies (pin_memory=True and non_blocking=True, or cudaMallocHost).";
    let suspect = inquiry.suspect(Fault::PageableCopies, inquiry.place(&copies), evidence, remedy);
    Some(suspect.with(&calls, Effect::GONE).with(&copies, Effect { keeps, is_freed: true }))
}

fn exposed_copies(inquiry: &Inquiry) -> Option<Suspect> {
    let stacks = &inquiry.graph.stacks;
    // Within a GPU, a copy is work like a kernel's.
    let crosses = |node| stacks.function(node).name.contains("host");
    let copies =
        inquiry.repeated(|it| it.deed == Deed::Work(Class::Copy) && !it.is_pageable && crosses(it.node));
    let nodes = BTreeSet::from_iter(copies.iter().map(|&it| inquiry.node(it)));
    let on_path = inquiry.path.times.iter().filter(|row| row.0.0 == PathKind::Copy && nodes.contains(&row.1));
    let exposed_ns = on_path.map(|row| row.2).sum();
    inquiry.matters(exposed_ns).then_some(())?;
    let evidence =
        format!("Copies to or from the host are {} of the critical path.", inquiry.percent(exposed_ns));
    let remedy = "Copy the next batch on a second stream while this one is computed, or move fewer bytes.";
    let suspect = inquiry.suspect(Fault::ExposedCopies, inquiry.place(&copies), evidence, remedy);
    Some(Suspect { most_ns: inquiry.whole_ns - exposed_ns, ..suspect }.with(&copies, scaled(0.0)))
}

fn allocation(inquiry: &Inquiry) -> Option<Suspect> {
    let calls = inquiry.allocations();
    let total = inquiry.total(&calls);
    inquiry.matters(total.ns).then_some(())?;
    let evidence = format!(
        "There {} to allocate or free, and the host is in them for {}.",
        inquiry.how_often(total.count, "call", "calls"),
        inquiry.percent(total.ns)
    );
    let remedy = "Allocate once and reuse the memory, or use a pool (cudaMallocAsync); in PyTorch, do not call empty_cache.";
    Some(
        inquiry
            .suspect(Fault::Allocation, inquiry.place(&calls), evidence, remedy)
            .with(&calls, Effect::GONE),
    )
}

fn communication(inquiry: &Inquiry) -> Option<Suspect> {
    let kernels = inquiry.those(|traits| traits.deed == Deed::Work(Class::Communication));
    let is_kernel = |node| inquiry.graph.stacks.function(node).kind.is_gpu_work();
    let exposed_ns = inquiry
        .on_path(|kind, node| kind == PathKind::Communication && is_kernel(node))
        .iter()
        .map(|it| it.1)
        .sum();
    inquiry.matters(exposed_ns).then_some(())?;
    let evidence = format!("Communication kernels are {} of the critical path.", inquiry.percent(exposed_ns));
    let remedy = "Start it earlier and asynchronously (async_op=True, smaller buckets, prefetching), so that it runs \
                  beside compute. If it is waiting for a slower rank, mend that one.";
    let suspect = inquiry.suspect(Fault::Communication, inquiry.place(&kernels), evidence, remedy);
    // Hidden or not, it takes as long.
    let most_ns =
        inquiry.whole_ns - inquiry.graph.busiest_communication_ns(inquiry.case.scope.span(inquiry.graph));
    Some(Suspect { most_ns, ..suspect }.with(&kernels, scaled(0.0)))
}

fn throttling(inquiry: &Inquiry) -> Option<Suspect> {
    let is_used = |gpu| inquiry.graph.lanes.iter().any(|lane| lane.track.gpu == gpu && !lane.acts.is_empty());
    let causes =
        [("power", "Check its power limit (nvidia-smi -q -d POWER)."), ("heat", "Check its cooling.")];
    let measure = |(cause, remedy)| {
        let (track, percent, _) =
            inquiry.metric(&format!("throttled by {cause}"), |track| is_used(track.gpu))?;
        Some((track.gpu, percent, cause, remedy)).filter(|_| percent >= NOTABLE_THROTTLING_PERCENT)
    };
    let (gpu, percent, cause, remedy) =
        causes.into_iter().filter_map(measure).max_by(|a, b| a.1.total_cmp(&b.1))?;
    let (_, mean, max) =
        inquiry.metric("SM clock", |track| track.gpu == gpu).filter(|clock| clock.1 > 0.0)?;
    let evidence = format!(
        "It is throttled by {cause} for {percent:.0}% of the time, and runs at {mean:.0} MHz where it can reach {max:.0}. \
         The gain is for kernels that keep pace with the clock."
    );
    let kernels = inquiry.those(|traits| traits.deed == Deed::Work(Class::Compute));
    Some(
        inquiry
            .suspect(Fault::Throttling, Place::default(), evidence, remedy)
            .with(&kernels, scaled(mean / max)),
    )
}

/// By samples or cycles where there are any, since a divergent loop that takes no time costs nothing.
fn lanes_over_time(kernel: &AnnotatedKernel) -> Option<f64> {
    let measure = kernel.tally.weights().iter().position(|&weight| weight > 0)?;
    let weighed = kernel
        .instructions
        .iter()
        .filter_map(|it| Some((it.tally.mean_lanes()?, it.tally.weights()[measure] as f64)));
    let (lanes, weight) =
        weighed.fold((0.0, 0.0), |sum, (lanes, weight)| (sum.0 + lanes * weight, sum.1 + weight));
    (weight > 0.0).then(|| lanes / weight)
}

fn divergence(inquiry: &Inquiry) -> Option<Suspect> {
    let (recording, times) = (inquiry.case.recording, inquiry.kernel_times());
    let has_lanes = [Table::InstructionCounts, Table::PcSamples, Table::WaveInstructions];
    (!times.is_empty() && has_lanes.iter().any(|&table| recording.row_count(table) > 0)).then_some(())?;
    let annotation = annotate(recording, Some(&|name| times.contains_key(name)));
    let divergent = annotation.kernels.iter().filter_map(|kernel| {
        let (lanes, width) = (lanes_over_time(kernel)?, kernel.resources.lanes? as f64);
        let lost_ns = *times.get(kernel.name?)? as f64 * (1.0 - lanes / width);
        (lanes < FULL_LANES * width).then_some((kernel, lanes, width, lost_ns))
    });
    let (kernel, lanes, width, _) = divergent.max_by(|a, b| a.3.total_cmp(&b.3))?;
    let doubt = if kernel.tally.weights()[..2] == [0, 0] {
        ", and is too high if it waits for memory, which --pc-sampling would show"
    } else {
        ""
    };
    let evidence = format!(
        "On average {lanes:.1} of its {width} lanes are active. The gain is for all being so{doubt}."
    );
    let remedy = "Arrange the data so that neighbouring threads take the same branch; `lanescope annotate` shows where they part.";
    in_kernel(inquiry, Fault::Divergence, kernel.name?, evidence, remedy, lanes / width)
}

fn memory_bound(inquiry: &Inquiry) -> Option<Suspect> {
    let times = inquiry.kernel_times();
    let bound = inquiry.case.measured.iter().filter_map(|kernel| {
        let bound = kernel.figures.bound.filter(|bound| bound.kind == BoundKind::Memory)?;
        Some((&kernel.name, bound, *times.get(kernel.name.as_str())?))
    });
    let (name, bound, _) = bound.max_by_key(|kernel| kernel.2)?;
    let unit = bound.roof.trim_end_matches("_percent").to_uppercase();
    let evidence = format!(
        "It uses {:.0}% of the {unit} bandwidth. The gain is for moving half the bytes.",
        bound.percent
    );
    let remedy =
        "Fuse it with its neighbours, use a smaller type, or keep what it reads again in shared memory.";
    in_kernel(inquiry, Fault::MemoryBound, name, evidence, remedy, 0.5)
}

fn in_kernel(
    inquiry: &Inquiry,
    fault: Fault,
    name: &str,
    evidence: String,
    remedy: &str,
    keeps: f64,
) -> Option<Suspect> {
    let launches = inquiry.kernels_named(name);
    let suspect = inquiry.suspect(fault, inquiry.place(&launches), evidence, remedy);
    Some(Suspect { kernel: Some(name.into()), ..suspect }.with(&launches, scaled(keeps)))
}
