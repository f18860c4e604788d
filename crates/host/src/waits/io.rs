//! Calls on files, pipes and sockets, and those that poll them.
//!
//! Only a slow one is a wait, and that is known only afterwards. So a call is timed, and written if it was
//! slow. But one on a pipe or a socket may never return, and is written as it begins until it has proved quick.

use std::cell::Cell;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use lanescope_channel::sys;
use lanescope_model::rows::WaitKind;
use lanescope_model::wire;
use lanescope_session::{Thread, now};
use lanescope_stacks::{Checked, Memory};

use super::pipes::{self, Descriptor};
use crate::local::local;
use crate::{Call, experiment};

/// A tick is at most a nanosecond. The reader, which knows how long, drops what was not slow after all.
const SLOW_TICKS: u64 = WaitKind::SLOW_CALL_NS as u64;
/// Quick calls in a row, after which a site is trusted.
const TRUSTED: u16 = 3;
const IS_PIPE: u16 = 4;

/// For the thread's recent pairs of a descriptor and a depth of stack: a hash, above whether it is a pipe or a socket
/// and the count of quick calls.
pub(super) struct Sites([Cell<u16>; 16]);

#[derive(Clone, Copy)]
enum Subject {
    /// `writes` is known where the call returns a count of bytes.
    Descriptor {
        fd: i32,
        writes: Option<bool>,
    },
    Path(usize),
}

/// The first argument is a descriptor, and the result a count of bytes.
#[inline(always)]
pub fn transfer<const WRITES: bool>(call: Call) -> usize {
    on_descriptor(call, Some(WRITES))
}

/// The first argument is a descriptor.
pub fn operate(call: Call) -> usize {
    on_descriptor(call, None)
}

/// The argument at `AT` is a path.
pub fn open<const AT: usize>(call: Call) -> usize {
    time(call, Subject::Path(call.arguments[AT]), None).0
}

pub fn poll(call: Call) -> usize {
    if call.int(2) == 0 { call.proceed() } else { poll_with(call, pipes::ready_in_list) }
}

pub fn ppoll(call: Call) -> usize {
    if is_zero(call.arguments[2]) { call.proceed() } else { poll_with(call, pipes::ready_in_list) }
}

pub fn select(call: Call) -> usize {
    if is_zero(call.arguments[4]) { call.proceed() } else { poll_with(call, pipes::ready_in_set) }
}

pub fn epoll(call: Call) -> usize {
    if call.int(3) == 0 { call.proceed() } else { epoll_for_long(call) }
}

pub fn epoll_for_long(call: Call) -> usize {
    poll_with(call, pipes::ready_in_events)
}

/// `timeout` points to two words, or is null.
fn is_zero(timeout: usize) -> bool {
    // SAFETY: it is null or valid, as libc reads it too.
    unsafe { (timeout as *const [u64; 2]).as_ref() == Some(&[0, 0]) }
}

/// `ready` is called only once the call has found something ready.
fn poll_with(call: Call, ready: unsafe fn(&Call) -> Option<(i32, bool)>) -> usize {
    experiment::before_waking();
    let id = super::begin(&call, WaitKind::Poll, None, None);
    if id.is_none() && !experiment::is_on() {
        return call.proceed();
    }
    let (since, result) = (now(), call.proceed());
    let is_of_note = result as i32 > 0 && now().wrapping_sub(since) >= SLOW_TICKS;
    // SAFETY: each wrapper passes the function for its own call, which has just succeeded.
    let ready = is_of_note.then(|| unsafe { ready(&call) }).flatten();
    let pipe = ready.map(|(fd, writes)| Descriptor::of(fd).end(writes)).unwrap_or_default();
    (pipe != Default::default()).then(experiment::woken);
    id.inspect(|&id| super::end(|_| wire::WaitEnd { id, pipe, ..Default::default() }));
    result
}

#[inline(always)]
fn on_descriptor(call: Call, writes: Option<bool>) -> usize {
    if !Thread::is_known() {
        return call.proceed();
    }
    let (fd, sites) = (call.int(0), &local().habits.sites.0);
    let hash = (&raw const call as usize ^ (fd as usize) << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (site, tag) = (&sites[hash >> 60], (hash >> 44) as u16 & !(IS_PIPE | TRUSTED));
    let known = if site.get() & !(IS_PIPE | TRUSTED) == tag { site.get() } else { 0 };
    let (mut quick_calls, mut is_pipe, mut announced) = (known & TRUSTED, known & IS_PIPE, None);
    let descriptor = (quick_calls < TRUSTED).then(|| Descriptor::of(fd));
    if let Some(descriptor) = descriptor {
        is_pipe = if descriptor.is_pipe() { IS_PIPE } else { 0 };
    }
    if let Some(writes) = writes.filter(|_| is_pipe != 0) {
        experiment::before_waking();
        pipes::note_use(fd, writes, descriptor);
    }
    match descriptor.map(|descriptor| descriptor.kind) {
        Some(WaitKind::File) => quick_calls = TRUSTED,
        Some(kind) => announced = super::begin(&call, kind, Some(fd as usize), None),
        None => {}
    }
    let (result, was_slow) = time(call, Subject::Descriptor { fd, writes }, announced);
    (was_slow && is_pipe != 0).then(experiment::woken);
    site.set(tag | is_pipe | if was_slow { 0 } else { TRUSTED.min(quick_calls + 1) });
    result
}

#[inline(always)]
fn time(call: Call, subject: Subject, announced: Option<u32>) -> (usize, bool) {
    let since = now();
    let result = call.proceed();
    let was_slow = now().wrapping_sub(since) >= SLOW_TICKS;
    if was_slow {
        record_slow(&call, subject, announced, since, result);
    } else if let Some(id) = announced {
        super::end(|_| wire::WaitEnd { id, ..Default::default() });
    }
    (result, was_slow)
}

#[inline(never)]
fn record_slow(call: &Call, subject: Subject, announced: Option<u32>, since: u64, result: usize) {
    let (kind, object, bytes, pipe) = match subject {
        Subject::Descriptor { fd, writes } => {
            let (descriptor, writes) = (Descriptor::of(fd), writes.filter(|_| result as isize >= 0));
            // What ends a stream is its closing, and not the last write.
            let pipe = writes.filter(|_| result > 0).map(|writes| descriptor.end(writes));
            (descriptor.kind, Some(fd as usize), writes.map(|_| result as u64), pipe.unwrap_or_default())
        }
        Subject::Path(_) => (WaitKind::File, None, None, Default::default()),
    };
    let Some(id) = announced.or_else(|| super::begin(call, kind, object, Some(since))) else { return };
    let describe = |thread: &mut Thread| {
        let path = match subject {
            Subject::Descriptor { fd, .. } => {
                peer_of(fd).filter(|_| kind == WaitKind::Socket).or_else(|| path_of(fd))
            }
            Subject::Path(text) => {
                Checked::default().c_string(text).map(|text| String::from_utf8_lossy(text).into())
            }
        };
        wire::WaitEnd {
            id,
            was_released: false,
            path: thread.intern_str(&path.unwrap_or_default()),
            bytes,
            pipe,
        }
    };
    super::end(|thread| thread.with_room(describe));
}

fn path_of(fd: i32) -> Option<String> {
    Some(std::fs::read_link(format!("/proc/thread-self/fd/{fd}")).ok()?.to_string_lossy().into())
}

fn peer_of(fd: i32) -> Option<String> {
    let (mut address, mut length) = ([0u8; 128], 128u32);
    let arguments = [fd as usize, address.as_mut_ptr() as usize, &raw mut length as usize];
    // SAFETY: the buffer has that length.
    sys::checked(unsafe { sys::call(libc::SYS_getpeername, arguments) })?;
    let port = u16::from_be_bytes([address[2], address[3]]);
    match u16::from_ne_bytes([address[0], address[1]]).into() {
        libc::AF_INET => {
            Some(SocketAddr::from((Ipv4Addr::from(*address[4..].first_chunk()?), port)).to_string())
        }
        libc::AF_INET6 => {
            Some(SocketAddr::from((Ipv6Addr::from(*address[8..].first_chunk::<16>()?), port)).to_string())
        }
        libc::AF_UNIX => {
            let path = address[2..].split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
            Some(String::from_utf8_lossy(path).into())
        }
        _ => None,
    }
}
