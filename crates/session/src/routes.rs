//! The process-wide list of buffers being fed. Threads keep copies, and notice a change by its epoch.
//!
//! The list lives in a page that the kernel zeroes in a forked child, however the fork was made. The
//! child's first record then finds epoch 0, and starts afresh without touching its parent's chunks.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::BitOr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, Once, OnceLock};

use lanescope_channel::clock::{self, TickSource};
use lanescope_channel::{Channel, Owner};

use crate::identity::Identity;
use crate::thread::Inside;

/// As many as a text's mask of routes has bits.
pub(crate) const MAX_ROUTES: usize = 8;

/// A set of classes of record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Topics(u16);

impl Topics {
    /// Processes, threads and notices: every buffer takes these.
    pub const CONTEXT: Self = Self(1);
    /// Calls that launch, copy, allocate or wait.
    pub const CALLS: Self = Self(2);
    /// All other calls.
    pub const MINOR_CALLS: Self = Self(4);
    /// GPUs, their work and flush marks.
    pub const WORK: Self = Self(8);
    /// The stacks of the calls in [`Self::CALLS`].
    pub const CALL_STACKS: Self = Self(16);
    pub const SAMPLES: Self = Self(32);
    pub const WAITS: Self = Self(64);
    /// GPU code, with its samples and counts, and the hardware's counters.
    pub const INSTRUCTIONS: Self = Self(128);
    /// Ranges and marks.
    pub const RANGES: Self = Self(256);
    /// What MPI and NCCL exchange, and OpenMP's teams.
    pub const RUNTIMES: Self = Self(512);

    /// What a pause leaves: the work that was launched before it is still to come, and messages must be counted for
    /// the later ones to be matched.
    pub(crate) fn while_paused(self) -> Self {
        Self(self.0 & (Self::CONTEXT | Self::WORK | Self::INSTRUCTIONS | Self::RUNTIMES).0)
    }

    #[inline(always)]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Topics {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone)]
pub(crate) struct Route {
    /// Differs each time a buffer is started.
    pub(crate) activation: u64,
    pub(crate) channel: Arc<Channel>,
    pub(crate) owner: Owner,
    pub(crate) topics: Topics,
    /// A pause applies to it, and a forked child takes it over.
    pub(crate) is_recorders: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Routes {
    /// Differs between a process and its forked child.
    pub(crate) incarnation: u64,
    pub(crate) identity: Identity,
    pub(crate) list: Vec<Route>,
    pub(crate) is_paused: bool,
    /// Rises each time that is set.
    pub(crate) turn: u64,
    /// This process's owner on each channel that it has fed.
    owners: Vec<(std::sync::Weak<Channel>, Owner)>,
}

#[repr(C, align(4096))]
struct Page {
    /// 0 until `routes` is initialised in this process.
    epoch: AtomicU64,
    locked: AtomicBool,
    routes: UnsafeCell<MaybeUninit<Routes>>,
}

// SAFETY: `routes` is reached only under `locked`.
unsafe impl Sync for Page {}

static PAGE: Page = Page {
    epoch: AtomicU64::new(0),
    locked: AtomicBool::new(false),
    routes: UnsafeCell::new(MaybeUninit::zeroed()),
};
/// Survives a fork, so a child's epochs, incarnation and activations all differ from its parent's.
static SERIAL: AtomicU64 = AtomicU64::new(0);
/// The route that a forked child takes over, and its topics: none while it is stopped.
static INHERITED: OnceLock<Arc<Channel>> = OnceLock::new();
static INHERITED_TOPICS: AtomicU16 = AtomicU16::new(0);
/// Set when a process's list is made, until the first thread to see that has announced the program.
static UNANNOUNCED_PID: AtomicU32 = AtomicU32::new(0);
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
static USES_COUNTER: AtomicBool = AtomicBool::new(false);

fn serial() -> u64 {
    SERIAL.fetch_add(1, Relaxed) + 1
}

#[inline(always)]
pub(crate) fn epoch() -> u64 {
    PAGE.epoch.load(Relaxed)
}

/// The time for a record.
#[inline(always)]
pub fn now() -> u64 {
    if uses_counter() { TickSource::Counter.now() } else { TickSource::MonotonicRaw.now() }
}

#[inline(always)]
pub(crate) fn uses_counter() -> bool {
    USES_COUNTER.load(Relaxed)
}

/// The first call decides, for all buffers.
pub(crate) fn choose_tick_source(wanted: Option<TickSource>) -> TickSource {
    static CHOSEN: OnceLock<TickSource> = OnceLock::new();
    let source = *CHOSEN.get_or_init(|| wanted.unwrap_or_else(TickSource::detect));
    USES_COUNTER.store(source == TickSource::Counter, Relaxed);
    source
}

/// A copy of the list, and its epoch.
pub(crate) fn snapshot() -> (u64, Routes) {
    locked(|routes| (epoch(), routes.clone()))
}

pub(crate) fn incarnation() -> u64 {
    // A sample taken while the lock is held would wait for it.
    let _inside = Inside::enter();
    locked(|routes| routes.incarnation)
}

pub(crate) fn is_paused() -> bool {
    IS_PAUSED.load(Relaxed)
}

pub(crate) fn set_paused(is_paused: bool) {
    locked(|routes| {
        IS_PAUSED.store(is_paused, Relaxed);
        (routes.is_paused, routes.turn) = (is_paused, serial());
        PAGE.epoch.store(routes.turn, Relaxed);
    })
}

/// True once in each process that has the recorder's route.
pub(crate) fn take_announcement(routes: &Routes) -> bool {
    routes.list.iter().any(|route| route.is_recorders)
        && UNANNOUNCED_PID.compare_exchange(routes.identity.pid, 0, Relaxed, Relaxed).is_ok()
}

/// Starts feeding `channel`, and returns the route; `None` if there are too many.
pub(crate) fn add(channel: &Arc<Channel>, topics: Topics, is_recorders: bool) -> Option<Route> {
    locked(|routes| {
        if routes.list.len() == MAX_ROUTES {
            return None;
        }
        if is_recorders && Arc::ptr_eq(INHERITED.get_or_init(|| channel.clone()), channel) {
            INHERITED_TOPICS.store(topics.0, Relaxed);
        }
        PAGE.epoch.store(serial(), Relaxed);
        Some(routes.add(channel, topics, is_recorders))
    })
}

pub(crate) fn remove(activation: u64) -> Option<Route> {
    locked(|routes| {
        let route = routes.list.remove(routes.list.iter().position(|route| route.activation == activation)?);
        if INHERITED.get().is_some_and(|channel| Arc::ptr_eq(channel, &route.channel)) {
            INHERITED_TOPICS.store(0, Relaxed);
        }
        PAGE.epoch.store(serial(), Relaxed);
        Some(route)
    })
}

impl Routes {
    fn add(&mut self, channel: &Arc<Channel>, topics: Topics, is_recorders: bool) -> Route {
        self.owners.retain(|(channel, _)| channel.strong_count() > 0);
        let known = self.owners.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(channel));
        let owner = known.map(|&(_, owner)| owner).unwrap_or_else(|| {
            let owner = channel.new_owner();
            self.owners.push((Arc::downgrade(channel), owner));
            owner
        });
        let route = Route { activation: serial(), channel: channel.clone(), owner, topics, is_recorders };
        self.list.push(route.clone());
        route
    }

    fn for_new_process() -> Self {
        let mut routes = Self {
            incarnation: serial(),
            identity: Identity::read(),
            is_paused: is_paused(),
            ..Self::default()
        };
        UNANNOUNCED_PID.store(routes.identity.pid, Relaxed);
        if let (Some(channel), topics @ 1..) = (INHERITED.get(), INHERITED_TOPICS.load(Relaxed)) {
            routes.add(channel, Topics(topics), true);
        }
        routes
    }
}

/// The lock spins because it must be valid when zeroed. It is held for microseconds, and only when a
/// thread begins or a session starts or stops.
fn locked<R>(work: impl FnOnce(&mut Routes) -> R) -> R {
    while PAGE.locked.swap(true, Acquire) {
        clock::nap(1_000);
    }
    // SAFETY: the lock is held, so this is the only reference.
    let routes = unsafe { &mut *PAGE.routes.get() };
    if epoch() == 0 {
        arrange_wipe_on_fork();
        routes.write(Routes::for_new_process());
        PAGE.epoch.store(serial(), Relaxed);
    }
    // SAFETY: a non-zero epoch means that this process has initialised it.
    let result = work(unsafe { routes.assume_init_mut() });
    PAGE.locked.store(false, Release);
    result
}

fn arrange_wipe_on_fork() {
    extern "C" fn wipe() {
        PAGE.epoch.store(0, Relaxed);
        PAGE.locked.store(false, Relaxed);
    }
    static ARRANGED: Once = Once::new();
    // SAFETY: `PAGE` fills whole pages, and is valid when zeroed. `wipe` only stores to atomics; it
    // stands in on kernels that lack `MADV_WIPEONFORK`.
    ARRANGED.call_once(|| unsafe {
        libc::madvise((&raw const PAGE).cast_mut().cast(), size_of::<Page>(), libc::MADV_WIPEONFORK);
        libc::pthread_atfork(None, None, Some(wipe));
    });
}
