//! Reads and writes the records that a job keeps about itself.

use std::time::{Duration, SystemTime};

use semel_client::{
    Client, ConsumerConfig, ErrorKind as ClientErrorKind, FetchedBatch, Isolation, Offsets,
    RecordRef, TopicPartition,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clients::committed_from_start;
use super::topic::JobTopic;
use crate::{Error, ErrorKind};

const MAX_DECODED_BYTES: usize = 64 << 20;
pub(crate) const FETCH_WAIT: Duration = Duration::from_secs(1);
const FIRST_TAIL_OFFSETS: i64 = 16;
const SAMPLE_BYTES: usize = 64 << 10;

/// A version byte, then bincode.
pub(crate) fn encode_versioned(version: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![version];
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .expect("plain data encodes into memory");
    bytes
}

/// Reads what [`encode_versioned`] wrote.
pub(crate) fn decode_value<T: DeserializeOwned>(version: u8, bytes: &[u8]) -> Result<T, String> {
    let config = bincode::config::standard().with_limit::<MAX_DECODED_BYTES>();
    match bytes.split_first() {
        Some((&found, body)) if found == version => bincode::serde::decode_from_slice(body, config)
            .map(|(value, _)| value)
            .map_err(|error| error.to_string()),
        Some((found, _)) => Err(format!(
            "it has format {found} and this release reads format {version}; a newer one may read it"
        )),
        None => Err("it is empty".into()),
    }
}

pub(crate) fn decode_versioned<T: DeserializeOwned>(
    version: u8,
    topic: &JobTopic,
    record: &RecordRef<'_>,
) -> Result<T, Error> {
    decode_value(version, record.value.unwrap_or_default()).map_err(|cause| {
        let message =
            format!("cannot read topic {}, offset {}: {cause}", topic.name(), record.offset);
        Error::new(ErrorKind::Incompatible, message)
    })
}

/// Visits the committed records of a topic, up to its present end.
pub(crate) async fn read_to_end(
    client: &Client,
    topic: &JobTopic,
    mut visit: impl FnMut(&RecordRef<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    read_batches(client, topic, |batch| {
        batch.records_from(batch.start()).try_for_each(|record| {
            visit(&record.map_err(|error| unreadable(batch.partition(), error))?)
        })
    })
    .await
}

/// As [`read_to_end`], a batch at a time.
pub(crate) async fn read_batches(
    client: &Client,
    topic: &JobTopic,
    mut visit: impl FnMut(FetchedBatch) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut consumer = client.consumer(committed_from_start()).await?;
    consumer.assign(&topic.partitions).await?;
    let ends = match client.is_remote() {
        // There a transaction is reported committed before its records become readable.
        true => true_ends(client, &topic.partitions).await?,
        false => consumer.end_offsets(&topic.partitions).await?,
    };
    for (partition, end) in ends.iter() {
        while consumer.position(partition) < Some(end) {
            consumer.poll_batches(FETCH_WAIT).await?.into_iter().try_for_each(&mut visit)?;
        }
    }
    Ok(())
}

/// How far partitions reach, past transactions that are open.
pub(crate) async fn true_ends(
    client: &Client,
    partitions: &[TopicPartition],
) -> Result<Offsets, Error> {
    let probe =
        client.consumer(ConsumerConfig::new().isolation(Isolation::ReadUncommitted)).await?;
    Ok(probe.end_offsets(partitions).await?)
}

/// How far a reader of committed records must get to have seen all that has been acknowledged. That is past
/// an open transaction if others' records wait behind it.
pub(crate) async fn acknowledged_ends(
    client: &Client,
    partitions: &[TopicPartition],
) -> Result<Offsets, Error> {
    let written = true_ends(client, partitions).await?;
    // There a transaction is reported committed before its records become readable.
    if client.is_remote() {
        return Ok(written);
    }
    let mut ends = client.consumer(committed_from_start()).await?.end_offsets(partitions).await?;
    for (partition, end) in written.iter() {
        let Some(stable) = ends.get(partition).filter(|&stable| stable < end) else { continue };
        let producers = client.admin().describe_producers(partition).await?;
        let is_open = |batch: &FetchedBatch| {
            let writer = producers.iter().find(|it| it.id == batch.producer_id());
            writer.and_then(|it| it.transaction_start).is_some_and(|at| at <= batch.first_offset())
        };
        let config = ConsumerConfig::new().isolation(Isolation::ReadUncommitted);
        let mut consumer = client.consumer(config).await?;
        consumer.assign([partition]).await?;
        consumer.seek(partition, stable)?;
        while consumer.position(partition) < Some(end) {
            let batches = match consumer.poll_batches(FETCH_WAIT).await {
                // The transaction has ended, and retention has passed it.
                Err(error) if error.kind() == ClientErrorKind::OffsetOutOfRange => {
                    ends.insert(partition.clone(), end);
                    break;
                }
                batches => batches?,
            };
            let behind = batches.iter().rfind(|it| it.first_offset() < end && !is_open(it));
            ends.extend(behind.map(|batch| (partition.clone(), batch.next_offset())));
        }
    }
    Ok(ends)
}

/// Decodes a partition's last committed record, looking further back each time that it finds none.
pub(crate) async fn read_last<T>(
    client: &Client,
    partition: &TopicPartition,
    decode: impl Fn(&RecordRef<'_>) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let (mut consumer, only) =
        (client.consumer(committed_from_start()).await?, std::slice::from_ref(partition));
    consumer.assign(only).await?;
    let (start, end) =
        (consumer.position(partition), true_ends(client, only).await?.get(partition));
    let (start, mut until) = (start.unwrap_or(0), end.unwrap_or(0));
    let mut span = FIRST_TAIL_OFFSETS;
    while until > start {
        let (from, mut last) = (start.max(until - span), None);
        consumer.seek(partition, from)?;
        while consumer.position(partition) < Some(until) {
            last = consumer.poll_batches(FETCH_WAIT).await?.pop().or(last);
        }
        if let Some(record) =
            last.as_ref().and_then(|batch| batch.records_from(batch.start()).last())
        {
            return decode(&record.map_err(|error| unreadable(partition, error))?).map(Some);
        }
        (until, span) = (from, span.saturating_mul(8));
    }
    Ok(None)
}

/// The batch that starts with the record at `offset`, unless that has been deleted.
pub(crate) async fn read_batch_at(
    client: &Client,
    partition: &TopicPartition,
    offset: i64,
) -> Result<Option<FetchedBatch>, Error> {
    let config = committed_from_start().partition_fetch_bytes(SAMPLE_BYTES);
    let mut consumer = client.consumer(config).await?;
    consumer.assign([partition]).await?;
    consumer.seek(partition, offset)?;
    match consumer.poll_batches(FETCH_WAIT).await {
        Err(error) if error.kind() == ClientErrorKind::OffsetOutOfRange => Ok(None),
        batches => Ok(batches?.into_iter().next().filter(|batch| batch.first_offset() == offset)),
    }
}

const WATERMARK_PREFIX: &str = "watermark=";

/// A partition's watermark, as the metadata of its offset.
pub(crate) fn watermark_metadata(watermark_ms: i64) -> String {
    format!("{WATERMARK_PREFIX}{watermark_ms}")
}

pub(crate) fn stored_watermark(committed: &Offsets, partition: &TopicPartition) -> Option<i64> {
    committed.metadata(partition)?.strip_prefix(WATERMARK_PREFIX)?.parse().ok()
}

/// A batch passed its checksum, but its records do not parse.
pub(crate) fn unreadable(partition: &TopicPartition, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Broker, format!("a batch of {partition} is malformed: {cause}"))
}

/// The timestamp for a record that stems from no input.
pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
