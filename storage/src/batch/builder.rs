use std::ops::Range;

use bytes::Bytes;

use super::{
    BatchHeader, Compression, HEADER_SIZE, ProducerStamp, RecordBatch, RecordRef, Records, varint,
};

/// Encodes records straight into the bytes of a batch.
///
/// The format ends at 2 GiB. Records from outside go through [`push_within`](Self::push_within).
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the records.
    buffer: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    /// An empty batch.
    pub fn new() -> Self {
        Self::with_capacity(256)
    }

    /// An empty batch that can reach a size of `bytes` without growing.
    pub fn with_capacity(bytes: usize) -> Self {
        let mut buffer = Vec::with_capacity(bytes.max(HEADER_SIZE));
        buffer.resize(HEADER_SIZE, 0);
        Self { buffer, count: 0, base_timestamp: -1, max_timestamp: -1 }
    }

    /// The size of a batch that holds this record alone.
    pub fn size_alone(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> usize {
        let body = body_size(0, 0, key, value, headers_size(headers));
        HEADER_SIZE + varint::size(body as i64) + body
    }

    /// Adds a record.
    ///
    /// # Panics
    /// If the batch would pass 2 GiB.
    #[inline]
    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) {
        let fitted = self.push_within(usize::MAX, timestamp, key, value, headers);
        assert!(fitted, "a batch is under 2 GiB");
    }

    /// Adds a record unless the batch would pass `max_size` bytes, and says whether it did.
    #[inline]
    #[must_use]
    pub fn push_within(
        &mut self,
        max_size: usize,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> bool {
        self.push_at(self.count, max_size, timestamp, key, value, headers)
    }

    /// As [`push_within`](Self::push_within), for a record this many offsets after the first. A
    /// batch with gaps is only for [`into_records`](Self::into_records).
    #[inline]
    #[must_use]
    pub fn push_at(
        &mut self,
        offset_delta: i32,
        max_size: usize,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> bool {
        let put_headers = |out: &mut Vec<u8>| {
            varint::put(out, headers.len() as i64);
            for (name, value) in headers {
                varint::put_field(out, Some(name.as_bytes()));
                varint::put_field(out, *value);
            }
        };
        let headers = (headers_size(headers), put_headers);
        self.put(offset_delta, max_size, timestamp, key, value, headers)
    }

    /// As [`push_at`](Self::push_at), for a record of another batch.
    #[must_use]
    pub(super) fn push_copy(&mut self, delta: i32, max_size: usize, it: &RecordRef<'_>) -> bool {
        let headers = (it.headers.len(), |out: &mut Vec<u8>| out.extend_from_slice(it.headers));
        self.put(delta, max_size, it.timestamp, it.key, it.value, headers)
    }

    #[inline(always)]
    fn put(
        &mut self,
        offset_delta: i32,
        max_size: usize,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        (headers_size, put_headers): (usize, impl FnOnce(&mut Vec<u8>)),
    ) -> bool {
        let first = self.count == 0;
        let time_delta = if first { 0 } else { timestamp.wrapping_sub(self.base_timestamp) };
        let body = body_size(time_delta, offset_delta, key, value, headers_size);
        let size = self.buffer.len() + varint::size(body as i64) + body;
        let max_size = max_size.min(i32::MAX as usize);
        if size > max_size {
            return false;
        }
        if size > self.buffer.capacity() {
            self.grow(size, max_size);
        }

        let out = &mut self.buffer;
        varint::put(out, body as i64);
        out.push(0); // A record's attributes are unused.
        varint::put(out, time_delta);
        varint::put(out, offset_delta.into());
        varint::put_field(out, key);
        varint::put_field(out, value);
        put_headers(out);

        if first {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        true
    }

    /// Quadruples, since each step copies, but never beyond what the batch may hold.
    #[cold]
    fn grow(&mut self, needed: usize, max_size: usize) {
        let capacity = self.buffer.capacity().saturating_mul(4).clamp(needed, max_size);
        self.buffer.reserve_exact(capacity - self.buffer.len());
    }

    /// The timestamp of the first record, or -1.
    pub fn first_timestamp(&self) -> i64 {
        self.base_timestamp
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Whether there is no record yet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The uncompressed size in bytes, header included. The finished batch is never larger.
    #[inline]
    pub fn size(&self) -> usize {
        self.buffer.len()
    }

    /// The records, to be read in this process: nothing is copied, and no checksum is made.
    pub fn into_records(self, base_offset: i64) -> Records {
        let bytes = Bytes::from(self.buffer).slice(HEADER_SIZE..);
        Records::unframed(bytes, base_offset, self.base_timestamp)
    }

    /// Completes the batch, at base offset 0. Without compression nothing is copied.
    ///
    /// Records that the codec cannot shrink are left uncompressed.
    pub fn finish(self, compression: Compression, stamp: Option<ProducerStamp>) -> RecordBatch {
        self.finish_with_flags(compression, stamp, 0)
    }

    pub(super) fn finish_with_flags(
        self,
        compression: Compression,
        stamp: Option<ProducerStamp>,
        flags: u16,
    ) -> RecordBatch {
        let offsets = 0..i64::from(self.count.max(1));
        self.finish_over(offsets, compression, stamp, flags)
    }

    pub(super) fn finish_over(
        self,
        offsets: Range<i64>,
        compression: Compression,
        stamp: Option<ProducerStamp>,
        flags: u16,
    ) -> RecordBatch {
        let (mut buffer, compression) = match compressed(&self.buffer, compression) {
            Some(smaller) => (smaller, compression),
            None => (self.buffer, Compression::None),
        };
        let mut header = BatchHeader {
            base_offset: offsets.start,
            total_size: buffer.len(),
            leader_epoch: -1,
            checksum: 0,
            attributes: flags | compression as u16,
            last_offset_delta: (offsets.end - offsets.start - 1) as i32,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: self.count,
        };
        header.stamp(stamp);
        header.seal(&mut buffer);
        RecordBatch::from_parts(header, buffer.into())
    }
}

fn compressed(batch: &[u8], compression: Compression) -> Option<Vec<u8>> {
    if compression == Compression::None {
        return None;
    }
    let mut out = Vec::with_capacity(HEADER_SIZE + batch.len() / 2);
    out.resize(HEADER_SIZE, 0);
    compression.compress(&batch[HEADER_SIZE..], &mut out).ok()?;
    (out.len() < batch.len()).then_some(out)
}

/// The size of a record after its length field.
#[inline(always)]
fn body_size(
    time_delta: i64,
    offset_delta: i32,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers_size: usize,
) -> usize {
    1 + varint::size(time_delta)
        + varint::size(offset_delta.into())
        + varint::field_size(key)
        + varint::field_size(value)
        + headers_size
}

#[inline(always)]
fn headers_size(headers: &[(&str, Option<&[u8]>)]) -> usize {
    let fields = headers.iter().map(|(name, value)| {
        varint::field_size(Some(name.as_bytes())) + varint::field_size(*value)
    });
    varint::size(headers.len() as i64) + fields.sum::<usize>()
}
