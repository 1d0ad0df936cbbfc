use bytes::Bytes;

use super::{BatchError, BatchHeader, varint};

/// The records of one batch, decompressed. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Records {
    bytes: Bytes,
    base_offset: i64,
    base_timestamp: i64,
    /// All ones, or zero when one timestamp stands for every record.
    time_delta_mask: i64,
}

impl Records {
    pub(super) fn new(header: &BatchHeader, bytes: Bytes) -> Self {
        let (base_timestamp, time_delta_mask) = match header.is_log_append_time() {
            true => (header.max_timestamp, 0),
            false => (header.base_timestamp, -1),
        };
        Self { bytes, base_offset: header.base_offset, base_timestamp, time_delta_mask }
    }

    pub(super) fn unframed(bytes: Bytes, base_offset: i64, base_timestamp: i64) -> Self {
        Self { bytes, base_offset, base_timestamp, time_delta_mask: -1 }
    }

    /// The encoded records. Positions count from the start of these bytes.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The position after the last record.
    #[inline]
    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    /// The records before a position.
    pub fn before(&self, position: usize) -> Self {
        Self { bytes: self.bytes.slice(..position), ..*self }
    }

    /// The size of the largest record, less its length field. A malformed one ends the search.
    pub fn largest_record_bytes(&self) -> usize {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(|| varint::take_field(&mut rest)?).map(<[u8]>::len).max().unwrap_or(0)
    }

    /// Every record, in order.
    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        self.iter_from(0)
    }

    /// The records from `position` on, which an earlier iteration gave.
    #[inline]
    pub fn iter_from(&self, position: usize) -> RecordIter<'_> {
        RecordIter {
            rest: self.bytes.get(position..).unwrap_or_default(),
            end: self.bytes.len(),
            base_offset: self.base_offset,
            base_timestamp: self.base_timestamp,
            time_delta_mask: self.time_delta_mask,
        }
    }
}

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RecordRef<'a> {
    /// Where the record starts within the batch's decoded records, in bytes.
    pub position: usize,
    /// Its offset in the partition.
    pub offset: i64,
    /// Its time, in milliseconds since 1970.
    pub timestamp: i64,
    /// Its key. Null is distinct from empty.
    pub key: Option<&'a [u8]>,
    /// Its value. Null is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The header count and the headers, not yet parsed.
    pub(super) headers: &'a [u8],
}

impl<'a> RecordRef<'a> {
    /// The record's headers, parsed as they are asked for.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        let mut rest = self.headers;
        let remaining = varint::take(&mut rest).unwrap_or(-1);
        Headers { rest, remaining }
    }
}

/// Iterates over records. It ends after the first error.
#[derive(Clone, Debug)]
pub struct RecordIter<'a> {
    rest: &'a [u8],
    end: usize,
    base_offset: i64,
    base_timestamp: i64,
    time_delta_mask: i64,
}

impl<'a> RecordIter<'a> {
    /// The position of the next record, or the end.
    #[inline]
    pub fn position(&self) -> usize {
        self.end - self.rest.len()
    }

    #[inline(always)]
    fn parse(&mut self) -> Option<RecordRef<'a>> {
        let position = Self::position(self);
        let (_attributes, mut body) = varint::take_field(&mut self.rest)??.split_first()?;
        let time_delta = varint::take(&mut body)? & self.time_delta_mask;
        let offset_delta = varint::take(&mut body)?;
        Some(RecordRef {
            position,
            offset: self.base_offset.wrapping_add(offset_delta),
            timestamp: self.base_timestamp.wrapping_add(time_delta),
            key: varint::take_field(&mut body)?,
            value: varint::take_field(&mut body)?,
            headers: body,
        })
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<RecordRef<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        Some(self.parse().ok_or_else(|| {
            self.rest = &[];
            BatchError::Malformed("a record's fields do not fit its length")
        }))
    }
}

/// Iterates over a record's headers as name and value. It ends after the first error.
#[derive(Clone, Debug)]
pub struct Headers<'a> {
    rest: &'a [u8],
    /// Negative if the count is unreadable.
    remaining: i64,
}

impl<'a> Headers<'a> {
    fn parse(&mut self) -> Option<(&'a str, Option<&'a [u8]>)> {
        if self.remaining <= 0 {
            return None;
        }
        self.remaining -= 1;
        let name = str::from_utf8(varint::take_field(&mut self.rest)??).ok()?;
        Some((name, varint::take_field(&mut self.rest)?))
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Result<(&'a str, Option<&'a [u8]>), BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 && self.rest.is_empty() {
            return None;
        }
        Some(self.parse().ok_or_else(|| {
            (self.rest, self.remaining) = (&[], 0);
            BatchError::Malformed("a record's headers do not fit its length or a name is not UTF-8")
        }))
    }
}
