//! The vendors' reasons for a stall, in plain words.

/// One that we do not know is shown as it is.
pub fn in_words(reason: &str) -> &str {
    match reason {
        // NVIDIA's.
        "long_scoreboard" => "waiting for global or local memory",
        "short_scoreboard" => "waiting for on-chip memory or a special function",
        "wait" => "waiting for an arithmetic result",
        "not_selected" => "ready, behind another warp",
        "barrier" => "waiting at a barrier",
        "membar" => "waiting at a memory fence",
        "branch_resolving" => "waiting for a branch's target",
        "no_instructions" => "fetching instructions",
        "imc_miss" => "fetching constants",
        "math_pipe_throttle" => "arithmetic unit busy",
        "lg_throttle" => "queue to global memory full",
        "mio_throttle" => "queue to shared memory or special functions full",
        "tex_throttle" => "queue to textures full",
        "dispatch_stall" => "held back by the dispatcher",
        "drain" => "finishing its stores before exit",
        "sleeping" => "asleep",
        "gmma" | "warpgroup_arrive" => "waiting for the tensor cores' warp group",
        "misc" => "another hardware reason",
        // AMD's.
        "waitcnt" => "waiting for memory",
        "alu_dependency" => "waiting for an arithmetic result",
        "barrier_wait" => "waiting at a barrier",
        "no_instruction_available" => "fetching instructions",
        "arbiter_not_win" => "ready, behind another wave",
        "arbiter_win_ex_stall" => "execution unit busy",
        "internal_instruction" => "in a no-op or another internal instruction",
        "sleep_wait" => "asleep",
        "other_wait" => "another kind of wait",
        other => other,
    }
}
