//! What the page asks.

use std::net::TcpStream;
use std::ops::Range;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard};

use crate::http::{Head, is_closed};
use crate::threads::lock;
use crate::timeline::{Row, Rows};

const MOST_CELLS: i64 = 8192;

pub(crate) struct Request<'a> {
    parameters: Vec<(String, String)>,
    stream: &'a TcpStream,
}

/// Says which parameter is wrong.
pub(crate) type Refusal = String;

impl<'a> Request<'a> {
    pub(crate) fn of(head: &Head<'a>) -> Self {
        let parameters = form_urlencoded::parse(head.query.as_bytes()).into_owned().collect();
        Self { parameters, stream: head.stream }
    }

    /// While it waits the page may move on, and its work would then only hold up the next.
    pub(crate) fn wait_for<'m, T>(&self, turn: &'m Mutex<T>) -> Result<MutexGuard<'m, T>, Refusal> {
        let at_once = turn.try_lock().ok();
        at_once
            .or_else(|| Some(lock(turn)).filter(|_| !is_closed(self.stream)))
            .ok_or("it was given up".into())
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.parameters.iter().find(|pair| pair.0 == key).map(|pair| pair.1.as_str())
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
    pub(crate) fn rows<'r>(&self, all: &'r Rows) -> Result<Vec<(usize, &'r Row)>, Refusal> {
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

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[test]
    fn a_request_that_was_given_up_while_it_waited_gets_no_turn() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let page = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let stream = &listener.accept().unwrap().0;
        let request = Request::of(&Head { path: "/", query: "", host: "", stream });
        // A poisoned lock takes the same way as one that is held.
        let turn = Mutex::new(());
        std::thread::scope(|scope| {
            scope
                .spawn(|| {
                    let _held = lock(&turn);
                    panic!()
                })
                .join()
                .unwrap_err()
        });
        assert!(request.wait_for(&turn).is_ok());
        drop(page);
        assert_eq!(stream.peek(&mut [0]).unwrap(), 0);
        assert!(request.wait_for(&turn).is_err());
    }
}
