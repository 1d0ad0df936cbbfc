//! A topic of positions, and the one producer that may add to it.
//!
//! A job keeps the positions of its sources in its own. Those of files are kept beside the topic that
//! they were loaded into, where every job finds them.

use std::collections::BTreeMap;
use std::time::Duration;

use semel_client::{Client, ErrorKind as ClientErrorKind, Producer, ProducerConfig};
use serde::{Deserialize, Serialize};

use crate::job::topics::{
    JobTopic, OwnTopic, Writes, decode_versioned, encode_versioned, read_to_end, true_ends,
};
use crate::{Error, ErrorKind};

const VERSION: u8 = 1;
/// The timeouts that long transactions ask a cluster for in turn, since it does not say what it allows.
const LONG_TIMEOUT_MINUTES: [u64; 6] = [24 * 60, 4 * 60, 60, 15, 5, 1];
/// How the name of any other source starts.
pub(super) const SOURCE_PREFIX: &str = "source:";
/// How the name of a file starts, as a source.
pub(crate) const FILE_PREFIX: &[u8] = b"file:";
/// Comes before the name of a file whose position was imported without its records.
pub(super) const IMPORTED_PREFIX: &[u8] = b"imported:";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredPosition {
    /// The incarnation of the topic. A topic that was created again holds nothing of the source.
    pub topic: u128,
    /// JSON, so that a position's type can gain fields.
    pub position: Vec<u8>,
}

/// By the topic's name, a colon, which that name cannot hold, and the source's name.
pub(super) type ByName = BTreeMap<Vec<u8>, StoredPosition>;

pub(super) struct Ledger {
    pub producer: Producer,
    topic: JobTopic,
    /// Set if its transactions may take as long as the broker allows.
    pub long_timeout: Option<Duration>,
    /// Whether no source has used it since it fenced its predecessor.
    pub is_new: bool,
    pub stored: ByName,
    /// In a ledger of files, the positions that hold for this job alone.
    pub imported: ByName,
}

impl Ledger {
    /// Its transactional id is the name of its topic.
    async fn open(
        client: &Client,
        topic: OwnTopic,
        long_timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let config = ProducerConfig::new().transactional_id(&topic.name);
        let config =
            long_timeout.into_iter().fold(config, ProducerConfig::long_transaction_timeout);
        let (topic, producer) = (topic.ensure(client).await?, client.producer(config).await?);
        // Fencing comes first: after it, no earlier load can change the positions.
        producer.init_transactions().await?;
        let stored = read(client, topic.name()).await?;
        Ok(Self { stored, imported: ByName::new(), producer, topic, long_timeout, is_new: true })
    }

    pub async fn of_job(client: &Client, job: &str) -> Result<Self, Error> {
        Self::open(client, OwnTopic::sources(job), None).await
    }

    /// As [`of_job`](Self::of_job), with the longest transactions that the broker allows.
    pub async fn for_long_transactions(client: &Client, job: &str) -> Result<Self, Error> {
        let open = |timeout| Self::open(client, OwnTopic::sources(job), Some(timeout));
        if !client.is_remote() {
            return open(Duration::MAX).await;
        }
        let [longer @ .., shortest] = LONG_TIMEOUT_MINUTES.map(Duration::from_mins);
        for timeout in longer {
            match open(timeout).await {
                Err(error) if has_kind(&error, ClientErrorKind::Config) => {}
                opened => return opened,
            }
        }
        open(shortest).await
    }

    pub async fn of_files(client: &Client, job: &str, topic: &JobTopic) -> Result<Self, Error> {
        let own = OwnTopic::loaded_files(topic.name());
        let name = own.name.clone();
        let mut ledger =
            Self::open(client, own, None).await.map_err(|error| match is_denied(&error) {
                true => Error::new(
                    ErrorKind::Broker,
                    format!(
                        "loading files needs the topic and the transactional id {name}, which the \
                     script from --print-setup provides: {error}"
                    ),
                ),
                false => error,
            })?;
        let kept_by_jobs = kept_by_jobs(client, job, topic, &ledger.stored).await?;
        ledger.add_missing(client, kept_by_jobs).await?;
        ledger.imported = read(client, &OwnTopic::sources(job).name).await?;
        Ok(ledger)
    }

    /// Commits records together with positions. After an error the ledger must be opened again.
    pub async fn commit(
        &mut self,
        client: &Client,
        mut writes: Writes,
        positions: impl IntoIterator<Item = (Vec<u8>, StoredPosition)>,
    ) -> Result<(), Error> {
        writes.extend(self.note(client, positions)?);
        self.producer.transact(writes, None).await?;
        Ok(())
    }

    /// Takes positions as stored, and gives the records that must be committed for that to be true.
    pub fn note(
        &mut self,
        client: &Client,
        positions: impl IntoIterator<Item = (Vec<u8>, StoredPosition)>,
    ) -> Result<Writes, Error> {
        let mut buffer = self.topic.new_buffer();
        for (key, position) in positions {
            buffer.push(
                client.now_ms(),
                Some(&key),
                Some(&encode_versioned(VERSION, &position)),
                &[],
            )?;
            self.stored.insert(key, position);
        }
        Ok(Vec::from_iter((!buffer.is_empty()).then(|| (self.topic.partitions[0].clone(), buffer))))
    }

    /// Whether it must be opened again, although its last commit went well.
    pub fn is_spent(&self) -> bool {
        self.producer.is_spent()
    }

    /// A position that it has for the same topic stays, since that tells what the topic holds.
    async fn add_missing(&mut self, client: &Client, mut positions: ByName) -> Result<(), Error> {
        positions
            .retain(|key, new| self.stored.get(key).is_none_or(|kept| kept.topic != new.topic));
        match positions.is_empty() {
            true => Ok(()),
            false => self.commit(client, Writes::new(), positions).await,
        }
    }
}

impl StoredPosition {
    /// Those of a job's sources, and of the files in its inputs.
    pub async fn export(client: &Client, job: &str, inputs: &[JobTopic]) -> Result<ByName, Error> {
        let mut all = read(client, &OwnTopic::sources(job).name).await?;
        for topic in inputs {
            let shared = read(client, &OwnTopic::loaded_files(topic.name()).name).await;
            let mut shared = unless_denied(shared)?;
            shared.retain(|key, it| is_file_in(topic, key, it));
            all.extend(kept_by_jobs(client, job, topic, &shared).await?);
            all.extend(shared);
        }
        Ok(all)
    }

    /// Stores positions from an export, where there are none. Other jobs share those of files, unless the
    /// topic is empty: the files have then had their effect on this job alone.
    pub async fn import(
        client: &Client,
        job: &str,
        inputs: &[JobTopic],
        mut positions: ByName,
    ) -> Result<(), Error> {
        for topic in inputs {
            let files = positions.extract_if(.., |key, it| is_file_in(topic, key, it));
            let files = ByName::from_iter(files);
            if true_ends(client, &topic.partitions).await?.iter().all(|(_, end)| end == 0) {
                positions.extend(files.into_iter().map(|(key, position)| {
                    let (name, source) = key.split_at(topic.name().len() + 1);
                    ([name, IMPORTED_PREFIX, source].concat(), position)
                }));
            } else if !files.is_empty() {
                Ledger::of_files(client, job, topic).await?.add_missing(client, files).await?;
            }
        }
        match positions.is_empty() {
            true => Ok(()),
            false => Ledger::of_job(client, job).await?.add_missing(client, positions).await,
        }
    }
}

/// The topics that a job's sources have stored a position for, files aside. It fences nobody.
pub(crate) async fn fed_topics(client: &Client, job_id: &str) -> Result<Vec<String>, Error> {
    let stored = unless_denied(read(client, &OwnTopic::sources(job_id).name).await)?;
    Ok(topics_of(stored.keys()))
}

/// The topics that these positions of sources are for.
pub(super) fn topics_of<'a>(keys: impl Iterator<Item = &'a Vec<u8>>) -> Vec<String> {
    let topics = keys.filter_map(|key| {
        let (topic, name) = str::from_utf8(key).ok()?.split_once(':')?;
        (!topic.is_empty() && name.starts_with(SOURCE_PREFIX)).then(|| topic.to_owned())
    });
    let mut topics = Vec::from_iter(topics);
    topics.dedup();
    topics
}

async fn read(client: &Client, name: &str) -> Result<ByName, Error> {
    let mut stored = ByName::new();
    let Some(topic) = JobTopic::find(client, name).await? else { return Ok(stored) };
    read_to_end(client, &topic, |record| {
        let position = decode_versioned(VERSION, &topic, record)?;
        stored.insert(record.key.unwrap_or_default().to_vec(), position);
        Ok(())
    })
    .await?;
    Ok(stored)
}

fn is_file_in(topic: &JobTopic, key: &[u8], position: &StoredPosition) -> bool {
    let source = key.strip_prefix(topic.name().as_bytes()).and_then(|it| it.strip_prefix(b":"));
    position.topic == topic.incarnation && source.is_some_and(|it| it.starts_with(FILE_PREFIX))
}

/// The furthest position of each file that format 1 kept for each job. Other jobs are searched only until
/// the topic has positions of its own.
async fn kept_by_jobs(
    client: &Client,
    job: &str,
    topic: &JobTopic,
    shared: &ByName,
) -> Result<ByName, Error> {
    let mut found = Vec::from_iter(read(client, &OwnTopic::sources(job).name).await?);
    if !shared.iter().any(|(key, it)| is_file_in(topic, key, it)) {
        let topics = unless_denied(client.admin().list_topics().await.map_err(Error::from))?;
        let jobs = topics.iter().filter_map(|it| it.name.strip_suffix("-manifest"));
        for other in jobs.filter(|other| *other != job) {
            match read(client, &OwnTopic::sources(other).name).await {
                // Those names need not be a job's.
                Err(error) if error.kind() == ErrorKind::Incompatible => {}
                positions => found.extend(unless_denied(positions)?),
            }
        }
    }
    found.retain(|(key, it)| is_file_in(topic, key, it));
    found.sort_by_cached_key(|(_, it)| {
        serde_json::from_slice::<serde_json::Value>(&it.position).ok()?["records"].as_u64()
    });
    let mut furthest = ByName::new();
    furthest.extend(found);
    Ok(furthest)
}

fn is_denied(error: &Error) -> bool {
    has_kind(error, ClientErrorKind::Denied)
}

fn has_kind(error: &Error, kind: ClientErrorKind) -> bool {
    error.client_error().is_some_and(|error| error.kind() == kind)
}

fn unless_denied<T: Default>(found: Result<T, Error>) -> Result<T, Error> {
    found.or_else(|error| if is_denied(&error) { Ok(T::default()) } else { Err(error) })
}
