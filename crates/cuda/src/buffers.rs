//! The buffers that we lend to CUPTI. Its two callbacks run on the program's threads and under its own
//! locks, so they only leave a note for our thread.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lanescope_cupti::callback::Handle;

/// Smaller buffers cost each launch more; larger ones, with one a thread, cost memory.
const BYTES: usize = 1 << 20;
const MAX_SPARE: usize = 16;

/// Zeroed memory, mapped for itself so that only the pages in use are resident.
pub(crate) struct Buffer(NonNull<AtomicU64>);

// SAFETY: it owns its mapping.
unsafe impl Send for Buffer {}

impl Buffer {
    fn map() -> Option<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: it asks for new memory anywhere.
        let address = unsafe { libc::mmap(null_mut(), BYTES, access, flags, -1, 0) };
        NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED).map(Self)
    }

    pub(crate) fn address(&self) -> usize {
        self.0.as_ptr() as usize
    }

    /// Atomics, because CUPTI may be writing.
    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is this long, and lasts as long as `self`.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), BYTES / 8) }
    }

    /// For a buffer that CUPTI has given back.
    pub(crate) fn recycle(self, used_bytes: usize) {
        if exchange().spare.len() < MAX_SPARE {
            // SAFETY: CUPTI is done with it, and the length is within the mapping.
            unsafe { self.0.cast::<u8>().write_bytes(0, used_bytes.min(BYTES)) };
            exchange().spare.push(self);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to the mapping: a buffer that CUPTI holds is never dropped.
        unsafe { libc::munmap(self.0.as_ptr().cast(), BYTES) };
    }
}

pub(crate) enum Note {
    Lent { buffer: Buffer, at: u64 },
    Returned { address: usize, valid_bytes: usize },
}

struct Exchange {
    spare: Vec<Buffer>,
    notes: Vec<Note>,
    reader: Option<std::thread::Thread>,
}

fn exchange() -> MutexGuard<'static, Exchange> {
    static EXCHANGE: Mutex<Exchange> =
        Mutex::new(Exchange { spare: Vec::new(), notes: Vec::new(), reader: None });
    EXCHANGE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The thread to wake when a buffer comes back.
pub(crate) fn set_reader(reader: std::thread::Thread) {
    exchange().reader = Some(reader);
}

/// With nobody to read them, buffers would only pile up.
pub(crate) fn stop_lending() {
    exchange().reader = None;
}

pub(crate) fn take_notes() -> Vec<Note> {
    std::mem::take(&mut exchange().notes)
}

pub(crate) extern "C" fn on_request(address: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let spare = {
        let mut exchange = exchange();
        exchange.reader.is_some().then(|| exchange.spare.pop())
    };
    // With no buffer CUPTI drops records, and counts them.
    let buffer = spare.and_then(|spare| spare.or_else(Buffer::map));
    // SAFETY: CUPTI passes three valid pointers.
    unsafe {
        (*address, *size) =
            buffer.as_ref().map_or((null_mut(), 0), |buffer| (buffer.0.as_ptr().cast(), BYTES));
        *max_records = 0;
    }
    exchange().notes.extend(buffer.map(|buffer| Note::Lent { buffer, at: lanescope_session::now() }));
}

pub(crate) extern "C" fn on_completion(_: Handle, _: u32, address: *mut u8, _: usize, valid_bytes: usize) {
    let mut exchange = exchange();
    exchange.notes.push(Note::Returned { address: address as usize, valid_bytes: valid_bytes.min(BYTES) });
    let reader = exchange.reader.clone();
    drop(exchange);
    reader.into_iter().for_each(|reader| reader.unpark());
}
