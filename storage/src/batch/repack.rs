use super::header::LOG_APPEND_TIME;
use super::{BatchBuilder, BatchHeader, Compression, RecordBatch, RecordRef};

/// The most offsets that one batch can cover.
const MAX_SPAN: i64 = i32::MAX as i64;

/// Packs the records that compaction keeps into new batches, which belong to no producer.
///
/// Records keep their offsets. Each batch begins where the last one ended, so the gaps lie inside
/// batches and never between them.
pub(crate) struct Repacker {
    batch_bytes: usize,
    builder: BatchBuilder,
    base_offset: i64,
    /// After the last record in `builder`.
    next_offset: i64,
    compression: Compression,
    /// The broker's time, if the records in `builder` have it in place of their own.
    append_time: Option<i64>,
}

impl Repacker {
    /// A batch passes `batch_bytes` only if it holds one record.
    pub fn new(base_offset: i64, batch_bytes: usize) -> Self {
        Self {
            batch_bytes,
            builder: BatchBuilder::new(),
            base_offset,
            next_offset: base_offset,
            compression: Compression::None,
            append_time: None,
        }
    }

    /// The offset after the last record taken.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    pub fn pending_bytes(&self) -> usize {
        self.builder.size()
    }

    /// Takes a record of the batch `from`, at or after [`next_offset`](Self::next_offset).
    pub fn push(&mut self, from: &BatchHeader, record: &RecordRef<'_>, out: &mut Vec<RecordBatch>) {
        let append_time = from.is_log_append_time().then_some(record.timestamp);
        let delta = record.offset - self.base_offset;
        let has_joined = !self.builder.is_empty()
            && append_time == self.append_time
            && delta < MAX_SPAN
            && self.builder.push_copy(delta as i32, self.batch_bytes, record);
        if !has_joined {
            if !self.builder.is_empty() {
                out.push(self.cut(self.next_offset));
            }
            while record.offset - self.base_offset >= MAX_SPAN {
                out.push(self.cut(self.base_offset + MAX_SPAN));
            }
            let delta = (record.offset - self.base_offset) as i32;
            assert!(self.builder.push_copy(delta, usize::MAX, record), "it came from a batch");
        }
        (self.next_offset, self.append_time) = (record.offset + 1, append_time);
        if let Some(codec) = from.compression().ok().filter(|it| *it != Compression::None) {
            self.compression = codec;
        }
    }

    /// Covers the offsets up to `end_offset`, with an empty batch if no record is left for that.
    pub fn finish(&mut self, end_offset: i64, out: &mut Vec<RecordBatch>) {
        while self.base_offset < end_offset {
            out.push(self.cut(end_offset.min(self.base_offset + MAX_SPAN)));
        }
    }

    fn cut(&mut self, end_offset: i64) -> RecordBatch {
        let offsets = std::mem::replace(&mut self.base_offset, end_offset)..end_offset;
        let flags = self.append_time.take().map_or(0, |_| LOG_APPEND_TIME);
        let compression = std::mem::take(&mut self.compression);
        std::mem::take(&mut self.builder).finish_over(offsets, compression, None, flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(offset: i64, time: i64, compression: Compression) -> RecordBatch {
        let mut builder = BatchBuilder::new();
        builder.push(time, Some(b"key"), Some(&[7; 200]), &[("trace", Some(b"id")), ("no", None)]);
        builder.finish(compression, None).with_base_offset(offset)
    }

    fn repack(sources: &[RecordBatch], end_offset: i64) -> Vec<RecordBatch> {
        let (mut repacker, mut out) = (Repacker::new(0, 600), Vec::new());
        for source in sources {
            for record in source.decode(1 << 20).unwrap().iter() {
                repacker.push(source.header(), &record.unwrap(), &mut out);
            }
        }
        repacker.finish(end_offset, &mut out);
        let contents = |batches: &[RecordBatch]| {
            let mut all = Vec::new();
            for batch in batches {
                batch.verify_checksum().unwrap();
                for it in batch.decode(1 << 20).unwrap().iter().map(Result::unwrap) {
                    let headers: Vec<_> = it.headers().collect();
                    let time = (it.timestamp, batch.header().is_log_append_time());
                    all.push(format!("{:?}", (it.offset, time, it.key, it.value, headers)));
                }
            }
            all
        };
        assert_eq!(contents(&out), contents(sources));
        out
    }

    fn spans(batches: &[RecordBatch]) -> Vec<(i64, i64, i32)> {
        let headers = batches.iter().map(RecordBatch::header);
        headers.map(|it| (it.base_offset, it.next_offset(), it.record_count)).collect()
    }

    #[test]
    fn records_are_unchanged_and_batches_cover_every_offset() {
        let sources = [3, 5, 9].map(|offset| one(offset, 100 - offset, Compression::None));
        assert_eq!(spans(&repack(&sources, 12)), [(0, 6, 2), (6, 12, 1)]);
        assert_eq!(spans(&repack(&[], 12)), [(0, 12, 0)]);
    }

    #[test]
    fn a_gap_too_wide_for_one_batch_takes_empty_ones() {
        let far = 2 * MAX_SPAN + 10;
        let sources = [0, far].map(|offset| one(offset, 1, Compression::None));
        let (second, third) = (MAX_SPAN + 1, 2 * MAX_SPAN + 1);
        let fourth = third + MAX_SPAN;
        assert_eq!(
            spans(&repack(&sources, fourth + 5)),
            [
                (0, 1, 1),
                (1, second, 0),
                (second, third, 0),
                (third, fourth, 1),
                (fourth, fourth + 5, 0)
            ]
        );
    }

    #[test]
    fn the_codec_and_the_brokers_time_are_kept() {
        let timed = |offset, time| one(offset, 1, Compression::None).with_log_append_time(time);
        let out =
            repack(&[one(0, 1, Compression::Zstd), timed(1, 50), timed(2, 50), timed(3, 60)], 4);
        assert_eq!(spans(&out), [(0, 1, 1), (1, 3, 2), (3, 4, 1)]);
        assert_eq!(out[0].header().compression(), Ok(Compression::Zstd));
    }
}
