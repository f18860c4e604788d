//! Which driver calls matter, and where their arguments name a stream or an event. Calls are picked
//! by name, because each version of CUDA adds numbers.

use lanescope_model::rows::{MemoryKind, Role};

/// Where in a call's block of arguments a handle lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Nowhere,
    At(u8),
    /// At this offset in the struct that the first argument points to.
    InConfig(u8),
}

/// What a call does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryCall {
    Allocate(MemoryKind),
    AllocatePitched,
    Pin,
    Free,
    // With these a program makes memory, and maps it by hand.
    Create,
    Retain,
    Release,
    Map,
    Unmap,
}

/// What a call does to a stream's capture into a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureCall {
    Begin,
    End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub role: Role,
    pub memory: Option<MemoryCall>,
    pub stream: Place,
    pub event: Place,
    /// The null stream means the calling thread's own.
    pub per_thread_stream: bool,
    pub capture: Option<CaptureCall>,
    /// Set for the calls that ask a profiler to pause or to go on.
    pub pauses: Option<bool>,
    /// It brings in memory that may lie on a GPU which the process cannot see.
    pub imports: bool,
}

/// The name without its suffixes: `cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`.
fn stem(name: &str) -> &str {
    name.split('_').next().unwrap_or(name)
}

pub fn signature(name: &str) -> Signature {
    use Place::{At, InConfig, Nowhere};
    let memory = memory_call(name);
    let (role, stream, event) = match stem(name) {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => (Role::LaunchKernel, At(40), Nowhere),
        "cuLaunchKernelEx" => (Role::LaunchKernel, InConfig(32), Nowhere),
        "cuLaunch" | "cuLaunchGrid" | "cuLaunchGridAsync" | "cuLaunchCooperativeKernelMultiDevice" => {
            (Role::LaunchKernel, Nowhere, Nowhere)
        }
        "cuGraphLaunch" => (Role::LaunchGraph, At(8), Nowhere),
        "cuCtxSynchronize" => (Role::Synchronize, Nowhere, Nowhere),
        "cuStreamSynchronize" => (Role::Synchronize, At(0), Nowhere),
        "cuEventSynchronize" => (Role::Synchronize, Nowhere, At(0)),
        "cuEventRecord" | "cuEventRecordWithFlags" => (Role::RecordEvent, At(8), At(0)),
        "cuCtxRecordEvent" | "cuGreenCtxRecordEvent" => (Role::RecordEvent, Nowhere, At(8)),
        "cuStreamWaitEvent" => (Role::WaitEvent, At(0), At(8)),
        "cuCtxWaitEvent" | "cuGreenCtxWaitEvent" => (Role::WaitEvent, Nowhere, At(8)),
        _ if matches!(memory, Some(MemoryCall::Free | MemoryCall::Release | MemoryCall::Unmap)) => {
            (Role::Free, Nowhere, Nowhere)
        }
        _ if memory.is_some() => (Role::Allocate, Nowhere, Nowhere),
        // The records of copies and memsets name their streams.
        stem if stem.starts_with("cuMemcpy") => (Role::Copy, Nowhere, Nowhere),
        stem if stem.starts_with("cuMemset") => (Role::Memset, Nowhere, Nowhere),
        _ => (Role::Other, Nowhere, Nowhere),
    };
    Signature {
        role,
        memory,
        stream,
        event,
        per_thread_stream: name.ends_with("_ptsz") || name.ends_with("_ptds"),
        capture: match stem(name) {
            "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => Some(CaptureCall::Begin),
            "cuStreamEndCapture" => Some(CaptureCall::End),
            _ => None,
        },
        pauses: match name {
            "cuProfilerStart" => Some(false),
            "cuProfilerStop" => Some(true),
            _ => None,
        },
        imports: ["Import", "IpcOpenMem", "Multicast", "cuGraphics", "cuEGL"]
            .iter()
            .any(|part| name.contains(part)),
    }
}

/// By full name: the forms from before CUDA 3.2 have other arguments.
fn memory_call(name: &str) -> Option<MemoryCall> {
    Some(match name.trim_end_matches("_ptsz") {
        "cuMemAlloc_v2" | "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => {
            MemoryCall::Allocate(MemoryKind::Device)
        }
        "cuMemAllocManaged" => MemoryCall::Allocate(MemoryKind::Managed),
        "cuMemAllocHost_v2" | "cuMemHostAlloc" => MemoryCall::Allocate(MemoryKind::Pinned),
        "cuMemAllocPitch_v2" => MemoryCall::AllocatePitched,
        "cuMemHostRegister" | "cuMemHostRegister_v2" => MemoryCall::Pin,
        "cuMemFree_v2" | "cuMemFreeAsync" | "cuMemFreeHost" | "cuMemHostUnregister" => MemoryCall::Free,
        "cuMemCreate" => MemoryCall::Create,
        "cuMemRetainAllocationHandle" => MemoryCall::Retain,
        "cuMemRelease" => MemoryCall::Release,
        "cuMemMap" => MemoryCall::Map,
        "cuMemUnmap" => MemoryCall::Unmap,
        _ => return None,
    })
}
