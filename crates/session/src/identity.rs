//! Who this process is, and where its ids come from.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use lanescope_channel::{Channel, procfs, sys};
use lanescope_model::launcher::Place;

const BLOCK_BITS: u32 = 16;

static RECORDER: OnceLock<Arc<Channel>> = OnceLock::new();
static LOCAL_BLOCKS: AtomicU64 = AtomicU64::new(0);

/// Makes ids unique across all the processes that write to `channel`.
pub(crate) fn take_ids_from(channel: &Arc<Channel>) {
    RECORDER.get_or_init(|| channel.clone());
}

pub(crate) fn recorder() -> Option<&'static Channel> {
    RECORDER.get().map(|channel| &**channel)
}

/// A thread's supply of ids. It touches a shared counter once in 65,536.
#[derive(Default)]
pub(crate) struct IdBlock {
    next: u64,
}

impl IdBlock {
    #[inline(always)]
    pub(crate) fn next(&mut self) -> u64 {
        let id = self.peek().unwrap_or_else(|| new_block() << BLOCK_BITS);
        self.take(id);
        id
    }

    /// The next id, unless that needs a new block.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<u64> {
        (!self.next.is_multiple_of(1 << BLOCK_BITS)).then_some(self.next)
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, id: u64) {
        self.next = id + 1;
    }
}

#[cold]
fn new_block() -> u64 {
    RECORDER.get().map_or_else(|| LOCAL_BLOCKS.fetch_add(1, Relaxed) + 1, |channel| channel.new_id_block())
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Identity {
    pub(crate) pid: u32,
    pub(crate) parent_pid: u32,
    pub(crate) pid_namespace: u64,
}

impl Identity {
    pub(crate) fn read() -> Self {
        // A forked child finds its parent here. The kernel may have given it another by now.
        static LAST_PID: AtomicU32 = AtomicU32::new(0);
        let pid = std::process::id();
        let parent_pid = match LAST_PID.swap(pid, Relaxed) {
            0 => std::os::unix::process::parent_id(),
            parent => parent,
        };
        Self { pid, parent_pid, pid_namespace: procfs::pid_namespace() }
    }
}

/// The command line and the rank. They are read once, so that a forked child need not take the lock
/// on the environment.
pub(crate) fn program() -> &'static (CString, Option<Place>) {
    static PROGRAM: OnceLock<(CString, Option<Place>)> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let mut command = std::fs::read("/proc/self/cmdline").unwrap_or_default();
        command.pop();
        command.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
        let place = Place::from_variables(|name| std::env::var(name).ok());
        (CString::new(command).unwrap_or_default(), place)
    })
}

crate::signal_safe_local!(fn bequest() -> *mut [u64; 2] = "lanescope_former_key");

/// A thread can record again after its state is freed, as the last one does when it runs the exit handlers.
pub(crate) fn bequeath_key(incarnation: u64, key: u64) {
    // SAFETY: it is this thread's own, and is used only inside the profiler, which a signal does not enter again.
    unsafe { *bequest() = [incarnation, key] };
}

pub(crate) fn former_key(incarnation: u64) -> Option<u64> {
    // SAFETY: as in `bequeath_key`.
    let [made_in, key] = unsafe { *bequest() };
    (key != 0 && made_in == incarnation).then_some(key)
}

/// The calling thread's id and name.
pub(crate) fn thread() -> (u32, [u8; 16]) {
    (sys::thread_id(), sys::thread_name())
}
