//! Shared libraries that are opened and never closed, and the search for them.

mod search;

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

pub use search::{PREFIX_VARIABLE, children, is_named, own_prefix, python_sites};

pub struct Library(NonNull<c_void>);

impl Library {
    /// The error is the loader's message.
    pub fn open(path: &Path) -> Result<Self, String> {
        Self::with_flags(path, libc::RTLD_NOW)
    }

    /// Its symbols are then found by all that look for them.
    pub fn open_for_all(path: &Path) -> Result<Self, String> {
        Self::with_flags(path, libc::RTLD_LAZY | libc::RTLD_GLOBAL)
    }

    /// Only if the process has it already.
    pub fn loaded(path: &Path) -> Option<Self> {
        Self::with_flags(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    /// The library whose code or data holds `address`.
    pub fn holding(address: usize) -> Option<Self> {
        Self::loaded(&path_holding(address)?)
    }

    /// The program and the libraries that are open to all.
    pub fn global() -> Option<Self> {
        Self::loaded(Path::new(""))
    }

    /// Those of them that come after the one that this code is in.
    pub fn after_us() -> Option<Self> {
        NonNull::new(libc::RTLD_NEXT).map(Self)
    }

    fn with_flags(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path is a C string. The library's constructors are its vendor's to get right.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), flags) }).map(Self).ok_or_else(take_error)
    }

    /// Searches the library and what it depends on, but nothing preloaded.
    pub fn symbol(&self, name: &CStr) -> Result<NonNull<c_void>, String> {
        // SAFETY: the handle is open and the name is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) }).ok_or_else(take_error)
    }
}

/// Reading the error also clears it, so that the program does not find ours.
fn take_error() -> String {
    // SAFETY: `dlerror` gives null or a C string.
    unsafe { text(libc::dlerror()) }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const std::ffi::c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

pub fn path_holding(address: usize) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and on success its file name is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

pub fn loaded_paths() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `paths` is the vector below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                let name = OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes());
                (*paths.cast::<Vec<PathBuf>>()).push(name.into());
            }
        }
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `add` expects this vector.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// Declares a struct of function pointers that all return the `Status` that is in scope, and a function that fills it in.
#[macro_export]
macro_rules! functions {
    ($name:ident { $($field:ident = $symbol:literal ($($argument:ty),*),)* }) => {
        pub struct $name {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl $name {
            /// The error names the function that the library lacks.
            pub fn bind(library: &$crate::Library) -> Result<Self, String> {
                Ok(Self {$(
                    // SAFETY: the vendor's header gives the function this signature.
                    $field: unsafe {
                        std::mem::transmute::<std::ptr::NonNull<std::ffi::c_void>, unsafe extern "C" fn($($argument),*) -> Status>(
                            library.symbol($symbol)?,
                        )
                    },
                )*})
            }
        }
    };
}
