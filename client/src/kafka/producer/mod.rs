//! The callers' side of the producer.
//!
//! Each call changes the phase in one step under its lock, leaves the work to the producer's
//! thread and then only waits. So dropping a call never leaves anything half done.

mod ledger;
mod narrow;
mod outbox;
mod phase;
mod transaction;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use self::ledger::Room;
use self::narrow::Windows;
use self::outbox::Outbox;
use self::phase::{Phase, Progress};
use self::transaction::{Claim, Setback};
use super::cluster::{Cluster, now_ms};
use super::native::Outgoing;
use super::topics::topic_info;
use crate::backend::{Writer, Writes, Written};
use crate::error::{Action, Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::reading::GroupMetadata;
use crate::topic::TopicPartition;
use crate::writing::{
    Acks, Delivery, Destination, Outcome, ProducerRecord, ProducerSettings, Promise, Routes,
};

/// Lets librdkafka's own timeouts come first, as they say more.
const STALL_GRACE: std::time::Duration = std::time::Duration::from_secs(5);

pub(super) struct KafkaWriter {
    session: Arc<Session>,
    routes: Mutex<Routes>,
    /// One permit for each free byte of the buffer.
    room: Arc<Semaphore>,
    windows: Windows,
    /// Keeps calls of `write_all` in order while they look their topics up.
    turn: tokio::sync::Mutex<()>,
}

struct Session {
    outbox: Outbox,
    /// `None` without a transactional id.
    progress: Option<Mutex<Progress>>,
}

impl Session {
    fn progress(&self) -> Result<MutexGuard<'_, Progress>> {
        let cause = "this producer has no transactions; give its config a transactional_id";
        self.progress.as_ref().map(Mutex::lock).ok_or_else(|| Error::misuse(cause))
    }

    /// Fails unless records are welcome. They stay so while the guard lives.
    fn admit(&self, wanted: &str) -> Result<Option<MutexGuard<'_, Progress>>> {
        self.outbox.deliveries.cluster.check_open()?;
        let Some(progress) = self.progress.as_ref().map(Mutex::lock) else { return Ok(None) };
        progress.check_open(wanted)?;
        self.outbox.deliveries.ledger.lock().failure.clone().map_or(Ok(Some(progress)), Err)
    }

    /// Dooms the transaction, if there is one, for something that was meant to be part of it.
    fn reject(&self, error: Error) -> Error {
        match self.admit("send") {
            Ok(Some(_open)) => self.doom(&error),
            Ok(None) => error,
            Err(earlier) => earlier,
        }
    }

    fn doom(&self, error: &Error) -> Error {
        let error = match error.kind() {
            ErrorKind::Fenced => error.clone(),
            _ => error.with_action(Action::Abort),
        };
        self.outbox.deliveries.ledger.lock().fail(&error);
        error
    }

    /// Has the producer's thread end the phase that is under way.
    fn conclude(self: &Arc<Self>, work: impl FnOnce(&Self) -> Conclusion + Send + 'static) {
        let session = self.clone();
        self.outbox.later(move || {
            let (phase, result) = work(&session);
            if let Phase::Ready | Phase::Spent = phase {
                session.outbox.deliveries.ledger.lock().failure = None;
            }
            session.progress.iter().for_each(|it| it.lock().finish(phase.clone(), result.clone()));
        });
    }

    fn start_abort(self: &Arc<Self>, progress: &mut Progress) {
        progress.start(Phase::Aborting);
        self.conclude(|session| match session.outbox.abort() {
            Ok(phase) => (phase, Ok(Vec::new())),
            Err(Setback::Doomed(error)) => {
                session.doom(&error);
                (Phase::Open, Err(error))
            }
            Err(Setback::Dead(error)) => match &session.outbox.deliveries.ledger.lock().failure {
                Some(cause) if cause.kind() == ErrorKind::Denied => denied(cause),
                _ => dead(error),
            },
        });
    }

    async fn run_transaction(self: Arc<Self>, writes: Writes, claim: Option<Claim>) {
        let offsets = claim.iter().flat_map(|claim| claim.offsets.iter().map(|(at, _)| at));
        let partitions: Vec<_> = destinations(&writes).chain(offsets).cloned().collect();
        let checked = self.outbox.check(&partitions).await.map_err(Setback::Doomed);
        self.conclude(|Self { outbox, .. }| {
            match checked.and_then(|()| outbox.transact(writes, claim)) {
                Ok((phase, written)) => (phase, Ok(written)),
                Err(Setback::Dead(error)) => dead(error),
                Err(Setback::Doomed(error)) => match outbox.abort() {
                    Ok(phase) => (phase, Err(error.after_abort())),
                    Err(_) if error.kind() == ErrorKind::Denied => denied(&error),
                    Err(Setback::Dead(error)) => dead(error),
                    Err(Setback::Doomed(error)) => dead(error.with_action(Action::OutcomeUnknown)),
                },
            }
        });
    }

    fn hurry(self: &Arc<Self>) -> usize {
        let (session, mark) = (self.clone(), self.outbox.deliveries.ledger.lock().mark());
        self.outbox.later(move || session.outbox.hurry(mark));
        mark
    }
}

type Conclusion = (Phase, Result<Written>);

fn dead(error: Error) -> Conclusion {
    (Phase::Dead(error.clone()), Err(error))
}

/// A broker begins no transaction whose first write it denies, and so refuses librdkafka's abort. That
/// looks like fencing, which a caller would answer with a new producer and the same write.
fn denied(cause: &Error) -> Conclusion {
    dead(cause.with_action(Action::Fatal))
}

fn destinations(writes: &Writes) -> impl Iterator<Item = &TopicPartition> {
    writes.iter().filter(|(_, records)| !records.is_empty()).map(|(partition, _)| partition)
}

impl KafkaWriter {
    pub async fn start(cluster: Arc<Cluster>, settings: ProducerSettings) -> Result<Self> {
        let room = Arc::new(Semaphore::new(settings.buffer_bytes));
        let progress = settings.transactional_id.as_ref().map(|_| Mutex::new(Progress::new()));
        let session =
            Arc::new(Session { outbox: Outbox::start(cluster, settings).await?, progress });
        let (routes, windows, turn) = Default::default();
        Ok(Self { session, routes, room, windows, turn })
    }

    async fn route(&self, record: &ProducerRecord<'_>) -> Result<Destination> {
        let Outbox { deliveries, client, settings, .. } = &self.session.outbox;
        let version = deliveries.cluster.topics_version.load(Ordering::Relaxed);
        if let Some(known) = self.routes.lock().route(record, version, settings, Instant::now()) {
            return Ok(known);
        }
        let shape = deliveries.cluster.shape(client, record.topic).await?;
        let topic_settings = match deliveries.cluster.settings(record.topic).await {
            // The right to write is enough. The broker then judges each record.
            Err(error) if error.kind() == ErrorKind::Denied => Vec::new(),
            found => found?,
        };
        let info = topic_info(record.topic, shape, &topic_settings);
        self.routes.lock().learn_and_route(info, version, record, settings, Instant::now())
    }

    /// The delivery timeout of what holds the permits bounds the wait.
    async fn reserve(&self, space: Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit> {
        if space.available_permits() < bytes && !self.session.outbox.settings.linger.is_zero() {
            self.session.hurry();
        }
        let permit = space.acquire_many_owned(bytes as u32).await;
        permit.map_err(|_| Error::new(ErrorKind::Closed, "the producer is closed"))
    }

    /// librdkafka can wait for ever for a group's coordinator that has left the cluster, whatever timeout
    /// it is given. The broker has ended the transaction by this deadline, and the producer is given up.
    async fn unless_stalled<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.session.outbox.transaction_timeout + STALL_GRACE;
        if let Ok(result) = tokio::time::timeout(deadline, step).await {
            return result;
        }
        let cause =
            format!("a transaction has had no answer for {deadline:?}; start a new producer");
        let error = Error::new(ErrorKind::TimedOut, cause).with_action(Action::OutcomeUnknown);
        let (phase, result) = dead(error.clone());
        self.session.progress()?.finish(phase, result);
        Err(error)
    }

    async fn await_commit(&self, (verdict, commit): (Outcome<Written>, u64)) -> Result<Written> {
        let result = self.unless_stalled(verdict).await;
        self.session.progress()?.claim(commit);
        result
    }
}

#[async_trait]
impl Writer for KafkaWriter {
    async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery> {
        let session = &self.session;
        let Destination { partition, batch_bytes } =
            self.route(&record).await.map_err(|error| session.reject(error))?;
        let size = record.size();
        let mut window = None;
        if session.outbox.is_narrow(batch_bytes) {
            // The size of a batch with this record alone is more than it adds to any other.
            let space = self.windows.of(&partition, batch_bytes);
            window = Some(self.reserve(space, size).await?);
        }
        let room = Room { _buffer: self.reserve(self.room.clone(), size).await?, _window: window };
        let outgoing = Outgoing {
            partition: partition.partition(),
            timestamp: record.timestamp.unwrap_or_else(now_ms),
            key: record.key,
            value: record.value,
            headers: &record.headers,
        };
        let _open = session.admit("send")?;
        let fate = session.outbox.send(&partition, &outgoing, room)?;
        Ok(match session.outbox.settings.acks {
            Acks::None => Delivery::unacknowledged(partition),
            _ => Delivery::new(partition, fate, 0),
        })
    }

    async fn write_all(&self, writes: Writes) -> Result<Written> {
        let (session, turn) = (&self.session, self.turn.lock().await);
        let partitions: Vec<_> = destinations(&writes).cloned().collect();
        session.outbox.check(&partitions).await.map_err(|error| session.reject(error))?;
        let fates = {
            let _open = session.admit("send")?;
            let ((parcels, fates), theirs) = (session.outbox.wrap(writes), session.clone());
            session.outbox.later(move || theirs.outbox.post(parcels));
            fates
        };
        drop(turn);
        if !session.outbox.settings.linger.is_zero() {
            session.hurry();
        }
        // Every one is awaited, even after a failure, so that nothing is under way on return.
        let mut ends = Vec::with_capacity(fates.len());
        for (partition, fate) in fates {
            ends.push(fate.await.map(|last| (partition, last.map_or(-1, |last| last + 1))));
        }
        ends.into_iter().collect()
    }

    async fn flush(&self) -> Result<()> {
        let (deliveries, mark) = (&self.session.outbox.deliveries, self.session.hurry());
        loop {
            let mut reported = pin!(deliveries.reported.notified());
            reported.as_mut().enable();
            if deliveries.ledger.lock().is_settled_through(mark) {
                break;
            }
            reported.await;
        }
        let failure = match self.session.progress.as_ref().map(|it| it.lock().phase.clone()) {
            None => deliveries.ledger.lock().failure.take(),
            Some(Phase::Dead(error)) => Some(error),
            Some(_) => deliveries.ledger.lock().failure.clone(),
        };
        failure.map_or(Ok(()), Err)
    }

    async fn init_transactions(&self) -> Result<()> {
        self.session.outbox.deliveries.cluster.check_open()?;
        let (verdict, _) = {
            let mut progress = self.session.progress()?;
            match progress.phase {
                Phase::Uninitialized => {
                    progress.start(Phase::Initializing);
                    self.session.conclude(|session| match session.outbox.init() {
                        Ok(()) => (Phase::Ready, Ok(Vec::new())),
                        Err(Setback::Doomed(error)) => (Phase::Uninitialized, Err(error)),
                        Err(Setback::Dead(error)) => dead(error),
                    });
                }
                Phase::Initializing => {}
                Phase::Ready if !progress.is_unclaimed => return Ok(()),
                _ => return Err(progress.refuse("initialise transactions")),
            }
            progress.verdict()
        };
        verdict.await.map(drop)
    }

    fn begin_transaction(&self) -> Result<()> {
        let mut progress = self.session.progress()?;
        progress.check_ready().map(|()| progress.phase = Phase::Open)
    }

    async fn send_offsets(&self, group: GroupMetadata, offsets: Offsets) -> Result<()> {
        let mut promise = Promise::new();
        let sent = promise.outcome();
        {
            drop(self.session.progress()?);
            let (_open, session) = (self.session.admit("send offsets")?, self.session.clone());
            let claim = Claim::new(&group, offsets).map_err(|error| session.doom(&error))?;
            self.session.outbox.later(move || {
                promise.resolve(session.outbox.send_offsets(&claim).map_err(|it| match it {
                    Setback::Doomed(error) => session.doom(&error),
                    Setback::Dead(error) => {
                        session.doom(&error);
                        error
                    }
                }));
            });
        }
        self.unless_stalled(sent).await
    }

    async fn commit_transaction(&self) -> Result<()> {
        let verdict = {
            let mut progress = self.session.progress()?;
            if !progress.is_unclaimed {
                progress.check_open("commit")?;
                progress.start(Phase::Committing);
                self.session.conclude(|session| match session.outbox.commit() {
                    Ok(phase) => (phase, Ok(Vec::new())),
                    Err(Setback::Doomed(error)) => (Phase::Open, Err(session.doom(&error))),
                    Err(Setback::Dead(error)) => dead(error),
                });
            }
            progress.verdict()
        };
        self.await_commit(verdict).await.map(drop)
    }

    async fn abort_transaction(&self) -> Result<()> {
        let (verdict, _) = {
            let mut progress = self.session.progress()?;
            if !matches!(progress.phase, Phase::Aborting) {
                progress.check_open("abort")?;
                self.session.start_abort(&mut progress);
            }
            progress.verdict()
        };
        self.unless_stalled(verdict).await.map(drop)
    }

    async fn transact(
        &self,
        writes: Writes,
        offsets: Option<(GroupMetadata, Offsets)>,
    ) -> Result<Written> {
        let verdict = {
            let mut progress = self.session.progress()?;
            progress.check_ready()?;
            let claim = offsets.map(|(group, offsets)| Claim::new(&group, offsets)).transpose();
            let claim = claim.map_err(|error| error.after_abort())?;
            if claim.as_ref().is_some_and(Claim::is_unchecked) && destinations(&writes).count() > 0
            {
                let cause = "a member's transaction needs an offset, or its group cannot fence it";
                return Err(Error::misuse(cause));
            }
            progress.start(Phase::Committing);
            tokio::spawn(self.session.clone().run_transaction(writes, claim));
            progress.verdict()
        };
        self.await_commit(verdict).await
    }

    fn is_spent(&self) -> bool {
        self.session.progress().is_ok_and(|progress| matches!(progress.phase, Phase::Spent))
    }

    async fn close(&self) -> Result<()> {
        let Some(progress) = &self.session.progress else { return self.flush().await };
        let (verdict, _) = {
            let mut progress = progress.lock();
            match progress.phase {
                _ if progress.is_unclaimed => {}
                Phase::Open => self.session.start_abort(&mut progress),
                Phase::Aborting => {}
                _ => return Ok(()),
            }
            progress.verdict()
        };
        self.unless_stalled(verdict).await.map(drop)
    }
}

impl Drop for KafkaWriter {
    fn drop(&mut self) {
        let session = self.session.clone();
        self.session.outbox.later(move || {
            match session.progress.as_ref().map(|progress| progress.lock().phase.clone()) {
                Some(Phase::Open) => drop(session.outbox.abort()),
                Some(_) => {}
                None => session.outbox.hurry(usize::MAX),
            }
        });
    }
}
