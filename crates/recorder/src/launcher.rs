//! Finds out whether a launcher has started this recorder as one of several.

use std::env::var;

use lanescope_model::IdSpace;
use lanescope_model::launcher::Place;
use lanescope_store::Task;

/// Between them, these tell one launch from the next, and are the same for all its ranks.
const JOB_VARIABLES: [&str; 9] = [
    "PMIX_NAMESPACE",
    "OMPI_MCA_orte_precondition_transports",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "FLUX_JOB_ID",
    "PALS_APID",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "MASTER_PORT",
];

pub fn task() -> Option<Task> {
    let Place { rank: number, ranks } = Place::from_variables(|name| var(name).ok())?;
    let of = ranks.filter(|ranks| (2..=IdSpace::MAX_PARTS).contains(ranks))?;
    // `mpirun` in a batch script starts a step for its other hosts alone.
    let is_slurms = var("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks| tasks == of.to_string())
        && ["OMPI_COMM_WORLD_RANK", "HYDI_CONTROL_FD", "MPI_LOCALRANKID", "RANK"]
            .iter()
            .all(|name| var(name).is_err());
    let names = JOB_VARIABLES.into_iter().filter(|&name| is_slurms || name != "SLURM_STEP_ID");
    let words = Vec::from_iter(names.map(|name| var(name).ok()).chain([hydras_port(), Some(of.to_string())]));
    Some(Task { job: crc32fast::hash(format!("{words:?}").as_bytes()), number, of, staged: None })
}

/// MPICH's launcher names its job in no variable, but each of its proxies is told where to call back.
fn hydras_port() -> Option<String> {
    var("HYDI_CONTROL_FD").ok()?;
    let parent = |pid: &String| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().into())
    };
    std::iter::successors(Some("self".into()), parent).skip(1).take(16).find_map(|pid| {
        let command = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = command.split('\0');
        words.next()?.contains("hydra").then_some(())?;
        Some(words.skip_while(|&word| word != "--control-port").nth(1)?.into())
    })
}
