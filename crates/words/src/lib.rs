//! The wording that the terminal and the viewer share.

pub mod names;
pub mod stalls;
