//! Shows values on a terminal.

mod names;
mod page;
mod style;
mod units;

pub(crate) use names::{harmless, quoted};
pub(crate) use page::summary;
pub(crate) use style::Style;
pub(crate) use units::{bytes, duration};

/// With this many rows a table, a summary fits one screen.
pub(crate) const DEFAULT_ROWS: usize = 5;
