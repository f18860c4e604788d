//! The questions that read every event of a window: its statistics, and the next event with some name.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_analysis::on_cores;
use lanescope_model::Table;
use lanescope_store::Block;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::event::Address;
use super::summary::MOST_ROWS;
use super::{brief, kernel, names, top};
use crate::request::{Refusal, Request};
use crate::subject::Subject;
use crate::timeline::{Events, KINDS, Piece, Windows, overlaps, touches};

#[derive(Clone, Copy, Default, Serialize)]
struct Sum {
    count: u64,
    total_ns: i64,
    max_ns: i64,
}

impl Sum {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        (self.total_ns, self.max_ns) =
            (self.total_ns.saturating_add(other.total_ns), self.max_ns.max(other.max_ns));
    }
}

fn slices(subject: &Subject) -> impl Iterator<Item = &Block> {
    subject.timeline.blocks.iter().filter(|block| !matches!(block.table, Table::Samples | Table::PcSamples))
}

/// An event counts as far as it lies in the window.
pub(crate) fn statistics(subject: &Subject, request: &Request) -> Result<Value, Refusal> {
    let (window, rows) = (request.window()?, request.rows(&subject.rows)?);
    let windows = Windows::from_iter(rows.iter().map(|(_, row)| (row.track, row.window(&window))));
    let blocks = Vec::from_iter(slices(subject).filter(|block| touches(block, &windows)));
    let tallies = on_cores(&blocks, |sums: &mut FxHashMap<(u16, i64), Sum>, block| {
        for (track, pieces) in Events::read(subject.recording(), block).tracks() {
            let Some(window) = windows.get(&track) else { continue };
            for piece in pieces.filter(|piece| overlaps(piece, window)) {
                let ns = piece.end.min(window.end).saturating_sub(piece.start.max(window.start));
                sums.entry((piece.kind, piece.name)).or_default().add(Sum {
                    count: 1,
                    total_ns: ns,
                    max_ns: ns,
                });
            }
        }
    });
    // Each part has its own ids for the names.
    let (catalog, mut by_name) = (subject.recording().catalog(), BTreeMap::<_, (Piece, Sum)>::new());
    for ((kind, name), sum) in tallies.into_iter().flatten() {
        let piece = Piece::event(kind, name, 0, 0);
        by_name.entry((names::full(&piece, catalog), kind)).or_insert((piece, Sum::default())).1.add(sum);
    }
    let mut sums = Vec::from_iter(by_name.into_values());
    sums.sort_by_key(|(_, sum)| Reverse(sum.total_ns));
    let mut answer = top(&sums.iter().map(|(_, sum)| sum).collect::<Vec<_>>(), MOST_ROWS, |_| Value::Null);
    for (row, (piece, _)) in answer["rows"].as_array_mut().into_iter().flatten().zip(&sums) {
        let (kind, name) = (&KINDS[usize::from(piece.kind)], names::full(piece, catalog));
        row["key"] = json!((kind.table == Table::Kernels).then(|| kernel::key(&name)));
        (row["kind"], row["short"], row["name"]) =
            (kind.label.into(), names::short(piece, catalog).into(), name.into());
    }
    answer["damaged_files"] = subject.recording().damage().len().into();
    Ok(brief(answer))
}

/// The first event after the start and the row that are given, or the last before them, whose name has the `text` in any
/// case, or is that of the kernel `key`.
pub(crate) fn search(subject: &Subject, request: &Request) -> Result<Value, Refusal> {
    let (text, key) = (request.text("text").unwrap_or_default().to_lowercase(), request.text("key"));
    let (catalog, is_back) = (subject.recording().catalog(), request.text("back").is_some());
    // Going back is going forwards in a mirror.
    let mirrored = |number: i64| if is_back { !number } else { number };
    let after = (mirrored(request.number("start")?), mirrored(request.number("row")?));
    let matches = |piece: &Piece| match key {
        Some(key) => kernel::key(&names::full(piece, catalog)) == key,
        None => [names::full(piece, catalog), names::short(piece, catalog).into()]
            .iter()
            .any(|name| name.to_lowercase().contains(&text)),
    };
    let reach = |block: &Block| {
        let row = subject.rows.of_track(*block.tracks.end());
        let [a, b] =
            [block.times.start(), block.times.end()].map(|&ns| mirrored(row.map_or(ns, |row| row.shown(ns))));
        (a.min(b), a.max(b))
    };
    let mut blocks = Vec::from_iter(
        slices(subject)
            .filter(|block| key.is_none() || block.table == Table::Kernels)
            .map(|block| (reach(block), block)),
    );
    blocks.retain(|&((_, last), _)| last >= after.0);
    blocks.sort_by_key(|&(reach, _)| reach);
    let nearest = AtomicI64::new(i64::MAX);
    type Found = (Option<((i64, i64), Address)>, FxHashMap<(u16, i64), bool>);
    let found = on_cores(&blocks, |(best, verdicts): &mut Found, &((first, _), block)| {
        if first > nearest.load(Relaxed) {
            return;
        }
        for (track, pieces) in Events::read(subject.recording(), block).tracks() {
            let Some(number) = subject.rows.number_of(track) else { continue };
            for piece in pieces {
                let place = (mirrored(subject.rows.rows[number].shown(piece.start)), mirrored(number as i64));
                let is_nearer = place > after && best.as_ref().is_none_or(|(known, _)| place < *known);
                if is_nearer && *verdicts.entry((piece.kind, piece.name)).or_insert_with(|| matches(&piece)) {
                    *best = Some((place, Address::of(subject, number, &piece)));
                    nearest.fetch_min(place.0, Relaxed);
                }
            }
        }
    });
    Ok(json!(
        found
            .into_iter()
            .filter_map(|(best, _)| best)
            .min_by_key(|(place, _)| *place)
            .map(|(_, address)| address)
    ))
}
