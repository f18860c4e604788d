//! MPI, for Open MPI and for MPICH and its kin. The program writes only what a call's arguments say; the consumer
//! keeps the tables of communicators and requests.

mod abi;
mod functions;
mod narrowing;
mod trace;

use std::cell::Cell;
use std::ffi::{CStr, CString};

use abi::Mpi;
use functions::{Deed, Export, Form, Parameter, Shape};
use lanescope_model::rows::NoticeKind;
use lanescope_session::Thread;

use crate::interpose::{self, Frame, Sites, WORDS, entrance};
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
    fn learn(&Export { name, form, shape, .. }: &Export, caller: usize) -> Option<Self> {
        let find = |prefix: &str, suffix: &str| {
            let symbol = [prefix.as_bytes(), name.to_bytes(), suffix.as_bytes()].concat();
            interpose::definition(&CString::new(symbol).ok()?, caller)
        };
        let large = (form == Form::Large).then(|| find("", "_c")).flatten();
        let target = large.or_else(|| find(if form == Form::Profiling { "P" } else { "" }, ""))?;
        let mpi = Mpi::holding(target);
        // A stub has no `PMPI_Init`, and a tool's call of that comes to us in turn.
        let is_real = || lanescope_stacks::is_defined_beside(target, "PMPI_Init");
        if mpi.is_none() && is_on() && matches!(shape.deed, Deed::Init) && is_real() {
            let message =
                "MPI's calls are not traced, as its binary interface is neither Open MPI's nor MPICH's";
            Thread::with(|thread| thread.notice(NoticeKind::Warning, message, 1));
        }
        Some(Self { target, mpi, must_narrow: form == Form::Large && large.is_none() })
    }
}

/// On the way of a frequent call it goes only to what is inlined, so that a constant shape stays one.
#[derive(Clone, Copy)]
struct Call<'a> {
    shape: &'static Shape,
    name: &'static CStr,
    target: usize,
    words: &'a [Cell<usize>; WORDS],
    has_large_counts: bool,
}

impl<'a> Call<'a> {
    #[inline(always)]
    fn new(shape: &'static Shape, export: &Export, site: &Site, words: &'a [Cell<usize>; WORDS]) -> Self {
        let has_large_counts = export.form == Form::Large && !site.must_narrow;
        Self { shape, name: export.name, target: site.target, words, has_large_counts }
    }

    #[inline(always)]
    fn get(self, parameter: Parameter) -> Option<usize> {
        Some(self.words[self.shape.place(parameter)?].get())
    }

    #[inline(always)]
    fn set(self, parameter: Parameter, word: usize) {
        if let Some(place) = self.shape.place(parameter) {
            self.words[place].set(word);
        }
    }

    #[inline(always)]
    fn proceed(self) -> i32 {
        // SAFETY: they are the caller's arguments, or ones that stand in for them.
        unsafe { interpose::call(self.target, self.words, self.shape.words.into()) }
    }

    #[inline(always)]
    fn make(self, site: &Site) -> i32 {
        if let (Some(mpi), true) = (&site.mpi, is_on())
            && let Some(_inside) = Inside::enter()
        {
            return self.trace(mpi);
        }
        self.proceed()
    }
}

#[inline(never)]
fn make_any(export: &Export, site: &Site, words: &[Cell<usize>; WORDS]) -> i32 {
    let call = Call::new(export.shape, export, site, words);
    let arrays = if site.must_narrow { call.narrow(site.mpi.as_ref()) } else { Some(Vec::new()) };
    if arrays.is_some() { call.make(site) } else { ERROR_OF_COUNT }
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

/// The frame is one that the entrance has made for a call of the export.
type Handler = unsafe fn(&'static Export, *mut Frame) -> i32;

entrance!(entrance => dispatch);

unsafe extern "C-unwind" fn dispatch(export: &'static Export, frame: *mut Frame) -> i32 {
    // SAFETY: the entrance has called it.
    unsafe { (export.handler)(export, frame) }
}

unsafe fn handle_any(export: &'static Export, frame: *mut Frame) -> i32 {
    // SAFETY: as the caller promises.
    unsafe { handle(None, export, frame) }
}

#[inline(always)]
unsafe fn handle(constant: Option<&'static Shape>, export: &'static Export, frame: *mut Frame) -> i32 {
    static SITES: Sites<Option<Site>> = Sites::new();
    let shape = constant.unwrap_or(export.shape);
    // SAFETY: as the caller promises.
    let (caller, words) = unsafe { ((*frame).caller, interpose::arguments(frame, shape.words.into())) };
    let Some(site) = SITES.get(export, caller, move || Site::learn(export, caller)) else {
        return ERROR_OTHER;
    };
    if constant.is_none() || site.must_narrow {
        return make_any(export, site, words);
    }
    Call::new(shape, export, site, words).make(site)
}
