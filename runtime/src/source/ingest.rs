//! Runs a source of the user's own.

use std::fmt;
use std::time::Duration;

use semel_client::Backoff;
use semel_operators::engine::{Cause, cause};
use semel_operators::{StepError, Topic};

use super::feed::Feed;
use super::ledger::{ByName, SOURCE_PREFIX, StoredPosition};
use super::outbox::{Outbox, count};
use super::positions::{decode_position, encode_position, waits_for_turn};
use super::{Loaded, Positions, Source, SourceBatch, SourceTopics};
use crate::app::prepare::prepared;
use crate::job::Deployment;
use crate::job::topics::JobTopic;
use crate::{Error, ErrorKind, Monitor};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));

pub(crate) async fn ingest<S: Source>(
    (job, positions, monitor): (&Deployment, &Positions, &Monitor),
    topic: &Topic<S::Key, S::Value>,
    mut source: S,
) -> Result<Loaded, Error> {
    let name = format!("{SOURCE_PREFIX}{}", source.name());
    let failure = |cause: &dyn fmt::Display| {
        Error::new(ErrorKind::Source, format!("cannot read {name}: {cause}"))
    };
    let (mut wanted, mut topics) = (SourceTopics(Vec::new()), Vec::new());
    wanted.add(topic);
    source.topics(&mut wanted);
    for (spec, preparation) in wanted.0 {
        prepared(monitor, &spec.name, &*preparation).await?;
        topics.push(JobTopic::ensure(&job.client, &spec).await?);
    }
    let key = |topic: &JobTopic| format!("{}:{name}", topic.name()).into_bytes();
    let mut turns_lost = 0;
    let mut feed = loop {
        match Feed::open((job, positions), topics.iter().map(key), false).await {
            Err(error) if waits_for_turn(&error, false, &mut turns_lost).await => {}
            opened => break opened?,
        }
    };
    let stored = feed.stored(&key(&topics[0])).filter(|it| it.topic == topics[0].incarnation);
    let stored = stored.map(|it| decode_position(&it.position));
    let mut position: Option<S::Position> = stored.transpose().map_err(|it| failure(&it))?;
    let mut batch = SourceBatch::new(topic, Outbox::new(&name, &topics));
    let mut loaded = Loaded::default();
    loop {
        // The source may acknowledge what lies before the position.
        job.client.confirmed().await?;
        position = read_patiently(&mut source, position.as_ref(), &mut batch)
            .await
            .map_err(|it| failure(&it))?;
        let writes = batch.take();
        let Some(position) = &position else {
            return match writes.is_empty() {
                true => Ok(loaded),
                false => Err(failure(&"it gave records without a position")),
            };
        };
        // It goes on from the first topic's. The others have it to show that a source feeds them.
        let position = encode_position(position)?;
        let after = ByName::from_iter(topics.iter().map(|topic| {
            (key(topic), StoredPosition { topic: topic.incarnation, position: position.clone() })
        }));
        let mut turns_lost = 0;
        while let Err(error) = feed.commit(writes.clone(), after.clone()).await {
            if !waits_for_turn(&error, false, &mut turns_lost).await {
                return Err(error);
            }
        }
        loaded.records += count(&writes);
    }
}

async fn read_patiently<S: Source>(
    source: &mut S,
    after: Option<&S::Position>,
    batch: &mut SourceBatch<S::Key, S::Value>,
) -> Result<Option<S::Position>, StepError> {
    let mut backoff = BACKOFF;
    loop {
        match source.read(after, batch).await {
            Err(error) if cause(&error) == Cause::Transient => {
                if backoff.failures() == 0 {
                    tracing::warn!(source = source.name(), %error, "the source is away; trying again");
                }
            }
            read => return read,
        }
        batch.take();
        backoff.wait().await;
    }
}
