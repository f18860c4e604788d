//! The texts, modules, Python lines and stacks that one stream has defined.

use lanescope_model::rows::{Frame, FrameKind, NoticeKind};
use lanescope_model::wire::{self, FrameWord, Slot, Text};
use lanescope_model::{FrameId, NameId, StackId};

use crate::Output;

/// Far above what a writer uses; it keeps a spoilt record from taking all memory.
const MAX_NUMBER: usize = 1 << 21;
/// Their frames lie between the caller of a driver or a runtime, and our code.
const DRIVER_LIBRARIES: [&str; 10] = [
    "libcuda.so",
    "libcupti.so",
    "libamdhip64.so",
    "libhsa-runtime64.so",
    "librocprofiler-sdk.so",
    "libomp.so",
    "libiomp5",
    "libmpi_",
    "libmpifort",
    "libmpichfort",
];

const TOO_MANY_STACKS: &str = "there were too many distinct stacks to keep, so later ones have only their innermost \
    frames; record a shorter run, or at a lower --rate";

fn put<T: Clone + Default>(table: &mut Vec<T>, number: usize, value: T) {
    if number < MAX_NUMBER {
        table.resize(table.len().max(number + 1), T::default());
        table[number] = value;
    }
}

fn get<T: Copy + Default>(table: &[T], number: usize) -> T {
    table.get(number).copied().unwrap_or_default()
}

#[derive(Default)]
pub(crate) struct Texts {
    /// Each with whether it is known to be kept for good.
    names: Vec<(NameId, bool)>,
    /// The last text, which is interned at its first use, since more parts of it may follow.
    arriving: Option<Text>,
}

impl Texts {
    pub(crate) fn define(&mut self, part: Text, out: &mut Output) {
        match &mut self.arriving {
            Some(text) if part.continues && text.bytes.len() < Text::MAX_BYTES => {
                text.bytes.extend(part.bytes)
            }
            _ => {
                self.intern_arriving(out);
                self.arriving = Some(part);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, slot: Slot, out: &mut Output) -> NameId {
        let name = self.in_passing(slot, out);
        if let Some((_, is_kept @ false)) = self.names.get_mut(usize::from(slot.0)) {
            *is_kept = true;
            out.keep_for_good(name);
        }
        name
    }

    /// For a label or a file's path, of which a server may have no end.
    #[inline(always)]
    pub(crate) fn in_passing(&mut self, slot: Slot, out: &mut Output) -> NameId {
        if self.arriving.is_some() {
            self.intern_arriving(out);
        }
        get(&self.names, slot.0.into()).0
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = NameId> {
        self.names.iter().map(|&(name, _)| name)
    }

    pub(crate) fn pair(&mut self, slots: (Slot, Slot), out: &mut Output) -> (NameId, NameId) {
        (self.get(slots.0, out), self.get(slots.1, out))
    }

    #[cold]
    fn intern_arriving(&mut self, out: &mut Output) {
        let Some(Text { slot, bytes, .. }) = self.arriving.take() else { return };
        put(&mut self.names, slot.0.into(), (out.intern_in_passing(&String::from_utf8_lossy(&bytes)), false));
    }
}

/// A stack, and the shorter ones in it that matter.
#[derive(Clone, Copy, Default)]
pub(crate) struct Captured {
    pub(crate) id: StackId,
    /// Without the driver's frames at its end.
    pub(crate) above_driver: StackId,
    /// Up to its innermost Python frame.
    pub(crate) python: StackId,
}

#[derive(Clone, Copy, Default)]
struct Module {
    /// Without an address.
    frame: Frame,
    is_driver: bool,
}

#[derive(Default)]
pub(crate) struct StackSlots {
    modules: Vec<Module>,
    python_lines: Vec<FrameId>,
    arriving: Vec<FrameWord>,
    slots: Vec<Captured>,
    /// The last stack, from its root. The next mostly begins the same way.
    previous: Vec<(FrameWord, Captured)>,
}

impl StackSlots {
    pub(crate) fn get(&self, slot: u32) -> Captured {
        get(&self.slots, slot as usize)
    }

    pub(crate) fn define_module(
        &mut self,
        record: wire::Module,
        (module, build_id): (NameId, NameId),
        out: &Output,
    ) {
        let kind = if record.is_interpreter { FrameKind::Interpreter } else { FrameKind::Native };
        let path = out.text(module);
        let is_driver = DRIVER_LIBRARIES
            .iter()
            .any(|name| path.rsplit('/').next().is_some_and(|file| file.starts_with(name)));
        let frame = Frame { kind, module, build_id, ..Frame::default() };
        put(&mut self.modules, record.number as usize, Module { frame, is_driver });
        self.previous.clear();
    }

    pub(crate) fn define_line(
        &mut self,
        record: wire::PythonLine,
        (function, file): (NameId, NameId),
        out: &mut Output,
    ) {
        let (number, line) = (record.number as usize, (record.line != 0).then_some(record.line.into()));
        if number < self.python_lines.len() {
            self.previous.clear();
        }
        let frame = out.frame(Frame { kind: FrameKind::Python, function, file, line, ..Frame::default() }, 0);
        put(&mut self.python_lines, number, frame);
    }

    pub(crate) fn add_frames(&mut self, frames: impl Iterator<Item = FrameWord>) {
        if self.arriving.len() < MAX_NUMBER {
            self.arriving.extend(frames);
        }
    }

    pub(crate) fn define_stack(&mut self, record: wire::Stack, pid: i64, out: &mut Output) {
        let mut words = std::mem::take(&mut self.arriving);
        if words.len() != record.depth as usize {
            words = vec![FrameWord::TRUNCATED];
        }
        let shared =
            words.iter().rev().zip(&self.previous).take_while(|(word, known)| **word == known.0).count();
        self.previous.truncate(shared);
        let mut stack = self.previous.last().map(|known| known.1).unwrap_or_default();
        for &word in words.iter().rev().skip(shared) {
            let frame = self.frame(word, pid, out);
            if out.is_full_of_stacks() && !out.knows_stack(stack.id, frame) {
                stack = self.shortened(&words, pid, out);
                break;
            }
            stack = self.call(stack, word, frame, out);
            self.previous.push((word, stack));
        }
        words.clear();
        self.arriving = words;
        put(&mut self.slots, record.slot as usize, stack);
    }

    /// The innermost frame and the innermost of Python, of which there are only so many pairs.
    fn shortened(&self, words: &[FrameWord], pid: i64, out: &mut Output) -> Captured {
        out.note(NoticeKind::Warning, TOO_MANY_STACKS, 1);
        let python = words.iter().skip(1).find(|word| word.python_line().is_some());
        let kept = [&FrameWord::TRUNCATED].into_iter().chain(python).chain(words.first());
        kept.fold(Captured::default(), |caller, &word| {
            let frame = self.frame(word, pid, out);
            self.call(caller, word, frame, out)
        })
    }

    fn frame(&self, word: FrameWord, pid: i64, out: &mut Output) -> FrameId {
        let module = word.module().map(|number| get(&self.modules, number.into()));
        let address = Some(word.address() as i64);
        match (word, module, word.python_line()) {
            (_, Some(module), _) => out.frame(Frame { address, ..module.frame }, pid),
            (.., Some(number)) => get(&self.python_lines, number as usize),
            (FrameWord::TRUNCATED, ..) => out.marker(FrameKind::Truncated, "(truncated)"),
            (FrameWord::PROFILER, ..) => profiler(out),
            _ => out.frame(Frame { kind: FrameKind::Jit, address, ..Frame::default() }, pid),
        }
    }

    fn call(&self, caller: Captured, word: FrameWord, frame: FrameId, out: &mut Output) -> Captured {
        let (id, module) =
            (out.stack(caller.id, frame), get(&self.modules, word.module().unwrap_or(0).into()));
        Captured {
            id,
            above_driver: if module.is_driver { caller.above_driver } else { id },
            python: if word.python_line().is_some() { id } else { caller.python },
        }
    }
}

pub(crate) fn profiler(out: &mut Output) -> FrameId {
    out.marker(FrameKind::Profiler, "(lanescope)")
}
