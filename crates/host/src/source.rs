//! Says which kinds of collection the host offers.

use std::sync::OnceLock;

use lanescope_model::Sampling;
use lanescope_session::{Collection, Demand, Error, Source};

use crate::{interpose, sampling};

pub struct Host {
    /// A process has one set of timers, for as long as it runs.
    pub(crate) sampling: OnceLock<Sampling>,
}

pub static SOURCE: Host = Host { sampling: OnceLock::new() };

impl Host {
    /// Without its wrappers the library sees no thread begin and no wait.
    pub fn is_preloaded(&self) -> bool {
        interpose::is_in_effect()
    }

    /// Call it before the threads that are to be sampled begin.
    pub fn sample(&self, settings: Sampling) {
        if self.sampling.set(settings).is_ok() {
            sampling::install(&settings);
        }
    }
}

/// The wrappers and the signal handler look for themselves at what the buffers want.
impl Source for Host {
    fn accepts(&self, collection: &Collection) -> Result<(), Error> {
        match collection {
            Collection::Waits | Collection::Runtimes if self.is_preloaded() => Ok(()),
            Collection::CpuSamples if self.sampling.get().is_some() => Ok(()),
            other => Err(Error::Unavailable(other.name())),
        }
    }

    fn configure(&self, _: Demand) {
        self.wake();
    }

    fn wake(&self) {
        sampling::dozing::wake_all();
    }

    fn flush(&self) {}

    fn before_exit(&self) {}
}
