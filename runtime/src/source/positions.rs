//! The ledgers that a job has open, and how a load commits a file's records together with its position.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::ledger::{ByName, IMPORTED_PREFIX, Ledger, StoredPosition};
use crate::job::Deployment;
use crate::job::topics::{JobTopic, Writes};
use crate::{Error, ErrorKind};

const MAX_POSITION_BYTES: usize = 1 << 20;
/// Jobs that load files into one topic fence each other, and take turns in that way.
const MAX_TURNS_LOST: u64 = 100;
/// Few, since each try may take a whole timeout.
const MAX_ABORTS: u64 = 4;

/// The ledgers that a job's loads and sources use, in which they take turns to commit.
#[derive(Default)]
pub(crate) struct Positions {
    /// Those of files by their topic's incarnation, and the job's own. One is kept only after a commit that
    /// ended well. Otherwise the log has to say what was committed.
    pub(super) open: Mutex<Ledgers>,
}

pub(super) type Ledgers = HashMap<Option<u128>, Ledger>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pipes,
    Files,
}

/// One load's view of the positions in one topic.
pub(crate) struct Progress<'a> {
    positions: &'a Positions,
    job: &'a Deployment,
    topic: JobTopic,
    /// By the source's name.
    pub stored: HashMap<Vec<u8>, Vec<u8>>,
    /// Files that have had their effect on this job, though the topic does not hold their records.
    pub imported: HashMap<Vec<u8>, Vec<u8>>,
}

impl Positions {
    pub async fn of<'a>(
        &'a self,
        job: &'a Deployment,
        topic: &JobTopic,
    ) -> Result<Progress<'a>, Error> {
        let (stored, imported) = Default::default();
        let mut progress =
            Progress { positions: self, job, topic: topic.clone(), stored, imported };
        let (mut open, mut turns_lost) = (self.open.lock().await, 0);
        let (slot, ledger) = loop {
            match progress.take_ledger(&mut open, Kind::Files).await {
                Err(error) if waits_for_turn(&error, true, &mut turns_lost).await => {}
                taken => break taken?,
            }
        };
        let by_source = |positions: &ByName, prefix: Vec<u8>| {
            (positions.iter().filter(|(_, it)| it.topic == topic.incarnation))
                .filter_map(|(key, it)| {
                    Some((key.strip_prefix(&*prefix)?.into(), it.position.clone()))
                })
                .collect()
        };
        progress.stored = by_source(&ledger.stored, progress.key(&[]));
        progress.imported = by_source(&ledger.imported, progress.key(IMPORTED_PREFIX));
        open.insert(slot, ledger);
        Ok(progress)
    }
}

impl Progress<'_> {
    fn key(&self, source: &[u8]) -> Vec<u8> {
        [self.topic.name().as_bytes(), b":", source].concat()
    }

    async fn take_ledger(
        &self,
        open: &mut Ledgers,
        kind: Kind,
    ) -> Result<(Option<u128>, Ledger), Error> {
        let (client, job) = (&self.job.client, &self.job.id);
        let slot = (kind == Kind::Files).then_some(self.topic.incarnation);
        let ledger = match (open.remove(&slot).filter(|ledger| !ledger.is_spent()), kind) {
            (Some(ledger), _) => ledger,
            (None, Kind::Pipes) => Ledger::of_job(client, job).await?,
            (None, Kind::Files) => Ledger::of_files(client, job, &self.topic).await?,
        };
        Ok((slot, ledger))
    }

    /// Commits records that have no position.
    pub async fn commit_unplaced(&self, writes: Writes) -> Result<(), Error> {
        match self.try_commit_unplaced(writes.clone()).await {
            Err(error) if is_expiry(&error) || is_abort(&error) => {
                self.try_commit_unplaced(writes).await
            }
            committed => committed,
        }
    }

    async fn try_commit_unplaced(&self, writes: Writes) -> Result<(), Error> {
        let mut open = self.positions.open.lock().await;
        let (slot, mut ledger) = self.take_ledger(&mut open, Kind::Pipes).await?;
        ledger.commit(&self.job.client, writes, []).await?;
        open.insert(slot, ledger);
        Ok(())
    }

    /// Commits records and their sources' positions after them, and says so, unless another load has moved
    /// one of those positions.
    pub async fn commit<P: Serialize>(
        &mut self,
        writes: Writes,
        positions: &[(&[u8], &P)],
    ) -> Result<bool, Error> {
        let mut encoded = Vec::new();
        for (source, position) in positions {
            encoded.push((source.to_vec(), encode_position(position)?));
        }
        let mut turns_lost = 0;
        loop {
            match self.try_commit(writes.clone(), &encoded).await {
                Err(error) if waits_for_turn(&error, true, &mut turns_lost).await => {}
                committed => return committed,
            }
        }
    }

    async fn try_commit(
        &mut self,
        writes: Writes,
        positions: &[(Vec<u8>, Vec<u8>)],
    ) -> Result<bool, Error> {
        let mut open = self.positions.open.lock().await;
        let (slot, mut ledger) = self.take_ledger(&mut open, Kind::Files).await?;
        let topic = self.topic.incarnation;
        let is_next = positions.iter().all(|(source, _)| {
            let found = ledger.stored.get(&self.key(source)).filter(|it| it.topic == topic);
            found.map(|it| &it.position) == self.stored.get(source)
        });
        if is_next {
            let stored = Vec::from_iter(positions.iter().map(|(source, position)| {
                (self.key(source), StoredPosition { topic, position: position.clone() })
            }));
            ledger.commit(&self.job.client, writes, stored).await?;
            self.stored.extend(positions.iter().cloned());
        }
        open.insert(slot, ledger);
        Ok(is_next)
    }
}

/// Pauses, and says so, if the error is worth another try. Jobs fence each other in a ledger that `is_shared`.
pub(super) async fn waits_for_turn(error: &Error, is_shared: bool, turns_lost: &mut u64) -> bool {
    *turns_lost += 1;
    let has_lost_turn = is_shared && error.kind() == ErrorKind::Fenced;
    let waits = (has_lost_turn || is_expiry(error)) && *turns_lost < MAX_TURNS_LOST
        || is_abort(error) && *turns_lost < MAX_ABORTS;
    if waits {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..10 * *turns_lost))).await;
    }
    waits
}

/// The commit has had no effect, and the next one opens the ledger again.
fn is_expiry(error: &Error) -> bool {
    error.client_error().is_some_and(semel_client::Error::is_expiry)
}

fn is_abort(error: &Error) -> bool {
    error.client_error().is_some_and(|error| error.action() == semel_client::Action::Abort)
}

pub(super) fn encode_position(position: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut json = Vec::new();
    let cause = match semel_operators::engine::write_json(position, &mut json) {
        Ok(()) if json.len() <= MAX_POSITION_BYTES => return Ok(json),
        Ok(()) => "it is larger than 1 MiB".into(),
        Err(error) => error.to_string(),
    };
    Err(Error::new(ErrorKind::Source, format!("cannot store a source's position: {cause}")))
}

pub(crate) fn decode_position<P: DeserializeOwned>(stored: &[u8]) -> Result<P, String> {
    serde_json::from_slice(stored)
        .map_err(|error| format!("its stored position does not fit its type: {error}"))
}
