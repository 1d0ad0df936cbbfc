//! What a job's stored state depends on, kept so that a change cannot orphan or misread it.

use std::collections::{BTreeMap, BTreeSet};

use semel_client::{Client, Offsets, ProducerConfig};
use semel_operators::engine::{InputUse, Placement};
use serde::{Deserialize, Serialize};

use super::notes::{Input, Notes, StoreNotes};
use super::succession::{Stage, Succession};
use crate::Error;
use crate::job::topics::{
    JobTopic, Keep, OwnTopic, Writes, decode_versioned, encode_versioned, read_to_end,
};

const VERSION: u8 = 1;
/// Says that one instance reads all of an input, since only that can put its records in one order.
pub(crate) const ONE_READER: u32 = u32::MAX;
const KEY: &[u8] = b"manifest";
const NOTES_KEY: &[u8] = b"notes";
const SUCCESSION_KEY: &[u8] = b"succession";
pub(super) const HANDOVER_KEY: &[u8] = b"handover";
/// Several times the interval at which instances look, with room for clocks that differ.
pub(super) const REQUEST_LAPSES_MS: u64 = 20_000;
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
    /// Another, which most jobs do not have.
    #[serde(skip)]
    pub succession: Option<Succession>,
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

/// A new version's latest request for a [handover](super::handover).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    /// The [digest](Manifest::version_digest) of the version that asks.
    digest: u64,
    pub offset: i64,
    pub timestamp_ms: i64,
}

impl Request {
    /// Whether a version of the job must make way.
    pub fn concerns(&self, version: &Manifest, now_ms: i64) -> bool {
        self.digest != version.version_digest()
            && now_ms.abs_diff(self.timestamp_ms) < REQUEST_LAPSES_MS
    }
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

    pub fn succession(&self) -> Succession {
        self.succession.clone().unwrap_or_default()
    }

    /// Whether no rewind or change of shards is under way, or was cut short.
    pub fn is_settled(&self) -> bool {
        self.succession.as_ref().is_none_or(|it| it.stage == Stage::Settled)
    }

    /// Whether it has an input of this name, or a pattern that matches it.
    pub fn reads(&self, topic: &str) -> bool {
        self.inputs.iter().any(|input| input.topic == topic) || self.pattern_of(topic).is_some()
    }

    pub fn use_of(&self, topic: &str) -> Option<InputUse> {
        let topic = self.pattern_of(topic).unwrap_or(topic);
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
        for input in self.inputs.iter_mut().filter(|it| it.first_partitions == 0) {
            let topic = inputs.iter().find(|it| it.name() == input.topic);
            input.first_partitions = topic.map_or(0, |it| it.partitions.len() as u32);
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
        fn state(it: &Manifest) -> impl PartialEq {
            let stores = BTreeMap::from_iter(it.stores.iter().map(|store| (&store.name, store)));
            let inputs =
                BTreeMap::from_iter(it.inputs.iter().map(|it| (&it.topic, it.first_partitions)));
            let rebuilds =
                (it.notes.as_ref().map_or(0, |it| it.rebuilds), it.has_unfilled(), it.reasons());
            (it.shards, &it.cluster_topics, stores, inputs, rebuilds)
        }
        state(self) == state(other)
    }

    /// Tells versions of the job's code apart as far as the manifest can, whatever they find stored.
    pub fn version_digest(&self) -> u64 {
        let stores =
            BTreeSet::from_iter(self.stores.iter().map(|it| (&it.name, &it.kind, it.version)));
        let inputs = BTreeSet::from_iter(self.inputs.iter().map(|it| &it.topic));
        let version = (stores, inputs, &self.cluster_topics, self.reasons());
        xxhash_rust::xxh3::xxh3_64(&encode_versioned(VERSION, &version))
    }

    /// The rebuilds that the job declares, each by its changelog and its reason.
    fn reasons(&self) -> BTreeSet<(&String, &String)> {
        let stores = self.notes.iter().flat_map(|notes| &notes.stores);
        stores
            .flat_map(|(changelog, it)| it.rebuilt_for.iter().map(move |it| (changelog, it)))
            .collect()
    }

    /// Whether this version only adds to a running one, which therefore cannot replace it in turn.
    pub fn succeeds(&self, running: &Self) -> bool {
        let has_input = |topic: &str| self.inputs.iter().any(|it| it.topic == topic);
        let has_store = |changelog: &str| self.stores.iter().any(|it| it.changelog == changelog);
        let adds = self.inputs.len() > running.inputs.len()
            || self.stores.iter().any(|store| !running.stores.contains(store))
            || self.has_unfilled();
        // Instances of format 1 hear no request.
        adds && !running.follows_group()
            && running.reasons().is_subset(&self.reasons())
            && running.inputs.iter().all(|it| has_input(&it.topic))
            && running.stores.iter().all(|it| has_store(&it.changelog))
    }

    pub async fn read(client: &Client, job: &str) -> Result<Option<Self>, Error> {
        Ok(Self::read_with_request(client, job).await?.0)
    }

    pub async fn read_with_request(
        client: &Client,
        job: &str,
    ) -> Result<(Option<Self>, Option<Request>), Error> {
        let Some(topic) = JobTopic::find(client, &topic(job).name).await? else {
            return Ok((None, None));
        };
        let (mut latest, mut notes, mut succession, mut request) = (None, None, None, None);
        read_to_end(client, &topic, |record| {
            match record.key {
                Some(NOTES_KEY) => notes = Some(decode_versioned(NOTES_VERSION, &topic, record)?),
                Some(SUCCESSION_KEY) => {
                    succession = Some(decode_versioned(VERSION, &topic, record)?)
                }
                Some(HANDOVER_KEY) => {
                    let digest =
                        record.value.and_then(|it| it.try_into().ok()).map(u64::from_be_bytes);
                    request = digest.map(|digest| Request {
                        digest,
                        offset: record.offset,
                        timestamp_ms: record.timestamp,
                    });
                }
                _ => latest = Some(decode_versioned(VERSION, &topic, record)?),
            }
            Ok(())
        })
        .await?;
        Ok((latest.map(|manifest| Self { notes, succession, ..manifest }), request))
    }

    pub fn records(&mut self, topic: &JobTopic, now_ms: i64) -> Result<Writes, Error> {
        let mut buffer = topic.new_buffer();
        buffer.push(now_ms, Some(KEY), Some(&encode_versioned(VERSION, self)), &[])?;
        let notes = encode_versioned(NOTES_VERSION, self.notes.get_or_insert_default());
        buffer.push(now_ms, Some(NOTES_KEY), Some(&notes), &[])?;
        if let Some(succession) = &self.succession {
            buffer.push(
                now_ms,
                Some(SUCCESSION_KEY),
                Some(&encode_versioned(VERSION, succession)),
                &[],
            )?;
        }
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
