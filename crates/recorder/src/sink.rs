//! Moves rows from the collator to the journal, and serves the threads that add to them.

use std::time::{Duration, Instant};

use lanescope_channel::clock;
use lanescope_collate::{Collator, Decoding, Output, Pid};
use lanescope_model::rows::{NoticeKind, RawTrace};
use lanescope_store::{Error, PartWriter, Snapshot};
use lanescope_system::Counter;

use crate::gpu_code::{self, GpuCode};
use crate::symbolizer::Symbolizer;
use crate::trace_decoder::{self, Decoded};
use crate::triggers::Triggers;
use crate::watching::Watching;
use crate::{amd, counters};

/// Small enough to encode while it is still in the processor's cache.
const FRAME_BYTES: usize = 256 << 10;
/// What a kill of the recorder can cost.
const COMMIT_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Sink {
    writer: PartWriter,
    pub(crate) triggers: Triggers,
    code: GpuCode,
    is_supplement: bool,
    symbolizer: Option<Symbolizer>,
    watching: Option<Watching>,
    last_commit: Instant,
    last_provisional: Instant,
    first_failure: Option<Error>,
}

impl Sink {
    pub(crate) fn new(
        writer: PartWriter,
        code: GpuCode,
        is_supplement: bool,
        (counters, gpu_counters_every): (&[Counter], Option<Duration>),
        output: &mut Output,
    ) -> Self {
        let mut lacks = |what, error| {
            output.note(
                NoticeKind::Warning,
                &format!("there are no {what}, as no thread could be started: {error}"),
                1,
            )
        };
        let symbolizer = Symbolizer::start().map_err(|error| lacks("names of functions", error)).ok();
        let watching = Watching::start(counters, gpu_counters_every)
            .map_err(|error| lacks("system metrics", error))
            .ok();
        let now = Instant::now();
        Self {
            writer,
            triggers: Triggers::default(),
            code,
            is_supplement,
            symbolizer,
            watching,
            last_commit: now,
            last_provisional: now,
            first_failure: None,
        }
    }

    /// Closes what a dead process left open.
    pub(crate) fn bury(&self, pid: Pid, collator: &mut Collator) {
        self.watching.iter().for_each(|watching| watching.forget(pid));
        collator.end(pid);
    }

    /// Returns the bytes read from the channel.
    pub(crate) fn drain(&mut self, collator: &mut Collator) -> usize {
        let bytes = collator.drain(|output| {
            if output.batch.bytes() >= FRAME_BYTES || self.last_commit.elapsed() >= COMMIT_EVERY {
                self.commit(output);
            }
        });
        self.symbolizer.iter_mut().for_each(|symbolizer| symbolizer.exchange(&mut collator.output));
        self.watching.iter().for_each(|watching| watching.exchange(collator));
        if self.last_provisional.elapsed() >= COMMIT_EVERY && !self.is_supplement {
            self.commit(&mut collator.output);
            let failure = self.writer.turn(clock::host_ns(), |before_ns| collator.forget(before_ns)).err();
            self.first_failure = self.first_failure.take().or(failure);
            // These rows are written again when they close, so a failure here loses nothing.
            let _ = self.commit_open_rows(collator);
        }
        bytes
    }

    fn commit_open_rows(&mut self, collator: &mut Collator) -> Result<(), Error> {
        let open = collator.open_rows();
        collator.output.count_functions();
        self.commit(&mut collator.output);
        self.triggers.look_at_open(&open, self.writer.catalog(), clock::host_ns());
        self.last_provisional = Instant::now();
        self.writer.append_provisional(&open)
    }

    pub(crate) fn is_naming(&self) -> bool {
        self.symbolizer.as_ref().is_some_and(Symbolizer::is_busy)
    }

    pub(crate) fn snapshot(
        &mut self,
        cause: String,
        event_ns: i64,
        collator: &mut Collator,
    ) -> Result<Snapshot, Error> {
        self.commit_open_rows(collator)?;
        self.writer.snapshot(Some(cause), event_ns, clock::host_ns())
    }

    pub(crate) fn commit(&mut self, output: &mut Output) {
        self.last_commit = Instant::now();
        let failure = self.code.save(output).err();
        self.first_failure = self.first_failure.take().or(failure);
        if self.is_supplement {
            gpu_code::keep_only_instructions(&mut output.batch);
        }
        if output.batch.is_empty() {
            return;
        }
        let failure = self.writer.append(&output.batch).err();
        self.first_failure = self.first_failure.take().or(failure);
        self.triggers.look_at_ended(&output.batch, self.writer.catalog());
        output.batch.clear();
    }

    fn decode_traces(&mut self, output: &mut Output) {
        let (sdk, mut slots) = (output.tracer(), Default::default());
        for trace in Vec::from_iter(self.writer.catalog().all::<RawTrace>()) {
            let catalog = self.writer.catalog();
            let files = [trace.data, trace.code].map(|digest| self.code.folder.path(catalog.name(digest)));
            let mut decoding = Decoding::new(trace, catalog.get(trace.track).unwrap_or_default(), &mut slots);
            let decoded = trace_decoder::decode(&sdk, &trace, files, |decoded| {
                match decoded {
                    Decoded::Wave(wave) => decoding.wave(&wave, output),
                    Decoded::Step(step) => decoding.step(&step, output),
                    Decoded::Loss => output.note(
                        NoticeKind::Loss,
                        "thread traces have gaps, where the GPU's log was full",
                        1,
                    ),
                }
                if output.batch.bytes() >= FRAME_BYTES {
                    self.commit(output);
                }
            });
            decoding.finish(output);
            if let Err(cause) = decoded {
                output.note(
                    NoticeKind::Warning,
                    &format!("thread traces are kept, but were not decoded: {cause}"),
                    1,
                );
            }
        }
        self.commit(output);
    }

    /// Returns the first thing that went wrong.
    pub(crate) fn finish(mut self, collator: &mut Collator, end_ns: i64) -> Option<Error> {
        self.watching.take().into_iter().for_each(|watching| watching.finish(collator));
        collator.finish();
        let output = &mut collator.output;
        output.count_functions();
        // Naming may take a while, and the rows are safe meanwhile.
        self.commit(output);
        if let Some(counting) = &self.code.run.counting {
            counters::note_gaps(counting, self.writer.catalog(), output);
        }
        self.symbolizer.take().into_iter().for_each(|symbolizer| symbolizer.finish(output));
        amd::note_if_unheard(self.writer.catalog(), output);
        self.decode_traces(output);
        self.code.note_if_empty(self.writer.catalog(), output);
        self.commit(output);
        let listed = self.code.list(&mut self.writer);
        let finished = self.writer.finish(end_ns);
        self.first_failure.or(listed.err()).or(finished.err())
    }
}
