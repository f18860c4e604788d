//! Code objects, which all parts share. Each is a file named by its content.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use lanescope_model::wire::Bytes;
use sha2::{Digest, Sha256};

use crate::{Error, folder};

const DIGEST_DIGITS: usize = 32;
const MOST_PLAIN_BYTES: usize = 256 << 10;

/// PyTorch's shrink tenfold. AMD's files stay as they are, for its decoder of traces.
fn is_large_cubin(code: &[u8]) -> bool {
    const EM_CUDA: u16 = 190;
    code.len() > MOST_PLAIN_BYTES && code.starts_with(b"\x7fELF") && code[18..20] == EM_CUDA.to_le_bytes()
}

fn read_whole(file: impl Read) -> io::Result<Vec<u8>> {
    let mut code = Vec::new();
    file.take(Bytes::MAX as u64).read_to_end(&mut code).map(|_| code)
}

/// The first half of its SHA-256, in hexadecimal.
pub fn digest(code: &[u8]) -> String {
    Sha256::digest(code)[..DIGEST_DIGITS / 2].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Clone, Debug)]
pub struct CodeFolder(PathBuf);

impl CodeFolder {
    pub fn of(recording: &Path) -> Self {
        Self(recording.join("parts/code"))
    }

    pub fn path(&self, digest: &str) -> PathBuf {
        self.0.join(digest)
    }

    /// Several recorders may save the same one at once.
    pub fn save(&self, digest: &str, code: &[u8]) -> Result<(), Error> {
        let path = self.0.join(digest);
        let write = || {
            fs::create_dir_all(&self.0)?;
            let draft = tempfile::Builder::new()
                .suffix(".tmp")
                .make_in(&self.0, |path| fs::File::create_new(path))?;
            match is_large_cubin(code) {
                true => zstd::stream::copy_encode(code, draft.as_file(), 1)?,
                false => fs::write(&draft, code)?,
            }
            draft.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        if path.exists() { Ok(()) } else { write().map_err(Error::io(&path)) }
    }

    pub(crate) fn copy_to(&self, other: &Self) -> Result<(), Error> {
        let names = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut digests =
            names.filter_map(|name| name.into_string().ok()).filter(|name| name.len() == DIGEST_DIGITS);
        digests.try_for_each(|digest| other.save(&digest, &self.load(&digest)?))
    }

    pub fn load(&self, wanted: &str) -> Result<Vec<u8>, Error> {
        let path = self.0.join(wanted);
        let read = || {
            // The name comes from a table, and must not lead out of the folder.
            if !wanted.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(ErrorKind::InvalidFilename.into());
            }
            let is_wanted = |code: &Vec<u8>| digest(code) == wanted;
            let stored = read_whole(folder::open_file(&path)?)?;
            if is_wanted(&stored) {
                return Ok(stored);
            }
            let unpacked = zstd::Decoder::new(&stored[..]).and_then(read_whole);
            unpacked.ok().filter(is_wanted).ok_or_else(|| io::Error::other("it does not match its digest"))
        };
        read().map_err(Error::io(&path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_cubin_is_packed_and_all_read_back() {
        let recording = tempfile::tempdir().unwrap();
        let folder = CodeFolder::of(recording.path());
        for (machine, bytes, is_packed) in
            [(190, 1 << 20, true), (190, 1 << 10, false), (224, 1 << 20, false)]
        {
            let mut code = Vec::from(b"\x7fELF");
            code.resize(bytes, 0);
            code[18] = machine;
            let name = digest(&code);
            folder.save(&name, &code).unwrap();
            let stored = fs::read(folder.path(&name)).unwrap();
            assert_eq!((stored.len() < bytes, folder.load(&name).unwrap() == code), (is_packed, true));
            fs::write(folder.path(&name), &stored[..stored.len() - 1]).unwrap();
            assert!(folder.load(&name).is_err());
        }
    }
}
