//! Memory that a program makes with `cuMemCreate` and maps by hand, as PyTorch's expandable segments
//! and NCCL do. CUPTI's allocation records leave it out, so it is followed through the calls' arguments.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use lanescope_cupti::callback::{LOCATION_TYPE_DEVICE, MemCreate, MemMap, MemRelease, MemRetain, MemUnmap};
use lanescope_model::rows::MemoryKind;
use lanescope_model::wire::Allocation;
use lanescope_session::{Emitter, Topics, now};

use crate::roles::Mapping;

/// The driver frees a block when it has no references and no mappings left.
struct Block {
    allocation: Allocation,
    holds: u32,
}

struct Ledger {
    /// By handle.
    blocks: BTreeMap<u64, Block>,
    /// The handle mapped at each address.
    mappings: BTreeMap<u64, u64>,
}

/// # Safety
/// `arguments` are those of a call of this kind that has just succeeded.
#[cold]
pub(crate) unsafe fn on_success(call: Mapping, arguments: *const u8, emitter: &mut Emitter) {
    static LEDGER: Mutex<Ledger> = Mutex::new(Ledger { blocks: BTreeMap::new(), mappings: BTreeMap::new() });
    let mut ledger = LEDGER.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: as the caller promises; and the driver has read or written through each pointer in them.
    unsafe {
        match call {
            Mapping::Create => {
                let MemCreate { handle, size, prop } = *arguments.cast();
                let is_on_device = (*prop).location_type == LOCATION_TYPE_DEVICE;
                let memory = if is_on_device { MemoryKind::Device } else { MemoryKind::Pinned };
                let (device, bytes) = ((*prop).location_id, size as i64);
                let allocation = Allocation { device, at: now(), address: 0, bytes, memory };
                ledger.blocks.insert(*handle, Block { allocation, holds: 1 });
                emitter.emit(Topics::WORK, allocation);
            }
            Mapping::Retain => ledger.hold(*(*arguments.cast::<MemRetain>()).handle),
            Mapping::Release => ledger.release((*arguments.cast::<MemRelease>()).handle, emitter),
            Mapping::Map => {
                let MemMap { ptr, handle, .. } = *arguments.cast();
                ledger.mappings.insert(ptr, handle);
                ledger.hold(handle);
            }
            Mapping::Unmap => {
                let MemUnmap { ptr, size } = *arguments.cast();
                let unmapped = ledger.mappings.extract_if(ptr..ptr.saturating_add(size as u64), |_, _| true);
                Vec::from_iter(unmapped).into_iter().for_each(|(_, handle)| ledger.release(handle, emitter));
            }
        }
    }
}

impl Ledger {
    fn hold(&mut self, handle: u64) {
        self.blocks.entry(handle).and_modify(|block| block.holds += 1);
    }

    fn release(&mut self, handle: u64, emitter: &mut Emitter) {
        let Some(Block { allocation, holds }) = self.blocks.get_mut(&handle) else { return };
        *holds -= 1;
        if *holds == 0 {
            emitter.emit(Topics::WORK, Allocation { at: now(), bytes: -allocation.bytes, ..*allocation });
            self.blocks.remove(&handle);
        }
    }
}
