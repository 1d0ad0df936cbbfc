//! Reads and writes the records that a job keeps about itself.

use std::time::{Duration, SystemTime};

use semel_client::{Client, RecordRef, TopicPartition};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{JobTopic, committed_from_start};
use crate::{Error, ErrorKind};

const MAX_DECODED_BYTES: usize = 16 << 20;

/// A version byte, then bincode.
pub(crate) fn encode_versioned(version: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![version];
    bincode::serde::encode_into_std_write(value, &mut bytes, bincode::config::standard())
        .expect("plain data encodes into memory");
    bytes
}

pub(crate) fn decode_versioned<T: DeserializeOwned>(
    version: u8,
    topic: &JobTopic,
    record: &RecordRef<'_>,
) -> Result<T, Error> {
    let config = bincode::config::standard().with_limit::<MAX_DECODED_BYTES>();
    let decoded = match record.value.and_then(<[u8]>::split_first) {
        Some((&found, body)) if found == version => {
            bincode::serde::decode_from_slice(body, config).map_err(|error| error.to_string())
        }
        Some((found, _)) => Err(format!(
            "it has format {found} and this release reads format {version}; a newer one may read it"
        )),
        None => Err("it is empty".into()),
    };
    decoded.map(|(value, _)| value).map_err(|cause| {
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
    let mut consumer = client.consumer(committed_from_start()).await?;
    consumer.assign(&topic.partitions).await?;
    for (partition, end) in consumer.end_offsets(&topic.partitions).await?.iter() {
        while consumer.position(partition) < Some(end) {
            for batch in consumer.poll_batches(Duration::from_secs(1)).await? {
                for record in batch.records_from(batch.start()) {
                    visit(&record.map_err(|error| unreadable(batch.partition(), error))?)?;
                }
            }
        }
    }
    Ok(())
}

/// A batch passed its checksum, but its records do not parse.
pub(crate) fn unreadable(partition: &TopicPartition, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Broker, format!("a batch of {partition} is malformed: {cause}"))
}

/// The timestamp for a record that stems from no input.
pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
