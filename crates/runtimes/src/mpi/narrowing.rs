//! Stands in for the forms with large counts where MPI has none. A program that looks for them, as mpi4py does,
//! finds our exports and calls them.

use lanescope_stacks::{Checked, Memory};

use super::abi::Mpi;
use super::{Call, Parameter};

impl Call<'_> {
    /// Makes it a call of the plain form, with arrays that must outlive it. `None` if a count does not fit.
    pub(super) fn narrow(self, mpi: Option<&Mpi>) -> Option<Vec<Vec<i32>>> {
        use Parameter::*;
        for count in [Count, OtherCount].into_iter().filter_map(|parameter| self.get(parameter)) {
            i32::try_from(count as i64).ok()?;
        }
        let (mut arrays, memory) = (Vec::new(), Checked::default());
        for parameter in [Counts, OtherCounts, Offsets, OtherOffsets] {
            let Some(array) = self.get(parameter) else { continue };
            let length = mpi?.larger_size(mpi?.handle(self.get(Comm)?)) as usize;
            // Where it means nothing, as away from the root, it may point anywhere and hold anything.
            let entries = (0..length).map_while(|index| memory.read::<i64>(array.wrapping_add(8 * index)));
            let narrowed = Vec::from_iter(entries.map(|entry| i32::try_from(entry).unwrap_or(-1)));
            self.set(parameter, if narrowed.is_empty() { array } else { narrowed.as_ptr() as usize });
            arrays.push(narrowed);
        }
        Some(arrays)
    }
}
