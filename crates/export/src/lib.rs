//! Writes a recording in other tools' formats.

pub mod perfetto;
