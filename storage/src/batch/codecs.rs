//! Compresses and decompresses the records of a batch.

use std::io;
use std::io::{Read, Write};

use bytes::Bytes;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::BatchError;
use super::compression::Compression;

/// Java's snappy streams start with this, then two version numbers, then blocks with lengths.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";

const XERIAL_HEADER_SIZE: usize = XERIAL_MAGIC.len() + 8;

const XERIAL_BLOCK_SIZE: usize = 32 << 10;

impl Compression {
    pub(super) fn from_id(id: u8) -> Result<Self, BatchError> {
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd]
            .get(usize::from(id))
            .copied()
            .ok_or(BatchError::UnknownCompression(id))
    }

    /// Appends the compressed form of `input` to `out`.
    pub(super) fn compress(self, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(input),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, Default::default());
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Snappy => compress_snappy(input, out)?,
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend(zstd::bulk::compress(input, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
        Ok(())
    }

    /// Decompresses `input`, giving up once the output passes `limit` bytes.
    pub(super) fn decompress(self, input: Bytes, limit: usize) -> Result<Bytes, BatchError> {
        let out = match self {
            Self::None => return Ok(input),
            Self::Gzip => self.read(flate2::bufread::MultiGzDecoder::new(&input[..]), limit)?,
            Self::Snappy => decompress_snappy(&input, limit)?,
            Self::Lz4 => self.read(FrameDecoder::new(&input[..]), limit)?,
            Self::Zstd => {
                let decoder = zstd::Decoder::with_buffer(&input[..]);
                self.read(decoder.map_err(|_| BatchError::Decompression(self))?, limit)?
            }
        };
        Ok(out.into())
    }

    fn read(self, decoder: impl Read, limit: usize) -> Result<Vec<u8>, BatchError> {
        let mut out = Vec::new();
        decoder
            .take((limit as u64).saturating_add(1))
            .read_to_end(&mut out)
            .map_err(|_| BatchError::Decompression(self))?;
        if out.len() > limit {
            return Err(BatchError::TooLarge { limit });
        }
        Ok(out)
    }
}

fn compress_snappy(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(&[0, 0, 0, 1, 0, 0, 0, 1]);
    let mut encoder = snap::raw::Encoder::new();
    let mut block = vec![0; snap::raw::max_compress_len(input.len().min(XERIAL_BLOCK_SIZE))];
    for chunk in input.chunks(XERIAL_BLOCK_SIZE) {
        let length = encoder.compress(chunk, &mut block)?;
        out.extend_from_slice(&(length as u32).to_be_bytes());
        out.extend_from_slice(&block[..length]);
    }
    Ok(())
}

const BAD_SNAPPY: BatchError = BatchError::Decompression(Compression::Snappy);

/// Java's clients frame their blocks; librdkafka sends one raw block.
fn decompress_snappy(input: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    let mut out = Vec::new();
    if !input.starts_with(XERIAL_MAGIC) {
        append_snappy_block(input, &mut out, limit)?;
        return Ok(out);
    }
    let mut blocks = input.get(XERIAL_HEADER_SIZE..).ok_or(BAD_SNAPPY)?;
    while !blocks.is_empty() {
        let (length, rest) = blocks.split_first_chunk().ok_or(BAD_SNAPPY)?;
        let length = u32::from_be_bytes(*length) as usize;
        let (block, rest) = rest.split_at_checked(length).ok_or(BAD_SNAPPY)?;
        append_snappy_block(block, &mut out, limit)?;
        blocks = rest;
    }
    Ok(out)
}

fn append_snappy_block(block: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    let length = snap::raw::decompress_len(block).map_err(|_| BAD_SNAPPY)?;
    let start = out.len();
    if length > limit - start {
        return Err(BatchError::TooLarge { limit });
    }
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(|_| BAD_SNAPPY)?;
    Ok(())
}
