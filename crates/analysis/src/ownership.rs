//! Tells the user's own code from that of libraries, by where it lies.

use crate::{CodeKind, Function};

/// torch.profiler cuts the folder of installed packages off its paths, so the usual ones are known by name.
const PACKAGES: [&str; 6] = ["torch", "torchvision", "triton", "transformers", "numpy", "multiprocessing"];

impl Function<'_> {
    pub fn is_users(&self) -> bool {
        match self.kind {
            CodeKind::Python => !is_python_library(self.file),
            CodeKind::Native => {
                !(self.file.is_empty()
                    || self.is_standard()
                    || is_library_source(self.file)
                    || is_installed(self.module))
            }
            _ => false,
        }
    }

    /// Whether it is of C++'s or Rust's standard library, or of the CUDA runtime's way to a launch.
    pub(crate) fn is_standard(&self) -> bool {
        let name = self.name.trim_start_matches("void ").trim_start_matches(['<', '&']);
        let launching = ["libcudart_static_", "cudaLaunchKernel", "__cudaLaunchKernel", "__device_stub__"];
        ["std::", "core::", "__gthread_", "__gnu_cxx::"]
            .iter()
            .chain(&launching)
            .any(|start| name.starts_with(start))
    }
}

/// Installed packages, the standard library, the code that `torch.compile` writes, and our own wherever it lies.
fn is_python_library(file: &str) -> bool {
    let folders = ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_"];
    folders.iter().any(|folder| file.contains(folder))
        || file.rsplit_once("/lanescope/_").is_some_and(|(_, rest)| !rest.contains('/'))
        || ["<frozen ", "<eval_with_key>"].iter().any(|start| file.starts_with(start))
        || file.split_once('/').is_some_and(|(package, _)| PACKAGES.contains(&package))
}

/// Headers and crates, which are compiled into the user's program, and the stubs that nvcc writes.
fn is_library_source(file: &str) -> bool {
    ["/usr/include/", "/usr/lib", "/usr/local/cuda", "/rustc/"].iter().any(|start| file.starts_with(start))
        || ["/.cargo/", "/include/c++/", "/tmpxft_"].iter().any(|part| file.contains(part))
}

fn is_installed(module: &str) -> bool {
    ["/lib", "/usr/lib", "linux-vdso"].iter().any(|start| module.starts_with(start))
        || is_python_library(module)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_code_is_told_from_libraries() {
        let is_users = |(kind, name, file, module): (_, &'static str, _, _)| {
            Function { name: name.into(), kind, file, module }.is_users()
        };
        let (python, native) = (CodeKind::Python, CodeKind::Native);
        let libraries = [
            (python, "f", "/v/lib/python3.12/site-packages/torch/nn.py", ""),
            (python, "f", "<frozen abc>", ""),
            (python, "f", "/home/me/src/python/lanescope/_ranges.py", ""),
            (native, "poll", "./io/poll.c", "/lib/x86_64-linux-gnu/libc.so.6"),
            (native, "std::thread::join", "thread.cc", "/home/me/app"),
            (native, "next", "/rustc/1234/library/core/src/iter.rs", "/home/me/app"),
            (native, "stripped", "", "/home/me/app"),
        ];
        assert!(!libraries.into_iter().any(is_users));
        let own = [
            (python, "f", "/home/me/lib/model.py", ""),
            (python, "f", "<string>", ""),
            (native, "f", "a.c", "/home/me/app"),
        ];
        assert!(own.into_iter().all(is_users));
    }
}
