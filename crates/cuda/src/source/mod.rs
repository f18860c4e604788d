//! Connects to CUPTI when the driver starts, and turns tracing on and off as the sessions ask.

mod callbacks;

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use lanescope_cupti::callback::{self, Handle};
use lanescope_cupti::{Cupti, Driver, Error, Library, Status, activity, locate};
use lanescope_model::rows::{NoticeKind, Role};
use lanescope_model::{ApiScope, Counting, GraphDetail, Inspection};
use lanescope_session::{
    Chooser, Collection, Demand, Emitter, MAX_WAIT, Source, Thread, lock_within, pause, refuse_counters,
    refuse_inspection,
};

use crate::activity::{EXIT_GRACE, Flusher};
use crate::counters::Counters;
use crate::inside_kernels::{self, Inspector};
use crate::peers::PeerCopies;
use crate::resources::{self, Devices};
use crate::roles::{self, Signature};
use crate::{buffers, turnstile};

/// CUDA 13.5 has about 900 driver calls.
const MAX_DRIVER_IDS: u32 = 2048;
/// Patched kernels are slow, and their counts can be read only once they have all ended.
const LANES_EXIT_GRACE: Duration = Duration::from_secs(30);
const MEMORY_KINDS: [u32; 2] = [activity::KIND_MEMCPY, activity::KIND_MEMSET];

pub struct Cuda {
    demand: Mutex<Demand>,
    chooser: Mutex<Option<Chooser>>,
    tracer: OnceLock<Tracer>,
}

pub static SOURCE: Cuda =
    Cuda { demand: Mutex::new(Demand::NONE), chooser: Mutex::new(None), tracer: OnceLock::new() };

/// The Sanitizer API then has the place of CUPTI.
static TRACES_THREADS: AtomicBool = AtomicBool::new(false);

struct Tracer {
    cupti: &'static Cupti,
    subscriber: usize,
    /// By driver callback id.
    signatures: Vec<Signature>,
    devices: Devices,
    peer_copies: PeerCopies,
    flusher: Flusher,
    inspector: Option<&'static Inspector>,
    counting: Option<Counting>,
    counters: Option<Counters>,
    /// Whether the inspector, the counters or the turnstile must be told of each launch.
    inspects_launches: bool,
    /// Other hooks than those of the calls that matter may be on for another reason.
    records_all_calls: AtomicBool,
    /// CUDA does not survive a fork, and nor does the flusher.
    pid: u32,
}

impl Cuda {
    /// Says which kernels to look inside. Call it before the driver starts.
    pub fn choose(&self, chooser: Chooser) {
        *self.chooser.lock().unwrap_or_else(PoisonError::into_inner) = Some(chooser);
    }

    fn take_chooser(&self) -> Chooser {
        self.chooser.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default()
    }

    fn tracer(&self) -> Option<&Tracer> {
        self.tracer.get().filter(|tracer| tracer.pid == std::process::id())
    }

    fn demand(&self) -> MutexGuard<'_, Demand> {
        self.demand.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Source for Cuda {
    fn accepts(&self, collection: &Collection) -> Result<(), lanescope_session::Error> {
        // These begin as a context is made.
        let is_unused = || !Driver::open().is_ok_and(|driver| !driver.devices_in_use().is_empty());
        let is_in_time = match (collection, self.tracer()) {
            (other, _) if !other.uses_gpu() => {
                return Err(lanescope_session::Error::Unavailable(other.name()));
            }
            (Collection::InsideKernels(Inspection::ThreadTrace { .. }), _)
                if TRACES_THREADS.load(Relaxed) =>
            {
                true
            }
            _ if TRACES_THREADS.load(Relaxed) => false,
            (Collection::InsideKernels(how), Some(begun)) => {
                begun.inspector.is_some_and(|inspector| inspector.how == *how)
            }
            (Collection::Counters(wanted), Some(begun)) => begun.counting.as_ref() == Some(wanted),
            // The recorder's session starts with the process, where no library may be opened yet.
            (Collection::InsideKernels(_) | Collection::Counters(Counting::Stream { .. }), None) => {
                !is_driver_loaded() || is_unused()
            }
            _ => true,
        };
        if is_in_time { Ok(()) } else { Err(lanescope_session::Error::TooLate(collection.name())) }
    }

    fn configure(&self, wanted: Demand) {
        // A forked child may find it held for good.
        let Some(mut demand) = lock_within(&self.demand, MAX_WAIT) else { return };
        if let Some(tracer) = self.tracer() {
            let mut emitter = Emitter::default();
            tracer.devices.describe_all(&mut emitter);
            let is_wanted_again = demand.inspection.is_none() && wanted.inspection.is_some();
            tracer.apart_from_flushes(|| {
                tracer.change(&demand, &wanted, &mut emitter);
                tracer
                    .inspector
                    .filter(|_| is_wanted_again)
                    .inspect(|inspector| inspector.resume(&mut emitter));
            });
        }
        *demand = wanted;
    }

    fn flush(&self) {
        if let Some(tracer) = self.tracer() {
            tracer.flusher.flush();
            tracer.flush_samples();
        }
    }

    fn wind_up(&self) {
        if let Some(tracer @ Tracer { inspector: Some(inspector), flusher, .. }) = self.tracer() {
            flusher.wait_for_work(if tracer.counts_lanes() { LANES_EXIT_GRACE } else { EXIT_GRACE });
            let is_gpu_idle = flusher.has_seen_all_end();
            tracer.apart_from_flushes(|| inspector.suspend(is_gpu_idle, &mut Emitter::default()));
        }
    }

    fn await_work(&self) {
        self.tracer().inspect(|tracer| tracer.flusher.wait_for_work(EXIT_GRACE));
    }

    fn before_exit(&self) {
        if let Some(tracer) = self.tracer() {
            tracer.flusher.close();
            tracer.flush_samples();
        }
    }
}

fn is_driver_loaded() -> bool {
    lanescope_stacks::are_defined_together(&["cuInit"])
}

pub fn has_driver() -> bool {
    Driver::open().is_ok()
}

/// Call it when the driver starts, or (`may_be_late`) when a session first wants the GPU. If tracing is impossible, the buffers are
/// told why, and so is the caller.
pub fn attach(may_be_late: bool) -> Result<(), String> {
    extern "C" fn at_exit() {
        if let Some(tracer) = SOURCE.tracer().filter(|tracer| tracer.counts_lanes()) {
            tracer.flusher.wait_for_work(LANES_EXIT_GRACE);
        }
        SOURCE.before_exit();
        if let Some(Tracer { inspector: Some(inspector), flusher, .. }) = SOURCE.tracer() {
            Thread::with(|thread| inspector.stop_all(flusher.has_seen_all_end(), thread));
        }
        if let Some(counters) = SOURCE.tracer().and_then(|tracer| tracer.counters) {
            Thread::with(|thread| counters.stop(None, thread));
        }
    }
    Thread::with(|thread| {
        let demand = SOURCE.demand();
        if SOURCE.tracer.get().is_some() || TRACES_THREADS.load(Relaxed) {
            return Ok(());
        }
        if let Some(how @ Inspection::ThreadTrace { warps_log2 }) = demand.inspection {
            let started = inside_kernels::thread_trace::start(warps_log2, SOURCE.take_chooser());
            TRACES_THREADS.store(started.is_ok(), Relaxed);
            return started.inspect_err(|cause| refuse_inspection(how, cause, thread));
        }
        match Tracer::connect(&demand, thread) {
            Ok(tracer) => {
                let tracer = SOURCE.tracer.get_or_init(|| tracer);
                // The driver is asked nothing while it is starting.
                if may_be_late {
                    tracer.devices.add_those_in_use(thread);
                    tracer.tell_of(tracer.peer_copies.expect(tracer.cupti), thread);
                }
                tracer.change(&Demand::NONE, &demand, thread);
                tracer.hear_standing_calls();
                // SAFETY: the handler is never unloaded. Registered after CUPTI's own, it runs before them.
                unsafe { libc::atexit(at_exit) };
                Ok(())
            }
            Err(reason) => {
                thread.notice(NoticeKind::GpuNotTraced, &format!("GPU work was not traced: {reason}"), 1);
                Err(reason)
            }
        }
    })
    .unwrap_or(Ok(()))
}

impl Tracer {
    fn connect(demand: &Demand, emitter: &mut Emitter) -> Result<Self, String> {
        let driver = Driver::open().ok();
        let driver_major = driver.as_ref().and_then(Driver::cuda_version).map(|(major, _)| major);
        let cupti: &'static Cupti = Box::leak(Box::new(locate::load(driver_major)?));
        let wants_lanes = demand.inspection == Some(Inspection::Lanes);
        let subscriber = subscribe(cupti, wants_lanes).map_err(|error| match error.status {
            Status::MULTIPLE_SUBSCRIBERS => {
                "another profiler in the process, such as torch.profiler, subscribed to \
                 CUPTI first and got the GPU records; run without it to give them to lanescope"
                    .into()
            }
            Status::INSUFFICIENT_PRIVILEGES => {
                format!("{error}; the driver lets only administrators profile")
            }
            _ => format!(
                "{error}, with {}; `lanescope doctor` checks that it suits the driver",
                cupti.path().display()
            ),
        })?;
        let flusher =
            Flusher::spawn(cupti).map_err(|error| format!("no thread could be started: {error}"))?;
        let name = |id| cupti.callback_name(callback::DOMAIN_DRIVER_API, id).unwrap_or_default();
        let signatures = (0..MAX_DRIVER_IDS).map(|id| roles::signature(&name(id))).collect();
        let inspector = demand.inspection.and_then(|how| {
            inspect(cupti, subscriber, how).map_err(|cause| refuse_inspection(how, &cause, emitter)).ok()
        });
        let counting = demand.counting.clone();
        let counters = counting.as_ref().and_then(|counting| {
            Counters::new(cupti, counting, SOURCE.take_chooser())
                .map_err(|cause| refuse_counters(&cause, emitter))
                .ok()
        });
        let inspects_launches = inspector
            .is_some_and(|it| it.watches_launches || it.how == Inspection::Lanes)
            || counters.and_then(Counters::dispatches).is_some();
        let (subscriber, pid, devices) = (subscriber as usize, std::process::id(), Devices::new(driver));
        Ok(Self {
            cupti,
            subscriber,
            signatures,
            devices,
            peer_copies: PeerCopies::default(),
            flusher,
            inspector,
            counting,
            counters,
            inspects_launches,
            records_all_calls: AtomicBool::new(false),
            pid,
        })
    }

    /// Those that matter whether or not calls are being traced.
    fn hear_standing_calls(&self) {
        let is_standing = |call: &Signature| call.imports || call.pauses.is_some() && pause::obeys_program();
        for (id, _) in (0..).zip(&self.signatures).filter(|(_, call)| is_standing(call)) {
            // SAFETY: the subscriber is ours, and the other arguments are plain numbers.
            let _ = unsafe {
                (self.cupti.enable_callback)(1, self.subscriber as Handle, callback::DOMAIN_DRIVER_API, id)
            };
        }
    }

    fn flush_samples(&self) {
        self.inspector.inspect(|inspector| inspector.flush());
        self.counters.inspect(|counters| counters.flush());
    }

    fn counts_lanes(&self) -> bool {
        self.inspector.is_some_and(|inspector| inspector.how == Inspection::Lanes)
    }

    fn apart_from_flushes(&self, work: impl FnOnce()) {
        self.counts_lanes().then(|| turnstile::DRIVER.enter());
        work();
        self.counts_lanes().then(|| turnstile::DRIVER.leave());
    }

    fn change(&self, from: &Demand, to: &Demand, emitter: &mut Emitter) {
        // Beside counters, kernels' records have no times. With no counters to be had, the timeline takes their place.
        let work = |demand: &Demand| {
            demand
                .work
                .or((demand.counting.is_some() && self.counters.is_none()).then_some(GraphDetail::Nodes))
        };
        let (calls, kinds) =
            (|| self.change_calls(from.calls, to.calls), || self.change_work(work(from), work(to)));
        // Other threads go on launching, and a launch that is seen must have its kernel's record.
        let changed = if from.calls.is_none() {
            kinds().and_then(|()| calls())
        } else {
            calls().and_then(|()| kinds())
        };
        // Flush marks settle the launches, even if no work is traced.
        self.flusher.set_active(to.work.is_some() || to.counting.is_some());
        self.tell_of(changed, emitter);
    }

    fn tell_of(&self, result: Result<(), Error>, emitter: &mut Emitter) {
        if let Err(error) = result {
            let message = format!("GPU work was not traced: {error}, with {}", self.cupti.path().display());
            emitter.notice(NoticeKind::GpuNotTraced, &message, 1);
        }
    }

    fn change_calls(&self, from: Option<ApiScope>, to: Option<ApiScope>) -> Result<(), Error> {
        if from == to {
            return Ok(());
        }
        self.records_all_calls.store(to == Some(ApiScope::All), Relaxed);
        let (cupti, subscriber) = (self.cupti, self.subscriber as Handle);
        let enable = |on: bool, domain, id| {
            // SAFETY: the subscriber is ours, and the other arguments are plain numbers.
            cupti.check("cuptiEnableCallback", unsafe {
                (cupti.enable_callback)(on.into(), subscriber, domain, id)
            })
        };
        let domains =
            [(callback::DOMAIN_DRIVER_API, ApiScope::All), (callback::DOMAIN_RUNTIME_API, ApiScope::Runtime)];
        for (domain, least) in domains {
            // The turnstile must see each of the driver's calls begin and end, from now on.
            let stays = self.counts_lanes() && domain == callback::DOMAIN_DRIVER_API;
            if stays || from.max(to) >= Some(least) {
                // SAFETY: as above.
                let status =
                    unsafe { (cupti.enable_domain)((stays || to >= Some(least)).into(), subscriber, domain) };
                cupti.check("cuptiEnableDomain", status)?;
            }
        }
        let minds_captures = self.counters.and_then(Counters::dispatches).is_some();
        let matters = |call: &Signature| call.role != Role::Other || call.capture.is_some() && minds_captures;
        for (id, _) in (0..).zip(&self.signatures).filter(|(_, signature)| matters(signature)) {
            // A CUPTI newer than the driver names calls that the driver lacks.
            let _ = enable(to.is_some() || self.counts_lanes(), callback::DOMAIN_DRIVER_API, id);
        }
        self.hear_standing_calls();
        if from == Some(ApiScope::All) {
            // Imports went unheard for a moment.
            self.peer_copies.expect(cupti)?;
        }
        resources::GRAPH_NODES
            .into_iter()
            .try_for_each(|id| enable(to.is_some(), callback::DOMAIN_RESOURCE, id))
    }

    fn change_work(&self, from: Option<GraphDetail>, to: Option<GraphDetail>) -> Result<(), Error> {
        // Beside any other kind of kernel record, or none, CUPTI counts no lanes and gives no error.
        let kernels =
            [if self.counts_lanes() { activity::KIND_KERNEL } else { activity::KIND_CONCURRENT_KERNEL }];
        let kinds = |detail| match detail {
            None => Vec::new(),
            Some(GraphDetail::Nodes) => [&kernels[..], &MEMORY_KINDS].concat(),
            Some(GraphDetail::Whole) => [&kernels[..], &MEMORY_KINDS, &[activity::KIND_GRAPH_TRACE]].concat(),
        };
        let (cupti, before, after) = (self.cupti, kinds(from), kinds(to));
        for &kind in before.iter().filter(|kind| !after.contains(kind)) {
            cupti.collect(kind, false)?;
        }
        for &kind in after.iter().filter(|kind| !before.contains(kind)) {
            cupti.collect(kind, true)?;
        }
        if from.is_some() == to.is_some() { Ok(()) } else { self.peer_copies.want(cupti, to.is_some()) }
    }
}

fn inspect(cupti: &'static Cupti, subscriber: Handle, how: Inspection) -> Result<&'static Inspector, String> {
    let inspector = Inspector::new(cupti, how, SOURCE.take_chooser())?;
    for id in resources::MODULES {
        // SAFETY: the subscriber is ours, and the other arguments are plain numbers.
        let status = unsafe { (cupti.enable_callback)(1, subscriber, callback::DOMAIN_RESOURCE, id) };
        cupti.check("cuptiEnableCallback", status).map_err(|error| error.to_string())?;
    }
    Ok(inspector)
}

/// Subscribing comes first: it is what keeps another profiler from taking over the buffers.
fn subscribe(cupti: &Cupti, counts_lanes: bool) -> Result<Handle, Error> {
    extern "C" fn timestamp() -> u64 {
        lanescope_session::now()
    }
    let (mut subscriber, mut zeroed, mut size) = (null_mut(), 1u8, 1);
    // SAFETY: the pointers are valid for each call, and the callbacks are never unloaded.
    unsafe {
        cupti.check(
            "cuptiSubscribe",
            (cupti.subscribe)(&mut subscriber, callbacks::on_callback, null_mut()),
        )?;
        let status = (cupti.set_attribute)(
            activity::ATTR_ZEROED_OUT_ACTIVITY_BUFFER,
            &mut size,
            (&raw mut zeroed).cast(),
        );
        cupti.check("cuptiActivitySetAttribute", status)?;
        counts_lanes.then(|| turnstile::forbid_other_flushes(cupti));
        cupti.check(
            "cuptiActivityRegisterTimestampCallback",
            (cupti.register_timestamp_callback)(timestamp),
        )?;
        let status = (cupti.register_buffer_callbacks)(buffers::on_request, buffers::on_completion);
        cupti.check("cuptiActivityRegisterCallbacks", status)?;
        for id in resources::ALWAYS {
            cupti.check(
                "cuptiEnableCallback",
                (cupti.enable_callback)(1, subscriber, callback::DOMAIN_RESOURCE, id),
            )?;
        }
        let _ = (cupti.enable_callback)(1, subscriber, callback::DOMAIN_STATE, callback::STATE_FATAL_ERROR);
    }
    Ok(subscriber)
}

/// Passes another tool's call of `function`, a form of `cuptiSubscribe`, on to the copy of CUPTI that
/// the code at `caller` was linked with. CUPTI does not tell its subscriber about rivals, and this is
/// how we learn of them.
///
/// # Safety
/// The arguments are those of that function.
pub unsafe fn subscribe_for(caller: usize, function: &CStr, arguments: [usize; 4]) -> Status {
    let find = |library: Library| library.symbol(function).ok();
    // The main program's handle searches the preloaded libraries too, and would find our wrapper again.
    let is_vendors = |address: &std::ptr::NonNull<c_void>| {
        Library::holding(address.as_ptr() as usize)
            .is_some_and(|library| library.symbol(c"cuptiGetVersion").is_ok())
    };
    let linked = Library::holding(caller).and_then(find).filter(is_vendors);
    let Some(address) = linked.or_else(|| locate::loaded().and_then(find)) else {
        return Status::NOT_INITIALIZED;
    };
    // SAFETY: both forms take at most four pointers, and a function ignores registers that it does not use.
    let status = unsafe {
        let real: unsafe extern "C" fn(usize, usize, usize, usize) -> Status = std::mem::transmute(address);
        real(arguments[0], arguments[1], arguments[2], arguments[3])
    };
    if status == Status::MULTIPLE_SUBSCRIBERS && SOURCE.tracer().is_some() {
        let message = "another profiler in the process, such as torch.profiler, asked for the GPU records too; \
                       lanescope got them, and that profiler got none";
        Thread::with(|thread| thread.notice(NoticeKind::Warning, message, 1));
    }
    status
}
