//! A slice that fits in memory, written to a file so that a restart need not read its whole changelog.
//!
//! The file is a cache. It holds [`MAGIC`], the position (16, 8 and 8 bytes), each entry as two 4-byte
//! lengths, its key and its value, and last the XXH3 of all that. Numbers are big-endian.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use semel_operators::StepError;
use semel_operators::engine::{BoxError, StoreSlice};
use semel_storage::state::Position;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const MAGIC: &[u8] = b"semel snapshot 1";
const BUFFER_BYTES: usize = 256 << 10;

struct Hashed(File, Xxh3);

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the slice's confirmed entries, and counts them. It needs no sync: a torn file fails its checksum.
pub(super) fn write(
    path: &Path,
    position: Position,
    slice: &dyn StoreSlice,
) -> Result<u64, BoxError> {
    let partial = path.with_added_extension("partial");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let written = fill(File::create(&partial)?, position, slice);
    match &written {
        Ok(_) => fs::rename(&partial, path)?,
        // It may be what filled the disk.
        Err(_) => fs::remove_file(&partial)?,
    }
    written
}

fn fill(file: File, position: Position, slice: &dyn StoreSlice) -> Result<u64, BoxError> {
    let (mut out, mut entries) =
        (BufWriter::with_capacity(BUFFER_BYTES, Hashed(file, Xxh3::new())), 0);
    out.write_all(MAGIC)?;
    out.write_all(&position.to_bytes())?;
    let dumped = slice.dump(&mut |key, value| {
        let parts = [key, value.unwrap_or_default()];
        parts.iter().try_for_each(|part| out.write_all(&(part.len() as u32).to_be_bytes()))?;
        entries += 1;
        Ok(parts.iter().try_for_each(|part| out.write_all(part))?)
    });
    dumped.map_err(StepError::into_inner)?;
    let Hashed(mut file, hasher) = out.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.write_all(&hasher.digest().to_be_bytes())?;
    Ok(entries)
}

/// A file that is whole.
pub(super) struct Snapshot {
    pub position: Position,
    bytes: Vec<u8>,
}

impl Snapshot {
    /// `None` if the file is missing, damaged or of another format.
    pub fn read(path: &Path) -> Option<Self> {
        let mut bytes = fs::read(path).ok()?;
        let checked =
            bytes.split_last_chunk().filter(|(body, sum)| xxh3_64(body).to_be_bytes() == **sum);
        let header = checked.and_then(|(body, _)| body.strip_prefix(MAGIC)?.first_chunk());
        let Some(position) = header.map(Position::from_bytes) else {
            tracing::warn!(file = %path.display(), "ignoring a damaged snapshot; its changelog is read instead");
            return None;
        };
        bytes.truncate(bytes.len() - size_of::<u64>());
        Some(Self { position, bytes })
    }

    /// Fills an empty slice, and counts the entries.
    pub fn load(&self, slice: &mut dyn StoreSlice) -> Result<u64, StepError> {
        let (mut rest, mut entries) = (&self.bytes[MAGIC.len() + Position::BYTES..], 0);
        while !rest.is_empty() {
            let (key, value) = entry(&mut rest).ok_or("an entry is cut short")?;
            slice.restore(key, Some(value))?;
            entries += 1;
        }
        Ok(entries)
    }
}

fn entry<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut length = || Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?) as usize);
    let (key, value) = (length()?, length()?);
    Some((rest.split_off(..key)?, rest.split_off(..value)?))
}
