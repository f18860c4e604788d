//! The registers of a walk, and one step of it.

use std::mem::offset_of;

use gimli::{Operation, Register, X86_64};
use libc::ucontext_t;

use crate::rules::{Caller, Operations, Relative, Rule, Saved};

pub(crate) const INSTRUCTION_POINTER: Register = X86_64::RA;
/// The registers that functions find their frames by. The first is the frame pointer; the loader's
/// trampoline for lazy binding uses the second.
pub(crate) const FRAME_REGISTERS: [Register; 2] = [X86_64::RBP, X86_64::RBX];

/// Where `ucontext_t` has each register, by its number in DWARF.
const IN_CONTEXT: [i32; 17] = {
    use libc::*;
    [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10,
        REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    ]
};

/// The point in a function at which a walk begins. It holds until that function returns.
pub struct Origin {
    pub(crate) ip: usize,
    pub(crate) sp: usize,
    frame_registers: [usize; 2],
}

impl Origin {
    #[inline(always)]
    pub fn here() -> Self {
        let (ip, sp, bp, bx);
        // SAFETY: it only copies registers. The outputs are named so that none is one of those copied.
        // Without `nostack`, the function has set up its frame by then.
        unsafe {
            std::arch::asm!(
                "lea rax, [rip]",
                "mov r10, rsp",
                "mov r11, rbp",
                "mov rcx, rbx",
                out("rax") ip,
                out("r10") sp,
                out("r11") bp,
                out("rcx") bx,
                options(nomem, preserves_flags),
            );
        }
        Self { ip, sp, frame_registers: [bp, bx] }
    }
}

/// Whether a signal found the thread coming back from a system call or a page fault.
pub fn was_in_kernel(context: &ucontext_t) -> bool {
    // `syscall` leaves its return address in `rcx`, and a fault sets the resume flag.
    const RESUME: i64 = 1 << 16;
    let register = |index: i32| context.uc_mcontext.gregs[index as usize];
    register(libc::REG_RCX) == register(libc::REG_RIP) || register(libc::REG_EFL) & RESUME != 0
}

pub(crate) fn is_plt_expression(operations: &Operations) -> bool {
    matches!(operations[1], Some(Operation::RegisterOffset { register: INSTRUCTION_POINTER, .. }))
}

pub(crate) enum Outcome {
    Stepped,
    AtRoot,
}

pub(crate) struct Registers {
    ip: usize,
    pub(crate) sp: usize,
    /// The addresses of their values. One is read only if a frame depends on it: most hold other data, which
    /// must not tell two walks of one stack apart.
    saved: [usize; FRAME_REGISTERS.len()],
    /// All registers, in a frame that a signal interrupted.
    context: Option<usize>,
}

impl Registers {
    pub(crate) fn at(origin: &Origin) -> Self {
        let saved = origin.frame_registers.each_ref().map(|value| value as *const usize as usize);
        // As if returning there, so that `address` is the instruction itself.
        Self { ip: origin.ip + 1, sp: origin.sp, saved, context: None }
    }

    pub(crate) fn interrupted(context: usize, read: &mut impl FnMut(usize) -> Option<usize>) -> Option<Self> {
        let place = |register| place_in(context, register);
        let (ip, sp) = (read(place(INSTRUCTION_POINTER)?)?, read(place(X86_64::RSP)?)?);
        let saved = [place(FRAME_REGISTERS[0])?, place(FRAME_REGISTERS[1])?];
        Some(Self { ip, sp, saved, context: Some(context) })
    }

    pub(crate) fn was_interrupted(&self) -> bool {
        self.context.is_some()
    }

    /// Inside the running instruction. A return address may already be in the next line or function.
    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.ip.wrapping_sub(self.context.is_none().into())
    }

    /// 0 in the first function of a chain of frame pointers.
    pub(crate) fn frame_pointer(&self, read: &mut impl FnMut(usize) -> Option<usize>) -> Option<usize> {
        read(self.saved[0])
    }

    /// For code with no tables. A stub has no frame; Go's code and a JIT's have frame pointers.
    pub(crate) fn guess(is_stub: bool) -> Rule {
        let (register, offset, frame_pointer) = if is_stub {
            (X86_64::RSP, 8, Saved::Unchanged)
        } else {
            (X86_64::RBP, 16, Saved::FromCallersStackPointer(-16))
        };
        let caller = Caller::At(Relative { register: register.0 as u8, offset });
        Rule { caller, saved: [frame_pointer, Saved::Unchanged] }
    }

    /// Moves to the caller. `None` if that cannot be found.
    #[inline(always)]
    pub(crate) fn step(
        &mut self,
        rule: &Rule,
        read: &mut impl FnMut(usize) -> Option<usize>,
    ) -> Option<Outcome> {
        let sp = match rule.caller {
            Caller::At(place) => self.value(place, read)?,
            Caller::StoredAt(place, more) => {
                self.value(place, read).and_then(&mut *read)?.wrapping_add(more.into())
            }
            // From its eleventh byte on, a stub has pushed a word.
            Caller::Plt => self.sp.wrapping_add(if self.ip % 16 >= 11 { 16 } else { 8 }),
            Caller::Interrupted => {
                *self = Self::interrupted(self.sp, read)?;
                return Some(Outcome::Stepped);
            }
            Caller::None => return Some(Outcome::AtRoot),
        };
        // That ends any circle. Only a signal's frame may lead to another stack.
        if sp <= self.sp {
            return None;
        }
        let frame_pointer = self.saved[0];
        for (place, saved) in self.saved.iter_mut().zip(rule.saved) {
            *place = match saved {
                Saved::Unchanged => *place,
                Saved::FromCallersStackPointer(offset) => sp.wrapping_add_signed(offset.into()),
                Saved::FromFramePointer(offset) => read(frame_pointer)?.wrapping_add_signed(offset.into()),
            };
        }
        (self.ip, self.sp, self.context) =
            (crate::scaffolding::real_return(read(sp.wrapping_sub(8))?), sp, None);
        Some(if self.ip == 0 { Outcome::AtRoot } else { Outcome::Stepped })
    }

    #[inline(always)]
    fn value(&self, place: Relative, read: &mut impl FnMut(usize) -> Option<usize>) -> Option<usize> {
        let base = match Register(place.register.into()) {
            X86_64::RSP => self.sp,
            X86_64::RBP => read(self.saved[0])?,
            X86_64::RBX => read(self.saved[1])?,
            other => read(place_in(self.context?, other)?)?,
        };
        Some(base.wrapping_add_signed(place.offset as isize))
    }
}

fn place_in(context: usize, register: Register) -> Option<usize> {
    let index = *IN_CONTEXT.get(usize::from(register.0))? as usize;
    Some(context.wrapping_add(offset_of!(ucontext_t, uc_mcontext.gregs) + 8 * index))
}
