//! Which driver calls matter, and where their arguments name a stream or an event. Calls are picked
//! by name, because each version of CUDA adds numbers.

use lanescope_model::rows::Role;

/// Where in a call's block of arguments a handle lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Nowhere,
    At(u8),
    /// At this offset in the struct that the first argument points to.
    InConfig(u8),
}

/// The calls with which a program manages memory by hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    Create,
    Retain,
    Release,
    Map,
    Unmap,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub role: Role,
    pub mapping: Option<Mapping>,
    pub stream: Place,
    pub event: Place,
    /// The null stream means the calling thread's own.
    pub per_thread_stream: bool,
}

/// The name without its suffixes: `cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`.
fn stem(name: &str) -> &str {
    name.split('_').next().unwrap_or(name)
}

pub fn signature(name: &str) -> Signature {
    use Place::{At, InConfig, Nowhere};
    let mapping = match name {
        "cuMemCreate" => Some(Mapping::Create),
        "cuMemRetainAllocationHandle" => Some(Mapping::Retain),
        "cuMemRelease" => Some(Mapping::Release),
        "cuMemMap" => Some(Mapping::Map),
        "cuMemUnmap" => Some(Mapping::Unmap),
        _ => None,
    };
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
        _ if matches!(mapping, Some(Mapping::Release | Mapping::Unmap)) => (Role::Free, Nowhere, Nowhere),
        _ if mapping.is_some() => (Role::Allocate, Nowhere, Nowhere),
        "cuMemHostAlloc" | "cuMemHostRegister" => (Role::Allocate, Nowhere, Nowhere),
        "cuMemHostUnregister" => (Role::Free, Nowhere, Nowhere),
        stem if stem.starts_with("cuMemAlloc") => (Role::Allocate, Nowhere, Nowhere),
        stem if stem.starts_with("cuMemFree") => (Role::Free, Nowhere, Nowhere),
        // The records of copies and memsets name their streams.
        stem if stem.starts_with("cuMemcpy") => (Role::Copy, Nowhere, Nowhere),
        stem if stem.starts_with("cuMemset") => (Role::Memset, Nowhere, Nowhere),
        _ => (Role::Other, Nowhere, Nowhere),
    };
    Signature {
        role,
        mapping,
        stream,
        event,
        per_thread_stream: name.ends_with("_ptsz") || name.ends_with("_ptds"),
    }
}
