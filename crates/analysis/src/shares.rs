//! The summary of a job that is too large to open at once. Each *share* of its parts is reduced by itself, on a
//! thread or on another machine, and the results merge in any grouping that keeps their order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use lanescope_model::Table;
use lanescope_store::{PartInfo, Recording};
use serde::{Deserialize, Serialize};
use sketches_ddsketch::DDSketch;

use crate::summary::{self, DETAILS, Extent, Totals};
use crate::times::add;
use crate::{CodeTime, Frames, GpuFigures, GpuTime, Job, OwnLine, Summary, metrics_of, sum_of_known};

/// A recording of up to this many parts is opened whole.
const MOST_WHOLE: usize = 32;
const PARTS_IN_A_SHARE: usize = 8;

/// The numbers of each share's parts. The parts of a host that has GPUs stay together, since they may use the same.
pub fn plan_shares(parts: &BTreeMap<u32, PartInfo>) -> Vec<Vec<u32>> {
    if parts.len() <= MOST_WHOLE || parts.values().any(|part| part.imported.is_some()) {
        return vec![parts.keys().copied().collect()];
    }
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    parts.iter().for_each(|(&number, part)| by_host.entry(&part.host).or_default().push(number));
    let has_gpu = |number: &u32| {
        parts[number]
            .tables
            .as_ref()
            .is_none_or(|tables| tables.contains_key(Table::Kernels.schema().name) || parts[number].pass > 0)
    };
    let size = |numbers: &[u32]| if numbers.iter().any(has_gpu) { numbers.len() } else { PARTS_IN_A_SHARE };
    let mut shares =
        Vec::from_iter(by_host.values().flat_map(|numbers| numbers.chunks(size(numbers))).map(Vec::from));
    shares.sort();
    shares
}

#[derive(Serialize, Deserialize)]
pub struct Share {
    totals: Totals,
    /// Of each kernel's durations, which a report leaves out.
    sketches: Vec<DDSketch>,
    has_details: bool,
}

impl Share {
    pub fn of(recording: &Recording, frames: Frames) -> Self {
        let totals = summary::totals(recording, frames);
        let sketches = totals.kernels.iter().filter_map(|kernel| kernel.durations.clone()).collect();
        Self { totals, sketches, has_details: DETAILS.iter().any(|&table| recording.row_count(table) > 0) }
    }

    pub fn merge(shares: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut shares = shares.into_iter().map(Self::with_sketches);
        let mut all = shares.next()?;
        for share in shares {
            all.totals.append(share.totals);
            all.has_details |= share.has_details;
        }
        all.totals.combine();
        all.sketches = all.totals.kernels.iter().filter_map(|kernel| kernel.durations.clone()).collect();
        Some(all)
    }

    fn with_sketches(mut self) -> Self {
        self.totals
            .kernels
            .iter_mut()
            .zip(self.sketches.drain(..))
            .for_each(|(kernel, it)| kernel.durations = Some(it));
        self
    }

    /// `first` is the first share, which stands for the job in what does not merge.
    pub fn finish(self, first: &Recording, frames: Frames) -> Summary {
        summary::conclude(
            self.totals,
            first,
            frames,
            &metrics_of(first),
            Extent::FirstShare { has_details: self.has_details },
        )
    }
}

/// Joins the rows with one key. They end in the order of the keys, whatever order they came in.
fn join<T, K: Ord>(rows: &mut Vec<T>, key: impl Fn(&T) -> K, merge: impl Fn(&mut T, T)) {
    let mut joined = BTreeMap::new();
    for row in rows.drain(..) {
        match joined.entry(key(&row)) {
            Entry::Vacant(entry) => _ = entry.insert(row),
            Entry::Occupied(mut entry) => merge(entry.get_mut(), row),
        }
    }
    rows.extend(joined.into_values());
}

trait Addable {
    fn add(&mut self, other: Self);
}

impl Addable for i64 {
    fn add(&mut self, other: Self) {
        add(self, other);
    }
}

impl Addable for u64 {
    fn add(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

impl<T: Addable> Addable for Option<T> {
    fn add(&mut self, other: Self) {
        match (self.as_mut(), other) {
            (Some(sum), Some(other)) => sum.add(other),
            (None, other) => *self = other,
            _ => {}
        }
    }
}

/// Adds these fields of `$other` to `$sum`'s, and takes the greater of those after the semicolon.
macro_rules! add_fields {
    ($sum:expr, $other:expr, $($field:ident)* $(; $($greatest:ident)*)?) => {{
        $($sum.$field.add($other.$field);)*
        $($($sum.$greatest = $sum.$greatest.max($other.$greatest);)*)?
    }};
}

impl Addable for CodeTime {
    fn add(&mut self, other: Self) {
        add_fields!(self, other, self_ns total_ns gpu_ns wait_ns real_time_ns self_real_time_ns);
    }
}

impl Addable for GpuFigures {
    fn add(&mut self, other: Self) {
        add_fields!(self, other, kernel_count kernel_ns copy_count memset_count graph_node_count whole_graph_count
            whole_graph_ns work_without_launch unfinished_launches pc_samples; peak_memory_bytes);
    }
}

impl Totals {
    fn append(&mut self, other: Self) {
        add_fields!(self, other, lost_records gpu; duration_ns paused_ns);
        add_fields!(self.sampling, other.sampling, samples whole_stacks cpu_ns profiler_ns; rate);
        self.complete &= other.complete;
        self.sampling.samplers.extend(other.sampling.samplers);
        self.job.rank_count = self.job.rank_count.max(other.job.rank_count);
        macro_rules! extend {
            ($($($field:ident).+),*) => { $(self.$($field).+.extend(other.$($field).+);)* };
        }
        extend!(
            warnings,
            gpus,
            kernels,
            copies,
            collectives,
            unfinished,
            ranges,
            marks,
            calls,
            functions,
            lines,
            waits
        );
        extend!(
            instrumented,
            processes,
            metrics,
            own_lines,
            job.ranks,
            job.spread,
            job.traffic,
            job.parallel_regions
        );
    }

    fn combine(&mut self) {
        let counted = |warning: &str| {
            let (count, rest) = warning.split_once(' ')?;
            Some((count.parse::<u64>().ok()?, String::from(rest)))
        };
        join(
            &mut self.warnings,
            // Each share has its own figures for one complaint, but a damaged or missing file is always named.
            |it| {
                if it.contains(" is damaged ") || it.ends_with(crate::warnings::FILE_REMEDY) {
                    it.clone()
                } else {
                    it.replace(|c: char| c.is_ascii_digit(), "")
                }
            },
            |sum, it| {
                if let Some(((count, rest), (more, _))) = counted(sum).zip(counted(&it)) {
                    *sum = format!("{} {rest}", count.saturating_add(more));
                }
            },
        );
        let times = self.gpus.iter().map(|gpu| gpu.figures.time).filter(|time| time.span_ns.is_some());
        self.gpu.time = GpuTime::mean(&Vec::from_iter(times));
        join(&mut self.kernels, |it| it.name.clone(), |sum, it| sum.merge(it));
        join(
            &mut self.copies,
            |it| (it.name.clone(), it.pageable),
            |sum, it| {
                add_fields!(sum, it, total_ns count bytes);
                sum.bytes_per_second = sum
                    .bytes
                    .filter(|_| sum.total_ns > 0)
                    .map(|bytes| bytes as f64 * 1e9 / sum.total_ns as f64);
            },
        );
        join(
            &mut self.collectives,
            |it| it.name.clone(),
            |sum, it| add_fields!(sum, it, total_ns count bytes),
        );
        join(&mut self.unfinished, |it| (it.state.clone(), it.name.clone()), |sum, it| sum.count += it.count);
        join(
            &mut self.ranges,
            |it| it.name.clone(),
            |sum, it| add_fields!(sum, it, total_ns count unfinished cpu_ns gpu_ns estimated_gpu_ns; max_ns),
        );
        join(&mut self.marks, |it| it.name.clone(), |sum, it| sum.count += it.count);
        join(
            &mut self.calls,
            |it| (it.name.clone(), it.instrumented),
            |sum, it| add_fields!(sum, it, total_ns count unfinished bytes gpu_ns; max_ns),
        );
        crate::instrumented::combine(&mut self.instrumented);
        join(
            &mut self.functions,
            |it| (it.name.clone(), it.file.clone().filter(|_| it.python), it.module.clone()),
            |sum, it| sum.time.add(it.time),
        );
        join(
            &mut self.lines,
            |it| (it.file.clone(), it.line, it.function.clone()),
            |sum, it| sum.time.add(it.time),
        );
        join(
            &mut self.waits,
            |it| {
                (
                    it.name.clone(),
                    it.kind.clone(),
                    it.function.clone(),
                    it.file.clone(),
                    it.line,
                    it.path.clone(),
                )
            },
            |sum, it| {
                add_fields!(sum, it, total_ns count bytes on_working_threads_ns; max_ns);
                sum.threads += it.threads;
            },
        );
        join(
            &mut self.own_lines,
            |it: &OwnLine| (it.file.clone(), it.line, it.function.clone()),
            |sum, it| {
                sum.times += it.times;
                sum.self_ns.add(it.self_ns);
            },
        );
        let Job { ranks, spread, traffic, parallel_regions, .. } = &mut self.job;
        join(ranks, |it| it.rank, |sum, it| sum.cpu_ns = sum_of_known([sum.cpu_ns, it.cpu_ns]));
        join(spread, |it| it.name.clone(), |sum, it| sum.merge(&it));
        join(traffic, |it| (it.from, it.to), |sum, it| add_fields!(sum, it, bytes count));
        join(
            parallel_regions,
            |it| (it.function.clone(), it.file.clone(), it.line),
            |sum, it| sum.merge(&it),
        );
        self.sort();
    }

    fn sort(&mut self) {
        self.gpus.sort_by(|a, b| (b.figures.kernel_ns, &a.uuid).cmp(&(a.figures.kernel_ns, &b.uuid)));
        self.kernels.sort_by_key(|it| Reverse(it.total_ns));
        self.copies.sort_by_key(|it| Reverse(it.total_ns));
        self.collectives.sort_by_key(|it| Reverse(it.total_ns));
        self.unfinished
            .sort_by_key(|it| (it.state != "unfinished", it.state != "missing", Reverse(it.count)));
        self.ranges.sort_by_key(|it| Reverse((it.total_ns, it.count)));
        self.marks.sort_by_key(|it| Reverse(it.count));
        self.calls.sort_by_key(|it| Reverse((it.total_ns, it.count)));
        self.functions.sort_by_key(|it| Reverse(it.time));
        self.lines.sort_by_key(|it| Reverse(it.time));
        self.waits.sort_by_key(|it| Reverse(it.total_ns));
        self.processes.sort_by_key(|it| Reverse(it.usage.wall_ns));
        self.own_lines.sort_by_key(|it| Reverse((it.times.gpu_ns, it.times.cpu_ns)));
        self.job.sort();
    }
}
