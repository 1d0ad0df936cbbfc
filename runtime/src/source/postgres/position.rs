//! What the source stores on the broker, and which tables that leaves to be copied.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::catalog::Shape;
use super::fault::Fault;
use super::{Lsn, Table};
use crate::Error;
use crate::job::topics::JobTopic;
use crate::source::feed::Feed;
use crate::source::ledger::{ByName, SOURCE_PREFIX, StoredPosition};
use crate::source::positions::{decode_position, encode_position};

/// How to go on when a job's state has rows that its topic lacks.
pub(super) const REFILL: &str =
    "Run the job once with --drop-slot, and reset it with `semel job reset`, to fill both anew";

/// The position of the whole source. Each commit stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Head {
    pub system: String,
    pub database: u32,
    pub timeline: u32,
    pub lsn: Lsn,
    /// Stands for the set of tables. A topic with another epoch was left out for a while.
    pub epoch: u64,
}

/// What a topic holds. It is stored only when it changes.
#[derive(Serialize, Deserialize)]
struct Followed {
    slot: String,
    epoch: u64,
    /// An import changes the incarnation that the position is stored with, and not this one.
    topic: u128,
    /// Whether the topic began in the middle, so that it lacks rows.
    is_partial: bool,
    print: Print,
}

/// All of a table whose change can change its rows without a word in the log.
#[derive(Serialize, Deserialize)]
pub(super) struct Print {
    is_changes: bool,
    table: u32,
    membership: Option<String>,
    key: Vec<String>,
    /// Each with its name, number, type and type modifier.
    columns: Vec<(String, i16, u32, i32)>,
    versions: Vec<String>,
    /// Each with its id, since when it is a partition, and its file.
    leaves: Vec<(u32, String, u32)>,
}

impl Print {
    pub fn of(table: &Table, shape: &Shape) -> Self {
        let columns = || shape.columns.iter();
        Self {
            is_changes: table.is_changes,
            table: shape.oid,
            membership: shape.membership.as_ref().map(|it| it.id.clone()),
            key: shape.key.clone(),
            columns: columns()
                .map(|it| (it.name.clone(), it.number, it.type_id, it.modifier))
                .collect(),
            versions: columns().map(|it| it.version.clone()).collect(),
            leaves: shape.leaves.iter().map(|it| (it.oid, it.since.clone(), it.file)).collect(),
        }
    }

    /// Why the stream alone cannot bring a topic from this print to the table as it is, if it cannot.
    pub fn breach(&self, table: &Table, shape: &Shape) -> Option<&'static str> {
        let now = Self::of(table, shape);
        let is_kept =
            |old: &(u32, String, u32)| now.leaves.iter().any(|it| (it.0, &it.1) == (old.0, &old.1));
        let is_known = |oid| self.leaves.iter().any(|old| old.0 == oid);
        let is_rewritten = self.leaves.iter().any(|old| !now.leaves.contains(old));
        Some(if (self.table, self.is_changes) != (now.table, now.is_changes) {
            "it is not the table that was copied"
        } else if self.membership != now.membership {
            "it has not been in the publication all the time"
        } else if (&self.key, &self.columns) != (&now.key, &now.columns) {
            "its key, or the columns that the job reads, have changed"
        } else if !self.leaves.iter().all(is_kept)
            || shape.leaves.iter().any(|it| !it.is_born && !is_known(it.oid))
        {
            "a partition was attached, detached or dropped"
        } else if is_rewritten && self.versions != now.versions {
            "a column was rewritten"
        } else {
            return None;
        })
    }
}

/// How a session starts with a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Start {
    Follow,
    Copy,
    /// The job was imported, and its state has rows that the topic lacks. So besides the copy, the rows that
    /// were deleted since the position need their tombstones.
    Adopt,
}

pub(super) struct Plan {
    pub starts: Vec<Start>,
    pub partial: Vec<bool>,
    pub epoch: u64,
    /// What must be stored with the next commit.
    pub news: ByName,
}

/// The source's keys in the job's ledger. That of the head names no topic.
pub(super) struct Keys<'a> {
    pub slot: &'a str,
    pub topics: &'a [JobTopic],
}

impl Keys<'_> {
    pub fn all(&self) -> Vec<Vec<u8>> {
        self.topics.iter().map(key_of).chain([self.head_key()]).collect()
    }

    fn head_key(&self) -> Vec<u8> {
        format!(":{SOURCE_PREFIX}postgres:{}", self.slot).into_bytes()
    }

    pub fn head(&self, feed: &Feed<'_>) -> Result<Option<Head>, Fault> {
        decode(feed.stored(&self.head_key()))
    }

    pub fn store(&self, head: &Head) -> Result<(Vec<u8>, StoredPosition), Error> {
        Ok((self.head_key(), StoredPosition { topic: 0, position: encode_position(head)? }))
    }

    /// Positions that say that there are none.
    pub fn forgotten(&self) -> ByName {
        let nothing = StoredPosition { topic: 0, position: b"null".into() };
        self.all().into_iter().map(|key| (key, nothing.clone())).collect()
    }

    /// Fails if a topic has been filled through another slot, which a changed URL can bring about.
    pub fn check_slot(&self, feed: &Feed<'_>) -> Result<(), Fault> {
        for topic in self.topics {
            if let Some(Followed { slot, .. }) =
                followed(feed, topic)?.filter(|it| it.slot != self.slot)
            {
                return Err(Fault::fatal(format!(
                    "topic {} is filled through slot {slot}, and the source now has slot {}, so it may be \
                     another database. Check the URL. To change over, run the job once with \
                     --drop-slot, with the earlier URL and slot if they still work",
                    topic.name(),
                    self.slot
                )));
            }
        }
        Ok(())
    }

    /// `stale` has the reasons for a copy that the last session found.
    pub fn plan(
        &self,
        feed: &Feed<'_>,
        (tables, shapes): (&[Table], &[Shape]),
        stale: &[Option<String>],
    ) -> Result<Plan, Fault> {
        let (head, mut starts, mut records) = (self.head(feed)?, Vec::new(), Vec::new());
        for (((table, shape), topic), stale) in
            tables.iter().zip(shapes).zip(self.topics).zip(stale)
        {
            let old = followed(feed, topic)?;
            let reason = match (&old, &head) {
                (Some(old), Some(head)) if old.epoch == head.epoch => {
                    old.print.breach(table, shape).or(stale.as_deref())
                }
                (Some(_), Some(_)) => Some("the job has run without it"),
                _ => Some("it is new to the job"),
            };
            let is_imported = old.as_ref().is_some_and(|old| old.topic != topic.incarnation);
            starts.push(match reason {
                Some(reason) if is_imported => {
                    return Err(Fault::fatal(format!(
                        "cannot follow table {} after the job's import: {reason}. {REFILL}",
                        shape.name
                    )));
                }
                Some(reason) if old.is_some() => {
                    tracing::warn!("copying table {} again: {reason}", shape.name);
                    Start::Copy
                }
                Some(_) => Start::Copy,
                None if is_imported && !table.is_changes => Start::Adopt,
                None => Start::Follow,
            });
            records.push(Followed {
                slot: self.slot.into(),
                epoch: 0,
                topic: topic.incarnation,
                is_partial: (is_imported && table.is_changes)
                    || old.is_some_and(|it| it.is_partial),
                print: Print::of(table, shape),
            });
        }
        let names = std::collections::BTreeSet::from_iter(self.topics.iter().map(JobTopic::name));
        let epoch = xxhash_rust::xxh3::xxh3_64(Vec::from_iter(names).join(":").as_bytes());
        let partial = records.iter().map(|it| it.is_partial).collect();
        let mut news = ByName::new();
        for (topic, record) in self.topics.iter().zip(records) {
            let position = encode_position(&Followed { epoch, ..record })?;
            news.insert(key_of(topic), StoredPosition { topic: topic.incarnation, position });
        }
        news.retain(|key, new| feed.stored(key) != Some(new));
        Ok(Plan { starts, partial, epoch, news })
    }
}

fn key_of(topic: &JobTopic) -> Vec<u8> {
    format!("{}:{SOURCE_PREFIX}postgres", topic.name()).into_bytes()
}

fn followed(feed: &Feed<'_>, topic: &JobTopic) -> Result<Option<Followed>, Fault> {
    decode(feed.stored(&key_of(topic)).filter(|it| it.topic == topic.incarnation))
}

fn decode<T: DeserializeOwned>(stored: Option<&StoredPosition>) -> Result<Option<T>, Fault> {
    let decoded = stored.map_or(Ok(None), |it| decode_position(&it.position));
    decoded.map_err(|cause| Fault::fatal(format!("cannot run the PostgreSQL source: {cause}")))
}
