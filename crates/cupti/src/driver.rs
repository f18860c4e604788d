//! The few questions that we ask the driver itself.

use std::ffi::{c_char, c_int};
use std::path::Path;

use crate::Library;
use crate::Status;
use crate::callback::Handle;
use lanescope_library::{functions, text};

const LIBRARY: &str = "libcuda.so.1";

functions!(Driver {
    init = c"cuInit"(u32),
    get_version = c"cuDriverGetVersion"(*mut c_int),
    get_count = c"cuDeviceGetCount"(*mut c_int),
    get_name = c"cuDeviceGetName"(*mut c_char, c_int, c_int),
    get_uuid = c"cuDeviceGetUuid_v2"(*mut [u8; 16], c_int),
    get_attribute = c"cuDeviceGetAttribute"(*mut c_int, c_int, c_int),
    get_memory = c"cuDeviceTotalMem_v2"(*mut usize, c_int),
});

functions!(Primary {
    get_state = c"cuDevicePrimaryCtxGetState"(c_int, *mut u32, *mut c_int),
});

functions!(Waiting {
    get_context = c"cuCtxGetCurrent"(*mut Handle),
    push_context = c"cuCtxPushCurrent_v2"(Handle),
    pop_context = c"cuCtxPopCurrent_v2"(*mut Handle),
    synchronize_context = c"cuCtxSynchronize"(),
    synchronize_stream = c"cuStreamSynchronize"(Handle),
    exchange_capture_mode = c"cuThreadExchangeStreamCaptureMode"(*mut c_int),
});

functions!(Functions {
    of_function = c"cuFuncGetAttribute"(*mut c_int, c_int, Handle),
    of_kernel = c"cuKernelGetAttribute"(*mut c_int, c_int, Handle, c_int),
});

impl Functions {
    pub const SHARED_SIZE_BYTES: c_int = 1;
    pub const NUM_REGS: c_int = 4;

    pub fn open() -> Result<Self, String> {
        Self::bind(&Library::open(Path::new(LIBRARY))?)
    }

    /// # Safety
    /// `function` is what a launch was given, which may be either kind of handle.
    pub unsafe fn attribute(&self, which: c_int, function: Handle, device: u32) -> Option<u64> {
        let mut value = 0;
        // SAFETY: as the caller promises. The driver tells the two kinds apart, as it must at a launch.
        let is_known = unsafe {
            (self.of_function)(&mut value, which, function).is_ok()
                || (self.of_kernel)(&mut value, which, function, device as c_int).is_ok()
        };
        is_known.then_some(value as u64)
    }
}

impl Waiting {
    pub const CAPTURE_MODE_RELAXED: c_int = 2;
    /// The handle of the calling thread's own stream.
    pub const STREAM_PER_THREAD: Handle = std::ptr::without_provenance_mut(2);

    pub fn open() -> Result<Self, String> {
        Self::bind(&Library::open(Path::new(LIBRARY))?)
    }

    /// Waits for all of the context's work, and then does `work` with it current. That breaks a capture in it.
    ///
    /// # Safety
    /// `context` is alive.
    pub unsafe fn for_context(&self, context: Handle, work: impl FnOnce()) {
        let mut current = std::ptr::null_mut();
        // SAFETY: as the caller promises, and the pointer is valid.
        unsafe {
            let is_current = (self.get_context)(&mut current).is_ok() && current == context;
            let is_pushed = !is_current && (self.push_context)(context).is_ok();
            self.relaxed(|| {
                let _ = (is_current || is_pushed).then(|| (self.synchronize_context)());
                work()
            });
            let _ = is_pushed.then(|| (self.pop_context)(&mut current));
        }
    }

    /// # Safety
    /// `stream` is alive.
    pub unsafe fn for_stream(&self, stream: Handle, work: impl FnOnce()) {
        self.relaxed(|| {
            // SAFETY: as the caller promises.
            let _ = unsafe { (self.synchronize_stream)(stream) };
            work()
        });
    }

    /// In the default mode, waiting and copying would break another stream's capture.
    pub fn relaxed(&self, work: impl FnOnce()) {
        let mut mode = Self::CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is valid.
        let mut exchange = || unsafe { (self.exchange_capture_mode)(&mut mode) }.is_ok();
        let is_relaxed = exchange();
        work();
        is_relaxed.then(exchange);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub ordinal: u32,
    pub name: String,
    /// As `nvidia-smi` writes it; empty if unknown.
    pub uuid: String,
    pub architecture: String,
    pub processors: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub clock_khz: Option<u64>,
}

impl Driver {
    pub const CLOCK_RATE: c_int = 13;
    pub const MULTIPROCESSOR_COUNT: c_int = 16;
    pub const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
    pub const COMPUTE_CAPABILITY_MINOR: c_int = 76;

    pub fn open() -> Result<Self, String> {
        Self::bind(&Library::open(Path::new(LIBRARY))?)
    }

    /// The newest CUDA that the driver runs, as major and minor.
    pub fn cuda_version(&self) -> Option<(u32, u32)> {
        let mut version = 0;
        // SAFETY: the pointer is valid.
        unsafe { (self.get_version)(&mut version) }
            .is_ok()
            .then_some((version as u32 / 1000, version as u32 % 1000 / 10))
    }

    /// The GPUs whose primary contexts exist, which are those that the CUDA runtime has used. It starts nothing.
    pub fn devices_in_use(&self) -> Vec<u32> {
        let Ok(primary) = Library::open(Path::new(LIBRARY)).and_then(|library| Primary::bind(&library))
        else {
            return Vec::new();
        };
        let is_active = |&device: &u32| {
            let mut is_active = 0;
            // SAFETY: the pointers are valid.
            unsafe { (primary.get_state)(device as c_int, &mut 0, &mut is_active) }.is_ok() && is_active != 0
        };
        (0..self.device_count().unwrap_or(0)).filter(is_active).collect()
    }

    /// Those that the process can see. It fails, with the driver's status, before the driver has started.
    pub fn device_count(&self) -> Result<u32, u32> {
        let mut count = 0;
        // SAFETY: the pointer is valid.
        let status = unsafe { (self.get_count)(&mut count) };
        if status.is_ok() { Ok(count as u32) } else { Err(status.0) }
    }

    /// Starts the driver, which is not for a profiled process to do. The error is the driver's status.
    pub fn list_devices(&self) -> Result<Vec<Device>, u32> {
        // SAFETY: the flags must be 0.
        let status = unsafe { (self.init)(0) };
        let count = if status.is_ok() { self.device_count() } else { Err(status.0) }?;
        Ok((0..count).map(|ordinal| self.describe(ordinal)).collect())
    }

    pub fn describe(&self, ordinal: u32) -> Device {
        let device = ordinal as c_int;
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer is valid.
            unsafe { (self.get_attribute)(&mut value, which, device) }.is_ok().then_some(value as u64)
        };
        let (mut name, mut uuid, mut memory) = ([0; 256], [0; 16], 0);
        // SAFETY: each pointer is valid for what its call writes, and the name's last byte stays zero.
        let (name, has_uuid, has_memory) = unsafe {
            let _ = (self.get_name)(name.as_mut_ptr(), 255, device);
            (
                text(name.as_ptr()),
                (self.get_uuid)(&mut uuid, device).is_ok(),
                (self.get_memory)(&mut memory, device).is_ok(),
            )
        };
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let groups = ["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        let capability =
            attribute(Self::COMPUTE_CAPABILITY_MAJOR).zip(attribute(Self::COMPUTE_CAPABILITY_MINOR));
        Device {
            ordinal,
            name,
            uuid: if has_uuid { groups.join("-") } else { String::new() },
            architecture: capability.map(|(major, minor)| format!("sm_{major}{minor}")).unwrap_or_default(),
            processors: attribute(Self::MULTIPROCESSOR_COUNT),
            memory_bytes: has_memory.then_some(memory as u64),
            clock_khz: attribute(Self::CLOCK_RATE),
        }
    }
}
