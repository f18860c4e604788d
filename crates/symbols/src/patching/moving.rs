//! Rewrites a function's first instructions so that they can run elsewhere.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use lanescope_model::instrumentation::Patch;

use super::{decoder, near_target};
use crate::elf::Elf;

const JUMP: u8 = 0xe9;
const IMMOVABLE: &str = "its first instructions cannot be moved";
/// A jump's bytes, and the longest instruction that can begin in them.
const MOST_BYTES: u64 = 20;

#[derive(Default)]
struct Code {
    bytes: Vec<u8>,
    distances: u64,
}

impl Code {
    /// An instruction whose distance to `target` lies between those bytes.
    fn relative(&mut self, before: &[u8], target: u64, after: &[u8]) {
        self.bytes.extend(before);
        self.distances |= 1 << self.bytes.len();
        let end = self.bytes.len() + 4 + after.len();
        self.bytes.extend((target.wrapping_sub(end as u64) as u32).to_le_bytes());
        self.bytes.extend(after);
    }

    /// As a call would, so that the callee returns into the function, where the unwind tables hold.
    fn push(&mut self, address: u64) {
        // push rax; push rax; lea rax, [address]; mov [rsp + 8], rax; pop rax
        self.relative(b"\x50\x50\x48\x8d\x05", address, b"");
        self.bytes.extend(b"\x48\x89\x44\x24\x08\x58");
    }

    /// `distance_at` is where in `bytes` the distance to its operand is, if it has one.
    fn copy(&mut self, instruction: &Instruction, bytes: &[u8], distance_at: usize) {
        match instruction.is_ip_rel_memory_operand() {
            true => self.relative(
                &bytes[..distance_at],
                instruction.ip_rel_memory_address(),
                &bytes[distance_at + 4..],
            ),
            false => self.bytes.extend(bytes),
        }
    }
}

pub(super) fn first_instructions(file: &Elf, address: u64, size: u64) -> Result<Patch, &'static str> {
    let (original, mut decoder) =
        (file.loaded_from(address).ok_or(IMMOVABLE)?, decoder(file, address, MOST_BYTES));
    let (mut code, mut goes_on) = (Code::default(), true);
    while decoder.position() < Patch::JUMP_BYTES {
        let (start, instruction) = (decoder.position(), decoder.decode());
        let bytes = &original[start..decoder.position()];
        let distance_at = decoder.get_constant_offsets(&instruction).displacement_offset();
        if !goes_on || start as u64 >= size {
            match instruction.mnemonic() {
                Mnemonic::Nop | Mnemonic::Int3 if !goes_on => continue,
                _ => return Err("it is shorter than a jump"),
            }
        }
        let is_last = decoder.position() >= Patch::JUMP_BYTES;
        goes_on = matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        match (instruction.flow_control(), near_target(&instruction)) {
            _ if instruction.is_invalid() || instruction.memory_base() == Register::EIP => {
                return Err(IMMOVABLE);
            }
            (FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch, _) => {
                code.copy(&instruction, bytes, distance_at)
            }
            (FlowControl::UnconditionalBranch, Some(target)) => code.relative(&[JUMP], target, b""),
            (FlowControl::ConditionalBranch, Some(target)) if instruction.is_jcc_short_or_near() => {
                let opcode = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }];
                code.relative(&[0x0f, 0x80 | opcode & 0xf], target, b"");
            }
            (FlowControl::Call, Some(target)) if is_last => {
                code.push(instruction.next_ip());
                code.relative(&[JUMP], target, b"");
            }
            (FlowControl::IndirectCall, _)
                if is_last
                    && instruction.is_call_near_indirect()
                    && instruction.memory_base() != Register::RSP =>
            {
                // The byte after the opcode says which it is: 2 for a call, and 4 for a jump.
                let mut jump = Vec::from(bytes);
                jump[1 + bytes.iter().position(|&byte| byte == 0xff).ok_or(IMMOVABLE)?] ^= (2 ^ 4) << 3;
                code.push(instruction.next_ip());
                code.copy(&instruction, &jump, distance_at);
            }
            _ => return Err(IMMOVABLE),
        }
    }
    let original = Vec::from(&original[..decoder.position()]);
    if goes_on {
        code.relative(&[JUMP], address + original.len() as u64, b"");
    }
    Ok(Patch { address, function: 0, original, code: code.bytes, distances: code.distances })
}
