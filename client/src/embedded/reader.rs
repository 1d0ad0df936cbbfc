//! Fetching, and dropping what a consumer must not see.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use semel_broker::api::{
    FetchPartition, FetchRequest, FetchedPartition, IsolationLevel, ListOffsetsRequest,
    OffsetCommitRequest, OffsetFetchRequest, OffsetSpec,
};
use semel_storage::batch::{BatchError, Marker, RecordBatch};
use tokio::time::Instant;

use super::connection::{Connection, retrying};
use super::convert;
use super::group::EmbeddedMembership;
use crate::backend::{Fetched, Membership, Place, Reader};
use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::reading::{ConsumerConfig, FetchedBatch, Isolation, MemberSettings};
use crate::topic::TopicPartition;

/// A fetch stops decompressing at this many times its size limit, and leaves the rest for later.
const MAX_EXPANSION: usize = 4;

pub(super) struct EmbeddedReader {
    connection: Connection,
    isolation: IsolationLevel,
    fetch_bytes: usize,
    partition_fetch_bytes: usize,
}

impl EmbeddedReader {
    pub fn new(connection: Connection, config: &ConsumerConfig) -> Self {
        let isolation = match config.isolation {
            Isolation::ReadUncommitted => IsolationLevel::ReadUncommitted,
            Isolation::ReadCommitted => IsolationLevel::ReadCommitted,
        };
        let (fetch_bytes, partition_fetch_bytes) = config.fetch_limits();
        Self { connection, isolation, fetch_bytes, partition_fetch_bytes }
    }

    fn request(&self, from: &[(TopicPartition, i64)], max_wait: Duration) -> FetchRequest {
        let partitions = from.iter().map(|(partition, offset)| FetchPartition {
            partition: convert::partition(partition),
            offset: *offset,
            max_bytes: self.partition_fetch_bytes,
        });
        FetchRequest {
            partitions: partitions.collect(),
            isolation: self.isolation,
            max_wait,
            min_bytes: 1,
            max_bytes: self.fetch_bytes,
        }
    }

    /// Decodes the visible batches while `budget` lasts. The broker, in this same process, has
    /// just verified their checksums.
    fn sift(
        &self,
        (partition, from): &(TopicPartition, i64),
        found: FetchedPartition,
        budget: &mut usize,
    ) -> Result<Fetched> {
        let corrupt = |error: BatchError| {
            let cause = format!("cannot read {partition} from offset {from}: {error}");
            Error::new(ErrorKind::Corrupt, cause)
        };
        let end_offset = match self.isolation {
            IsolationLevel::ReadUncommitted => found.high_watermark,
            IsolationLevel::ReadCommitted => found.last_stable_offset,
        };
        let mut fetched = Fetched { batches: Vec::new(), next_offset: *from, end_offset };
        let mut upcoming_aborts = found.aborted.iter().peekable();
        let mut aborting = BTreeSet::new();
        for batch in RecordBatch::split(found.batches) {
            if *budget == 0 {
                break;
            }
            let batch = batch.map_err(corrupt)?;
            let header = batch.header();
            while let Some(abort) =
                upcoming_aborts.next_if(|abort| abort.first_offset <= header.last_offset())
            {
                aborting.insert(abort.producer_id);
            }
            let aborted = header.is_transactional() && aborting.contains(&header.producer_id);
            if header.is_control() {
                if aborted && batch.marker().map_err(corrupt)? == Some(Marker::Abort) {
                    aborting.remove(&header.producer_id);
                }
            } else if !aborted && let Some(batch) = FetchedBatch::decode(partition, &batch, *from)?
            {
                *budget = budget.saturating_sub(batch.end());
                fetched.batches.push(batch);
            }
            fetched.next_offset = fetched.next_offset.max(header.next_offset());
        }
        Ok(fetched)
    }
}

#[async_trait]
impl Reader for EmbeddedReader {
    async fn fetch(
        &self,
        from: &[(TopicPartition, i64)],
        max_wait: Duration,
    ) -> Result<Vec<Fetched>> {
        // In process a fetch is often ready at once, so a busy reader would never yield.
        tokio::task::consume_budget().await;
        let deadline = Instant::now() + max_wait;
        if from.is_empty() {
            tokio::time::sleep_until(deadline).await;
            return Ok(Vec::new());
        }
        let response = retrying(|| {
            let wait = deadline.saturating_duration_since(Instant::now());
            self.connection.attempt(self.request(from, wait), wait)
        })
        .await?;

        let mut budget = self.fetch_bytes.saturating_mul(MAX_EXPANSION);
        let sift = |(from, found): (&(TopicPartition, i64), _)| match found {
            Ok(found) => self.sift(from, found, &mut budget),
            Err(error) => Err(convert::error(error)
                .context(format_args!("cannot read {} from offset {}", from.0, from.1))),
        };
        from.iter().zip(response.partitions).map(sift).collect()
    }

    async fn locate(&self, partitions: &[TopicPartition], place: Place) -> Result<Offsets> {
        let spec = match place {
            Place::Start => OffsetSpec::Earliest,
            Place::End => OffsetSpec::Latest,
            Place::Time(timestamp) => OffsetSpec::Timestamp(timestamp),
        };
        let request = ListOffsetsRequest {
            partitions: partitions.iter().map(|at| (convert::partition(at), spec)).collect(),
            isolation: self.isolation,
        };
        let response = self.connection.call(request).await?;
        let mut offsets = Offsets::new();
        for (partition, listed) in partitions.iter().zip(response.offsets) {
            if let Some(listed) = listed.map_err(convert::error)? {
                offsets.insert(partition.clone(), listed.offset);
            }
        }
        Ok(offsets)
    }

    async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Offsets> {
        let request = OffsetFetchRequest {
            group: group.into(),
            partitions: Some(partitions.iter().map(convert::partition).collect()),
            require_stable: true,
        };
        retrying(|| async {
            convert::offsets(self.connection.attempt(request.clone(), Duration::ZERO).await?)
        })
        .await
    }

    async fn commit(&self, group: &str, offsets: Offsets) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let offsets = convert::group_offsets(group, None, offsets);
        self.connection.call(OffsetCommitRequest { offsets }).await
    }

    async fn join(
        &self,
        settings: MemberSettings,
        topics: BTreeSet<Arc<str>>,
    ) -> Result<Box<dyn Membership>> {
        Ok(Box::new(EmbeddedMembership::start(self.connection.clone(), settings, topics)))
    }
}
