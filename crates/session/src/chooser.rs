//! Decides, in the program, which kernels and launches a [`Choice`] means.

use std::ffi::CStr;

use lanescope_model::{Choice, communication};
use regex_lite::Regex;
use rustc_hash::FxHashMap;

use crate::{Error, pause};

#[derive(Default)]
pub struct Chooser {
    pub choice: Choice,
    /// It chooses for the recorder.
    pub minds_pauses: bool,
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
        Ok(Self { choice, minds_pauses: false, kernel, excluded, range, launches: FxHashMap::default() })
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
        self.kernel.as_ref().is_none_or(matches) && !self.excluded.as_ref().is_some_and(matches)
    }

    /// Whether it may wait for another GPU, so that replaying it or waiting for it could hang the program, and the
    /// user has not chosen kernels by name.
    pub fn spares(&self, symbol: &CStr) -> bool {
        self.kernel.is_none() && communication::is_kernel(&symbol.to_string_lossy())
    }

    /// The id of the outermost range that is chosen.
    pub fn chosen_range<'a>(&self, mut ranges: impl Iterator<Item = (u64, &'a CStr)>) -> Option<u64> {
        let pattern = self.range.as_ref()?;
        ranges.find(|(_, label)| pattern.is_match(&label.to_string_lossy())).map(|(id, _)| id)
    }

    /// Call it once for each launch, with the ranges that are open. Only launches in a chosen range are numbered. A
    /// graph's has the empty symbol.
    pub fn takes_launch<'a>(&mut self, symbol: &CStr, ranges: impl Iterator<Item = (u64, &'a CStr)>) -> bool {
        if self.minds_pauses && pause::is_paused()
            || self.range.is_some() && self.chosen_range(ranges).is_none()
        {
            return false;
        }
        self.choice.dispatches.as_ref().is_none_or(|dispatches| {
            let number = self.launches.entry(symbol.into()).or_default();
            *number += 1;
            dispatches.contains(*number)
        })
    }
}
