//! Moves functions' first instructions to memory near their library, and puts a jump in their place.

use std::io;
use std::ops::Range;

use lanescope_model::instrumentation::Patch;
use lanescope_stacks::{Checked, Memory, scaffolding};

use crate::machine_code::{enter, protect};

const PAGE: usize = 4096;
/// call [enter]; jz body; add rsp, 8; jmp [rsp - 24]; and the function's number. Its body follows.
const HEAD: [u8; 20] = *b"\xff\x15....\x74\x0c\x48\x83\xc4\x08\xff\x64\x24\xe8....";
const AFTER_CALL: usize = 6;
const NUMBER_AT: usize = 16;
/// What a jump reaches.
const REACH: usize = i32::MAX as usize;

/// The function's number and the address of its moved instructions.
///
/// # Safety
/// A trampoline's call of `enter` returns to that address.
#[inline(always)]
pub(crate) unsafe fn read(return_address: usize) -> (u32, usize) {
    let start = return_address.wrapping_sub(AFTER_CALL);
    // SAFETY: as the caller promises.
    (unsafe { *(start.wrapping_add(NUMBER_AT) as *const u32) }, start.wrapping_add(HEAD.len()))
}

/// They must last as long as their library is loaded.
pub(crate) struct Trampolines(Range<usize>);

impl Drop for Trampolines {
    fn drop(&mut self) {
        scaffolding::remove_trampolines(&self.0);
        // SAFETY: the mapping is ours, and the code that led to it is gone.
        unsafe { libc::munmap(self.0.start as _, self.0.len()) };
    }
}

/// A debugger may have put a breakpoint there.
pub(crate) fn fits(patch: &Patch, bias: usize) -> bool {
    Checked::default().bytes(bias.wrapping_add(patch.address as usize), patch.original.len())
        == Some(&patch.original)
}

fn distance(to: usize, from: usize) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}

impl Trampolines {
    /// With no error, all are patched; with one, some may be.
    ///
    /// # Safety
    /// The patches are in order, and fit the library at `span`, whose code no other thread is running.
    pub(crate) unsafe fn patch(
        patches: &[Patch],
        bias: usize,
        span: &Range<usize>,
        made: &mut Option<Self>,
    ) -> io::Result<()> {
        let size = |patch: &Patch| (HEAD.len() + patch.code.len()).next_multiple_of(16);
        let bytes = (16 + patches.iter().map(size).sum::<usize>()).next_multiple_of(PAGE);
        let start = map_near(span, bytes).ok_or_else(|| io::Error::other("no memory is free near it"))?;
        scaffolding::add_trampolines(&made.insert(Self(start..start + bytes)).0);
        // SAFETY: it has just been mapped.
        let memory = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes) };
        memory[..8].copy_from_slice(&(enter as *const () as usize).to_le_bytes());
        let (mut offset, mut jumps) = (16, Vec::new());
        for patch in patches {
            let (head, code) = memory[offset..].split_at_mut(HEAD.len());
            head.copy_from_slice(&HEAD);
            head[2..AFTER_CALL].copy_from_slice(&distance(0, offset + AFTER_CALL));
            head[NUMBER_AT..].copy_from_slice(&patch.function.to_le_bytes());
            code[..patch.code.len()].copy_from_slice(&patch.code);
            let moved = (start + offset + HEAD.len()).wrapping_sub(bias);
            for at in (0..64).filter(|at| patch.distances >> at & 1 != 0) {
                let field = code[at..].first_chunk_mut().expect("it is in the code");
                *field = distance(u32::from_le_bytes(*field) as usize, moved);
            }
            jumps.push((bias.wrapping_add(patch.address as usize), start + offset));
            offset += size(patch);
        }
        protect(start..start + bytes, libc::PROT_EXEC)?;
        for near in jumps.chunk_by(|first, next| next.0 / PAGE - first.0 / PAGE <= 1) {
            let pages =
                near[0].0 / PAGE * PAGE..(near[near.len() - 1].0 + Patch::JUMP_BYTES).next_multiple_of(PAGE);
            protect(pages.clone(), libc::PROT_WRITE | libc::PROT_EXEC)?;
            for &(function, trampoline) in near {
                let [a, b, c, d] = distance(trampoline, function + Patch::JUMP_BYTES);
                // SAFETY: as the caller promises, and the page is now writable.
                unsafe { (function as *mut [u8; Patch::JUMP_BYTES]).write_volatile([0xe9, a, b, c, d]) };
            }
            protect(pages, libc::PROT_EXEC)?;
        }
        Ok(())
    }
}

/// Below it if it can, since the heap grows above an executable and the stack above libraries.
fn map_near(span: &Range<usize>, bytes: usize) -> Option<usize> {
    const STEP: usize = 4 << 20;
    let slack = REACH.checked_sub(span.len() + bytes + 2 * PAGE)? / STEP;
    let below = (0..slack).map_while(|step| (span.start / PAGE * PAGE).checked_sub(bytes + step * STEP));
    let above = (0..slack).rev().map(|step| span.end.next_multiple_of(PAGE) + step * STEP);
    below.filter(|&address| address >= 16 * PAGE).chain(above).find(|&address| {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: with no `MAP_FIXED` it replaces nothing, and what it maps elsewhere is given back.
        unsafe {
            let mapped = libc::mmap(address as _, bytes, access, flags, -1, 0);
            if mapped as usize != address && mapped != libc::MAP_FAILED {
                libc::munmap(mapped, bytes);
            }
            mapped as usize == address
        }
    })
}
