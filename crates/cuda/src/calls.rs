//! The hot path: CUPTI's callback at the start and end of a traced call.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_cupti::Cupti;
use lanescope_cupti::callback::{API_ENTER, CallbackData, Handle};
use lanescope_model::rows::Role;
use lanescope_model::wire::{self, Queue, Slot};
use lanescope_session::{Thread, Topics};

use crate::mapped_memory;
use crate::roles::{Place, Signature};

/// # Safety
/// `data` is what CUPTI passed for a call with this signature.
#[inline]
pub(crate) unsafe fn on_call(cupti: &Cupti, signature: Signature, data: &CallbackData, thread: &mut Thread) {
    let role = signature.role;
    let topic = if role == Role::Other { Topics::MINOR_CALLS } else { Topics::CALLS };
    // SAFETY: CUPTI gives a word that lasts from the start of the call to its end.
    let Some(id) = (unsafe { data.correlation_data.as_mut() }) else { return };

    if data.callback_site != API_ENTER {
        // SAFETY: a driver call returns a 32-bit status. So do runtime calls, but for a few that return
        // something larger, of which this reads the start.
        let status = unsafe { data.function_return_value.as_ref() }.map_or(0, |&status| status.into());
        let node = if role.starts_work() { thread.call_scratch } else { 0 };
        thread.emit(topic, wire::Leave { id: *id as u32, status, node });
        if let Some(call) = signature.mapping.filter(|_| status == 0 && !data.function_params.is_null()) {
            // SAFETY: the signature says which call it is.
            unsafe { mapped_memory::on_success(call, data.function_params, thread) };
        }
        return;
    }

    *id = thread.new_id();
    if role.starts_work() {
        // If the stream is being captured, `resources` puts the new node's id here before the call ends.
        thread.call_scratch = 0;
    }
    // SAFETY: the names are null or C strings, the symbol being set only for a launch, and the
    // signature says where the arguments hold handles.
    let (function, kernel, stream, event) = unsafe {
        (
            thread.intern_raw(data.function_name),
            if role == Role::LaunchKernel { thread.intern_raw(data.symbol_name) } else { Slot::NONE },
            read_handle(data.function_params, signature.stream),
            read_handle(data.function_params, signature.event),
        )
    };
    let queue =
        stream.map_or(Queue::NONE, |stream| queue(cupti, data.context, stream, signature.per_thread_stream));
    let (correlation, event) = (data.correlation_id.into(), event.map_or(0, |event| event as u64));
    thread.emit(topic, wire::Enter { names: (function, kernel), id: *id, role, correlation, queue, event });
}

/// # Safety
/// `arguments` is null, or has a handle at `place`.
unsafe fn read_handle(arguments: *const u8, place: Place) -> Option<Handle> {
    let read = |base: *const u8, offset: u8| {
        // SAFETY: as the caller promises. A program may pass a null config, which the driver refuses.
        (!base.is_null()).then(|| unsafe { base.add(offset.into()).cast::<Handle>().read() })
    };
    match place {
        Place::Nowhere => None,
        Place::At(offset) => read(arguments, offset),
        Place::InConfig(offset) => read(read(arguments, 0)?.cast(), offset),
    }
}

/// Rises when a stream or a context is destroyed, since its handle may then be used again.
static GENERATION: AtomicU32 = AtomicU32::new(1);

pub(crate) fn forget_streams() {
    GENERATION.fetch_add(1, Relaxed);
}

#[derive(Clone, Copy, PartialEq)]
struct StreamKey {
    context: Handle,
    stream: Handle,
    generation: u32,
    per_thread: bool,
}

/// Asking CUPTI takes its locks, so each thread remembers its last few streams.
fn queue(cupti: &Cupti, context: Handle, stream: Handle, per_thread: bool) -> Queue {
    const UNUSED: StreamKey =
        StreamKey { context: null_mut(), stream: null_mut(), generation: 0, per_thread: false };
    thread_local! {
        static RECENT: [Cell<(StreamKey, Queue)>; 4] = const { [const { Cell::new((UNUSED, Queue::NONE)) }; 4] };
    }
    let key = StreamKey { context, stream, generation: GENERATION.load(Relaxed), per_thread };
    RECENT.with(|recent| {
        recent.iter().map(Cell::get).find(|(known, _)| *known == key).map(|(_, queue)| queue).unwrap_or_else(
            || {
                let queue = ask(cupti, key);
                recent.iter().fold((key, queue), |newer, place| place.replace(newer));
                queue
            },
        )
    })
}

#[cold]
fn ask(cupti: &Cupti, key: StreamKey) -> Queue {
    let (mut device, mut stream) = (0, 0);
    // SAFETY: the handles are those that the program is passing to the driver.
    unsafe {
        let mut find_in =
            |context| (cupti.get_stream_id)(context, key.stream, key.per_thread.into(), &mut stream).is_ok();
        if !key.context.is_null()
            && find_in(key.context)
            && (cupti.get_device_id)(key.context, &mut device).is_ok()
        {
            Queue { device, stream }
        } else if find_in(null_mut()) {
            Queue { stream, ..Queue::NONE }
        } else {
            Queue::NONE
        }
    }
}
