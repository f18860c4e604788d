//! One process's MPI: its communicators, its open requests, and the numbers by which ranks' messages are matched.

use std::sync::Arc;

use lanescope_model::communication::read_members;
use lanescope_model::rows::{Communicator, Message, MessageKind};
use lanescope_model::wire::{self, Envelope};
use lanescope_model::{Batch, CommunicatorId, CorrelationId, NameId, ProcessId, TrackId};
use rustc_hash::FxHashMap;

use crate::Output;
use crate::thread::since;

/// Tags that differ by a multiple of this are counted together, so that a new tag in each step takes no memory.
const TAG_CLASSES: i32 = 4093;

struct Group {
    id: CommunicatorId,
    text: NameId,
    members: Arc<[u32]>,
    collectives: i64,
    /// By whether they were sent, the peer, and the tag's class.
    counts: FxHashMap<(bool, i32, i32), i64>,
}

impl Group {
    fn count(&mut self, kind: MessageKind, Envelope { peer, tag }: Envelope) -> Option<&mut i64> {
        if kind.is_collective() {
            return Some(&mut self.collectives);
        }
        let key = (kind == MessageKind::Send, peer, tag % TAG_CLASSES);
        (peer >= 0 && tag >= 0).then(|| self.counts.entry(key).or_default())
    }
}

struct Request {
    posted: wire::Message,
    /// While it is under way. It has no track if it is left out.
    row: Option<Message>,
}

#[derive(Default)]
pub(crate) struct Messages {
    /// By handle.
    groups: FxHashMap<u64, Group>,
    /// By their members' text: those, and how many communicators have had them.
    memberships: FxHashMap<NameId, (Arc<[u32]>, i64)>,
    requests: FxHashMap<u64, Request>,
}

/// The call in which a record was written, with no track if it is left out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Within {
    pub(crate) track: TrackId,
    pub(crate) name: NameId,
    pub(crate) id: CorrelationId,
    pub(crate) start_ns: i64,
    pub(crate) now_ns: i64,
}

impl Messages {
    pub(crate) fn define(
        &mut self,
        record: wire::Communicator,
        text: NameId,
        process: ProcessId,
        out: &mut Output,
    ) {
        let text = self.groups.get(&record.like).map_or(text, |original| original.text);
        if text.is_none() {
            self.groups.remove(&record.handle);
            return;
        }
        let (members, number) =
            self.memberships.entry(text).or_insert_with(|| (read_members(&out.text(text)).into(), 0));
        let id = out.ids.fresh();
        out.batch.push(Communicator {
            id,
            process,
            members: text,
            number: *number,
            size: members.len() as i64,
        });
        *number += 1;
        let group =
            Group { id, text, members: members.clone(), collectives: 0, counts: FxHashMap::default() };
        self.groups.insert(record.handle, group);
    }

    pub(crate) fn post(&mut self, posted: wire::Message, within: &Within, batch: &mut Batch) {
        let row = (!posted.posting.awaits_start).then(|| self.begin(&posted, within));
        match (posted.request, row) {
            (0, Some(row)) => write(row, Some(within), batch),
            (request, _) => {
                // All sends that are complete at once have one handle.
                let before = self.requests.insert(request, Request { posted, row });
                before.and_then(|before| before.row).into_iter().for_each(|row| write(row, None, batch));
            }
        }
    }

    pub(crate) fn start(&mut self, request: u64, within: &Within) {
        let Some(&Request { posted, .. }) = self.requests.get(&request) else { return };
        let row = Some(self.begin(&posted, within));
        self.requests.insert(request, Request { posted, row });
    }

    pub(crate) fn complete(&mut self, record: wire::RequestCompleted, within: &Within, batch: &mut Batch) {
        let Some(Request { posted, row }) = self.requests.remove(&record.request) else { return };
        if posted.posting.awaits_start {
            self.requests.insert(record.request, Request { posted, row: None });
        }
        let Some(mut row) = row else { return };
        if row.kind == MessageKind::Receive {
            if record.is_cancelled {
                let group = self.groups.get_mut(&posted.communicator);
                group
                    .and_then(|group| group.count(row.kind, posted.envelope))
                    .into_iter()
                    .for_each(|count| *count -= 1);
                return;
            }
            row.bytes = Some(record.bytes as i64);
            if row.sequence.is_none() {
                self.address(&mut row, posted.communicator, record.envelope);
            }
        }
        write(row, Some(within), batch);
    }

    pub(crate) fn free(&mut self, request: u64, batch: &mut Batch) {
        self.requests
            .remove(&request)
            .and_then(|request| request.row)
            .into_iter()
            .for_each(|row| write(row, None, batch));
    }

    pub(crate) fn close(&mut self, batch: &mut Batch) {
        self.requests.drain().filter_map(|(_, request)| request.row).for_each(|row| write(row, None, batch));
    }

    fn begin(&mut self, posted: &wire::Message, within: &Within) -> Message {
        let &Within { track, name, id: posted_by, start_ns, now_ns } = within;
        let (kind, bytes, duration_ns) =
            (posted.posting.kind, i64::try_from(posted.bytes).ok(), since(start_ns, now_ns));
        let mut row =
            Message { track, start_ns, duration_ns, name, kind, bytes, posted_by, ..Message::default() };
        self.address(&mut row, posted.communicator, posted.envelope);
        row
    }

    /// A receive from anyone gets its peer and its number only as it completes.
    fn address(&mut self, row: &mut Message, communicator: u64, envelope: Envelope) {
        row.tag = Some(envelope.tag.into()).filter(|_| envelope.tag >= 0 && envelope.peer >= 0);
        let Some(group) = self.groups.get_mut(&communicator) else { return };
        row.communicator = group.id;
        row.peer = group.members.get(envelope.peer as usize).map(|&rank| rank.into());
        if let Some(count) = group.count(row.kind, envelope) {
            row.sequence = Some(*count);
            *count += i64::from(row.kind != MessageKind::Probe);
        }
    }
}

/// With no call that completed it, a send has still been made, but nothing has been received.
fn write(mut row: Message, within: Option<&Within>, batch: &mut Batch) {
    let within = within.filter(|within| !within.track.is_none());
    if let Some(&Within { id, now_ns, .. }) = within {
        (row.duration_ns, row.completed_by) = (since(row.start_ns, now_ns), id);
    }
    // With no tag, it was for `MPI_PROC_NULL`.
    let has_happened = match row.kind {
        MessageKind::Send => row.tag.is_some(),
        MessageKind::Receive | MessageKind::Probe => row.tag.is_some() && within.is_some(),
        _ => true,
    };
    if has_happened && !row.track.is_none() {
        batch.push(row);
    }
}
