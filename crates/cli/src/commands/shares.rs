//! Sums a large job in shares: on this machine's threads, or step by step for `lanescope.dask`.

use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lanescope_analysis::{Frames, Share, Summary, on_cores, plan_shares, thread_count};
use lanescope_store::{Recording, describe_parts};

use super::report::{print_json, summarize};

/// So many for each thread are reduced before they are merged.
const SHARES_IN_A_WAVE: usize = 8;

/// `None` for a recording that is best opened whole.
pub(super) fn plan(path: &Path) -> Option<Vec<Vec<u32>>> {
    Some(plan_shares(&describe_parts(path))).filter(|shares| shares.len() > 1)
}

fn reduce(path: &Path, parts: &[u32], frames: Frames) -> Result<Share> {
    Ok(Share::of(&Recording::open_parts(path, Some(parts))?, frames))
}

fn finish(path: &Path, first: &[u32], all: Option<Share>, frames: Frames) -> Result<Summary> {
    Ok(all.context("no share was given")?.finish(&Recording::open_parts(path, Some(first))?, frames))
}

pub(super) fn summarize_on_threads(path: &Path, shares: &[Vec<u32>], frames: Frames) -> Result<Summary> {
    let mut all = None;
    for wave in shares.chunks(thread_count() * SHARES_IN_A_WAVE) {
        let numbered = Vec::from_iter(wave.iter().enumerate());
        let by_thread = on_cores(&numbered, |done: &mut Vec<_>, &(place, parts)| {
            done.push((place, reduce(path, parts, frames)))
        });
        let mut reduced = Vec::from_iter(by_thread.into_iter().flatten());
        reduced.sort_by_key(|&(place, _)| place);
        let reduced = reduced.into_iter().map(|(_, share)| share).collect::<Result<Vec<_>>>()?;
        all = Share::merge(all.into_iter().chain(reduced));
    }
    finish(path, &shares[0], all, frames)
}

/// Shares pass between them as MessagePack, which is no stable format.
#[derive(clap::Subcommand)]
pub(crate) enum Step {
    /// Print the numbers of each share's parts, as JSON
    Plan {
        path: PathBuf,
    },
    Reduce {
        path: PathBuf,
        parts: Vec<u32>,
    },
    /// Merge the shares on standard input
    Merge,
    /// Print the report. With the first share's parts, it is made from the shares on standard input
    Finish {
        path: PathBuf,
        first: Vec<u32>,
    },
}

pub(super) fn run(step: &Step, mut input: impl BufRead, out: &mut impl Write) -> Result<()> {
    let mut merged = || {
        let mut shares = Vec::<Share>::new();
        while !input.fill_buf()?.is_empty() {
            shares.push(
                rmp_serde::from_read(&mut input)
                    .context("a share is unreadable; install one version of lanescope on every worker")?,
            );
        }
        anyhow::Ok(Share::merge(shares))
    };
    match step {
        Step::Plan { path } => print_json(&plan(path).unwrap_or_default(), out)?,
        Step::Reduce { path, parts } => {
            rmp_serde::encode::write_named(out, &reduce(path, parts, Frames::default())?)?
        }
        Step::Merge => rmp_serde::encode::write_named(out, &merged()?)?,
        Step::Finish { path, first } if first.is_empty() => print_json(&summarize(path)?, out)?,
        Step::Finish { path, first } => print_json(&finish(path, first, merged()?, Frames::default())?, out)?,
    }
    Ok(())
}
