//! MPI, for Open MPI and for MPICH and its kin. The program writes only what a call's arguments say; the consumer
//! keeps the tables of communicators and requests.

mod abi;
mod functions;
mod narrowing;
mod trace;

use std::ffi::CString;

use abi::Mpi;
use functions::{Deed, Export, Form, Function, MAX_WORDS, Parameter};
use lanescope_model::rows::NoticeKind;
use lanescope_session::Thread;

use crate::interpose::{self, Frame, Sites, entrance};
use crate::is_on;

/// Both interfaces number it so.
const ERROR_OF_COUNT: i32 = 2;
const ERROR_OTHER: i32 = 15;

struct Site {
    target: usize,
    mpi: Option<Mpi>,
    /// The library lacks the form with large counts, and the target is the plain one.
    must_narrow: bool,
}

impl Site {
    fn learn(&Export { function, form }: &Export, caller: usize) -> Option<Self> {
        let find = |prefix: &str, suffix: &str| {
            let symbol = [prefix.as_bytes(), function.name.to_bytes(), suffix.as_bytes()].concat();
            interpose::definition(&CString::new(symbol).ok()?, caller)
        };
        let large = (form == Form::Large).then(|| find("", "_c")).flatten();
        let target = large.or_else(|| find(if form == Form::Profiling { "P" } else { "" }, ""))?;
        let mpi = Mpi::holding(target);
        // A stub has no `PMPI_Init`, and a tool's call of that comes to us in turn.
        let is_real = || lanescope_stacks::is_defined_beside(target, "PMPI_Init");
        if mpi.is_none() && is_on() && matches!(function.deed, Deed::Init) && is_real() {
            let message =
                "MPI's calls are not traced, as its binary interface is neither Open MPI's nor MPICH's";
            Thread::with(|thread| thread.notice(NoticeKind::Warning, message, 1));
        }
        Some(Self { target, mpi, must_narrow: form == Form::Large && large.is_none() })
    }
}

struct Call {
    function: &'static Function,
    target: usize,
    words: [usize; MAX_WORDS],
    has_large_counts: bool,
}

impl Call {
    #[inline(always)]
    fn get(&self, parameter: Parameter) -> Option<usize> {
        self.function.place(parameter).map(|place| self.words[place])
    }

    #[inline(always)]
    fn set(&mut self, parameter: Parameter, word: usize) {
        self.function.place(parameter).into_iter().for_each(|place| self.words[place] = word);
    }

    #[inline(always)]
    fn proceed(&self) -> i32 {
        // SAFETY: they are the caller's arguments, or ones that stand in for them.
        unsafe { interpose::call::<MAX_WORDS, 6>(self.target, &self.words) }
    }
}

lanescope_session::signal_safe_local!(fn is_inside() -> *mut bool = "lanescope_is_in_mpi");

/// While it lives, the calls that MPI makes of itself are passed on. An error handler may throw past it.
struct Inside;

impl Inside {
    #[inline(always)]
    fn enter() -> Option<Self> {
        // SAFETY: the flag is this thread's own.
        if unsafe { is_inside().replace(true) } { None } else { Some(Self) }
    }
}

impl Drop for Inside {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as in `enter`.
        unsafe { is_inside().write(false) };
    }
}

entrance!(entrance => handle);

unsafe extern "C-unwind" fn handle(export: &'static Export, frame: *const Frame) -> i32 {
    static SITES: Sites<Option<Site>> = Sites::new();
    let function = export.function;
    // SAFETY: the entrance made the frame, for a call of this function.
    let (words, caller) = unsafe { (interpose::arguments(frame, function.words.into()), (*frame).caller) };
    let Some(site) = SITES.get(export, caller, || Site::learn(export, caller)) else { return ERROR_OTHER };
    let mut call =
        Call { function, target: site.target, words, has_large_counts: export.form == Form::Large };
    let _arrays = match site.must_narrow.then(|| call.narrow(site.mpi.as_ref())) {
        Some(None) => return ERROR_OF_COUNT,
        arrays => arrays,
    };
    match site.mpi.as_ref().filter(|_| is_on()).and_then(|mpi| Some((mpi, Inside::enter()?))) {
        Some((mpi, _inside)) => call.trace(mpi),
        None => call.proceed(),
    }
}
