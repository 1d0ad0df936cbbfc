//! One pass of compaction over the front of a log, a small step at a time.
//!
//! It first maps the keys of the records that no pass has seen, then rewrites the segments from the
//! log's start. Every transaction there is decided, so committed records become plain ones, and
//! aborted records go together with the markers.

use std::collections::VecDeque;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use semel_storage::batch::{BatchHeader, RecordBatch, RecordRef};
use semel_storage::error::StorageError;
use semel_storage::log::{Extent, Log, ReadRange, Rewrite};

use super::keys::Keys;
use crate::state::{AbortedIndex, Progress, Subject, Swap};

const STEP_BYTES: usize = 256 << 10;
const BATCH_BYTES: usize = 64 << 10;
const MAX_DECODED_BYTES: usize = 256 << 20;

type Result<T> = std::result::Result<T, StorageError>;

pub(crate) struct Pass {
    pub subject: Arc<Subject>,
    /// Of the segment being written.
    pub progress: Progress,
    source: Source,
    /// Those that are not yet rewritten to their end.
    segments: VecDeque<Extent>,
    keys: Keys,
    is_mapping: bool,
    position: i64,
    output: Option<Output>,
}

struct Output {
    rewrite: Rewrite,
    written_ms: RangeInclusive<i64>,
}

struct Source {
    log: Arc<Log>,
    aborted: AbortedIndex,
}

impl Pass {
    /// `segments` are the log's first. They must be closed, and end at or before its stable offset.
    pub fn new(
        subject: Subject,
        (log, aborted): (Arc<Log>, AbortedIndex),
        segments: Vec<Extent>,
        expired_before: i64,
        max_key_bytes: usize,
    ) -> Self {
        let mapped_before = segments.last().map_or(0, |last| last.end_offset);
        Self {
            position: subject.compacted.unique_before.max(subject.start_offset),
            subject: Arc::new(subject),
            progress: Progress { mapped_before, expired_before, ..Progress::default() },
            source: Source { log, aborted },
            segments: segments.into(),
            keys: Keys::new(max_key_bytes),
            is_mapping: true,
            output: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.segments.is_empty()
    }

    /// Reads a little, and gives a segment if that has completed one. This may block.
    pub fn step(&mut self) -> Result<Option<Swap>> {
        if self.is_mapping { self.map_keys().map(|()| None) } else { self.rewrite() }
    }

    fn map_keys(&mut self) -> Result<()> {
        let Self { source, keys, progress, position, .. } = self;
        if *position < progress.mapped_before {
            let (until, mut full_at) = (progress.mapped_before, None);
            *position = source.visit(*position, until, |_, record| {
                if record.key.is_none_or(|key| keys.insert(key, record.offset)) {
                    return Ok(ControlFlow::Continue(()));
                }
                full_at = Some(record.offset);
                Ok(ControlFlow::Break(()))
            })?;
            progress.mapped_before = full_at.unwrap_or(until);
        }
        if self.position >= self.progress.mapped_before {
            self.segments.retain(|it| it.base_offset < self.progress.mapped_before);
            (self.is_mapping, self.position) = (false, self.subject.start_offset);
        }
        Ok(())
    }

    fn rewrite(&mut self) -> Result<Option<Swap>> {
        let Self { subject, source, keys, progress, position, segments, .. } = self;
        let Some(&input) = segments.front() else { return Ok(None) };
        let mut output = match self.output.take() {
            Some(output) => output,
            None => {
                let batch_bytes = subject.rules.max_batch_bytes.min(BATCH_BYTES);
                let rewrite = source.log.rewrite(input.base_offset, batch_bytes)?;
                Output { rewrite, written_ms: input.first_write_ms..=input.last_write_ms }
            }
        };
        *position = source.visit(*position, input.end_offset, |header, record| {
            if keeps(record, keys, subject.compacted.unique_before, progress) {
                output.rewrite.keep(header, record)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if *position >= input.end_offset {
            segments.pop_front();
            let (first_ms, last_ms) = output.written_ms.into_inner();
            output.written_ms = first_ms..=last_ms.max(input.last_write_ms);
            if segments.front().is_none_or(|next| !output.takes_in(next, subject)) {
                let segment = output.rewrite.finish(input.end_offset, output.written_ms)?;
                let done = Progress { end_offset: input.end_offset, ..*progress };
                (progress.tombstones_from, progress.new_tombstone_bytes) = (0, 0);
                return Ok(Some(Swap { subject: subject.clone(), segment, progress: done }));
            }
        }
        self.output = Some(output);
        Ok(None)
    }
}

fn keeps(record: &RecordRef<'_>, keys: &Keys, mapped_from: i64, progress: &mut Progress) -> bool {
    // It was written before its topic was compacted, and nothing can replace it.
    let Some(key) = record.key else { return true };
    if keys.replaces(key, record.offset) {
        return false;
    }
    if record.value.is_none() {
        if record.offset < progress.expired_before {
            progress.tombstones_from = record.offset + 1;
            return false;
        }
        if (mapped_from..progress.mapped_before).contains(&record.offset) {
            progress.new_tombstone_bytes += key.len() as u64 + TOMBSTONE_OVERHEAD_BYTES;
        }
    }
    true
}

/// About what a record takes beside its key and value.
const TOMBSTONE_OVERHEAD_BYTES: u64 = 8;

impl Output {
    /// Whether the next segment's records should join these.
    fn takes_in(&self, next: &Extent, subject: &Subject) -> bool {
        let (size, rules) = (self.rewrite.size(), &subject.rules);
        let span_ms = next.last_write_ms.saturating_sub(*self.written_ms.start());
        // Retention takes whole segments, so new records would keep the old ones alive.
        rules.retention_ms.is_none_or(|ms| span_ms <= ms.min(rules.segment_ms))
            && (size < rules.segment_bytes / 2 || size + next.size <= rules.segment_bytes)
    }
}

impl Source {
    /// Visits the committed records that one read finds, and gives the offset after that read.
    fn visit(
        &self,
        from: i64,
        until: i64,
        mut visit: impl FnMut(&BatchHeader, &RecordRef<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<i64> {
        let range = ReadRange { from, until, max_bytes: STEP_BYTES, at_least_one: true };
        let slice = self.log.read(range)?;
        let aborted = self.aborted.spans(from..slice.next_offset);
        for batch in RecordBatch::split(slice.batches) {
            let batch = batch.map_err(|error| self.log.unreadable(from, error))?;
            let header = batch.header();
            if header.is_control() || aborted.cover(header) {
                continue;
            }
            let unreadable = |error| self.log.unreadable(header.base_offset, error);
            for record in batch.decode(MAX_DECODED_BYTES).map_err(unreadable)?.iter() {
                let record = record.map_err(unreadable)?;
                if record.offset >= from && visit(header, &record)?.is_break() {
                    return Ok(slice.next_offset);
                }
            }
        }
        Ok(slice.next_offset)
    }
}
