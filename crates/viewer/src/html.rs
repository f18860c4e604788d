//! The page with its answers inside, as one file that is small enough to attach to a ticket.

use std::io::{self, Write};
use std::ops::Range;

use serde_json::{Map, Value, json};

use crate::answers::{self, flame, kernel, path, picture, summary};
use crate::page;
use crate::request::width;
use crate::source::Source;
use crate::subject::Subject;
use crate::threads::lock;
use crate::timeline::MOST_LANES;

const MOST_BYTES: usize = 5_000_000;

/// These are halved together until the file fits.
const TABLE_ROWS: usize = 128;
const FLAME_NODES: usize = 16_000;
const KERNELS: usize = 8;
const INSTRUCTIONS: usize = 1024;
const TIMELINE_ROWS: usize = 48;
const CELLS: i64 = 3_000;

pub fn write_html(source: Source, mut out: impl Write) -> io::Result<()> {
    let subject = Subject::new(source);
    let (report, profile) = ((subject.source.summarize)(subject.recording()), flame::of_whole(&subject));
    let (listings, whole) = (kernel::Listings::of(&subject, None), 0..subject.rows.duration.max(1));
    let evidence = summary::evidence(&subject, &report)
        .filter(|it| !report.verdict.findings.is_empty() && it.end - it.start < whole.end / 2);
    subject.series();
    for halvings in 0..=TABLE_ROWS.ilog2() {
        let mut rows = Vec::from_iter(subject.rows.rows.iter().enumerate());
        rows.sort_by_key(|(_, row)| row.is_folded);
        rows.truncate((TIMELINE_ROWS >> (halvings / 2)).max(1));
        let lanes = MOST_LANES >> (halvings + 2).min(6);
        let view = |window: &Range<i64>| {
            let width = width(window, CELLS >> halvings);
            json!({
                "from": window.start,
                "to": window.end,
                "picture": picture::answer(&subject, &rows, window, width, lanes, None).without_lanes_from(lanes),
                "path": (!subject.is_large() || *window != whole).then(|| path::answer(&subject, window, width, &mut lock(&subject.path))),
            })
        };
        let names =
            Vec::from_iter(report.kernels.iter().take(TABLE_ROWS >> halvings).map(|kernel| &*kernel.name));
        let with_listings = Vec::from_iter(listings.hottest().take((KERNELS >> (halvings / 2)).max(1)));
        let kernels = names.iter().chain(&with_listings).map(|name| {
            let instructions = if with_listings.contains(name) { INSTRUCTIONS >> halvings } else { 0 };
            (kernel::key(name), listings.answer(name, instructions))
        });
        let answers = json!({
            "opening": answers::opening(vec![answers::side(&subject, &subject, &rows)]),
            "summary": summary::answer(&subject, &report, &listings, TABLE_ROWS >> halvings),
            "flame": profile.answer(FLAME_NODES >> halvings),
            "views": Vec::from_iter(evidence.iter().chain([&whole]).map(view)),
            "kernels": Value::from(Map::from_iter(kernels)),
        });
        let page = page::with(Some(&answers.to_string()));
        if page.len() <= MOST_BYTES {
            return out.write_all(page.as_bytes()).and_then(|()| out.flush());
        }
    }
    Err(io::Error::other("even its briefest page is over 5 MB; use `lanescope view`"))
}
