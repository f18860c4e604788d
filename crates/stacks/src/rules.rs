//! Boils DWARF's call frame information down to a small rule for one address.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};

use crate::x86_64::{FRAME_REGISTERS, INSTRUCTION_POINTER, is_plt_expression};

/// Loaded tables say nothing of their length, and are read only where they point.
const TABLE_BYTES: usize = 1 << 31;

type Section = EhFrame<EndianSlice<'static, NativeEndian>>;

/// A register's value plus an offset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Relative {
    pub(crate) register: u8,
    pub(crate) offset: i32,
}

/// Where the caller's stack pointer is. The return address lies just below that.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Caller {
    At(Relative),
    /// Stored at the first, less the second: the function has realigned its stack.
    StoredAt(Relative, u8),
    /// In a stub of the procedure linkage table.
    Plt,
    /// The frame is the kernel's, for a signal handler.
    Interrupted,
    /// It is the thread's first function.
    None,
}

/// Where the caller's value of one of the [`FRAME_REGISTERS`] is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Saved {
    Unchanged,
    FromCallersStackPointer(i16),
    FromFramePointer(i16),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub(crate) caller: Caller,
    pub(crate) saved: [Saved; FRAME_REGISTERS.len()],
}

impl Rule {
    pub(crate) const AT_ROOT: Self = Self { caller: Caller::None, saved: [Saved::Unchanged; _] };
}

struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 33];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

pub(crate) struct RuleReader(UnwindContext<usize, Storage>);

impl Default for RuleReader {
    fn default() -> Self {
        Self(UnwindContext::new_in())
    }
}

/// It takes kilobytes of stack.
///
/// # Safety
/// The thread is running the code at that address.
pub unsafe fn has_unwind_rule(address: usize) -> bool {
    let found =
        crate::loader::find(address, &crate::Checked::default()).filter(|found| found.unwind_index != 0);
    found.is_some_and(|found| {
        // SAFETY: so its module stays loaded.
        unsafe { Box::<RuleReader>::default().read(found.unwind_index, address) }.is_some()
    })
}

impl RuleReader {
    /// # Safety
    /// `index` is the `.eh_frame_hdr` of a module that stays loaded meanwhile.
    pub(crate) unsafe fn read(&mut self, index: usize, address: usize) -> Option<Rule> {
        // SAFETY: as the caller promises; see `TABLE_BYTES`.
        let table = |start: u64| unsafe { std::slice::from_raw_parts(start as *const u8, TABLE_BYTES) };
        let bases = BaseAddresses::default().set_eh_frame_hdr(index as u64);
        let header = EhFrameHdr::new(table(index as u64), NativeEndian).parse(&bases, 8).ok()?;
        let start = header.eh_frame_ptr().direct().ok().filter(|&start| start != 0)?;
        let (section, bases) = (EhFrame::new(table(start), NativeEndian), bases.set_eh_frame(start));
        let entry = header
            .table()?
            .fde_for_address(&section, &bases, address as u64, Section::cie_from_offset)
            .ok()?;
        if entry.is_signal_trampoline() {
            return Some(Rule { caller: Caller::Interrupted, ..Rule::AT_ROOT });
        }
        let row = entry.unwind_info_for_address(&section, &bases, &mut self.0, address as u64).ok()?;
        let operations =
            |expression: &UnwindExpression<usize>| operations(expression, &section, entry.cie().encoding());
        match row.register(INSTRUCTION_POINTER) {
            None | Some(RegisterRule::Undefined) => {
                return Some(Rule::AT_ROOT);
            }
            Some(RegisterRule::Offset(-8)) => {}
            Some(_) => return None,
        }
        let caller = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => Caller::At(relative(register, offset)?),
            CfaRule::Expression(expression) => caller_from(&operations(expression))?,
        };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok().map(Saved::FromCallersStackPointer),
            Some(RegisterRule::Expression(expression)) => match operations(&expression) {
                [Some(Operation::RegisterOffset { register, offset, .. }), None, ..]
                    if register == FRAME_REGISTERS[0] =>
                {
                    offset.try_into().ok().map(Saved::FromFramePointer)
                }
                _ => None,
            },
            _ => None,
        };
        Some(Rule {
            caller,
            saved: FRAME_REGISTERS.map(|register| saved(register).unwrap_or(Saved::Unchanged)),
        })
    }
}

pub(crate) type Operations = [Option<Operation<EndianSlice<'static, NativeEndian>>>; 4];

/// The first few, which tell apart all the expressions that compilers write.
fn operations(expression: &UnwindExpression<usize>, section: &Section, encoding: Encoding) -> Operations {
    let mut all = expression.get(section).ok().map(|expression| expression.operations(encoding));
    std::array::from_fn(|_| gimli::OperationIter::next(all.as_mut()?).ok()?)
}

fn caller_from(operations: &Operations) -> Option<Caller> {
    use Operation::{Deref, PlusConstant, RegisterOffset};
    match *operations {
        [Some(RegisterOffset { register, offset, .. }), Some(Deref { .. }), None, _] => {
            Some(Caller::StoredAt(relative(register, offset)?, 0))
        }
        [
            Some(RegisterOffset { register, offset, .. }),
            Some(Deref { .. }),
            Some(PlusConstant { value }),
            None,
        ] => Some(Caller::StoredAt(relative(register, offset)?, value.try_into().ok()?)),
        _ => is_plt_expression(operations).then_some(Caller::Plt),
    }
}

fn relative(register: Register, offset: i64) -> Option<Relative> {
    Some(Relative { register: register.0.try_into().ok()?, offset: offset.try_into().ok()? })
}
