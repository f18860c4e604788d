//! What the sessions ask of the platforms' sources.

use std::sync::{MutexGuard, OnceLock};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use lanescope_model::{ApiScope, Counting, GraphDetail, Inspection};

use crate::{Collection, Error, PerProcess, lock_within, routes, thread};

/// All that the running sessions want, together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub calls: Option<ApiScope>,
    pub work: Option<GraphDetail>,
    pub inspection: Option<Inspection>,
    pub counting: Option<Counting>,
}

impl Demand {
    pub const NONE: Self = Self { calls: None, work: None, inspection: None, counting: None };
}

/// Turns one platform's events into records.
pub trait Source: Sync {
    /// Whether it can begin this kind now: [`Error::Unavailable`] if never, [`Error::TooLate`] if no longer.
    fn accepts(&self, collection: &Collection) -> Result<(), Error>;
    fn configure(&self, demand: Demand);
    /// Starts what it has stopped by itself in a pause. It may be called at any time.
    fn wake(&self) {}
    /// Writes what the platform holds of work that has ended. The wait is bounded.
    fn flush(&self);
    /// Writes the samples and counts that come only as their collection ends. `configure` begins it again.
    fn wind_up(&self) {}
    /// Waits, for a bounded time, for the work that is running.
    fn await_work(&self) {}
    /// As `flush`, for the last time. It may be called in a signal handler or a `vfork` child.
    fn before_exit(&self);
}

/// Readable with no lock, for [`before_exit`]. One for the host and each vendor is plenty.
static SOURCES: [OnceLock<&'static dyn Source>; 4] = [const { OnceLock::new() }; 4];
static RUNNING: PerProcess<Claims> = PerProcess::new();
/// A forked child goes on with these.
static RECORDERS_CLAIMS: OnceLock<Vec<Claim>> = OnceLock::new();

/// Adds a source. Call it before the first session starts.
pub fn register(source: &'static dyn Source) {
    SOURCES.iter().any(|place| place.set(source).is_ok());
}

pub(crate) fn sources() -> impl Iterator<Item = &'static dyn Source> {
    SOURCES.iter().filter_map(|place| place.get().copied())
}

/// Gives each source its last chance to write.
pub fn before_exit() {
    sources().for_each(Source::before_exit);
}

/// Waits, for a bounded time, until the work that has been launched has ended.
pub fn await_work() {
    sources().for_each(Source::await_work);
}

/// A kind that a session is collecting.
#[derive(Clone)]
pub(crate) struct Claim {
    pub(crate) session: u64,
    pub(crate) collection: Collection,
    pub(crate) is_recorders: bool,
}

struct Claims {
    list: Vec<Claim>,
    /// Whether the sources were last told of a pause. A forked child does not know.
    is_paused: Option<bool>,
}

/// Held while a session starts or stops.
pub(crate) struct Running(MutexGuard<'static, Claims>);

impl Running {
    pub(crate) fn lock_within(limit: Duration) -> Option<Self> {
        let inherit =
            || Claims { list: RECORDERS_CLAIMS.get().cloned().unwrap_or_default(), is_paused: None };
        lock_within(RUNNING.get(inherit), limit).map(Self)
    }

    pub(crate) fn check(&self, session: u64, wanted: &Collection) -> Result<(), Error> {
        let mut others = self.0.list.iter().filter(|claim| claim.session != session);
        if let Some(other) = others.find(|claim| claim.collection.conflicts_with(wanted)) {
            return Err(Error::Conflict(wanted.name(), other.collection.name()));
        }
        if matches!(wanted, Collection::Ranges | Collection::CallStacks) {
            return Ok(());
        }
        let mut verdict = Err(Error::Unavailable(wanted.name()));
        for source in sources() {
            match source.accepts(wanted) {
                Ok(()) => verdict = Ok(()),
                Err(Error::Unavailable(_)) => {}
                refusal => return refusal,
            }
        }
        verdict
    }

    /// Sets what one session collects, and tells the sources.
    pub(crate) fn set(&mut self, session: u64, claims: impl Iterator<Item = Claim>) {
        self.0.list.retain(|claim| claim.session != session);
        self.0.list.extend(claims);
        if self.0.list.iter().any(|claim| claim.is_recorders) {
            RECORDERS_CLAIMS
                .get_or_init(|| self.0.list.iter().filter(|claim| claim.is_recorders).cloned().collect());
        }
        self.configure();
    }

    pub(crate) fn follow_pause(&mut self) {
        if self.0.is_paused.replace(routes::is_paused()) != self.0.is_paused {
            self.configure();
        }
    }

    fn configure(&self) {
        // What measures launches must see the end of each call whose start it saw, so it keeps its hooks.
        let is_resting = self.0.is_paused == Some(true)
            && !self.0.list.iter().any(|claim| claim.collection.uses_counter_hardware());
        let mut demand = Demand::default();
        for Claim { collection, .. } in self.0.list.iter().filter(|claim| !is_resting || !claim.is_recorders)
        {
            match *collection {
                Collection::Ranges
                | Collection::CallStacks
                | Collection::CpuSamples
                | Collection::Waits
                | Collection::Runtimes => {}
                Collection::ApiTrace(scope) => demand.calls = demand.calls.max(Some(scope)),
                Collection::Timestamps(graphs) => {
                    (demand.calls, demand.work) = (demand.calls.max(Some(ApiScope::Essential)), Some(graphs));
                }
                Collection::InsideKernels(how) => {
                    (demand.calls, demand.inspection) =
                        (demand.calls.max(Some(ApiScope::Essential)), Some(how));
                }
                Collection::Counters(ref counting) => {
                    (demand.calls, demand.counting) =
                        (demand.calls.max(Some(ApiScope::Essential)), Some(counting.clone()));
                }
            }
        }
        // Samples and counts of lanes come only beside the kernels' own records.
        if demand.inspection.is_some_and(|how| !matches!(how, Inspection::ThreadTrace { .. })) {
            demand.work.get_or_insert_default();
        }
        sources().for_each(|source| source.configure(demand.clone()));
    }
}

/// Starts a thread of ours. It is never traced, and never takes a signal that is meant for the program.
pub fn spawn_internal(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    let _inside = thread::Inside::enter();
    let mut all = std::mem::MaybeUninit::uninit();
    let mut before = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises `all`, and the first `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = Builder::new().name(name.into()).spawn(|| {
            thread::never_trace_this_thread();
            work();
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    }
}
