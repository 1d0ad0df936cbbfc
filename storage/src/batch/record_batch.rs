use bytes::{Buf, Bytes, BytesMut};

use super::header::{CHECKSUMMED_FROM, LOG_APPEND_TIME};
use super::{BatchError, BatchHeader, HEADER_SIZE, ProducerStamp, Records};
use crate::checksum::crc32c;

/// One whole batch as it is stored and sent. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordBatch {
    header: BatchHeader,
    bytes: Bytes,
}

/// What [`RecordBatch::validate`] saw of the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// Their size, decompressed.
    pub decoded_bytes: usize,
    /// The greatest of their timestamps, whatever the header says.
    pub max_timestamp: i64,
    /// The least of their timestamps, apart from -1, which stands for none.
    pub min_timestamp: i64,
    /// Whether each has a key.
    pub all_keyed: bool,
}

impl RecordBatch {
    pub(super) fn from_parts(header: BatchHeader, bytes: Bytes) -> Self {
        Self { header, bytes }
    }

    /// Takes bytes that are exactly one batch. Only the header is looked at: see
    /// [`verify_checksum`](Self::verify_checksum) and [`validate`](Self::validate).
    pub fn parse(mut bytes: Bytes) -> Result<Self, BatchError> {
        let batch = Self::take(&mut bytes)?;
        if !bytes.is_empty() {
            return Err(BatchError::Malformed("more bytes follow its end"));
        }
        Ok(batch)
    }

    /// Splits batches that lie end to end, without copying. Only headers are looked at.
    pub fn split(bytes: Bytes) -> Batches {
        Batches { rest: bytes }
    }

    fn take(bytes: &mut Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let (needed, available) = (header.total_size, bytes.len());
        if needed > available {
            return Err(BatchError::Truncated { needed, available });
        }
        Ok(Self { header, bytes: bytes.split_to(needed) })
    }

    /// The fixed fields.
    #[inline]
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The whole batch, header included.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The whole batch, header included.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The size of the whole batch in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Checks the CRC, which covers all but the base offset, length and leader epoch.
    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        let stored = self.header.checksum;
        let computed = crc32c(&self.bytes[CHECKSUMMED_FROM..]);
        if stored != computed {
            return Err(BatchError::Checksum { stored, computed });
        }
        Ok(())
    }

    /// Checks all that a producer could get wrong: the checksum, the counts, the producer's
    /// fields, and every record. Records may decompress to `max_decoded_bytes` at most.
    pub fn validate(&self, max_decoded_bytes: usize) -> Result<Contents, BatchError> {
        self.verify_checksum()?;
        let header = &self.header;
        let require = |holds: bool, fault| holds.then_some(()).ok_or(BatchError::Malformed(fault));
        require(header.record_count > 0, "it holds no record")?;
        require(
            header.last_offset_delta == header.record_count - 1,
            "its last offset does not match its record count",
        )?;
        require(
            header.has_producer() || !header.is_transactional(),
            "it is transactional but has no producer id",
        )?;
        require(
            !header.has_producer()
                || header.producer_epoch >= 0 && (header.base_sequence >= 0 || header.is_control()),
            "it has a producer id but no epoch or sequence",
        )?;

        let records = self.decode(max_decoded_bytes)?;
        let (mut count, mut max_timestamp, mut all_keyed) = (0, i64::MIN, true);
        let mut min_timestamp = i64::MAX;
        for record in records.iter() {
            let record = record?;
            max_timestamp = max_timestamp.max(record.timestamp);
            if record.timestamp != -1 {
                min_timestamp = min_timestamp.min(record.timestamp);
            }
            all_keyed &= record.key.is_some();
            require(
                record.offset == header.base_offset.wrapping_add(count),
                "its records' offsets are not consecutive",
            )?;
            record.headers().try_for_each(|header| header.map(drop))?;
            count += 1;
        }
        require(count == i64::from(header.record_count), "its record count is false")?;
        Ok(Contents { decoded_bytes: records.end(), max_timestamp, min_timestamp, all_keyed })
    }

    /// The records, decompressed to `max_decoded_bytes` at most. Uncompressed ones are shared,
    /// whatever their size. The checksum is not looked at.
    pub fn decode(&self, max_decoded_bytes: usize) -> Result<Records, BatchError> {
        let stored = self.bytes.slice(HEADER_SIZE..);
        let decoded = self.header.compression()?.decompress(stored, max_decoded_bytes)?;
        Ok(Records::new(&self.header, decoded))
    }

    /// The same records under another producer stamp. Copies only if the bytes are shared.
    #[must_use]
    pub fn restamp(self, stamp: Option<ProducerStamp>) -> Self {
        let (mut header, mut bytes) = (self.header, BytesMut::from(self.bytes));
        header.stamp(stamp);
        header.seal(&mut bytes);
        Self { header, bytes: bytes.freeze() }
    }

    /// The same records, all with a broker's time. Copies only if the bytes are shared.
    #[must_use]
    pub fn with_log_append_time(self, now_ms: i64) -> Self {
        let (mut header, mut bytes) = (self.header, BytesMut::from(self.bytes));
        header.attributes |= LOG_APPEND_TIME;
        header.max_timestamp = now_ms;
        header.seal(&mut bytes);
        Self { header, bytes: bytes.freeze() }
    }

    /// The same records under a header that names this as their greatest timestamp. Copies only
    /// if that changes it and the bytes are shared.
    #[must_use]
    pub fn with_max_timestamp(self, max_timestamp: i64) -> Self {
        if self.header.max_timestamp == max_timestamp {
            return self;
        }
        let mut header = BatchHeader { max_timestamp, ..self.header };
        let mut bytes = BytesMut::from(self.bytes);
        header.seal(&mut bytes);
        Self { header, bytes: bytes.freeze() }
    }

    /// The same records under a header whose last offset is that of the last of them.
    pub(crate) fn without_trailing_gap(self, max_decoded_bytes: usize) -> Result<Self, BatchError> {
        let BatchHeader { base_offset, last_offset_delta, record_count, .. } = self.header;
        if last_offset_delta == record_count.saturating_sub(1) {
            return Ok(self);
        }
        let last = self.decode(max_decoded_bytes)?.iter().last().transpose()?.map(|it| it.offset);
        let delta = last.and_then(|offset| i32::try_from(offset.wrapping_sub(base_offset)).ok());
        match delta.filter(|delta| (0..=last_offset_delta).contains(delta)) {
            None => Err(BatchError::Malformed("its last record lies outside its offsets")),
            Some(delta) if delta == last_offset_delta => Ok(self),
            Some(last_offset_delta) => {
                let mut header = BatchHeader { last_offset_delta, ..self.header };
                let mut bytes = BytesMut::from(self.bytes);
                header.seal(&mut bytes);
                Ok(Self { header, bytes: bytes.freeze() })
            }
        }
    }

    /// The same batch at another offset. Copies only if the bytes are shared.
    ///
    /// To avoid that copy, write the offset as 8 big-endian bytes and then the batch from byte 8.
    #[must_use]
    pub fn with_base_offset(self, base_offset: i64) -> Self {
        let mut bytes = BytesMut::from(self.bytes);
        bytes[..8].copy_from_slice(&base_offset.to_be_bytes());
        Self { header: BatchHeader { base_offset, ..self.header }, bytes: bytes.freeze() }
    }
}

/// Iterates over batches that lie end to end. It ends after the first error; a partial last
/// batch gives [`BatchError::Truncated`].
#[derive(Clone, Debug)]
pub struct Batches {
    rest: Bytes,
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rest
            .has_remaining()
            .then(|| RecordBatch::take(&mut self.rest).inspect_err(|_| self.rest.clear()))
    }
}
