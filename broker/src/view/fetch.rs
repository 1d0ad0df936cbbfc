//! One pass of a fetch over its partitions.

use std::sync::Arc;

use semel_storage::batch::BatchHeader;
use semel_storage::log::{LogSlice, ReadRange};
use tokio::sync::Notify;

use super::{Published, Readable, Sight, Tail, View, read_failed};
use crate::api::{
    BrokerError, ErrorCode, FetchPartition, FetchRequest, FetchResponse, FetchedPartition,
    IsolationLevel,
};
use crate::state::unknown_partition;

/// The most that one response holds, whatever the request allows.
const MAX_FETCH_BYTES: usize = 128 << 20;

pub(crate) struct Fetch {
    isolation: IsolationLevel,
    max_bytes: usize,
    wanted: Vec<Result<(FetchPartition, Readable, Source), BrokerError>>,
    /// One for each of `wanted` that has been read so far.
    found: Vec<Result<LogSlice, BrokerError>>,
    found_bytes: usize,
}

/// Where the wanted offset is.
enum Source {
    /// In the log, which is durable up to this offset.
    Log(i64),
    Tail(Tail),
}

impl Fetch {
    /// Fixes how far each partition may be read. `news` is notified when any of that changes.
    pub fn plan(
        view: &View,
        request: &FetchRequest,
        sight: Sight,
        news: Option<&Arc<Notify>>,
    ) -> Result<Self, BrokerError> {
        let mut published = view.lock()?;
        let wanted =
            request.partitions.iter().map(|it| plan_partition(&mut published, it, sight, news));
        Ok(Self {
            isolation: request.isolation,
            max_bytes: request.max_bytes.min(MAX_FETCH_BYTES),
            wanted: wanted.collect(),
            found: Vec::with_capacity(request.partitions.len()),
            found_bytes: 0,
        })
    }

    /// Reads on until a partition needs the disk, and says whether all are read.
    pub fn read_memory(&mut self) -> bool {
        self.read_with(|partition, range| partition.log.read_buffered(range).map(Ok))
    }

    /// Reads the rest. This may block.
    pub fn read_disk(mut self) -> Self {
        self.read_with(|it, range| Some(it.log.read_past_gaps(range).map_err(read_failed)));
        self
    }

    /// Whether waiting is pointless: there is enough, an error, or more that was left for later.
    pub fn has_enough(&self, min_bytes: usize) -> bool {
        self.found_bytes >= min_bytes
            || self.wanted.iter().zip(&self.found).any(|pair| match pair {
                (Ok((_, partition, _)), Ok(slice)) => {
                    slice.next_offset < partition.end(self.isolation)
                }
                _ => true,
            })
    }

    /// `None` if compaction has replaced what was read, which must then be read again: its aborted
    /// transactions may have been forgotten.
    pub fn into_response(self, view: &View) -> Option<FetchResponse> {
        let mut is_stale = false;
        let answer =
            |(wanted, found): (Result<(FetchPartition, Readable, _), _>, Result<LogSlice, _>)| {
                let (wanted, partition, _) = wanted?;
                let aborted = match (self.isolation, &found) {
                    (IsolationLevel::ReadCommitted, Ok(slice)) if !slice.batches.is_empty() => {
                        // A transaction that ended in a gap before the first batch must not be
                        // listed: the client would drop its producer's later records.
                        let first = BatchHeader::parse(&slice.batches).map(|it| it.base_offset);
                        let from = first.unwrap_or(0).max(wanted.offset);
                        let aborted = partition.aborted.overlapping(from..slice.next_offset);
                        is_stale |= !slice.is_rewritten && from < partition.log.rewritten_end();
                        aborted
                    }
                    _ => Vec::new(),
                };
                // Last, since records may have been deleted under the read, and their aborted
                // transactions forgotten.
                check_range(&wanted, partition.log.start_offset(), partition.watermarks.high)?;
                let slice = found.map_err(|error| match view.has_log(partition.id) {
                    true => error,
                    // Its files were removed under the read.
                    false => unknown_partition(&wanted.partition, None),
                })?;
                Ok(FetchedPartition {
                    batches: slice.batches,
                    aborted,
                    log_start_offset: partition.watermarks.start,
                    high_watermark: partition.watermarks.high,
                    last_stable_offset: partition.watermarks.stable,
                })
            };
        let partitions = self.wanted.into_iter().zip(self.found).map(answer).collect();
        (!is_stale).then_some(FetchResponse { partitions })
    }

    fn read_with(
        &mut self,
        read: impl Fn(&Readable, ReadRange) -> Option<Result<LogSlice, BrokerError>>,
    ) -> bool {
        for wanted in &self.wanted[self.found.len()..] {
            let found = match wanted {
                Ok((wanted, partition, source)) => {
                    let range = ReadRange {
                        from: wanted.offset,
                        until: partition.end(self.isolation),
                        max_bytes: wanted
                            .max_bytes
                            .min(self.max_bytes.saturating_sub(self.found_bytes)),
                        at_least_one: self.found_bytes == 0,
                    };
                    let found = match source {
                        Source::Log(end) => {
                            read(partition, ReadRange { until: range.until.min(*end), ..range })
                        }
                        Source::Tail(tail) => Some(Ok(tail.read(range))),
                    };
                    let Some(found) = found else { return false };
                    found
                }
                Err(refusal) => Err(refusal.clone()),
            };
            self.found_bytes += found.as_ref().map_or(0, |slice| slice.batches.len());
            self.found.push(found);
        }
        true
    }
}

fn plan_partition(
    published: &mut Published,
    wanted: &FetchPartition,
    sight: Sight,
    news: Option<&Arc<Notify>>,
) -> Result<(FetchPartition, Readable, Source), BrokerError> {
    let (entry, tail) = published.entry(&wanted.partition, sight)?;
    let (partition, durable_end) = (entry.readable(tail), entry.partition.watermarks.high);
    check_range(wanted, partition.watermarks.start, partition.watermarks.high)?;
    if let Some(news) = news {
        entry.subscribe(news, sight);
    }
    let source = match tail.filter(|_| wanted.offset >= durable_end) {
        Some(tail) => Source::Tail(tail.excerpt(wanted.offset, wanted.max_bytes)),
        None => Source::Log(durable_end),
    };
    Ok((wanted.clone(), partition, source))
}

fn check_range(wanted: &FetchPartition, start: i64, end: i64) -> Result<(), BrokerError> {
    let FetchPartition { partition, offset, .. } = wanted;
    if !(start..=end).contains(offset) {
        let fault = match (0..start).contains(offset) {
            true => format!("offset {offset} of {partition} has been deleted"),
            false => format!("{partition} has no offset {offset}"),
        };
        let message = format!("{fault}; read from {start} to {end}");
        return Err(BrokerError::new(ErrorCode::OffsetOutOfRange, message));
    }
    Ok(())
}
