//! Numbered keys in a scratch file, dealt by their hash into buckets that can be read one by one.

use semel_storage::log::{Chunk, Scratch};
use xxhash_rust::xxh3::xxh3_64;

use super::source::Result;

const CHUNK_BYTES_BOUNDS: (usize, usize) = (256, 256 << 10);
/// How much of a key may be left out because the one before it starts alike.
const MAX_SHARED_BYTES: usize = 64;

pub(super) struct Buckets {
    scratch: Scratch,
    buckets: Vec<Bucket>,
    chunk_bytes: usize,
}

#[derive(Default)]
struct Bucket {
    chunks: Vec<Chunk>,
    /// For each key: how far its number is from the one before, how many of its first bytes it shares
    /// with that key, and the length and the bytes of its rest.
    buffer: Vec<u8>,
    /// The number of the buffer's last key, or 0.
    last_number: u64,
    /// The start of that key.
    last_key: Vec<u8>,
}

impl Buckets {
    /// Their buffers share `memory_bytes`.
    pub fn new(scratch: Scratch, count: usize, memory_bytes: usize) -> Self {
        let (least, most) = CHUNK_BYTES_BOUNDS;
        // A buffer may have grown to twice its contents.
        let chunk_bytes = (memory_bytes / 2 / count).clamp(least, most);
        Self { scratch, buckets: (0..count).map(|_| Bucket::default()).collect(), chunk_bytes }
    }

    pub fn count(&self) -> usize {
        self.buckets.len()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.scratch.size()
    }

    /// Numbers must rise.
    pub fn push(&mut self, number: u64, key: &[u8]) -> Result<()> {
        let at = (xxh3_64(key) % self.buckets.len() as u64) as usize;
        let bucket = &mut self.buckets[at];
        put_number(number - bucket.last_number, &mut bucket.buffer);
        let shared = bucket.last_key.iter().zip(key).take_while(|(a, b)| a == b).count();
        put_number(shared as u64, &mut bucket.buffer);
        put_number((key.len() - shared) as u64, &mut bucket.buffer);
        bucket.buffer.extend_from_slice(&key[shared..]);
        bucket.last_number = number;
        bucket.last_key.truncate(shared);
        bucket.last_key.extend_from_slice(&key[shared..key.len().min(MAX_SHARED_BYTES)]);
        if bucket.buffer.len() >= self.chunk_bytes {
            bucket.write(&mut self.scratch)
        } else {
            Ok(())
        }
    }

    /// Writes what is buffered, so that it can be read.
    pub fn flush(&mut self) -> Result<()> {
        let mut waiting = self.buckets.iter_mut().filter(|bucket| !bucket.buffer.is_empty());
        waiting.try_for_each(|bucket| bucket.write(&mut self.scratch))
    }

    /// Visits the keys of one chunk of a bucket in order, and gives its size. `None` past the last.
    pub fn visit(
        &self,
        bucket: usize,
        chunk: usize,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> Result<Option<usize>> {
        let Some(&chunk) = self.buckets[bucket].chunks.get(chunk) else { return Ok(None) };
        let bytes = self.scratch.read(chunk)?;
        let (mut rest, mut number, mut key) = (&bytes[..], 0u64, Vec::new());
        while let Some(distance) = take_entry(&mut rest, &mut key) {
            number = number.saturating_add(distance);
            visit(number, &key);
        }
        Ok(Some(bytes.len()))
    }
}

impl Bucket {
    fn write(&mut self, scratch: &mut Scratch) -> Result<()> {
        self.chunks.push(scratch.write(&std::mem::take(&mut self.buffer))?);
        self.last_number = 0;
        self.last_key.clear();
        Ok(())
    }
}

/// Seven bits to a byte, the lowest first.
fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80)?)?;
    Some(digits.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// Turns the key before into the next one, and gives the distance of their numbers.
fn take_entry(bytes: &mut &[u8], key: &mut Vec<u8>) -> Option<u64> {
    let (distance, shared, length) =
        (take_number(bytes)?, take_number(bytes)?, take_number(bytes)?);
    key.truncate(usize::try_from(shared).ok()?);
    key.extend_from_slice(bytes.split_off(..usize::try_from(length).ok()?)?);
    Some(distance)
}
