//! Tells the command's build script where this crate's source is, wherever cargo has put it.

fn main() {
    println!("cargo::metadata=dir={}", std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    println!("cargo::rerun-if-changed=build.rs");
}
