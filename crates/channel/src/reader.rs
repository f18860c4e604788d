//! The reading end. It trusts nothing in the shared memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustc_hash::FxHashMap;

use crate::layout::{Channel, DATA, FREE, Field, LAST, Owner, PROGRESS, SEALED, SEQUENCE, STREAM};

/// The next words of a stream: whole records, in the order written.
#[derive(Debug)]
pub struct Piece<'a> {
    pub owner: Owner,
    pub stream: u64,
    pub words: &'a [u64],
    /// The writer has ended the stream.
    pub last: bool,
}

/// How far a stream has been read.
#[derive(Default)]
struct Cursor {
    sequence: u64,
    words_read: usize,
}

/// The one reader of a channel.
pub struct Reader {
    channel: Arc<Channel>,
    cursors: FxHashMap<(Owner, u64), Cursor>,
    /// Scratch: (owner, stream, sequence, chunk) of the chunks that hold words.
    found: Vec<(Owner, u64, u64, usize)>,
    words: Vec<u64>,
}

impl Reader {
    pub fn new(channel: Arc<Channel>) -> Self {
        Self { channel, cursors: FxHashMap::default(), found: Vec::new(), words: Vec::new() }
    }

    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Hands over at least all that was published before the call, and frees the chunks it empties.
    pub fn poll(&mut self, mut take: impl FnMut(Piece)) {
        self.find_chunks();
        let channel = &*self.channel;
        for &(owner, stream, sequence, index) in &self.found {
            let cursor = self.cursors.entry((owner, stream)).or_default();
            // The chunk before this one was claimed or sealed after we looked: next time.
            if sequence != cursor.sequence {
                continue;
            }
            let chunk = channel.chunk(index);
            let progress = chunk[PROGRESS].load(Acquire);
            let begin = DATA + cursor.words_read;
            let end = (progress as u32 as usize).clamp(begin, chunk.len());
            self.words.clear();
            self.words.extend(chunk[begin..end].iter().map(|word| word.load(Relaxed)));
            cursor.words_read = end - DATA;
            if progress & SEALED != 0 {
                *cursor = Cursor { sequence: sequence.wrapping_add(1), words_read: 0 };
                free(channel, index);
            }
            let last = progress & (SEALED | LAST) == SEALED | LAST;
            if last {
                self.cursors.remove(&(owner, stream));
            }
            if last || !self.words.is_empty() {
                take(Piece { owner, stream, words: &self.words, last });
            }
        }
        let jammed = channel.field(Field::Jammed);
        if jammed.load(Relaxed) != 0 && channel.owners().iter().any(|owner| owner.load(Relaxed) == FREE) {
            jammed.store(0, Relaxed);
        }
    }

    /// Frees what a dead process held. Poll between its death and this call, or its last words are lost.
    pub fn release(&mut self, dead: Owner) {
        self.cursors.retain(|&(owner, _), _| owner != dead);
        for (index, owner) in self.channel.owners().iter().enumerate() {
            if owner.load(Relaxed) == dead {
                free(&self.channel, index);
            }
        }
    }

    fn find_chunks(&mut self) {
        self.found.clear();
        for (index, owner) in self.channel.owners().iter().enumerate() {
            if owner.load(Relaxed) == FREE {
                continue;
            }
            let chunk = self.channel.chunk(index);
            // The stream and sequence are valid only once the first record is published.
            if chunk[PROGRESS].load(Acquire) != 0 {
                let (stream, sequence) = (chunk[STREAM].load(Relaxed), chunk[SEQUENCE].load(Relaxed));
                self.found.push((owner.load(Relaxed), stream, sequence, index));
            }
        }
        self.found.sort_unstable();
    }
}

impl Drop for Reader {
    /// Writers that outlive the reader should not wait for it.
    fn drop(&mut self) {
        self.channel.field(Field::Jammed).store(1, Relaxed);
    }
}

fn free(channel: &Channel, index: usize) {
    channel.chunk(index)[PROGRESS].store(0, Relaxed);
    channel.owners()[index].store(FREE, Release);
    channel.field(Field::SearchFrom).fetch_min(index as u64, Relaxed);
}
