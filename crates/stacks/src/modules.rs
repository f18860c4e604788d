//! The libraries that one thread has had on its stack, and how to step out of each address in them.

use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use lanescope_model::wire::FrameWord;

use crate::loader::{self, Found};
use crate::memory::{Checked, Memory};
use crate::python::Interpreter;
use crate::rules::{Rule, RuleReader};
use crate::{Definition, Sink};

/// PyTorch passes through about a thousand call sites in a step.
const STEP_SLOTS: [usize; 3] = [64, 512, 4096];

struct Module {
    span: Range<usize>,
    bias: usize,
    unwind_index: usize,
    /// The index's first bytes. libc unloads some libraries of its own without `dlclose`.
    fingerprint: Option<[u32; 3]>,
    /// 0 for this library, whose frames are not reported.
    number: u16,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    address: usize,
    pub(crate) frame: FrameWord,
    /// `None` where there are no unwind tables.
    pub(crate) rule: Option<Rule>,
}

#[derive(Default)]
pub(crate) struct Modules {
    known: Vec<Module>,
    /// By a hash of the address. It grows with the misses, as most threads see few addresses.
    steps: Vec<Step>,
    misses: usize,
    reader: Option<Box<RuleReader>>,
    pub(crate) interpreter: Option<Interpreter>,
}

impl Modules {
    pub(crate) fn is_full(&self) -> bool {
        self.known.len() >= usize::from(FrameWord::MAX_MODULE)
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, address: usize, memory: &Checked, sink: &mut dyn Sink) -> Step {
        match self.steps.get(self.place(address)) {
            Some(&step) if step.address == address => step,
            _ => self.learn(address, memory, sink),
        }
    }

    #[inline(always)]
    fn place(&self, address: usize) -> usize {
        address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40 & self.steps.len().wrapping_sub(1)
    }

    #[inline(never)]
    fn learn(&mut self, address: usize, memory: &Checked, sink: &mut dyn Sink) -> Step {
        let is_there = |module: &Module| {
            module.span.contains(&address) && module.fingerprint == memory.read(module.unwind_index)
        };
        let index = self.known.iter().rposition(is_there).or_else(|| {
            let found = loader::find(address, memory).filter(|_| !self.is_full())?;
            Some(self.add(&found, memory, sink))
        });
        let step = match index.map(|index| &self.known[index]) {
            None => Step { address, frame: FrameWord::outside_modules(address as u64), rule: None },
            Some(module) => Step {
                address,
                frame: match module.number {
                    0 => FrameWord::PROFILER,
                    number => FrameWord::native(number, address.wrapping_sub(module.bias) as u64),
                },
                // SAFETY: the module is loaded, as the thread is running its code.
                rule: module.fingerprint.and_then(|_| unsafe {
                    self.reader.get_or_insert_default().read(module.unwind_index, address)
                }),
            },
        };
        self.misses += 1;
        if let Some(&slots) = STEP_SLOTS.iter().find(|&&slots| slots > self.steps.len())
            && self.misses > self.steps.len() / 2
        {
            self.steps = vec![Step::default(); slots];
        }
        let place = self.place(address);
        self.steps[place] = step;
        step
    }

    fn add(&mut self, found: &Found, memory: &Checked, sink: &mut dyn Sink) -> usize {
        let Found { image, span, unwind_index } = found;
        // In a test or a program that links this crate, its code is the program's too.
        let is_ours = span.contains(&(loader::epoch as *const () as usize)) && !image.is_executable();
        let number = if is_ours { 0 } else { self.known.len() as u16 + 1 };
        if !is_ours {
            let interpreter = Interpreter::find_in(image, memory);
            let runtime = matches!(interpreter, Some(Ok(_)))
                .then(|| image.variable(b"_PyRuntime", memory).unwrap_or_default());
            match interpreter {
                Some(Ok(interpreter)) => self.interpreter = Some(interpreter),
                Some(Err(why)) => sink.define(Definition::Warning(&why)),
                None => {}
            }
            let path = path_of(memory.c_string(image.name).unwrap_or_default());
            let build_id = image.build_id(memory).unwrap_or_default();
            sink.define(Definition::Module { number, path: &path, build_id, runtime });
        }
        let (span, bias, unwind_index) = (span.clone(), image.bias, *unwind_index);
        self.known.push(Module { span, bias, unwind_index, fingerprint: memory.read(unwind_index), number });
        self.known.len() - 1
    }
}

/// The loader has no name for the executable, and keeps relative paths as they were given. `/proc/self` has
/// neither link once the main thread has ended.
pub(crate) fn path_of(name: &[u8]) -> Vec<u8> {
    let link = |path| std::fs::read_link(path).unwrap_or_default().into_os_string().into_vec();
    match name {
        [] => link("/proc/thread-self/exe"),
        [first, ..] if *first != b'/' && name.contains(&b'/') => {
            [&link("/proc/thread-self/cwd"), &b"/"[..], name].concat()
        }
        _ => name.into(),
    }
}
