//! The variables that the program is given, and the few that a recording keeps.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use lanescope_model::Settings;

pub const INJECTION_VARIABLES: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];
const KOKKOS_VARIABLES: [&str; 2] = ["KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"];

/// A recording is meant to be shared, and environments hold secrets.
const KEPT: [&str; 13] = [
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMIX_RANK",
    "PMI_RANK",
    "PMI_SIZE",
    "SLURM_JOB_ID",
    "SLURM_PROCID",
];

pub(crate) fn kept() -> BTreeMap<String, String> {
    KEPT.into_iter().filter_map(|name| Some((name.into(), env::var(name).ok()?))).collect()
}

/// Returns a warning for each other tool's setting that it replaces.
pub(crate) fn inject(
    command: &mut Command,
    agent: &Path,
    channel: &str,
    preload: bool,
    runtimes: bool,
) -> Vec<String> {
    command.env(Settings::CHANNEL_VARIABLE, channel).envs(INJECTION_VARIABLES.map(|name| (name, agent)));
    command.envs(lanescope_library::own_prefix().map(|prefix| (lanescope_library::PREFIX_VARIABLE, prefix)));
    if preload {
        command.env("LD_PRELOAD", appended("LD_PRELOAD", agent.as_os_str()));
        // AddressSanitizer otherwise refuses to start behind any preloaded library.
        command.env("ASAN_OPTIONS", appended("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()));
    }
    // Kokkos takes one tool, and refuses to start if these two differ.
    if preload && runtimes && KOKKOS_VARIABLES.iter().all(|name| env::var_os(name).is_none()) {
        command.env(KOKKOS_VARIABLES[0], agent);
    }
    let is_replaced =
        |name: &&str| env::var_os(name).is_some_and(|other| !other.is_empty() && other != agent);
    let warning =
        |name| format!("{name} named another tool; lanescope replaced it for this run and got the records");
    INJECTION_VARIABLES.into_iter().filter(is_replaced).map(warning).collect()
}

fn appended(variable: &str, item: &OsStr) -> OsString {
    match env::var_os(variable).filter(|list| !list.is_empty()) {
        Some(list) => [&list, item].join(OsStr::new(":")),
        None => item.into(),
    }
}
