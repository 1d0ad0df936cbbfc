//! Copies a stopped job's manifest, changelogs, waiting dead letters and place in its input to a file. It changes
//! nothing on the broker.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use semel_client::{Client, Offsets, TopicPartition};
use semel_operators::engine::{Placement, is_pattern};
use tokio::time::{Instant, sleep};

use super::file::{Changes, Frame, Head, InputTopic, Place, Writer};
use crate::job::cluster::FIXED_TOPICS;
use crate::job::letter::{OwnedRecord, first_waiting};
use crate::job::manifest::{Manifest, Store};
use crate::job::routing::{Places, places_topic, stored_matches};
use crate::job::topics::{
    FETCH_WAIT, JobTopic, OwnTopic, check_nothing_lost, committed_from_start, read_to_end,
    stored_watermark, true_ends, unreadable,
};
use crate::job::{POLL_INTERVAL, positions};
use crate::source::StoredPosition;
use crate::{Error, ErrorKind};

const FRAME_BYTES: usize = 1 << 20;
/// Longer than the timeout of a transaction that a killed job has left open.
const SETTLE_WITHIN: Duration = Duration::from_secs(90);

struct Export<'a> {
    client: &'a Client,
    job: &'a str,
    manifest: &'a Manifest,
}

/// Returns the number of changelog records in the file.
pub(super) async fn export(
    client: &Client,
    job: &str,
    manifest: Manifest,
    path: &Path,
) -> Result<u64, Error> {
    let export = Export { client, job, manifest: &manifest };
    if manifest.resetting || manifest.shards.is_none() {
        return Err(export.refusal("it has not run since it was reset"));
    }
    if manifest.has_unfilled() {
        return Err(export.refusal("the rebuild of a table was cut short: start the job first"));
    }
    if let Some(loss) = positions::loss(client, job, &manifest).await? {
        return Err(export.refusal(loss));
    }
    let file = Writer::create(path).await?;
    let own = export.own_partitions().await?;
    let ends = export.settled_ends(&own).await?;
    // Before the ends of the inputs, so that a file which another job loads meanwhile counts as unread.
    let topics = export.input_topics().await?;
    let sources = StoredPosition::export(client, job, &topics).await?;
    let mut inputs = export.inputs(topics, &ends).await?;
    inputs.extend(export.floors().await?);
    file.write(Frame::Head(Head { job: job.into(), manifest: manifest.clone(), inputs })).await?;
    export.copy_letters(&file).await?;
    file.write(Frame::Notes(manifest.notes.clone().unwrap_or_default())).await?;
    for (name, position) in sources {
        file.write(Frame::Source(name, position)).await?;
    }
    let mut records = 0;
    for (index, store) in manifest.stores.iter().enumerate() {
        records += export.copy(index, store, &ends, &file).await?;
    }
    // Every round moves a changelog or a position, so if none moved, all of this is from between two rounds.
    if export.settled_ends(&own).await? != ends
        || Manifest::read(client, job).await?.as_ref() != Some(&manifest)
    {
        return Err(export.refusal("it is running: stop every instance first"));
    }
    file.finish().await?;
    Ok(records)
}

impl Export<'_> {
    fn refusal(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Invalid, format!("cannot export job `{}`: {cause}", self.job))
    }

    /// The partitions that the job's rounds and loads keep their state in.
    async fn own_partitions(&self) -> Result<Vec<TopicPartition>, Error> {
        let mut partitions = Vec::new();
        for Store { name, changelog, incarnation, .. } in &self.manifest.stores {
            let topic = JobTopic::find(self.client, changelog).await?;
            let gone = || format!("topic {changelog}, which held the store `{name}`, was deleted");
            let topic = topic.filter(|topic| topic.incarnation == *incarnation);
            partitions.extend(topic.ok_or_else(|| self.refusal(gone()))?.partitions);
        }
        let others =
            [OwnTopic::sources, OwnTopic::returned, positions::embedded_topic, places_topic];
        let others = others.map(|topic| topic(self.job).name);
        for name in self.manifest.cluster_topics.iter().chain(&others) {
            let topic = JobTopic::find(self.client, name).await?;
            partitions.extend(topic.into_iter().flat_map(|topic| topic.partitions));
        }
        for topic in partitions.iter().filter(|it| it.partition() == 0).map(TopicPartition::topic) {
            check_nothing_lost(topic, &self.client.admin().topic_settings(topic).await?)?;
        }
        Ok(partitions)
    }

    /// Where partitions end, once no transaction is open in them.
    async fn settled_ends(&self, partitions: &[TopicPartition]) -> Result<Offsets, Error> {
        let consumer = self.client.consumer(committed_from_start()).await?;
        let deadline = Instant::now() + SETTLE_WITHIN;
        loop {
            let stable = consumer.end_offsets(partitions).await?;
            if true_ends(self.client, partitions).await? == stable {
                return Ok(stable);
            }
            if Instant::now() >= deadline {
                return Err(self.refusal("it has an open transaction: stop every instance first"));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn input_topics(&self) -> Result<Vec<JobTopic>, Error> {
        let mut topics = Vec::new();
        for name in
            self.manifest.inputs.iter().map(|input| &input.topic).filter(|it| !is_pattern(it))
        {
            let gone = || self.refusal(format!("its input topic {name} was deleted"));
            topics.push(JobTopic::find(self.client, name).await?.ok_or_else(gone)?);
        }
        topics.extend(stored_matches(self.client, self.job, self.manifest).await?);
        Ok(topics)
    }

    /// Each pattern, as if it were a topic whose one partition has the watermark that new topics start with.
    async fn floors(&self) -> Result<Vec<InputTopic>, Error> {
        let places = Places::read(self.client, self.job, self.manifest).await?;
        let patterns = self.manifest.inputs.iter().filter(|input| is_pattern(&input.topic));
        let floors = patterns.map(|input| {
            let watermark_ms = Some(places.floor_ms(&input.topic));
            InputTopic {
                name: input.topic.clone(),
                incarnation: 0,
                branch: 0,
                max_batch_bytes: 0,
                compacted: false,
                partitions: vec![Place { offset: 0, watermark_ms, has_unread: false }],
            }
        });
        Ok(floors.collect())
    }

    async fn inputs(
        &self,
        mut topics: Vec<JobTopic>,
        own_ends: &Offsets,
    ) -> Result<Vec<InputTopic>, Error> {
        let inputs = topics.len();
        for name in self.manifest.cluster_topics.iter().skip(FIXED_TOPICS) {
            topics.extend(JobTopic::find(self.client, name).await?);
        }
        topics.extend(JobTopic::find(self.client, &OwnTopic::returned(self.job).name).await?);
        let partitions = Vec::from_iter(topics.iter().flat_map(|it| &it.partitions).cloned());
        let consumer = self.client.consumer(committed_from_start()).await?;
        let mut places = consumer.start_offsets(&partitions).await?;
        places.merge(positions::stored(self.client, self.job, self.manifest, &topics).await?);
        let is_behind = |at: &TopicPartition, ends: &Offsets| places.get(at) < ends.get(at);
        let mut shuffled = topics[inputs..].iter().flat_map(|topic| &topic.partitions);
        if let Some(partition) = shuffled.find(|partition| is_behind(partition, own_ends)) {
            return Err(self.refusal(format!(
                "{partition} holds values that are on their way into the job: run the job with --drain first"
            )));
        }
        // An open transaction may commit, and hides the records behind it.
        let ends = true_ends(self.client, &partitions).await?;
        let place = |partition| Place {
            offset: places.get(partition).unwrap_or(0),
            watermark_ms: stored_watermark(&places, partition),
            has_unread: is_behind(partition, &ends),
        };
        let inputs = topics[..inputs].iter().map(|topic| InputTopic {
            name: topic.name().into(),
            incarnation: topic.incarnation,
            branch: topic.branch,
            max_batch_bytes: topic.max_batch_bytes,
            compacted: topic.compacted,
            partitions: topic.partitions.iter().map(place).collect(),
        });
        Ok(inputs.collect())
    }

    async fn copy(
        &self,
        index: usize,
        store: &Store,
        ends: &Offsets,
        file: &Writer,
    ) -> Result<u64, Error> {
        let shards = match store.placement {
            Placement::ByKey { .. } => self.manifest.shards.unwrap_or(0),
            Placement::Everywhere => 1,
            Placement::Scratch => 0,
            Placement::Pinned => return self.check_no_calls(store).await.map(|()| 0),
        };
        let (mut consumer, mut records) = (self.client.consumer(committed_from_start()).await?, 0);
        for shard in 0..shards {
            let partition = TopicPartition::new(&*store.changelog, shard);
            let frame = |entries| Frame::Changes(Changes { store: index, shard, entries });
            let (mut entries, mut bytes) = (Vec::new(), 0);
            consumer.assign([&partition]).await?;
            while consumer.position(&partition) < ends.get(&partition) {
                for batch in consumer.poll_batches(FETCH_WAIT).await? {
                    for record in batch.records_from(batch.start()) {
                        let record = record.map_err(|error| unreadable(&partition, error))?;
                        let (key, value) = (record.key.unwrap_or_default(), record.value);
                        entries.push((key.to_vec(), value.map(<[u8]>::to_vec)));
                        bytes += 1 + key.len() + value.map_or(0, <[u8]>::len);
                        records += 1;
                        if bytes >= FRAME_BYTES {
                            file.write(frame(std::mem::take(&mut entries))).await?;
                            bytes = 0;
                        }
                    }
                }
            }
            file.write(frame(entries)).await?;
        }
        Ok(records)
    }

    /// The state lacks their effects, so they belong to it.
    async fn copy_letters(&self, file: &Writer) -> Result<(), Error> {
        file.write(Frame::Letters(Vec::new())).await?;
        let topic = JobTopic::find(self.client, &OwnTopic::dead_letters(self.job).name).await?;
        let Some(JobTopic { partitions, .. }) = topic else { return Ok(()) };
        let (first, ends) =
            (first_waiting(self.client, self.job).await?, self.settled_ends(&partitions).await?);
        let mut consumer = self.client.consumer(committed_from_start()).await?;
        consumer.assign(&partitions).await?;
        while partitions.iter().any(|at| consumer.position(at) < ends.get(at)) {
            for batch in consumer.poll_batches(FETCH_WAIT).await? {
                let mut letters = Vec::new();
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(batch.partition(), error))?;
                    letters.extend((record.offset >= first).then(|| OwnedRecord::of(&record)));
                }
                file.write(Frame::Letters(letters)).await?;
            }
        }
        Ok(())
    }

    async fn check_no_calls(&self, store: &Store) -> Result<(), Error> {
        let mut pending = HashSet::new();
        if let Some(topic) = JobTopic::find(self.client, &store.changelog).await? {
            read_to_end(self.client, &topic, |record| {
                let key = record.key.unwrap_or_default();
                _ = match record.value {
                    Some(_) => pending.insert(key.to_vec()),
                    None => pending.remove(key),
                };
                Ok(())
            })
            .await?;
        }
        match pending.len() {
            0 => Ok(()),
            count => Err(self.refusal(format!(
                "`{}` has pending calls ({count}), which would be made again under other idempotency \
                 keys: run the job with --drain first",
                store.name
            ))),
        }
    }
}
