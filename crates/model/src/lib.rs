//! The vocabulary of lanescope: ids, the records that leave a profiled process, and the tables that
//! they become. It does no I/O and calls no vendor's library.

pub mod amd;
mod batch;
mod catalog;
mod cell;
mod choice;
pub mod communication;
mod counting;
pub mod experiment;
pub mod instrumentation;
pub mod launcher;
pub mod rows;
mod schema;
mod settings;
mod usage;
pub mod wire;

pub use batch::Batch;
pub use catalog::{Catalog, Forgotten};
pub use cell::{
    Cell, CommunicatorId, CorrelationId, CounterId, DetailsId, FrameId, GpuFunctionId, GpuId, IdSpace,
    InstructionId, InstrumentedId, NULL, NameId, NoticeId, PathId, ProcessId, PropertyId, RawTraceId, Real,
    SourceLineId, StackId, TrackId, VariantId,
};
pub use choice::{Capture, Choice, Numbers};
pub use counting::Counting;
pub use rows::Table;
pub use schema::{Column, PerTable, Row, Schema, Shape};
pub use settings::{ApiScope, GraphDetail, Inspection, Sampling, Settings};
pub use usage::Usage;

/// How the names begin of the threads on which PyTorch runs backward passes.
pub const AUTOGRAD_THREAD: &str = "pt_autograd";
