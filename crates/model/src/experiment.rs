//! The file through which `causal` steers the processes of a run: a [`Board`], and then a list of [`Site`].

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

/// Holds the file's path.
pub const VARIABLE: &str = "LANESCOPE_EXPERIMENT";
/// Holds the pattern of the ranges that mark progress.
pub const PROGRESS_VARIABLE: &str = "LANESCOPE_PROGRESS";
/// One for each bit of [`Claim::targets`].
pub const MAX_TARGETS: usize = 64;

/// All zeros is a run that has not begun, with nothing sped up.
#[repr(C)]
pub struct Board {
    /// For how long each thread is to have stood still, or to have been excused.
    pub delay_ns: AtomicI64,
    /// The samples that fell in the target.
    pub samples: AtomicU64,
    pub visits: AtomicU64,
    /// When the last was, less its thread's delay.
    pub visited_ns: AtomicI64,
    speedup: AtomicU32,
}

impl Board {
    /// Takes `percent` off the target's time.
    pub fn speed_up(&self, target: u8, percent: u8) {
        self.speedup.store(u32::from(target) << 8 | u32::from(percent), Relaxed);
    }

    pub fn target_and_percent(&self) -> (u8, u8) {
        let word = self.speedup.load(Relaxed);
        ((word >> 8) as u8, word as u8)
    }
}

/// What a frame says of a sample. Frames are asked from the innermost outwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// A bit for each that the sample is in.
    pub targets: u64,
    /// Its callers have no claim.
    pub is_final: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Of a library, or of a Python file.
    pub path: String,
    /// Empty in a library.
    pub function: String,
    /// Addresses, or in Python lines. Those of one library or function are in order, and do not overlap.
    pub span: Range<u64>,
    pub claim: Claim,
}

impl Site {
    pub fn encode(&self) -> String {
        let Self { path, function, span: Range { start, end }, claim: Claim { targets, is_final } } = self;
        format!("{path}\0{function}\0{start}\0{end}\0{targets}\0{is_final}\0")
    }

    pub fn decode_all(text: &str) -> Vec<Self> {
        let mut fields = text.split('\0');
        let next = || {
            let (path, function) = (fields.next()?.into(), fields.next()?.into());
            let span = fields.next()?.parse().ok()?..fields.next()?.parse().ok()?;
            let claim =
                Claim { targets: fields.next()?.parse().ok()?, is_final: fields.next()?.parse().ok()? };
            Some(Self { path, function, span, claim })
        };
        std::iter::from_fn(next).collect()
    }
}
