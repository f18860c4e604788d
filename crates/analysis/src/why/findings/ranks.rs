//! Faults of a job as a whole.

use lanescope_model::rows::{Process, WaitKind};

use super::{Fault, Inquiry, Suspect};
use crate::why::graph::Deed;
use crate::why::path::PathKind;
use crate::why::places::foremost;
use crate::why::replay::Effect;
use crate::why::straggler;

pub(super) const SUSPECTS: &[fn(&Inquiry) -> Option<Suspect>] = &[straggler, messages];

fn straggler(inquiry: &Inquiry) -> Option<Suspect> {
    let (case, graph) = (inquiry.case, inquiry.graph);
    let slow = straggler::find(graph, case.purposes, case.scope.span(graph), case.recording.is_imported())?;
    let mut evidence = format!(
        "The others are idle for {} more of the time than rank {}.",
        inquiry.percent(slow.lost_ns),
        slow.rank
    );
    if let Some(cause) = &slow.cause {
        let [own, others] = [slow.cause_ns, slow.others_ns].map(|ns| inquiry.percent(ns));
        evidence += &format!(
            " It spends {own} in {}, and they spend {others}.",
            cause.chars().take(60).collect::<String>()
        );
    }
    let remedy = "Share the work out evenly; if it is, look at that rank's host, cores and GPU.";
    let mut suspect =
        Suspect { most_ns: slow.lost_ns, ..inquiry.suspect(Fault::Straggler, slow.place, evidence, remedy) };
    suspect.change.hastened =
        Some((slow.rank, 1.0 - (slow.lost_ns as f64 / slow.busy_ns.max(1) as f64).min(1.0)));
    Some(suspect)
}

fn messages(inquiry: &Inquiry) -> Option<Suspect> {
    let stacks = &inquiry.graph.stacks;
    // The others' calls wait for a rank that has died, and that is no transfer.
    inquiry.graph.catalog.all().all(|it: Process| it.rank.is_none() || it.signal.is_none()).then_some(())?;
    let is_once =
        |node| ["MPI_Init", "MPI_Finalize"].iter().any(|name| stacks.function(node).name.starts_with(name));
    let calls = inquiry.repeated(|traits| traits.deed == Deed::Wait(WaitKind::Mpi) && !is_once(traits.node));
    let times = inquiry.on_path(|kind, node| {
        kind == PathKind::Communication && calls.iter().any(|&it| inquiry.node(it) == node)
    });
    let ns = times.iter().map(|(_, ns)| ns).sum();
    inquiry.matters(ns).then_some(())?;
    let evidence = format!(
        "Calls of MPI are {} of the critical path, without their waits for late ranks.",
        inquiry.percent(ns)
    );
    let remedy = "Send fewer and larger messages, or post them early and compute meanwhile. Give each rank a core of its own.";
    let suspect = inquiry.suspect(Fault::Communication, foremost(stacks, times), evidence, remedy);
    Some(suspect.with(&calls, Effect { keeps: 0.0, is_freed: false }))
}
