//! Reading batches, less the markers and what was aborted.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::AbortedTransaction;
use semel_storage::batch::{BatchError, Marker, RecordBatch, RecordRef};

use super::error::{Error, Result, check};
use super::partition::by_topic;
use super::{Cluster, Isolation, Partition};

const PARTITION_BYTES: i32 = 2 << 20;
const REPLY_BYTES: i32 = 32 << 20;
const MAX_DECODED_BYTES: usize = 256 << 20;

/// What a reader may see of some offsets of a partition.
pub struct Fetched {
    partition: Partition,
    /// The offsets covered. The next fetch starts at their end.
    pub offsets: Range<i64>,
    /// The size of the reply, with all that was left out.
    pub bytes: usize,
    pub batches: Vec<RecordBatch>,
}

/// Reads from the start of each range, never beyond its end. If the reply cannot hold some of each
/// partition, those that come first are served.
pub async fn fetch(
    cluster: &Cluster,
    wanted: &[(Partition, Range<i64>)],
    isolation: Isolation,
    wait: Duration,
) -> Result<BTreeMap<Partition, Fetched>> {
    let partitions: Vec<_> = wanted.iter().map(|(partition, _)| partition.clone()).collect();
    let ranges: BTreeMap<_, _> = wanted.iter().cloned().collect();
    let entry = |partition: &Partition| {
        FetchPartition::default()
            .with_partition(partition.index)
            .with_fetch_offset(ranges[partition].start)
            .with_partition_max_bytes(PARTITION_BYTES)
    };
    let request = |share: &[Partition]| {
        FetchRequest::default()
            .with_max_wait_ms(cluster.broker_timeout_ms().min(wait.as_millis() as i32))
            .with_min_bytes(1)
            .with_max_bytes(REPLY_BYTES)
            .with_isolation_level(isolation as i8)
            .with_topics(by_topic(share, entry, |name, all| {
                FetchTopic::default().with_topic(name).with_partitions(all)
            }))
    };
    let fetched = cluster.ask_leaders(&partitions, request, |reply| {
        let mut answers = Vec::new();
        for topic in reply.responses {
            for entry in topic.partitions {
                let partition = Partition::new(&topic.topic, entry.partition_index);
                let Some(range) = ranges.get(&partition) else { continue };
                let action = format_args!("read {partition} at offset {}", range.start);
                let answer = check(entry.error_code, action).and_then(|()| {
                    let aborted = entry.aborted_transactions.unwrap_or_default();
                    let aborted = if isolation == Isolation::Committed { aborted } else { vec![] };
                    Fetched::sift(&partition, range, entry.records.unwrap_or_default(), aborted)
                });
                answers.push((partition, answer));
            }
        }
        answers
    });
    fetched.await
}

impl Fetched {
    /// The next stretch of one partition, which is known to reach the end of `range`.
    pub async fn next(
        cluster: &Cluster,
        partition: &Partition,
        range: Range<i64>,
        isolation: Isolation,
    ) -> Result<Self> {
        let wanted = [(partition.clone(), range)];
        let attempt = async || {
            let fetched =
                fetch(cluster, &wanted, isolation, Duration::ZERO).await?.remove(partition);
            // A new leader may take a moment to learn how far readers may go.
            fetched.filter(|it| !it.offsets.is_empty()).ok_or_else(|| {
                let Range { start, end } = wanted[0].1;
                Error::passing(format!(
                    "{partition} reached offset {end}, but now stops at {start}"
                ))
            })
        };
        cluster.retry(attempt).await
    }

    fn sift(
        partition: &Partition,
        range: &Range<i64>,
        bytes: Bytes,
        mut aborted: Vec<AbortedTransaction>,
    ) -> Result<Self> {
        let mut fetched = Self {
            partition: partition.clone(),
            offsets: range.start..range.start,
            bytes: bytes.len(),
            batches: Vec::new(),
        };
        aborted.sort_by_key(|it| it.first_offset);
        let (mut aborted, mut aborting) = (aborted.iter().peekable(), HashSet::new());
        for batch in RecordBatch::split(bytes) {
            let damaged = |cause| unreadable(partition, fetched.offsets.end, cause);
            let batch = match batch {
                // Kafka cuts a reply at its size limit, even in a batch.
                Err(BatchError::Truncated { .. }) => break,
                batch => batch.map_err(damaged)?,
            };
            batch.verify_checksum().map_err(damaged)?;
            let header = *batch.header();
            if header.base_offset >= range.end {
                // Compaction has removed the rest of the range.
                fetched.offsets.end = range.end;
                break;
            }
            while let Some(begun) = aborted.next_if(|it| it.first_offset <= header.last_offset()) {
                aborting.insert(begun.producer_id.0);
            }
            if header.is_control() {
                // Compaction may leave a control batch without its marker.
                if header.record_count > 0
                    && batch.marker().map_err(damaged)? == Some(Marker::Abort)
                {
                    aborting.remove(&header.producer_id);
                }
            } else if !(header.is_transactional() && aborting.contains(&header.producer_id)) {
                fetched.batches.push(batch);
            }
            fetched.offsets.end = header.next_offset().clamp(fetched.offsets.end, range.end);
        }
        Ok(fetched)
    }

    /// Visits the records of one of the batches, leaving out those before or after the offsets.
    pub fn visit(&self, batch: &RecordBatch, mut visit: impl FnMut(RecordRef)) -> Result<()> {
        let damaged = |cause| unreadable(&self.partition, batch.header().base_offset, cause);
        for record in batch.decode(MAX_DECODED_BYTES).map_err(damaged)?.iter() {
            let record = record.map_err(damaged)?;
            record.headers().try_for_each(|header| header.map(drop)).map_err(damaged)?;
            if self.offsets.contains(&record.offset) {
                visit(record);
            }
        }
        Ok(())
    }

    /// The number of records, from the batches' headers where that is enough.
    pub fn count(&self) -> Result<i64> {
        let mut count = 0;
        for batch in &self.batches {
            let header = batch.header();
            if [header.base_offset, header.last_offset()].iter().all(|it| self.offsets.contains(it))
            {
                count += i64::from(header.record_count);
            } else {
                self.visit(batch, |_| count += 1)?;
            }
        }
        Ok(count)
    }
}

fn unreadable(partition: &Partition, offset: i64, cause: BatchError) -> Error {
    Error::new(format!("cannot read {partition} at offset {offset}: {cause}"))
}

#[cfg(test)]
mod tests {
    use semel_storage::batch::{BatchBuilder, Compression};

    use super::*;

    /// Batches of three records that start at these offsets.
    fn log(base_offsets: &[i64]) -> Vec<u8> {
        let batch = |&offset| {
            let mut builder = BatchBuilder::new();
            (0..3).for_each(|_| builder.push(0, None, Some(b"value"), &[]));
            builder.finish(Compression::None, None).with_base_offset(offset).into_bytes()
        };
        base_offsets.iter().flat_map(batch).collect()
    }

    fn sift(range: Range<i64>, log: &[u8]) -> Result<(Range<i64>, i64)> {
        let bytes = Bytes::copy_from_slice(log);
        let fetched = Fetched::sift(&Partition::new("t", 0), &range, bytes, Vec::new())?;
        Ok((fetched.offsets.clone(), fetched.count()?))
    }

    #[test]
    fn a_cut_batch_is_left_for_the_next_fetch() {
        let log = log(&[0, 3]);
        for length in log.len() / 2..log.len() {
            assert_eq!(sift(1..6, &log[..length]).unwrap(), (1..3, 2), "{length} bytes");
        }
    }

    #[test]
    fn a_range_ends_inside_a_batch_or_in_a_compacted_gap() {
        assert_eq!(sift(1..5, &log(&[0, 3])).unwrap(), (1..5, 4));
        assert_eq!(sift(0..7, &log(&[0, 9])).unwrap(), (0..7, 3));
    }

    #[test]
    fn a_damaged_batch_is_an_error_with_its_offset() {
        let mut log = log(&[0, 3]);
        *log.last_mut().unwrap() ^= 1;
        let error = sift(0..6, &log).unwrap_err().to_string();
        assert!(error.starts_with("cannot read t/0 at offset 3: the batch's checksum"), "{error}");
    }
}
