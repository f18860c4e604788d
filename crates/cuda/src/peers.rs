//! Asks CUPTI for copies between GPUs only once the process could make one.
//!
//! That kind of record costs each node of a launched graph 0.2 µs, even if the graph has only kernels.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use lanescope_cupti::activity::KIND_MEMCPY2;
use lanescope_cupti::{Cupti, Error};

/// It takes no lock, since CUPTI may hold its own during a callback. A race with a pause can only leave the
/// records on.
#[derive(Default)]
pub(crate) struct PeerCopies {
    are_wanted: AtomicBool,
    are_possible: AtomicBool,
    has_context: AtomicBool,
}

impl PeerCopies {
    pub(crate) fn want(&self, cupti: &Cupti, is_wanted: bool) -> Result<(), Error> {
        self.are_wanted.store(is_wanted, SeqCst);
        if self.are_possible.load(SeqCst) { cupti.collect(KIND_MEMCPY2, is_wanted) } else { Ok(()) }
    }

    /// The process may reach another GPU's memory from now on.
    pub(crate) fn expect(&self, cupti: &Cupti) -> Result<(), Error> {
        let is_news = !self.are_possible.swap(true, SeqCst);
        if is_news && self.are_wanted.load(SeqCst) { cupti.collect(KIND_MEMCPY2, true) } else { Ok(()) }
    }

    pub(crate) fn context_created(&self, cupti: &Cupti, visible_gpus: Option<u32>) -> Result<(), Error> {
        let is_first = !self.has_context.swap(true, SeqCst);
        if is_first && visible_gpus == Some(1) { Ok(()) } else { self.expect(cupti) }
    }
}
