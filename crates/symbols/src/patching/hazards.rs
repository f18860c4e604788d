//! What a patch, or a return through a stub, would break.

use gimli::{CfaRule, RegisterRule, UnwindContext, X86_64};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use lanescope_model::instrumentation::Patch;
use object::elf::{DF_TEXTREL, DT_FLAGS, DT_TEXTREL};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Symbols, Tracing, decoder, entry_at, moving, near_target};
use crate::elf::Elf;
use crate::plt::{Plt, Target};
use crate::unwind_table::{Entry, Frames};

/// What they do depends on the library that calls them.
const CALLER_MINDERS: [&[u8]; 4] = [b"dlopen", b"dlmopen", b"dlsym", b"dlvsym"];
/// They are entered in the middle of another function's work.
const THUNKS: [&[u8]; 3] = [b"__x86", b"__morestack", b"__llvm_retpoline"];
const HOOK: &[u8] = b"__cyg_profile_func_enter";
const MAX_CASES: usize = 1 << 16;

/// A register and an offset from it, if it is that simple.
type Place = Option<(Register, i64)>;

type Exit<'a> = Result<&'a [u8], Option<u64>>;

/// A set of addresses that lie close together.
#[derive(Default)]
struct Addresses(FxHashMap<u64, u64>);

impl Addresses {
    fn add(&mut self, address: u64) {
        *self.0.entry(address / 64).or_default() |= 1 << (address % 64);
    }

    fn has(&self, address: u64) -> bool {
        self.0.get(&(address / 64)).is_some_and(|word| word >> (address % 64) & 1 != 0)
    }
}

/// Of one library's code.
pub(super) struct Survey<'a> {
    file: &'a Elf,
    plt: Plt,
    /// Why none of its functions can be patched.
    refusal: Option<&'static str>,
    /// Where code is entered other than from the instruction before.
    entrances: Addresses,
    called: Addresses,
    /// The starts of the functions that may end by jumping to one of [`CALLER_MINDERS`].
    pass_caller_on: Addresses,
    context: UnwindContext<usize>,
}

impl<'a> Survey<'a> {
    pub(super) fn of(file: &'a Elf, entries: &[Entry], symbols: &Symbols<'a>) -> Self {
        let (plt, entrances, called, pass_caller_on, context) = Default::default();
        let refusal = refusal(file, symbols);
        let (mut survey, mut exits) =
            (Self { file, plt, refusal, entrances, called, pass_caller_on, context }, Vec::new());
        symbols.keys().for_each(|&start| survey.entrances.add(start));
        for entry in entries {
            survey.entrances.add(entry.initial_address());
            for instruction in decoder(file, entry.initial_address(), entry.len()) {
                let target = near_target(&instruction).inspect(|&target| survey.entrances.add(target));
                if instruction.is_call_near() {
                    target.inspect(|&target| survey.called.add(target));
                } else if target.is_some_and(|target| !entry.contains(target))
                    || instruction.is_jmp_near_indirect()
                {
                    let inside =
                        target.and_then(|target| entry_at(entries, target)).map(Entry::initial_address);
                    exits.push((entry.initial_address(), survey.imported_target(&instruction).ok_or(inside)));
                }
            }
        }
        survey.follow_exits(exits, symbols);
        survey
    }

    /// Each is a jump out of a function: to an import by its name, or to another function by its start.
    fn follow_exits(&mut self, mut exits: Vec<(u64, Exit<'a>)>, symbols: &Symbols<'a>) {
        let (mut names, mut count) = (FxHashSet::from_iter(CALLER_MINDERS), usize::MAX);
        while exits.len() < std::mem::replace(&mut count, exits.len()) {
            exits.retain(|&(start, exit)| {
                let passes = exit.map_or_else(
                    |to| to.is_some_and(|to| self.pass_caller_on.has(to)),
                    |to| names.contains(to),
                );
                if passes {
                    self.pass_caller_on.add(start);
                    names.extend(symbols.get(&start).map(|&(_, name)| name));
                }
                !passes
            });
        }
    }

    pub(super) fn is_called(&self, address: u64) -> bool {
        self.called.has(address) && self.plt.target(self.file, address).is_none()
    }

    pub(super) fn judge(
        &mut self,
        address: u64,
        bytes: u64,
        symbol: &[u8],
        unwinding: Option<(&Frames, &Entry)>,
    ) -> Result<Tracing, &'static str> {
        self.refusal.map_or(Ok(()), Err)?;
        let body = Vec::from_iter(decoder(self.file, address, bytes));
        if body.iter().any(|it| self.imported_target(it) == Some(HOOK)) {
            return Ok(Tracing::Hooked);
        }
        let places = self.return_places(address, unwinding.ok_or("it has no unwind table")?);
        let places = places.filter(|_| !THUNKS.iter().any(|start| symbol.starts_with(start)));
        let places = places.ok_or("it is not entered by a plain call")?;
        if self.pass_caller_on.has(address) {
            return Err("it passes its caller on to the loader");
        }
        let patch = moving::first_instructions(self.file, address, bytes)?;
        let replaced = address + 1..address + Patch::JUMP_BYTES.max(patch.original.len()) as u64;
        let has_switch = body.iter().any(|it| it.flow_control() == FlowControl::IndirectBranch);
        let cases = || body.iter().flat_map(|it| self.cases(it, address..address + bytes));
        if replaced.clone().any(|at| self.entrances.has(at))
            || has_switch && cases().any(|at| replaced.contains(&at))
        {
            return Err("a jump leads into its first bytes");
        }
        for instruction in &body {
            let (is_call, at) =
                (instruction.is_call_near() || instruction.is_call_near_indirect(), instruction.ip());
            let place = places[..places.partition_point(|it| it.0 <= at)].last().and_then(|it| it.1);
            let operand = (instruction.memory_base(), instruction.memory_displacement64() as i64);
            if instruction.is_invalid() {
                return Err("its code cannot be read");
            } else if is_call {
                continue;
            } else if near_target(instruction) == Some(address) {
                return Err("a loop begins at its first byte");
            } else if place == Some(operand)
                && instruction.memory_index() == Register::None
                && !is_idle(instruction)
            {
                return Err("it looks at its return address");
            }
        }
        Ok(Tracing::Patched(patch))
    }

    fn imported_target(&self, instruction: &Instruction) -> Option<&'a [u8]> {
        let is_indirect = instruction.is_call_near_indirect() || instruction.is_jmp_near_indirect();
        let target = match near_target(instruction) {
            Some(address) if instruction.is_call_near() || instruction.len() >= Patch::JUMP_BYTES => {
                self.plt.target(self.file, address)
            }
            None if is_indirect && instruction.is_ip_rel_memory_operand() => {
                self.plt.target_of_slot(self.file, instruction.ip_rel_memory_address())
            }
            _ => None,
        };
        if let Target::Symbol(name) = target? { Some(name) } else { None }
    }

    /// From each address on, where the return address is. `None` unless it begins on top of the stack.
    fn return_places(&mut self, start: u64, (frames, entry): (&Frames, &Entry)) -> Option<Vec<(u64, Place)>> {
        let (mut rows, mut places) =
            (entry.rows(&frames.section, &frames.bases, &mut self.context).ok()?, Vec::new());
        while let Some(row) = rows.next_row().ok()? {
            let place = match (row.cfa(), row.register(X86_64::RA)) {
                (&CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(-8))) => {
                    match register {
                        X86_64::RSP => Some((Register::RSP, offset.wrapping_sub(8))),
                        X86_64::RBP => Some((Register::RBP, offset.wrapping_sub(8))),
                        _ => None,
                    }
                }
                _ => None,
            };
            places.extend((row.end_address() > start).then_some((row.start_address(), place)));
        }
        (places.first()?.1 == Some((Register::RSP, 0)) && !entry.is_signal_trampoline()).then_some(places)
    }

    /// The places in `function` that the instruction names, itself or through a table of offsets or of addresses.
    fn cases(&self, instruction: &Instruction, function: std::ops::Range<u64>) -> Vec<u64> {
        let is_relative = instruction.is_ip_rel_memory_operand();
        let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        if !(has_memory && (is_relative || instruction.memory_base() == Register::None)) {
            return Vec::new();
        }
        let table = instruction.memory_displacement64();
        let bytes = self.file.loaded_from(table).unwrap_or_default();
        let offsets =
            bytes.as_chunks().0.iter().map(|&it| table.wrapping_add_signed(i32::from_le_bytes(it).into()));
        let addresses = bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it));
        // Some cases may lie in the function's cold piece.
        let is_code = |at: &u64| function.contains(at) || self.entrances.has(*at);
        offsets
            .take_while(is_code)
            .chain(addresses.take_while(is_code))
            .take(MAX_CASES)
            .chain([table])
            .collect()
    }
}

/// A fence is often an operation on the top of the stack that changes nothing.
fn is_idle(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Nop
}

fn refusal(file: &Elf, symbols: &Symbols) -> Option<&'static str> {
    let words = file.plain_section(".dynamic").unwrap_or_default().as_chunks().0;
    let changes_code =
        words.as_chunks().0.iter().map(|pair: &[_; 2]| pair.map(u64::from_le_bytes)).any(|[tag, value]| {
            tag == DT_TEXTREL.0 as u64 || tag == DT_FLAGS.0 as u64 && value & DF_TEXTREL.0 != 0
        });
    let is_ocaml = symbols.values().any(|(_, name)| *name == b"caml_call_gc");
    if file.section(".go.buildinfo").is_some() || is_ocaml {
        Some("its language's collector reads return addresses")
    } else {
        changes_code.then_some("the loader changes its library's code")
    }
}
