//! Tells the program's processes how to patch their libraries, and numbers the functions for them and the collator.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use lanescope_channel::clock;
use lanescope_collate::{Chosen, Functions};
use lanescope_model::instrumentation::{FunctionChoice, Patch, Question, spellings};
use lanescope_symbols::{Candidate, Module, Tracing};
use rustc_hash::FxHashMap;

use crate::control::peer;

/// lanescope itself runs on the first of these, and the rest look at their callers.
const LEFT_ALONE: [&str; 11] = [
    "linux-vdso",
    "ld",
    "libc",
    "libpthread",
    "libdl",
    "libgcc_s",
    "liblanescope",
    "libunwind",
    "libasan",
    "liblsan",
    "libclang_rt",
];
const CALLER_WAIT: Duration = Duration::from_secs(5);
const MAX_QUESTION_BYTES: u64 = 1 << 20;

pub struct Instrumentation {
    pub choice: FunctionChoice,
    pub least_bytes: u64,
    pub least_duration: Duration,
}

impl Instrumentation {
    /// `build_id` is that of the process's copy, if there is one.
    pub fn candidates(
        &self,
        path: &Path,
        build_id: Option<&[u8]>,
    ) -> Result<Vec<Candidate>, lanescope_symbols::Error> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_named = |start: &&str| {
            name.strip_prefix(start).is_some_and(|rest| rest.starts_with(['.', '-']) && name.contains(".so"))
        };
        if LEFT_ALONE.iter().any(is_named) || !self.choice.takes_module(&path.to_string_lossy()) {
            return Ok(Vec::new());
        }
        let module = build_id.map_or_else(|| Module::open_as_it_is(path), |id| Module::open(path, id))?;
        let (taken, excluded) = (matcher(&self.choice.name), self.choice.excluded.as_ref().map(matcher));
        Ok(module.candidates(|name, bytes| {
            bytes >= self.least_bytes
                && taken(name)
                && !excluded.as_ref().is_some_and(|is_excluded| is_excluded(name))
        }))
    }
}

/// The program waits while a library's million names are matched, which the small engine does far too slowly.
fn matcher(pattern: &regex_lite::Regex) -> impl Fn(&str) -> bool {
    let quick = regex::bytes::RegexBuilder::new(pattern.as_str()).unicode(false).build();
    move |name| {
        let quick = quick.as_ref().ok().filter(|_| name.is_ascii());
        spellings(name)
            .any(|name| quick.map_or_else(|| pattern.is_match(name), |it| it.is_match(name.as_bytes())))
    }
}

pub(crate) struct Planner {
    listener: UnixListener,
    name: String,
}

/// Ends the thread's `accept`, and turns away the processes that would wait for it.
struct Closing<'a>(&'a UnixListener);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is open.
        unsafe { libc::shutdown(self.0.as_raw_fd(), libc::SHUT_RDWR) };
        while self.0.accept().is_ok() {}
    }
}

struct Desk<'a> {
    instrumentation: &'a Instrumentation,
    feed: Sender<Chosen>,
    numbered: u32,
    warnings: Vec<String>,
}

impl Planner {
    pub(crate) fn open() -> io::Result<Self> {
        let name = format!("lanescope-functions-{}-{:x}", std::process::id(), clock::realtime_ns());
        Ok(Self { listener: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?, name })
    }

    pub(crate) fn variable(&self, instrumentation: &Instrumentation) -> String {
        instrumentation.choice.to_variable(&self.name)
    }

    /// Answers on another thread while `work` runs. That gets what the collator needs, and this gives warnings too.
    pub(crate) fn while_answering<R>(
        self,
        instrumentation: &Instrumentation,
        work: impl FnOnce(Functions) -> R,
    ) -> (R, Vec<String>) {
        let (feed, fed): (_, Receiver<_>) = mpsc::channel();
        let desk = Desk { instrumentation, feed, numbered: 0, warnings: Vec::new() };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("planner".into());
            let thread = thread.spawn_scoped(scope, || desk.serve(&self.listener));
            let closing = Closing(&self.listener);
            let result = work(Functions::new(fed, instrumentation.least_duration.as_nanos() as i64));
            drop(closing);
            let warnings = thread.ok().and_then(|thread| thread.join().ok());
            (
                result,
                warnings
                    .unwrap_or_else(|| vec!["some functions are not traced, as their planner failed".into()]),
            )
        })
    }
}

impl Desk<'_> {
    fn serve(mut self, listener: &UnixListener) -> Vec<String> {
        let (mut answers, _closing) = (FxHashMap::default(), Closing(listener));
        while let Ok((mut caller, _)) = listener.accept() {
            if let Some(question) = hear(&caller) {
                // The caller may have been killed.
                let _ = caller
                    .write_all(answers.entry(question).or_insert_with_key(|question| self.answer(question)));
            }
        }
        if self.numbered == 0 && !answers.is_empty() {
            let message = "--instrument matched no function; it may be inlined, stripped or in libc, so try `--instrument . --list-functions`";
            self.warnings.push(message.into());
        }
        self.warnings
    }

    fn answer(&mut self, question: &Question) -> Vec<u8> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (path, build_id) = match question {
            Question::Library { path, build_id } => (path, build_id),
            Question::PythonFunction { file, name } => {
                let chosen = Chosen { name: text(name), module: text(file), code: None, skip_cause: "" };
                return self.number(chosen).to_le_bytes().into();
            }
        };
        let candidates = self.instrumentation.candidates(Path::new(OsStr::from_bytes(path)), Some(build_id));
        let candidates =
            candidates.map_err(|error| self.warnings.push(format!("a library is not patched: {error}")));
        let mut answer = Vec::new();
        for Candidate { name, address, bytes, tracing } in candidates.unwrap_or_default() {
            let (patch, skip_cause) = match tracing {
                Tracing::Patched(patch) => (Some(patch), ""),
                Tracing::Hooked => (Some(Patch { address, ..Patch::default() }), ""),
                Tracing::Skipped(cause) => (None, cause),
            };
            let function =
                self.number(Chosen { name, module: text(path), code: Some((address, bytes)), skip_cause });
            patch.into_iter().for_each(|patch| Patch { function, ..patch }.encode(&mut answer));
        }
        answer
    }

    fn number(&mut self, chosen: Chosen) -> u32 {
        // The collator is there until the program has ended.
        let _ = self.feed.send(chosen);
        self.numbered += 1;
        self.numbered - 1
    }
}

fn hear(caller: &UnixStream) -> Option<Question> {
    // SAFETY: it has no preconditions.
    peer(caller).filter(|user| [unsafe { libc::geteuid() }, 0].contains(user))?;
    caller.set_read_timeout(Some(CALLER_WAIT)).and(caller.set_write_timeout(Some(CALLER_WAIT))).ok()?;
    let mut question = Vec::new();
    caller.take(MAX_QUESTION_BYTES).read_to_end(&mut question).ok()?;
    Question::decode(&question)
}
