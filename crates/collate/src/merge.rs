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
    #[inline(always)]
    fn due(&self, now: u64) -> Option<u64> {
        let time = *self.words.get(self.position + 1)?;
        (time <= now || self.position < self.overdue).then_some(time.min(now))
    }
}

/// Consecutive records of one stream, with no other stream's record between them.
pub(crate) struct Run<'a> {
    backlog: &'a mut Backlog,
    now: u64,
    until: u64,
    malformed: &'a mut u64,
}

impl Run<'_> {
    #[inline(always)]
    pub(crate) fn next_record(&mut self) -> Option<&[u64]> {
        self.backlog.due(self.now).filter(|&time| time <= self.until)?;
        let rest = &self.backlog.words[self.backlog.position..];
        let length = Head(rest[0]).words();
        if !(Head::WORDS..=rest.len()).contains(&length) {
            *self.malformed += 1;
            self.backlog.position = self.backlog.words.len();
            return None;
        }
        self.backlog.position += length;
        Some(&rest[..length])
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
    pub(crate) fn merge(&mut self, now: u64, mut take: impl FnMut(StreamKey, Run)) -> Vec<StreamKey> {
        let mut backlogs: Vec<_> = self.backlogs.iter_mut().collect();
        backlogs.sort_unstable_by_key(|(key, _)| **key);
        let due =
            |(index, (_, backlog)): (usize, &(_, &mut Backlog))| Some(Reverse((backlog.due(now)?, index)));
        let mut heads: BinaryHeap<_> = backlogs.iter().enumerate().filter_map(due).collect();
        while let Some(Reverse((_, index))) = heads.pop() {
            let until = heads.peek().map_or(now, |next| next.0.0);
            let (key, backlog) = &mut backlogs[index];
            take(**key, Run { backlog, now, until, malformed: &mut self.malformed });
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
