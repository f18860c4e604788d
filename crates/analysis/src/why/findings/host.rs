//! Faults of the host.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_model::rows::{Track, Wait, WaitKind};
use lanescope_store::Query;

use super::{Fault, Inquiry, Suspect};
use crate::why::graph::{Deed, Traits};
use crate::why::idle::IdleCause;
use crate::why::path::PathKind;
use crate::why::places::{Place, foremost};
use crate::why::replay::Effect;
use crate::{CodeKind, NodeId, Selection, metric_steps};

pub(super) const SUSPECTS: &[fn(&Inquiry) -> Option<Suspect>] = &[input, host_work, files, locks, gil, quota];

const NOTABLE_QUOTA_PERCENT: f64 = 10.0;

impl Inquiry<'_> {
    pub(super) fn on_path(&self, is_chosen: impl Fn(PathKind, NodeId) -> bool) -> Vec<(NodeId, i64)> {
        let chosen = self.path.times.iter().filter(|&&(sort, node, _)| is_chosen(sort.0, node));
        chosen.map(|&(_, node, ns)| (node, ns)).collect()
    }

    /// The mean and the greatest value in the scope, of the track with that name whose mean is highest.
    pub(super) fn metric(&self, name: &str, is_chosen: impl Fn(&Track) -> bool) -> Option<(Track, f64, f64)> {
        let (graph, span) = (self.graph, self.case.scope.span(self.graph));
        let is_it = |track: &Track| graph.catalog.name(track.name) == name && is_chosen(track);
        let mut sums =
            BTreeMap::from_iter(graph.catalog.all().filter(is_it).map(|track| (track.id, (track, 0.0, 0.0))));
        sums.first_key_value()?;
        for step in metric_steps(self.case.recording, &Selection::default()) {
            if let Some((_, mean, max)) = sums.get_mut(&step.track) {
                let ns =
                    graph.time(step.span.end).min(span.end) - graph.time(step.span.start).max(span.start);
                *mean += step.value * ns.max(0) as f64 / self.whole_ns.max(1) as f64;
                *max = step.value.max(*max);
            }
        }
        sums.into_values().max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

fn sum(times: &[(NodeId, i64)]) -> i64 {
    times.iter().map(|(_, ns)| ns).sum()
}

fn input(inquiry: &Inquiry) -> Option<Suspect> {
    let (graph, purposes) = (inquiry.graph, inquiry.case.purposes);
    let in_loader = inquiry.on_path(|kind, node| purposes[node.0].loads_input && !kind.is_on_gpu());
    let idle_ns = inquiry.idle.ns(IdleCause::Input);
    if !inquiry.matters(sum(&in_loader)) {
        return fed_by_threads(inquiry, idle_ns);
    }
    let waits = inquiry.those(|traits| {
        purposes[traits.node.0].loads_input && matches!(traits.deed, Deed::Wait(_) | Deed::Loading)
    });
    let has_workers = in_loader.iter().any(|&(node, _)| {
        graph.stacks.outwards(node).any(|node| {
            let name = &graph.stacks.function(node).name;
            name.contains("_worker_loop") || name.contains("_MultiProcessingDataLoaderIter")
        })
    });
    let mut evidence = format!("Loading is {} of the critical path", inquiry.percent(sum(&in_loader)));
    evidence += if has_workers { ", with workers" } else { "" };
    evidence += &if idle_ns > 0 {
        format!(", and idles the GPU for {}.", inquiry.percent(idle_ns))
    } else {
        ".".into()
    };
    let remedy = match has_workers {
        true => {
            "Make this line faster, do it once beforehand or on the GPU, or raise num_workers if cores are free."
        }
        false => {
            "Load in the background (a DataLoader with num_workers and pin_memory=True), or make this line faster."
        }
    };
    let mut suspect = inquiry.suspect(Fault::Input, foremost(&graph.stacks, in_loader), evidence, remedy);
    suspect
        .change
        .keeps
        .iter_mut()
        .zip(purposes)
        .filter(|(_, it)| it.loads_input)
        .for_each(|(keeps, _)| *keeps = 0.0);
    Some(suspect.with(&waits, Effect::GONE))
}

/// A pipeline of the program's own, whose threads hand batches to the one that launches.
fn fed_by_threads(inquiry: &Inquiry, idle_ns: i64) -> Option<Suspect> {
    let (graph, nodes) = (inquiry.graph, BTreeMap::from_iter(inquiry.idle.by_node(IdleCause::Input)));
    let waits = inquiry.repeated(|traits| {
        nodes.contains_key(&traits.node) && matches!(traits.deed, Deed::Wait(kind) if kind != WaitKind::File)
    });
    let idle_ns = idle_ns.min(inquiry.total(&waits).ns);
    // A server that waits for requests is not starved.
    (inquiry.matters(idle_ns) && idle_ns > inquiry.idle.ns(IdleCause::NoRequests)).then_some(())?;
    let place =
        foremost(&graph.stacks, inquiry.on_path(|kind, _| matches!(kind, PathKind::Cpu | PathKind::Wait)));
    let evidence = format!(
        "The GPU is idle for {} while the launching thread waits for another.",
        inquiry.percent(idle_ns)
    );
    let remedy = "Make this line faster, or prepare more batches at once.";
    Some(
        Suspect { most_ns: idle_ns, ..inquiry.suspect(Fault::Input, place, evidence, remedy) }
            .with(&waits, Effect::GONE),
    )
}

fn host_work(inquiry: &Inquiry) -> Option<Suspect> {
    // Before a loop, that is only start-up.
    inquiry.case.steps?;
    let stacks = &inquiry.graph.stacks;
    let times = Vec::from_iter(inquiry.idle.by_node(IdleCause::HostWork));
    let is_known = |&&(node, _): &&(NodeId, i64)| stacks.function(node).kind != CodeKind::Marker;
    let place = foremost(stacks, times.iter().filter(is_known).copied());
    let times =
        Vec::from_iter(times.iter().filter(is_known).filter(|&&it| foremost(stacks, [it]) == place).copied());
    (inquiry.matters(sum(&times)) && place.function.is_some()).then_some(())?;
    let evidence = format!("The GPU is idle for {} while this runs.", inquiry.percent(sum(&times)));
    let remedy =
        "Make it faster, move it to another process or to the GPU, or queue the GPU's work before it.";
    let mut suspect =
        Suspect { most_ns: sum(&times), ..inquiry.suspect(Fault::HostWork, place, evidence, remedy) };
    times.iter().for_each(|(node, _)| suspect.change.keeps[node.0] = 0.0);
    Some(suspect)
}

fn files(inquiry: &Inquiry) -> Option<Suspect> {
    let (graph, waits) = (inquiry.graph, inquiry.those(|traits| traits.deed == Deed::Wait(WaitKind::File)));
    let nodes = BTreeSet::from_iter(waits.iter().map(|&it| inquiry.node(it)));
    let times = inquiry.on_path(|kind, node| kind == PathKind::Wait && nodes.contains(&node));
    inquiry.matters(sum(&times)).then_some(())?;
    let (span, mut by_path) = (inquiry.case.scope.span(graph), BTreeMap::<_, f64>::new());
    let (window, mut cpu_ns) = (Some(graph.window.start + span.start..graph.window.start + span.end), 0.0);
    let query = Query { window, ..Query::columns(&["kind", "path", "cpu_ns"]) };
    inquiry.case.recording.for_each(&query, |wait: Wait| {
        if wait.kind == WaitKind::File {
            *by_path.entry(wait.path).or_default() += wait.duration_ns as f64;
            cpu_ns += wait.cpu_ns as f64;
        }
    });
    let half_ns = by_path.values().sum::<f64>() / 2.0;
    let foremost_file = by_path.into_iter().find(|&(path, ns)| !path.is_none() && ns > half_ns);
    let evidence = format!(
        "Slow calls on files are {} of the critical path{}.",
        inquiry.percent(sum(&times)),
        foremost_file.map(|(path, _)| format!(", most on {}", graph.catalog.name(path))).unwrap_or_default()
    );
    let remedy = if cpu_ns > 1.5 * half_ns {
        "That is the kernel's CPU time, and not the disk's: move fewer bytes, map the file, or use another thread."
    } else {
        "Read ahead or write behind on another thread, keep the data in memory, or use faster storage."
    };
    Some(
        inquiry
            .suspect(Fault::FileIo, foremost(&graph.stacks, times), evidence, remedy)
            .with(&waits, Effect::GONE),
    )
}

fn locks(inquiry: &Inquiry) -> Option<Suspect> {
    let stacks = &inquiry.graph.stacks;
    // Python's and Rust's locks are built on what their queues are, so only the caller tells them apart.
    let is_lock = |node: NodeId| {
        let callers = || stacks.outwards(node).skip(1).take(4).map(|node| (node, stacks.function(node)));
        let is_own_python = callers().next().is_some_and(|(caller, function)| {
            function.kind == CodeKind::Python && stacks.innermost_own(caller) == Some(caller)
        });
        let is_named = |name: &str| {
            ["mutex", "rwlock", "lock_contended"].iter().any(|it| name.to_lowercase().contains(it))
        };
        is_own_python || callers().any(|(_, function)| is_named(&function.name))
    };
    // Where its holder keeps taking a lock back, each of the others waits once, and for long.
    let waits = inquiry.those(|traits| match traits.deed {
        Deed::Wait(WaitKind::Mutex | WaitKind::RwLock) => true,
        Deed::Wait(WaitKind::Semaphore | WaitKind::Futex) => is_lock(traits.node),
        _ => false,
    });
    let remedy =
        "Hold it for less time, or give each thread data of its own. The gain needs a core for each thread.";
    // Whoever is handed a Python lock then waits for its last holder's GIL, which would keep the queue's order.
    let lines = BTreeSet::from_iter(waits.iter().map(|&it| stacks.parent(inquiry.node(it))));
    let gils =
        inquiry.those(|it| it.deed == Deed::Wait(WaitKind::Gil) && lines.contains(&stacks.parent(it.node)));
    Some(queueing(inquiry, Fault::LockContention, &waits, remedy)?.with(&gils, Effect::GONE))
}

fn gil(inquiry: &Inquiry) -> Option<Suspect> {
    let waits = inquiry.those(|traits: &Traits| traits.deed == Deed::Wait(WaitKind::Gil));
    let remedy = "Use processes, or code that releases the GIL. The gain needs a core for each thread.";
    queueing(inquiry, Fault::Gil, &waits, remedy)
}

fn queueing(inquiry: &Inquiry, fault: Fault, waits: &[usize], remedy: &str) -> Option<Suspect> {
    let total = inquiry.total(waits);
    (inquiry.matters(total.ns) && total.count > 1).then_some(())?;
    let evidence = format!(
        "There {} for it, and on average {:.1} threads are waiting.",
        inquiry.how_often(total.count, "wait", "waits"),
        total.ns as f64 / inquiry.whole_ns as f64
    );
    Some(inquiry.suspect(fault, inquiry.place(waits), evidence, remedy).with(waits, Effect::GONE))
}

fn quota(inquiry: &Inquiry) -> Option<Suspect> {
    let (_, percent, _) = inquiry.metric("CPU quota reached", |_| true)?;
    let purposes = inquiry.case.purposes;
    let stopped_ns = sum(&inquiry.on_path(|_, node| purposes[node.0].is_unexplained));
    (percent >= NOTABLE_QUOTA_PERCENT).then_some(())?;
    let evidence = format!(
        "The container used up its quota in {percent:.0}% of the scheduler's periods, and for {} of the critical path \
         a thread stood still for no recorded reason.",
        inquiry.percent(stopped_ns)
    );
    let remedy = "Raise the container's CPU limit, or run no more threads than it allows (OMP_NUM_THREADS, num_workers).";
    let mut suspect = inquiry.suspect(Fault::CpuQuota, Place::default(), evidence, remedy);
    suspect
        .change
        .keeps
        .iter_mut()
        .zip(purposes)
        .filter(|(_, it)| it.is_unexplained)
        .for_each(|(keeps, _)| *keeps = 0.0);
    Some(suspect)
}
