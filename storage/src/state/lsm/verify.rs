//! Checks what `lsm-tree` would trust unchecked. Its blocks have checksums, which it does verify.
//!
//! Both checks know its file format, which is why its minor version is pinned. A test flips every byte.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_128;

/// A table ends with the checksum (16 bytes), the place (8) and the length (8) of its list of sections.
const TRAILER_BYTES: usize = 32;
/// That list and the trailer lie within so many bytes of a table's end.
const TAIL_BYTES: u64 = 1024;

/// Fails unless the tree can be opened without harm.
pub(super) fn verify(folder: &Path) -> io::Result<()> {
    verify_version(folder)?;
    for table in fs::read_dir(folder.join("tables"))? {
        let path = table?.path();
        // A crash leaves such a table too. If the tree needs it, it will find it missing.
        if !has_whole_sections(&path)? {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// `current` has the number and the checksum of the file that lists the tables. With a wrong bit in that
/// list, old values could hide new ones.
fn verify_version(folder: &Path) -> io::Result<()> {
    let mut current = File::open(folder.join("current"))?;
    let (mut number, mut checksum) = ([0; 8], [0; 16]);
    current.read_exact(&mut number)?;
    current.read_exact(&mut checksum)?;
    let version = fs::read(folder.join(format!("v{}", u64::from_le_bytes(number))))?;
    if xxh3_128(&version).to_le_bytes() != checksum {
        return Err(io::Error::other("its list of tables does not match its checksum"));
    }
    Ok(())
}

/// `lsm-tree` reserves memory for the sections before it checks their number, which can abort the process.
fn has_whole_sections(table: &Path) -> io::Result<bool> {
    let (mut file, mut tail) = (File::open(table)?, Vec::new());
    let tail_at = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(tail_at))?;
    file.read_to_end(&mut tail)?;
    let matches = || {
        let (checksum, rest) = tail.last_chunk::<TRAILER_BYTES>()?.split_first_chunk::<16>()?;
        let [at, len] = [rest.first_chunk()?, rest.last_chunk()?].map(|it| u64::from_le_bytes(*it));
        let from_sections = tail.get(usize::try_from(at.checked_sub(tail_at)?).ok()?..)?;
        let sections = from_sections.get(..usize::try_from(len).ok()?)?;
        Some(xxh3_128(sections).to_le_bytes() == *checksum)
    };
    Ok(matches().unwrap_or(false))
}
