//! The list of a job's savepoints.

use std::collections::BTreeMap;

use semel_client::{Client, ErrorKind as ClientErrorKind, Hold, Offsets, RecordRef};
use semel_operators::engine::is_pattern;
use serde::{Deserialize, Serialize};

use super::Savepoint;
use crate::job::manifest::Manifest;
use crate::job::notes::Notes;
use crate::job::succession::Succession;
use crate::job::topics::{
    JobTopic, OwnTopic, Writes, decode_versioned, encode_versioned, read_to_end,
};
use crate::stored::file::InputTopic;
use crate::stored::job::input_topics;
use crate::{Error, ErrorKind};

const VERSION: u8 = 1;
/// With a value it asks the job's instances to pause, and without one it lets them go on.
pub(crate) const PAUSE_KEY: &[u8] = b"pause";
const LAST_ID_KEY: &[u8] = b"last";
/// Its id follows, as eight bytes.
const ENTRY_PREFIX: &[u8] = b"savepoint ";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub id: u64,
    /// Until it is whole, when it last grew.
    pub time_ms: i64,
    pub is_scheduled: bool,
    /// None of its pieces lies before this offset.
    pub first_offset: i64,
    pub pieces: u64,
    /// `None` while it is being taken or deleted, and if that was cut short.
    pub(in crate::stored) content: Option<Content>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::stored) struct Content {
    pub bytes: u64,
    pub checksum: u64,
    pub manifest: Manifest,
    pub notes: Notes,
    pub succession: Succession,
    pub inputs: Vec<InputTopic>,
    /// For each output and for the late records, the sum of its partitions' ends.
    pub written: BTreeMap<String, i64>,
    /// How many dead letters waited.
    pub letters: u64,
    /// Changes with every commit that moves the job's state or its place in its input.
    pub fingerprint: u64,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub entries: BTreeMap<u64, Entry>,
    pub last_id: u64,
}

impl Catalog {
    pub async fn read(client: &Client, job: &str) -> Result<Self, Error> {
        let mut catalog = Self::default();
        if let Some(topic) = JobTopic::find(client, &OwnTopic::savepoints(job).name).await? {
            read_to_end(client, &topic, |record| catalog.apply(&topic, record)).await?;
        }
        Ok(catalog)
    }

    pub fn apply(&mut self, topic: &JobTopic, record: &RecordRef<'_>) -> Result<(), Error> {
        let key = record.key.unwrap_or_default();
        let id = key.strip_prefix(ENTRY_PREFIX).and_then(|id| id.try_into().ok());
        match (id.map(u64::from_be_bytes), record.value) {
            (Some(id), Some(_)) => {
                _ = self.entries.insert(id, decode_versioned(VERSION, topic, record)?)
            }
            (Some(id), None) => _ = self.entries.remove(&id),
            (None, _) if key == LAST_ID_KEY => {
                self.last_id = decode_versioned(VERSION, topic, record)?
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// Those that are whole, oldest first.
    pub fn savepoints(&self) -> Vec<Savepoint> {
        self.entries.values().filter_map(Entry::savepoint).collect()
    }

    /// One that is being taken, as far as that shows.
    pub fn unfinished(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| entry.content.is_none())
    }

    pub(in crate::stored) fn find(&self, job: &str, id: u64) -> Result<(&Entry, &Content), Error> {
        let found = self.entries.get(&id).and_then(|it| Some((it, it.content.as_ref()?)));
        found.ok_or_else(|| {
            let message = format!(
                "job `{job}` has no savepoint {id}: `semel job savepoints {job}` lists them"
            );
            Error::new(ErrorKind::Invalid, message)
        })
    }

    /// Makes retention and compaction keep what a rewind would read again. A remote client cannot.
    pub async fn hold_inputs(
        &self,
        client: &Client,
        job: &str,
        added: &[JobTopic],
    ) -> Result<(), Error> {
        if client.is_remote() {
            return Ok(());
        }
        let (admin, group, mut least) =
            (client.admin(), format!("{job}:savepoints"), Offsets::new());
        let contents = self.entries.values().filter_map(|entry| entry.content.as_ref());
        for input in contents.flat_map(|it| &it.inputs).filter(|it| !is_pattern(&it.name)) {
            let topic = JobTopic::find(client, &input.name).await?;
            if topic.is_some_and(|topic| topic.incarnation == input.incarnation) {
                for (at, offset) in input.offsets().iter() {
                    least.insert(at.clone(), least.get(at).unwrap_or(offset).min(offset));
                }
            }
        }
        // A rewind reads an input that its savepoint lacks from the start.
        if let Some(manifest) =
            Manifest::read(client, job).await?.filter(|_| !self.entries.is_empty())
        {
            for topic in input_topics(client, job, &manifest).await?.iter().chain(added) {
                let lacks = |content: &Content| {
                    content.input(topic.name()).is_none_or(|it| it.incarnation != topic.incarnation)
                };
                if self.entries.values().filter_map(|entry| entry.content.as_ref()).any(lacks) {
                    topic.partitions.iter().for_each(|at| least.insert(at.clone(), 0));
                }
            }
        }
        if least.is_empty() {
            return match admin.delete_group(&group).await {
                Err(error) if error.kind() != ClientErrorKind::UnknownGroup => Err(error.into()),
                _ => Ok(()),
            };
        }
        let hold =
            Hold::topics(least.iter().filter(|it| it.0.partition() == 0).map(|it| it.0.topic()));
        if admin.group_offsets(&group).await? != least {
            admin.set_group_offsets(&group, least).await?;
        }
        Ok(admin.hold(&group, hold).await.map(drop)?)
    }
}

impl Content {
    pub fn input(&self, name: &str) -> Option<&InputTopic> {
        self.inputs.iter().find(|input| input.name == name)
    }
}

impl Entry {
    pub fn savepoint(&self) -> Option<Savepoint> {
        let Self { id, time_ms, is_scheduled, .. } = *self;
        Some(Savepoint { id, time_ms, is_scheduled, bytes: self.content.as_ref()?.bytes })
    }

    pub(super) fn record(&self, topic: &JobTopic, now_ms: i64) -> Result<Writes, Error> {
        record(topic, now_ms, &self.key(), Some(&encode_versioned(VERSION, self)))
    }

    pub(super) fn tombstone(&self, topic: &JobTopic, now_ms: i64) -> Result<Writes, Error> {
        record(topic, now_ms, &self.key(), None)
    }

    /// Says that its id has been used.
    pub(super) fn claim(&self, topic: &JobTopic, now_ms: i64) -> Result<Writes, Error> {
        record(topic, now_ms, LAST_ID_KEY, Some(&encode_versioned(VERSION, &self.id)))
    }

    fn key(&self) -> Vec<u8> {
        [ENTRY_PREFIX, &self.id.to_be_bytes()].concat()
    }
}

pub(super) fn record(
    topic: &JobTopic,
    now_ms: i64,
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<Writes, Error> {
    let mut buffer = topic.new_buffer();
    buffer.push(now_ms, Some(key), value, &[])?;
    Ok(vec![(topic.partitions[0].clone(), buffer)])
}
