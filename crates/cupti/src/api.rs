//! CUPTI's functions.

use std::ffi::{c_char, c_void};
use std::fmt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use crate::activity::{BufferCompleted, BufferRequested};
use crate::callback::{Callback, Handle};
use lanescope_library::{functions, path_holding, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub struct Status(pub u32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const OUT_OF_MEMORY: Self = Self(8);
    pub const NOT_INITIALIZED: Self = Self(15);
    pub const INSUFFICIENT_PRIVILEGES: Self = Self(35);
    pub const MULTIPLE_SUBSCRIBERS: Self = Self(39);

    pub fn is_ok(self) -> bool {
        self == Self::SUCCESS
    }
}

#[derive(Debug)]
pub struct Error {
    pub status: Status,
    message: String,
}

impl Error {
    pub(crate) fn check(
        name_of: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
        doing: &str,
        status: Status,
    ) -> Result<(), Self> {
        if status.is_ok() {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: it leaves `name` null or makes it a static C string.
        let name = unsafe {
            let _ = name_of(status, &mut name);
            text(name)
        };
        Err(Self { status, message: format!("{doing} gave {name} ({})", status.0) })
    }

    /// Of a call that needs the GPU's counters.
    pub fn with_remedy(&self) -> String {
        match self.status {
            Status::INSUFFICIENT_PRIVILEGES => {
                format!(
                    "{self}; run as root, or have the driver loaded with NVreg_RestrictProfilingToAdminUsers=0"
                )
            }
            _ => format!("{self}; another profiler or monitor, such as DCGM, may hold the GPU's counters"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

functions!(Cupti {
    get_version = c"cuptiGetVersion"(*mut u32),
    get_result_string = c"cuptiGetResultString"(Status, *mut *const c_char),
    subscribe = c"cuptiSubscribe"(*mut Handle, Callback, *mut c_void),
    enable_callback = c"cuptiEnableCallback"(u32, Handle, u32, u32),
    enable_domain = c"cuptiEnableDomain"(u32, Handle, u32),
    get_callback_name = c"cuptiGetCallbackName"(u32, u32, *mut *const c_char),
    get_device_id = c"cuptiGetDeviceId"(Handle, *mut u32),
    get_stream_id = c"cuptiGetStreamIdEx"(Handle, Handle, u8, *mut u32),
    get_graph_node_id = c"cuptiGetGraphNodeId"(Handle, *mut u64),
    set_attribute = c"cuptiActivitySetAttribute"(u32, *mut usize, *mut c_void),
    register_timestamp_callback = c"cuptiActivityRegisterTimestampCallback"(extern "C" fn() -> u64),
    register_buffer_callbacks = c"cuptiActivityRegisterCallbacks"(BufferRequested, BufferCompleted),
    enable_activity = c"cuptiActivityEnable"(u32),
    disable_activity = c"cuptiActivityDisable"(u32),
    flush_all = c"cuptiActivityFlushAll"(u32),
    set_flush_period = c"cuptiActivityFlushPeriod"(u32),
    get_next_record = c"cuptiActivityGetNextRecord"(*mut u8, usize, *mut *mut u8),
    get_dropped_records = c"cuptiActivityGetNumDroppedRecords"(Handle, u32, *mut usize),
});

impl Cupti {
    pub fn check(&self, doing: &str, status: Status) -> Result<(), Error> {
        Error::check(self.get_result_string, doing, status)
    }

    /// Starts or stops the records of one of the `activity::KIND_*`.
    pub fn collect(&self, kind: u32, is_wanted: bool) -> Result<(), Error> {
        let (name, call) = if is_wanted {
            ("cuptiActivityEnable", self.enable_activity)
        } else {
            ("cuptiActivityDisable", self.disable_activity)
        };
        // SAFETY: both take a plain number.
        self.check(name, unsafe { call(kind) })
    }

    /// 18 to 28 for CUDA 12.0 to 12.9, then 130001 and up. CUDA 13.5's does not say without a driver.
    pub fn version(&self) -> Option<u32> {
        let mut version = 0;
        // SAFETY: the pointer is valid.
        unsafe { (self.get_version)(&mut version) }.is_ok().then_some(version)
    }

    pub fn path(&self) -> PathBuf {
        path_holding(self.get_version as usize).unwrap_or_default()
    }

    pub fn callback_name(&self, domain: u32, id: u32) -> Option<String> {
        let mut name = null();
        // SAFETY: on success `name` is a static C string.
        unsafe { (self.get_callback_name)(domain, id, &mut name).is_ok().then(|| text(name)) }
    }

    /// Records carry no length, and their sizes change with the version. So lay out a buffer that has
    /// this kind wherever a record could begin, and see how far CUPTI steps.
    pub fn record_size(&self, kind: u32) -> Option<usize> {
        let mut buffer = [u64::from(kind); 256];
        let (base, bytes) = (buffer.as_mut_ptr().cast::<u8>(), size_of_val(&buffer));
        let mut record = null_mut();
        // SAFETY: CUPTI reads only within the buffer that it is given.
        let stepped = (0..2).all(|_| unsafe { (self.get_next_record)(base, bytes, &mut record) }.is_ok());
        let size = (record as usize).wrapping_sub(base as usize);
        (stepped && (8..bytes).contains(&size) && size.is_multiple_of(8)).then_some(size)
    }
}
