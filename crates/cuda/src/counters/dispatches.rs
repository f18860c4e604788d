//! Measures chosen launches, and keeps all others out of each measurement.

use std::ffi::{CStr, CString};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use lanescope_cupti::callback::{CallbackData, Handle, LaunchShape};
use lanescope_cupti::host::{Host, TIMER};
use lanescope_cupti::range_profiler::RangeProfiler;
use lanescope_cupti::{Error, Functions, Waiting};
use lanescope_model::Counting;
use lanescope_model::rows::{NoticeKind, Role};
use lanescope_model::wire;
use lanescope_session::{
    Chooser, Emitter, Launch, MAX_WAIT, Thread, Topics, Turn, Variants, lock_within, nap, now,
    refuse_counters,
};
use rustc_hash::FxHashMap;

use super::meter::Meter;
use crate::calls;
use crate::roles::{CaptureCall, Signature};

/// How long a call waits for another thread's measurement, which may replay a long kernel many times.
const MEASUREMENT_WAIT: Duration = Duration::from_secs(60);
const CROWDED: &str = "another thread's call did not end in time";

/// What the tracer is to do after a call.
#[derive(PartialEq, Eq)]
pub(crate) enum Timeline {
    Unchanged,
    /// No counter can be had, so kernels may as well be timed.
    Begin,
}

pub(crate) struct Dispatches {
    host: &'static Host<'static>,
    api: RangeProfiler,
    waiting: Waiting,
    functions: Functions,
    counting: Counting,
    state: Mutex<State>,
}

struct State {
    variants: Variants,
    /// By context. `None` where one could not be made.
    meters: FxHashMap<usize, Option<Meter>>,
    /// The calls that have begun and not returned, by the vendor's id.
    calls: FxHashMap<u32, Call>,
    /// The call that is being measured, or that is to be once the others in its context have returned.
    turn: Option<u32>,
    open_captures: u32,
    has_measured: bool,
    has_given_up: bool,
}

struct Call {
    context: usize,
    /// Only a launch has one.
    variant: Option<u32>,
    progress: Progress,
    /// The calls inside it that have not returned.
    nested: u32,
}

enum Progress {
    NotChosen,
    Skipped(&'static str),
    /// The meter is out of `meters` while it runs.
    Measuring {
        meter: Meter,
        turn: Turn,
        began: u64,
    },
}

/// Whether the call could disturb a measurement, or be broken by one.
fn matters(signature: Signature) -> bool {
    signature.role.starts_work() || signature.capture.is_some()
}

fn send(record: wire::CounterValue, names: &[CString], values: &[f64], emitter: &mut Emitter) {
    let timer = names.iter().zip(values).find(|(name, _)| name.as_bytes() == TIMER.as_bytes());
    let duration_ns = timer.map_or(0, |(_, &ns)| ns as u64);
    for (name, value) in names.iter().zip(values).filter(|(_, value)| value.is_finite()) {
        let (name, value) = (emitter.intern(name), value.to_bits());
        emitter.emit(Topics::INSTRUCTIONS, wire::CounterValue { name, duration_ns, value, ..record });
    }
}

impl Dispatches {
    pub(super) fn new(host: &'static Host, counting: &Counting, chooser: Chooser) -> Result<Self, String> {
        let state = State {
            variants: Variants::new(chooser, counting.groups().len()),
            meters: FxHashMap::default(),
            calls: FxHashMap::default(),
            turn: None,
            open_captures: 0,
            has_measured: false,
            has_given_up: false,
        };
        let api = RangeProfiler::bind(&host.cupti.with_profiling_libraries()?)?;
        Ok(Self {
            host,
            api,
            waiting: Waiting::open()?,
            functions: Functions::open()?,
            counting: counting.clone(),
            state: Mutex::new(state),
        })
    }

    /// Call it after the record of a call's start.
    ///
    /// # Safety
    /// `data` is what CUPTI passed at the start of a call with this signature.
    pub(crate) unsafe fn enter(
        &'static self,
        signature: Signature,
        data: &CallbackData,
        thread: &mut Thread,
    ) -> Timeline {
        // SAFETY: as the caller promises.
        let Some((device, turn)) = (unsafe { self.admit(signature, data, thread) }) else {
            return Timeline::Unchanged;
        };
        let (context, id) = (data.context as usize, data.correlation_id);
        let is_alone =
            |state: &State| state.calls.iter().all(|(&other, call)| other == id || call.context != context);
        let known = self.wait_until(MAX_WAIT, is_alone, thread).filter(|waited| waited.1);
        let known = known.map(|(mut state, _)| state.meters.remove(&context));
        // SAFETY: the program is launching in this context, and a capture would have stopped us.
        let started = known.map(|known| unsafe { self.start(known, (data.context, device), turn) });

        let Some(mut state) = self.state(thread) else { return Timeline::Unchanged };
        let progress = match started {
            Some(Ok(meter)) => Progress::Measuring { meter, turn, began: now() },
            Some(Err(error)) => {
                state.fail(context, error, thread);
                Progress::Skipped("the GPU's counters could not be had")
            }
            None => Progress::Skipped(CROWDED),
        };
        state.turn.take_if(|_| matches!(progress, Progress::Skipped(_)));
        if state.has_given_up {
            state.calls.clear();
            return Timeline::Begin;
        }
        state.calls.entry(id).and_modify(|call| call.progress = progress);
        Timeline::Unchanged
    }

    /// Call it before the record of a call's end.
    ///
    /// # Safety
    /// `data` is what CUPTI passed at the end of a call with this signature.
    pub(crate) unsafe fn leave(&self, signature: Signature, data: &CallbackData, thread: &mut Thread) {
        let Some(mut state) = matters(signature).then(|| self.state(thread)).flatten() else { return };
        if let Some(call) = state.calls.get_mut(&data.correlation_id).filter(|call| call.nested > 0) {
            call.nested -= 1;
            return;
        }
        let Some(Call { context, variant, progress, .. }) = state.calls.remove(&data.correlation_id) else {
            return;
        };
        // SAFETY: as the caller promises.
        let has_failed = unsafe { calls::status_of(data) } != 0;
        if signature.capture.is_some_and(|call| call == CaptureCall::End || has_failed) {
            state.open_captures = state.open_captures.saturating_sub(1);
        }
        drop(state);
        let Some(variant) = variant else { return };
        // A launch that made a graph's node was captured.
        let (correlation, has_run) = (data.correlation_id.into(), !has_failed && thread.call_scratch == 0);
        let skip_cause = match progress {
            Progress::NotChosen => "",
            Progress::Skipped(cause) => cause,
            Progress::Measuring { mut meter, turn, began } => {
                let record = wire::CounterValue {
                    variant,
                    correlation,
                    turn: turn.dispatch,
                    began,
                    ..Default::default()
                };
                let cause = match meter.stop(turn.pass) {
                    _ if !has_run => "",
                    Ok(Some(values)) => {
                        send(record, &meter.config(turn.pass).names, &values, thread);
                        ""
                    }
                    Ok(None) => "CUPTI gave no reading of it alone",
                    Err(error) => {
                        thread.notice(
                            NoticeKind::Loss,
                            &format!("readings of GPU counters failed: {error}"),
                            1,
                        );
                        "the GPU's counters could not be read"
                    }
                };
                if let Some(mut state) = self.state(thread) {
                    state.meters.insert(context, Some(meter));
                    (state.turn, state.has_measured) = (None, true);
                }
                cause
            }
        };
        let skip_cause = thread.intern_str(skip_cause);
        thread.emit(Topics::INSTRUCTIONS, wire::Launched { skip_cause, variant, correlation, has_run });
    }

    /// Of one context, or of all.
    pub(super) fn stop(&self, context: Option<Handle>) {
        if let Some(mut state) = lock_within(&self.state, MAX_WAIT) {
            state.has_given_up |= context.is_none();
            state.meters.retain(|&known, _| context.is_some_and(|ending| ending as usize != known));
        }
    }

    /// Lets a call in once no measurement runs. If it is to be measured, it then has the turn, and this gives its GPU.
    ///
    /// # Safety
    /// As for [`Self::enter`].
    unsafe fn admit(
        &self,
        signature: Signature,
        data: &CallbackData,
        thread: &mut Thread,
    ) -> Option<(u32, Turn)> {
        // A call inside another has its id, and is part of it.
        let id = Some(data.correlation_id).filter(|_| matters(signature))?;
        let may_go = |state: &State| state.turn.is_none() || state.calls.contains_key(&id);
        let (mut state, is_free) = self.wait_until(MEASUREMENT_WAIT, may_go, thread)?;
        if let Some(call) = state.calls.get_mut(&id) {
            call.nested += 1;
            return None;
        } else if state.has_given_up {
            return None;
        }
        state.open_captures += u32::from(signature.capture == Some(CaptureCall::Begin));
        let (mut variant, mut choice) = (None, Ok(None));
        // SAFETY: as the caller promises, and the function is the call's own.
        unsafe {
            if let Some(launch) = self.launch(signature, data) {
                let attribute =
                    |which| self.functions.attribute(which, launch.function as Handle, launch.device);
                let resources = || {
                    [Functions::NUM_REGS, Functions::SHARED_SIZE_BYTES]
                        .map(|which| Some(which).filter(|_| launch.function != 0).and_then(attribute))
                };
                let (number, is_in_capture) =
                    (state.variants.number(&launch, resources, thread), state.open_captures > 0);
                let turn = state.variants.choose(&launch, number, is_in_capture, thread);
                (variant, choice) = (Some(number), turn.map(|turn| Some((launch.device, turn?))));
            }
        }
        let progress = match choice {
            Ok(None) => Progress::NotChosen,
            Ok(Some(_)) => Progress::Skipped(CROWDED),
            Err(cause) => Progress::Skipped(cause),
        };
        state.calls.insert(id, Call { context: data.context as usize, variant, progress, nested: 0 });
        choice.ok()?.filter(|_| is_free).inspect(|_| state.turn = Some(id))
    }

    /// There is no error if the context has failed before.
    ///
    /// # Safety
    /// The context is alive, and no graph is being captured.
    unsafe fn start(
        &'static self,
        known: Option<Option<Meter>>,
        (context, device): (Handle, u32),
        turn: Turn,
    ) -> Result<Meter, Option<Error>> {
        // SAFETY: as the caller promises.
        unsafe {
            let mut meter = match known {
                Some(meter) => meter.ok_or(None)?,
                None => Meter::new((self.host, &self.api), (context, device), self.counting.groups())?,
            };
            // The counters are the whole GPU's, so earlier work must have ended.
            self.waiting.for_context(context, || ());
            meter.start(turn.pass)?;
            Ok(meter)
        }
    }

    /// # Safety
    /// As for [`Self::enter`].
    unsafe fn launch<'a>(&self, signature: Signature, data: &'a CallbackData) -> Option<Launch<'a>> {
        let mut device = 0;
        // SAFETY: as the caller promises. Only a kernel's launch has a symbol.
        unsafe {
            let (function, LaunchShape { grid, block, shared_bytes }) = match signature.role {
                Role::LaunchKernel => calls::function_and_shape(signature, data)?,
                Role::LaunchGraph => Default::default(),
                _ => return None,
            };
            let has_symbol = !function.is_null() && !data.symbol_name.is_null();
            let symbol = if has_symbol { CStr::from_ptr(data.symbol_name) } else { c"" };
            (self.host.cupti.get_device_id)(data.context, &mut device).is_ok().then_some(Launch {
                device,
                function: function as usize,
                symbol,
                grid,
                block,
                dynamic_shared_bytes: shared_bytes,
            })
        }
    }

    fn state(&self, emitter: &mut Emitter) -> Option<MutexGuard<'_, State>> {
        let state = lock_within(&self.state, MAX_WAIT);
        if state.is_none() {
            emitter.notice(
                NoticeKind::Loss,
                "calls were hidden from the GPU's counters, as another took too long",
                1,
            );
        }
        state
    }

    /// The state, and whether it came to be so in time.
    fn wait_until(
        &self,
        limit: Duration,
        is_so: impl Fn(&State) -> bool,
        emitter: &mut Emitter,
    ) -> Option<(MutexGuard<'_, State>, bool)> {
        let began = Instant::now();
        loop {
            let state = self.state(emitter)?;
            let is_so = is_so(&state);
            if is_so || began.elapsed() >= limit {
                return Some((state, is_so));
            }
            drop(state);
            nap(50_000);
        }
    }
}

impl State {
    fn fail(&mut self, context: usize, error: Option<Error>, emitter: &mut Emitter) {
        self.meters.insert(context, None);
        match error.map(|error| error.with_remedy()) {
            Some(cause) if self.has_measured => {
                emitter.notice(NoticeKind::Warning, &format!("some kernels have no counters: {cause}"), 1)
            }
            Some(cause) => {
                refuse_counters(&cause, emitter);
                self.has_given_up = true;
            }
            None => {}
        }
    }
}
