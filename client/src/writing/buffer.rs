use std::mem;

use semel_storage::batch::BatchBuilder;

use crate::error::{Error, ErrorKind, Result};

/// Batches roll at this size even where the topic allows more, so that readers get them in
/// pieces that a job can hand to its threads uncut. Only a larger record makes a larger batch.
const ROLL_BYTES: usize = 128 << 10;

/// Records for one partition, encoded straight into the batches that the broker will store.
#[derive(Clone, Debug)]
pub struct RecordBuffer {
    max_batch_bytes: usize,
    roll_bytes: usize,
    /// The room that its first batch starts with.
    expected_bytes: usize,
    /// `None` until the first record, so that an unused buffer allocates nothing.
    current: Option<BatchBuilder>,
    full: Vec<BatchBuilder>,
    full_records: usize,
    full_bytes: usize,
}

impl RecordBuffer {
    /// An empty buffer for a topic that accepts batches of up to this size.
    pub fn new(max_batch_bytes: usize) -> Self {
        let max_batch_bytes = max_batch_bytes.min(i32::MAX as usize);
        Self {
            max_batch_bytes,
            roll_bytes: max_batch_bytes.min(ROLL_BYTES),
            expected_bytes: 256,
            current: None,
            full: Vec::new(),
            full_records: 0,
            full_bytes: 0,
        }
    }

    /// Says about how large it will get, which spares the copies of growing.
    #[doc(hidden)]
    #[must_use]
    pub fn expecting(self, bytes: usize) -> Self {
        Self { expected_bytes: bytes.min(self.roll_bytes), ..self }
    }

    /// Adds a record. One that is too large for any batch is an error and changes nothing.
    #[inline]
    pub fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> Result<()> {
        if let Some(batch) = &mut self.current
            && batch.push_within(self.roll_bytes, timestamp_ms, key, value, headers)
        {
            return Ok(());
        }
        self.push_in_new_batch(timestamp_ms, key, value, headers)
    }

    /// The size of a batch with just this record, or the error that adding it would give.
    #[inline]
    pub fn size_alone(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> Result<usize> {
        let (size, limit) = (BatchBuilder::size_alone(key, value, headers), self.max_batch_bytes);
        if size > limit {
            let cause = format!(
                "a record needs a batch of {size} bytes, but its topic's max_batch_bytes is \
                 {limit}; make the record smaller or raise that limit, the setting max.message.bytes"
            );
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        Ok(size)
    }

    #[cold]
    fn push_in_new_batch(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) -> Result<()> {
        let size = self.size_alone(key, value, headers)?;
        // A buffer that has filled one batch will probably fill the next.
        let expected = if self.current.is_some() { self.roll_bytes } else { self.expected_bytes };
        let mut batch = BatchBuilder::with_capacity(expected.max(size));
        batch.push(timestamp_ms, key, value, headers);
        if let Some(full) = self.current.replace(batch) {
            self.full_records += full.len();
            self.full_bytes += full.size();
            self.full.push(full);
        }
        Ok(())
    }

    /// The limit that it was made with.
    pub fn max_batch_bytes(&self) -> usize {
        self.max_batch_bytes
    }

    /// The timestamp of the first record.
    pub fn first_timestamp(&self) -> Option<i64> {
        self.full.first().or(self.current.as_ref()).map(BatchBuilder::first_timestamp)
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.full_records + self.current.as_ref().map_or(0, BatchBuilder::len)
    }

    /// The encoded size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.full_bytes + self.current.as_ref().map_or(0, BatchBuilder::size)
    }

    /// Whether there is no record.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.current.is_none()
    }

    /// Moves the records out, leaving an empty buffer with the same limit.
    #[must_use]
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::new(self.max_batch_bytes))
    }

    pub(crate) fn into_batches(self) -> impl Iterator<Item = BatchBuilder> {
        self.full.into_iter().chain(self.current)
    }
}
