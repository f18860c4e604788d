//! What each thread and stream did, and what each of those things had to wait for.
//!
//! An act comes after all that it depends on, so one pass forwards replays a run. Times count from the window's start.

use std::ops::Range;

use lanescope_model::rows::{Role, Track, WaitKind};
use lanescope_model::{Catalog, PathId};

use super::mixtures::Mixtures;
use crate::gpu_time::Class;
use crate::times::add;
use crate::{Communication, NodeId, Stacks};

/// The place of an act, a lane, traits or a mixture in its list.
pub(super) type Index = u32;
pub(super) const NONE: Index = Index::MAX;
/// In [`Act::causes`], it marks the place of a list.
const LISTED: Index = 1 << 31;

/// How far apart the clocks of a host and its GPU may be.
pub(super) const SKEW_NS: i64 = 20_000;
/// A stretch of a thread's own code up to this long, next to a launch, is the cost of launching.
pub(super) const DISPATCH_NS: i64 = 250_000;
/// No driver or scheduler takes this long to notice that something has ended, so it waited for something else.
pub(super) const LONGEST_LAG_NS: i64 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Deed {
    /// A moment: a thread begins, ends, wakes another, or passes the edge of a step.
    Mark,
    Call(Role),
    /// The rest of a call that did its job and then waited for the GPU, as a copy or a launch into a full queue does.
    Blocked(Role),
    Wait(WaitKind),
    /// A wait for the world outside, which does not end sooner for beginning sooner.
    Listening,
    /// A data loader's turn, where a trace has only its label.
    Loading,
    Work(Class),
}

/// What many acts have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Traits {
    pub(super) deed: Deed,
    pub(super) node: NodeId,
    /// Its cause was told from times, and not from ids.
    pub(super) is_inferred: bool,
    /// Work that comes after another node of its graph, and so does not wait for the launch.
    pub(super) follows: bool,
    pub(super) is_pageable: bool,
    /// The last turn of a loop that sleeps until it is told to stop. The turns before it held nothing up.
    pub(super) ends_polling: bool,
}

impl Traits {
    pub(super) fn of(deed: Deed, node: NodeId) -> Self {
        Self { deed, node, is_inferred: false, follows: false, is_pageable: false, ends_polling: false }
    }

    pub(super) fn is_work(&self) -> bool {
        matches!(self.deed, Deed::Work(_))
    }

    pub(super) fn is_launch(&self) -> bool {
        matches!(self.deed, Deed::Call(role) if role.starts_work())
    }

    pub(super) fn waits_for_gpu(&self) -> bool {
        matches!(self.deed, Deed::Call(Role::Synchronize) | Deed::Blocked(_))
    }
}

/// Between two acts a thread runs its own code, which is the later one's *run*.
#[derive(Clone, Copy)]
pub(super) struct Act {
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) lane: Index,
    pub(super) traits: Index,
    /// On its lane.
    pub(super) previous: Index,
    /// GPU work starts after these have ended, and a thread's act ends after they have.
    pub(super) causes: Index,
    /// Of GPU work, its launch; of a thread's act, the mixture of its run.
    pub(super) detail: Index,
    /// The ranges of GPU work, in [`Graph::paths`].
    pub(super) path: Index,
}

/// A thread or a stream.
#[derive(Default)]
pub(super) struct Lane {
    pub(super) track: Track,
    /// Their ends never go back.
    pub(super) acts: Vec<Index>,
    pub(super) launches: bool,
    pub(super) rank: Option<i64>,
    pub(super) is_autograd: bool,
    /// The thread that it runs backward passes for.
    pub(super) client: Option<Index>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Stream,
    Launch,
    Cause,
}

/// An act was free to go on from `at`, as far as `from` was concerned.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) from: Index,
    pub(super) at: i64,
    pub(super) link: Link,
}

pub(super) struct Graph<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) stacks: Stacks<'a>,
    /// On the recording's clock.
    pub(super) window: Range<i64>,
    pub(super) acts: Vec<Act>,
    pub(super) lanes: Vec<Lane>,
    pub(super) traits: Vec<Traits>,
    pub(super) paths: Vec<PathId>,
    pub(super) mixtures: Mixtures,
    /// Each is a count, and then that many acts.
    pub(super) lists: Vec<Index>,
    /// The run is over when these are.
    pub(super) last_acts: Vec<Index>,
    /// The share of the time inside launching calls that samples found in the profiler.
    pub(super) overhead_in_calls: f64,
    /// Of each communication kernel that was matched: its lane, its start, and how long it waited for other GPUs.
    pub(super) gpu_waits: Vec<(Index, i64, i64)>,
    pub(super) communication: Option<Communication>,
}

impl Graph<'_> {
    pub(super) fn act(&self, index: Index) -> &Act {
        &self.acts[index as usize]
    }

    pub(super) fn traits_of(&self, act: &Act) -> &Traits {
        &self.traits[act.traits as usize]
    }

    pub(super) fn lane_of(&self, act: &Act) -> &Lane {
        &self.lanes[act.lane as usize]
    }

    /// A time of the recording's, as acts count it.
    pub(super) fn time(&self, ns: i64) -> i64 {
        ns.clamp(self.window.start, self.window.end) - self.window.start
    }

    pub(super) fn span(&self, start_ns: i64, duration_ns: i64) -> Range<i64> {
        self.time(start_ns)..self.time(start_ns.saturating_add(duration_ns.max(0)))
    }

    pub(super) fn run_of(&self, act: &Act) -> Range<i64> {
        if act.previous == NONE { act.start..act.start } else { self.act(act.previous).end..act.start }
    }

    /// Whether its run is short, and comes before or after a launch.
    pub(super) fn is_dispatching(&self, act: &Act) -> bool {
        let is_launch = |act| self.traits_of(act).is_launch();
        act.previous != NONE
            && act.start - self.act(act.previous).end <= DISPATCH_NS
            && (is_launch(act) || is_launch(self.act(act.previous)))
    }

    /// The value for [`Act::causes`].
    pub(super) fn list(&mut self, causes: &[Index]) -> Index {
        match causes {
            [] => NONE,
            [only] => *only,
            _ => {
                let place = self.lists.len() as Index;
                self.lists.extend([causes.len() as Index].iter().chain(causes));
                LISTED | place
            }
        }
    }

    pub(super) fn causes<'s>(&'s self, act: &'s Act) -> &'s [Index] {
        match act.causes {
            NONE => &[],
            only if only & LISTED == 0 => std::slice::from_ref(&act.causes),
            listed => {
                let list = &self.lists[(listed & !LISTED) as usize..];
                &list[1..=list[0] as usize]
            }
        }
    }

    /// When the host had handed this work over.
    pub(super) fn launch_edge(&self, work: &Act) -> Option<Edge> {
        let from = Some(work.detail).filter(|&launch| launch != NONE && !self.traits_of(work).follows)?;
        Some(Edge { from, at: self.act(from).end.min(work.start), link: Link::Launch })
    }

    #[inline]
    pub(super) fn for_each_edge(&self, act: &Act, mut visit: impl FnMut(Edge)) {
        let edge = |from, link| Edge { from, at: self.act(from).end, link };
        let is_work = self.traits_of(act).is_work();
        if is_work && let Some(launch) = self.launch_edge(act) {
            visit(launch);
        }
        self.causes(act).iter().for_each(|&from| visit(edge(from, Link::Cause)));
        if is_work && act.previous != NONE {
            visit(edge(act.previous, Link::Stream));
        }
    }

    /// The edge that held it up. A thread's act has none if all its causes were over before it began.
    #[inline]
    pub(super) fn binding(&self, act: &Act) -> Option<Edge> {
        let mut latest = None;
        self.for_each_edge(act, |edge| {
            if latest.is_none_or(|latest: Edge| edge.at >= latest.at) {
                latest = Some(edge);
            }
        });
        latest.filter(|latest| self.traits_of(act).is_work() || act.previous == NONE || latest.at > act.start)
    }

    pub(super) fn latest(&self, acts: &[Index]) -> Option<Index> {
        acts.iter().copied().max_by_key(|&act| self.act(act).end)
    }

    /// The most time that one stream spends communicating in `span`.
    pub(super) fn busiest_communication_ns(&self, span: Range<i64>) -> i64 {
        let mut by_lane = vec![0; self.lanes.len()];
        for act in self.acts.iter().filter(|act| self.traits_of(act).deed == Deed::Work(Class::Communication))
        {
            add(&mut by_lane[act.lane as usize], act.end.min(span.end) - act.start.max(span.start));
        }
        by_lane.into_iter().max().unwrap_or(0).min(span.end - span.start)
    }

    /// In order of start.
    pub(super) fn works(&self) -> impl Iterator<Item = (Index, &Act)> {
        (0..).zip(&self.acts).filter(|(_, act)| self.traits_of(act).is_work())
    }
}
