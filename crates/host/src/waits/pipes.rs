//! Says which pipe or socket a thread uses, so that a wait at its other end, in any process, has a waker.

use std::mem::MaybeUninit;

use lanescope_channel::sys;
use lanescope_model::rows::WaitKind;
use lanescope_model::wire::{self, PipeEnd};
use lanescope_session::{Thread, Topics, now};

use crate::Call;
use crate::local::local;

/// A use this soon after the last of its kind is left out. A wait that it ended is too short to have a row, or else
/// began before that last one.
const REPEAT_TICKS: u64 = WaitKind::SLOW_CALL_NS as u64;

/// The descriptor that was last read and the one that was last written, and when.
#[derive(Clone, Copy)]
pub(super) struct LastUse([(u32, u64); 2]);

#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    pub(super) kind: WaitKind,
    /// Of a pipe or a local socket, and otherwise 0.
    inode: u64,
}

impl Descriptor {
    /// Terminals and event counters block as pipes do. Inlined, its buffer would stay on the caller's stack, which
    /// may be a small one.
    #[inline(never)]
    pub(super) fn of(fd: i32) -> Self {
        // SAFETY: zeros are a valid `stat`, and the call writes one.
        let status = unsafe {
            let mut status = MaybeUninit::<libc::stat>::zeroed();
            sys::checked(sys::call(libc::SYS_fstat, [fd as usize, status.as_mut_ptr() as usize]))
                .map(|_| status.assume_init())
        };
        let (kind, inode) = match status.map(|status| (status.st_mode & libc::S_IFMT, status.st_ino)) {
            None | Some((libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR, _)) => (WaitKind::File, 0),
            Some((libc::S_IFSOCK, inode)) => (WaitKind::Socket, if is_local(fd) { inode } else { 0 }),
            Some((libc::S_IFIFO, inode)) => (WaitKind::Pipe, inode),
            Some(_) => (WaitKind::Pipe, 0),
        };
        Self { kind, inode }
    }

    pub(super) fn is_pipe(self) -> bool {
        self.inode != 0
    }

    pub(super) fn end(self, writes: bool) -> PipeEnd {
        if self.is_pipe() {
            PipeEnd::new(self.inode, self.kind == WaitKind::Socket, writes)
        } else {
            PipeEnd::default()
        }
    }
}

/// Only such sockets are made in pairs. Those of a network may have neighbouring inodes by chance.
fn is_local(fd: i32) -> bool {
    let (mut domain, mut length) = (0i32, 4u32);
    let [level, option] = [libc::SOL_SOCKET, libc::SO_DOMAIN].map(|number| number as usize);
    let arguments = [fd as usize, level, option, &raw mut domain as usize, &raw mut length as usize];
    // SAFETY: the value has that length.
    sys::checked(unsafe { sys::call(libc::SYS_getsockopt, arguments) }).is_some() && domain == libc::AF_UNIX
}

/// Call it before the transfer, so that it precedes the end of the other thread's wait.
#[inline(never)]
pub(super) fn note_use(fd: i32, writes: bool, known: Option<Descriptor>) {
    let (last, at) = (&local().habits.last_pipe, now());
    let mut uses = last.get();
    let (last_fd, last_at) = std::mem::replace(&mut uses.0[usize::from(writes)], (fd as u32, at));
    if last_fd == fd as u32 && at.wrapping_sub(last_at) < REPEAT_TICKS {
        return;
    }
    last.set(uses);
    Thread::if_known(|thread| {
        if thread.wants(Topics::WAITS) {
            let pipe = known.unwrap_or_else(|| Descriptor::of(fd)).end(writes);
            thread.emit(Topics::WAITS, wire::PipeUsed { unused: 0, pipe });
        }
    });
}

/// The first descriptor that `poll` found ready, and whether for writing.
///
/// # Safety
/// The call is a `poll` that has just succeeded.
pub(super) unsafe fn ready_in_list(call: &Call) -> Option<(i32, bool)> {
    let list = call.arguments[0] as *const libc::pollfd;
    // SAFETY: the kernel has just written that many.
    let mut entries =
        (0..call.arguments[1] as u32 as usize).map(|at| unsafe { list.add(at).read_unaligned() });
    let ready = entries.find(|entry| entry.revents & (libc::POLLIN | libc::POLLOUT) != 0)?;
    Some((ready.fd, ready.revents & libc::POLLIN == 0))
}

/// An event's data is the program's to choose. Python, libuv and libevent put the descriptor there; anything else
/// is unlikely to name a pipe whose other end was used just then.
///
/// # Safety
/// The call is an `epoll_wait` that has just given events.
pub(super) unsafe fn ready_in_events(call: &Call) -> Option<(i32, bool)> {
    // SAFETY: the kernel has just written it.
    let first = unsafe { (call.arguments[1] as *const libc::epoll_event).read_unaligned() };
    Some((first.u64 as i32, first.events & libc::EPOLLIN as u32 == 0)).filter(|&(fd, _)| fd >= 0)
}

/// The first descriptor that `select` found ready for reading.
///
/// # Safety
/// The call is a `select` that has just succeeded.
pub(super) unsafe fn ready_in_set(call: &Call) -> Option<(i32, bool)> {
    let set = Some(call.arguments[1] as *const u8).filter(|set| !set.is_null())?;
    // SAFETY: the set has a bit for each descriptor below the first argument, as the kernel has just written.
    let is_ready = |&fd: &i32| unsafe { *set.add(fd as usize / 8) } >> (fd % 8) & 1 == 1;
    Some(((0..call.int(0).min(libc::FD_SETSIZE as i32)).find(is_ready)?, false))
}
