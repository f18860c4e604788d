//! Activity records. NVIDIA only ever adds fields at the end, so each struct here is the prefix that all
//! supported versions share. Fields that we do not read are lumped together.

use std::ffi::c_char;

use crate::callback::Handle;

pub const KIND_MEMCPY: u32 = 1;
pub const KIND_MEMSET: u32 = 2;
/// The same record, from kernels that run one at a time and have no tracing code added.
pub const KIND_KERNEL: u32 = 3;
pub const KIND_CONCURRENT_KERNEL: u32 = 10;
pub const KIND_MEMCPY2: u32 = 22;
pub const KIND_GRAPH_TRACE: u32 = 51;

pub const ATTR_ZEROED_OUT_ACTIVITY_BUFFER: u32 = 5;
pub const ATTR_PER_THREAD_ACTIVITY_BUFFER: u32 = 9;
pub const FLAG_FLUSH_FORCED: u32 = 1;

pub const MEMCPY_KIND_HTOD: u8 = 1;
pub const MEMCPY_KIND_DTOH: u8 = 2;
pub const MEMCPY_KIND_HTOA: u8 = 3;
pub const MEMCPY_KIND_ATOH: u8 = 4;
pub const MEMCPY_KIND_ATOA: u8 = 5;
pub const MEMCPY_KIND_ATOD: u8 = 6;
pub const MEMCPY_KIND_DTOA: u8 = 7;
pub const MEMCPY_KIND_DTOD: u8 = 8;
pub const MEMCPY_KIND_HTOH: u8 = 9;
pub const MEMCPY_KIND_PTOP: u8 = 10;

pub const MEMORY_KIND_PAGEABLE: u32 = 1;
pub const MEMORY_KIND_PINNED: u32 = 2;
pub const MEMORY_KIND_DEVICE: u32 = 3;
pub const MEMORY_KIND_ARRAY: u32 = 4;
pub const MEMORY_KIND_MANAGED: u32 = 5;
pub const MEMORY_KIND_DEVICE_STATIC: u32 = 6;
pub const MEMORY_KIND_MANAGED_STATIC: u32 = 7;

pub type BufferRequested = extern "C" fn(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize);
pub type BufferCompleted =
    extern "C" fn(context: Handle, stream: u32, buffer: *mut u8, size: usize, valid: usize);

#[repr(C)]
pub struct Kernel {
    pub kind: u32,
    _cache_config: u16,
    pub registers_per_thread: u16,
    _partitioning: [u32; 2],
    pub start: u64,
    pub end: u64,
    _completed: u64,
    pub device_id: u32,
    _context_id: u32,
    pub stream_id: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub static_shared_memory: u32,
    pub dynamic_shared_memory: u32,
    pub local_memory_per_thread: u32,
    _local_memory_total: u32,
    pub correlation_id: u32,
    _grid_id: i64,
    pub name: *const c_char,
    _latency_and_carveout: [u64; 4],
    pub graph_node_id: u64,
    _shared_memory_limit: u32,
    pub graph_id: u32,
    _access_policy_and_channel: [u64; 2],
    pub cluster: [u32; 3],
}

/// How a copy within a GPU and a copy between GPUs both begin.
#[repr(C)]
pub struct CopyHead {
    pub kind: u32,
    pub copy_kind: u8,
    pub src_kind: u8,
    pub dst_kind: u8,
    _flags: u8,
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
}

#[repr(C)]
pub struct Memcpy {
    pub head: CopyHead,
    pub device_id: u32,
    _context_id: u32,
    pub stream_id: u32,
    pub correlation_id: u32,
    _reserved: [u64; 2],
    pub graph_node_id: u64,
    pub graph_id: u32,
}

#[repr(C)]
pub struct MemcpyPeer {
    pub head: CopyHead,
    pub device_id: u32,
    _context_id: u32,
    pub stream_id: u32,
    _peers: [u32; 4],
    pub correlation_id: u32,
    _reserved: u64,
    pub graph_node_id: u64,
    pub graph_id: u32,
}

#[repr(C)]
pub struct Memset {
    pub kind: u32,
    _value: u32,
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    _context_id: u32,
    pub stream_id: u32,
    pub correlation_id: u32,
    _reserved: [u64; 2],
    pub graph_node_id: u64,
    pub graph_id: u32,
}

#[repr(C)]
pub struct GraphTrace {
    pub kind: u32,
    pub correlation_id: u32,
    pub start: u64,
    pub end: u64,
    pub device_id: u32,
    pub graph_id: u32,
    _context_id: u32,
    pub stream_id: u32,
}
