//! The consumers and producers that a job makes.

use semel_client::{Client, ConsumerConfig, Isolation, MissingOffset, Producer, ProducerConfig};

use crate::Error;

/// Enough for a few passes. More would only push the records out of the processor's cache.
const FETCH_BYTES: usize = 4 << 20;

pub(crate) fn committed_from_start() -> ConsumerConfig {
    ConsumerConfig::new()
        .isolation(Isolation::ReadCommitted)
        .missing_offset(MissingOffset::Earliest)
        .fetch_bytes(FETCH_BYTES)
}

pub(crate) async fn transactional_producer(
    client: &Client,
    job: &str,
    role: &str,
) -> Result<Producer, Error> {
    let producer =
        client.producer(ProducerConfig::new().transactional_id(format!("{job}-{role}"))).await?;
    producer.init_transactions().await?;
    Ok(producer)
}
