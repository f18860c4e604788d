//! The library that `lanescope record` injects. The command's build script compiles it as a shared
//! library with the `preload` feature; without that feature it is empty, so that the command does not
//! interpose on itself.
#![cfg(feature = "preload")]

mod exports;
mod recording;
