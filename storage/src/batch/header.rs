use super::{BatchError, Compression};
use crate::checksum::crc32c;

/// The size of a batch's fixed header, in bytes.
pub const HEADER_SIZE: usize = 61;

/// The length field counts the bytes after itself.
const LENGTH_END: usize = 12;
const VERSION_AT: usize = 16;
const CHECKSUM_AT: usize = 17;
/// The checksum covers everything from here on, so a broker can set the offset without it.
pub(super) const CHECKSUMMED_FROM: usize = 21;

const VERSION: u8 = 2;
const CODEC_MASK: u16 = 0b111;
pub(super) const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;

/// The sequence `count` records after `sequence`. Sequences wrap from `i32::MAX` to 0.
#[inline]
pub fn sequence_after(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

/// Who wrote a batch, and where it falls in that producer's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    /// The id that the broker gave the producer.
    pub producer_id: i64,
    /// The producer's epoch.
    pub producer_epoch: i16,
    /// The sequence of the batch's first record.
    pub base_sequence: i32,
    /// Whether the batch is part of a transaction.
    pub transactional: bool,
}

/// The fixed fields at the front of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// The offset of the first record.
    pub base_offset: i64,
    /// The size of the whole batch in bytes, header included.
    pub total_size: usize,
    /// The epoch of the partition's leader, or -1.
    pub leader_epoch: i32,
    /// CRC-32C of everything after this field.
    pub checksum: u32,
    /// The codec and the flags.
    pub attributes: u16,
    /// The last record's offset less the first's.
    pub last_offset_delta: i32,
    /// The first record's timestamp, in milliseconds.
    pub base_timestamp: i64,
    /// The greatest timestamp of any record.
    pub max_timestamp: i64,
    /// The producer's id, or -1.
    pub producer_id: i64,
    /// The producer's epoch, or -1.
    pub producer_epoch: i16,
    /// The first record's sequence, or -1.
    pub base_sequence: i32,
    /// The number of records.
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the first [`HEADER_SIZE`] bytes. The rest of the batch need not be there.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let Some(raw) = bytes.first_chunk::<HEADER_SIZE>() else {
            return Err(BatchError::Truncated { needed: HEADER_SIZE, available: bytes.len() });
        };
        if raw[VERSION_AT] != VERSION {
            return Err(BatchError::Version(raw[VERSION_AT]));
        }
        let length = usize::try_from(i32::from_be_bytes(field(raw, 8))).unwrap_or(0);
        let header = Self {
            base_offset: i64::from_be_bytes(field(raw, 0)),
            total_size: length + LENGTH_END,
            leader_epoch: i32::from_be_bytes(field(raw, 12)),
            checksum: u32::from_be_bytes(field(raw, CHECKSUM_AT)),
            attributes: u16::from_be_bytes(field(raw, 21)),
            last_offset_delta: i32::from_be_bytes(field(raw, 23)),
            base_timestamp: i64::from_be_bytes(field(raw, 27)),
            max_timestamp: i64::from_be_bytes(field(raw, 35)),
            producer_id: i64::from_be_bytes(field(raw, 43)),
            producer_epoch: i16::from_be_bytes(field(raw, 51)),
            base_sequence: i32::from_be_bytes(field(raw, 53)),
            record_count: i32::from_be_bytes(field(raw, 57)),
        };
        if header.total_size < HEADER_SIZE {
            return Err(BatchError::Malformed("its length is less than its header's"));
        }
        if header.last_offset_delta < 0 || header.record_count < 0 {
            return Err(BatchError::Malformed("its record count or last offset is negative"));
        }
        Ok(header)
    }

    /// The offset of the last record.
    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset.saturating_add(self.last_offset_delta.into())
    }

    /// The offset after the last record.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.last_offset().saturating_add(1)
    }

    /// The sequence of the last record, or -1 if the batch has none.
    #[inline]
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            return -1;
        }
        sequence_after(self.base_sequence, self.last_offset_delta)
    }

    /// The codec of the records.
    pub fn compression(&self) -> Result<Compression, BatchError> {
        Compression::from_id((self.attributes & CODEC_MASK) as u8)
    }

    /// Whether an idempotent or transactional producer wrote the batch.
    #[inline]
    pub fn has_producer(&self) -> bool {
        self.producer_id >= 0
    }

    /// Whether the batch is part of a transaction. Markers are.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker and no user's data.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// Whether `max_timestamp` was set by a broker and stands for every record.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    pub(super) fn stamp(&mut self, stamp: Option<ProducerStamp>) {
        self.producer_id = stamp.map_or(-1, |stamp| stamp.producer_id);
        self.producer_epoch = stamp.map_or(-1, |stamp| stamp.producer_epoch);
        self.base_sequence = stamp.map_or(-1, |stamp| stamp.base_sequence);
        self.attributes &= !TRANSACTIONAL;
        if stamp.is_some_and(|stamp| stamp.transactional) {
            self.attributes |= TRANSACTIONAL;
        }
    }

    /// Writes this header over the front of `batch`, with the size and checksum that fit it.
    pub(super) fn seal(&mut self, batch: &mut [u8]) {
        self.total_size = batch.len();
        let length = i32::try_from(batch.len() - LENGTH_END).expect("a batch is under 2 GiB");
        batch[0..8].copy_from_slice(&self.base_offset.to_be_bytes());
        batch[8..12].copy_from_slice(&length.to_be_bytes());
        batch[12..16].copy_from_slice(&self.leader_epoch.to_be_bytes());
        batch[VERSION_AT] = VERSION;
        batch[21..23].copy_from_slice(&self.attributes.to_be_bytes());
        batch[23..27].copy_from_slice(&self.last_offset_delta.to_be_bytes());
        batch[27..35].copy_from_slice(&self.base_timestamp.to_be_bytes());
        batch[35..43].copy_from_slice(&self.max_timestamp.to_be_bytes());
        batch[43..51].copy_from_slice(&self.producer_id.to_be_bytes());
        batch[51..53].copy_from_slice(&self.producer_epoch.to_be_bytes());
        batch[53..57].copy_from_slice(&self.base_sequence.to_be_bytes());
        batch[57..61].copy_from_slice(&self.record_count.to_be_bytes());
        self.checksum = crc32c(&batch[CHECKSUMMED_FROM..]);
        batch[CHECKSUM_AT..CHECKSUMMED_FROM].copy_from_slice(&self.checksum.to_be_bytes());
    }
}

#[inline(always)]
fn field<const N: usize>(header: &[u8; HEADER_SIZE], at: usize) -> [u8; N] {
    *header[at..].first_chunk().expect("the field lies inside the header")
}
