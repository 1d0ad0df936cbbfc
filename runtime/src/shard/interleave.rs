//! Puts the records that several shards write to one partition in one order: that of the input, and of
//! timers' times. Otherwise a reader would get a pass shard by shard, and take much of it for late.

use semel_client::RecordBuffer;
use semel_operators::engine::{EncodedRecord, Exchange, InputId, Meta};

use super::FRAMING_BYTES;
use crate::Error;

/// One task's records for one partition.
pub(crate) struct Staged {
    bytes: Vec<u8>,
    records: Vec<StagedRecord>,
    /// Those of the few records that have any.
    headers: Vec<Vec<(String, Option<Vec<u8>>)>>,
}

struct StagedRecord {
    /// Never below that of the one before, so that a shard's records keep their own order.
    order: (InputId, i64),
    timestamp_ms: i64,
    /// Where its key starts in `bytes`. The value follows.
    start: usize,
    /// `u32::MAX` is null, or no headers.
    key_len: u32,
    value_len: u32,
    headers: u32,
}

impl Staged {
    /// With room for a little more than so many records and bytes.
    pub fn expecting((records, bytes): (usize, usize)) -> Self {
        let (records, bytes) =
            (Vec::with_capacity(records + records / 4), Vec::with_capacity(bytes + bytes / 4));
        Self { bytes, records, headers: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.records.len()
    }

    #[inline]
    pub fn push(&mut self, order: (InputId, i64), timestamp_ms: i64, record: &EncodedRecord) {
        let (start, own) = (self.bytes.len(), record.headers());
        let [key_len, value_len] = [record.key(), record.value()].map(|field| {
            self.bytes.extend_from_slice(field.unwrap_or_default());
            field.map_or(u32::MAX, |field| field.len() as u32)
        });
        let headers = if own.is_empty() { u32::MAX } else { self.headers.len() as u32 };
        if !own.is_empty() {
            self.headers
                .push(own.iter().map(|&(name, it)| (name.into(), it.map(Vec::from))).collect());
        }
        let order = self.records.last().map_or(order, |last| order.max(last.order));
        self.records.push(StagedRecord { order, timestamp_ms, start, key_len, value_len, headers });
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn write(&self, index: usize, buffer: &mut RecordBuffer) -> Result<(), Error> {
        let StagedRecord { timestamp_ms, start, key_len, value_len, headers, .. } =
            self.records[index];
        let mut rest = &self.bytes[start..];
        let [key, value] = [key_len, value_len].map(|len| match len {
            u32::MAX => None,
            len => rest.split_off(..len as usize),
        });
        let Some(headers) = self.headers.get(headers as usize) else {
            return Ok(buffer.push(timestamp_ms, key, value, &[])?);
        };
        let headers =
            Vec::from_iter(headers.iter().map(|(name, value)| (&**name, value.as_deref())));
        Ok(buffer.push(timestamp_ms, key, value, &headers)?)
    }
}

/// A value's place. Shards that read repartition topics have no order of input in common.
pub(super) fn order_of(meta: &Meta, exchange: Exchange) -> (InputId, i64) {
    match meta.input.parts() {
        Some(_) if exchange == Exchange::Topics => (InputId::new(0, 0), meta.timestamp_ms),
        _ => meta.order(),
    }
}

pub(crate) fn interleave(parts: &[Staged], buffer: RecordBuffer) -> Result<RecordBuffer, Error> {
    let mut all = Vec::with_capacity(parts.iter().map(|part| part.records.len()).sum());
    let bytes: usize = parts.iter().map(Staged::size).sum();
    let mut buffer = buffer.expecting(bytes + (8 + all.capacity()) * FRAMING_BYTES);
    for (part, number) in parts.iter().zip(0u32..) {
        all.extend(part.records.iter().zip(0u32..).map(|(it, index)| (it.order, number, index)));
    }
    all.sort_by_key(|&(order, ..)| order);
    for (_, number, index) in all {
        parts[number as usize].write(index as usize, &mut buffer)?;
    }
    Ok(buffer)
}
