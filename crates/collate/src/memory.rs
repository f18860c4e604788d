//! The memory that one process holds. A call that frees gives no size, so the sizes are kept here.

use std::collections::BTreeMap;

use lanescope_model::rows::Allocation;
use lanescope_model::wire::{Allocated, Block, Held, Unmapped};
use lanescope_model::{Batch, TrackId};

struct Holding {
    row: Allocation,
    context: u64,
    /// Memory with a handle is freed when it has no references and no mappings left.
    holds: u32,
}

#[derive(Default)]
pub(crate) struct Memory {
    blocks: BTreeMap<Block, Holding>,
    /// The handle mapped at each address.
    mappings: BTreeMap<u64, u64>,
}

impl Memory {
    pub(crate) fn allocate(&mut self, record: Allocated, track: TrackId, start_ns: i64, batch: &mut Batch) {
        let address = match record.block {
            Block::At(address) => address as i64,
            Block::Handle(_) => 0,
        };
        let row = Allocation { track, start_ns, address, bytes: record.bytes as i64, memory: record.memory };
        // If the place is taken, the call that freed it was not recorded.
        if let Some(stale) =
            self.blocks.insert(record.block, Holding { row, context: record.context, holds: 1 })
        {
            stale.free(start_ns, batch);
        }
        batch.push(row);
    }

    pub(crate) fn hold(&mut self, Held { handle, at, .. }: Held) {
        self.mappings.extend(at.map(|address| (address, handle)));
        self.blocks.entry(Block::Handle(handle)).and_modify(|holding| holding.holds += 1);
    }

    pub(crate) fn release(&mut self, block: Block, now_ns: i64, batch: &mut Batch) {
        let is_last = |_: &Block, holding: &mut Holding| {
            holding.holds -= 1;
            holding.holds == 0
        };
        self.blocks.extract_if(block..=block, is_last).for_each(|(_, holding)| holding.free(now_ns, batch));
    }

    pub(crate) fn unmap(
        &mut self,
        Unmapped { address, bytes, .. }: Unmapped,
        now_ns: i64,
        batch: &mut Batch,
    ) {
        let unmapped =
            Vec::from_iter(self.mappings.extract_if(address..address.saturating_add(bytes), |_, _| true));
        unmapped.into_iter().for_each(|(_, handle)| self.release(Block::Handle(handle), now_ns, batch));
    }

    pub(crate) fn destroy_context(&mut self, context: u64, now_ns: i64, batch: &mut Batch) {
        let owned = self.blocks.extract_if(.., |_, holding| holding.context == context && context != 0);
        owned.for_each(|(_, holding)| holding.free(now_ns, batch));
    }
}

impl Holding {
    fn free(self, start_ns: i64, batch: &mut Batch) {
        batch.push(Allocation { start_ns, bytes: self.row.bytes.wrapping_neg(), ..self.row });
    }
}
