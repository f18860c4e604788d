//! The `lanescope` command.

mod chip;
mod commands;
mod open;
mod progress;
mod scratch;
mod text;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// The library that is injected into profiled programs: see `build.rs`.
const AGENT: &[u8] = include_bytes!(env!("LANESCOPE_AGENT"));

/// Says where a program's time went, on the CPU and the GPU.
#[derive(Parser)]
#[command(version, after_help = "Start with: lanescope record -- python train.py")]
enum Command {
    /// Run a program, record it, and print a summary
    Record(Box<commands::record::Arguments>),
    /// Pause or resume a running recording, or take a snapshot of it
    Ctl(commands::ctl::Arguments),
    /// Bring in what a killed job's ranks left on this host
    Collect(commands::job::Collect),
    /// Print the summary of a recording, or of another profiler's trace
    Report(commands::report::Arguments),
    /// Open a recording of any size in a browser, or two side by side
    View(commands::view::Arguments),
    /// Say why it is slow, and what a fix would gain
    Why(commands::why::Arguments),
    /// Measure what speeding up each function would gain, by running the program many times
    Causal(commands::causal::Arguments),
    /// Show kernels' source and instructions, with samples, stalls and lanes
    Annotate(commands::annotate::Arguments),
    /// Say what changed between two runs
    Diff(commands::diff::Arguments),
    /// Ask a question in SQL
    Sql(commands::sql::Arguments),
    /// Turn other profilers' files into a recording, which is smaller and opens at once
    Import(commands::import::Arguments),
    /// Write a recording in another tool's format
    Export(commands::export::Arguments),
    /// List and search the GPU's counters, and say what a list of them needs
    Counters(commands::counters::Arguments),
    /// Run a program with rocprofv3's flags, and write rocprofv3's files
    #[command(name = commands::rocprofv3::NAME)]
    Rocprofv3(commands::rocprofv3::Arguments),
    /// Check what this machine can record, and say how to get what is missing
    Doctor(commands::doctor::Arguments),
    /// Write the C header and its library, with files for pkg-config and CMake
    Sdk(commands::sdk::Arguments),
    /// Print a script with which a shell completes these commands
    Completions(commands::manual::Completions),
    /// Print or install the manual pages
    Man(commands::manual::Pages),
    #[command(subcommand, hide = true)]
    ForLibrary(commands::for_library::Command),
}

fn main() -> ExitCode {
    lanescope_recorder::serve_if_helper();
    keep_freed_memory();
    let result = match Command::parse_from(words()) {
        Command::Record(arguments) => commands::record::run(&arguments),
        Command::Ctl(arguments) => commands::ctl::run(&arguments),
        Command::Collect(arguments) => commands::job::collect(&arguments),
        Command::Sdk(arguments) => commands::sdk::run(&arguments),
        Command::ForLibrary(command) => commands::for_library::run(&command),
        Command::Report(arguments) => commands::report::run(&arguments),
        Command::View(arguments) => commands::view::run(&arguments),
        Command::Completions(arguments) => commands::manual::completions(&arguments, &Command::command()),
        Command::Man(arguments) => commands::manual::pages(&arguments, &Command::command()),
        Command::Why(arguments) => commands::why::run(&arguments),
        Command::Causal(arguments) => commands::causal::run(&arguments),
        Command::Annotate(arguments) => commands::annotate::run(&arguments),
        Command::Diff(arguments) => commands::diff::run(&arguments),
        Command::Sql(arguments) => commands::sql::run(&arguments),
        Command::Import(arguments) => commands::import::run(&arguments),
        Command::Export(arguments) => commands::export::run(&arguments),
        Command::Counters(arguments) => commands::counters::run(&arguments),
        Command::Rocprofv3(arguments) => commands::rocprofv3::run(&arguments),
        Command::Doctor(arguments) => commands::doctor::run(&arguments),
    };
    result.unwrap_or_else(|error| {
        // The reader has seen enough, as `head` has.
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        tell(format_args!("error: {error:#}"));
        if error.is::<commands::counters::BadList>() {
            commands::counters::BadList::STATUS.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

/// Through a link named `rocprofv3`, lanescope is that command.
fn words() -> Vec<OsString> {
    let mut words = Vec::from_iter(std::env::args_os());
    let name = words.first().and_then(|program| Path::new(program).file_name());
    if name.is_some_and(|name| name == commands::rocprofv3::NAME) {
        words.splice(..1, ["lanescope".into(), commands::rocprofv3::NAME.into()]);
    }
    words
}

/// A line on standard error. Unlike `eprintln!` it does not panic if that is closed or full.
fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "lanescope: {}", text::harmless(&message.to_string()));
}

/// Row groups are allocated and freed by the thousand. By default glibc gives each back to the kernel, and
/// the page faults then take a third of a report's time.
fn keep_freed_memory() {
    // SAFETY: they take plain numbers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}
