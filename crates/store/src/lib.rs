//! A recording on disk. `docs/format.md` describes the files.
//!
//! A [`PartWriter`] appends rows to a journal, which is readable at every moment, while another
//! thread turns the journal into Parquet. A [`Recording`] reads either, through one interface.

mod block;
mod both;
mod bulk_writer;
mod code;
mod error;
mod folder;
mod group;
mod job;
mod journal;
mod part_writer;
mod recording;
mod ring;
mod scan;
mod shift;
mod snapshot;
mod tables;

pub use block::Block;
pub use both::both;
pub use bulk_writer::BulkWriter;
pub use code::{CodeFolder, digest};
pub use error::Error;
pub use folder::{
    FORMAT_VERSION, Imported, PartInfo, control_path, create, create_within, describe_parts, has_parts,
    is_being_written, is_recording,
};
pub use job::{Task, forget_jobs};
pub use part_writer::PartWriter;
pub use recording::{Damage, Recording};
pub use scan::{Order, Query, Rows};
pub use shift::{Shift, Shifts};
pub use snapshot::Snapshot;
