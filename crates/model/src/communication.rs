//! Which kernels communicate, and how a communicator's members are written.

use std::fmt::Write;
use std::sync::LazyLock;

/// Holds more parts of names, with commas between them.
pub const KERNELS_VARIABLE: &str = "LANESCOPE_COMMUNICATION_KERNELS";
/// A list of members is cut here, as no job has more.
const MAX_MEMBERS: usize = 1 << 24;

/// In the names of the kernels of NCCL, RCCL, NVSHMEM, DeepEP, MSCCL++, vLLM and PyTorch's symmetric memory.
const KERNELS: [&str; 11] = [
    "nccl",
    "rccl",
    "nvshmem",
    "deep_ep",
    "msccl",
    "cross_device_reduce",
    "allreduce",
    "all_reduce",
    "allgather",
    "all_gather",
    "reduce_scatter",
];

/// Whether the kernel with this name or symbol waits for other GPUs.
pub fn is_kernel(name: &str) -> bool {
    static USERS: LazyLock<String> =
        LazyLock::new(|| std::env::var(KERNELS_VARIABLE).unwrap_or_default().to_ascii_lowercase());
    let (name, users) = (name.to_ascii_lowercase(), USERS.split(',').map(str::trim));
    KERNELS.into_iter().chain(users).any(|part| !part.is_empty() && name.contains(part))
}

/// Ranks in their order, with even steps shortened, as in `5,0-3,8-64:8`.
pub fn write_members(mut ranks: &[u32]) -> String {
    let mut text = String::new();
    while let [first, rest @ ..] = ranks {
        let step = rest.first().map_or(0, |second| second.saturating_sub(*first));
        let steps =
            ranks.windows(2).take_while(|pair| step > 0 && pair[1].checked_sub(pair[0]) == Some(step));
        let last = steps.count();
        let _ = match (last, step) {
            (0, _) => write!(text, ",{first}"),
            (_, 1) => write!(text, ",{first}-{}", ranks[last]),
            _ => write!(text, ",{first}-{}:{step}", ranks[last]),
        };
        ranks = &ranks[last + 1..];
    }
    text.trim_start_matches(',').into()
}

/// It stops at what [`write_members`] does not write.
pub fn read_members(text: &str) -> Vec<u32> {
    let run = |run: &str| {
        let (span, step) = run.split_once(':').unwrap_or((run, "1"));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let step = step.parse().ok().filter(|&step| step > 0)?;
        Some((first.parse::<u32>().ok()?..=last.parse().ok()?).step_by(step))
    };
    text.split(',').map_while(run).flatten().take(MAX_MEMBERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_of_members_reads_back() {
        assert_eq!(write_members(&[5, 0, 1, 2, 3, 8, 16, 24]), "5,0-3,8-24:8");
        for code in 0..6u32.pow(5) {
            let ranks =
                Vec::from_iter((0..5).map(|digit| code / 6u32.pow(digit) % 6).filter(|&rank| rank < 5));
            assert_eq!(read_members(&write_members(&ranks)), ranks);
        }
    }

    #[test]
    fn the_kernels_of_serving_frameworks_communicate() {
        assert!(is_kernel("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)"));
        assert!(is_kernel("void deep_ep::intranode::dispatch<8, 768>(int4*)"));
        assert!(!is_kernel("void at::native::vectorized_gather_kernel<16, long>(char*)"));
    }
}
