//! What launchers tell a process of its place in a job.

/// Each launcher's variables for the rank and for the number of ranks. One that runs inside another comes first.
pub const VARIABLES: [[&str; 2]; 6] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["FLUX_TASK_RANK", "FLUX_JOB_SIZE"],
    // A batch script has the first of these too, but it is no step.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
    ["PMIX_RANK", "PMIX_SIZE"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    pub ranks: Option<u32>,
}

impl Place {
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| variable(name)?.parse::<u32>().ok();
        VARIABLES.iter().find_map(|&[rank, ranks]| {
            let rank = number(rank)?;
            Some(Self { rank, ranks: number(ranks).filter(|&ranks| rank < ranks) })
        })
    }
}
