//! The positions of a job that reads topics by a pattern, in `<job>-positions.matched`.
//!
//! Each partition has a record of its own, which nothing but a later position in it replaces. So an instance
//! that has not heard of a topic yet cannot lose another's position there, and instances need not agree on
//! the set of topics at any moment. Once a job has the topic, the positions in its named inputs are there too,
//! and it has the last word, since a deploy may read a topic by name that a pattern matched, and back.

use std::collections::BTreeMap;

use semel_client::{Client, Offsets, RecordRef, TopicPartition};
use semel_operators::engine::is_pattern;

use crate::Error;
use crate::job::Deployment;
use crate::job::manifest::Manifest;
use crate::job::positions::{Position, VERSION};
use crate::job::topics::{
    FETCH_WAIT, JobTopic, Keep, OwnTopic, Writes, committed_from_start, decode_versioned,
    encode_versioned, read_to_end, stored_watermark, true_ends, unreadable,
};

pub(crate) fn places_topic(job: &str) -> OwnTopic {
    OwnTopic { name: format!("{job}-positions.matched"), partitions: 1, keep: Keep::Positions }
}

/// Whether a job with this manifest keeps its positions there.
pub(crate) fn has_places(manifest: &Manifest) -> bool {
    manifest.inputs.iter().any(|input| is_pattern(&input.topic))
        || manifest.places_incarnation().is_some()
}

/// Stands for a pattern as a whole. Its watermark is the least that the pattern's topics have had, which
/// outlives them.
pub(crate) fn floor_at(pattern: &str) -> TopicPartition {
    TopicPartition::new(pattern, 0)
}

#[derive(Default)]
pub(crate) struct Places {
    /// By topic, and then by its incarnation. A pattern has 0.
    known: BTreeMap<String, BTreeMap<u128, Offsets>>,
    /// When each topic's last position was written.
    written_ms: BTreeMap<(String, u128), i64>,
    /// The offset to read on from.
    next: i64,
}

impl Places {
    /// What is committed now.
    pub async fn read(client: &Client, job: &str, manifest: &Manifest) -> Result<Self, Error> {
        let mut places = Self::default();
        if has_places(manifest)
            && let Some(topic) = JobTopic::find(client, &places_topic(job).name).await?
        {
            read_to_end(client, &topic, |record| places.add(&topic, record)).await?;
        }
        Ok(places)
    }

    /// Reads what is new, and waits for transactions that are open, since they may hide later ones.
    pub async fn catch_up(&mut self, job: &Deployment) -> Result<(), Error> {
        let Some(topic) = &job.places else { return Ok(()) };
        let at = &topic.partitions[0];
        let end = true_ends(&job.client, &topic.partitions).await?.get(at).unwrap_or(0);
        if self.next < end {
            let mut consumer = job.client.consumer(committed_from_start()).await?;
            consumer.assign([at]).await?;
            consumer.seek(at, consumer.position(at).unwrap_or(0).max(self.next))?;
            while consumer.position(at) < Some(end) {
                for batch in consumer.poll_batches(FETCH_WAIT).await? {
                    for record in batch.records_from(batch.start()) {
                        self.add(topic, &record.map_err(|error| unreadable(at, error))?)?;
                    }
                }
            }
            self.next = consumer.position(at).unwrap_or(end);
        }
        job.check_same(topic).await
    }

    fn add(&mut self, from: &JobTopic, record: &RecordRef<'_>) -> Result<(), Error> {
        let Position { topic, incarnation, partition, offset, metadata } =
            decode_versioned(VERSION, from, record)?;
        let at = TopicPartition::new(&*topic, partition);
        self.written_ms.insert((topic.clone(), incarnation), record.timestamp);
        let offsets = self.known.entry(topic).or_default().entry(incarnation).or_default();
        offsets.insert_with_metadata(at, offset, metadata);
        Ok(())
    }

    /// The positions in these very topics.
    pub fn of(&self, topics: &[JobTopic]) -> Offsets {
        let mut offsets = Offsets::new();
        for topic in topics {
            let known = self.known.get(topic.name()).and_then(|it| it.get(&topic.incarnation));
            offsets.merge(known.cloned().unwrap_or_default());
        }
        offsets
    }

    /// Every topic and pattern that has a position.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.known.keys().map(String::as_str)
    }

    /// Those of the topics of this name that the job has had a position in.
    pub fn incarnations(&self, name: &str) -> impl Iterator<Item = u128> {
        self.known.get(name).into_iter().flat_map(|known| known.keys().copied())
    }

    /// The watermark with which a pattern's new topics start.
    pub fn floor_ms(&self, pattern: &str) -> i64 {
        let floor = self.known.get(pattern).and_then(|it| it.get(&0));
        floor.and_then(|it| stored_watermark(it, &floor_at(pattern))).unwrap_or(i64::MIN)
    }

    /// A topic that the job has read records of by a pattern of its manifest, and that is not among these.
    /// Those that it was done with before `since_ms` do not count.
    pub fn lost(&self, manifest: &Manifest, present: &[JobTopic], since_ms: i64) -> Option<&str> {
        let is_lost = |(name, known): &(&String, &BTreeMap<u128, Offsets>)| {
            let now = present.iter().find(|it| it.name() == *name).map(|it| it.incarnation);
            let mut others = known.iter().filter(|(incarnation, _)| Some(**incarnation) != now);
            manifest.pattern_of(name).is_some()
                && others.any(|(&incarnation, offsets)| {
                    self.written_ms[&(name.to_string(), incarnation)] >= since_ms
                        && offsets.iter().any(|(_, offset)| offset > 0)
                })
        };
        self.known.iter().find(is_lost).map(|(name, _)| &**name)
    }

    /// The records that give a job these positions and [floors](floor_at), if it reads by a pattern.
    pub async fn first_records(
        (client, job): (&Client, &str),
        manifest: &mut Manifest,
        inputs: &[JobTopic],
        offsets: &Offsets,
    ) -> Result<Writes, Error> {
        manifest.notes.get_or_insert_default().first_read.retain(|name, _| !is_pattern(name));
        if !has_places(manifest) {
            return Ok(Writes::new());
        }
        let topic = places_topic(job).ensure(client).await?;
        let incarnation =
            |name: &str| Some(inputs.iter().find(|it| it.name() == name)?.incarnation);
        manifest.learn_places(&topic);
        encode(&topic, client.now_ms(), offsets, incarnation)
    }
}

impl Deployment {
    /// The records for those of these offsets that are in inputs, or are [floors](floor_at).
    pub fn encode_places(&self, offsets: &Offsets) -> Result<Writes, Error> {
        let Some(topic) = &self.places else { return Ok(Writes::new()) };
        encode(topic, self.client.now_ms(), offsets, |name| {
            let named = self.named_inputs().find(|it| it.name() == name).map(|it| it.incarnation);
            named.or_else(|| Some(self.matched(name)?.topic.incarnation))
        })
    }
}

fn encode(
    topic: &JobTopic,
    now_ms: i64,
    offsets: &Offsets,
    incarnation_of: impl Fn(&str) -> Option<u128>,
) -> Result<Writes, Error> {
    let mut buffer = topic.new_buffer();
    for (at, offset) in offsets.iter() {
        let incarnation = if is_pattern(at.topic()) { Some(0) } else { incarnation_of(at.topic()) };
        let Some(incarnation) = incarnation else { continue };
        let position = Position {
            topic: at.topic().into(),
            incarnation,
            partition: at.partition(),
            offset,
            metadata: offsets.metadata(at).unwrap_or_default().into(),
        };
        let (key, value) = (format!("{at} {incarnation:x}"), encode_versioned(VERSION, &position));
        buffer.push(now_ms, Some(key.as_bytes()), Some(&value), &[])?;
    }
    Ok(Vec::from_iter((!buffer.is_empty()).then(|| (topic.partitions[0].clone(), buffer))))
}

/// The notes have no field of their own for the topic. A pattern has no incarnation, so its entry among
/// those of the inputs has that of the topic.
impl Manifest {
    pub fn places_incarnation(&self) -> Option<u128> {
        let mut first_read = self.notes.iter().flat_map(|notes| &notes.first_read);
        first_read.find(|(name, _)| is_pattern(name)).map(|(_, incarnation)| *incarnation)
    }

    pub fn learn_places(&mut self, topic: &JobTopic) {
        for input in self.inputs.iter().filter(|input| is_pattern(&input.topic)) {
            let notes = self.notes.get_or_insert_default();
            notes.first_read.insert(input.topic.clone(), topic.incarnation);
        }
    }

    /// The pattern among its inputs that a topic's name matches, unless it reads that topic by name.
    pub fn pattern_of(&self, topic: &str) -> Option<&str> {
        let mut inputs = self.inputs.iter().map(|input| &*input.topic);
        if inputs.clone().any(|input| input == topic) {
            return None;
        }
        inputs.find(|it| is_pattern(it) && glob::Pattern::new(it).is_ok_and(|it| it.matches(topic)))
    }
}
