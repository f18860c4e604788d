//! All about one event: its columns, its stack, and the events that it is tied to.

use std::cmp::Reverse;

use lanescope_analysis::{Frames, Stacks, base_name};
use lanescope_model::rows::Instruction;
use lanescope_model::{
    Catalog, Cell, Column, IdSpace, NULL, NameId, PathId, Schema, StackId, Table, TrackId,
};
use lanescope_store::Query;
use lanescope_words::names::short_function;
use serde::Serialize;
use serde_json::{Value, json};

use super::names::{self, SHORT};
use super::{brief, kernel};
use crate::request::{Refusal, Request};
use crate::subject::Subject;
use crate::timeline::{KINDS, Piece};

const WORK: [Table; 4] = [Table::Kernels, Table::Copies, Table::Memsets, Table::Graphs];
/// A launch is looked for among so many rows before its work, and work among so many after its launch.
const SEARCHED_ROWS: usize = 1_000_000;
/// A GPU's clock may be off by so much, which can put work before its launch.
const SLACK_NS: i64 = 10_000_000;
const MOST_ARROWS: usize = 200;
const MOST_FRAMES: usize = 500;
/// Numbers that mean something only to other tables.
const IDS: [&str; 7] = ["id", "parent", "launch", "wave", "vendor_id", "woken_ns", "weight_ns"];

/// How the page knows an event.
#[derive(Serialize)]
pub(super) struct Address {
    row: usize,
    kind: u16,
    start: i64,
    length: i64,
    tag: u32,
}

impl Address {
    pub(super) fn of(subject: &Subject, row: usize, piece: &Piece) -> Self {
        Self {
            row,
            kind: piece.kind,
            start: subject.rows.rows[row].shown(piece.start),
            length: piece.length(),
            tag: piece.tag(),
        }
    }
}

struct Event {
    schema: &'static Schema,
    cells: Vec<i64>,
}

impl Event {
    fn get(&self, column: &str) -> Option<i64> {
        let position = self.schema.position(column)?;
        Some(self.cells[position])
            .filter(|&cell| cell != NULL && Some(cell) != self.schema.columns[position].absent)
    }
}

pub(crate) fn answer(subject: &Subject, request: &Request) -> Result<Value, Refusal> {
    let (recording, number) = (subject.recording(), request.number::<u16>("kind")?);
    let row =
        subject.rows.rows.get(request.number::<usize>("row")?).ok_or("this recording has no such row")?;
    let kind = KINDS.get(usize::from(number)).ok_or("there is no such kind")?;
    let (start, length) =
        (row.origin.saturating_add(request.number("start")?), request.number::<i64>("length")?);
    let query = Query {
        window: Some(start..start.saturating_add(1)),
        tracks: Some([row.track].into()),
        columns: None,
    };
    let schema = kind.table.schema();
    let mut rows = recording.rows(kind.table, &query, &Vec::from_iter(0..schema.width()));
    let (name_at, tag) = (schema.position(kind.named_by), request.number::<u32>("tag")?);
    let piece_of = |cells: &[i64]| {
        let length = schema.end_of(cells).saturating_sub(cells[Schema::START]);
        Piece::event(number, name_at.map_or(NULL, |at| cells[at]), cells[Schema::START], length)
    };
    while rows.advance(recording) {
        let piece = piece_of(rows.row());
        if (piece.start, piece.length(), piece.tag()) == (start, length, tag) {
            let (event, catalog) = (Event { schema, cells: rows.row().into() }, recording.catalog());
            let name = names::full(&piece, catalog);
            let facts = schema
                .columns
                .iter()
                .filter(|column| column.name != kind.named_by || column.name == "instruction");
            let (causes, effects) = ties(subject, kind.table, &event, row.track, start);
            return Ok(brief(json!({
                "short": names::short(&piece, catalog),
                "key": matches!(kind.table, Table::Kernels | Table::Waves).then(|| kernel::key(&name)),
                "name": name,
                "facts": Vec::from_iter(facts.filter_map(|column| Some((column.name, fact(&event, column, subject)?)))),
                "stacks": stacks(&event, catalog),
                "causes": causes,
                "effects": effects,
            })));
        }
    }
    Ok(Value::Null)
}

fn fact(event: &Event, column: &Column, subject: &Subject) -> Option<Value> {
    let (cell, catalog) = (event.get(column.name)?, subject.recording().catalog());
    if let Some((_, label)) = column.codes.iter().find(|code| code.0 == cell) {
        let words = label
            .char_indices()
            .flat_map(|(at, c)| (at > 0 && c.is_uppercase()).then_some(' ').into_iter().chain([c]));
        return Some(String::from_iter(words).to_lowercase().into());
    }
    match (column.name, column.refers_to) {
        ("track" | "start_ns" | "duration_ns", _) => None,
        ("unfinished" | "status" | "cpu_ns", _) if cell == 0 => None,
        (name, _) if IDS.contains(&name) => None,
        ("mask_low" | "mask_high" | "object", _) => Some(format!("{cell:#x}").into()),
        (_, None) => Some(cell.into()),
        (_, Some(Table::Names)) => Some(catalog.name(NameId(cell)).into()),
        (_, Some(Table::Tracks)) => Some(subject.rows.of_track(TrackId(cell))?.label.clone().into()),
        (_, Some(Table::RangePaths)) => {
            let mut labels = Vec::from_iter(
                catalog.labels(PathId(cell)).take(MOST_FRAMES).map(|path| catalog.name(path.name)),
            );
            labels.reverse();
            let is_estimate = catalog.labels(PathId(cell)).next()?.estimated;
            Some((labels.join(" › ") + if is_estimate { " (matched by time)" } else { "" }).into())
        }
        (_, Some(Table::Instructions)) => {
            let instruction = catalog.get::<Instruction>(cell)?;
            Some(format!("{}:{}", catalog.name(instruction.file), instruction.line?).into())
        }
        _ => None,
    }
}

/// By column, the innermost frame first.
fn stacks(event: &Event, catalog: &Catalog) -> Vec<(&'static str, Vec<Value>)> {
    let mut stacks = Stacks::new(catalog, Frames::Telling);
    let stack = |column| {
        let innermost = stacks.resolve(StackId::from_cell(event.get(column)?));
        let frame = |node| {
            let (function, site) = (stacks.function(node), stacks.site(node));
            let place = base_name(site.file).to_owned()
                + &site.line.map(|line| format!(":{line}")).unwrap_or_default();
            let is_origin = node == stacks.origin(innermost);
            json!({ "short": short_function(&function.name, SHORT), "kind": function.kind, "place": place, "is_origin": is_origin })
        };
        Some((column, stacks.outwards(innermost).take(MOST_FRAMES).map(frame).collect()))
    };
    ["stack", "capture_stack", "waker_stack"].into_iter().filter_map(stack).collect()
}

/// What led to it, and what it led to.
fn ties(
    subject: &Subject,
    table: Table,
    event: &Event,
    track: TrackId,
    start: i64,
) -> (Vec<Address>, Vec<Address>) {
    let find = |tables: &[Table], column, id: Option<i64>, is_back| {
        id.map(|id| with_id(subject, tables, column, id, (track, start), is_back)).unwrap_or_default()
    };
    match table {
        Table::Calls => (Vec::new(), find(&WORK, "launch", event.get("id"), false)),
        Table::Waits => {
            let waker = event.get("waker").and_then(|waker| subject.rows.number_of(TrackId(waker)));
            let moment = |(row, ns)| Address::of(subject, row, &Piece::event(u16::MAX, NULL, ns, 0));
            (Vec::from_iter(waker.zip(event.get("woken_ns")).map(moment)), Vec::new())
        }
        _ => (find(&[Table::Calls], "id", event.get("launch"), true), Vec::new()),
    }
}

/// The rows whose `column` is `id`, in the part of a track, and near a time.
fn with_id(
    subject: &Subject,
    tables: &[Table],
    column: &str,
    id: i64,
    (track, ns): (TrackId, i64),
    is_back: bool,
) -> Vec<Address> {
    let is_candidate = |block: &&lanescope_store::Block| {
        let is_in_reach = if is_back {
            *block.times.start() <= ns.saturating_add(SLACK_NS)
        } else {
            *block.times.end() >= ns.saturating_sub(SLACK_NS)
        };
        tables.contains(&block.table)
            && IdSpace::part_of(*block.tracks.end()) == IdSpace::part_of(track)
            && is_in_reach
    };
    let mut blocks = Vec::from_iter(subject.timeline.blocks.iter().filter(is_candidate));
    blocks.sort_by_key(|block| (is_back.then_some(Reverse(*block.times.start())), *block.times.start()));
    let (mut found, mut searched) = (Vec::new(), 0);
    for block in blocks {
        let kind = KINDS.iter().position(|kind| kind.table == block.table).unwrap_or_default() as u16;
        if subject.recording().columns(block, [column])[0].contains(&id) {
            let columns = [column, "track", "start_ns", "duration_ns", KINDS[usize::from(kind)].named_by];
            let [ids, tracks, starts, lengths, names] = subject.recording().columns(block, columns);
            for at in (0..ids.len()).filter(|&at| ids[at] == id) {
                let piece = Piece::event(kind, names[at], starts[at], lengths[at]);
                found.extend(
                    subject.rows.number_of(TrackId(tracks[at])).map(|row| Address::of(subject, row, &piece)),
                );
            }
        }
        searched += block.rows;
        if searched > SEARCHED_ROWS || is_back && !found.is_empty() {
            break;
        }
    }
    found.sort_by_key(|address| address.start);
    found.truncate(MOST_ARROWS);
    found
}
