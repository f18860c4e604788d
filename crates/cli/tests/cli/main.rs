//! The real command, on real processes. One binary, since each would take a link of its own.

mod amd;
mod annotations;
mod architecture;
mod call_tree;
mod counters;
mod damage;
mod diff;
mod exports;
mod formats;
mod harness;
mod imports;
mod inside_kernels;
mod library;
mod others;
mod package;
mod processes;
mod python;
mod replay;
mod rocprofv3;
mod sampling;
mod sql;
mod steering;
mod survival;
mod usage;
mod waits;
mod why;
