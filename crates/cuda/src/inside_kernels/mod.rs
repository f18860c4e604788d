//! PC samples and counts of lanes, for each context that the program makes.
//!
//! CUPTI is started and stopped only from the program's own threads, in its callbacks and at exit: from another
//! thread, that has hung the process.

mod code;
mod lanes;
mod launches;
mod samples;
pub(crate) mod thread_trace;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use code::{Functions, Lookup, Modules};
use lanes::Counter;
use lanescope_cupti::callback::{Handle, ModuleData};
use lanescope_cupti::pc_sampling::{CubinCrc, PcSampling};
use lanescope_cupti::profiler::Profiler;
use lanescope_cupti::sass_metrics::SassMetrics;
use lanescope_cupti::{Cupti, Waiting};
use lanescope_model::Inspection;
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire;
use lanescope_session::{Chooser, Emitter, MAX_WAIT, Poller, Topics, lock_within, refuse_inspection};
pub(crate) use launches::Launch;
use samples::Sampler;

/// CUDA 12.4's. Before it, a sample has another layout.
const LEAST_VERSION: u32 = 22;

pub(crate) struct Inspector {
    pub(crate) how: Inspection,
    /// Whether it must be told of each launch.
    pub(crate) watches_launches: bool,
    cupti: &'static Cupti,
    sampling: PcSampling,
    counting: SassMetrics,
    profiler: Profiler,
    waiting: Waiting,
    modules: Mutex<Modules>,
    state: Mutex<State>,
    /// Contexts that have ended, perhaps while `state` could not be had.
    destroyed: Mutex<Vec<usize>>,
    open_captures: AtomicU32,
    has_just_unloaded: AtomicBool,
    poller: OnceLock<Poller>,
}

struct State {
    chooser: Chooser,
    functions: Functions,
    /// The vendor's ids of the last launches that were chosen.
    chosen: VecDeque<u32>,
    contexts: Vec<Context>,
    /// Those whose session has stopped: each one's handle, GPU and clock.
    suspended: Vec<(usize, u32, Option<u64>)>,
}

struct Context {
    handle: Handle,
    device: u32,
    clock_khz: Option<u64>,
    probe: Probe,
    /// The launch whose turn it is.
    launching: Option<u32>,
}

// SAFETY: its pointers are CUPTI's handles and buffers, which belong to no one thread.
unsafe impl Send for Context {}

enum Probe {
    Samples(Box<Sampler>),
    Lanes(Counter),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inspector {
    /// Call it before `atexit`: the libraries that it loads must be torn down after we have stopped.
    pub(crate) fn new(
        cupti: &'static Cupti,
        how: Inspection,
        mut chooser: Chooser,
    ) -> Result<&'static Self, String> {
        // Each launch is then waited for, and one of those may need this thread's next, on another GPU.
        chooser.leaves_out_spared = how == Inspection::Lanes && chooser.choice.is_by_launch();
        let path = cupti.path();
        if cupti.version().is_some_and(|version| version < LEAST_VERSION) {
            return Err(format!("{} is older than CUDA 12.4; upgrade it", path.display()));
        }
        let library = cupti.with_profiling_libraries()?;
        let inspector: &'static Self = Box::leak(Box::new(Self {
            how,
            watches_launches: match how {
                Inspection::PcSamples { is_exact, .. } => is_exact,
                _ => chooser.choice.is_by_launch(),
            },
            cupti,
            sampling: PcSampling::bind(&library)?,
            counting: SassMetrics::bind(&library)?,
            profiler: Profiler::bind(&library)?,
            waiting: Waiting::open()?,
            modules: Mutex::default(),
            state: Mutex::new(State {
                chooser,
                functions: Functions::default(),
                chosen: VecDeque::new(),
                contexts: Vec::new(),
                suspended: Vec::new(),
            }),
            destroyed: Mutex::default(),
            open_captures: AtomicU32::new(0),
            has_just_unloaded: AtomicBool::new(false),
            poller: OnceLock::new(),
        }));
        if !how.serializes() {
            let poller = Poller::spawn(Poller::USUAL_PAUSE, |is_urgent, emitter| {
                inspector.read(None, is_urgent, emitter)
            });
            let _ = inspector.poller.set(poller?);
        }
        Ok(inspector)
    }

    /// # Safety
    /// `context` is alive, on that GPU.
    pub(crate) unsafe fn start(
        &'static self,
        context: Handle,
        device: u32,
        clock_khz: Option<u64>,
        emitter: &mut Emitter,
    ) {
        let Some(mut state) = self.state(emitter).filter(|state| state.chooser.takes_gpu(device)) else {
            return;
        };
        // SAFETY: the context is alive.
        let probe = unsafe {
            match self.how {
                Inspection::PcSamples { period_log2, is_exact } => {
                    Sampler::start((self.cupti, &self.sampling), (context, device), period_log2, is_exact)
                        .map(|sampler| {
                            let (period_cycles, filtered) =
                                (1 << period_log2, state.chooser.narrows_kernels());
                            emitter.emit(
                                Topics::INSTRUCTIONS,
                                wire::PcSampler { device, period_cycles, clock_khz, filtered },
                            );
                            Probe::Samples(Box::new(sampler))
                        })
                }
                Inspection::ThreadTrace { .. } => return,
                Inspection::Lanes => {
                    let is_first = state.contexts.iter().all(|other| other.device != device);
                    Counter::start((self.cupti, &self.profiler, &self.counting), (context, device), is_first)
                        .map(Probe::Lanes)
                }
            }
        };
        match probe {
            Ok(probe) => {
                state.contexts.push(Context { handle: context, device, clock_khz, probe, launching: None })
            }
            Err(error) => refuse_inspection(self.how, &error.with_remedy(), emitter),
        }
    }

    /// # Safety
    /// `module` is what CUPTI passed as it was loaded.
    pub(crate) unsafe fn load(&self, context: Handle, module: &ModuleData, emitter: &mut Emitter) {
        // Samples of the code that lay at these addresses may have come since it was unloaded.
        if self.has_just_unloaded.swap(false, Relaxed) && !self.how.serializes() {
            self.read(Some((context, 0)), false, emitter);
        }
        let (cubin, cubin_size) = (module.cubin, module.cubin_size);
        let mut checksum = CubinCrc { size: size_of::<CubinCrc>(), cubin_size, cubin, crc: 0 };
        // SAFETY: the bytes are valid for the callback.
        unsafe {
            if !cubin.is_null() && (self.sampling.get_crc)(&mut checksum).is_ok() {
                lock(&self.modules).load(
                    module.id,
                    checksum.crc as u32,
                    std::slice::from_raw_parts(cubin, cubin_size),
                );
            }
        }
    }

    /// CUPTI must be read before other code takes the module's addresses.
    ///
    /// # Safety
    /// `context` is alive.
    pub(crate) unsafe fn unload(&self, context: Handle, module: &ModuleData, emitter: &mut Emitter) {
        lock(&self.modules).unload(module.id);
        self.has_just_unloaded.store(true, Relaxed);
        if self.watches_launches || !self.inspects(context, emitter) {
            return;
        }
        if self.how != Inspection::Lanes {
            self.read(Some((context, 0)), false, emitter);
        } else if self.open_captures.load(Relaxed) == 0 {
            // SAFETY: as the caller promises.
            unsafe { self.waiting.for_context(context, || self.read(Some((context, 0)), false, emitter)) };
        } else {
            let message =
                "modules were unloaded during a graph capture, so their counts of lanes may be missing";
            emitter.notice(NoticeKind::Loss, message, 1);
        }
    }

    pub(crate) fn count_captures(&self, change: i32) {
        let _ = self.open_captures.fetch_update(Relaxed, Relaxed, |open| open.checked_add_signed(change));
    }

    /// Sends the samples that CUPTI has ready. It may be called in a signal handler.
    pub(crate) fn flush(&self) {
        self.poller.get().inspect(|poller| poller.flush());
    }

    /// # Safety
    /// `context` is alive.
    pub(crate) unsafe fn stop_context(&self, context: Handle, emitter: &mut Emitter) {
        if self.inspects(context, emitter) {
            // SAFETY: as the caller promises.
            unsafe { self.waiting.for_context(context, || self.stop(context, emitter)) };
        }
        lock(&self.destroyed).push(context as usize);
    }

    /// Stopping beside a kernel that never ends might hang the program, so then CUPTI is left as it is.
    pub(crate) fn stop_all(&self, is_gpu_idle: bool, emitter: &mut Emitter) {
        let Some(mut state) = self.state(emitter) else { return };
        let contexts = Vec::from_iter(state.contexts.iter().map(|context| context.handle));
        if is_gpu_idle {
            drop(state);
            // SAFETY: one that has been destroyed is no longer listed.
            contexts.into_iter().for_each(|context| unsafe { self.stop_context(context, emitter) });
        } else if !std::mem::take(&mut state.contexts).is_empty() {
            let message = match self.how {
                Inspection::Lanes => {
                    "the program ended while a kernel ran, so the counts of lanes could not be read"
                }
                _ => "the program ended while a kernel ran, so the last PC samples were not read",
            };
            emitter.notice(NoticeKind::Loss, message, 1);
        }
    }

    /// As [`Self::stop_all`], for a session that may start again.
    pub(crate) fn suspend(&self, is_gpu_idle: bool, emitter: &mut Emitter) {
        emitter.prepare();
        let Some(mut state) = self.state(emitter) else { return };
        if !is_gpu_idle || self.open_captures.load(Relaxed) > 0 {
            let message = "sessions stopped while the GPU was busy, so their last samples or counts were not read; wait for it first";
            return emitter.notice(NoticeKind::Loss, message, 1);
        }
        let running =
            Vec::from_iter(state.contexts.iter().map(|it| (it.handle as usize, it.device, it.clock_khz)));
        state.suspended.extend(&running);
        drop(state);
        for context in running.into_iter().map(|(context, ..)| context as Handle) {
            // SAFETY: one that has been destroyed is no longer listed.
            unsafe { self.waiting.for_context(context, || self.stop(context, emitter)) };
        }
    }

    pub(crate) fn resume(&'static self, emitter: &mut Emitter) {
        emitter.prepare();
        let suspended = self.state(emitter).map(|mut state| std::mem::take(&mut state.suspended));
        for (context, device, clock_khz) in suspended.into_iter().flatten() {
            let context = context as Handle;
            // SAFETY: as in `suspend`.
            unsafe { self.waiting.for_context(context, || self.start(context, device, clock_khz, emitter)) };
        }
    }

    fn inspects(&self, context: Handle, emitter: &mut Emitter) -> bool {
        self.state(emitter).is_some_and(|mut state| state.find(context).is_some())
    }

    /// Of all contexts, or of one, with the launch that has just run in it or 0.
    fn read(&self, launch: Option<(Handle, u32)>, is_urgent: bool, emitter: &mut Emitter) {
        self.with_contexts(emitter, |contexts, lookup, keeps| {
            for context in
                contexts.iter_mut().filter(|context| launch.is_none_or(|launch| launch.0 == context.handle))
            {
                match &mut context.probe {
                    Probe::Samples(sampler) => {
                        sampler.read(lookup, keeps);
                        if is_urgent || sampler.is_due() {
                            sampler.send(lookup.emitter);
                        }
                    }
                    Probe::Lanes(counter) => counter
                        .read(lookup, Some(launch.map_or(0, |launch| launch.1)).filter(|&id| keeps(id))),
                }
            }
        });
        lock(&self.modules).drop_unloaded();
    }

    fn stop(&self, context: Handle, emitter: &mut Emitter) {
        self.with_contexts(emitter, |contexts, lookup, keeps| {
            if let Some(index) = contexts.iter().position(|known| known.handle == context) {
                let Context { device, probe, .. } = contexts.remove(index);
                match probe {
                    Probe::Samples(sampler) => sampler.stop(lookup, keeps),
                    Probe::Lanes(counter) => counter.stop(
                        lookup,
                        keeps(0).then_some(0),
                        contexts.iter().all(|other| other.device != device),
                    ),
                }
            }
        });
    }

    /// `work` also gets the test of whether a launch's data is kept.
    fn with_contexts(
        &self,
        emitter: &mut Emitter,
        work: impl FnOnce(&mut Vec<Context>, &mut Lookup, &dyn Fn(u32) -> bool),
    ) {
        let Some(mut state) = self.state(emitter) else { return };
        let State { chooser, functions, chosen, contexts, .. } = &mut *state;
        emitter.prepare();
        let is_wanted = emitter.wants(Topics::INSTRUCTIONS);
        let keeps = |launch| is_wanted && (!chooser.choice.is_by_launch() || chosen.contains(&launch));
        let mut lookup =
            Lookup { functions, modules: &self.modules, chooser, emitter, recent: Default::default() };
        work(contexts, &mut lookup, &keeps);
    }

    fn state(&self, emitter: &mut Emitter) -> Option<MutexGuard<'_, State>> {
        let Some(mut state) = lock_within(&self.state, MAX_WAIT) else {
            emitter.notice(
                NoticeKind::Loss,
                "reads of PC samples or lanes were skipped, as another took too long",
                1,
            );
            return None;
        };
        let destroyed = std::mem::take(&mut *lock(&self.destroyed));
        state.contexts.retain(|context| !destroyed.contains(&(context.handle as usize)));
        state.suspended.retain(|(context, ..)| !destroyed.contains(context));
        Some(state)
    }
}

impl State {
    fn find(&mut self, context: Handle) -> Option<&mut Context> {
        self.contexts.iter_mut().find(|known| known.handle == context)
    }
}
