//! Makes one call, and writes what it did. Its arguments are looked into only once MPI has accepted them.

use lanescope_model::communication::write_members;
use lanescope_model::rows::MessageKind;
use lanescope_model::wire::{self, Envelope, Queue, Record, Slot};
use lanescope_session::{Thread, Topics, now};
use lanescope_stacks::Origin;

use super::abi::{Handle, Mpi, StatusRoom};
use super::functions::Parameter::*;
use super::functions::{Deed, Share};
use super::{Call, Parameter};
use crate::emit_at;

/// With up to this many requests, a call needs no allocation.
const FEW: usize = 8;
const NO_ONE: Envelope = Envelope { peer: -1, tag: -1 };

/// A call that has returned, and succeeded.
struct Done<'a> {
    call: &'a Call,
    mpi: &'a Mpi,
    time: u64,
    /// The requests or the communicator that it has written over.
    handles: &'a [Handle],
}

impl Call {
    #[inline(always)]
    pub(super) fn trace(&mut self, mpi: &Mpi) -> i32 {
        let (array, count) = match self.function.deed {
            Deed::Complete | Deed::CompleteIfAny | Deed::FreeRequest | Deed::Start => {
                (self.get(Requests), self.count(Count).unwrap_or(1))
            }
            Deed::Free => (self.get(CommPlace), 1),
            _ => (None, 0),
        };
        let (array, count) =
            array.filter(|&array| array != 0).map_or((0, 0), |array| (array, count as usize));
        let (mut few, mut many) = ([0; FEW], Vec::new());
        let handles = few.get_mut(..count).unwrap_or_else(|| {
            many.resize(count, 0);
            &mut many
        });
        (0..).zip(handles.iter_mut()).for_each(|(index, handle)| *handle = mpi.handle_in(array, index));

        // Only a status says who sent a message, and how much.
        let (mut few, mut many) = ([StatusRoom::default(); FEW], Vec::new());
        if self.get(Statuses).is_some_and(|statuses| mpi.is_ignored(statuses)) {
            many.resize(if count > FEW { count } else { 0 }, StatusRoom::default());
            self.set(Statuses, if count > FEW { many.as_mut_ptr() } else { few.as_mut_ptr() } as usize);
        }

        let id = (!self.function.only_looks()).then(|| self.enter());
        let status = self.proceed();
        if id.is_none() && (status != 0 || !self.has_found()) {
            return status;
        }
        let (id, time) = (id.unwrap_or_else(|| self.enter()), now());
        if status == 0 {
            Done { call: self, mpi, time, handles }.describe();
        }
        emit_at(time, Topics::CALLS, wire::Leave { id, status: status as u64, node: 0 });
        status
    }

    #[inline(always)]
    fn enter(&self) -> u32 {
        let (origin, name, role) = (Origin::here(), self.function.name.as_ptr(), self.function.role());
        let record = |name, id, stack| wire::Enter {
            names: (name, Slot::NONE),
            id,
            role,
            correlation: 0,
            queue: Queue::NONE,
            event: 0,
            stack,
        };
        let quickly = |thread: &mut Thread| {
            // SAFETY: the name is a C string.
            let (name, stack) = (unsafe { thread.recall_long(name) }?, thread.recall_call_stack(&origin)?);
            let id = thread.new_id_quickly()?;
            thread.emit_quickly(record(name, id, stack)).map(|()| id)
        };
        let slowly = |thread: &mut Thread| {
            let stack = thread.call_stack(&origin);
            // SAFETY: as above.
            let (name, id) = (unsafe { thread.intern_raw(name) }, thread.new_id());
            thread.emit(Topics::CALLS, record(name, id, stack));
            id
        };
        Thread::quickly(Topics::CALLS, quickly).or_else(|| Thread::annotate(slowly)).unwrap_or(0) as u32
    }

    #[inline(always)]
    fn count(&self, parameter: Parameter) -> Option<u64> {
        self.get(parameter)
            .map(|word| if self.has_large_counts { word as i64 } else { (word as i32).into() }.max(0) as u64)
    }

    /// An entry of an array of `int` that a call has written.
    #[inline(always)]
    fn written(&self, parameter: Parameter, index: usize) -> Option<i32> {
        // SAFETY: the call has succeeded, and callers ask only for entries that it has said are there.
        self.get(parameter).map(|array| unsafe { *(array as *const i32).add(index) })
    }

    fn has_found(&self) -> bool {
        self.written(Flag, 0).or(self.written(IndexCount, 0)) > Some(0)
            && self.written(Index, 0).is_none_or(|it| it >= 0)
    }
}

impl Done<'_> {
    #[inline(always)]
    fn emit(&self, record: impl Record + Copy) {
        emit_at(self.time, Topics::RUNTIMES, record);
    }

    #[inline(always)]
    fn communicator(&self) -> Handle {
        self.call.get(Comm).map_or(0, |word| self.mpi.handle(word))
    }

    #[inline(always)]
    fn envelope(&self) -> Envelope {
        let [peer, tag] =
            [Peer, Tag].map(|parameter| self.call.get(parameter).map_or(-1, |word| word as i32));
        Envelope { peer, tag }
    }

    #[inline(always)]
    fn bytes(&self) -> Option<u64> {
        Some(self.mpi.bytes(self.call.count(Count)?, self.call.get(Type)?))
    }

    #[inline(always)]
    fn message(&self, kind: MessageKind, envelope: Envelope, bytes: Option<u64>) {
        let request = self.call.get(Requests).map_or(0, |place| self.mpi.handle_in(place, 0));
        let awaits_start = matches!(self.call.function.deed, Deed::Prepare(_));
        self.emit(wire::Message {
            kind,
            communicator: self.communicator(),
            envelope,
            bytes,
            request,
            awaits_start,
        });
    }

    #[inline(always)]
    fn describe(&self) {
        let (call, mpi) = (self.call, self.mpi);
        match call.function.deed {
            Deed::Timed | Deed::FileTimed => {}
            Deed::Send => self.message(MessageKind::Send, self.envelope(), self.bytes()),
            Deed::Found(kind) => {
                if call.get(Peer).is_some() {
                    self.message(MessageKind::Send, self.envelope(), self.bytes());
                }
                let Some(status) = call.get(Statuses) else { return };
                let (envelope, bytes, _) = mpi.status_in(status, 0);
                self.message(kind, envelope, Some(bytes));
            }
            Deed::PostReceive => self.message(MessageKind::Receive, self.envelope(), None),
            Deed::Prepare(kind) => self.message(kind, self.envelope(), self.bytes()),
            Deed::Start => self
                .handles
                .iter()
                .for_each(|&request| self.emit(wire::RequestStarted { unused: 0, request })),
            Deed::FreeRequest => {
                self.handles.iter().for_each(|&request| self.emit(wire::RequestFreed { unused: 0, request }))
            }
            Deed::Complete | Deed::CompleteIfAny => self.completions(),
            Deed::Meet(kind, share) => {
                let bytes = self.share(share);
                // With nothing to exchange, a rank need not wait for any other.
                let is_void = kind == MessageKind::Synchronizing
                    && bytes == Some(0)
                    && !matches!(share, Share::Nothing);
                self.message(if is_void { MessageKind::Collective } else { kind }, self.envelope(), bytes);
            }
            Deed::Access(kind) => self.message(kind, NO_ONE, self.bytes()),
            Deed::Init | Deed::Finalize | Deed::Copy | Deed::Create | Deed::Free => self.communicators(),
        }
    }

    fn completions(&self) {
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
    fn share(&self, share: Share) -> Option<u64> {
        let (call, mpi, communicator) = (self.call, self.mpi, self.communicator());
        let is_in_place = call.get(Buffer).is_some_and(|buffer| mpi.is_in_place(buffer));
        let [count, counts, datatype] =
            if is_in_place { [OtherCount, OtherCounts, OtherType] } else { [Count, Counts, Type] };
        let entry = |rank: u32| {
            // SAFETY: MPI has read a count for each rank there.
            call.get(counts).map(|array| unsafe {
                if call.has_large_counts {
                    *(array as *const u64).add(rank as usize)
                } else {
                    (*(array as *const u32).add(rank as usize)).into()
                }
            })
        };
        let count = match (share, call.count(count)) {
            (Share::Nothing, _) => return Some(0),
            (Share::Unknown, _) => return None,
            // Between two groups, some ranks' arguments mean nothing.
            _ if mpi.is_inter(communicator) => return None,
            (Share::Once, count) => count.or_else(|| entry(mpi.rank(communicator)))?,
            (Share::ForEachRank, Some(count)) => count.saturating_mul(mpi.size(communicator).into()),
            (Share::ForEachRank, None) => {
                (0..mpi.size(communicator)).filter_map(entry).fold(0, u64::saturating_add)
            }
        };
        Some(mpi.bytes(count, call.get(datatype)?))
    }

    #[cold]
    fn communicators(&self) {
        let (call, mpi, deed) = (self.call, self.mpi, self.call.function.deed);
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
            let (kind, communicator) = (MessageKind::Collective, mpi.world);
            self.emit(wire::Message { kind, communicator, envelope: NO_ONE, ..Default::default() });
        } else if call.get(Comm).is_some() {
            self.message(MessageKind::Collective, NO_ONE, None);
        }
    }
}
