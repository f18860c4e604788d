//! The functions of MPI that are traced, and what their arguments mean.
//!
//! Each is exported as `MPI_…` and as `PMPI_…`, which Fortran's libraries call. `large` adds MPI 4's `MPI_…_c`.

use std::ffi::CStr;

use lanescope_model::rows::{MessageKind, Role};

use super::{Handler, entrance};
use crate::interpose::{WORDS, c_name, export};

#[derive(Clone, Copy)]
pub(super) enum Parameter {
    /// It is of no interest.
    X,
    /// The one that may be `MPI_IN_PLACE`. This rank's own data has the next three, and the rest then stand in.
    Buffer,
    Count,
    Counts,
    Type,
    OtherCount,
    OtherCounts,
    OtherType,
    Offsets,
    OtherOffsets,
    /// The destination, the source or the root.
    Peer,
    Tag,
    Comm,
    /// Where a communicator is made or freed.
    CommPlace,
    Requests,
    Statuses,
    /// Where a call that only looks says whether it found something.
    Flag,
    Index,
    Indices,
    IndexCount,
}

/// How much a rank gives to a collective.
#[derive(Clone, Copy)]
pub(super) enum Share {
    Nothing,
    Once,
    ForEachRank,
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) enum Deed {
    Init,
    Finalize,
    /// Only its time is taken.
    Timed,
    FileTimed,
    Send,
    /// It sends too, if it has a `Peer`.
    Found(MessageKind),
    PostReceive,
    /// It makes a request that each `Start` posts.
    Prepare(MessageKind),
    Start,
    Complete,
    CompleteIfAny,
    FreeRequest,
    Meet(MessageKind, Share),
    Copy,
    Create,
    Free,
    Access(MessageKind),
}

/// What functions with the same arguments have in common.
pub(super) struct Shape {
    pub(super) deed: Deed,
    pub(super) words: u8,
    pub(super) role: Role,
    /// It may find nothing, and programs then call it in tight loops.
    pub(super) only_looks: bool,
    /// By parameter: its place and one, or 0.
    places: [u8; Parameter::IndexCount as usize + 1],
}

impl Shape {
    const fn new(parameters: &[Parameter], deed: Deed) -> Self {
        assert!(parameters.len() <= WORDS);
        let role = match deed {
            Deed::Init | Deed::Finalize => Role::StartOrEnd,
            Deed::FileTimed | Deed::Access(_) => Role::File,
            _ => Role::Communicate,
        };
        let mut shape = Self { deed, words: 0, role, only_looks: false, places: [0; _] };
        while (shape.words as usize) < parameters.len() {
            shape.places[parameters[shape.words as usize] as usize] = shape.words + 1;
            shape.words += 1;
        }
        shape.only_looks = shape.places[Parameter::Flag as usize] > 0 || matches!(deed, Deed::CompleteIfAny);
        shape
    }

    #[inline(always)]
    pub(super) fn place(&self, parameter: Parameter) -> Option<usize> {
        usize::from(self.places[parameter as usize]).checked_sub(1).filter(|&place| place < WORDS)
    }
}

pub(super) struct Export {
    pub(super) name: &'static CStr,
    pub(super) form: Form,
    pub(super) shape: &'static Shape,
    pub(super) handler: Handler,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Plain,
    Profiling,
    Large,
}

/// A `frequent` shape gets a handler of its own, in which it is a constant.
macro_rules! functions {
    ($($($name:ident)+ ($($parameter:ident),*) $($large:ident)? => $deed:expr $(, $frequent:ident)?;)*) => {
        $(functions!(@group [$($name)+] [$($parameter),*] [$($large)?] [$($frequent)?] $deed);)*
    };
    (@group [$($name:ident)+] $parameters:tt $large:tt $frequent:tt $deed:expr) => {const _: () = {
        const SHAPE: Shape = {
            #[allow(unused_imports)]
            use {Deed::*, MessageKind::{Collective, FileRead, FileWrite, FromRoot, Probe, Receive, Synchronizing, ToRoot}};
            #[allow(unused_imports)]
            use {Parameter::*, Share::*};
            Shape::new(&$parameters, $deed)
        };
        const HANDLER: Handler = functions!(@handler $frequent);
        $(
            functions!(@export $name, concat!("MPI_", stringify!($name)), Plain);
            functions!(@export $name, concat!("PMPI_", stringify!($name)), Profiling);
            functions!(@large $large $name);
        )+
    };};
    (@handler []) => { super::handle_any };
    // SAFETY: a handler's promise is the same.
    (@handler [frequent]) => { |export, frame| unsafe { super::handle(Some(&SHAPE), export, frame) } };
    (@large [] $name:ident) => {};
    (@large [large] $name:ident) => { functions!(@export $name, concat!("MPI_", stringify!($name), "_c"), Large); };
    (@export $name:ident, $symbol:expr, $form:ident) => {
        export!($symbol, entrance, Export = {
            Export { name: c_name(concat!("MPI_", stringify!($name), "\0")), form: Form::$form, shape: &SHAPE, handler: HANDLER }
        });
    };
}

functions! {
    Init(X, X) => Init;
    Init_thread(X, X, X, X) => Init;
    Finalize() => Finalize;

    Send Bsend Ssend Rsend(X, Count, Type, Peer, Tag, Comm) large => Send, frequent;
    Isend Ibsend Issend Irsend(X, Count, Type, Peer, Tag, Comm, Requests) large => Send, frequent;
    Recv(X, Count, X, X, X, Comm, Statuses) large => Found(Receive), frequent;
    Irecv(X, Count, X, Peer, Tag, Comm, Requests) large => PostReceive, frequent;
    Sendrecv(X, Count, Type, Peer, Tag, X, OtherCount, X, X, X, Comm, Statuses) large => Found(Receive), frequent;
    Sendrecv_replace(X, Count, Type, Peer, Tag, X, X, Comm, Statuses) large => Found(Receive);
    Probe(X, X, Comm, Statuses) => Found(Probe);
    Iprobe(X, X, Comm, Flag, Statuses) => Found(Probe), frequent;
    Mprobe(X, X, Comm, X, Statuses) => Found(Receive);
    Improbe(X, X, Comm, Flag, X, Statuses) => Found(Receive);
    Mrecv Imrecv(X, Count, X, X, X) large => Timed;
    Send_init Bsend_init Ssend_init Rsend_init(X, Count, Type, Peer, Tag, Comm, Requests) large => Prepare(MessageKind::Send);
    Recv_init(X, Count, X, Peer, Tag, Comm, Requests) large => Prepare(Receive);

    Start(Requests) => Start;
    Startall(Count, Requests) => Start;
    Request_free(Requests) => FreeRequest;
    Wait(Requests, Statuses) => Complete, frequent;
    Waitall(Count, Requests, Statuses) => Complete, frequent;
    Waitany(Count, Requests, Index, Statuses) => Complete, frequent;
    Waitsome(Count, Requests, IndexCount, Indices, Statuses) => Complete;
    Testsome(Count, Requests, IndexCount, Indices, Statuses) => CompleteIfAny;
    Test(Requests, Flag, Statuses) => Complete, frequent;
    Testall(Count, Requests, Flag, Statuses) => Complete;
    Testany(Count, Requests, Index, Flag, Statuses) => Complete;

    Barrier(Comm) => Meet(Synchronizing, Nothing), frequent;
    Ibarrier(Comm, Requests) => Meet(Synchronizing, Nothing);
    Bcast(X, Count, Type, Peer, Comm) large => Meet(FromRoot, Once), frequent;
    Ibcast(X, Count, Type, Peer, Comm, Requests) large => Meet(FromRoot, Once);
    Reduce(X, X, Count, Type, X, Peer, Comm) large => Meet(ToRoot, Once), frequent;
    Ireduce(X, X, Count, Type, X, Peer, Comm, Requests) large => Meet(ToRoot, Once);
    Allreduce(X, X, Count, Type, X, Comm) large => Meet(Synchronizing, Once), frequent;
    Iallreduce(X, X, Count, Type, X, Comm, Requests) large => Meet(Synchronizing, Once);
    Scan Exscan(X, X, Count, Type, X, Comm) large => Meet(Collective, Once);
    Iscan Iexscan(X, X, Count, Type, X, Comm, Requests) large => Meet(Collective, Once);
    Reduce_scatter_block(X, X, Count, Type, X, Comm) large => Meet(Synchronizing, ForEachRank);
    Ireduce_scatter_block(X, X, Count, Type, X, Comm, Requests) large => Meet(Synchronizing, ForEachRank);
    Reduce_scatter(X, X, Counts, Type, X, Comm) large => Meet(Collective, ForEachRank);
    Ireduce_scatter(X, X, Counts, Type, X, Comm, Requests) => Meet(Collective, ForEachRank);
    Gather(Buffer, Count, Type, X, OtherCount, OtherType, Peer, Comm) large => Meet(ToRoot, Once);
    Igather(Buffer, Count, Type, X, OtherCount, OtherType, Peer, Comm, Requests) large => Meet(ToRoot, Once);
    Gatherv(Buffer, Count, Type, X, OtherCounts, OtherOffsets, OtherType, Peer, Comm) large => Meet(ToRoot, Once);
    Igatherv(Buffer, Count, Type, X, OtherCounts, X, OtherType, Peer, Comm, Requests) => Meet(ToRoot, Once);
    Scatter(X, OtherCount, OtherType, Buffer, Count, Type, Peer, Comm) large => Meet(FromRoot, Once);
    Iscatter(X, OtherCount, OtherType, Buffer, Count, Type, Peer, Comm, Requests) large => Meet(FromRoot, Once);
    Scatterv(X, OtherCounts, OtherOffsets, OtherType, Buffer, Count, Type, Peer, Comm) large => Meet(FromRoot, Once);
    Iscatterv(X, OtherCounts, X, OtherType, Buffer, Count, Type, Peer, Comm, Requests) => Meet(FromRoot, Once);
    Allgather(Buffer, Count, Type, X, OtherCount, OtherType, Comm) large => Meet(Synchronizing, Once);
    Iallgather(Buffer, Count, Type, X, OtherCount, OtherType, Comm, Requests) large => Meet(Synchronizing, Once);
    Allgatherv(Buffer, Count, Type, X, OtherCounts, OtherOffsets, OtherType, Comm) large => Meet(Collective, Once);
    Iallgatherv(Buffer, Count, Type, X, OtherCounts, X, OtherType, Comm, Requests) => Meet(Collective, Once);
    Alltoall(Buffer, Count, Type, X, OtherCount, OtherType, Comm) large => Meet(Synchronizing, ForEachRank);
    Ialltoall(Buffer, Count, Type, X, OtherCount, OtherType, Comm, Requests) large => Meet(Synchronizing, ForEachRank);
    Alltoallv(Buffer, Counts, Offsets, Type, X, OtherCounts, OtherOffsets, OtherType, Comm) large => Meet(Collective, ForEachRank);
    Ialltoallv(Buffer, Counts, X, Type, X, OtherCounts, X, OtherType, Comm, Requests) => Meet(Collective, ForEachRank);
    Alltoallw Neighbor_alltoallv Neighbor_alltoallw(X, X, X, X, X, X, X, X, Comm) => Meet(Collective, Unknown);
    Neighbor_allgather Neighbor_alltoall(X, X, X, X, X, X, Comm) => Meet(Collective, Unknown);
    Neighbor_allgatherv(X, X, X, X, X, X, X, Comm) => Meet(Collective, Unknown);

    Comm_dup(Comm, CommPlace) => Copy;
    Comm_idup(Comm, CommPlace, Requests) => Copy;
    Comm_dup_with_info(Comm, X, CommPlace) => Copy;
    Comm_create Cart_sub(Comm, X, CommPlace) => Create;
    Comm_split(Comm, X, X, CommPlace) => Create;
    Comm_split_type(Comm, X, X, X, CommPlace) => Create;
    Cart_create Graph_create(Comm, X, X, X, X, CommPlace) => Create;
    Dist_graph_create(Comm, X, X, X, X, X, X, X, CommPlace) => Create;
    Dist_graph_create_adjacent(Comm, X, X, X, X, X, X, X, X, CommPlace) => Create;
    Comm_create_group(X, X, X, CommPlace) => Create;
    Intercomm_merge(X, X, CommPlace) => Create;
    Comm_free(CommPlace) => Free;

    Win_fence Win_unlock Win_flush(X, X) => Timed;
    Win_wait Win_complete Win_unlock_all Win_flush_all(X) => Timed;

    File_open(X, X, X, X, X) => FileTimed;
    File_close File_sync(X) => FileTimed;
    File_set_view(X, X, X, X, X, X) => FileTimed;
    File_read File_read_all File_read_shared File_read_ordered(X, X, Count, Type, Statuses) large => Access(FileRead);
    File_iread File_iread_all(X, X, Count, Type, X) large => Access(FileRead);
    File_read_at File_read_at_all(X, X, X, Count, Type, Statuses) large => Access(FileRead);
    File_iread_at File_iread_at_all(X, X, X, Count, Type, X) large => Access(FileRead);
    File_write File_write_all File_write_shared File_write_ordered File_iwrite File_iwrite_all(X, X, Count, Type, X) large => Access(FileWrite);
    File_write_at File_write_at_all File_iwrite_at File_iwrite_at_all(X, X, X, Count, Type, X) large => Access(FileWrite);
}
