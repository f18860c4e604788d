//! `record`'s flags for looking inside kernels.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgGroup, ValueEnum};
use lanescope_model::{Choice, Inspection, Numbers, amd};
use regex_lite::Regex;

use super::counters::Replay;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Inside kernels")]
#[command(group = ArgGroup::new("inspections").multiple(true))]
#[command(group = ArgGroup::new("by_kernel").multiple(true))]
pub(super) struct Arguments {
    /// Sample the GPU's instructions, with the reasons why they stall
    #[arg(long, value_name = "MODE", value_enum, groups = ["inspections", "by_kernel"])]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "continuous")]
    pc_sampling: Option<Mode>,
    /// The cycles between two samples of one processor, a power of two [default: 16384; on AMD, 1048576]
    #[arg(long, value_name = "CYCLES", requires = "pc_sampling", value_parser = period_log2)]
    pc_period: Option<u8>,
    /// How an AMD GPU is sampled [default: stochastic, where the GPU can]
    #[arg(long, value_name = "METHOD", value_enum, requires = "pc_sampling")]
    pc_method: Option<Method>,
    /// The time between two of AMD's host traps [default: 1ms]
    #[arg(long, value_name = "TIME", requires = "pc_sampling", value_parser = microseconds)]
    pc_interval: Option<u64>,
    /// Count how often each GPU instruction runs, and in how many lanes; kernels run ten times slower or far more
    #[arg(long, groups = ["inspections", "by_kernel"])]
    lanes: bool,
    /// Log each warp's memory, barrier and call instructions with their masks, by default in each kernel's first launch
    #[arg(long, groups = ["inspections", "by_kernel"])]
    thread_trace: bool,
    /// How many warps of a launch to trace, a power of two [default: 8192]
    #[arg(long, value_name = "COUNT", requires = "thread_trace", value_parser = warps_log2)]
    warps: Option<u8>,
    /// How to get several passes; `application` also allows those of these flags that cannot share a run
    #[arg(long, value_name = "MODE", value_enum, requires = "inspections")]
    pub(super) replay: Option<Replay>,
    /// Keep only the kernels whose mangled names match
    #[arg(long, value_name = "REGEX", requires = "by_kernel")]
    kernel: Option<Regex>,
    /// Leave out the kernels whose mangled names match
    #[arg(long, value_name = "REGEX", requires = "by_kernel")]
    exclude_kernel: Option<Regex>,
    /// Keep only these launches of each kernel, counted from 1, as in 1,4-6,10-
    #[arg(long, value_name = "LIST", requires = "by_kernel", value_parser = from_one)]
    dispatches: Option<Numbers>,
    /// Keep only the launches inside a range whose label matches
    #[arg(long, value_name = "REGEX", requires = "by_kernel")]
    range: Option<Regex>,
    /// Look only inside these GPUs, as the program numbers them
    #[arg(long, value_name = "LIST", requires = "inspections")]
    gpus: Option<Numbers>,
    /// Leave the kernels' source lines out of the recording
    #[arg(long, requires = "by_kernel")]
    pub(super) no_source: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// At full speed; a kernel's samples are shared out to its launches
    Continuous,
    /// One kernel at a time, so that each sample has its launch
    Exact,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// Exact addresses, with the reasons for stalls; MI300 and later
    Stochastic,
    /// Addresses up to two instructions late, with no reasons; MI200 and later
    HostTrap,
}

fn microseconds(text: &str) -> Result<u64, &'static str> {
    let is_usable = |time: &Duration| {
        time.subsec_nanos().is_multiple_of(1000) && (1..=1_000_000).contains(&time.as_micros())
    };
    let time = humantime::parse_duration(text).ok().filter(is_usable);
    time.map(|time| time.as_micros() as u64).ok_or("give whole microseconds from 1us to 1s, such as 100us")
}

fn log2_within(text: &str, bounds: RangeInclusive<u32>) -> Option<u8> {
    let number = text.parse::<u64>().ok().filter(|number| number.is_power_of_two());
    number.map(u64::ilog2).filter(|log2| bounds.contains(log2)).map(|log2| log2 as u8)
}

fn period_log2(text: &str) -> Result<u8, &'static str> {
    log2_within(text, Inspection::PERIODS_LOG2)
        .ok_or("give a power of two from 32 to 2147483648, such as 65536")
}

fn warps_log2(text: &str) -> Result<u8, &'static str> {
    log2_within(text, Inspection::WARPS_LOG2).ok_or("give a power of two from 1 to 1048576, such as 1024")
}

pub(super) fn from_one(text: &str) -> Result<Numbers, &'static str> {
    let numbers: Numbers = text.parse()?;
    if numbers.contains(0) { Err("they are counted from 1") } else { Ok(numbers) }
}

impl Arguments {
    pub(super) fn choice(&self) -> Choice {
        let [kernel, excluded, range] = [&self.kernel, &self.exclude_kernel, &self.range]
            .map(|pattern| pattern.as_ref().map(Regex::to_string));
        Choice { kernel, excluded, range, dispatches: self.dispatches.clone(), gpus: self.gpus.clone() }
    }

    pub(super) fn amd_sampler(&self) -> amd::PcSampler {
        let method = match (self.pc_method, self.pc_period, self.pc_interval) {
            (Some(Method::Stochastic), ..) => Some(amd::Method::Stochastic),
            (Some(Method::HostTrap), ..) | (None, None, Some(_)) => Some(amd::Method::HostTrap),
            _ => None,
        };
        amd::PcSampler {
            method,
            cycles: self.pc_period.map(|log2| 1 << log2),
            microseconds: self.pc_interval,
        }
    }

    /// Each with its flag.
    pub(super) fn inspections(&self) -> Result<Vec<(&'static str, Inspection)>> {
        if self.pc_sampling == Some(Mode::Continuous) && self.choice().is_by_launch() {
            bail!(
                "continuous samples belong to no launch, so --dispatches and --range need --pc-sampling=exact"
            );
        }
        let period_log2 = self.pc_period.unwrap_or(Inspection::DEFAULT_PERIOD_LOG2);
        let warps_log2 = self.warps.unwrap_or(Inspection::DEFAULT_WARPS_LOG2);
        let samples =
            self.pc_sampling.map(|mode| Inspection::PcSamples { period_log2, is_exact: mode == Mode::Exact });
        let asked = [
            ("--pc-sampling", samples),
            ("--lanes", self.lanes.then_some(Inspection::Lanes)),
            ("--thread-trace", self.thread_trace.then_some(Inspection::ThreadTrace { warps_log2 })),
        ];
        Ok(asked.into_iter().filter_map(|(flag, inspection)| Some((flag, inspection?))).collect())
    }
}
