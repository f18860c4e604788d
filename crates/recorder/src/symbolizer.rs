//! Names frames on a thread of its own while the program runs, so that a recording that is cut off has names
//! too, and a library is read before its program deletes it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use lanescope_collate::{Code, Output, Place, Unresolved};
use lanescope_model::rows::{Frame, NoticeKind};
use lanescope_symbols::{Location, Module, PerfMap, from_hex};
use rustc_hash::FxHashMap;

/// Each large one holds a descriptor. A build may run thousands of programs.
const MAX_OPEN_MODULES: usize = 256;
/// Reading DWARF recurses once for each level of inlining.
const STACK_BYTES: usize = 16 << 20;
/// More unreadable files than this are not named one by one.
const MAX_WARNINGS: usize = 3;

enum Answer {
    Named(Frame, Vec<Location>),
    Warning(String),
    /// One list of questions has been gone through.
    Done,
}

pub(crate) struct Symbolizer {
    questions: Sender<Vec<Unresolved>>,
    answers: Receiver<Answer>,
    open_lists: usize,
}

impl Symbolizer {
    pub(crate) fn start() -> io::Result<Self> {
        let ((questions, inbox), (outbox, answers)) = (mpsc::channel::<Vec<_>>(), mpsc::channel());
        std::thread::Builder::new().name("symbols".into()).stack_size(STACK_BYTES).spawn(move || {
            // SAFETY: it takes a plain number. On Linux it changes the calling thread alone.
            unsafe { libc::nice(10) };
            let mut worker =
                Worker { outbox, modules: FxHashMap::default(), jit: FxHashMap::default(), failures: 0 };
            for list in inbox {
                list.into_iter().for_each(|unresolved| worker.resolve(unresolved));
                let _ = worker.outbox.send(Answer::Done);
            }
            worker.finish();
        })?;
        Ok(Self { questions, answers, open_lists: 0 })
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.open_lists > 0
    }

    /// Hands over the new frames, and takes the names that are ready.
    pub(crate) fn exchange(&mut self, output: &mut Output) {
        let unresolved = output.take_unresolved();
        if !unresolved.is_empty() {
            // If the thread has failed, frames keep their addresses.
            self.open_lists += usize::from(self.questions.send(unresolved).is_ok());
        }
        for answer in self.answers.try_iter() {
            self.open_lists -= usize::from(matches!(answer, Answer::Done));
            answer.apply(output);
        }
    }

    pub(crate) fn finish(mut self, output: &mut Output) {
        self.exchange(output);
        drop(self.questions);
        self.answers.into_iter().for_each(|answer| answer.apply(output));
    }
}

impl Answer {
    fn apply(self, output: &mut Output) {
        match self {
            Self::Named(frame, locations) => {
                let places = locations.iter().map(|at| Place {
                    function: &at.function,
                    file: at.file.as_deref(),
                    line: at.line,
                });
                output.resolve(frame, places);
            }
            Self::Warning(message) => output.note(NoticeKind::Warning, &message, 1),
            Self::Done => {}
        }
    }
}

struct Worker {
    outbox: Sender<Answer>,
    /// By path and build id.
    modules: FxHashMap<(Arc<str>, Arc<str>), Option<Module>>,
    /// By pid. A compiler adds to its map as it goes, so these wait for the end.
    jit: FxHashMap<i64, Vec<Frame>>,
    failures: usize,
}

impl Worker {
    fn resolve(&mut self, Unresolved { frame, code }: Unresolved) {
        let key = match code {
            Code::Module { path, build_id } => (path, build_id),
            Code::Jit { pid } => return self.jit.entry(pid).or_default().push(frame),
        };
        if !self.modules.contains_key(&key) {
            if self.modules.len() >= MAX_OPEN_MODULES {
                self.modules.clear();
            }
            let module = Module::open(Path::new(&*key.0), &from_hex(&key.1));
            let module = module.map_err(|error| self.warn(format!("some functions have no names: {error}")));
            self.modules.insert(key.clone(), module.ok());
        }
        if let Some(module) = &self.modules[&key] {
            let _ = self.outbox.send(Answer::Named(frame, module.resolve(frame.address.unwrap_or(0) as u64)));
        }
    }

    fn finish(mut self) {
        for (pid, frames) in std::mem::take(&mut self.jit) {
            let path = format!("/tmp/perf-{pid}.map");
            match PerfMap::read(Path::new(&path)) {
                Ok(map) => frames.into_iter().for_each(|frame| {
                    let name = map.resolve(frame.address.unwrap_or(0) as u64);
                    let location =
                        name.map(|name| Location { function: name.into(), file: None, line: None });
                    let _ = self.outbox.send(Answer::Named(frame, location.into_iter().collect()));
                }),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => self.warn(format!("generated code has no names: cannot read {path}: {error}")),
            }
        }
        if let more @ 1.. = self.failures.saturating_sub(MAX_WARNINGS) {
            let _ = self
                .outbox
                .send(Answer::Warning(format!("{more} more files gave no names for their functions")));
        }
        // Freeing the debug information would only delay the summary.
        std::mem::forget(std::mem::take(&mut self.modules));
    }

    fn warn(&mut self, message: String) {
        self.failures += 1;
        if self.failures <= MAX_WARNINGS {
            let _ = self.outbox.send(Answer::Warning(message));
        }
    }
}
