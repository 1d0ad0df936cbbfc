//! Readers that note what they see during a run, and the reading of the logs at its end.

use std::time::Duration;

use semel_client::{Client, Consumer, FetchedBatch, Isolation, TopicPartition};

use super::history::{Content, Event, Log, Logs, Records, Sees};
use super::world::World;
use super::writers;
use crate::Error;
use crate::job::topics::{committed_from_start, unreadable};

const POLL_WAIT: Duration = Duration::from_secs(20);
const OPEN_TRANSACTION_POLL: Duration = Duration::from_secs(1);

/// The job's outputs, and what the other producers write.
async fn partitions(world: &World<'_>) -> Vec<TopicPartition> {
    let mut partitions = world.until(|| world.job_topics.get()).await.outputs.clone();
    if world.conditions.has_bystanders {
        partitions.extend(writers::partitions());
    }
    partitions
}

async fn consumer(client: &Client, sees: Sees, fetch_bytes: usize) -> Result<Consumer, Error> {
    let isolation = match sees {
        Sees::Committed => Isolation::ReadCommitted,
        Sees::Everything => Isolation::ReadUncommitted,
    };
    let config = committed_from_start().isolation(isolation).partition_fetch_bytes(fetch_bytes);
    Ok(client.consumer(config).await?)
}

fn records_in(batches: &[FetchedBatch], partition: &TopicPartition) -> Result<Records, Error> {
    let batches = batches.iter().filter(|batch| batch.partition() == partition);
    let records = batches.flat_map(|batch| batch.records_from(batch.start())).map(|record| {
        let record = record.map_err(|error| unreadable(partition, error))?;
        Ok((record.offset, Content::new(record.key, record.value)))
    });
    records.collect()
}

/// Reads from the start or from anywhere, for as long as it lives.
pub(super) async fn follow(world: &World<'_>, client: &Client, sees: Sees) -> Result<(), Error> {
    let (reader, partitions) = (world.number(), partitions(world).await);
    if partitions.is_empty() {
        return Ok(());
    }
    let mut consumer = consumer(client, sees, 256 << world.pick(0..12)).await?;
    consumer.assign(&partitions).await?;
    let mut may_seek = world.one_in(2);
    loop {
        if may_seek || world.one_in(6) {
            world.record(Event::Asking(reader));
            for (partition, offset) in consumer.end_offsets(&partitions).await?.iter() {
                world.record(Event::End { reader, sees, partition: partition.clone(), offset });
                let start = consumer.position(partition).unwrap_or(0);
                if may_seek && start < offset {
                    consumer.seek(partition, world.pick(start as usize..offset as usize) as i64)?;
                }
            }
            may_seek = false;
        }
        let before = consumer.positions();
        let batches = consumer.poll_batches(POLL_WAIT).await?;
        for (partition, start) in before.iter() {
            let span = start..consumer.position(partition).unwrap_or(start);
            let (partition, records) = (partition.clone(), records_in(&batches, partition)?);
            if span.start != span.end || !records.is_empty() {
                world.record(Event::Read { reader, sees, partition, span, records });
            }
        }
        if world.one_in(2) {
            world.pause().await;
        }
    }
}

/// Waits until every transaction has ended, and reads all. Nobody may be writing.
pub(super) async fn read_logs(world: &World<'_>, client: &Client) -> Result<Logs, Error> {
    let partitions = partitions(world).await;
    let mut committed = consumer(client, Sees::Committed, 1 << 20).await?;
    let mut everything = consumer(client, Sees::Everything, 1 << 20).await?;
    let ends = loop {
        let ends = everything.end_offsets(&partitions).await?;
        if committed.end_offsets(&partitions).await? == ends {
            break ends;
        }
        tokio::time::sleep(OPEN_TRANSACTION_POLL).await;
    };
    let mut batches = [Vec::new(), Vec::new()];
    for (consumer, batches) in [&mut everything, &mut committed].into_iter().zip(&mut batches) {
        consumer.assign(&partitions).await?;
        while ends.iter().any(|(partition, end)| consumer.position(partition) < Some(end)) {
            batches.extend(consumer.poll_batches(POLL_WAIT).await?);
        }
    }
    // Last, so that they cover whatever retention has taken meanwhile.
    let starts = committed.start_offsets(&partitions).await?;
    let mut logs = Logs::new();
    for (partition, end) in ends.iter() {
        let log = Log {
            span: starts.get(partition).unwrap_or(0)..end,
            is_compacted: writers::is_compacted(partition),
            everything: records_in(&batches[0], partition)?,
            committed: records_in(&batches[1], partition)?,
        };
        logs.insert(partition.clone(), log);
    }
    Ok(logs)
}
