//! Each kernel's instructions and source lines, with their samples, stalls and lanes. The field names are the
//! keys of `annotate --json`. Memory grows with the distinct instructions and masks.

mod launches;
mod tally;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lanescope_model::rows::{Gpu, GpuFunction, Instruction, SourceLine, Track};
use lanescope_model::{Catalog, Table};
use lanescope_store::Recording;
pub use launches::Launcher;
use launches::Launches;
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
pub use tally::Tally;

use crate::{imports, pc_samples, sum_of_known, warnings};

#[derive(Debug, Serialize)]
pub struct Annotation<'a> {
    pub complete: bool,
    pub warnings: Vec<String>,
    /// With the unknown ones.
    pub samples: Option<i64>,
    pub unknown_samples: Option<i64>,
    /// What the sampling period predicts from the kernels' times.
    pub expected_samples: Option<i64>,
    #[serde(flatten, serialize_with = "kernels_and_instructions")]
    pub kernels: Vec<AnnotatedKernel<'a>>,
}

/// One variant: a name in one code object.
#[derive(Debug, Serialize)]
pub struct AnnotatedKernel<'a> {
    pub name: Option<&'a str>,
    /// From 1, among those with its name. The first was sampled last.
    pub variant: usize,
    pub code: Option<&'a str>,
    pub architecture: Option<&'a str>,
    #[serde(flatten)]
    pub resources: Resources,
    /// These three are of all its variants.
    pub count: Option<u64>,
    pub total_ns: Option<i64>,
    pub launched_from: Vec<Launcher>,
    #[serde(flatten)]
    pub tally: Tally<'a>,
    pub lines: Vec<AnnotatedLine<'a>>,
    /// By offset, or by line where there are none.
    #[serde(skip)]
    pub instructions: Vec<AnnotatedInstruction<'a>>,
}

#[derive(Debug, Serialize)]
pub struct Resources {
    pub lanes: Option<i64>,
    pub registers: Option<i64>,
    pub scalar_registers: Option<i64>,
    pub accumulation_registers: Option<i64>,
    pub static_shared_bytes: Option<i64>,
    pub dynamic_shared_bytes: Option<i64>,
    pub local_bytes: Option<i64>,
    pub spilled_registers: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SourcePlace<'a> {
    pub file: Option<&'a str>,
    pub line: Option<i64>,
    pub function: Option<&'a str>,
    /// The line's text.
    pub source: Option<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Origin<'a> {
    #[serde(flatten)]
    pub place: SourcePlace<'a>,
    /// From the innermost call outwards.
    pub inlined_at: Vec<SourcePlace<'a>>,
}

#[derive(Debug, Serialize)]
pub struct AnnotatedLine<'a> {
    #[serde(flatten)]
    pub origin: Origin<'a>,
    #[serde(flatten)]
    pub tally: Tally<'a>,
}

#[derive(Debug, Default, Serialize)]
pub struct AnnotatedInstruction<'a> {
    pub offset: Option<i64>,
    pub text: Option<&'a str>,
    #[serde(flatten)]
    pub origin: Origin<'a>,
    #[serde(flatten)]
    pub tally: Tally<'a>,
    /// The offset of the load that it needs.
    pub waits_for: Option<i64>,
    /// Of a load: how long the instructions that need it were stalled.
    pub awaited_samples: Option<i64>,
    pub awaited_cycles: Option<i64>,
}

/// The JSON has all the instructions in one list, the hottest first.
fn kernels_and_instructions<S: Serializer>(
    kernels: &[AnnotatedKernel],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Row<'a> {
        kernel: Option<&'a str>,
        variant: usize,
        #[serde(flatten)]
        instruction: &'a AnnotatedInstruction<'a>,
    }
    #[derive(Serialize)]
    struct Lists<'a> {
        kernels: &'a [AnnotatedKernel<'a>],
        instructions: Vec<Row<'a>>,
    }
    let mut instructions = Vec::from_iter(kernels.iter().flat_map(|of| {
        of.instructions.iter().map(|instruction| Row { kernel: of.name, variant: of.variant, instruction })
    }));
    instructions.sort_by_key(|row| Reverse(row.instruction.tally.weights()));
    Lists { kernels, instructions }.serialize(serializer)
}

/// The rows of all parts that are about one variant.
#[derive(Default)]
struct Gathered<'a> {
    function: GpuFunction,
    instructions: BTreeMap<Identity<'a>, (Instruction, Tally<'a>)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identity<'a> {
    Address(i64),
    /// Where a file has no addresses.
    Text(Origin<'a>, &'a str),
}

struct Sources<'a> {
    catalog: &'a Catalog,
    lines: FxHashMap<(&'a str, i64), &'a str>,
}

fn text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// `is_chosen` gets each kernel's name. With only some chosen, samples of no known kernel are left out.
pub fn annotate<'a>(recording: &'a Recording, is_chosen: Option<&dyn Fn(&str) -> bool>) -> Annotation<'a> {
    let (catalog, mut tallies) = (recording.catalog(), tally::by_instruction(recording));
    let (sources, mut variants) = (Sources::of(catalog), BTreeMap::<_, Gathered>::new());
    // A row with no address and no text stands for samples that the profiler could not place.
    for row in catalog.all::<Instruction>().filter(|row| row.address.is_some() || !row.text.is_none()) {
        let (name, function) =
            (catalog.name(row.kernel), catalog.get::<GpuFunction>(row.function).unwrap_or_default());
        let variant = variants.entry((name, catalog.name(function.code), row.code_object)).or_default();
        let key = row
            .address
            .map_or_else(|| Identity::Text(sources.origin(&row), catalog.name(row.text)), Identity::Address);
        let (known, tally) = variant.instructions.entry(key).or_insert((row, Tally::default()));
        if known.text.is_none() && !row.text.is_none() || variant.function.id.is_none() {
            (*known, variant.function) = (row, function);
        }
        tallies.remove(&row.id).inspect(|own| tally.merge(own));
    }
    variants.retain(|(name, ..), _| is_chosen.is_none_or(|is_chosen| is_chosen(name)));

    let (launches, lanes) = (launches::by_name(recording), lanes_of_gpus(catalog));
    let finish = |((name, ..), variant): ((&'a str, _, _), Gathered<'a>)| {
        variant.finish(name, launches.get(name), lanes, &sources)
    };
    let mut kernels = Vec::from_iter(variants.into_iter().map(finish));
    // A thread trace lists the whole code object.
    if kernels.iter().any(|kernel| kernel.tally.weights() != [0; 3]) {
        kernels.retain(|kernel| kernel.tally.weights() != [0; 3]);
    }
    put_in_order(&mut kernels);

    let is_sampled = imports::is_measured(recording, Table::PcSamples);
    let unknown = sum_of_known(tallies.values().map(|tally| tally.samples)).filter(|_| is_chosen.is_none());
    let samples = sum_of_known(kernels.iter().map(|kernel| kernel.tally.samples).chain([unknown]));
    let [samples, unknown_samples] = [samples, unknown].map(|count| is_sampled.then(|| count.unwrap_or(0)));
    let expected_samples =
        pc_samples::expected(recording).filter(|_| is_chosen.is_none()).map(|expected| expected.all);
    let gaps = warnings::gaps(recording, &[], 0);
    Annotation {
        complete: gaps.complete,
        warnings: gaps.warnings,
        samples,
        unknown_samples,
        expected_samples,
        kernels,
    }
}

/// By kernel, for those too that have no instructions.
pub fn launchers(recording: &Recording) -> FxHashMap<String, Vec<Launcher>> {
    launches::by_name(recording)
        .into_iter()
        .map(|(name, launches)| (name.into(), launches.launchers))
        .collect()
}

/// The busiest name first. Of its variants, the one that an autotuner settled on ran last, and comes first.
fn put_in_order(kernels: &mut [AnnotatedKernel]) {
    let mut totals = FxHashMap::<_, Tally>::default();
    kernels.iter().for_each(|kernel| totals.entry(kernel.name).or_default().merge(&kernel.tally));
    kernels.sort_by_key(|AnnotatedKernel { name, tally, .. }| {
        (Reverse(totals[name].weights()), *name, Reverse((tally.last_sample_ns, tally.weights())))
    });
    for variants in kernels.chunk_by_mut(|a, b| a.name == b.name) {
        (1..).zip(variants).for_each(|(number, kernel)| kernel.variant = number);
    }
}

/// The width of a wave, if every GPU that was used has the same, and only one.
fn lanes_of_gpus(catalog: &Catalog) -> Option<i64> {
    let used = catalog.all::<Track>().filter_map(|track| catalog.get::<Gpu>(track.gpu));
    let mut widths = used.map(|gpu| match catalog.name(gpu.architecture) {
        name if name.starts_with("sm_") => Some(32),
        name if name.starts_with("gfx9") => Some(64),
        _ => None,
    });
    widths.next()?.filter(|&first| widths.all(|other| other == Some(first)))
}

impl<'a> Sources<'a> {
    fn of(catalog: &'a Catalog) -> Self {
        let line = |row: SourceLine| ((catalog.name(row.file), row.line), catalog.name(row.text));
        Self { catalog, lines: catalog.all().map(line).collect() }
    }

    fn origin(&self, instruction: &Instruction) -> Origin<'a> {
        let place = |function, file, line: Option<i64>| {
            let (function, file) = (text(self.catalog.name(function)), self.catalog.name(file));
            SourcePlace {
                file: text(file),
                line,
                function,
                source: line.and_then(|line| self.lines.get(&(file, line)).copied()),
            }
        };
        let mut places = self
            .catalog
            .inlined(instruction.frame)
            .map(|frame| place(frame.function, frame.file, frame.line));
        let own = || place(Default::default(), instruction.file, instruction.line);
        Origin { place: places.next().unwrap_or_else(own), inlined_at: places.collect() }
    }
}

impl<'a> Gathered<'a> {
    fn finish(
        self,
        name: &'a str,
        launches: Option<&Launches>,
        lanes: Option<i64>,
        sources: &Sources<'a>,
    ) -> AnnotatedKernel<'a> {
        let (catalog, function, mut whole) = (sources.catalog, self.function, Tally::default());
        self.instructions.values().for_each(|(_, tally)| whole.merge(tally));
        let offset = |address: Option<i64>| address.map(|address| address.wrapping_sub(function.address));
        let annotated = |(row, mut tally): (Instruction, Tally<'a>)| {
            tally.measured_like(&whole);
            let (origin, text) = (sources.origin(&row), text(catalog.name(row.text)));
            let (offset, waits_for) = (offset(row.address), offset(row.waits_for));
            AnnotatedInstruction { offset, text, origin, tally, waits_for, ..Default::default() }
        };
        let mut instructions = Vec::from_iter(self.instructions.into_values().map(annotated));
        blame_loads(&mut instructions);

        let last = launches.map(|launches| launches.last).unwrap_or_default();
        let is_wide = whole.masks.keys().any(|mask| mask >> 32 != 0);
        AnnotatedKernel {
            name: text(name),
            variant: 1,
            code: text(catalog.name(function.code)),
            architecture: text(catalog.name(function.architecture)),
            resources: Resources {
                lanes: function.lanes.or(is_wide.then_some(64)).or(lanes),
                registers: function.registers.or(last.registers),
                scalar_registers: function.scalar_registers.or(last.scalar_registers),
                accumulation_registers: function.accumulation_registers.or(last.accumulation_registers),
                static_shared_bytes: function.static_shared_bytes.or(last.static_shared_bytes),
                dynamic_shared_bytes: last.dynamic_shared_bytes,
                local_bytes: function.local_bytes.or(last.local_bytes),
                spilled_registers: function.spilled_registers,
            },
            count: launches.map(|launches| launches.count),
            total_ns: launches.map(|launches| launches.total_ns),
            launched_from: launches.map(|launches| launches.launchers.clone()).unwrap_or_default(),
            tally: whole,
            lines: lines(&instructions),
            instructions,
        }
    }
}

fn blame_loads(instructions: &mut [AnnotatedInstruction]) {
    let numbers = FxHashMap::from_iter(instructions.iter().map(|instruction| instruction.offset).zip(0..));
    for user in 0..instructions.len() {
        let AnnotatedInstruction { waits_for, tally, .. } = &instructions[user];
        let (samples, cycles) = (tally.load_stalls(), tally.waiting_cycles());
        if let Some(&load) = waits_for.and_then(|offset| numbers.get(&Some(offset))) {
            let load: &mut AnnotatedInstruction = &mut instructions[load];
            load.awaited_samples = sum_of_known([load.awaited_samples, samples]);
            load.awaited_cycles = sum_of_known([load.awaited_cycles, cycles]);
        }
    }
}

fn lines<'a>(instructions: &[AnnotatedInstruction<'a>]) -> Vec<AnnotatedLine<'a>> {
    let mut tallies = BTreeMap::<_, Tally>::new();
    for instruction in instructions.iter().filter(|instruction| instruction.origin.place.line.is_some()) {
        tallies.entry(&instruction.origin).or_default().merge(&instruction.tally);
    }
    let mut lines = Vec::from_iter(
        tallies.into_iter().map(|(origin, tally)| AnnotatedLine { origin: origin.clone(), tally }),
    );
    lines.sort_by_key(|line| Reverse(line.tally.weights()));
    lines
}
