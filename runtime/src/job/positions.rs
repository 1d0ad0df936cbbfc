//! A job's place in its partitions, kept in the log beside its state, where other clients cannot move it.
//!
//! A cluster keeps a record for each shard. A job in one process keeps one for each partition, so that a
//! round writes only those that it has moved.

use std::collections::BTreeSet;

use semel_client::{Client, Offsets, TopicPartition};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::job::cluster::{Cluster, FIXED_TOPICS};
use crate::job::manifest::Manifest;
use crate::job::notes::Notes;
use crate::job::routing::{Places, places_topic};
use crate::job::topics::{
    JobTopic, Keep, OwnTopic, Writes, committed_from_start, decode_versioned, encode_versioned,
    read_last, read_to_end,
};
use crate::job::{Deployment, Layout, Slot, moves};

pub(super) const VERSION: u8 = 1;
const KEY: &[u8] = b"positions";

#[derive(Serialize, Deserialize)]
pub(super) struct Position {
    pub topic: String,
    pub incarnation: u128,
    pub partition: u32,
    pub offset: i64,
    /// Its watermark, or those that have come through it.
    pub metadata: String,
}

impl Position {
    /// Adds it, unless its topic is no longer the same.
    fn add_to(self, offsets: &mut Offsets, sources: &[JobTopic]) {
        let Self { topic, incarnation, partition, offset, metadata } = self;
        if sources.iter().any(|it| it.name() == topic && it.incarnation == incarnation) {
            offsets.insert_with_metadata(TopicPartition::new(topic, partition), offset, metadata);
        }
    }
}

pub(crate) fn embedded_topic(job: &str) -> OwnTopic {
    OwnTopic { name: format!("{job}-positions.embedded"), partitions: 1, keep: Keep::Latest }
}

/// The records of a job in one process for these offsets. A cluster has none.
pub(crate) fn encode_embedded(job: &Deployment, offsets: &Offsets) -> Result<Writes, Error> {
    let Some(topic) = job.positions.as_ref().filter(|_| !offsets.is_empty()) else {
        return Ok(Writes::new());
    };
    let (mut buffer, now_ms) = (topic.new_buffer(), job.client.now_ms());
    for (at, offset) in offsets.iter() {
        let source = job.source_index(at).expect("a round moves only the job's sources");
        if job.is_pattern(source) {
            continue;
        }
        let position = Position {
            topic: at.topic().into(),
            incarnation: job.source(source).incarnation,
            partition: at.partition(),
            offset,
            metadata: offsets.metadata(at).unwrap_or_default().into(),
        };
        let value = encode_versioned(VERSION, &position);
        buffer.push(now_ms, Some(at.to_string().as_bytes()), Some(&value), &[])?;
    }
    Ok(Vec::from_iter((!buffer.is_empty()).then(|| (topic.partitions[0].clone(), buffer))))
}

/// Where the job stood when it last ran in one process.
pub(crate) async fn read_embedded(
    client: &Client,
    job: &str,
    sources: &[JobTopic],
) -> Result<Offsets, Error> {
    let mut offsets = Offsets::new();
    if let Some(topic) = JobTopic::find(client, &embedded_topic(job).name).await? {
        read_to_end(client, &topic, |record| {
            decode_versioned::<Position>(VERSION, &topic, record)?.add_to(&mut offsets, sources);
            Ok(())
        })
        .await?;
    }
    Ok(offsets)
}

/// Where a job with this manifest goes on, in the partitions in which it has a position.
pub(crate) async fn stored(
    client: &Client,
    job: &str,
    manifest: &Manifest,
    sources: &[JobTopic],
) -> Result<Offsets, Error> {
    let embedded = read_embedded(client, job, sources).await?;
    let mut offsets = with_others(client, job, manifest, sources, embedded).await?;
    let partitions = Vec::from_iter(sources.iter().flat_map(|it| &it.partitions).cloned());
    let starts = client.consumer(committed_from_start()).await?.start_offsets(&partitions).await?;
    let group = client.admin().group_offsets(job).await?;
    let is_input = |topic: &str| manifest.reads(topic);
    moves::follow(&mut offsets, (&group, &starts), is_input);
    Ok(offsets)
}

/// Says why, if the job's position has been deleted. Its state would then count its input again.
pub(crate) async fn loss(
    client: &Client,
    job: &str,
    manifest: &Manifest,
) -> Result<Option<String>, Error> {
    let lost = |name: &str| format!("topic {name}, which held its place in its input, was deleted");
    if let Some(incarnation) = manifest.places_incarnation() {
        let name = places_topic(job).name;
        if JobTopic::find(client, &name).await?.is_none_or(|it| it.incarnation != incarnation) {
            return Ok(Some(lost(&name)));
        }
    }
    let (name, is_kept) = match (&manifest.notes, manifest.cluster_topics.get(FIXED_TOPICS - 1)) {
        (Some(Notes { positions: Some((name, incarnation)), .. }), _) => {
            let topic = JobTopic::find(client, name).await?;
            (name, topic.is_some_and(|it| it.incarnation == *incarnation))
        }
        // Format 1 can go on from its group.
        (None, Some(name)) if client.admin().group_offsets(job).await?.is_empty() => {
            (name, JobTopic::find(client, name).await?.is_some())
        }
        _ => return Ok(None),
    };
    Ok((!is_kept).then(|| lost(name)))
}

/// The same before any move of its group, given what [`read_embedded`] has found.
pub(super) async fn with_others(
    client: &Client,
    job: &str,
    manifest: &Manifest,
    sources: &[JobTopic],
    embedded: Offsets,
) -> Result<Offsets, Error> {
    // In rising order of authority.
    let mut offsets = manifest.first_offsets(sources);
    offsets.merge(embedded);
    if manifest.follows_group() {
        offsets.merge(client.admin().group_offsets(job).await?);
    }
    let inputs = manifest.notes.iter().flat_map(|notes| notes.removed.clone()).collect();
    offsets.merge(Manifest { inputs, ..Manifest::default() }.first_offsets(sources));
    if let Some(name) = manifest.cluster_topics.get(FIXED_TOPICS - 1)
        && let Some(topic) = JobTopic::find(client, name).await?
    {
        offsets.merge(read_all(client, &topic, sources).await?);
    }
    offsets.merge(Places::read(client, job, manifest).await?.of(sources));
    Ok(offsets)
}

/// A record for each shard that a round has moved in some partition, with all of that shard's partitions.
pub(crate) fn encode(
    job: &Deployment,
    cluster: &Cluster,
    layout: &Layout,
    [round, earlier]: [&Offsets; 2],
) -> Result<Writes, Error> {
    let is_moved = |partition| round.get(partition).is_some();
    let slots = || layout.own().filter(|slot| !job.is_pattern(slot.source));
    let shards: BTreeSet<_> =
        slots().filter(|slot| is_moved(&slot.partition)).map(|slot| slot.shard).collect();
    let record = |shard: u32| {
        let positions = slots().filter(|slot| slot.shard == shard).filter_map(|slot| {
            let offsets = if is_moved(&slot.partition) { round } else { earlier };
            Some(Position {
                topic: slot.partition.topic().into(),
                incarnation: job.source(slot.source).incarnation,
                partition: slot.partition.partition(),
                offset: offsets.get(&slot.partition)?,
                metadata: offsets.metadata(&slot.partition)?.into(),
            })
        });
        let value = encode_versioned(VERSION, &positions.collect::<Vec<_>>());
        let mut buffer = cluster.positions.new_buffer();
        buffer.push(job.client.now_ms(), Some(KEY), Some(&value), &[])?;
        Ok((cluster.positions.partitions[shard as usize].clone(), buffer))
    };
    shards.into_iter().map(record).collect()
}

/// Where the last commits of all shards left each partition. One that has gone from shard to shard is in
/// the records of both.
async fn read_all(
    client: &Client,
    topic: &JobTopic,
    sources: &[JobTopic],
) -> Result<Offsets, Error> {
    let shards =
        (0..topic.partitions.len() as u32).map(|shard| read(client, topic, shard, sources));
    let mut furthest = Offsets::new();
    for stored in futures::future::try_join_all(shards).await? {
        for (partition, offset) in stored.iter() {
            if Some(offset) > furthest.get(partition) {
                let metadata = stored.metadata(partition).unwrap_or_default();
                furthest.insert_with_metadata(partition.clone(), offset, metadata);
            }
        }
    }
    Ok(furthest)
}

/// Where each of these shards goes on, in the partitions that it reads now. It starts at the beginning of any
/// other. Fails if input was deleted unread. The topics of patterns are left out.
pub(crate) async fn of_shards(
    job: &Deployment,
    cluster: &Cluster,
    shards: &BTreeSet<u32>,
) -> Result<Vec<(u32, Offsets)>, Error> {
    let (client, sources) = (&job.client, Vec::from_iter(job.sources().cloned()));
    let mut layout = Layout::with_matches(job, Vec::new()).await?;
    layout.restrict_to(shards);
    let consumer = client.consumer(committed_from_start()).await?;
    let starts = consumer.start_offsets(&layout.own_partitions()).await?;
    let own = shards.iter().map(|&shard| read(client, &cluster.positions, shard, &sources));
    let own = futures::future::try_join_all(own).await?;
    job.check_same(&cluster.positions).await?;
    let group = client.admin().group_offsets(&job.id).await?;

    let mut places = Places::default();
    if job.named_inputs().next().is_some() {
        places.catch_up(job).await?;
    }
    let beside_patterns = places.of(&sources);

    let (mut found, mut of_others) = (Vec::new(), None);
    for (&shard, own) in shards.iter().zip(own) {
        let (mut places, mut its_starts) = (Offsets::new(), Offsets::new());
        for Slot { source, partition, .. } in layout.own().filter(|slot| slot.shard == shard) {
            let is_input = *source < job.inputs.len();
            // A join with a table, or the end of one, moves an input's partitions between shards.
            if is_input && own.get(partition).is_none() && of_others.is_none() {
                of_others = Some(read_all(client, &cluster.positions, &sources).await?);
            }
            // In the returned dead letters, the group is all that a job from format 1 has when it becomes a
            // cluster.
            let by_authority = [
                Some(&beside_patterns),
                Some(&own),
                of_others.as_ref(),
                Some(&job.first_offsets),
                (!is_input).then_some(&group),
            ];
            let mut known = by_authority.into_iter().flatten();
            if let Some((offset, metadata)) =
                known.find_map(|it| it.get(partition).zip(it.metadata(partition)))
            {
                places.insert_with_metadata(partition.clone(), offset, metadata);
            }
            its_starts.extend(starts.get(partition).map(|start| (partition.clone(), start)));
        }
        let is_input = |topic: &str| job.input_index(topic).is_some();
        found.push((shard, moves::go_on(&job.id, &places, (&group, &its_starts), is_input)?));
    }
    Ok(found)
}

/// Where a shard's last commit left it, in the topics that are still the same.
pub(crate) async fn read(
    client: &Client,
    topic: &JobTopic,
    shard: u32,
    sources: &[JobTopic],
) -> Result<Offsets, Error> {
    let decode = |record: &semel_client::RecordRef<'_>| {
        decode_versioned::<Vec<Position>>(VERSION, topic, record)
    };
    let stored = read_last(client, &topic.partitions[shard as usize], decode).await?;
    let mut offsets = Offsets::new();
    stored.into_iter().flatten().for_each(|position| position.add_to(&mut offsets, sources));
    Ok(offsets)
}
