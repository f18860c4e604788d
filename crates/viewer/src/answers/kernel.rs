//! One kernel: where it was launched from, and its source and instructions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use lanescope_analysis::{AnnotatedInstruction, AnnotatedKernel, Annotation, SourcePlace, Tally, annotate};
use lanescope_model::rows::Instruction;
use lanescope_store::digest;
use lanescope_words::names::{short_function, short_kernel};
use lanescope_words::stalls::in_words;
use serde_json::{Value, json};

use super::names::{Numbered, SHORT};
use super::{brief, top};
use crate::request::{Refusal, Request};
use crate::subject::Subject;

const MOST_INSTRUCTIONS: usize = 20_000;
const MOST_VARIANTS: usize = 8;
const MOST_LAUNCHERS: usize = 10;
const MOST_MASKS: usize = 8;
const MOST_STALLS: usize = 6;

/// What a URL knows a kernel by, in any recording.
pub(crate) fn key(name: &str) -> String {
    digest(name.as_bytes())[..12].into()
}

pub(crate) fn answer(subject: &Subject, request: &Request) -> Result<Value, Refusal> {
    let (wanted, _turn) = (request.text("key").ok_or("`key` is missing")?, request.wait_for(&subject.turn)?);
    let listings = Listings::of(subject, Some(&|name| key(name) == wanted));
    let launched = subject.launchers().keys().map(String::as_str).find(|name| key(name) == wanted);
    Ok(listings
        .hottest()
        .next()
        .or(launched)
        .map_or(Value::Null, |name| listings.answer(name, MOST_INSTRUCTIONS)))
}

pub(crate) struct Listings<'a> {
    subject: &'a Subject,
    annotation: Option<Annotation<'a>>,
}

impl<'a> Listings<'a> {
    pub(crate) fn of(subject: &'a Subject, is_chosen: Option<&dyn Fn(&str) -> bool>) -> Self {
        let has_instructions = subject.recording().catalog().all::<Instruction>().next().is_some();
        Self { subject, annotation: has_instructions.then(|| annotate(subject.recording(), is_chosen)) }
    }

    /// Those that have instructions. A file of samples may have no other word of its kernels.
    pub(super) fn table(&self, most: usize) -> Value {
        let kernels = self.annotation.iter().flat_map(|it| it.kernels.chunk_by(|a, b| a.name == b.name)).map(|variants| {
            let (name, samples) = (variants[0].name.unwrap_or_default(), variants.iter().map(|it| it.tally.samples));
            let short = if name.is_empty() { "(no name)".into() } else { short_kernel(name, SHORT) };
            json!({
                "name": name, "short": short, "key": key(name), "samples": lanescope_analysis::sum_of_known(samples),
                "mean_lanes": variants[0].tally.mean_lanes(),
            })
        });
        top(&Vec::from_iter(kernels), most, |_| Value::Null)
    }

    fn variants(&self) -> impl Iterator<Item = &AnnotatedKernel<'a>> {
        self.annotation.iter().flat_map(|annotation| &annotation.kernels)
    }

    pub(crate) fn hottest(&self) -> impl Iterator<Item = &str> {
        self.variants().filter(|kernel| kernel.variant == 1).map(|kernel| kernel.name.unwrap_or_default())
    }

    /// With no room for instructions, it says only how many variants have some.
    pub(crate) fn answer(&self, name: &str, most_instructions: usize) -> Value {
        let variants =
            Vec::from_iter(self.variants().filter(|kernel| kernel.name.unwrap_or_default() == name));
        let shown = variants.iter().take(MOST_VARIANTS.min(most_instructions));
        let from = self.subject.launchers().get(name).map_or(&[][..], Vec::as_slice);
        brief(json!({
            "name": name, "short": short_kernel(name, SHORT),
            "launched_from": top(from, MOST_LAUNCHERS, |it| json!({ "function": short_function(&it.function, SHORT) })),
            "variant_count": variants.len(),
            "variants": Vec::from_iter(shown.map(|kernel| listing(kernel, (most_instructions / kernel.variant).max(1)))),
            "warnings": self.subject.source.warnings.iter().take(MOST_VARIANTS).collect::<Vec<_>>(),
        }))
    }
}

fn listing<'a>(kernel: &AnnotatedKernel<'a>, most: usize) -> Value {
    let mut shown = Vec::from_iter(kernel.instructions.iter().enumerate());
    shown.sort_by_key(|(_, instruction)| Reverse(instruction.tally.weights()));
    shown.truncate(most);
    // With neither offsets nor lines there is no order to go back to.
    shown.sort_by_key(|&(place, it)| it.offset.or(it.origin.place.line).map(|_| place));

    let mut lines = Numbered::new();
    let mut line_of = |place: &SourcePlace<'a>| Some(lines.place((place.file, place.line?), || *place));
    let instruction = |&(_, it): &(_, &AnnotatedInstruction<'a>)| {
        json!({
            "offset": it.offset, "text": it.text, "tally": tally(&it.tally), "waits_for": it.waits_for,
            "awaited": it.awaited_samples.or(it.awaited_cycles),
            "lines": Vec::from_iter([&it.origin.place].into_iter().chain(&it.origin.inlined_at).filter_map(&mut line_of)),
        })
    };
    let instructions = Vec::from_iter(shown.iter().map(instruction));
    // A line counts what was inlined into it, as a caller does in a flame graph.
    let mut tallies = BTreeMap::<_, Tally>::new();
    for line in &kernel.lines {
        let places = [&line.origin.place].into_iter().chain(&line.origin.inlined_at);
        for place in BTreeSet::from_iter(places.map(|place| (place.file, place.line))) {
            tallies.entry(place).or_default().merge(&line.tally);
        }
    }
    let line = |place: &SourcePlace<'a>| {
        json!({
            "file": place.file, "line": place.line, "source": place.source.map(|text| text.replace('\t', "    ")),
            "tally": tallies.get(&(place.file, place.line)).map(tally),
        })
    };
    json!({
        "variant": kernel.variant, "architecture": kernel.architecture, "resources": kernel.resources,
        "tally": tally(&kernel.tally), "instruction_count": kernel.instructions.len(), "instructions": instructions,
        "lines": Vec::from_iter(lines.list.iter().map(line)),
    })
}

fn tally(tally: &Tally) -> Value {
    let stalls =
        tally.top_stalls().into_iter().take(MOST_STALLS).map(|(reason, count)| (in_words(reason), count));
    let masks =
        tally.top_masks().into_iter().take(MOST_MASKS).map(|(mask, count)| (format!("{mask:#x}"), count));
    let mut fields = json!({
        "samples": tally.samples, "cycles": tally.cycles.latency_cycles, "hits": tally.hits(), "mean_lanes": tally.mean_lanes(),
        "stalls": Vec::from_iter(stalls), "masks": Vec::from_iter(masks), "mask_count": tally.masks.values().sum::<i64>(),
        "sectors": tally.sectors, "least_sectors": tally.least_sectors,
    });
    // Most instructions have little.
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null() && *value != json!([])));
    fields
}
