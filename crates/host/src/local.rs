//! What a thread needs even while it is inside the profiler, or before it goes in.

use std::cell::Cell;

use crate::experiment::Participant;
use crate::sampling::Sampler;
use crate::waits::Habits;

/// All zeros is the state of a thread that we have not seen begin.
pub(crate) struct Local {
    pub(crate) tid: Cell<u32>,
    pub(crate) sampler: Sampler,
    pub(crate) habits: Habits,
    pub(crate) participant: Participant,
}

lanescope_session::signal_safe_local!(fn address() -> *mut Local = "lanescope_host_local");

#[inline(always)]
pub(crate) fn local() -> &'static Local {
    // SAFETY: zeros are a valid value, and it lives as long as this thread, which its cells cannot leave.
    unsafe { &*address() }
}
