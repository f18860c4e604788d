//! Calls of instrumented functions. They stand among a thread's ranges, so they nest with those and label launches.

use std::sync::mpsc::Receiver;

use lanescope_model::rows::{Call, Instrumented, Range, Role};
use lanescope_model::{NameId, wire};

use crate::Output;
use crate::process::Process;
use crate::thread::{OpenRange, Thread, since};

/// Of the functions that are open, only so many of the innermost label a launch or a sample.
const MAX_LABELS: usize = 64;

pub struct Chosen {
    pub name: String,
    pub module: String,
    /// Its address and size, unless it is Python's.
    pub code: Option<(u64, u64)>,
    pub skip_cause: &'static str,
}

#[derive(Default)]
pub struct Functions {
    /// A function's number is its place in this, and it comes before any process has that.
    feed: Option<Receiver<Chosen>>,
    least_ns: i64,
    /// Each with whether it has changed since it was written.
    rows: Vec<(Instrumented, bool)>,
}

#[derive(Clone, Copy)]
pub(crate) struct OpenFunction {
    number: u32,
    /// [`Thread::begun`], as it began.
    begun: u32,
}

impl Functions {
    /// A call that is shorter than `least_ns` has no row, unless a range or an API's call began inside it.
    pub fn new(feed: Receiver<Chosen>, least_ns: i64) -> Self {
        Self { feed: Some(feed), least_ns, rows: Vec::new() }
    }
}

impl Output {
    /// Writes the counts that have changed.
    pub fn count_functions(&mut self) {
        self.learn_functions();
        for (row, has_changed) in &mut self.functions.rows {
            if std::mem::take(has_changed) {
                self.batch.push(*row);
            }
        }
    }

    #[cold]
    fn learn_functions(&mut self) {
        while let Some(chosen) = self.functions.feed.as_ref().and_then(|feed| feed.try_recv().ok()) {
            let [name, module, skip_cause] =
                [&*chosen.name, &chosen.module, chosen.skip_cause].map(|it| self.intern(it));
            let (address, bytes) = chosen.code.map(|(address, bytes)| (address as i64, bytes as i64)).unzip();
            let row = Instrumented {
                id: self.ids.fresh(),
                name,
                module,
                address,
                bytes,
                skip_cause,
                ..Default::default()
            };
            self.functions.rows.push((row, true));
        }
    }
}

#[inline(always)]
pub(crate) fn as_call(open: &Range, now_ns: i64, status: Option<i64>) -> Call {
    let Range { track, start_ns, name, id, parent, external_id, .. } = *open;
    let (duration_ns, role) = (since(start_ns, now_ns), Role::Function);
    Call { track, start_ns, duration_ns, name, id, parent, external_id, role, status, ..Call::default() }
}

impl Process {
    #[inline(always)]
    pub(crate) fn enter_function(
        &mut self,
        enter: wire::FunctionEnter,
        start_ns: i64,
        thread: &mut Thread,
        out: &mut Output,
    ) {
        if out.functions.rows.len() <= enter.function as usize {
            out.learn_functions();
        }
        let known = out.functions.rows.get_mut(enter.function as usize).filter(|_| !self.hides(thread));
        let Some((function, has_changed)) = known else { return };
        (function.calls, *has_changed) = (function.calls + 1, true);
        let (name, id, parent) = (function.name, out.ids.correlation(enter.id), self.parent(thread));
        out.open(id, parent);
        let (track, external_id) = (self.track(thread, out), thread.external_id);
        let row = Range { track, start_ns, name, id, parent, external_id, ..Range::default() };
        let function = Some(OpenFunction { number: enter.function, begun: thread.begun });
        thread.ranges.push(OpenRange { key: enter.id as u32, row, function });
        thread.path = None;
    }
}

impl Thread {
    #[inline(always)]
    pub(crate) fn leave_function(&mut self, key: u32, status: i64, now_ns: i64, out: &mut Output) {
        let Some(index) = self.ranges.iter().rposition(|range| range.key == key) else { return };
        let OpenRange { row, function: Some(function), .. } = &self.ranges[index] else { return };
        if since(row.start_ns, now_ns) >= out.functions.least_ns || function.begun != self.begun {
            out.batch.push(as_call(row, now_ns, Some(status)));
        } else if let Some((function, has_changed)) = out.functions.rows.get_mut(function.number as usize) {
            (function.short_calls, *has_changed) = (function.short_calls + 1, true);
        }
        out.release(row.id, true);
        self.forget_range(index);
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = NameId> {
        let mut outer =
            self.ranges.iter().filter(|open| open.function.is_some()).count().saturating_sub(MAX_LABELS);
        let mut is_outer = move |open: &&OpenRange| {
            open.function.is_some() && outer.checked_sub(1).map(|rest| outer = rest).is_some()
        };
        self.ranges.iter().filter(move |open| !is_outer(open)).map(|open| open.row.name)
    }
}
