//! Kokkos's regions and kernels, as ranges. It looks these functions up in the library that its variable names.

use std::ffi::{CStr, c_char};

use lanescope_model::wire::Label;
use lanescope_session::{Domain, Thread};

/// Apart from ROCTx's and the API's, and from NVTX's, which are null or addresses.
const DOMAIN: Domain = Domain(3);
const DOMAIN_NAME: &CStr = c"Kokkos";

/// Before 3.7 the variable had another name, of which later versions complain.
pub(crate) fn invite_old_versions() {
    let has = |symbol| lanescope_stacks::are_defined_together(&[symbol]);
    if has("_ZN6Kokkos5Tools20profileLibraryLoadedEv")
        && !has("_ZN6Kokkos10initializeERKNS_22InitializationSettingsE")
    {
        // SAFETY: the names are C strings, and no other thread is there to read the environment.
        unsafe {
            let tools = libc::getenv(c"KOKKOS_TOOLS_LIBS".as_ptr());
            if !tools.is_null() {
                libc::setenv(c"KOKKOS_PROFILE_LIBRARY".as_ptr(), tools, 0);
            }
        }
    }
}

fn labelled(name: *const c_char, work: impl FnOnce(&mut Thread, Label)) {
    Thread::annotate(|thread| {
        // SAFETY: Kokkos passes C strings.
        let label = unsafe {
            Label { name: thread.intern_raw(name), domain: thread.intern_raw(DOMAIN_NAME.as_ptr()) }
        };
        work(thread, label)
    });
}

fn push(name: *const c_char) {
    // SAFETY: Kokkos passes C strings.
    if unsafe { Thread::push_quickly(DOMAIN, name, DOMAIN_NAME.as_ptr()) }.is_none() {
        labelled(name, |thread, label| _ = thread.push(DOMAIN, label));
    }
}

fn pop() {
    Thread::pop_quickly(DOMAIN).or_else(|| Thread::annotate(|thread| thread.pop(DOMAIN))?);
}

macro_rules! pairs {
    ($($begin:ident $end:ident,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $begin(name: *const c_char) {
            push(name)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end() {
            pop()
        }
    )*};
}

pairs! {
    kokkosp_push_profile_region kokkosp_pop_profile_region,
    kokkosp_begin_parallel_for kokkosp_end_parallel_for,
    kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce,
    kokkosp_begin_parallel_scan kokkosp_end_parallel_scan,
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_profile_event(name: *const c_char) {
    labelled(name, Thread::mark);
}

/// Otherwise Kokkos waits for the GPU around each kernel, for the tool's sake.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_request_tool_settings(_count: u32, requires_global_fencing: &mut bool) {
    *requires_global_fencing = false;
}
