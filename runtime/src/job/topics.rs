//! Finds or creates the topics that a job uses.

use semel_client::{Client, ErrorKind as ClientErrorKind, NewTopic, RecordBuffer, TopicPartition};
use semel_operators::engine::TopicSpec;

use crate::{Error, ErrorKind};

const DEFAULT_PARTITIONS: u32 = 4;
const MAX_RECORD_BYTES: usize = 32 << 20;
/// The limit on a job's own records: a state entry, or the largest input as a dead letter.
const MAX_INTERNAL_BYTES: usize = MAX_RECORD_BYTES + (1 << 20);

/// A topic as it was when the job started.
#[derive(Clone, Debug)]
pub(crate) struct JobTopic {
    /// Never empty.
    pub partitions: Vec<TopicPartition>,
    pub incarnation: u128,
    pub max_batch_bytes: usize,
    pub compacted: bool,
}

impl JobTopic {
    /// Deletes a topic, unless it is gone already.
    pub async fn delete(client: &Client, name: &str) -> Result<(), Error> {
        match client.admin().delete_topic(name).await {
            Err(error) if error.kind() != ClientErrorKind::UnknownTopic => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub async fn find(client: &Client, name: &str) -> Result<Option<Self>, Error> {
        match Self::describe(client, name).await {
            Ok(topic) => Ok(Some(topic)),
            Err(error) if error.kind() == ClientErrorKind::UnknownTopic => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// One of the user's topics.
    pub async fn ensure(client: &Client, spec: &TopicSpec) -> Result<Self, Error> {
        let new =
            NewTopic::new(&*spec.name).partitions(spec.partitions.unwrap_or(DEFAULT_PARTITIONS));
        let new = match spec.max_record_bytes {
            Some(bytes @ ..=MAX_RECORD_BYTES) => new.max_batch_bytes(bytes),
            Some(_) => {
                let message = format!("the records of topic {} can have at most 32 MiB", spec.name);
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            None => new,
        };
        Self::find_or_create(client, &spec.name, new).await
    }

    /// A topic of the job's own in which the last record of each key counts.
    pub async fn ensure_compacted(
        client: &Client,
        name: &str,
        partitions: u32,
    ) -> Result<Self, Error> {
        let new = NewTopic::new(name).partitions(partitions).max_batch_bytes(MAX_INTERNAL_BYTES);
        let topic = Self::find_or_create(client, name, new.compacted()).await?;
        if topic.partitions.len() != partitions as usize {
            let found = topic.partitions.len();
            let message = format!(
                "topic {name} has {found} partitions where the job needs {partitions}: use another job id"
            );
            return Err(Error::new(ErrorKind::Incompatible, message));
        }
        Ok(topic)
    }

    /// A topic of the job's own, with one partition and room for any input record.
    pub async fn ensure_roomy(client: &Client, name: &str) -> Result<Self, Error> {
        let new = NewTopic::new(name).partitions(1).max_batch_bytes(MAX_INTERNAL_BYTES);
        Self::find_or_create(client, name, new).await
    }

    async fn find_or_create(client: &Client, name: &str, new: NewTopic) -> Result<Self, Error> {
        if let Some(topic) = Self::find(client, name).await? {
            return Ok(topic);
        }
        match client.admin().create_topic(new).await {
            Err(error) if error.kind() != ClientErrorKind::TopicExists => Err(error.into()),
            // Someone else may have created it first.
            _ => Ok(Self::describe(client, name).await?),
        }
    }

    async fn describe(client: &Client, name: &str) -> Result<Self, semel_client::Error> {
        let info = client.admin().describe_topic(name).await?;
        Ok(Self {
            partitions: info.topic_partitions(),
            incarnation: info.incarnation,
            max_batch_bytes: info.max_batch_bytes,
            compacted: info.compacted,
        })
    }

    pub fn name(&self) -> &str {
        self.partitions[0].topic()
    }

    pub fn new_buffer(&self) -> RecordBuffer {
        RecordBuffer::new(self.max_batch_bytes)
    }

    /// The index of the partition that Kafka's Java client would choose for a key.
    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> usize {
        semel_client::partition_for_key(key, self.partitions.len() as u32) as usize
    }
}
