//! The file that the processes of a run share with the command.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Deref;
use std::path::Path;

use lanescope_model::experiment::{Board, Site};
use memmap2::MmapMut;

pub struct BoardFile(MmapMut);

impl BoardFile {
    /// A process that has outlived the last run keeps the last file.
    pub fn create(path: &Path, sites: &[Site]) -> io::Result<Self> {
        let _ = std::fs::remove_file(path);
        let mut file = File::create_new(path)?;
        file.write_all(&[0; size_of::<Board>()])?;
        file.write_all(String::from_iter(sites.iter().map(Site::encode)).as_bytes())?;
        // SAFETY: others change only the board, and only through its atomics.
        unsafe { MmapMut::map_mut(&file) }.map(Self)
    }
}

impl Deref for BoardFile {
    type Target = Board;

    fn deref(&self) -> &Board {
        // SAFETY: a page is aligned, the file is long enough, and any bytes are a valid board.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
