//! The critical path, as pieces on the timeline's rows.

use std::collections::BTreeMap;
use std::ops::Range;

use lanescope_analysis::critical_path;
use lanescope_words::names::short_kernel;
use serde_json::{Value, json};

use super::names::{Numbered, SHORT};
use crate::request::{Refusal, Request};
use crate::subject::Subject;
use crate::threads::lock;

/// About 150 MB and a second. Of a larger recording, the path is that of the window that is shown.
const MOST_EVENTS: u64 = 2_000_000;

pub(crate) struct Path {
    /// `None` for the whole run.
    asked: Option<Range<i64>>,
    /// In order, in the page's time.
    legs: Vec<Leg>,
    /// Each with its kind.
    names: Vec<(String, &'static str)>,
}

#[derive(Clone)]
struct Leg {
    span: Range<i64>,
    row: usize,
    name: usize,
}

impl Path {
    fn of(subject: &Subject, asked: Option<Range<i64>>) -> Self {
        let (mut legs, mut names, _turn) = (Vec::new(), Numbered::new(), lock(&subject.turn));
        let on_clock = |ns: i64| ns.saturating_add(subject.rows.origin);
        let window = asked.as_ref().map(|asked| on_clock(asked.start)..on_clock(asked.end));
        critical_path(subject.recording(), window, MOST_EVENTS, |slice| {
            let Some(number) = subject.rows.number_of(slice.track) else { return };
            let (row, kind) = (&subject.rows.rows[number], slice.kind.label());
            let name = names.place((slice.name.to_owned(), kind), || (short_kernel(slice.name, SHORT), kind));
            legs.push(Leg {
                span: row.shown(slice.span.start)..row.shown(slice.span.end),
                row: number,
                name,
            });
        });
        legs.reverse();
        Self { asked, legs, names: names.list }
    }

    fn serves(&self, window: &Range<i64>) -> bool {
        let covers = |span: Range<i64>| span.start <= window.start && window.end <= span.end;
        let found =
            self.legs.first().zip(self.legs.last()).map(|(first, last)| first.span.start..last.span.end);
        self.asked.as_ref().is_none_or(|asked| asked == window || found.is_some_and(covers))
    }
}

pub(crate) fn of_request(subject: &Subject, request: &Request) -> Result<Value, Refusal> {
    Ok(answer(subject, &request.window()?, request.width()?, &mut *request.wait_for(&subject.path)?))
}

pub(crate) fn answer(subject: &Subject, window: &Range<i64>, width: i64, known: &mut Option<Path>) -> Value {
    known.take_if(|path| !path.serves(window));
    let path = known.get_or_insert_with(|| Path::of(subject, subject.is_large().then(|| window.clone())));
    let first = path.legs.partition_point(|leg| leg.span.end <= window.start);
    let shown = &path.legs[first..][..path.legs[first..].partition_point(|leg| leg.span.start < window.end)];
    let (mut legs, mut names) = (Vec::new(), Numbered::new());
    let (length, cell) =
        (|leg: &Leg| leg.span.end - leg.span.start, |leg: &Leg| leg.span.start.div_euclid(width));
    // Short legs that begin together are shown as the place where most of their time lies.
    for run in shown.chunk_by(|a, b| length(a).max(length(b)) < width && cell(a) == cell(b)) {
        let mut times = BTreeMap::<_, i64>::new();
        run.iter().for_each(|leg| *times.entry((leg.row, leg.name)).or_default() += length(leg));
        if let Some(((row, name), _)) = times.into_iter().max_by_key(|&(_, ns)| ns) {
            let (start, end) = (run[0].span.start, run[run.len() - 1].span.end);
            legs.extend([start, end - start, names.place(name, || &path.names[name]) as i64, row as i64]);
        }
    }
    json!({ "legs": legs, "names": names.list })
}
