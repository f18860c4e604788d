//! Shows values on a terminal.

mod annotation;
mod causal;
mod code;
mod counters;
mod diff;
mod findings;
mod grid;
mod inside_kernels;
mod instrumented;
mod job;
mod labels;
mod offer;
mod page;
mod processes;
mod standstill;
mod style;
mod tree;
mod units;
mod why;

pub(crate) use annotation::annotation;
pub(crate) use causal::causal;
pub(crate) use diff::{diff, diff_as_markdown};
pub(crate) use grid::Grid;
use lanescope_words::{names, stalls};
pub(crate) use names::{harmless, quoted};
pub(crate) use offer::{needs, offer};
pub(crate) use page::{Details, details, left_out, summary};
pub(crate) use style::Style;
pub(crate) use tree::{TreeView, tree};
pub(crate) use units::{bytes, count, duration};
pub(crate) use why::why;

/// With this many rows a table, a summary fits a screen or two.
pub(crate) const DEFAULT_ROWS: usize = 5;
/// For a table that was asked for by name.
pub(crate) const DETAIL_ROWS: usize = 30;
