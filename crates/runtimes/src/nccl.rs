//! The collectives of NCCL, and of RCCL, which has the same functions.

use std::ffi::{CStr, c_int};
use std::hash::BuildHasher;

use lanescope_library::Library;
use lanescope_model::wire;
use lanescope_session::{Thread, Topics};
use rustc_hash::FxBuildHasher;

use crate::interpose::{self, Frame, Sites, WORDS, c_name, entrance, export};
use crate::{emit, is_on};

const INTERNAL_ERROR: i32 = 3;
const IN_PROGRESS: i32 = 7;
/// By number: PyTorch's name for it, and its size.
const TYPES: [(&CStr, u32); 12] = [
    (c"Char", 1),
    (c"Byte", 1),
    (c"Int", 4),
    (c"UInt32", 4),
    (c"Long", 8),
    (c"UInt64", 8),
    (c"Half", 2),
    (c"Float", 4),
    (c"Double", 8),
    (c"BFloat16", 2),
    (c"Float8_e4m3fn", 1),
    (c"Float8_e5m2", 1),
];

/// Some functions take one by value, on the stack.
#[repr(C)]
#[derive(Clone, Copy, Hash)]
struct UniqueId([usize; 16]);

/// How many times its count a buffer holds.
#[derive(Clone, Copy)]
enum Times {
    Never,
    Once,
    Ranks,
}

#[derive(Clone, Copy)]
enum Deed {
    /// The places of its count, which the type follows, and of its communicator; its input and its output.
    Exchange(usize, usize, Times, Times),
    Init,
    InitScalable,
    InitAll,
    Split,
}

struct Function {
    symbol: &'static CStr,
    words: usize,
    deed: Deed,
}

macro_rules! functions {
    ($($name:ident($words:expr) => $deed:expr;)*) => {$(
        export!(stringify!($name), entrance, Function = {
            #[allow(unused_imports)]
            use {Deed::*, Times::*};
            Function { symbol: c_name(concat!(stringify!($name), "\0")), words: $words, deed: $deed }
        });
    )*};
}

entrance!(entrance => handle);
functions! {
    ncclAllReduce(7) => Exchange(2, 5, Once, Once);
    ncclBroadcast(7) => Exchange(2, 5, Once, Once);
    ncclReduce(8) => Exchange(2, 6, Once, Once);
    ncclAllGather(6) => Exchange(2, 4, Once, Ranks);
    ncclReduceScatter(7) => Exchange(2, 5, Ranks, Once);
    ncclBcast(6) => Exchange(1, 4, Once, Once);
    ncclSend(6) => Exchange(1, 4, Once, Never);
    ncclRecv(6) => Exchange(1, 4, Never, Once);
    ncclCommInitRank(3) => Init;
    ncclCommInitRankConfig(4) => Init;
    ncclCommInitRankScalable(6) => InitScalable;
    ncclCommInitAll(3) => InitAll;
    ncclCommSplit(5) => Split;
}

type Query = unsafe extern "C" fn(usize, &mut c_int) -> i32;

struct Site {
    target: usize,
    /// For a communicator's number of ranks, and for its device.
    queries: Option<[Query; 2]>,
}

impl Site {
    fn learn(symbol: &CStr, caller: usize) -> Option<Self> {
        let target = interpose::definition(symbol, caller)?;
        let query = |name| {
            let address = Library::holding(target)?.symbol(name).ok()?;
            // SAFETY: NCCL's header gives both this signature.
            Some(unsafe { std::mem::transmute::<std::ptr::NonNull<_>, Query>(address) })
        };
        Some(Self {
            target,
            queries: query(c"ncclCommCount").zip(query(c"ncclCommCuDevice")).map(Into::into),
        })
    }
}

lanescope_session::signal_safe_local!(fn is_inside() -> *mut bool = "lanescope_is_in_nccl");

unsafe extern "C-unwind" fn handle(function: &'static Function, frame: *mut Frame) -> i32 {
    static SITES: Sites<Option<Site>> = Sites::new();
    // SAFETY: the entrance made the frame, for a call of this function, and the flag is this thread's own. Once the
    // call has succeeded, its pointers are known to be good.
    unsafe {
        let (caller, arguments) = ((*frame).caller, interpose::arguments(frame, function.words));
        let words = arguments.each_ref().map(std::cell::Cell::get);
        let Some(site) = SITES.get(function, caller, || Site::learn(function.symbol, caller)) else {
            return INTERNAL_ERROR;
        };
        let id = match function.deed {
            Deed::Init => Some(interpose::on_stack(frame).cast::<UniqueId>().read()),
            _ => None,
        };
        type Init = unsafe extern "C-unwind" fn(usize, usize, UniqueId, usize, usize) -> i32;
        let proceed = || match id {
            Some(id) => {
                std::mem::transmute::<usize, Init>(site.target)(words[0], words[1], id, words[2], words[3])
            }
            None => interpose::call(site.target, arguments, function.words),
        };
        if !is_on() || is_inside().replace(true) {
            return proceed();
        }
        let is_announced = announce(function, site, &words).is_some();
        let status = proceed();
        let has_failed = ![0, IN_PROGRESS].contains(&status);
        if is_announced {
            emit(wire::CollectiveReturned { has_failed });
        } else if !has_failed {
            note_communicators(function.deed, &words, id);
        }
        is_inside().write(false);
        status
    }
}

/// It comes first, as the call may launch the kernel.
unsafe fn announce(function: &Function, site: &Site, words: &[usize; WORDS]) -> Option<()> {
    let Deed::Exchange(count, communicator, input, output) = function.deed else { return None };
    let communicator = Some(words[communicator]).filter(|&handle| handle != 0)?;
    let [ranks, device] = site.queries?.map(|query| {
        let mut answer = 0;
        // SAFETY: it is the program's communicator, which these check as the call itself will.
        (unsafe { query(communicator, &mut answer) } == 0).then_some(answer as u32)
    });
    let (ranks, device) = ranks.zip(device)?;
    let (element_type, element_bytes) =
        TYPES.get(words[count + 1] as u32 as usize).copied().unwrap_or((c"", 0));
    let [input_elements, output_elements] = [input, output].map(|times| match times {
        Times::Never => 0,
        Times::Once => words[count] as u64,
        Times::Ranks => (words[count] as u64).saturating_mul(ranks.into()),
    });
    let receiver = matches!(output, Times::Never).then_some((words[count + 2] as u32).into());
    Thread::annotate(|thread| {
        let (texts, communicator) =
            ((thread.intern(function.symbol), thread.intern(element_type)), communicator as u64);
        let collective = wire::Collective {
            texts,
            communicator,
            device,
            ranks,
            receiver,
            input_elements,
            output_elements,
            element_bytes,
        };
        thread.emit(Topics::RUNTIMES, collective);
    })
}

/// # Safety
/// These are the arguments of a call that has succeeded.
unsafe fn note_communicators(deed: Deed, words: &[usize; WORDS], id: Option<UniqueId>) {
    // SAFETY: the call has written a handle there.
    let handle = |place: usize, index| unsafe { (words[place] as *const u64).add(index).read() };
    let note =
        |handle, parent, key, rank| emit(wire::GpuCommunicator { unused: 0, handle, parent, key, rank });
    let rank = Some((words[2] as u32).into());
    match deed {
        Deed::Exchange(..) => {}
        Deed::Init => note(handle(0, 0), 0, FxBuildHasher.hash_one(id), rank),
        Deed::InitScalable => {
            // SAFETY: the call has read at least one id there.
            let id = unsafe { (words[4] as *const UniqueId).read_unaligned() };
            note(handle(0, 0), 0, FxBuildHasher.hash_one(Some(id)), rank)
        }
        Deed::InitAll => (0..words[1] as u32 as usize).for_each(|index| {
            note(handle(0, index), 0, FxBuildHasher.hash_one((std::process::id(), handle(0, 0))), None)
        }),
        Deed::Split => note(handle(3, 0), words[0] as u64, (words[1] as u32).into(), None),
    }
}
