//! Commits a source's records together with its position, in the job's topic of positions.

use std::collections::HashMap;

use semel_client::{Producer, RecordBuffer, TopicPartition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::job::{
    Deployment, JobTopic, OwnTopic, decode_versioned, encode_versioned, now_ms, read_to_end,
};
use crate::{Error, ErrorKind};

const VERSION: u8 = 2;
const MAX_POSITION_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// The incarnation of the topic. A topic that was created again holds nothing of the source.
    topic: u128,
    /// JSON, so that a position's type can gain fields.
    position: Vec<u8>,
}

/// The positions of all of a job's sources, which take turns to commit.
#[derive(Default)]
pub(crate) struct Positions {
    /// Kept only after a commit that ended well. Otherwise the log has to say what was committed.
    session: Mutex<Option<Session>>,
}

struct Session {
    producer: Producer,
    topic: JobTopic,
    /// By the topic's name, a colon, which that name cannot hold, and the source's name.
    stored: HashMap<Vec<u8>, Stored>,
}

impl Session {
    async fn take_or_open(kept: &mut Option<Self>, job: &Deployment) -> Result<Self, Error> {
        if let Some(session) = kept.take() {
            return Ok(session);
        }
        let topic = OwnTopic::files(&job.id).ensure(&job.client).await?;
        // Fencing comes first: after it, no earlier load can change the positions.
        let producer = job.transactional_producer("files").await?;
        let mut stored = HashMap::new();
        read_to_end(&job.client, &topic, |record| {
            let position = decode_versioned(VERSION, &topic, record)?;
            stored.insert(record.key.unwrap_or_default().to_vec(), position);
            Ok(())
        })
        .await?;
        Ok(Self { producer, topic, stored })
    }
}

/// One load's view of the positions in one topic.
pub(crate) struct Progress<'a> {
    positions: &'a Positions,
    job: &'a Deployment,
    prefix: Vec<u8>,
    incarnation: u128,
    /// By the source's name.
    pub stored: HashMap<Vec<u8>, Vec<u8>>,
}

impl Positions {
    pub async fn of<'a>(
        &'a self,
        job: &'a Deployment,
        topic: &JobTopic,
    ) -> Result<Progress<'a>, Error> {
        let mut kept = self.session.lock().await;
        let session = Session::take_or_open(&mut kept, job).await?;
        let (prefix, incarnation) = (format!("{}:", topic.name()).into_bytes(), topic.incarnation);
        let stored = (session.stored.iter().filter(|(_, it)| it.topic == incarnation))
            .filter_map(|(key, it)| Some((key.strip_prefix(&*prefix)?.into(), it.position.clone())))
            .collect();
        *kept = Some(session);
        Ok(Progress { positions: self, job, prefix, incarnation, stored })
    }
}

impl Progress<'_> {
    /// Commits records and a source's position after them, unless another load has moved that position.
    pub async fn commit(
        &mut self,
        mut writes: Vec<(TopicPartition, RecordBuffer)>,
        position: Option<(&[u8], &impl Serialize)>,
    ) -> Result<(), Error> {
        let position = position.map(|(source, it)| encode_position(it).map(|it| (source, it)));
        let position = position.transpose()?;
        let mut kept = self.positions.session.lock().await;
        let mut session = Session::take_or_open(&mut kept, self.job).await?;
        if let Some((source, position)) = position {
            let key = [&self.prefix[..], source].concat();
            let found = session.stored.get(&key).filter(|it| it.topic == self.incarnation);
            if found.map(|it| &it.position) != self.stored.get(source) {
                *kept = Some(session);
                let source = String::from_utf8_lossy(source);
                let message = format!("another load of {source} has overtaken this one");
                return Err(Error::new(ErrorKind::Fenced, message));
            }
            self.stored.insert(source.into(), position.clone());
            let (stored, mut buffer) =
                (Stored { topic: self.incarnation, position }, session.topic.new_buffer());
            buffer.push(now_ms(), Some(&key), Some(&encode_versioned(VERSION, &stored)), &[])?;
            writes.push((session.topic.partitions[0].clone(), buffer));
            session.stored.insert(key, stored);
        }
        session.producer.transact(writes, None).await?;
        *kept = Some(session);
        Ok(())
    }
}

fn encode_position(position: &impl Serialize) -> Result<Vec<u8>, Error> {
    let cause = match serde_json::to_vec(position) {
        Ok(json) if json.len() <= MAX_POSITION_BYTES => return Ok(json),
        Ok(_) => "it is larger than 1 MiB".into(),
        Err(error) => error.to_string(),
    };
    Err(Error::new(ErrorKind::Source, format!("cannot store a source's position: {cause}")))
}

pub(crate) fn decode_position<P: DeserializeOwned>(stored: &[u8]) -> Result<P, String> {
    serde_json::from_slice(stored)
        .map_err(|error| format!("its stored position does not fit its type: {error}"))
}
