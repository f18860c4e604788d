//! Moves rows from the collator to the journal.

use std::time::{Duration, Instant};

use lanescope_collate::{Collator, Output};
use lanescope_store::{Error, PartWriter};

/// Small enough to encode while it is still in the processor's cache.
const FRAME_BYTES: usize = 256 << 10;
/// What a kill of the recorder can cost.
const COMMIT_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Sink {
    writer: PartWriter,
    last_commit: Instant,
    last_provisional: Instant,
    first_failure: Option<Error>,
}

impl Sink {
    pub(crate) fn new(writer: PartWriter) -> Self {
        Self { writer, last_commit: Instant::now(), last_provisional: Instant::now(), first_failure: None }
    }

    /// Returns the bytes read from the channel.
    pub(crate) fn drain(&mut self, collator: &mut Collator) -> usize {
        let bytes = collator.drain(|output| {
            if output.batch.bytes() >= FRAME_BYTES || self.last_commit.elapsed() >= COMMIT_EVERY {
                self.commit(output);
            }
        });
        if self.last_provisional.elapsed() >= COMMIT_EVERY {
            self.commit(&mut collator.output);
            // These rows are written again when they close, so a failure here loses nothing.
            let _ = self.writer.append_provisional(&collator.open_rows());
            self.last_provisional = Instant::now();
        }
        bytes
    }

    pub(crate) fn commit(&mut self, output: &mut Output) {
        self.last_commit = Instant::now();
        if output.batch.is_empty() {
            return;
        }
        let failure = self.writer.append(&output.batch).err();
        self.first_failure = self.first_failure.take().or(failure);
        output.batch.clear();
    }

    /// Returns the first thing that went wrong.
    pub(crate) fn finish(mut self, output: &mut Output, end_ns: i64) -> Option<Error> {
        self.commit(output);
        let finished = self.writer.finish(end_ns);
        self.first_failure.or(finished.err())
    }
}
