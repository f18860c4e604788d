//! Walks back through the observed times, always to whatever held things up.

use std::ops::Range;

use super::graph::{Act, Edge, Graph, Index, NONE};

#[derive(Clone, Copy)]
pub(super) enum Part {
    /// The act itself.
    Own,
    /// The thread's code before it.
    Run,
    /// From when it was free to go on, until it did. With no edge, nothing is known before it.
    Lag(Option<Edge>),
}

pub(super) struct Piece<'g> {
    pub(super) act: &'g Act,
    pub(super) part: Part,
    pub(super) span: Range<i64>,
}

impl Piece<'_> {
    pub(super) fn ns(&self) -> i64 {
        self.span.end - self.span.start
    }
}

/// Visits pieces that fill `span` exactly, the latest first, from an act that is under way at its end.
pub(super) fn walk<'g>(
    graph: &'g Graph,
    mut index: Index,
    span: Range<i64>,
    mut visit: impl FnMut(Piece<'g>),
) {
    let mut now = span.end;
    while now > span.start {
        let act = graph.act(index);
        let mut back_to = |time: i64, part| {
            let time = time.clamp(span.start, now);
            if time < now {
                visit(Piece { act, part, span: time..std::mem::replace(&mut now, time) });
            }
        };
        let (is_work, binding) = (graph.traits_of(act).is_work(), graph.binding(act));
        if is_work || binding.is_none() {
            back_to(act.start, Part::Own);
        }
        index = match binding {
            Some(edge) => {
                back_to(edge.at, Part::Lag(binding));
                edge.from
            }
            None if act.previous != NONE => {
                back_to(graph.act(act.previous).end, Part::Run);
                act.previous
            }
            None => return back_to(span.start, Part::Lag(None)),
        };
    }
}
