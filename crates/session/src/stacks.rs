//! Writes a thread's stacks, and what they refer to, to its streams.

use lanescope_model::rows::NoticeKind;
use lanescope_model::wire;
use lanescope_stacks::{Definition, Origin, Sink, StackSlot, Walker};

use crate::thread::calling_others;
use crate::{Emitter, Thread, Topics};

/// Each method defines what the slot needs. Take the stack before interning texts, as it may renumber them.
impl Thread {
    /// The stack of a traced call, or 0 if no buffer wants those.
    pub fn call_stack(&mut self, origin: &Origin) -> StackSlot {
        if self.wants(Topics::CALL_STACKS) { self.stack(origin) } else { 0 }
    }

    /// As [`Self::call_stack`], if that would define nothing. Only for [`Self::quickly`].
    #[inline(always)]
    pub fn recall_call_stack(&mut self, origin: &Origin) -> Option<StackSlot> {
        if self.takes(Topics::CALL_STACKS) { self.recall_stack(origin) } else { Some(0) }
    }

    #[inline(always)]
    fn recall_stack(&mut self, origin: &Origin) -> Option<StackSlot> {
        if self.lacks_definitions {
            None
        } else {
            calling_others(
                #[inline(always)]
                || self.walker.recall(origin),
            )
        }
    }

    pub fn stack(&mut self, origin: &Origin) -> StackSlot {
        self.recall_stack(origin).unwrap_or_else(|| self.walk(|walker, sink| walker.capture(origin, sink)))
    }

    /// The stack that a signal interrupted.
    pub fn sampled_stack(&mut self, context: &libc::ucontext_t) -> StackSlot {
        self.walk(|walker, sink| walker.sample(context, sink))
    }

    /// That of the last sample. If there has been none, it is the function at `address` alone.
    pub fn last_sampled_stack(&mut self, address: usize) -> StackSlot {
        self.walk(|walker, sink| walker.last_sample_or(address, sink))
    }

    #[inline(never)]
    fn walk(&mut self, work: impl FnOnce(&mut Walker, &mut Emitter) -> StackSlot) -> StackSlot {
        if std::mem::take(&mut self.emitter.lacks_definitions) {
            self.walker.forget();
        }
        // Python is asked for its state, by functions that may be instrumented.
        calling_others(|| self.with_room(|thread| work(&mut thread.walker, &mut thread.emitter)))
    }
}

impl Sink for Emitter {
    fn define(&mut self, definition: Definition) {
        let topics = Topics::CALL_STACKS | Topics::SAMPLES | Topics::WAITS;
        self.prepare();
        match definition {
            Definition::Module { number, path, build_id, runtime } => {
                let build_id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
                let texts = (self.intern_str(&String::from_utf8_lossy(path)), self.intern_str(&build_id));
                self.emit(
                    topics,
                    wire::Module { texts, number: number.into(), is_interpreter: runtime.is_some() },
                );
                runtime.into_iter().for_each(|span| {
                    self.emit(topics, wire::PythonRuntime { unused: 0, start: span.start, end: span.end })
                });
            }
            Definition::PythonLine { number, function, file, line } => {
                let texts = (self.intern_str(function), self.intern_str(file));
                self.emit(topics, wire::PythonLine { texts, number, line: line.unwrap_or(0) });
            }
            Definition::Stack { slot, frames } => {
                self.emit_frames(topics, frames);
                self.emit(topics, wire::Stack { slot, depth: frames.len() as u32 });
            }
            Definition::Warning(message) => self.notice(NoticeKind::Warning, message, 1),
        }
    }
}
