//! Hands each of CUPTI's callbacks to those who want it.

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;

use lanescope_cupti::callback::{self, CallbackData, StateData};
use lanescope_model::GraphDetail;
use lanescope_model::rows::{NoticeKind, Role};
use lanescope_session::{Thread, pause};
use lanescope_stacks::Origin;

use super::{SOURCE, Tracer};
use crate::counters::{Counters, Timeline};
use crate::roles::Signature;
use crate::{calls, resources, turnstile};

pub(super) extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(tracer) = SOURCE.tracer.get().filter(|_| !data.is_null()) else { return };
    let origin = Origin::here();
    if let (callback::DOMAIN_DRIVER_API, Some(signature)) = (domain, tracer.signatures.get(id as usize))
        && !tracer.inspects_launches
        // SAFETY: in this domain, that is what `data` points to.
        && unsafe { calls::on_launch_quickly(signature, &*data.cast(), &origin) }.is_some()
    {
        return;
    }
    on_any_callback(tracer, domain, id, data, &origin);
}

#[inline(never)]
fn on_any_callback(tracer: &Tracer, domain: u32, id: u32, data: *const c_void, origin: &Origin) {
    // A wait would keep flushes out for long.
    let takes_turns = domain == callback::DOMAIN_DRIVER_API
        && tracer.counts_lanes()
        && tracer.signatures.get(id as usize).is_none_or(|call| call.role != Role::Synchronize)
        && tracer.pid == std::process::id();
    // SAFETY: in this domain, that is what `data` points to.
    let site = takes_turns.then(|| unsafe { (*data.cast::<CallbackData>()).callback_site });
    if site == Some(callback::API_ENTER) {
        turnstile::DRIVER.enter();
    }
    handle(tracer, domain, id, data, origin);
    if site.is_some_and(|site| site != callback::API_ENTER) {
        turnstile::DRIVER.leave();
    }
}

/// Only for what CUPTI has just passed.
#[inline(always)]
fn handle(tracer: &Tracer, domain: u32, id: u32, data: *const c_void, origin: &Origin) {
    // SAFETY: the domain says what `data` points to, and it is valid for the callback.
    Thread::with(|thread| unsafe {
        match domain {
            callback::DOMAIN_DRIVER_API => {
                let signature = tracer.signatures.get(id as usize).copied().unwrap_or_default();
                if let Some(is_paused) = signature.pauses.filter(|_| pause::obeys_program()) {
                    if (*data.cast::<CallbackData>()).callback_site == callback::API_ENTER {
                        pause::ask(is_paused, thread);
                    }
                    return;
                }
                if signature.imports {
                    tracer.tell_of(tracer.peer_copies.expect(tracer.cupti), thread);
                }
                tracer
                    .inspector
                    .inspect(|inspector| calls::inspect(inspector, signature, &*data.cast(), thread));
                let (call, dispatches): (&CallbackData, _) =
                    (&*data.cast(), tracer.counters.and_then(Counters::dispatches));
                if call.callback_site != callback::API_ENTER {
                    dispatches.inspect(|dispatches| dispatches.leave(signature, call, thread));
                }
                if signature.role != Role::Other || tracer.records_all_calls.load(Relaxed) {
                    calls::on_call(tracer.cupti, signature, call, origin, thread);
                }
                if call.callback_site == callback::API_ENTER
                    && dispatches.is_some_and(|dispatches| {
                        dispatches.enter(signature, call, thread) == Timeline::Begin
                    })
                {
                    tracer.tell_of(tracer.change_work(None, Some(GraphDetail::Nodes)), thread);
                }
            }
            callback::DOMAIN_RUNTIME_API => {
                calls::on_call(tracer.cupti, Signature::default(), &*data.cast(), origin, thread)
            }
            callback::DOMAIN_RESOURCE => {
                if id == callback::RESOURCE_CONTEXT_CREATED {
                    let visible = tracer.devices.count_visible();
                    tracer.tell_of(tracer.peer_copies.context_created(tracer.cupti, visible), thread);
                }
                let others = (tracer.inspector, tracer.counters);
                resources::on_resource(tracer.cupti, &tracer.devices, others, id, &*data.cast(), thread)
            }
            callback::DOMAIN_STATE => {
                let reason = (*data.cast::<StateData>())
                    .message
                    .as_ref()
                    .map(|text| CStr::from_ptr(text).to_string_lossy());
                let message =
                    format!("CUPTI stopped tracing after a fatal error: {}", reason.unwrap_or_default());
                thread.notice(NoticeKind::GpuNotTraced, &message, 1);
            }
            _ => {}
        }
    });
}
