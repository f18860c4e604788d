//! Allocations, read from the calls' arguments. CUPTI's own records of them make each launch of a graph a
//! quarter slower, leave out memory that is mapped by hand, and die with the process.

use lanescope_cupti::Cupti;
use lanescope_cupti::callback::{
    API_ENTER, CallbackData, LOCATION_TYPE_DEVICE, MemAlloc, MemAllocPitch, MemCreate, MemMap, MemSpan,
};
use lanescope_model::rows::MemoryKind;
use lanescope_model::wire::{Allocated, Block, Held, Queue, Released, Unmapped};
use lanescope_session::{Emitter, Topics};

use crate::roles::MemoryCall;

/// What takes memory is written when it has succeeded. What gives memory back is written as it begins,
/// since another thread may be given the same address before it returns.
///
/// # Safety
/// `data` is what CUPTI passed for a call of this kind, which has not failed.
pub(crate) unsafe fn on_call(cupti: &Cupti, call: MemoryCall, data: &CallbackData, emitter: &mut Emitter) {
    let (arguments, context) = (data.function_params, data.context);
    let gives_back = matches!(call, MemoryCall::Free | MemoryCall::Release | MemoryCall::Unmap);
    if arguments.is_null() || gives_back != (data.callback_site == API_ENTER) {
        return;
    }
    let at_address = |address, bytes: usize, memory| {
        let mut device = Queue::UNKNOWN;
        // SAFETY: the context is null, or the one in which the call has just succeeded.
        let _ = unsafe { (cupti.get_device_id)(context, &mut device) };
        Allocated { device, block: Block::At(address), context: context as u64, bytes: bytes as u64, memory }
    };
    // SAFETY: the arguments are laid out as the kind of call says, and each pointer that is followed is one
    // that the driver has read or written through.
    unsafe {
        let first = *arguments.cast::<u64>();
        match call {
            MemoryCall::Allocate(memory) => {
                let MemAlloc { result, size } = *arguments.cast();
                emitter.emit(Topics::WORK, at_address(*result, size, memory));
            }
            MemoryCall::AllocatePitched => {
                let MemAllocPitch { result, pitch, height, .. } = *arguments.cast();
                emitter.emit(
                    Topics::WORK,
                    at_address(*result, (*pitch).saturating_mul(height), MemoryKind::Device),
                );
            }
            MemoryCall::Pin => {
                let MemSpan { address, size } = *arguments.cast();
                emitter.emit(Topics::WORK, at_address(address, size, MemoryKind::Pinned));
            }
            MemoryCall::Free => emitter.emit(Topics::WORK, Released { unused: 0, block: Block::At(first) }),
            MemoryCall::Create => {
                let MemCreate { handle, size, prop } = *arguments.cast();
                let is_on_device = (*prop).location_type == LOCATION_TYPE_DEVICE;
                let memory = if is_on_device { MemoryKind::Device } else { MemoryKind::Pinned };
                let (device, block) = ((*prop).location_id, Block::Handle(*handle));
                emitter
                    .emit(Topics::WORK, Allocated { device, block, context: 0, bytes: size as u64, memory });
            }
            MemoryCall::Retain => {
                emitter.emit(Topics::WORK, Held { unused: 0, handle: *(first as *const u64), at: None })
            }
            MemoryCall::Release => {
                emitter.emit(Topics::WORK, Released { unused: 0, block: Block::Handle(first) })
            }
            MemoryCall::Map => {
                let MemMap { ptr, handle, .. } = *arguments.cast();
                emitter.emit(Topics::WORK, Held { unused: 0, handle, at: Some(ptr) });
            }
            MemoryCall::Unmap => {
                let MemSpan { address, size } = *arguments.cast();
                emitter.emit(Topics::WORK, Unmapped { unused: 0, address, bytes: size as u64 });
            }
        }
    }
}
