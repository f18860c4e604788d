//! What the tests of several crates share: the tools that `scripts/test` installs, and a C compiler.

mod layouts;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use layouts::{assert_values, size_of_field};

pub const CUDA_VERSIONS: [&str; 4] = ["12.0", "12.9", "13.0", "13.5"];

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in crates/")
}

/// Says, past the test runner's capture, that the calling test is skipped.
pub fn skip(lacking: &str) {
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: it needs {lacking}", thread.name().unwrap_or("a test"));
}

/// `None`, and a skip, if `scripts/test` has not installed it. In CI that is a failure.
pub fn tool(name: &str) -> Option<PathBuf> {
    let folder = workspace().join("target/tools").join(name);
    if folder.join(".packages").exists() {
        return Some(folder);
    }
    assert!(std::env::var_os("CI").is_none(), "CI must install {name}");
    skip(&format!("{name}, which scripts/test installs"));
    None
}

/// False, and a skip, if the program is not on `PATH`. In CI that is a failure.
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    is_installed(std::env::split_paths(&path).any(|folder| folder.join(name).is_file()), name)
}

/// As [`has_program`], for a file of the package that is named.
pub fn has_file(path: &Path, package: &str) -> bool {
    is_installed(path.exists(), package)
}

fn is_installed(is_there: bool, name: &str) -> bool {
    if !is_there {
        assert!(std::env::var_os("CI").is_none(), "CI must install {name}");
        skip(name);
    }
    is_there
}

/// NVIDIA's wheels for one version of CUDA.
pub struct Cuda(Vec<PathBuf>);

impl Cuda {
    pub fn find(version: &str) -> Option<Self> {
        let packages =
            std::fs::read_dir(tool(&format!("cuda-{version}"))?.join("nvidia")).expect("pip made it");
        let mut folders: Vec<_> = packages.map(|entry| entry.expect("it is readable").path()).collect();
        folders.retain(|folder| folder.is_dir());
        // CUDA 12's own folders come before the one that holds the compiler's headers.
        folders.sort_by_key(|folder| folder.ends_with("cu13"));
        Some(Self(folders))
    }

    pub fn compiler(&self) -> Command {
        let mut command = compiler();
        self.0.iter().for_each(|folder| _ = command.arg("-isystem").arg(folder.join("include")));
        command.arg("-idirafter").arg(workspace().join("crates/testkit/include"));
        command
    }

    pub fn file(&self, names: &[&str]) -> PathBuf {
        let mut paths = self.0.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        paths.find(|path| path.exists()).unwrap_or_else(|| panic!("the wheels have {names:?}"))
    }

    pub fn assert_values(&self, headers: &[&str], values: &[(String, usize)]) {
        assert_values(self.compiler(), headers, values);
    }
}

/// The part of rocprofiler-sdk's headers that Triton's wheel carries, with HIP's and HSA's.
pub fn amd_headers() -> Option<PathBuf> {
    Some(tool("triton")?.join("triton/backends/amd/include"))
}

pub fn compiler() -> Command {
    let mut command = Command::new("cc");
    command.args(["-O2", "-Wall", "-Werror", "-pthread"]);
    command
}

/// Returns the standard output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}
