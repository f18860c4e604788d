//! The Sanitizer API, which patches kernels. A process can use it or CUPTI, and not both.

use std::ffi::{c_char, c_int, c_void};

use crate::callback::Handle;
use crate::{Error, Status};
use lanescope_library::functions;

pub const CB_DOMAIN_RESOURCE: u32 = 3;
pub const CB_DOMAIN_LAUNCH: u32 = 5;
pub const CB_DOMAIN_GRAPHS: u32 = 10;

pub const CBID_RESOURCE_CONTEXT_CREATION_FINISHED: u32 = 3;
pub const CBID_RESOURCE_CONTEXT_DESTROY_STARTING: u32 = 4;
pub const CBID_RESOURCE_MODULE_LOADED: u32 = 9;
pub const CBID_RESOURCE_MODULE_UNLOAD_STARTING: u32 = 10;
pub const CBID_LAUNCH_BEGIN: u32 = 1;
pub const CBID_LAUNCH_END: u32 = 3;
pub const CBID_GRAPHS_NODE_LAUNCH_BEGIN: u32 = 4;
pub const CBID_GRAPHS_LAUNCH_BEGIN: u32 = 6;

pub const INSTRUCTION_BLOCK_ENTER: u32 = 1;
pub const INSTRUCTION_BLOCK_EXIT: u32 = 2;
pub const INSTRUCTION_GLOBAL_MEMORY_ACCESS: u32 = 3;
pub const INSTRUCTION_SHARED_MEMORY_ACCESS: u32 = 4;
pub const INSTRUCTION_LOCAL_MEMORY_ACCESS: u32 = 5;
pub const INSTRUCTION_BARRIER: u32 = 6;
pub const INSTRUCTION_CALL: u32 = 9;
pub const INSTRUCTION_RET: u32 = 10;
pub const INSTRUCTION_MEMCPY_ASYNC: u32 = 14;
pub const INSTRUCTION_MATRIX_MEMORY_ACCESS: u32 = 19;

pub type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);

#[repr(C)]
pub struct ContextData {
    pub context: Handle,
    pub device: c_int,
}

#[repr(C)]
pub struct ModuleData {
    pub context: Handle,
    pub module: Handle,
    pub cubin_size: usize,
    pub cubin: *const u8,
}

#[repr(C)]
pub struct LaunchData {
    pub context: Handle,
    _driver_stream: Handle,
    pub stream: Handle,
    pub module: Handle,
    pub function: Handle,
    pub symbol: *const c_char,
    /// These two are set only as it begins.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    _cluster: [u32; 3],
    _grid_id: u64,
    pub launch: Handle,
    pub device: c_int,
}

#[repr(C)]
pub struct NodeLaunchData {
    _graph: Handle,
    _launch_id: u32,
    _node: Handle,
    pub kind: u32,
    /// Only for a [`Self::KERNEL`].
    pub launch: LaunchData,
}

impl NodeLaunchData {
    pub const KERNEL: u32 = 0;
}

functions!(Sanitizer {
    get_result_string = c"sanitizerGetResultString"(Status, *mut *const c_char),
    subscribe = c"sanitizerSubscribe"(*mut Handle, Callback, *mut c_void),
    enable_domain = c"sanitizerEnableDomain"(u32, Handle, u32),
    add_patches = c"sanitizerAddPatches"(*const u8, Handle),
    patch_instructions = c"sanitizerPatchInstructions"(u32, Handle, *const c_char),
    patch_module = c"sanitizerPatchModule"(Handle),
    set_launch_data = c"sanitizerSetLaunchCallbackData"(Handle, Handle, Handle, *const u8),
    get_function_place = c"sanitizerGetFunctionPcAndSize"(Handle, *const c_char, *mut u64, *mut u64),
    allocate = c"sanitizerAlloc"(Handle, *mut *mut u8, usize),
    copy_to_gpu = c"sanitizerMemcpyHostToDeviceAsync"(*mut u8, *const u8, usize, Handle),
    copy_from_gpu = c"sanitizerMemcpyDeviceToHost"(*mut u8, *const u8, usize, Handle),
    synchronize = c"sanitizerStreamSynchronize"(Handle),
});

impl Sanitizer {
    pub fn check(&self, doing: &str, status: Status) -> Result<(), String> {
        Error::check(self.get_result_string, doing, status).map_err(|error| error.to_string())
    }
}
