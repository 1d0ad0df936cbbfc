//! Whether a topic still has all the records that a job would read again.

use semel_client::{Client, Offsets};

use super::clients::committed_from_start;
use super::topic::{JobTopic, has_lost_records};
use crate::Error;

/// Why records from these offsets on may be missing, if they may.
pub(crate) async fn loss(
    client: &Client,
    topic: &JobTopic,
    chosen: &Offsets,
    is_table: bool,
) -> Result<Option<String>, Error> {
    let settings = client.admin().topic_settings(topic.name()).await?;
    if has_lost_records(&settings) {
        return Ok(Some(format!("a salvage dropped records of {}", topic.name())));
    }
    let only_compacts =
        settings.iter().any(|it| it.name == "cleanup.policy" && it.value == "compact");
    let consumer = client.consumer(committed_from_start()).await?;
    let starts = consumer.start_offsets(&topic.partitions).await?;
    // Kafka's compaction can move the start too.
    for (partition, start) in starts.iter().filter(|(_, start)| *start > 0 && !only_compacts) {
        // What is gone is known to be older than a time only if a record that is left is.
        let oldest = consumer.offset_for_time(partition, 0).await?;
        if oldest.is_none() || chosen.get(partition) <= oldest {
            return Ok(Some(format!("offsets 0 to {} of {partition} were deleted", start - 1)));
        }
    }
    if !topic.compacted || is_table {
        return Ok(None);
    }
    // Kafka does not say how far it has compacted.
    let compacted: Offsets = match client.is_remote() {
        true => consumer.end_offsets(&topic.partitions).await?,
        false => (client.admin().describe_storage().await?.into_iter())
            .map(|it| (it.partition, it.compacted_before))
            .collect(),
    };
    let thinned = chosen.iter().find(|(at, offset)| Some(*offset) < compacted.get(at));
    Ok(thinned.map(|(partition, _)| format!("{partition} is compacted, and read as a stream")))
}
