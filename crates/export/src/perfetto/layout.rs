//! Chooses the Perfetto track for each event. Slices on one track must nest, or Perfetto drops or
//! stretches them, so one that does not fit goes to a further track of the same name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use lanescope_analysis::track_label;
use lanescope_model::rows::{Process, Track, TrackKind, Unit};
use lanescope_model::{Catalog, IdSpace, ProcessId, TrackId};
use rustc_hash::FxHashMap;

use super::packets::{Packets, Slice, Uuid};

/// Perfetto refuses a trace with slices nested 512 deep.
const MAX_DEPTH: usize = 500;
/// Above Linux's greatest pid.
const PID_SHIFT: i64 = 10_000_000;

#[derive(Default)]
struct Lanes {
    /// A thread's own track, and the ends of the slices open on it.
    main: Option<Uuid>,
    open: Vec<i64>,
    /// Tracks whose slices do not overlap at all: those in use, by when they are free, and the free ones.
    busy: BinaryHeap<Reverse<(i64, Uuid)>>,
    free: BinaryHeap<Reverse<Uuid>>,
}

pub(super) struct Layout<'a, W> {
    pub(super) packets: Packets<W>,
    catalog: &'a Catalog,
    processes: FxHashMap<ProcessId, Uuid>,
    lanes: FxHashMap<TrackId, Lanes>,
    /// The parts and ranks that have each pid.
    owners: FxHashMap<i64, Vec<(u32, Option<i64>)>>,
}

impl<'a, W: Write> Layout<'a, W> {
    pub(super) fn new(packets: Packets<W>, catalog: &'a Catalog) -> Self {
        let (processes, lanes, owners) = Default::default();
        Self { packets, catalog, processes, lanes, owners }
    }

    /// Puts a slice on its thread's stack, if it fits there. A track's slices come in order of start.
    pub(super) fn nested(&mut self, track: TrackId, slice: &Slice) -> io::Result<()> {
        if let Some(end_ns) = slice.end_ns {
            let open = &mut self.lanes.entry(track).or_default().open;
            while open.pop_if(|open_end| *open_end <= slice.start_ns).is_some() {}
            if open.len() == MAX_DEPTH || open.last().is_some_and(|&open_end| open_end < end_ns) {
                return self.flat(track, slice);
            }
            open.push(end_ns);
        }
        let uuid = self.main(track)?;
        self.packets.slice(uuid, slice)
    }

    /// Puts a slice where it has no parent.
    pub(super) fn flat(&mut self, track: TrackId, slice: &Slice) -> io::Result<()> {
        let lanes = self.lanes.entry(track).or_default();
        while let Some(&Reverse((_, uuid))) = lanes.busy.peek().filter(|lane| lane.0.0 <= slice.start_ns) {
            lanes.busy.pop();
            lanes.free.push(Reverse(uuid));
        }
        let uuid = match lanes.free.pop() {
            Some(Reverse(uuid)) => uuid,
            None => self.side_track(track)?,
        };
        self.lanes
            .entry(track)
            .or_default()
            .busy
            .push(Reverse((slice.end_ns.unwrap_or(slice.start_ns), uuid)));
        self.packets.slice(uuid, slice)
    }

    /// A thread's own track, or the counter of a memory track or a metric.
    pub(super) fn main(&mut self, id: TrackId) -> io::Result<Uuid> {
        if let Some(uuid) = self.lanes.get(&id).and_then(|lanes| lanes.main) {
            return Ok(uuid);
        }
        let uuid = match self.catalog.get::<Track>(id).filter(|track| track.kind == TrackKind::Thread) {
            Some(track) => {
                self.process(track.process)?;
                let [pid, tid] = self.ids(&track);
                self.packets.thread(pid, tid, self.catalog.name(track.name))?
            }
            None => self.side_track(id)?,
        };
        Ok(*self.lanes.entry(id).or_default().main.insert(uuid))
    }

    fn side_track(&mut self, id: TrackId) -> io::Result<Uuid> {
        let track = self.catalog.get::<Track>(id).unwrap_or_default();
        let label = track_label(&track, self.catalog);
        let name = match track.kind {
            TrackKind::Thread => format!("{label} (overlapping)"),
            TrackKind::Metric if track.gpu.is_none() && track.process.is_none() => format!("host {label}"),
            _ => label,
        };
        let (unit, is_global) = match track.kind {
            TrackKind::Memory => (Some(Unit::Bytes), false),
            TrackKind::Metric => (Some(track.unit), track.process.is_none()),
            TrackKind::Thread | TrackKind::Stream | TrackKind::Slot => (None, false),
        };
        let process = if is_global { None } else { Some(self.process(track.process)?) };
        self.packets.track(process, &name, unit)
    }

    /// A thread's pid and tid, as they are written.
    pub(super) fn ids(&mut self, thread: &Track) -> [i64; 2] {
        let process = self.catalog.get::<Process>(thread.process).unwrap_or_default();
        let shift = self.shift(&process);
        [process.pid, thread.number].map(|id| id.wrapping_add(shift))
    }

    /// Perfetto would join the processes of two hosts or runs that have one pid, and drops a pid of 0.
    fn shift(&mut self, process: &Process) -> i64 {
        let (owner, owners) =
            ((IdSpace::part_of(process.id), process.rank), self.owners.entry(process.pid).or_default());
        if !owners.contains(&owner) {
            owners.push(owner);
        }
        let earlier = owners.iter().take_while(|other| **other != owner).count() as i64;
        (earlier + i64::from(process.pid == 0)) * PID_SHIFT
    }

    pub(super) fn process(&mut self, id: ProcessId) -> io::Result<Uuid> {
        if let Some(&uuid) = self.processes.get(&id) {
            return Ok(uuid);
        }
        let process = self.catalog.get::<Process>(id).unwrap_or_default();
        let command = self.catalog.name(process.command);
        let name = process.rank.map_or(command.into(), |rank| format!("{command} (rank {rank})"));
        let pid = process.pid.wrapping_add(self.shift(&process));
        let uuid = self.packets.process(pid, name.trim_start())?;
        self.processes.insert(id, uuid);
        Ok(uuid)
    }
}
