//! Makes the graph, in one sweep through time.

mod calls;
mod exchanges;
mod outline;
mod sampled;
mod streams;
mod threads;
mod traced;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::iter::Peekable;
use std::ops::Range;

use exchanges::Exchanges;
use lanescope_model::rows::{Call, Message, Role, Track, TrackKind, Wait, WaitKind};
use lanescope_model::{CorrelationId, NameId, PathId, ProcessId, StackId, Table, TrackId};
use lanescope_store::{Order, Query, Recording};
use outline::Outline;
pub(super) use outline::{LabelledSteps, pattern};
use regex_lite::Regex;
use rustc_hash::FxHashMap;
use streams::Job;

use super::cores::{Ahead, ahead};
use super::graph::{Act, Deed, Graph, Index, Lane, NONE, Traits};
use crate::gpu_time::Classes;
use crate::job::Meetings;
use crate::{CodeKind, Frames, NodeId, Stacks, merge_by_key, work_in_order};

/// The tables whose rows become acts.
pub(super) const TABLES: [Table; 7] = [
    Table::Calls,
    Table::Messages,
    Table::Waits,
    Table::Kernels,
    Table::Copies,
    Table::Memsets,
    Table::Graphs,
];
/// Work whose launch has not been seen is held back this long, since an imported GPU's clock may be ahead.
const LAUNCH_GRACE_NS: i64 = 1_000_000;

/// Something that is to happen later in the sweep. At one time, they happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Begin(Index),
    /// These six name an entry of a table of what is under way.
    Open(Index),
    Wake(Index),
    Transfer(Index),
    Close(Index),
    Return(Index),
    LeaveMpi(Index),
    /// The start or the end of a labelled step, by twice its number and one more.
    StepEdge(Index),
    End(Index),
}

#[derive(Default)]
struct LaneState {
    /// The start of the wait that the thread is in.
    waiting_since: Option<i64>,
    /// The end of the thread's outermost call so far, and its act if it launches.
    call: (i64, Option<Index>),
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Leaf {
    stack: StackId,
    capture: StackId,
    kind: CodeKind,
    name: NameId,
}

struct Builder<'a> {
    graph: Graph<'a>,
    states: Vec<LaneState>,
    due: BinaryHeap<Reverse<(i64, Due)>>,
    serial: Index,
    lane_ids: FxHashMap<TrackId, Index>,
    traits_ids: FxHashMap<Traits, Index>,
    path_ids: FxHashMap<PathId, Index>,
    leaves: FxHashMap<Leaf, NodeId>,
    threads: threads::Threads,
    exchanges: Exchanges,
    queues: FxHashMap<ProcessId, streams::Queues>,
    calls: FxHashMap<Index, calls::OpenCall>,
    /// The act of each launch whose work is still to come, and its number in its process.
    launches: FxHashMap<CorrelationId, calls::Launch>,
}

enum Host {
    Call(Call),
    Wait(Wait),
    Message(Message),
}

impl Host {
    fn start_ns(&self) -> i64 {
        match self {
            Self::Call(call) => call.start_ns,
            Self::Wait(wait) => wait.start_ns,
            Self::Message(message) => message.start_ns,
        }
    }
}

pub(super) fn build<'a>(
    recording: &'a Recording,
    window: Range<i64>,
    tracks: BTreeSet<TrackId>,
    step_label: Option<&Regex>,
) -> (Graph<'a>, Option<LabelledSteps>) {
    let leaves_some_out = recording.catalog().all::<Track>().any(|track| !tracks.contains(&track.id));
    let query =
        Query { window: Some(window.clone()), tracks: leaves_some_out.then_some(tracks), columns: None };
    let mut builder = Builder::new(recording, window, &query, &Meetings::read(recording));
    let mut outline = Outline::read(recording, &query, &builder, step_label);
    builder.schedule_threads(&outline);
    let mut steps = outline.steps.take();
    for (number, step) in (0..).zip(steps.iter().flat_map(|steps| &steps.spans)) {
        builder.at(step.start, Due::StepEdge(2 * number));
        builder.at(step.end, Due::StepEdge(2 * number + 1));
    }
    builder.sweep(recording, &query, &mut steps);
    builder.choose_last_acts(recording);
    if !sampled::mix(&mut builder, recording, &query) {
        traced::mix(&mut builder, recording, &query, &outline);
    }
    builder.mix_the_rest(recording.is_imported());
    (builder.graph, steps)
}

impl<'a> Builder<'a> {
    fn new(recording: &'a Recording, window: Range<i64>, query: &Query, meetings: &Meetings) -> Self {
        let (catalog, exchanges) = (recording.catalog(), Exchanges::new(recording, meetings));
        let lane = |track: Track| Lane {
            track,
            rank: exchanges.keys.ranks.of_track(track.id),
            is_autograd: catalog.name(track.name).starts_with(lanescope_model::AUTOGRAD_THREAD),
            ..Lane::default()
        };
        let is_lane = |track: &Track| {
            matches!(track.kind, TrackKind::Thread | TrackKind::Stream)
                && query.tracks.as_ref().is_none_or(|tracks| tracks.contains(&track.id))
        };
        let mut lanes = Vec::from_iter(catalog.all().filter(is_lane).map(lane));
        let lane_ids = lanes.iter().map(|lane| lane.track.id).zip(0..).collect();
        // The last lane is for meetings, at barriers and in collectives.
        lanes.push(Lane::default());
        let states = lanes.iter().map(|_| LaneState::default()).collect();
        let (acts, traits, paths, mixtures, lists, last_acts) = Default::default();
        let stacks = Stacks::new(catalog, Frames::Telling);
        let graph = Graph {
            catalog,
            stacks,
            window,
            acts,
            lanes,
            traits,
            paths,
            mixtures,
            lists,
            last_acts,
            overhead_in_calls: 0.0,
            gpu_waits: Vec::new(),
            communication: meetings.summarize(),
        };
        let (due, traits_ids, path_ids, leaves, threads, queues, calls, launches) = Default::default();
        Self {
            graph,
            states,
            due,
            serial: 0,
            lane_ids,
            traits_ids,
            path_ids,
            leaves,
            threads,
            exchanges,
            queues,
            calls,
            launches,
        }
    }

    fn sweep(&mut self, recording: &Recording, query: &Query, steps: &mut Option<LabelledSteps>) {
        let with = |columns| Query { columns: Some(columns), ..query.clone() };
        let host = || {
            let calls = with(&["name", "id", "role", "stream", "event", "graph_node", "stack"]);
            // A wait for a GPU or in MPI is also a call, which says what it waited for.
            let waits = recording
                .ordered(query, Order::Forwards)
                .filter(|it: &Wait| !matches!(it.kind, WaitKind::Gpu | WaitKind::Mpi));
            // Samples already say what the program's own functions did.
            let calls =
                recording.ordered(&calls, Order::Forwards).filter(|it: &Call| it.role != Role::Function);
            let calls = calls.map(Host::Call);
            let messages = with(&["kind", "communicator", "peer", "tag", "sequence", "completed_by"]);
            let others = merge_by_key(calls, waits.map(Host::Wait), Host::start_ns);
            merge_by_key(
                recording.ordered(&messages, Order::Forwards).map(Host::Message),
                others,
                Host::start_ns,
            )
        };
        let works = with(&[
            "name",
            "launch",
            "range_path",
            "stack",
            "capture_stack",
            "source_memory",
            "target_memory",
        ]);
        let works = || {
            let mut classes = Classes::default();
            work_in_order(recording, &works)
                .map(move |work| Job::of(&work, classes.of(&work, recording.catalog())))
        };
        ahead(host, |host| ahead(works, |works| self.merge(host.peekable(), works.peekable(), steps)));
    }

    fn merge(
        &mut self,
        mut host: Peekable<Ahead<Host>>,
        mut works: Peekable<Ahead<Job>>,
        steps: &mut Option<LabelledSteps>,
    ) {
        loop {
            let host_at = host.peek().map(|event| self.graph.time(event.start_ns()));
            let due_at = self.due.peek().map(|due| due.0.0);
            let work_at = works.peek().map(|work| {
                let is_early = !work.launch.is_none() && !self.launches.contains_key(&work.launch);
                self.graph.time(work.start_ns) + if is_early { LAUNCH_GRACE_NS } else { 0 }
            });
            let Some(now) = [work_at, due_at, host_at].into_iter().flatten().min() else { return };
            if work_at == Some(now) {
                works.next().inspect(|work| self.work(work));
            } else if let Some(Reverse((_, due))) = (due_at == Some(now)).then(|| self.due.pop()).flatten() {
                self.happen(now, due, steps);
            } else {
                match host.next() {
                    Some(Host::Call(call)) => self.call(&call),
                    Some(Host::Wait(wait)) => self.wait(&wait),
                    Some(Host::Message(message)) => self.post(&message),
                    None => {}
                }
            }
        }
    }

    fn happen(&mut self, now: i64, due: Due, steps: &mut Option<LabelledSteps>) {
        match due {
            Due::Begin(lane) => self.begin_thread(lane, now),
            Due::Open(wait) => self.open_wait(wait),
            Due::Wake(wait) => self.wake(wait, now),
            Due::Close(wait) => self.close_wait(wait),
            Due::Return(call) => self.return_from(call),
            Due::LeaveMpi(call) => self.leave_mpi(call),
            Due::Transfer(arrival) => self.transfer(arrival, now),
            Due::StepEdge(edge) => {
                if let Some(steps) = steps {
                    let mark = self.mark(steps.lane, now);
                    steps.ends.extend((edge % 2 == 1).then_some(mark));
                }
            }
            Due::End(lane) => self.end_thread(lane, now),
        }
    }

    fn at(&mut self, time: i64, due: Due) {
        self.due.push(Reverse((time, due)));
    }

    fn fresh(&mut self) -> Index {
        self.serial += 1;
        self.serial
    }

    fn lane(&self, track: TrackId) -> Option<Index> {
        self.lane_ids.get(&track).copied()
    }

    fn lane_of_kind(&self, track: TrackId, kind: TrackKind) -> Option<Index> {
        self.lane(track).filter(|&lane| self.track(lane).kind == kind)
    }

    fn track(&self, lane: Index) -> &Track {
        &self.graph.lanes[lane as usize].track
    }

    fn last_on(&self, lane: Index) -> Option<Index> {
        self.graph.lanes[lane as usize].acts.last().copied()
    }

    fn traits(&mut self, traits: Traits) -> Index {
        *self.traits_ids.entry(traits).or_insert_with(|| {
            self.graph.traits.push(traits);
            self.graph.traits.len() as Index - 1
        })
    }

    fn node(&mut self, leaf: Leaf) -> NodeId {
        let (stacks, catalog) = (&mut self.graph.stacks, self.graph.catalog);
        *self.leaves.entry(leaf).or_insert_with(|| {
            let mut parent = stacks.resolve(leaf.stack);
            if !leaf.capture.is_none() {
                let capture = stacks.resolve(leaf.capture);
                parent = stacks.captured(parent, capture);
            }
            stacks.leaf(parent, leaf.kind, leaf.kind.name_of_work(catalog.name(leaf.name)))
        })
    }

    /// The function that was called, under its caller.
    fn called(&mut self, stack: StackId, name: NameId) -> NodeId {
        self.node(Leaf { stack, capture: StackId::NONE, kind: CodeKind::Wait, name })
    }

    /// Adds an act to a thread. It loses whatever overlaps the one before it.
    fn append(&mut self, lane: Index, span: Range<i64>, traits: Traits, causes: &[Index]) -> Index {
        let previous = self.last_on(lane);
        let start = previous.map_or(span.start, |previous| self.graph.act(previous).end.max(span.start));
        let (traits, causes, previous) =
            (self.traits(traits), self.graph.list(causes), previous.unwrap_or(NONE));
        let index = self.graph.acts.len() as Index;
        let end = span.end.max(start);
        self.graph.acts.push(Act { start, end, lane, traits, previous, causes, detail: NONE, path: NONE });
        self.graph.lanes[lane as usize].acts.push(index);
        index
    }

    fn mark(&mut self, lane: Index, time: i64) -> Index {
        let time = self.states[lane as usize].waiting_since.map_or(time, |since| since.min(time));
        self.append(lane, time..time, Traits::of(Deed::Mark, NodeId::ROOT), &[])
    }

    /// An act that comes as soon as all of these have.
    fn meeting(&mut self, arrivals: &[Index]) -> Index {
        let at = self.graph.latest(arrivals).map_or(0, |last| self.graph.act(last).end);
        let (traits, causes) = (self.traits(Traits::of(Deed::Mark, NodeId::ROOT)), self.graph.list(arrivals));
        let lane = self.lane_ids.len() as Index;
        self.graph.acts.push(Act {
            start: at,
            end: at,
            lane,
            traits,
            previous: NONE,
            causes,
            detail: NONE,
            path: NONE,
        });
        self.graph.acts.len() as Index - 1
    }

    /// A run that nothing describes goes under the line of the act after it.
    fn mix_the_rest(&mut self, is_imported: bool) {
        let name = if is_imported { "(between traced calls)" } else { "(not sampled)" };
        let (graph, mut by_traits) = (&mut self.graph, vec![NONE; self.traits_ids.len()]);
        for index in 0..graph.acts.len() {
            let (act, traits) = (graph.acts[index], *graph.traits_of(&graph.acts[index]));
            if act.detail == NONE && !traits.is_work() && !graph.run_of(&act).is_empty() {
                let mixture = &mut by_traits[act.traits as usize];
                if *mixture == NONE {
                    let line = graph.stacks.innermost_own(traits.node).unwrap_or(NodeId::ROOT);
                    *mixture = graph.mixtures.add(&[(graph.stacks.leaf(line, CodeKind::Marker, name), 1.0)]);
                }
                graph.acts[index].detail = *mixture;
            }
        }
    }
}
