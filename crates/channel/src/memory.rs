//! The memory behind a channel: a mapping, or loom's atomics under the model checker.

#[cfg(not(loom))]
pub use mapped::Address;
#[cfg(not(loom))]
pub(crate) use mapped::{Memory, Word};
#[cfg(loom)]
pub(crate) use modelled::{Memory, Word};

#[cfg(not(loom))]
mod mapped {
    use std::ffi::CString;
    use std::fs::{self, File};
    use std::io::{Error, ErrorKind, Result};
    use std::ops::Range;
    use std::os::fd::AsRawFd;
    pub(crate) use std::sync::atomic::AtomicU64 as Word;

    use memmap2::{MmapMut, MmapRaw};

    use crate::{Channel, Config, clock, procfs};

    pub(crate) struct Memory {
        map: MmapRaw,
        /// Kept open by the creator, since others attach through its descriptor.
        file: Option<File>,
    }

    impl Memory {
        #[inline]
        pub(crate) fn words(&self) -> &[Word] {
            // SAFETY: the mapping is page-aligned and lives as long as `self`. Every bit pattern is a
            // valid word, and atomics allow other processes to write to it meanwhile.
            unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
        }
    }

    /// Text that lets a process attach with no inherited descriptor: `PATH:NAME`.
    pub type Address = String;

    fn size_in_bytes(config: &Config) -> Result<usize> {
        config.total_words().map(|words| words * 8).ok_or_else(|| ErrorKind::InvalidInput.into())
    }

    impl Channel {
        /// A channel for the threads of this process alone.
        pub fn private(config: Config) -> Result<Self> {
            let map = MmapMut::map_anon(size_in_bytes(&config)?)?.into();
            Ok(Self::format(Memory { map, file: None }, config))
        }

        /// A channel that other processes can attach to. It is a memory file, which takes nothing from
        /// `/dev/shm`. Follow it with [`Self::reserve`].
        pub fn shared(config: Config) -> Result<(Self, Address)> {
            let bytes = size_in_bytes(&config)?;
            let name = format!("lanescope-{:x}", clock::realtime_ns());
            let (file, path) = procfs::memory_file(&CString::new(name.as_str())?)?;
            file.set_len(bytes as u64)?;
            let address = format!("{}:{name}", path.display());
            let map = MmapRaw::map_raw(&file)?;
            Ok((Self::format(Memory { map, file: Some(file) }, config), address))
        }

        /// Backs a span of a shared channel's bytes with pages, so that no writer faults for want of one.
        /// It takes about a millisecond a MiB. Returns whether there are bytes after the span.
        pub fn reserve(&self, span: Range<usize>) -> Result<bool> {
            let Memory { map, file: Some(file) } = &self.memory else { return Ok(false) };
            let length = span.end.min(map.len()).saturating_sub(span.start);
            // SAFETY: the descriptor is open.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), span.start as i64, length as i64) } {
                0 => {}
                code => return Err(Error::from_raw_os_error(code)),
            }
            // This clears the pages too, which the first writer would otherwise do. Old kernels refuse.
            let _ = map.advise_range(memmap2::Advice::PopulateWrite, span.start, length);
            Ok(span.end < map.len())
        }

        /// Attaches to a shared channel, and keeps no descriptor open.
        pub fn attach(address: &str) -> Result<Self> {
            let (path, name) = address.split_once(':').ok_or(ErrorKind::InvalidInput)?;
            // The creator may be gone and its pid in use again: open nothing but the channel.
            if fs::read_link(path)?.as_os_str() != format!("/memfd:{name} (deleted)").as_str() {
                return Err(ErrorKind::NotFound.into());
            }
            let map = MmapRaw::map_raw(&File::options().read(true).write(true).open(path)?)?;
            // A core dump of the program has no use for it.
            let _ = map.advise(memmap2::Advice::DontDump);
            Self::adopt(Memory { map, file: None }).ok_or_else(|| ErrorKind::InvalidData.into())
        }
    }
}

#[cfg(loom)]
mod modelled {
    pub(crate) use loom::sync::atomic::AtomicU64 as Word;

    use crate::{Channel, Config};

    pub(crate) struct Memory(Box<[Word]>);

    impl Memory {
        pub(crate) fn words(&self) -> &[Word] {
            &self.0
        }
    }

    impl Channel {
        pub fn private(config: Config) -> std::io::Result<Self> {
            let words = config.total_words().ok_or(std::io::ErrorKind::InvalidInput)?;
            Ok(Self::format(Memory((0..words).map(|_| Word::new(0)).collect()), config))
        }
    }
}
