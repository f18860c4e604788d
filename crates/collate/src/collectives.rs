//! Ties one process's calls of NCCL to the kernels that do them.

use std::hash::BuildHasher;

use lanescope_model::rows::{Collective, Kernel, Message, MessageKind};
use lanescope_model::{NameId, TrackId, communication, wire};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Output;
use crate::thread::since;

/// Calls whose kernels are not seen are given up past this many. A group has at most two for each rank.
const MAX_WAITING: usize = 1 << 16;

struct Announced {
    device: u32,
    communicator: u64,
    row: Collective,
    /// The rank in the job that it sends to.
    receiver: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Collectives {
    /// By handle: the key, and how often it has been split.
    communicators: FxHashMap<u64, (u64, u64)>,
    /// The oldest first, each with the track and the start of its call.
    waiting: Vec<Announced>,
    /// By the vendor's id of the launch, and by graph node.
    launched: FxHashMap<u64, Collective>,
    captured: FxHashMap<u64, Collective>,
}

impl Collectives {
    pub(crate) fn define(
        &mut self,
        wire::GpuCommunicator { handle, parent, key, .. }: wire::GpuCommunicator,
    ) {
        let key =
            self.communicators.get_mut(&parent).filter(|_| parent != 0).map_or(key, |(parents, splits)| {
                *splits += 1;
                FxBuildHasher.hash_one((*parents, *splits, key))
            });
        self.communicators.insert(handle, (key, 0));
    }

    /// `row` has the call's track, start and texts. Ranks in a communicator as large as the job are the job's.
    pub(crate) fn announce(
        &mut self,
        record: wire::Collective,
        row: Collective,
        ranks: Option<i64>,
        out: &mut Output,
    ) {
        let wire::Collective { communicator, device, input_elements, output_elements, element_bytes, .. } =
            record;
        let key = self.communicators.get(&communicator).map(|(key, _)| format!("{key:016x}"));
        let bytes = input_elements.max(output_elements).saturating_mul(element_bytes.into());
        let row = Collective {
            group_name: key.map_or(NameId::NONE, |key| out.intern(&key)),
            group_size: Some(record.ranks.into()),
            input_elements: Some(input_elements as i64),
            output_elements: Some(output_elements as i64),
            bytes: (element_bytes > 0).then_some(bytes as i64),
            ..row
        };
        if self.waiting.len() == MAX_WAITING {
            self.waiting.clear();
        }
        let receiver = record.receiver.filter(|_| ranks == row.group_size).map(|rank| rank as i64);
        self.waiting.push(Announced { device, communicator, row, receiver });
    }

    pub(crate) fn returned(&mut self, track: TrackId, has_failed: bool, now_ns: i64, out: &mut Output) {
        let Some(index) = self.waiting.iter().rposition(|call| call.row.track == track) else { return };
        let Announced { row, .. } = self.waiting[index];
        if has_failed || row.group_size == Some(1) {
            self.waiting.remove(index);
            (!has_failed)
                .then(|| out.batch.push(Collective { duration_ns: since(row.start_ns, now_ns), ..row }));
        }
    }

    /// A kernel does all the calls of a group on one communicator, so they get one row.
    pub(crate) fn launch(&mut self, correlation: u64, device: u32, kernel: NameId, out: &mut Output) {
        let is_its = |call: &Announced| {
            call.row.group_size != Some(1) && [call.device, wire::Queue::UNKNOWN].contains(&device)
        };
        let first = self.waiting.iter().find(|call| is_its(call));
        let Some(first) = first.filter(|_| communication::is_kernel(&out.text(kernel))) else { return };
        let (communicator, mut all) = (first.communicator, None::<Collective>);
        for Announced { row, receiver, .. } in
            self.waiting.extract_if(.., |call| call.communicator == communicator)
        {
            let Collective { track, start_ns, name, bytes, .. } = row;
            receiver.inspect(|_| {
                out.batch.push(Message {
                    track,
                    start_ns,
                    name,
                    kind: MessageKind::Send,
                    peer: receiver,
                    bytes,
                    ..Message::default()
                })
            });
            all = Some(all.map_or(row, |all| together(all, row, out)));
        }
        self.launched.extend(all.map(|all| (correlation, all)));
    }

    /// The launch has failed, or only made a graph's node.
    pub(crate) fn not_run(&mut self, correlation: u64, node: u64) {
        self.captured.extend(self.launched.remove(&correlation).filter(|_| node != 0).map(|row| (node, row)));
    }

    pub(crate) fn ran(&mut self, correlation: u64, kernel: &Kernel, out: &mut Output) {
        let captured = || self.captured.get(&(kernel.graph_node? as u64)).copied();
        if let Some(row) = self.launched.remove(&correlation).or_else(captured) {
            let &Kernel { track, start_ns, duration_ns, launch, .. } = kernel;
            out.batch.push(Collective { track, start_ns, duration_ns, launch, ..row });
        }
    }
}

fn together(all: Collective, next: Collective, out: &mut Output) -> Collective {
    let sum = |a: Option<i64>, b: Option<i64>| Some(a?.saturating_add(b?));
    // What is received was counted where it was sent.
    let [sent, more] = [all, next].map(|row| if row.input_elements == Some(0) { Some(0) } else { row.bytes });
    Collective {
        name: if all.name == next.name { all.name } else { out.intern("ncclGroup") },
        element_type: if all.element_type == next.element_type { all.element_type } else { NameId::NONE },
        input_elements: sum(all.input_elements, next.input_elements),
        output_elements: sum(all.output_elements, next.output_elements),
        bytes: if all.input_elements == Some(0) && next.input_elements == Some(0) {
            sum(all.bytes, next.bytes)
        } else {
            sum(sent, more)
        },
        ..all
    }
}
