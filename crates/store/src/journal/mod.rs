//! The journal: checksummed frames of rows, appended as they come.
//!
//! Frames are grouped into segments. A segment repeats every name and entity that its rows use, so it
//! can be read without those before it.

mod frame;
mod reader;
mod writer;

pub(crate) use frame::{Decoded, Place};
pub(crate) use reader::{Journal, read_frame};
pub(crate) use writer::JournalWriter;
