//! Builds the injected library, which the command embeds so that it is one file however it is installed.
//!
//! Stable cargo cannot depend on a shared library as an artefact, so this writes a small package around
//! `lanescope-agent` and runs cargo on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// All of ours that runs inside the profiled process.
const INJECTED_CRATES: [&str; 15] = [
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

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    let target = variable("TARGET");
    assert_eq!(target, "x86_64-unknown-linux-gnu", "lanescope runs on x86-64 Linux with glibc");
    let (out, agent) =
        (PathBuf::from(variable("OUT_DIR")), PathBuf::from(variable("DEP_LANESCOPE_AGENT_DIR")));
    let package = out.join("injected");
    fs::create_dir_all(&package).expect("OUT_DIR is writable");
    fs::write(package.join("lib.rs"), "extern crate lanescope_agent;\n").expect("OUT_DIR is writable");
    fs::write(package.join("Cargo.toml"), manifest(&agent)).expect("OUT_DIR is writable");
    // The outer build has downloaded these versions, so this one needs no network.
    let own_folder = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    if let Some(lock) =
        own_folder.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists())
    {
        fs::write(package.join("Cargo.lock"), fs::read(lock).expect("it is readable"))
            .expect("OUT_DIR is writable");
    }

    let build = || {
        let mut cargo = Command::new(variable("CARGO"));
        cargo
            .args(["rustc", "--release", "--offline", "--target", &target, "--manifest-path"])
            .arg(package.join("Cargo.toml"))
            // By this name, each user of the C header finds a copy that is already loaded.
            .args(["--", "-Clink-arg=-Wl,-soname,liblanescope.so.1"]);
        // The outer build holds the lock on its own folders, and its flags (clippy, coverage) are not for this one.
        cargo.env("CARGO_TARGET_DIR", out.join("target")).env("CARGO_BUILD_BUILD_DIR", out.join("target"));
        for name in ["RUSTC_WORKSPACE_WRAPPER", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS"] {
            cargo.env_remove(name);
        }
        cargo.status().expect("cargo runs").success()
    };
    // `cargo install` without `--locked` downloads newer versions than the lock file names.
    let built = build() || fs::remove_file(package.join("Cargo.lock")).is_ok() && build();
    assert!(built, "the injected library did not build");
    let library = out.join("target").join(target).join("release/liblanescope_injected.so");
    println!("cargo::rustc-env=LANESCOPE_AGENT={}", library.display());
}

fn manifest(agent: &Path) -> String {
    let mut patches = String::new();
    for name in INJECTED_CRATES {
        // In a checkout the crates lie side by side, and so they do when unpacked from packages.
        let folders = [
            name.into(),
            format!("lanescope-{name}-{}", variable("CARGO_PKG_VERSION")),
            format!("lanescope-{name}"),
        ];
        if let Some(folder) =
            folders.iter().map(|folder| agent.with_file_name(folder)).find(|folder| folder.exists())
        {
            println!("cargo::rerun-if-changed={}", folder.join("src").display());
            println!("cargo::rerun-if-changed={}", folder.join("Cargo.toml").display());
            if name != "agent" && !folder.ends_with(name) {
                patches += &format!("lanescope-{name} = {{ path = {folder:?} }}\n");
            }
        }
    }
    format!(
        r#"
[workspace]

[package]
name = "lanescope-injected"
edition = "2024"

[lib]
path = "lib.rs"
crate-type = ["cdylib"]

[dependencies]
lanescope-agent = {{ path = {agent:?}, features = ["preload"] }}

[profile.release]
lto = true
codegen-units = 1
strip = true

# None of these is on the way of the program's own threads.
[profile.release.package]
lanescope-collate.opt-level = "s"
regex-lite.opt-level = "s"

[patch.crates-io]
{patches}"#
    )
}
