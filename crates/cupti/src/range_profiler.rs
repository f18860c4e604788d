//! The interface that reads counters around a launch.

use crate::Status;
use crate::callback::Handle;
use crate::host::Names;
use crate::profiler::{Buffer, Params};
use lanescope_library::functions;

pub const AUTO_RANGE: u32 = 1;
pub const KERNEL_REPLAY: u32 = 2;

functions!(RangeProfiler {
    enable = c"cuptiRangeProfilerEnable"(*mut Params<Enable>),
    disable = c"cuptiRangeProfilerDisable"(*mut Params<Handle>),
    get_data_size = c"cuptiRangeProfilerGetCounterDataSize"(*mut Params<DataSize>),
    initialize_data = c"cuptiRangeProfilerCounterDataImageInitialize"(*mut Params<Buffer>),
    set_config = c"cuptiRangeProfilerSetConfig"(*mut Params<SetConfig>),
    start = c"cuptiRangeProfilerStart"(*mut Params<Handle>),
    stop = c"cuptiRangeProfilerStop"(*mut Params<Stop>),
    decode = c"cuptiRangeProfilerDecodeData"(*mut Params<Decode>),
    get_data_info = c"cuptiRangeProfilerGetCounterDataInfo"(*mut Params<DataInfo>),
});

#[repr(C)]
pub struct Enable {
    pub context: Handle,
    pub object: Handle,
}

#[repr(C)]
pub struct DataSize {
    pub names: Names,
    pub ranges: usize,
    pub nodes: u32,
    pub size: usize,
}

#[repr(C, packed)]
pub struct SetConfig {
    pub object: Handle,
    pub config_size: usize,
    pub config: *const u8,
    pub data_size: usize,
    pub data: *mut u8,
    pub range: u32,
    pub replay: u32,
    pub ranges_per_pass: usize,
    pub levels: u16,
    pub least_level: u16,
    pub padding: u32,
    pub pass: usize,
    pub target_level: u16,
}

#[repr(C, packed)]
pub struct Stop {
    pub object: Handle,
    pub pass: usize,
    pub target_level: usize,
    pub has_all_passes: u8,
}

#[repr(C)]
pub struct Decode {
    pub object: Handle,
    pub dropped: usize,
}

#[repr(C)]
pub struct DataInfo {
    pub data: *const u8,
    pub size: usize,
    pub ranges: usize,
}
