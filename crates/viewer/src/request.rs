//! What the page asks.

use std::ops::Range;
use std::str::FromStr;

use crate::timeline::{Row, Rows};

const MOST_CELLS: i64 = 8192;

/// The parameters of a URL.
pub(crate) struct Request(Vec<(String, String)>);

/// Says which parameter is wrong.
pub(crate) type Refusal = String;

impl Request {
    pub(crate) fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.0 == key).map(|pair| pair.1.as_str())
    }

    pub(crate) fn number<T: FromStr>(&self, key: &str) -> Result<T, Refusal> {
        self.text(key)
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| format!("`{key}` must be a whole number"))
    }

    pub(crate) fn window(&self) -> Result<Range<i64>, Refusal> {
        let window = self.number("from")?..self.number("to")?;
        Some(window).filter(|window| !window.is_empty()).ok_or_else(|| "`to` must be after `from`".into())
    }

    /// The nanoseconds below which events are joined.
    pub(crate) fn width(&self) -> Result<i64, Refusal> {
        Ok(width(&self.window()?, self.number::<i64>("cells")?.clamp(1, MOST_CELLS)))
    }

    /// With no such parameter, all of them.
    pub(crate) fn rows<'a>(&self, all: &'a Rows) -> Result<Vec<(usize, &'a Row)>, Refusal> {
        let Some(list) = self.text("rows") else { return Ok(all.rows.iter().enumerate().collect()) };
        let chosen = numbers(list, all.rows.len()).ok_or("this recording has no such row")?;
        Ok(chosen.into_iter().map(|number| (number, &all.rows[number])).collect())
    }
}

/// From a list such as `3,5-9`, in order. All must be below `limit`.
pub(crate) fn numbers(list: &str, limit: usize) -> Option<Vec<usize>> {
    let mut is_chosen = vec![false; limit];
    for run in list.split(',').filter(|run| !run.is_empty()) {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        is_chosen.get_mut(first.trim().parse::<usize>().ok()?..=last.trim().parse().ok()?)?.fill(true);
    }
    Some((0..limit).filter(|&number| is_chosen[number]).collect())
}

/// Rounded down to three bits, so that it changes seldom in a zoom.
pub(crate) fn width(window: &Range<i64>, cells: i64) -> i64 {
    let exact = (window.end.saturating_sub(window.start) / cells).max(1);
    let dropped = exact.ilog2().saturating_sub(2);
    exact >> dropped << dropped
}
