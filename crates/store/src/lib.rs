//! A recording on disk. `docs/format.md` describes the files.
//!
//! A [`PartWriter`] appends rows to a journal, which is readable at every moment, while another
//! thread turns the journal into Parquet. A [`Recording`] reads either, through one interface.

mod error;
mod folder;
mod group;
mod journal;
mod part_writer;
mod recording;
mod scan;
mod tables;

pub use error::Error;
pub use folder::{FORMAT_VERSION, PartInfo, create, create_within, is_being_written, is_recording};
pub use part_writer::PartWriter;
pub use recording::{Damage, Recording};
pub use scan::{Order, Query};
