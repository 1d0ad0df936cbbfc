//! How far a job's dead letters have been dealt with. The `semel` command writes this, in the transaction
//! that sends them back. It is a record, because Kafka lets a group's offsets expire.

use semel_client::{Client, Producer, RecordBuffer, RecordRef, TopicPartition};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::job::topics::{
    JobTopic, Keep, OwnTopic, committed_from_start, read_batch_at, read_last,
    transactional_producer,
};
use crate::{Error, ErrorKind};

/// The last record of a job's [topic](Self::topic) for this, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resent {
    /// The offset of the last dead letter that was sent back or dismissed.
    pub through: i64,
    /// Tells that dead letter from one at the same offset of a topic that was made anew.
    fingerprint: String,
}

impl Resent {
    /// The topic that holds it.
    pub fn topic(job: &str) -> String {
        format!("{job}-dead-letters-resent")
    }

    /// Says that this dead letter and all before it have been dealt with.
    pub fn through(letter: &RecordRef<'_>) -> Self {
        let mut hash = Xxh3::new();
        hash.update(&letter.timestamp.to_be_bytes());
        let headers = letter.headers().flatten().flat_map(|(name, it)| [Some(name.as_bytes()), it]);
        for field in [letter.key, letter.value].into_iter().chain(headers) {
            hash.update(&field.map_or(-1, |bytes| bytes.len() as i64).to_be_bytes());
            hash.update(field.unwrap_or_default());
        }
        Self { through: letter.offset, fingerprint: format!("{:032x}", hash.digest128()) }
    }

    /// Reads a record's value.
    pub fn decode(job: &str, value: Option<&[u8]>) -> Result<Self, Error> {
        let decoded = serde_json::from_slice::<Self>(value.unwrap_or_default()).ok();
        decoded.filter(|it| (0..i64::MAX).contains(&it.through)).ok_or_else(|| {
            let message = format!(
                "the last record of {} is not from `semel dead-letters`, so it is not known which \
                 dead letters have been sent back",
                Self::topic(job)
            );
            Error::new(ErrorKind::Incompatible, message)
        })
    }

    /// A producer that has fenced whoever else is dealing with the job's dead letters.
    pub(crate) async fn producer(client: &Client, job: &str) -> Result<Producer, Error> {
        transactional_producer(client, job, "dead-letters-resent").await
    }

    /// What stores this.
    pub(crate) async fn record(
        &self,
        client: &Client,
        job: &str,
    ) -> Result<(TopicPartition, RecordBuffer), Error> {
        let topic = OwnTopic { name: Self::topic(job), partitions: 1, keep: Keep::Latest };
        let topic = topic.ensure(client).await?;
        let (mut buffer, value) = (topic.new_buffer(), serde_json::to_vec(self));
        let value = value.expect("a number and a text are JSON");
        buffer.push(client.now_ms(), Some(b"position"), Some(&value), &[])?;
        Ok((topic.partitions[0].clone(), buffer))
    }

    /// The offset from which dead letters wait, if their topic starts at `start` and has `found` at the
    /// offset that this names.
    pub fn first_waiting(&self, start: i64, found: Option<&Self>) -> i64 {
        if found == Some(self) { self.through + 1 } else { start }
    }
}

/// The offset from which a job's dead letters have been neither sent back nor dismissed.
pub(crate) async fn first_waiting(client: &Client, job: &str) -> Result<i64, Error> {
    let Some(topic) = JobTopic::find(client, &Resent::topic(job)).await? else { return Ok(0) };
    let last = read_last(client, &topic.partitions[0], |record| Resent::decode(job, record.value));
    let Some(resent) = last.await? else { return Ok(0) };
    let letters = JobTopic::find(client, &OwnTopic::dead_letters(job).name).await?;
    let Some(at) = letters.map(|topic| topic.partitions[0].clone()) else { return Ok(0) };
    let (consumer, only) =
        (client.consumer(committed_from_start()).await?, std::slice::from_ref(&at));
    let [start, end] = [consumer.start_offsets(only).await?, consumer.end_offsets(only).await?]
        .map(|offsets| offsets.get(&at).unwrap_or(0));
    let mut found = None;
    if (start..end).contains(&resent.through)
        && let Some(batch) = read_batch_at(client, &at, resent.through).await?
    {
        let first = batch.records_from(batch.start()).next().transpose()?;
        found = first.as_ref().map(Resent::through);
    }
    Ok(resent.first_waiting(start, found.as_ref()))
}
