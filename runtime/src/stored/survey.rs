//! Finds out from the log what a job has stored, and whether that can be copied.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use semel_client::{Client, Consumer, ErrorKind as ClientErrorKind, Offsets, TopicPartition};
use semel_operators::engine::is_pattern;
use tokio::time::{Instant, sleep};

use super::file::{InputTopic, Place};
use crate::job::cluster::FIXED_TOPICS;
use crate::job::cluster::repartition::Record;
use crate::job::letter::OwnedRecord;
use crate::job::manifest::{Manifest, Store};
use crate::job::routing::{Places, places_topic, stored_matches, stored_outputs};
use crate::job::topics::{
    FETCH_WAIT, JobTopic, OwnTopic, check_nothing_lost, committed_from_start, read_to_end,
    stored_watermark, true_ends, unreadable,
};
use crate::job::{POLL_INTERVAL, positions};
use crate::{Error, ErrorKind};

/// Longer than the timeout of a transaction that a killed job has left open.
const SETTLE_WITHIN: Duration = Duration::from_secs(90);

pub(super) struct Survey<'a> {
    pub client: &'a Client,
    pub job: &'a str,
    pub manifest: &'a Manifest,
    /// For a refusal: its kind, what cannot be done, and the flags with which to run the job first.
    pub kind: ErrorKind,
    pub doing: String,
    pub run_how: String,
}

impl Survey<'_> {
    pub fn refusal(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(self.kind, format!("cannot {}: {cause}", self.doing))
    }

    /// Fails unless the job has a state and a position that belong together.
    pub async fn check_whole(&self) -> Result<(), Error> {
        let Self { client, job, manifest, run_how, .. } = self;
        let cause = if manifest.resetting || manifest.shards.is_none() {
            Some("it has not run since it was reset".into())
        } else if manifest.has_unfilled() {
            Some(format!("the rebuild of a table was cut short: run the job {run_how} first"))
        } else if !manifest.is_settled() {
            Some("a rewind or a change of shards has not ended: start the job first".into())
        } else {
            positions::loss(client, job, manifest).await?
        };
        cause.map_or(Ok(()), |cause| Err(self.refusal(cause)))
    }

    /// The same, and that its position is no longer kept in its group.
    pub async fn check_current(&self) -> Result<(), Error> {
        self.check_whole().await?;
        let cause = format!("it has not run with this release: run it {} first", self.run_how);
        if self.manifest.follows_group() { Err(self.refusal(cause)) } else { Ok(()) }
    }

    /// The partitions that the job's rounds and loads keep their state in.
    pub async fn own_partitions(&self) -> Result<Vec<TopicPartition>, Error> {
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
    pub async fn settled_ends(&self, partitions: &[TopicPartition]) -> Result<Offsets, Error> {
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

    pub async fn input_topics(&self) -> Result<Vec<JobTopic>, Error> {
        let mut topics = Vec::new();
        for name in self.manifest.inputs.iter().map(|it| &it.topic).filter(|it| !is_pattern(it)) {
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

    /// The job's place in each of these inputs, and then its patterns' [floors](Self::floors).
    pub async fn inputs(&self, topics: &[JobTopic]) -> Result<Vec<InputTopic>, Error> {
        let places = self.places(topics).await?;
        // An open transaction may commit, and hides the records behind it.
        let ends = true_ends(self.client, &partitions_of(topics)).await?;
        let place = |partition| Place {
            offset: places.get(partition).unwrap_or(0),
            watermark_ms: stored_watermark(&places, partition),
            has_unread: places.get(partition) < ends.get(partition),
        };
        let inputs = topics.iter().map(|topic| InputTopic {
            name: topic.name().into(),
            incarnation: topic.incarnation,
            branch: topic.branch,
            max_batch_bytes: topic.max_batch_bytes,
            compacted: topic.compacted,
            partitions: topic.partitions.iter().map(place).collect(),
        });
        Ok(inputs.chain(self.floors().await?).collect())
    }

    async fn places(&self, topics: &[JobTopic]) -> Result<Offsets, Error> {
        let consumer = self.client.consumer(committed_from_start()).await?;
        let mut places = consumer.start_offsets(&partitions_of(topics)).await?;
        places.merge(positions::stored(self.client, self.job, self.manifest, topics).await?);
        Ok(places)
    }

    /// A partition that has shuffled values, or dead letters that were sent back, which the job has yet to
    /// read. Watermarks do not count: the next run sends them again.
    pub async fn undelivered(&self, ends: &Offsets) -> Result<Option<TopicPartition>, Error> {
        let (returned, mut topics) = (OwnTopic::returned(self.job).name, Vec::new());
        for name in self.manifest.cluster_topics.iter().skip(FIXED_TOPICS).chain([&returned]) {
            topics.extend(JobTopic::find(self.client, name).await?);
        }
        if topics.is_empty() {
            return Ok(None);
        }
        let places = self.places(&topics).await?;
        for (at, offset) in places.iter().filter(|(at, offset)| Some(*offset) < ends.get(at)) {
            let mut consumer = self.client.consumer(committed_from_start()).await?;
            consumer.assign([at]).await?;
            consumer.seek(at, offset)?;
            while consumer.position(at) < ends.get(at) {
                let batches = match consumer.poll_batches(FETCH_WAIT).await {
                    // The job is running, and has read and deleted them.
                    Err(error) if error.kind() == ClientErrorKind::OffsetOutOfRange => {
                        return Ok(Some(at.clone()));
                    }
                    batches => batches?,
                };
                for record in batches.iter().flat_map(|batch| batch.records_from(batch.start())) {
                    let value = record.map_err(|error| unreadable(at, error))?.value;
                    let is_marks = matches!(value.and_then(Record::decode), Some(Record::Marks(_)));
                    if at.topic() == returned || !is_marks {
                        return Ok(Some(at.clone()));
                    }
                }
            }
        }
        Ok(None)
    }

    pub fn undelivered_refusal(&self, partition: &TopicPartition) -> Error {
        self.refusal(format!(
            "{partition} holds values that are on their way into the job: run the job {} first",
            self.run_how
        ))
    }

    /// For each output and for the late records, the sum of its partitions' ends.
    pub async fn written(&self) -> Result<BTreeMap<String, i64>, Error> {
        let (late, mut written) = (OwnTopic::late_records(self.job).name, BTreeMap::new());
        for name in stored_outputs(self.client, self.manifest).await?.iter().chain([&late]) {
            if let Some(topic) = JobTopic::find(self.client, name).await? {
                let ends = true_ends(self.client, &topic.partitions).await?;
                written.insert(name.clone(), ends.iter().map(|(_, end)| end).sum());
            }
        }
        Ok(written)
    }

    pub async fn check_no_calls(&self, store: &Store) -> Result<(), Error> {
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
                 keys: run the job {} first",
                store.name, self.run_how
            ))),
        }
    }
}

fn partitions_of(topics: &[JobTopic]) -> Vec<TopicPartition> {
    topics.iter().flat_map(|topic| topic.partitions.clone()).collect()
}

/// Reads the dead letters that wait.
pub(super) struct Letters {
    consumer: Consumer,
    at: TopicPartition,
    offsets: std::ops::Range<i64>,
}

impl Letters {
    /// From the offset `first` up to their topic's place in `ends`, if it has one.
    pub async fn open(
        client: &Client,
        job: &str,
        first: i64,
        ends: &Offsets,
    ) -> Result<Self, Error> {
        let at = TopicPartition::new(OwnTopic::dead_letters(job).name, 0);
        let offsets = first..ends.get(&at).unwrap_or(0);
        let mut consumer = client.consumer(committed_from_start()).await?;
        if !offsets.is_empty() {
            consumer.assign([&at]).await?;
        }
        Ok(Self { consumer, at, offsets })
    }

    /// Some more of them, and `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<OwnedRecord>>, Error> {
        let mut letters = Vec::new();
        while letters.is_empty()
            && self.consumer.position(&self.at).is_some_and(|at| at < self.offsets.end)
        {
            for batch in self.consumer.poll_batches(FETCH_WAIT).await? {
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(&self.at, error))?;
                    letters.extend(
                        self.offsets.contains(&record.offset).then(|| OwnedRecord::of(&record)),
                    );
                }
            }
        }
        Ok(Some(letters).filter(|letters| !letters.is_empty()))
    }
}
