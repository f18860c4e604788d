//! Causal profiling, from outside the program: which code to speed up, and what the trials show.

mod board;
mod coz;
mod gains;
mod targets;

pub use board::BoardFile;
pub use coz::write_coz;
pub use gains::{Gain, Point, Speedup, Trial, gains};
pub use targets::{Scope, Target, choose, first_visit_ns};
