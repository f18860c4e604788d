//! Where Open MPI's binary interface and MPICH's differ, and the questions that we ask of either.
//!
//! None of those communicates, so a job whose ranks are not all recorded runs as it would have.

use std::ffi::{CStr, c_int};

use lanescope_library::Library;
use lanescope_model::wire::Envelope;

/// Open MPI's status, which is the larger.
pub(super) type StatusRoom = [u64; 3];
/// A pointer in Open MPI, and an `int` in MPICH.
pub(super) type Handle = u64;

type Query = unsafe extern "C-unwind" fn(Handle, *mut u64) -> c_int;
type Translate = unsafe extern "C-unwind" fn(Handle, c_int, *const u32, Handle, *mut u32) -> c_int;

/// Its methods take only handles and pointers that MPI has accepted.
pub(super) struct Mpi {
    is_open_mpi: bool,
    pub(super) world: Handle,
    pub(super) own: Handle,
    pub(super) no_communicator: Handle,
    no_type: Handle,
    type_size: Query,
    size: Query,
    remote_size: Query,
    rank: Query,
    is_inter: Query,
    group: Query,
    translate: Translate,
    free_group: unsafe extern "C-unwind" fn(*mut Handle) -> c_int,
}

impl Mpi {
    /// That of the library that holds a function. `None` for a stub, a tool, or an interface that we do not know.
    pub(super) fn holding(function: usize) -> Option<Self> {
        let is_open_mpi = lanescope_stacks::is_defined_beside(function, "ompi_mpi_comm_world");
        let is_standard_abi =
            lanescope_library::path_holding(function)?.to_string_lossy().contains("mpi_abi");
        (!is_standard_abi && (is_open_mpi || lanescope_stacks::is_defined_beside(function, "MPIR_Dup_fn")))
            .then_some(())?;
        let library = Library::holding(function)?;
        let constant = |open_mpi: &CStr, mpich| match is_open_mpi {
            // The executable may have a copy of it, which is then the one in use.
            true => {
                Some(Library::global()?.symbol(open_mpi).or_else(|_| library.symbol(open_mpi)).ok()?.as_ptr()
                    as Handle)
            }
            false => Some(mpich),
        };
        macro_rules! bind {
            ($name:literal) => {{
                let address = library.symbol($name).ok()?;
                // SAFETY: the standard gives it the signature of the field that it is for.
                unsafe { std::mem::transmute_copy(&address) }
            }};
        }
        Some(Self {
            is_open_mpi,
            world: constant(c"ompi_mpi_comm_world", 0x4400_0000)?,
            own: constant(c"ompi_mpi_comm_self", 0x4400_0001)?,
            no_communicator: constant(c"ompi_mpi_comm_null", 0x0400_0000)?,
            no_type: constant(c"ompi_mpi_datatype_null", 0x0c00_0000)?,
            type_size: bind!(c"PMPI_Type_size_x"),
            size: bind!(c"PMPI_Comm_size"),
            remote_size: bind!(c"PMPI_Comm_remote_size"),
            rank: bind!(c"PMPI_Comm_rank"),
            is_inter: bind!(c"PMPI_Comm_test_inter"),
            group: bind!(c"PMPI_Comm_group"),
            translate: bind!(c"PMPI_Group_translate_ranks"),
            free_group: bind!(c"PMPI_Group_free"),
        })
    }

    #[inline(always)]
    pub(super) fn handle(&self, word: usize) -> Handle {
        if self.is_open_mpi { word as Handle } else { (word as u32).into() }
    }

    #[inline(always)]
    pub(super) fn handle_in(&self, array: usize, index: usize) -> Handle {
        // SAFETY: the program has passed an array of handles, and MPI reads it likewise.
        unsafe {
            if self.is_open_mpi {
                *(array as *const u64).add(index)
            } else {
                (*(array as *const u32).add(index)).into()
            }
        }
    }

    pub(super) fn is_in_place(&self, buffer: usize) -> bool {
        buffer == if self.is_open_mpi { 1 } else { usize::MAX }
    }

    #[inline(always)]
    pub(super) fn is_ignored(&self, status: usize) -> bool {
        status == usize::from(!self.is_open_mpi)
    }

    /// With the bytes, and whether it was cancelled.
    #[inline(always)]
    pub(super) fn status_in(&self, array: usize, index: usize) -> (Envelope, u64, bool) {
        // SAFETY: MPI has written an array of statuses, whose layout is part of its binary interface.
        unsafe {
            if self.is_open_mpi {
                let [peer, tag, _, cancelled, low, high] = *(array as *const [i32; 6]).add(index);
                (Envelope { peer, tag }, (high as u64) << 32 | u64::from(low as u32), cancelled != 0)
            } else {
                let [low, high, peer, tag, _] = *(array as *const [i32; 5]).add(index);
                (Envelope { peer, tag }, (high as u64 >> 1) << 32 | u64::from(low as u32), high & 1 != 0)
            }
        }
    }

    #[inline(always)]
    fn ask(query: Query, about: Handle) -> u64 {
        // An `int` fills the low half.
        let mut answer = 0;
        // SAFETY: the handle is good, and no answer is larger than a word.
        unsafe { query(about, &mut answer) };
        answer
    }

    #[inline(always)]
    pub(super) fn bytes(&self, count: u64, datatype: usize) -> u64 {
        match self.handle(datatype) {
            datatype if count == 0 || datatype == self.no_type => 0,
            datatype => count.saturating_mul(Self::ask(self.type_size, datatype)),
        }
    }

    pub(super) fn size(&self, communicator: Handle) -> u32 {
        Self::ask(self.size, communicator) as u32
    }

    /// The most entries that an array for one of its collectives has.
    pub(super) fn larger_size(&self, communicator: Handle) -> u32 {
        let remote = self.is_inter(communicator).then(|| Self::ask(self.remote_size, communicator) as u32);
        self.size(communicator).max(remote.unwrap_or(0))
    }

    pub(super) fn rank(&self, communicator: Handle) -> u32 {
        Self::ask(self.rank, communicator) as u32
    }

    #[inline(always)]
    pub(super) fn is_inter(&self, communicator: Handle) -> bool {
        Self::ask(self.is_inter, communicator) != 0
    }

    /// Their ranks in the world. `None` if some are of another world, or it joins two groups.
    pub(super) fn members(&self, communicator: Handle) -> Option<Vec<u32>> {
        (!self.is_inter(communicator)).then_some(())?;
        let ranks = Vec::from_iter(0..self.size(communicator));
        let mut members = vec![u32::MAX; ranks.len()];
        let mut groups = [communicator, self.world].map(|communicator| Self::ask(self.group, communicator));
        // SAFETY: both arrays have that length, and the groups are ours to free.
        unsafe {
            (self.translate)(
                groups[0],
                ranks.len() as c_int,
                ranks.as_ptr(),
                groups[1],
                members.as_mut_ptr(),
            );
            groups.iter_mut().for_each(|group| _ = (self.free_group)(group));
        }
        members.iter().all(|&rank| rank as i32 >= 0).then_some(members)
    }
}
