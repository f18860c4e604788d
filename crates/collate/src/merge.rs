//! Merges the streams of a channel by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use lanescope_channel::{Owner, Reader};
use lanescope_model::wire::Head;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamKey {
    pub(crate) owner: Owner,
    pub(crate) stream: u64,
}

/// Words read from a stream and not yet handed on.
#[derive(Default)]
struct Backlog {
    words: Vec<u64>,
    position: usize,
    /// Words before this were held back last time. They are due whatever their time says, so that a
    /// spoilt time cannot block its stream.
    overdue: usize,
    ended: bool,
}

impl Backlog {
    /// The time of the next record, if it is due.
    fn due(&self, now: u64) -> Option<u64> {
        let time = *self.words.get(self.position + 1)?;
        (time <= now || self.position < self.overdue).then_some(time.min(now))
    }
}

/// Consecutive records of one stream, with no other stream's record between them. Each has at least a
/// head and a time.
pub(crate) struct Run<'a> {
    rest: &'a [u64],
    /// The first record is due whatever its time says; the others are up to this.
    limit: u64,
    until: u64,
    is_malformed: bool,
}

impl<'a> Iterator for Run<'a> {
    type Item = &'a [u64];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u64]> {
        let &[head, time, ..] = self.rest else { return None };
        if time > std::mem::replace(&mut self.limit, self.until) {
            return None;
        }
        let length = Head(head).words();
        let record = self.rest.split_off(..length).filter(|_| length >= Head::WORDS);
        if record.is_none() {
            (self.rest, self.is_malformed) = (&[], true);
        }
        record
    }
}

pub(crate) struct Merger {
    pub(crate) reader: Reader,
    backlogs: FxHashMap<StreamKey, Backlog>,
    /// Emptied backlogs, whose memory is already paged in.
    spare: Vec<Vec<u64>>,
    /// Stretches of words that were not records.
    pub(crate) malformed: u64,
}

impl Merger {
    pub(crate) fn new(reader: Reader) -> Self {
        Self { reader, backlogs: FxHashMap::default(), spare: Vec::new(), malformed: 0 }
    }

    /// Copies out what has been published, and returns the number of words.
    pub(crate) fn poll(&mut self) -> usize {
        let mut words = 0;
        self.reader.poll(|piece| {
            let key = StreamKey { owner: piece.owner, stream: piece.stream };
            let fresh = || Backlog { words: self.spare.pop().unwrap_or_default(), ..Backlog::default() };
            let backlog = self.backlogs.entry(key).or_insert_with(fresh);
            backlog.words.extend_from_slice(piece.words);
            backlog.ended |= piece.last;
            words += piece.words.len();
        });
        words
    }

    /// Hands on, in order of time, the records written up to `now`, which was read before the poll. A
    /// later record may have a cause that the poll missed, so it waits for the next round. `take` may
    /// leave a run early, but takes at least one record. Returns the streams that have ended.
    pub(crate) fn merge(&mut self, now: u64, mut take: impl FnMut(StreamKey, &mut Run)) -> Vec<StreamKey> {
        let mut backlogs: Vec<_> = self.backlogs.iter_mut().collect();
        backlogs.sort_unstable_by_key(|(key, _)| **key);
        let due =
            |(index, (_, backlog)): (usize, &(_, &mut Backlog))| Some(Reverse((backlog.due(now)?, index)));
        let mut heads: BinaryHeap<_> = backlogs.iter().enumerate().filter_map(due).collect();
        while let Some(Reverse((_, index))) = heads.pop() {
            let until = heads.peek().map_or(now, |next| next.0.0);
            let (key, backlog) = &mut backlogs[index];
            let mut run =
                Run { rest: &backlog.words[backlog.position..], limit: u64::MAX, until, is_malformed: false };
            take(**key, &mut run);
            self.malformed += u64::from(run.is_malformed);
            backlog.position = backlog.words.len() - run.rest.len();
            heads.extend(backlog.due(now).map(|time| Reverse((time, index))));
        }

        let mut ended = Vec::new();
        self.backlogs.retain(|&key, backlog| {
            backlog.words.drain(..std::mem::take(&mut backlog.position));
            backlog.overdue = backlog.words.len();
            if backlog.words.is_empty() {
                ended.extend(backlog.ended.then_some(key));
                if self.spare.len() < 2 {
                    self.spare.push(std::mem::take(&mut backlog.words));
                }
            }
            backlog.overdue > 0
        });
        ended
    }
}
