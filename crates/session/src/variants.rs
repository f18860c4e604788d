//! Numbers the kernels' variants, and chooses which of their launches to measure.

use std::ffi::CStr;

use lanescope_model::wire;
use rustc_hash::FxHashMap;

use crate::rota::Rota;
use crate::{Chooser, Emitter, Topics, Turn};

/// Without `--dispatches`, this many are measured of each variant, and this many variants of each kernel.
const DISPATCHES: u64 = 3;
const VARIANTS: u32 = 64;

pub struct Launch<'a> {
    pub device: u32,
    /// The vendor's handle. A graph has 0, no symbol and no shape.
    pub function: usize,
    pub symbol: &'a CStr,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
}

pub struct Variants {
    chooser: Chooser,
    passes: usize,
    kernels: FxHashMap<Box<CStr>, Kernel>,
    rotas: Vec<Option<Rota>>,
}

/// A launch but for its symbol.
type Key = (u32, usize, [u32; 3], [u32; 3], u32);

#[derive(Default)]
struct Kernel {
    numbers: FxHashMap<Key, u32>,
    measured_variants: u32,
}

impl Variants {
    pub fn new(chooser: Chooser, passes: usize) -> Self {
        Self { chooser, passes, kernels: FxHashMap::default(), rotas: Vec::new() }
    }

    /// The first time, it sends the variant. `resources` gives its registers and its static shared bytes.
    pub fn number(
        &mut self,
        launch: &Launch,
        resources: impl FnOnce() -> [Option<u64>; 2],
        emitter: &mut Emitter,
    ) -> u32 {
        let &Launch { device, function, symbol, grid, block, dynamic_shared_bytes } = launch;
        let (kernel, next) = (self.kernels.entry(symbol.into()).or_default(), self.rotas.len() as u32);
        let number =
            *kernel.numbers.entry((device, function, grid, block, dynamic_shared_bytes)).or_insert(next);
        if number == next {
            self.rotas.push(None);
            let ([registers, static_shared_bytes], symbol) = (resources(), emitter.intern(symbol));
            emitter.emit(
                Topics::INSTRUCTIONS,
                wire::Variant {
                    symbol,
                    number,
                    device,
                    grid,
                    block,
                    registers,
                    static_shared_bytes,
                    dynamic_shared_bytes,
                },
            );
        }
        number
    }

    /// Call it once for each launch. The error is why one that the filters choose is not to be measured.
    pub fn choose(
        &mut self,
        launch: &Launch,
        number: u32,
        is_in_capture: bool,
        emitter: &Emitter,
    ) -> Result<Option<Turn>, &'static str> {
        let (chooser, symbol) = (&mut self.chooser, launch.symbol);
        let range = chooser.chosen_range(emitter);
        if !chooser.takes_gpu(launch.device) || chooser.choice.range.is_some() && range.is_none() {
            return Ok(None);
        } else if launch.function == 0 {
            return Err("a graph's kernels cannot be measured");
        } else if !chooser.takes_kernel(symbol) {
            return Ok(None);
        } else if is_in_capture {
            return Err("a graph was being captured");
        } else if !chooser.takes_launch_in_range(symbol) {
            return Ok(None);
        } else if chooser.spares(symbol) {
            return Err("it may wait for another GPU");
        }
        let limit = chooser.choice.dispatches.is_none().then_some(DISPATCHES);
        let (kernel, rota) =
            (self.kernels.entry(symbol.into()).or_default(), &mut self.rotas[number as usize]);
        if rota.is_none() && limit.is_some() && kernel.measured_variants == VARIANTS {
            return Err("the kernel has over 64 variants");
        }
        kernel.measured_variants += u32::from(rota.is_none());
        Ok(rota.get_or_insert_with(|| Rota::new(self.passes, limit)).next(range))
    }
}
