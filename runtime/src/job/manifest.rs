//! What a job's stored state depends on, kept so that a change cannot orphan or misread it.

use std::collections::BTreeSet;

use semel_client::{Client, Offsets, ProducerConfig};
use semel_operators::engine::{InputUse, Placement};
use serde::{Deserialize, Serialize};

use super::notes::{Input, Notes, StoreNotes};
use crate::Error;
use crate::topics::{
    JobTopic, Keep, OwnTopic, Writes, decode_versioned, encode_versioned, read_to_end,
};

const VERSION: u8 = 1;
/// Says that one instance reads all of an input, since only that can put its records in one order.
pub(crate) const ONE_READER: u32 = u32::MAX;
const KEY: &[u8] = b"manifest";
const NOTES_KEY: &[u8] = b"notes";
/// Not 1, so that a release which takes the job's position from its group refuses the job.
const NOTES_VERSION: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Not fixed until the job has run.
    pub shards: Option<u32>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<String>,
    /// In the order of the plan that wrote it; stores are matched by name.
    pub stores: Vec<Store>,
    /// The topics that it has if it runs as a cluster.
    pub cluster_topics: Vec<String>,
    /// Topics that it no longer has, and that may not be deleted yet.
    pub dropped: Vec<String>,
    /// Whether a reset or an import has begun and not ended, so that state and offsets may disagree.
    pub resetting: bool,
    /// A record of its own.
    #[serde(skip)]
    pub notes: Option<Notes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Store {
    pub name: String,
    pub kind: String,
    pub key_shape: String,
    pub placement: Placement,
    pub version: u8,
    /// Its topic, which keeps its name when the store is renamed.
    pub changelog: String,
    pub incarnation: u128,
    /// The changelogs of the tables that it has seen every change of.
    pub follows: Vec<String>,
    /// The topics whose watermarks fire its timers, and their incarnations.
    pub clocks: Vec<(String, u128)>,
}

pub(crate) fn topic(job: &str) -> OwnTopic {
    OwnTopic { name: format!("{job}-manifest"), partitions: 1, keep: Keep::Latest }
}

impl Input {
    /// Starts it at these offsets, as far as they have its partitions without a gap.
    pub fn start_at(&mut self, topic: &JobTopic, offsets: &Offsets) {
        let place = |at| Some((offsets.get(at)?, offsets.metadata(at)?.to_owned()));
        let places = topic.partitions.iter().map_while(place).collect();
        self.first_offsets = Some((topic.incarnation, places));
    }
}

impl Manifest {
    /// Whether the job's position is that of its group, as in format 1.
    pub fn follows_group(&self) -> bool {
        self.notes.is_none()
    }

    pub fn use_of(&self, topic: &str) -> Option<InputUse> {
        self.notes.as_ref()?.uses.iter().find(|(name, _)| name == topic).map(|&(_, it)| it)
    }

    /// Whether a reset or an import has set its offsets in an input. Format 1 does not say which.
    pub fn was_placed_in(&self, topic: &str) -> bool {
        self.inputs.iter().any(|input| input.topic == topic && input.first_offsets.is_some())
    }

    pub fn notes_of(&self, store: &Store) -> Option<&StoreNotes> {
        self.notes.as_ref()?.stores.get(&store.changelog)
    }

    /// Whether tables must be rebuilt before the job runs.
    pub fn has_unfilled(&self) -> bool {
        self.notes.as_ref().is_some_and(Notes::has_unfilled)
    }

    /// Fills in what is known only once the topics exist.
    pub fn learn_topics(&mut self, inputs: &[JobTopic], changelogs: &[JobTopic]) {
        for (input, topic) in
            self.inputs.iter_mut().zip(inputs).filter(|(it, _)| it.first_partitions == 0)
        {
            input.first_partitions = topic.partitions.len() as u32;
        }
        for (store, changelog) in self.stores.iter_mut().zip(changelogs) {
            store.incarnation = changelog.incarnation;
            for (name, incarnation) in &mut store.clocks {
                *incarnation =
                    inputs.iter().find(|it| it.name() == name).map_or(0, |it| it.incarnation);
            }
        }
    }

    /// Where a reset or an import has told the job to start, in those of these topics that are still the same.
    pub fn first_offsets(&self, topics: &[JobTopic]) -> Offsets {
        let mut offsets = Offsets::new();
        for topic in topics {
            let input = self.inputs.iter().find(|input| input.topic == topic.name());
            if let Some((incarnation, places)) = input.and_then(|it| it.first_offsets.as_ref())
                && *incarnation == topic.incarnation
            {
                for (partition, (offset, metadata)) in topic.partitions.iter().zip(places) {
                    offsets.insert_with_metadata(partition.clone(), *offset, metadata);
                }
            }
        }
        offsets
    }

    /// Whether jobs with these two manifests can run side by side, or one after the other in any order.
    pub fn same_state_as(&self, other: &Self) -> bool {
        let topics = |manifest: &Self| {
            manifest
                .inputs
                .iter()
                .map(|it| (it.topic.clone(), it.first_partitions))
                .collect::<BTreeSet<_>>()
        };
        let rebuilds =
            |it: &Self| (it.notes.as_ref().map_or(0, |it| it.rebuilds), it.has_unfilled());
        self.stores.len() == other.stores.len()
            && rebuilds(self) == rebuilds(other)
            && self.stores.iter().all(|store| other.stores.contains(store))
            && (self.shards, &self.cluster_topics, topics(self))
                == (other.shards, &other.cluster_topics, topics(other))
    }

    pub async fn read(client: &Client, job: &str) -> Result<Option<Self>, Error> {
        let Some(topic) = JobTopic::find(client, &topic(job).name).await? else { return Ok(None) };
        let (mut latest, mut notes) = (None, None);
        read_to_end(client, &topic, |record| {
            match record.key {
                Some(NOTES_KEY) => notes = Some(decode_versioned(NOTES_VERSION, &topic, record)?),
                _ => latest = Some(decode_versioned(VERSION, &topic, record)?),
            }
            Ok(())
        })
        .await?;
        Ok(latest.map(|manifest| Self { notes, ..manifest }))
    }

    pub fn records(&mut self, topic: &JobTopic, now_ms: i64) -> Result<Writes, Error> {
        let mut buffer = topic.new_buffer();
        buffer.push(now_ms, Some(KEY), Some(&encode_versioned(VERSION, self)), &[])?;
        let notes = encode_versioned(NOTES_VERSION, self.notes.get_or_insert_default());
        buffer.push(now_ms, Some(NOTES_KEY), Some(&notes), &[])?;
        Ok(vec![(topic.partitions[0].clone(), buffer)])
    }

    /// Stores the manifest, and then deletes what it has dropped. A crash between the two leaves the
    /// names stored, for the next write.
    pub async fn write(&mut self, client: &Client, job: &str) -> Result<(), Error> {
        let topic = topic(job).ensure(client).await?;
        let producer = client.producer(ProducerConfig::new().idempotent(true)).await?;
        loop {
            producer.write_all(self.records(&topic, client.now_ms())?).await?;
            if self.dropped.is_empty() {
                return Ok(());
            }
            for changelog in &self.dropped {
                JobTopic::delete(client, changelog).await?;
            }
            self.dropped.clear();
        }
    }
}
