//! The call tree of a selection, down to the share that the page can show.

use std::collections::BTreeSet;

use lanescope_analysis::{CodeKind, Direction, Frames, Profile, Selection, Tree, base_name};
use lanescope_words::names::{fit, short_function, short_kernel};
use serde_json::{Value, json};

use super::kernel;
use super::names::{Numbered, SHORT};
use crate::request::{Refusal, Request};
use crate::subject::Subject;

pub(crate) const MOST_NODES: usize = 40_000;
const LEAST_SHARE: f64 = 1e-4;
const LONGEST_NAME: usize = 300;

pub(crate) struct Flame<'a>(Profile<'a>, &'a Subject);

pub(crate) fn of_whole(subject: &Subject) -> Flame<'_> {
    Flame(Profile::read(subject.recording(), &Selection::default(), Frames::Telling), subject)
}

/// One window can be on one clock only, which is that of the first row.
pub(crate) fn of_area(subject: &Subject, request: &Request) -> Result<Value, Refusal> {
    let (rows, window) = (request.rows(&subject.rows)?, request.window()?);
    let (_, first) = rows.first().ok_or("no row is selected")?;
    let tracks = BTreeSet::from_iter(
        rows.iter().filter(|(_, row)| row.origin == first.origin).map(|(_, row)| row.track),
    );
    let (left_out, _turn) = (rows.len() - tracks.len(), request.wait_for(&subject.turn)?);
    let selection =
        Selection { window: Some(first.window(&window)), tracks: Some(tracks), ..Selection::default() };
    let mut answer =
        Flame(Profile::read(subject.recording(), &selection, Frames::Telling), subject).answer(MOST_NODES);
    answer["rows_on_other_clocks"] = left_out.into();
    Ok(answer)
}

impl Flame<'_> {
    pub(crate) fn answer(&self, most_nodes: usize) -> Value {
        let (mut share, tree) = (LEAST_SHARE, |share| Tree::new(&self.0, Direction::TopDown, share));
        while share < 0.1 && tree(share).nth(most_nodes).is_some() {
            share *= 2.0;
        }
        let (mut nodes, mut frames, total) = (Vec::new(), Numbered::new(), self.0.total());
        for node in tree(share).take(most_nodes) {
            let frame = frames.place((node.name, node.kind, node.file, node.line), || {
                let shorten = match node.kind {
                    CodeKind::Kernel => short_kernel,
                    kind if kind.is_machine_code() => short_function,
                    _ => fit,
                };
                let place = node.file.map(|file| fit(base_name(file), SHORT) + &node.line.map(|line| format!(":{line}")).unwrap_or_default());
                json!({
                    "short": shorten(node.name, SHORT), "name": fit(node.name, LONGEST_NAME), "kind": node.kind, "place": place,
                    "key": (node.kind == CodeKind::Kernel).then(|| kernel::key(node.name)),
                })
            });
            let (parent, times) = (node.parent.map_or(-1, |parent| parent as i64), node.times);
            nodes.extend([parent, frame as i64, times.cpu_ns, times.wait_ns, times.gpu_ns]);
        }
        json!({ "frames": frames.list, "nodes": nodes, "totals": [total.cpu_ns, total.wait_ns, total.gpu_ns], "least_share": share,
"damaged_files": self.1.recording().damage().len() })
    }
}
