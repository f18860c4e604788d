//! What may run inside a profiled process.

use std::collections::BTreeSet;
use std::process::Command;

use lanescope_testkit::{succeed, workspace};

fn first_words(text: &str) -> BTreeSet<&str> {
    text.lines().filter_map(|line| line.split(' ').next()).collect()
}

#[test]
fn the_injected_library_depends_on_neither_storage_nor_symbols() {
    let arguments = "tree --offline -p lanescope-agent --features preload --edges normal --prefix none";
    let tree = succeed(Command::new(env!("CARGO")).current_dir(workspace()).args(arguments.split(' ')));
    let (ours, others): (Vec<_>, Vec<_>) =
        first_words(&tree).into_iter().partition(|name| name.starts_with("lanescope-"));
    let expected = [
        "addresses",
        "agent",
        "channel",
        "collate",
        "cuda",
        "cupti",
        "functions",
        "host",
        "library",
        "model",
        "rocm",
        "rocprofiler",
        "runtimes",
        "session",
        "stacks",
    ];
    assert_eq!(ours, expected.map(|name| format!("lanescope-{name}")));
    assert_eq!(others, ["gimli", "libc", "memmap2", "regex-lite", "rustc-hash"]);
}

/// Each export hides the program's own function of that name.
#[test]
fn it_exports_only_what_it_means_to() {
    let symbols = succeed(Command::new("nm").args([
        "--dynamic",
        "--defined-only",
        "--portability",
        env!("LANESCOPE_AGENT"),
    ]));
    let libc = succeed(Command::new("cc").arg("-print-file-name=libc.so.6"));
    let libcs = succeed(Command::new("nm").args([
        "--dynamic",
        "--without-symbol-versions",
        "--portability",
        libc.trim(),
    ]));
    let expected = "InitializeInjection InitializeInjectionNvtx2 lanescope_core cuptiSubscribe cuptiSubscribe_v2 \
        rocprofiler_register_library_api_table ompt_start_tool \
        roctxGetThreadId roctxProfilerPause roctxProfilerResume \
        roctxMarkA roctxNameOsThread roctxRangePop roctxRangePushA roctxRangeStartA roctxRangeStop";
    let (mut ours, libcs) = (first_words(&symbols), first_words(&libcs));
    // Programs look for the first two to tell whether they have MPI or NCCL.
    assert!(["MPI_Initialized", "ncclGetVersion", "MPI_Comm_rank"].iter().all(|name| !ours.contains(name)));
    ours.retain(|name| !["MPI_", "PMPI_", "nccl", "kokkosp_"].iter().any(|start| name.starts_with(start)));
    assert_eq!(&ours - &libcs, expected.split(' ').collect(), "all else wraps a function of libc");
    for untouched in ["malloc", "free", "mmap", "dlopen", "dlsym", "close"] {
        assert!(libcs.contains(untouched) && !ours.contains(untouched), "{untouched}");
    }
}
