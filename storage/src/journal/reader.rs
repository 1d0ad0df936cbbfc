//! Reading the journal back, and telling a torn tail from damage.

use bytes::Bytes;

use super::JOURNAL;
use super::frame::{ALIGNMENT, FrameHeader, Generation, HEADER_BYTES};
use crate::disk::Disk;
use crate::encoding::read_file;
use crate::error::{Result, StorageError};

/// The position and payload of each whole frame of this generation.
pub(crate) fn read_frames(disk: &dyn Disk, generation: Generation) -> Result<Vec<(u64, Bytes)>> {
    let damaged = |position: usize, why| StorageError::damaged(disk, JOURNAL, position as u64, why);
    let file = read_file(disk, JOURNAL)?;
    let file = Bytes::from(file.ok_or_else(|| damaged(0, "the file is missing"))?);
    if FrameHeader::at(&file, 0).is_some_and(|first| first.generation.number > generation.number) {
        return Err(damaged(0, "it is newer than the manifest beside it"));
    }

    let mut frames = Vec::new();
    let mut position = 0;
    while let Some(payload) = payload_at(&file, position, generation) {
        let size = (HEADER_BYTES + payload.len()).next_multiple_of(ALIGNMENT);
        frames.push((position as u64, payload));
        position += size;
    }
    if has_frame_after(&file, position, generation) {
        return Err(damaged(position, "a group that was durable cannot be read"));
    }
    Ok(frames)
}

fn payload_at(file: &Bytes, position: usize, generation: Generation) -> Option<Bytes> {
    let header = FrameHeader::at(file, position)
        .filter(|header| header.generation == generation && header.payload_bytes > 0)?;
    let payload = file.get(position + HEADER_BYTES..)?.get(..header.payload_bytes as usize)?;
    (crc32c::crc32c(payload) == header.payload_checksum).then(|| file.slice_ref(payload))
}

/// A frame is written only once all before it is durable, so a later one rules out a torn write.
fn has_frame_after(file: &[u8], position: usize, generation: Generation) -> bool {
    let salt = generation.salt.to_le_bytes();
    let words = file.as_chunks::<ALIGNMENT>().0.iter().enumerate().skip(position / ALIGNMENT + 1);
    words
        .filter(|(_, word)| **word == salt)
        .filter_map(|(at, _)| FrameHeader::at(file, at * ALIGNMENT))
        .any(|header| header.generation == generation)
}
