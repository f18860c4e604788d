//! Reads one of CUPTI's buffers, before and after CUPTI gives it back.
//!
//! One unfinished record holds a whole buffer back, for seconds behind a long kernel or a deep queue,
//! and a kill would lose it all. But a flush completes the finished records in place, and marks the
//! others with the top bit of their kind. That is not documented, so it is checked: times must lie
//! within the run, and what was read early must equal what CUPTI later delivers.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use lanescope_cupti::Cupti;
use lanescope_model::wire::Pending;

use crate::buffers::Buffer;
use crate::decode::{Activity, Prefix};

const UNFINISHED: u32 = 1 << 31;

/// The size in words of each kind of record, learnt at first sight.
pub(crate) struct Sizes {
    cupti: &'static Cupti,
    words: [usize; 128],
}

impl Sizes {
    pub(crate) fn new(cupti: &'static Cupti) -> Self {
        Self { cupti, words: [0; 128] }
    }

    fn of(&mut self, kind: u32) -> Option<usize> {
        let words = self.words.get_mut(kind as usize)?;
        if *words == 0 {
            *words = self.cupti.record_size(kind)? / 8;
        }
        Some(*words)
    }
}

/// The buffer is not laid out as we expect.
#[derive(Debug)]
pub(crate) struct Surprise(pub(crate) &'static str);

struct Record {
    activity: Activity,
    is_marked: bool,
    next: usize,
}

/// A buffer that CUPTI has been lent. Positions count words.
pub(crate) struct Lent {
    pub(crate) buffer: Buffer,
    pub(crate) at: u64,
    /// Records before this have been taken.
    taken: usize,
    /// Of the work taken early.
    digest: u64,
    /// Where the records ended at the last scan.
    seen: usize,
}

/// How a returned buffer compared with what was read early.
pub(crate) struct Delivered {
    pub(crate) agrees: bool,
    /// Work that was given back before it had ended.
    pub(crate) timeless: u64,
}

fn add_to_digest(digest: u64, activity: &Activity) -> u64 {
    let Some(work) = activity.work() else { return digest };
    [work.start, work.end, work.correlation]
        .iter()
        .fold(digest, |sum, word| sum.rotate_left(7).wrapping_mul(0x9e37_79b9) ^ word)
}

impl Lent {
    pub(crate) fn new(buffer: Buffer, at: u64) -> Self {
        Self { buffer, at, taken: 0, digest: 0, seen: 0 }
    }

    /// As far as scans have seen.
    pub(crate) fn used_bytes(&self) -> usize {
        self.seen * 8
    }

    /// `None` past the last record.
    fn record_at(&self, position: usize, sizes: &mut Sizes) -> Result<Option<Record>, Surprise> {
        // Acquire: the kind says whether the rest is complete, so it is read first.
        let marked_kind = self.buffer.words().get(position).map_or(0, |word| word.load(Acquire) as u32);
        let kind = marked_kind & !UNFINISHED;
        if kind == 0 {
            return Ok(None);
        }
        let next = position + sizes.of(kind).ok_or(Surprise("a record of an unknown kind"))?;
        let words =
            self.buffer.words().get(position..next).ok_or(Surprise("a record past the buffer's end"))?;
        let mut prefix = Prefix::default();
        prefix.iter_mut().zip(words).for_each(|(copy, word)| *copy = word.load(Relaxed));
        Ok(Some(Record { activity: Activity::decode(kind, &prefix), is_marked: marked_kind != kind, next }))
    }

    /// Takes the finished records up to the first that is not, and returns the ids of the work from there on.
    pub(crate) fn scan(
        &mut self,
        sizes: &mut Sizes,
        run: &RangeInclusive<u64>,
        mut take: impl FnMut(Activity),
    ) -> Result<Option<Pending>, Surprise> {
        let (mut position, mut pending) = (self.taken, None::<Pending>);
        while let Some(record) = self.record_at(position, sizes)? {
            let is_finished = !record.is_marked && !record.activity.lacks_times();
            let work = record.activity.work().copied();
            if is_finished && position == self.taken {
                if work.is_some_and(|work| !run.contains(&work.start) || !run.contains(&work.end)) {
                    return Err(Surprise("a time outside the run"));
                }
                (self.taken, self.digest) = (record.next, add_to_digest(self.digest, &record.activity));
                take(record.activity);
            } else if let Some(id @ 1..) = work.map(|work| work.correlation) {
                let span = pending.get_or_insert(Pending { unused: 0, first: id, last: id });
                (span.first, span.last) = (span.first.min(id), span.last.max(id));
            }
            position = record.next;
        }
        self.seen = position;
        Ok(pending)
    }

    /// Takes what scans have not, once CUPTI has given the buffer back.
    pub(crate) fn deliver(
        &self,
        valid_bytes: usize,
        sizes: &mut Sizes,
        mut take: impl FnMut(Activity),
    ) -> Result<Delivered, Surprise> {
        let (mut position, mut digest, mut timeless) = (0, 0, 0);
        while position * 8 < valid_bytes
            && let Some(Record { activity, next, .. }) = self.record_at(position, sizes)?
        {
            if position < self.taken {
                digest = add_to_digest(digest, &activity);
            } else if activity.lacks_times() {
                timeless += 1;
            } else {
                take(activity);
            }
            position = next;
        }
        Ok(Delivered { agrees: digest == self.digest, timeless })
    }
}
