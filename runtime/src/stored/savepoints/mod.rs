//! Copies of a job's state at one commit, kept on its broker.
//!
//! `<job>-savepoints` lists them, and carries the request that pauses the job. `<job>-savepoints.data` holds
//! their frames. Both are compacted, so neither taking nor deleting one needs a new topic.

pub(crate) mod catalog;
mod data;
pub(crate) mod take;

use semel_client::{Client, Producer, ProducerConfig};

pub(super) use data::Reader;

use super::file::Frame;
use super::job::manifest;
use super::letters::letter_records;
use crate::job::letter::{Resent, first_waiting};
use crate::job::succession::Stage;
use crate::job::topics::{JobTopic, OwnTopic, read_last};
use crate::{Error, ErrorKind, StoredJob};
use catalog::Catalog;

/// A job's state, timers, watermarks, waiting dead letters and place in its input, as of one commit. A
/// [`Rewind`](crate::Rewind) takes the job back to it.
///
/// The job goes on while its changelogs are copied, and pauses only for their last records. If whoever takes the
/// savepoint dies, the job goes on within 10 s. Compaction frees the space of a deleted one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Savepoint {
    /// Counts from 1 for each job, and is never used again.
    pub id: u64,
    /// When it was taken, in milliseconds since the Unix epoch.
    pub time_ms: i64,
    /// Whether [the schedule](crate::Runtime::savepoints) took it, and so deletes it in time.
    pub is_scheduled: bool,
    /// Its size.
    pub bytes: u64,
}

impl StoredJob {
    /// Takes a savepoint of a job, whether that runs or not. A busy job stops reading input for a moment.
    pub async fn savepoint(client: &Client, id: &str) -> Result<Savepoint, Error> {
        take::take(client, id, false).await
    }

    /// A job's savepoints, oldest first.
    pub async fn savepoints(client: &Client, id: &str) -> Result<Vec<Savepoint>, Error> {
        manifest(client, id).await?;
        Ok(Catalog::read(client, id).await?.savepoints())
    }

    /// Deletes a savepoint. The built-in broker then no longer keeps input for it.
    pub async fn delete_savepoint(client: &Client, id: &str, savepoint: u64) -> Result<(), Error> {
        if let Stage::Switched { letters_of, .. } = manifest(client, id).await?.succession().stage
            && letters_of == Some(savepoint)
        {
            let message = format!(
                "the rewind of job `{id}` to savepoint {savepoint} has not ended: start the job first"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let entry = Catalog::read(client, id).await?.find(id, savepoint)?.0.clone();
        let producer = client.producer(ProducerConfig::new().idempotent(true)).await?;
        data::delete((client, id, &producer), entry).await?;
        Catalog::read(client, id).await?.hold_inputs(client, id, &[]).await
    }
}

/// Dismisses the dead letters that wait, and makes those of a savepoint wait. It can be run again.
pub(super) async fn restore_letters(
    (client, job, producer): (&Client, &str, &Producer),
    savepoint: u64,
) -> Result<(), Error> {
    if let Some(letters) = JobTopic::find(client, &OwnTopic::dead_letters(job).name).await? {
        Resent::producer(client, job).await?;
        let last = read_last(client, &letters.partitions[0], |it| Ok(Resent::through(it))).await?;
        let first = first_waiting(client, job).await?;
        if let Some(last) = last.filter(|last| last.through >= first) {
            producer.transact(vec![last.record(client, job).await?], None).await?;
        }
    }
    let catalog = Catalog::read(client, job).await?;
    let (entry, content) = catalog.find(job, savepoint)?;
    if content.letters > 0 {
        let mut reader = Reader::open(client, job, (entry, content)).await?;
        while let Some(frame) = reader.next().await? {
            if let Frame::Letters(letters) = frame {
                producer.transact(letter_records(client, job, &letters).await?, None).await?;
            }
        }
    }
    Ok(())
}
