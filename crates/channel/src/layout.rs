//! Where each field lies in a channel's memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::clock::TickSource;
use crate::memory::{Memory, Word};

/// Names a process for as long as it runs one program. Never zero, and never used twice.
pub type Owner = u64;

/// The longest record that fits the default chunk.
pub const MAX_RECORD_WORDS: usize = Config::CHUNK_WORDS - DATA;

/// The header's fields. Those that change often lie on a later cache line than the rest.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    ChunkCount = 0,
    ChunkWords = 1,
    PatienceNs = 2,
    Settings = 3,
    UsesCounter = 4,
    Jammed = 5,
    /// A [`Switch`].
    Switch = 6,
    Finished = 7,
    Tickets = 8,
    IdBlocks = 9,
    /// Where to begin the search for a free chunk. Favouring low chunks keeps the resident set small.
    SearchFrom = 10,
    Dropped = 11,
    WaitedNs = 12,
    Skipped = 13,
}

const HEADER_WORDS: usize = 16;

pub(crate) const FREE: Owner = 0;

pub(crate) const PROGRESS: usize = 0;
pub(crate) const STREAM: usize = 1;
pub(crate) const SEQUENCE: usize = 2;
pub(crate) const DATA: usize = 3;

/// In `progress`: the writer has left this chunk.
pub(crate) const SEALED: u64 = 1 << 32;
/// In `progress`: no chunk follows in this stream.
pub(crate) const LAST: u64 = 1 << 33;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub chunk_count: usize,
    pub chunk_words: usize,
    /// How long a writer waits for a free chunk before it drops.
    pub patience: Duration,
    pub ticks: TickSource,
    /// Passed from the reader to the writers, and not looked at here.
    pub settings: u64,
}

impl Config {
    /// 16 KiB: a thread changes chunk once in hundreds of records, and 64 MiB serve 4,096 threads.
    const CHUNK_WORDS: usize = 2048;
    pub const CHUNK_BYTES: usize = Self::CHUNK_WORDS * 8;

    pub fn with_bytes(bytes: usize, ticks: TickSource) -> Self {
        Self {
            chunk_count: bytes / Self::CHUNK_BYTES,
            chunk_words: Self::CHUNK_WORDS,
            patience: Duration::from_millis(500),
            ticks,
            settings: 0,
        }
    }

    pub(crate) fn total_words(&self) -> Option<usize> {
        let usable = self.chunk_count > 0 && self.chunk_words > DATA;
        let words = self.chunk_count.checked_mul(self.chunk_words.checked_add(1)?)?;
        words.checked_add(HEADER_WORDS).filter(|&words| usable && words < usize::MAX / 16)
    }
}

/// The reader's last request: a count of them in the high half, and below it of the pauses, above a bit for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch(pub u64);

impl Switch {
    pub fn is_paused(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn pauses(self) -> u32 {
        self.0 as u32 >> 1
    }
}

/// One process's view of a channel.
pub struct Channel {
    pub(crate) memory: Memory,
    /// A private copy, so that a scribble on the header cannot move the bounds.
    config: Config,
}

impl Channel {
    /// Lays a new channel over zeroed memory.
    pub(crate) fn format(memory: Memory, config: Config) -> Self {
        let channel = Self { memory, config };
        for (field, value) in [
            (Field::ChunkCount, config.chunk_count as u64),
            (Field::ChunkWords, config.chunk_words as u64),
            (Field::PatienceNs, config.patience.as_nanos() as u64),
            (Field::Settings, config.settings),
            (Field::UsesCounter, u64::from(config.ticks == TickSource::Counter)),
        ] {
            channel.field(field).store(value, Relaxed);
        }
        channel
    }

    /// Views memory that another process has formatted.
    #[cfg(not(loom))]
    pub(crate) fn adopt(memory: Memory) -> Option<Self> {
        let header = memory.words().get(..HEADER_WORDS)?;
        let read = |field: Field| header[field as usize].load(Relaxed);
        let config = Config {
            chunk_count: read(Field::ChunkCount) as usize,
            chunk_words: read(Field::ChunkWords) as usize,
            patience: Duration::from_nanos(read(Field::PatienceNs)),
            ticks: if read(Field::UsesCounter) == 1 { TickSource::Counter } else { TickSource::MonotonicRaw },
            settings: read(Field::Settings),
        };
        (config.total_words()? == memory.words().len()).then_some(Self { memory, config })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn new_owner(&self) -> Owner {
        self.ticket()
    }

    /// A number, from 1, that no other process on this channel gets.
    pub fn new_id_block(&self) -> u64 {
        self.field(Field::IdBlocks).fetch_add(1, Relaxed) + 1
    }

    /// Asks the writers to pause or to go on. Only the reader calls it.
    pub fn throw_switch(&self, is_paused: bool) {
        let (last, bit) = (self.switch(), u32::from(is_paused));
        let (requests, pauses) = ((last.0 >> 32) + 1, last.pauses() + bit);
        self.field(Field::Switch).store(requests << 32 | u64::from(pauses << 1 | bit), Relaxed);
    }

    #[inline(always)]
    pub fn switch(&self) -> Switch {
        Switch(self.field(Field::Switch).load(Relaxed))
    }

    /// Says that nothing more will be read.
    pub fn finish(&self) {
        self.field(Field::Finished).store(1, Relaxed);
    }

    pub fn is_finished(&self) -> bool {
        self.field(Field::Finished).load(Relaxed) == 1
    }

    pub fn count_dropped(&self, records: u64) {
        self.field(Field::Dropped).fetch_add(records, Relaxed);
    }

    /// The records that found no room.
    pub fn dropped(&self) -> u64 {
        self.field(Field::Dropped).load(Relaxed)
    }

    /// For a record that its thread could not even try to write. It is safe in a signal handler.
    pub fn count_skipped(&self) {
        self.field(Field::Skipped).fetch_add(1, Relaxed);
    }

    pub fn skipped(&self) -> u64 {
        self.field(Field::Skipped).load(Relaxed)
    }

    /// How long writers have waited for room, summed over threads.
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.field(Field::WaitedNs).load(Relaxed))
    }

    pub(crate) fn ticket(&self) -> u64 {
        self.field(Field::Tickets).fetch_add(1, Relaxed).wrapping_add(1).max(1)
    }

    #[inline(always)]
    pub(crate) fn field(&self, field: Field) -> &Word {
        &self.memory.words()[field as usize]
    }

    pub(crate) fn owners(&self) -> &[Word] {
        &self.memory.words()[HEADER_WORDS..][..self.config.chunk_count]
    }

    pub(crate) fn chunk(&self, index: usize) -> &[Word] {
        let Config { chunk_count, chunk_words, .. } = self.config;
        &self.memory.words()[HEADER_WORDS + chunk_count + index * chunk_words..][..chunk_words]
    }
}
