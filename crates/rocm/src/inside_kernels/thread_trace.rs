//! Thread traces of chosen dispatches, which leave the process as the hardware wrote them.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use lanescope_model::Numbers;
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire;
use lanescope_rocprofiler::agents::Gpu;
use lanescope_rocprofiler::thread_trace::{
    Chunk, TAG, THREAD_TRACE_CONTROL_NONE, THREAD_TRACE_CONTROL_START_AND_STOP, ThreadTrace,
};
use lanescope_rocprofiler::tracing::Correlation;
use lanescope_rocprofiler::{Handle, Sdk};
use lanescope_session::{Chooser, MAX_WAIT, Thread, lock_within, now};

use crate::callback::with_emitter;
use crate::code::Kernel;
use crate::source::{Service, Tracer, tracer};

pub(crate) struct ThreadTraces {
    sdk_path: String,
    state: Mutex<State>,
}

struct State {
    chooser: Chooser,
    /// Their places are the words that come back with their data.
    traced: Vec<Traced>,
}

#[derive(Clone)]
struct Traced {
    kernel: Arc<Kernel>,
    dispatch: u64,
    /// In ticks.
    launched: u64,
    is_awaited: bool,
}

impl ThreadTraces {
    /// The SDK's defaults trace one processor of the first shader engine, into 128 MiB.
    pub(crate) fn new(
        sdk: &Sdk,
        context: Handle,
        gpus: &[&Gpu],
        mut chooser: Chooser,
    ) -> Result<Self, String> {
        let api = sdk.service(ThreadTrace::bind)?;
        for gpu in gpus {
            // SAFETY: there are no parameters, and the callbacks are never unloaded.
            let status =
                unsafe { (api.configure)(context, gpu.agent, null(), 0, on_dispatch, on_data, null_mut()) };
            sdk.check("configure_dispatch_thread_trace_service", status)?;
        }
        chooser.choice.dispatches.get_or_insert(Numbers(vec![1..=1]));
        Ok(Self {
            sdk_path: sdk.path().to_string_lossy().into(),
            state: Mutex::new(State { chooser, traced: Vec::new() }),
        })
    }
}

unsafe extern "C" fn on_dispatch(
    _: Handle,
    _: Handle,
    _: Correlation,
    kernel: u64,
    dispatch: u64,
    _: *mut c_void,
    word: *mut u64,
) -> u32 {
    let Some(tracer @ Tracer { service: Service::ThreadTraces(traces), .. }) = tracer() else {
        return THREAD_TRACE_CONTROL_NONE;
    };
    let chosen = Thread::with(|thread| {
        tracer.note_use(thread);
        let (kernel, mut state) = (tracer.code.kernel(kernel), lock_within(&traces.state, MAX_WAIT)?);
        let (chooser, symbol) = (&mut state.chooser, &kernel.symbol);
        (chooser.takes_kernel(symbol) && !chooser.spares(symbol) && chooser.takes_launch(symbol, thread))
            .then(|| {
                state.traced.push(Traced { kernel, dispatch, launched: now(), is_awaited: true });
                state.traced.len() as u64 - 1
            })
    });
    let Some(place) = chosen.flatten() else { return THREAD_TRACE_CONTROL_NONE };
    tracer.in_flight.add(1);
    // SAFETY: the SDK passes a place for it.
    unsafe { *word = TAG | place };
    THREAD_TRACE_CONTROL_START_AND_STOP
}

unsafe extern "C" fn on_data(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, on_stack: Chunk) {
    let Some(tracer @ Tracer { service: Service::ThreadTraces(traces), .. }) = tracer() else { return };
    with_emitter(|emitter| {
        let found = Chunk::find([a, b, c, d, e, f], on_stack).and_then(|(chunk, place)| {
            let mut state = lock_within(&traces.state, MAX_WAIT)?;
            let traced = state.traced.get_mut(place as usize)?;
            let traced = std::mem::replace(traced, Traced { is_awaited: false, ..traced.clone() });
            Some((chunk, traced, tracer.devices.using(chunk.agent, emitter)?))
        });
        let Some((chunk, Traced { kernel, dispatch, launched, is_awaited }, gpu)) = found else {
            return emitter.notice(
                NoticeKind::Loss,
                "thread traces came from AMD's SDK in an unknown form; please report it",
                1,
            );
        };
        let (load_address, load_bytes) = tracer.code.send(kernel.code_object, emitter);
        let about = wire::RawTrace {
            texts: (emitter.intern(&kernel.symbol), emitter.intern_str(&traces.sdk_path)),
            device: gpu.ordinal,
            clock_mhz: gpu.clock_mhz,
            engine: chunk.shader_engine_id as u32,
            dispatch,
            launched,
            code: kernel.code_object,
            load_address,
            load_bytes,
            length: chunk.data_size,
        };
        if chunk.data != 0 {
            // SAFETY: the SDK passes that many.
            emitter.emit_bytes(
                unsafe { std::slice::from_raw_parts(chunk.data as *const u8, chunk.data_size as usize) },
                about,
            );
        }
        if chunk.has_gap() {
            emitter.notice(NoticeKind::Loss, "thread traces were interrupted by a full buffer", 1);
        }
        tracer.in_flight.add(-i64::from(is_awaited));
    });
}
