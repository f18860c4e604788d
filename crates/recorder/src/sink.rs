//! Moves rows from the collator to the journal, and counts those that the disk refuses.

use std::time::{Duration, Instant};

use lanescope_collate::{Collator, Output};
use lanescope_model::rows::NoticeKind;
use lanescope_store::{Error, PartWriter};

/// Small enough to encode while it is still in the processor's cache.
const FRAME_BYTES: usize = 256 << 10;
/// What a kill of the recorder can cost.
const COMMIT_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Sink {
    writer: PartWriter,
    last_commit: Instant,
    last_provisional: Instant,
    /// The first failure, and the rows that all of them cost.
    failure: Option<(Error, u64)>,
}

impl Sink {
    pub(crate) fn new(writer: PartWriter) -> Self {
        Self { writer, last_commit: Instant::now(), last_provisional: Instant::now(), failure: None }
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
        let (appended, rows) = (self.writer.append(&output.batch), output.batch.event_count() as u64);
        output.batch.clear();
        if let Err(error) = appended {
            let (first, lost) = self.failure.get_or_insert((error, 0));
            *lost += rows;
            let cause = match &*first {
                Error::Io { cause, .. } => cause.to_string(),
                other => other.to_string(),
            };
            output.note(NoticeKind::Loss, &format!("rows could not be written: {cause}"), rows);
        }
    }

    /// Returns what went wrong, for the user.
    pub(crate) fn finish(mut self, output: &mut Output, end_ns: i64) -> Vec<String> {
        self.commit(output);
        // A second try, for the notice that a failure of the first has left.
        self.commit(output);
        let finished = self.writer.finish(end_ns, self.failure.is_none());
        let lost = self.failure.map(|(error, rows)| {
            format!("{error}; {rows} rows were lost. Free some space, or record elsewhere")
        });
        let unconverted = finished
            .err()
            .map(|error| format!("{error}; the recording stays as a journal, which every command reads"));
        lost.into_iter().chain(unconverted).collect()
    }
}
