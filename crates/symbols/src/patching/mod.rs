//! Works out which functions can be patched, and how. Where it is in doubt, it says no.

mod hazards;
mod moving;

use std::collections::BTreeMap;

use hazards::Survey;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use lanescope_model::instrumentation::Patch;

use crate::demangle::function_name;
use crate::elf::Elf;
use crate::unwind_table::{Entry, Frames};

/// They are no functions in their own right, but take a share of one's work.
const PIECES: [&str; 2] = [".part", "._omp_fn"];

pub struct Candidate {
    pub name: String,
    pub address: u64,
    pub bytes: u64,
    pub tracing: Tracing,
}

pub enum Tracing {
    /// Its function has no number yet.
    Patched(Patch),
    /// It was built with `-finstrument-functions`.
    Hooked,
    Skipped(&'static str),
}

/// By address, each function's size and symbol.
type Symbols<'a> = BTreeMap<u64, (u64, &'a [u8])>;

fn decoder(file: &Elf, address: u64, bytes: u64) -> Decoder<'_> {
    let code = file.loaded_from(address).unwrap_or_default();
    Decoder::with_ip(64, code.get(..bytes as usize).unwrap_or(code), address, DecoderOptions::NONE)
}

fn near_target(instruction: &Instruction) -> Option<u64> {
    Some(instruction.near_branch_target()).filter(|&target| target != 0)
}

fn entry_at<'e, 'a>(entries: &'e [Entry<'a>], address: u64) -> Option<&'e Entry<'a>> {
    entries[..entries.partition_point(|it| it.initial_address() <= address)]
        .last()
        .filter(|it| it.contains(address))
}

pub(crate) fn candidates<'a>(
    file: &'a Elf,
    symbols: &Symbols<'a>,
    name_by_address: impl Fn(u64) -> String,
    is_chosen: impl Fn(&str, u64) -> bool,
) -> Vec<Candidate> {
    let frames = Frames::of(file).filter(|_| file.is_x86_64());
    let entries = frames.as_ref().map_or(&[][..], |frames| &frames.entries);
    let named = symbols.iter().filter_map(|(&address, &(bytes, symbol))| {
        let text = String::from_utf8_lossy(symbol);
        let piece = PIECES.into_iter().find(|piece| text.contains(&format!("{piece}."))).unwrap_or_default();
        let bytes = if bytes == 0 {
            entry_at(entries, address).map_or(0, |it| it.end_address() - address)
        } else {
            bytes
        };
        (!text.contains(".cold")).then(|| (address, bytes, function_name(symbol) + piece, Some(symbol)))
    });
    let is_unnamed = |address| {
        symbols
            .range(..=address)
            .next_back()
            .is_none_or(|(start, (bytes, _))| address - start >= (*bytes).max(1))
    };
    let unnamed = entries.iter().map(|it| (it.initial_address(), it.len())).filter(|it| is_unnamed(it.0));
    let unnamed = unnamed.map(|(address, bytes)| (address, bytes, name_by_address(address), None));
    let mut chosen =
        Vec::from_iter(named.chain(unnamed).filter(|(_, bytes, name, _)| is_chosen(name, *bytes)));
    if chosen.is_empty() {
        return Vec::new();
    }
    chosen.sort_unstable_by_key(|it| it.0);
    let mut survey = Survey::of(file, entries, symbols);
    // Code with no name that nothing calls may be a piece of another function.
    chosen.retain(|&(address, .., symbol)| symbol.is_some() || survey.is_called(address));
    let judge = |(address, bytes, name, symbol): (u64, u64, String, Option<&[u8]>)| {
        let unwinding = frames.as_ref().zip(entry_at(entries, address));
        let tracing = survey.judge(address, bytes, symbol.unwrap_or_default(), unwinding);
        Candidate { name, address, bytes, tracing: tracing.unwrap_or_else(Tracing::Skipped) }
    };
    chosen.into_iter().map(judge).collect()
}
