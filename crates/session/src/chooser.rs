//! Decides, in the program, which kernels and launches a [`Choice`] means.

use std::ffi::CStr;

use lanescope_model::{Choice, communication};
use regex_lite::Regex;
use rustc_hash::FxHashMap;

use crate::{Emitter, Error, open_ranges, pause};

#[derive(Default)]
pub struct Chooser {
    pub choice: Choice,
    /// It chooses for the recorder.
    pub minds_pauses: bool,
    /// It takes none of the kernels that it [spares](Self::spares).
    pub leaves_out_spared: bool,
    kernel: Option<Regex>,
    excluded: Option<Regex>,
    range: Option<Regex>,
    /// By symbol.
    launches: FxHashMap<Box<CStr>, u64>,
}

impl Chooser {
    pub fn new(choice: Choice) -> Result<Self, Error> {
        let compile = |pattern: &Option<String>| {
            pattern.as_deref().map(Regex::new).transpose().map_err(Error::BadPattern)
        };
        let (kernel, excluded, range) =
            (compile(&choice.kernel)?, compile(&choice.excluded)?, compile(&choice.range)?);
        Ok(Self { choice, kernel, excluded, range, ..Self::default() })
    }

    /// Call it before the program begins the ranges. Without it, only those on a launching thread's stack are seen.
    pub fn follow_ranges(&self) {
        self.range.iter().for_each(open_ranges::keep);
    }

    /// Whether some of a GPU's samples are left out.
    pub fn narrows_kernels(&self) -> bool {
        self.kernel.is_some() || self.excluded.is_some() || self.choice.is_by_launch()
    }

    pub fn takes_gpu(&self, ordinal: u32) -> bool {
        self.choice.gpus.as_ref().is_none_or(|gpus| gpus.contains(ordinal.into()))
    }

    pub fn takes_kernel(&self, symbol: &CStr) -> bool {
        let matches = |pattern: &Regex| pattern.is_match(&symbol.to_string_lossy());
        self.kernel.as_ref().is_none_or(matches)
            && !self.excluded.as_ref().is_some_and(matches)
            && !(self.leaves_out_spared && self.spares(symbol))
    }

    /// Whether it may wait for another GPU, so that replaying it or waiting for it could hang the program, and the
    /// user has not chosen kernels by name.
    pub fn spares(&self, symbol: &CStr) -> bool {
        self.kernel.is_none() && communication::is_kernel(&symbol.to_string_lossy())
    }

    /// The id of the outermost chosen range that the calling thread is in.
    pub fn chosen_range(&self, emitter: &Emitter) -> Option<u64> {
        let pattern = self.range.as_ref()?;
        let is_chosen = |label: &CStr| pattern.is_match(&label.to_string_lossy());
        let pushed = emitter.ranges().find(|(_, label)| is_chosen(label)).map(|(id, _)| id);
        pushed.or_else(|| open_ranges::find(emitter, is_chosen))
    }

    /// Call it once for each launch, on its thread. Only launches in a chosen range are numbered. A graph's has the
    /// empty symbol.
    pub fn takes_launch(&mut self, symbol: &CStr, emitter: &Emitter) -> bool {
        (self.range.is_none() || self.chosen_range(emitter).is_some()) && self.takes_launch_in_range(symbol)
    }

    /// The same, for a caller that has already found the range.
    pub(crate) fn takes_launch_in_range(&mut self, symbol: &CStr) -> bool {
        if self.minds_pauses && pause::is_paused() {
            return false;
        }
        self.choice.dispatches.as_ref().is_none_or(|dispatches| {
            let number = self.launches.entry(symbol.into()).or_default();
            *number += 1;
            dispatches.contains(*number)
        })
    }
}
