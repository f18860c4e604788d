//! All that a recording lacks, in words.

use std::collections::BTreeMap;

use lanescope_model::rows::{Notice, NoticeKind, Process};
use lanescope_model::{Catalog, Table};
use lanescope_store::Recording;

use crate::{UnfinishedSummary, imports, job, pc_samples};

/// A warning names this many processes that were not followed.
const NAMED_PROCESSES: usize = 3;
/// Ends each warning of a file that could not be read.
pub(crate) const FILE_REMEDY: &str = "copy or record it again";

pub(crate) struct Gaps {
    pub(crate) complete: bool,
    pub(crate) lost_records: u64,
    pub(crate) warnings: Vec<String>,
}

/// Call it after reading the tables, since reading is what finds damage.
pub fn incompleteness(recording: &Recording) -> Vec<String> {
    gaps(recording, &[], 0).warnings
}

/// As for [`incompleteness`], call it last.
pub(crate) fn is_complete(recording: &Recording) -> bool {
    recording.parts().values().all(|part| part.complete) && recording.damage().is_empty()
}

/// As for [`incompleteness`], call it last.
pub(crate) fn gaps(
    recording: &Recording,
    unfinished: &[UnfinishedSummary],
    work_without_launch: u64,
) -> Gaps {
    let (catalog, damage) = (recording.catalog(), recording.damage());
    let mut gaps = Gaps { complete: is_complete(recording), lost_records: 0, warnings: Vec::new() };
    gaps.lost_records =
        recording.parts().values().fold(0, |rows, part| part.unwritten_rows.saturating_add(rows));
    if gaps.lost_records > 0 {
        gaps.warnings
            .push(format!("{} rows could not be written; the disk may have been full", gaps.lost_records));
    } else if recording.parts().values().any(|part| !part.complete && part.imported.is_none()) {
        let warning =
            "the recording is incomplete: its recorder was killed, could not write, or is still running";
        gaps.warnings.push(warning.into());
    }
    for damage in damage {
        let rows = if damage.lost_rows > 0 {
            format!("{} rows are", damage.lost_rows)
        } else {
            "what it held is".into()
        };
        let state = if damage.is_missing { "missing".into() } else { format!("damaged ({})", damage.cause) };
        gaps.warnings
            .push(format!("{} is {state}, so {rows} left out; {FILE_REMEDY}", damage.path.display()));
        gaps.lost_records = gaps.lost_records.saturating_add(damage.lost_rows);
    }

    // Many processes may say the same thing.
    let mut notices = BTreeMap::<_, u64>::new();
    for notice in catalog.all::<Notice>() {
        let count =
            notices.entry((std::cmp::Reverse(notice.kind), catalog.name(notice.message))).or_default();
        *count = count.saturating_add(notice.count.max(0) as u64);
    }
    for ((kind, message), count) in notices {
        if kind.0 == NoticeKind::Loss {
            gaps.lost_records = gaps.lost_records.saturating_add(count);
            gaps.warnings.push(format!("{count} {message}"));
        } else {
            gaps.warnings.push(message.into());
        }
    }

    gaps.warnings.extend(
        [
            job::stranded(recording),
            pc_samples::shortfall(recording),
            not_followed(catalog),
            distortion(recording),
        ]
        .into_iter()
        .flatten(),
    );
    gaps.warnings.extend(imports::warnings(recording));

    for (state, meaning) in [
        (
            "unfinished",
            "the work had not ended when the GPU was last asked, just before the recording of its process ended",
        ),
        ("missing", "the call succeeded, but the vendor's tracing gave no kernel for it"),
        (
            "unconfirmed",
            "the work may have run, but the recording of its process ended before its times were known",
        ),
    ] {
        match unfinished
            .iter()
            .filter(|launches| launches.state == state)
            .map(|launches| launches.count)
            .sum()
        {
            0u64 => {}
            1 => gaps.warnings.push(format!("1 launch is {state}: {meaning}")),
            count => gaps.warnings.push(format!("{count} launches are {state}: {meaning}")),
        }
    }
    if work_without_launch > 0 {
        gaps.warnings.push(format!(
            "{work_without_launch} GPU operations have no recorded launch, so they count for no range"
        ));
    }
    gaps
}

fn distortion(recording: &Recording) -> Option<String> {
    let part = recording.parts().values().find(|part| part.serialized && !part.supplement);
    let part = part.filter(|_| recording.row_count(Table::Kernels) > 0)?;
    Some(match (part.patched, part.imported.is_some()) {
        (true, _) => "kernels ran one at a time, with code added to count their lanes, so their times are too long",
        (_, true) => "kernels ran one at a time while counters were read, so those passes give no busy or idle time",
        _ => "kernels ran one at a time to be sampled exactly, so there is no busy or idle time",
    }.into())
}

fn not_followed(catalog: &Catalog) -> Option<String> {
    let missed: Vec<_> = catalog.all::<Process>().filter(|process| !process.not_followed.is_none()).collect();
    let describe = |process: &Process| {
        let program = catalog.name(process.command).split(' ').next().unwrap_or_default();
        format!("{program} (pid {}: {})", process.pid, catalog.name(process.not_followed))
    };
    let named = missed.iter().take(NAMED_PROCESSES).map(describe).collect::<Vec<_>>().join(", ");
    match missed.len() {
        0 => None,
        1 => Some(format!("1 process was not followed: {named}")),
        count @ ..=NAMED_PROCESSES => Some(format!("{count} processes were not followed: {named}")),
        count => {
            Some(format!("{count} processes were not followed: {named} and {} more", count - NAMED_PROCESSES))
        }
    }
}
