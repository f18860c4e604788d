//! Makes one call, and writes what it did. Its arguments are looked into only once MPI has accepted them.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use lanescope_model::communication::write_members;
use lanescope_model::rows::{MessageKind, Role};
use lanescope_model::wire::{self, Envelope, Posting, Record, Slot};
use lanescope_session::{Thread, Topics, now};
use lanescope_stacks::Origin;

use super::abi::{Handle, Mpi, StatusRoom};
use super::functions::Parameter::*;
use super::functions::{Deed, Share};
use super::{Call, Parameter};
use crate::emit_at;

/// With up to this many requests, a call needs no allocation.
const FEW: usize = 32;
const NO_ONE: Envelope = Envelope { peer: -1, tag: -1 };

/// A call that has returned, and succeeded.
#[derive(Clone, Copy)]
struct Done<'a> {
    call: Call<'a>,
    mpi: &'a Mpi,
    time: u64,
    /// The requests or the communicator that it has written over.
    handles: &'a [Handle],
}

impl Call<'_> {
    #[inline(always)]
    pub(super) fn trace(self, mpi: &Mpi) -> i32 {
        let (array, count) = match self.shape.deed {
            Deed::Complete | Deed::CompleteIfAny | Deed::FreeRequest | Deed::Start => {
                (self.get(Requests), self.count(Count).unwrap_or(1) as usize)
            }
            Deed::Free => (self.get(CommPlace), 1),
            _ => (None, 0),
        };
        let (array, count) = array.filter(|&array| array != 0).map_or((0, 0), |array| (array, count));
        let mut few = ([MaybeUninit::uninit(); FEW], [MaybeUninit::<StatusRoom>::uninit(); FEW]);
        let mut many = (count > FEW).then(|| (Box::new_uninit_slice(count), Box::new_uninit_slice(count)));
        let (handles, statuses) =
            many.as_mut().map_or((&mut few.0[..], &mut few.1[..]), |it| (&mut it.0, &mut it.1));
        (0..count).zip(handles.iter_mut()).for_each(|(index, it)| _ = it.write(mpi.handle_in(array, index)));
        // SAFETY: that many have just been written.
        let handles = unsafe { std::slice::from_raw_parts(handles.as_ptr().cast(), count) };
        // Only a status says who sent a message, and how much.
        if self.get(Statuses).is_some_and(|statuses| mpi.is_ignored(statuses)) {
            self.set(Statuses, statuses.as_mut_ptr() as usize);
        }

        let id = if self.shape.only_looks { None } else { Some(self.enter()) };
        let status = self.proceed();
        if id.is_none() && (status != 0 || !self.has_found()) {
            return status;
        }
        let (id, time) = (if let Some(id) = id { id } else { self.enter() }, now());
        if status == 0 && (Done { call: self, mpi, time, handles }).describe() {
            return status;
        }
        emit_at(time, Topics::CALLS, wire::Leave { id, status: status as u64, node: 0 });
        status
    }

    #[inline(always)]
    fn enter(self) -> u32 {
        #[cold]
        #[inline(never)]
        fn slowly(origin: &Origin, name: &CStr, role: Role) -> u32 {
            let enter = |thread: &mut Thread| {
                let stack = thread.call_stack(origin);
                // SAFETY: the name is a C string.
                let (name, id) = (unsafe { thread.intern_raw(name.as_ptr()) }, thread.new_id());
                thread.emit(Topics::CALLS, wire::MpiEnter { name, id, role, stack });
                id as u32
            };
            Thread::annotate(enter).unwrap_or(0)
        }
        let (origin, role) = (Origin::here(), self.shape.role);
        let id = Thread::quickly(
            Topics::CALLS,
            #[inline(always)]
            |thread| {
                // SAFETY: the name is a C string.
                let name = unsafe { thread.recall_long(self.name.as_ptr()) }?;
                let (stack, id) = (thread.recall_call_stack(&origin)?, thread.new_id_quickly()?);
                thread.emit_quickly(wire::MpiEnter { name, id, role, stack }).map(|()| id as u32)
            },
        );
        match id {
            Some(id) => id,
            None => slowly(&origin, self.name, role),
        }
    }

    #[inline(always)]
    fn count(self, parameter: Parameter) -> Option<u64> {
        self.get(parameter)
            .map(|word| if self.has_large_counts { word as i64 } else { (word as i32).into() }.max(0) as u64)
    }

    /// An entry of an array of `int` that a call has written.
    #[inline(always)]
    fn written(self, parameter: Parameter, index: usize) -> Option<i32> {
        // SAFETY: the call has succeeded, and callers ask only for entries that it has said are there.
        self.get(parameter).map(|array| unsafe { *(array as *const i32).add(index) })
    }

    #[inline(always)]
    fn has_found(self) -> bool {
        self.written(Flag, 0).or(self.written(IndexCount, 0)) > Some(0)
            && self.written(Index, 0).is_none_or(|it| it >= 0)
    }
}

impl Done<'_> {
    #[inline(always)]
    fn emit(self, record: impl Record + Copy) {
        emit_at(self.time, Topics::RUNTIMES, record);
    }

    #[inline(always)]
    fn communicator(self) -> Handle {
        self.call.get(Comm).map_or(0, |word| self.mpi.handle(word))
    }

    #[inline(always)]
    fn envelope(self) -> Envelope {
        let (peer, tag) = (self.call.get(Peer), self.call.get(Tag));
        Envelope { peer: peer.map_or(-1, |word| word as i32), tag: tag.map_or(-1, |word| word as i32) }
    }

    #[inline(always)]
    fn bytes(self) -> Option<u64> {
        Some(self.mpi.bytes(self.call.count(Count)?, self.call.get(Type)?))
    }

    #[inline(always)]
    fn message(self, kind: MessageKind, envelope: Envelope, bytes: Option<u64>, ends_call: bool) {
        let request = self.call.get(Requests).map_or(0, |place| self.mpi.handle_in(place, 0));
        let posting =
            Posting { kind, awaits_start: matches!(self.call.shape.deed, Deed::Prepare(_)), ends_call };
        let (communicator, bytes) = (self.communicator(), bytes.unwrap_or(wire::Message::UNKNOWN_BYTES));
        self.emit(wire::Message { posting, communicator, envelope, bytes, request });
    }

    /// Whether what it wrote has ended the call.
    #[inline(always)]
    fn describe(self) -> bool {
        let (call, mpi) = (self.call, self.mpi);
        let (kind, envelope, bytes) = match (call.shape.deed, call.get(Statuses)) {
            (Deed::Send, _) => (MessageKind::Send, self.envelope(), self.bytes()),
            (Deed::Found(kind), Some(status)) => {
                if call.get(Peer).is_some() {
                    self.message(MessageKind::Send, self.envelope(), self.bytes(), false);
                }
                let (envelope, bytes, _) = mpi.status_in(status, 0);
                (kind, envelope, Some(bytes))
            }
            (Deed::PostReceive, _) => (MessageKind::Receive, self.envelope(), None),
            (Deed::Access(kind), Some(status)) => (kind, self.envelope(), Some(mpi.status_in(status, 0).1)),
            (Deed::Prepare(kind) | Deed::Access(kind), _) => (kind, self.envelope(), self.bytes()),
            (Deed::Meet(kind, share), _) => {
                let bytes = self.share(share);
                // With nothing to exchange, a rank need not wait for any other.
                let is_void = kind == MessageKind::Synchronizing
                    && bytes == Some(0)
                    && !matches!(share, Share::Nothing);
                (if is_void { MessageKind::Collective } else { kind }, self.envelope(), bytes)
            }
            _ => {
                self.changes();
                return false;
            }
        };
        self.message(kind, envelope, bytes, true);
        true
    }

    /// Of requests and communicators.
    #[inline(always)]
    fn changes(self) {
        let requests = self.handles.iter().copied();
        match self.call.shape.deed {
            Deed::Complete | Deed::CompleteIfAny => self.completions(),
            Deed::Start => {
                requests.for_each(|request| self.emit(wire::RequestStarted { unused: 0, request }))
            }
            Deed::FreeRequest => {
                requests.for_each(|request| self.emit(wire::RequestFreed { unused: 0, request }))
            }
            Deed::Init | Deed::Finalize | Deed::Copy | Deed::Create | Deed::Free => self.communicators(),
            _ => {}
        }
    }

    #[inline(always)]
    fn completions(self) {
        let (call, Some(statuses)) = (self.call, self.call.get(Statuses)) else { return };
        let (indices, count) = match call.get(Index) {
            Some(_) => (Index, 1),
            None => (
                Indices,
                call.written(IndexCount, 0).map_or(self.handles.len(), |count| count.max(0) as usize),
            ),
        };
        for place in 0..count {
            if let Some(&request) =
                self.handles.get(call.written(indices, place).map_or(place, |index| index as usize))
            {
                let (envelope, bytes, is_cancelled) = self.mpi.status_in(statuses, place);
                self.emit(wire::RequestCompleted { is_cancelled, request, envelope, bytes });
            }
        }
    }

    /// The bytes of this rank's own data in a collective.
    #[inline(always)]
    fn share(self, share: Share) -> Option<u64> {
        let (call, mpi, communicator) = (self.call, self.mpi, self.communicator());
        let is_in_place = call.get(Buffer).is_some_and(|buffer| mpi.is_in_place(buffer));
        let (count, counts, datatype) = if is_in_place {
            (call.count(OtherCount), call.get(OtherCounts), call.get(OtherType))
        } else {
            (call.count(Count), call.get(Counts), call.get(Type))
        };
        let has_large_counts = call.has_large_counts;
        let entry = move |rank: u32| {
            // SAFETY: MPI has read a count for each rank there.
            counts.map(|array| unsafe {
                if has_large_counts {
                    *(array as *const u64).add(rank as usize)
                } else {
                    (*(array as *const u32).add(rank as usize)).into()
                }
            })
        };
        let count = match (share, count) {
            (Share::Nothing, _) => return Some(0),
            (Share::Unknown, _) => return None,
            // Between two groups, some ranks' arguments mean nothing.
            _ if (call.get(Peer).is_some() || !matches!(share, Share::Once))
                && mpi.is_inter(communicator) =>
            {
                return None;
            }
            (Share::Once, Some(count)) => count,
            (Share::Once, None) => entry(mpi.rank(communicator))?,
            (Share::ForEachRank, Some(count)) => count.saturating_mul(mpi.size(communicator).into()),
            (Share::ForEachRank, None) => {
                (0..mpi.size(communicator)).filter_map(entry).fold(0, u64::saturating_add)
            }
        };
        Some(mpi.bytes(count, datatype?))
    }

    #[inline(always)]
    fn communicators(self) {
        let (call, mpi, deed) = (self.call, self.mpi, self.call.shape.deed);
        let define = |handle, members: Option<Vec<u32>>, like| {
            Thread::annotate(|thread| {
                let members = members.map_or(Slot::NONE, |ranks| thread.intern_str(&write_members(&ranks)));
                thread.emit(Topics::RUNTIMES, wire::Communicator { members, handle, like });
            });
        };
        let made =
            call.get(CommPlace).map(|place| mpi.handle_in(place, 0)).filter(|&it| it != mpi.no_communicator);
        match (deed, made) {
            (Deed::Init, _) => {
                let (rank, ranks) = (mpi.rank(mpi.world), mpi.size(mpi.world));
                self.emit(wire::Ranked { rank, ranks });
                define(mpi.world, Some(Vec::from_iter(0..ranks)), 0);
                define(mpi.own, Some(vec![rank]), 0);
            }
            (Deed::Copy, Some(made)) => define(made, None, self.communicator()),
            (Deed::Create, Some(made)) => define(made, mpi.members(made), 0),
            _ => self.handles.iter().for_each(|&freed| define(freed, None, 0)),
        }
        if matches!(deed, Deed::Init | Deed::Finalize) {
            let (communicator, bytes) = (mpi.world, wire::Message::UNKNOWN_BYTES);
            self.emit(wire::Message { communicator, envelope: NO_ONE, bytes, ..Default::default() });
        } else if call.get(Comm).is_some() {
            self.message(MessageKind::Collective, NO_ONE, None, false);
        }
    }
}
