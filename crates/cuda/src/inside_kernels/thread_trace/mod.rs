//! Each warp's memory, barrier and call instructions in chosen launches, with their masks.
//!
//! Every module is patched as it is loaded. A launch that is not chosen has no log, and its patches return at once.

mod log;
mod patches;

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use lanescope_cupti::sanitizer::{
    self as api, ContextData, LaunchData, ModuleData, NodeLaunchData, Sanitizer,
};
use lanescope_cupti::{Driver, locate};
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::{self, GpuSite};
use lanescope_session::{Chooser, Emitter, Thread, Topics, now};
use log::{Event, Log};
use patches::Patches;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Functions, Lookup, Modules};
use super::lock;
use crate::resources::Devices;

/// That of the compiler which made the patches.
const LEAST_DRIVER: u32 = 13;

static TRACER: OnceLock<WarpTracer> = OnceLock::new();

struct WarpTracer {
    api: Sanitizer,
    warps: u64,
    devices: Devices,
    patches: Patches,
    modules: Mutex<Modules>,
    /// Never held in a call of the vendor's, which may wait for a thread that is in a callback.
    state: Mutex<State>,
}

/// Handles are kept as numbers.
#[derive(Default)]
struct State {
    chooser: Chooser,
    functions: Functions,
    /// The contexts on GPUs that are not chosen.
    left_out: FxHashSet<usize>,
    /// By context.
    spare_logs: FxHashMap<usize, Vec<Log>>,
    /// By module and symbol, so that each of an autotuner's variants has a first launch.
    launched: FxHashSet<(Option<u32>, Box<CStr>)>,
    /// The number of each patched module.
    modules: FxHashMap<usize, u32>,
    loads: u32,
    launches: u64,
    running: FxHashMap<usize, Traced>,
}

struct Traced {
    log: Log,
    module: u32,
    /// Among all of the process's launches, from 1.
    dispatch: u64,
    began: u64,
}

/// Call it when the driver starts. The error says what to do.
pub(crate) fn start(warps_log2: u8, chooser: Chooser) -> Result<(), String> {
    if TRACER.get().is_some() {
        return Ok(());
    }
    let driver = Driver::open().ok();
    if driver.as_ref().and_then(Driver::cuda_version).is_some_and(|(major, _)| major < LEAST_DRIVER) {
        return Err("the NVIDIA driver is older than CUDA 13; update it to version 580 or later".into());
    }
    let (api, state) = (locate::load_sanitizer()?, Mutex::new(State { chooser, ..State::default() }));
    let (patches, modules) = Default::default();
    let tracer =
        WarpTracer { api, warps: 1 << warps_log2, devices: Devices::new(driver), patches, modules, state };
    let (api, mut subscriber) = (&TRACER.get_or_init(|| tracer).api, null_mut());
    // SAFETY: the pointer is valid, and the callback is never unloaded.
    unsafe {
        api.check("sanitizerSubscribe", (api.subscribe)(&mut subscriber, on_callback, null_mut()))
            .map_err(|error| format!("{error}; run with no other profiler or sanitizer"))?;
        [api::CB_DOMAIN_RESOURCE, api::CB_DOMAIN_LAUNCH, api::CB_DOMAIN_GRAPHS].into_iter().try_for_each(
            |domain| api.check("sanitizerEnableDomain", (api.enable_domain)(1, subscriber, domain)),
        )
    }
}

extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(tracer) = TRACER.get().filter(|_| !data.is_null()) else { return };
    // SAFETY: the domain and the id say what `data` points to, and it is valid for the callback.
    Thread::with_vendor(|thread| unsafe {
        let mut result = Ok(());
        match (domain, id) {
            (api::CB_DOMAIN_RESOURCE, api::CBID_RESOURCE_CONTEXT_CREATION_FINISHED) => {
                tracer.add_context(&*data.cast(), thread)
            }
            (api::CB_DOMAIN_RESOURCE, api::CBID_RESOURCE_CONTEXT_DESTROY_STARTING) => {
                tracer.remove_context(&*data.cast())
            }
            (api::CB_DOMAIN_RESOURCE, api::CBID_RESOURCE_MODULE_LOADED) => {
                result = tracer.load(&*data.cast())
            }
            (api::CB_DOMAIN_RESOURCE, api::CBID_RESOURCE_MODULE_UNLOAD_STARTING) => {
                tracer.unload(&*data.cast())
            }
            (api::CB_DOMAIN_LAUNCH, api::CBID_LAUNCH_BEGIN) => result = tracer.begin(&*data.cast(), thread),
            (api::CB_DOMAIN_LAUNCH, api::CBID_LAUNCH_END) => result = tracer.end(&*data.cast(), thread),
            (api::CB_DOMAIN_GRAPHS, api::CBID_GRAPHS_NODE_LAUNCH_BEGIN) => {
                result = tracer.pass_over(&*data.cast())
            }
            (api::CB_DOMAIN_GRAPHS, api::CBID_GRAPHS_LAUNCH_BEGIN) => thread.notice(
                NoticeKind::Warning,
                "the kernels of graphs have no thread trace; run them with no graph",
                1,
            ),
            _ => {}
        }
        if let Err(error) = result {
            thread.notice(NoticeKind::Loss, &format!("modules or launches have no thread trace: {error}"), 1);
        }
    });
}

impl State {
    fn chooses(&mut self, module: Option<u32>, symbol: &CStr, emitter: &mut Emitter) -> bool {
        let chooser = &mut self.chooser;
        let is_chosen = emitter.wants(Topics::INSTRUCTIONS)
            && chooser.takes_kernel(symbol)
            && chooser.takes_launch(symbol, emitter)
            && (chooser.choice.dispatches.is_some() || self.launched.insert((module, symbol.into())));
        // It may need this thread's next launch, on another GPU, and we would wait for it first.
        if is_chosen && chooser.spares(symbol) {
            emitter.notice(
                NoticeKind::Warning,
                "communication kernels, such as NCCL's, have no thread trace unless --kernel names them",
                1,
            );
            return false;
        }
        is_chosen
    }
}

impl WarpTracer {
    fn add_context(&self, data: &ContextData, emitter: &mut Emitter) {
        self.devices.add(data.device as u32);
        self.devices.describe_all(emitter);
        let mut state = lock(&self.state);
        if !state.chooser.takes_gpu(data.device as u32) {
            state.left_out.insert(data.context as usize);
        }
    }

    fn remove_context(&self, data: &ContextData) {
        self.patches.forget(data.context);
        let mut state = lock(&self.state);
        state.left_out.remove(&(data.context as usize));
        state.spare_logs.remove(&(data.context as usize));
    }

    /// # Safety
    /// `data` is what was passed as the module was loaded.
    unsafe fn load(&self, data: &ModuleData) -> Result<(), String> {
        if lock(&self.state).left_out.contains(&(data.context as usize)) {
            return Ok(());
        }
        // SAFETY: as the caller promises.
        unsafe { self.patches.apply(&self.api, data.context, data.module) }?;
        let mut state = lock(&self.state);
        let number = state.loads;
        state.loads += 1;
        state.modules.insert(data.module as usize, number);
        if !data.cubin.is_null() {
            // SAFETY: the bytes are valid for the callback.
            lock(&self.modules)
                .load(number, number, unsafe { std::slice::from_raw_parts(data.cubin, data.cubin_size) });
        }
        Ok(())
    }

    fn unload(&self, data: &ModuleData) {
        let Some(number) = lock(&self.state).modules.remove(&(data.module as usize)) else { return };
        let mut modules = lock(&self.modules);
        modules.unload(number);
        modules.drop_unloaded();
    }

    /// # Safety
    /// `data` is what was passed as the launch began.
    unsafe fn begin(&self, data: &LaunchData, emitter: &mut Emitter) -> Result<(), String> {
        // SAFETY: the name is null or a C string.
        let symbol = if data.symbol.is_null() { c"" } else { unsafe { CStr::from_ptr(data.symbol) } };
        let mut state = lock(&self.state);
        state.launches += 1;
        let (dispatch, module) = (state.launches, state.modules.get(&(data.module as usize)).copied());
        let is_chosen =
            !state.left_out.contains(&(data.context as usize)) && state.chooses(module, symbol, emitter);
        drop(state);
        let Some(module) = module else {
            return if is_chosen { Err("their modules are not patched".into()) } else { Ok(()) };
        };
        // SAFETY: as the caller promises.
        let point_at = |log| unsafe { self.point_at(log, data) };
        if !is_chosen {
            return point_at(Log::NONE);
        }
        let spare = lock(&self.state).spare_logs.get_mut(&(data.context as usize)).and_then(Vec::pop);
        let stride = log::block_stride(data.grid, data.block, self.warps);
        // SAFETY: as the caller promises.
        let log = unsafe {
            spare.map_or_else(|| Log::allocate(&self.api, data.context), Ok).and_then(|log| {
                let prepared = log.empty(&self.api, stride, data.stream).and_then(|()| point_at(log));
                prepared.map(|()| log).inspect_err(|_| self.give_back(log, data))
            })
        };
        let log = log.inspect_err(|_| _ = point_at(Log::NONE))?;
        lock(&self.state)
            .running
            .insert(data.launch as usize, Traced { log, module, dispatch, began: now() });
        Ok(())
    }

    /// A graph's kernels are patched too, and would otherwise take whatever they find for their log.
    ///
    /// # Safety
    /// `node` is what was passed as its launch began.
    unsafe fn pass_over(&self, node: &NodeLaunchData) -> Result<(), String> {
        let is_patched = node.kind == NodeLaunchData::KERNEL
            && lock(&self.state).modules.contains_key(&(node.launch.module as usize));
        // SAFETY: as the caller promises.
        if is_patched { unsafe { self.point_at(Log::NONE, &node.launch) } } else { Ok(()) }
    }

    /// # Safety
    /// `data` is what was passed as the launch began.
    unsafe fn point_at(&self, Log(address): Log, data: &LaunchData) -> Result<(), String> {
        // SAFETY: as the caller promises.
        let status =
            unsafe { (self.api.set_launch_data)(data.launch, data.function, data.stream, address as _) };
        self.api.check("sanitizerSetLaunchCallbackData", status)
    }

    fn give_back(&self, log: Log, data: &LaunchData) {
        lock(&self.state).spare_logs.entry(data.context as usize).or_default().push(log);
    }

    /// # Safety
    /// `data` is what was passed as the launch ended.
    unsafe fn end(&self, data: &LaunchData, emitter: &mut Emitter) -> Result<(), String> {
        let Some(traced) = lock(&self.state).running.remove(&(data.launch as usize)) else { return Ok(()) };
        // SAFETY: as the caller promises.
        let (read, addresses) = unsafe { (traced.log.read(&self.api, data.stream), self.addresses(data)) };
        self.give_back(traced.log, data);
        let ((events, lost), addresses) = (read?, addresses?);
        let mut state = lock(&self.state);
        let State { chooser, functions, .. } = &mut *state;
        let mut lookup =
            Lookup { functions, modules: &self.modules, chooser, emitter, recent: Default::default() };
        // SAFETY: the name is null or a C string.
        let function =
            unsafe { lookup.number(traced.module, data.symbol) }.unwrap_or(GpuSite::UNKNOWN_FUNCTION);
        drop(state);
        send(
            &events,
            &traced,
            GpuSite { device: data.device as u32, function, ..GpuSite::default() },
            addresses,
            emitter,
        );
        if lost > 0 {
            let message = "instructions did not fit in their launch's thread trace; choose fewer --warps";
            emitter.notice(NoticeKind::Loss, message, lost);
        }
        Ok(())
    }

    /// # Safety
    /// `data` is a launch's.
    unsafe fn addresses(&self, data: &LaunchData) -> Result<Range<u64>, String> {
        let (mut start, mut bytes) = (0, 0);
        // SAFETY: as the caller promises, and the pointers are valid.
        let status =
            unsafe { (self.api.get_function_place)(data.module, data.symbol, &mut start, &mut bytes) };
        self.api.check("sanitizerGetFunctionPcAndSize", status).map(|()| start..start + bytes)
    }
}

/// Functions that were compiled apart from the `kernel` lie outside its `addresses`, and are unknown.
fn send(events: &[Event], traced: &Traced, kernel: GpuSite, addresses: Range<u64>, emitter: &mut Emitter) {
    let first_ns = events.iter().map(|event| event.time_ns).min().unwrap_or(0);
    if events.iter().any(|event| event.category().is_some() && !addresses.contains(&event.pc)) {
        let message =
            "some traced instructions lie outside their kernels' code, so they are on the timeline alone";
        emitter.notice(NoticeKind::Warning, message, 1);
    }
    for warp in events.chunk_by(|a, b| a.warp == b.warp) {
        let (first, times) = (warp[0], warp.iter().map(|event| event.time_ns - first_ns));
        emitter.prepare();
        emitter.emit(
            Topics::INSTRUCTIONS,
            wire::Wave {
                processor: first.processor.into(),
                slot: first.slot.into(),
                kernel,
                dispatch: traced.dispatch,
                launched: traced.began,
                start_ns: times.clone().min().unwrap_or(0),
                end_ns: times.max().unwrap_or(0),
            },
        );
        for (event, category) in warp.iter().filter_map(|event| Some((event, event.category()?))) {
            let step = wire::WaveStep {
                category: emitter.intern(category),
                offset: addresses.contains(&event.pc).then(|| event.pc - addresses.start),
                at_ns: event.time_ns - first_ns,
                mask: event.mask.into(),
                sectors: event.sectors.into(),
                least_sectors: event.least_sectors.into(),
            };
            emitter.emit(Topics::INSTRUCTIONS, step);
        }
    }
}
