//! Finds the tables that may have missed a deletion, because compaction took its tombstone while the job was
//! stopped. The built-in broker waits for a job in its process, and a remote one cannot.

use std::collections::{BTreeMap, BTreeSet};

use semel_client::{Client, ConsumerConfig, Offsets};
use semel_operators::engine::{Behind, Plan};

use super::manifest::Manifest;
use super::notes::Refill;
use super::positions;
use crate::Error;
use crate::job::cluster::FIXED_TOPICS;
use crate::job::topics::{
    FETCH_WAIT, JobTopic, committed_from_start, loss, tombstones_kept_ms, true_ends, unreadable,
};

/// A refill counts for at least this long, so that the job gets to run however soon tombstones go.
const LASTS_MS: i64 = 60_000;

/// The refills that the job needs now, by topic.
pub(super) async fn needed(
    client: &Client,
    job: &str,
    plan: &Plan,
    stored: &Manifest,
) -> Result<BTreeMap<String, Refill>, Error> {
    let mut needed = BTreeMap::new();
    for input in inputs_of_rows(plan) {
        let name = &*plan.inputs()[input].name;
        let Some(topic) = JobTopic::find(client, name).await?.filter(|it| it.compacted) else {
            continue;
        };
        let kept_ms = tombstones_kept_ms(&client.admin().topic_settings(name).await?);
        let now_ms = client.now_ms();
        let horizon_ms = now_ms.saturating_sub(kept_ms);
        let read = positions::stored(client, job, stored, std::slice::from_ref(&topic)).await?;
        let (commit, gaps_before_ms) = match commit_before(client, stored, horizon_ms).await? {
            Some(commit) => (commit, None),
            // A job that only fails to start, or was imported, has commits that say nothing of its tables.
            // The age of what it has yet to read does, but may be that of a backfill. So this takes only
            // the tables that come to no harm by being read again.
            None if plan.merging(input).is_none() && is_whole(client, stored, &topic).await? => {
                (read.iter().map(|(_, offset)| offset).sum(), Some(horizon_ms))
            }
            None => continue,
        };
        let earlier = stored.notes.as_ref().and_then(|notes| notes.refills.get(name));
        let done_ms = earlier.filter(|it| it.after_commit == commit).and_then(|it| it.done_ms);
        if done_ms.is_some_and(|done_ms| now_ms - done_ms <= kept_ms.max(LASTS_MS)) {
            continue;
        }
        if has_gap(client, &topic, &read, gaps_before_ms).await? {
            needed.insert(name.into(), Refill { after_commit: commit, done_ms: None });
        }
    }
    Ok(needed)
}

async fn is_whole(client: &Client, stored: &Manifest, topic: &JobTopic) -> Result<bool, Error> {
    let first_read = stored.notes.as_ref().and_then(|notes| notes.first_read.get(topic.name()));
    Ok(first_read == Some(&topic.incarnation)
        && loss(client, topic, &Offsets::new(), true).await?.is_none())
}

fn inputs_of_rows(plan: &Plan) -> BTreeSet<usize> {
    let tables = (0..plan.stores().len()).filter_map(|store| plan.derivation(store).ok());
    let topics = tables.filter_map(|table| match table.behind {
        Behind::Topic(input) if table.needs_only_latest(plan) => Some(input),
        _ => None,
    });
    topics.collect()
}

/// A number that stands for a cluster's last commit, if it has made one and none since this time. A job that
/// runs commits its position at least every hour.
async fn commit_before(client: &Client, stored: &Manifest, ms: i64) -> Result<Option<i64>, Error> {
    let Some(name) = stored.cluster_topics.get(FIXED_TOPICS - 1) else { return Ok(None) };
    let Some(topic) = JobTopic::find(client, name).await? else { return Ok(None) };
    let consumer = client.consumer(ConsumerConfig::new()).await?;
    for partition in &topic.partitions {
        if consumer.offset_for_time(partition, ms.max(0)).await?.is_some() {
            return Ok(None);
        }
    }
    let written = true_ends(client, &topic.partitions).await?.iter().map(|(_, end)| end).sum();
    Ok(Some(written).filter(|&written| written > 0))
}

/// Whether some offset that the job has yet to read has no record. A transaction's marker counts too, since
/// a consumer cannot tell it from what compaction has taken. With `before_ms`, only among the records that
/// are older.
async fn has_gap(
    client: &Client,
    topic: &JobTopic,
    read: &Offsets,
    before_ms: Option<i64>,
) -> Result<bool, Error> {
    let mut consumer = client.consumer(committed_from_start()).await?;
    for (at, end) in consumer.end_offsets(&topic.partitions).await?.iter() {
        consumer.assign([at]).await?;
        // No row comes from a partition that it has not read.
        let Some(offset) = read.get(at) else { continue };
        let mut next = offset.max(consumer.position(at).unwrap_or(0));
        consumer.seek(at, next)?;
        'partition: while next < end {
            for batch in consumer.poll_batches(FETCH_WAIT).await? {
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(at, error))?;
                    if before_ms.is_some_and(|ms| record.timestamp >= ms) {
                        break 'partition;
                    } else if record.offset > next {
                        return Ok(true);
                    }
                    next += 1;
                }
            }
            if consumer.position(at) > Some(next) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
