//! NVTX. Each copy of NVTX in the program calls [`initialize`] once, and we fill in its function tables.
//!
//! All the handlers rely on NVTX's contract: a pointer is null or valid for the call, and a handle
//! is null or one that we returned. A handle is the address of a registered string.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use lanescope_model::wire::{self, Label};
use lanescope_session::{Domain, Thread, Topics};
use libc::wchar_t;

use crate::strings;

pub const EXPORT_TABLE_CALLBACKS: u32 = 1;
pub const MODULE_CORE: c_int = 1;
pub const MODULE_CORE2: c_int = 5;
pub const MESSAGE_ASCII: i32 = 1;
pub const MESSAGE_UNICODE: i32 = 2;
pub const MESSAGE_REGISTERED: i32 = 3;
/// What push and pop return when nothing keeps count.
const NO_TRACKING: c_int = -2;
const NOTHING_TO_POP: c_int = -1;

pub type GetExportTable = unsafe extern "C" fn(u32) -> *const Callbacks;

#[repr(C)]
pub struct Callbacks {
    size: usize,
    get_function_table:
        Option<unsafe extern "C" fn(c_int, *mut *mut *mut *const c_void, *mut c_uint) -> c_int>,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub struct Attributes {
    pub version: u16,
    pub size: u16,
    category_color_and_payload: [u32; 7],
    pub message_type: i32,
    pub message: *const c_void,
}

enum Text {
    Narrow(*const c_char),
    Wide(*const wchar_t),
}

/// The forms in which NVTX passes a text.
trait Message: Copy {
    /// # Safety
    /// `self` is null or valid.
    unsafe fn text(self) -> Text;
}

impl Message for *const c_char {
    unsafe fn text(self) -> Text {
        Text::Narrow(self)
    }
}

impl Message for *const wchar_t {
    unsafe fn text(self) -> Text {
        Text::Wide(self)
    }
}

impl Message for *const Attributes {
    #[inline(always)]
    unsafe fn text(self) -> Text {
        // SAFETY: `size` says that the message is there, and `message_type` what it points to.
        unsafe {
            if self.is_null() || usize::from((*self).size) < size_of::<Attributes>() {
                return Text::Narrow(null());
            }
            match (*self).message_type {
                MESSAGE_ASCII | MESSAGE_REGISTERED => Text::Narrow((*self).message.cast()),
                MESSAGE_UNICODE => Text::Wide((*self).message.cast()),
                _ => Text::Narrow(null()),
            }
        }
    }
}

type Handle = *const c_char;

#[inline(always)]
fn labelled<R>(
    domain: Handle,
    message: impl Message,
    work: impl FnOnce(&mut Thread, Label) -> R,
) -> Option<R> {
    Thread::annotate(|thread| {
        // SAFETY: NVTX's contract.
        let label = unsafe {
            let name = match message.text() {
                Text::Narrow(text) => thread.intern_raw(text),
                Text::Wide(text) => thread.intern(&strings::from_wide(text)),
            };
            Label { name, domain: thread.intern_raw(domain) }
        };
        work(thread, label)
    })
}

extern "C" fn mark_in<M: Message>(domain: Handle, message: M) {
    labelled(domain, message, Thread::mark);
}

extern "C" fn start_in<M: Message>(domain: Handle, message: M) -> u64 {
    labelled(domain, message, Thread::start).unwrap_or(0)
}

extern "C" fn end_in(_domain: Handle, id: u64) {
    Thread::annotate(|thread| thread.stop(id));
}

#[inline(always)]
extern "C" fn push_in<M: Message>(domain: Handle, message: M) -> c_int {
    #[inline(never)]
    extern "C" fn slowly<M: Message>(domain: Handle, message: M) -> c_int {
        let push = |thread: &mut Thread, label| thread.push(Domain(domain as usize), label) as c_int;
        labelled(domain, message, push).unwrap_or(NO_TRACKING)
    }
    // SAFETY: NVTX's contract.
    let quickly = unsafe {
        match message.text() {
            Text::Narrow(name) => Thread::push_quickly(Domain(domain as usize), name, domain),
            Text::Wide(_) => None,
        }
    };
    quickly.map_or_else(|| slowly(domain, message), |depth| depth as c_int)
}

#[inline(always)]
extern "C" fn pop_in(domain: Handle) -> c_int {
    #[inline(never)]
    extern "C" fn slowly(domain: Handle) -> c_int {
        let popped = Thread::annotate(|thread| thread.pop(Domain(domain as usize)));
        popped.map_or(NO_TRACKING, |depth| depth.map_or(NOTHING_TO_POP, |depth| depth as c_int))
    }
    Thread::pop_quickly(Domain(domain as usize)).map_or_else(|| slowly(domain), |depth| depth as c_int)
}

extern "C" fn mark<M: Message>(message: M) {
    mark_in(null(), message);
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    start_in(null(), message)
}

extern "C" fn end(id: u64) {
    end_in(null(), id);
}

extern "C" fn push<M: Message>(message: M) -> c_int {
    push_in(null(), message)
}

extern "C" fn pop() -> c_int {
    pop_in(null())
}

extern "C" fn name_thread<M: Message>(id: u32, name: M) {
    labelled(null(), name, |thread, Label { name, .. }| {
        // SAFETY: it has no preconditions. Programs pass this as often as they pass a real thread id.
        let tid = if id == unsafe { libc::pthread_self() } as u32 { Thread::tid() } else { id };
        thread.emit(Topics::CONTEXT, wire::ThreadName { name, tid });
    });
}

extern "C" fn register(text: *const c_char) -> Handle {
    // SAFETY: NVTX's contract.
    if text.is_null() { null() } else { strings::register(unsafe { CStr::from_ptr(text) }).as_ptr() }
}

extern "C" fn register_wide(text: *const wchar_t) -> Handle {
    // SAFETY: NVTX's contract.
    strings::register(&unsafe { strings::from_wide(text) }).as_ptr()
}

extern "C" fn register_in(_domain: Handle, text: *const c_char) -> Handle {
    register(text)
}

extern "C" fn register_wide_in(_domain: Handle, text: *const wchar_t) -> Handle {
    register_wide(text)
}

/// Each handler with its module, its place in that module's table, and NVTX's name for the place.
pub fn handlers() -> [(c_int, usize, &'static str, *const c_void); 22] {
    type A = *const c_char;
    type W = *const wchar_t;
    type Ex = *const Attributes;
    [
        (MODULE_CORE, 1, "MarkEx", mark::<Ex> as _),
        (MODULE_CORE, 2, "MarkA", mark::<A> as _),
        (MODULE_CORE, 3, "MarkW", mark::<W> as _),
        (MODULE_CORE, 4, "RangeStartEx", start::<Ex> as _),
        (MODULE_CORE, 5, "RangeStartA", start::<A> as _),
        (MODULE_CORE, 6, "RangeStartW", start::<W> as _),
        (MODULE_CORE, 7, "RangeEnd", end as _),
        (MODULE_CORE, 8, "RangePushEx", push::<Ex> as _),
        (MODULE_CORE, 9, "RangePushA", push::<A> as _),
        (MODULE_CORE, 10, "RangePushW", push::<W> as _),
        (MODULE_CORE, 11, "RangePop", pop as _),
        (MODULE_CORE, 14, "NameOsThreadA", name_thread::<A> as _),
        (MODULE_CORE, 15, "NameOsThreadW", name_thread::<W> as _),
        (MODULE_CORE2, 1, "DomainMarkEx", mark_in::<Ex> as _),
        (MODULE_CORE2, 2, "DomainRangeStartEx", start_in::<Ex> as _),
        (MODULE_CORE2, 3, "DomainRangeEnd", end_in as _),
        (MODULE_CORE2, 4, "DomainRangePushEx", push_in::<Ex> as _),
        (MODULE_CORE2, 5, "DomainRangePop", pop_in as _),
        (MODULE_CORE2, 10, "DomainRegisterStringA", register_in as _),
        (MODULE_CORE2, 11, "DomainRegisterStringW", register_wide_in as _),
        (MODULE_CORE2, 12, "DomainCreateA", register as _),
        (MODULE_CORE2, 13, "DomainCreateW", register_wide as _),
    ]
}

/// Returns whether any handler was installed.
///
/// # Safety
/// `get_export_table` is what NVTX passed to `InitializeInjectionNvtx2`.
pub unsafe fn initialize(get_export_table: GetExportTable) -> bool {
    // SAFETY: NVTX returns null or its table of callbacks.
    let callbacks = unsafe { get_export_table(EXPORT_TABLE_CALLBACKS).as_ref() };
    let Some(get_function_table) = callbacks.and_then(|callbacks| callbacks.get_function_table) else {
        return false;
    };
    let mut installed = false;
    for (module, index, _, handler) in handlers() {
        let (mut table, mut size) = (null_mut(), 0);
        // SAFETY: the table holds `size` pointers, each null or the address of NVTX's function pointer.
        unsafe {
            if get_function_table(module, &mut table, &mut size) != 0 && index < size as usize {
                installed |= (*table.add(index)).as_mut().map(|place| *place = handler).is_some();
            }
        }
    }
    installed
}
