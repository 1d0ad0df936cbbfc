//! Makes a closed round durable, in the order that the job's guarantee asks for.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};
use semel_client::{
    Action, Consumer, GroupMetadata, Offsets, Producer, ProducerConfig, TopicPartition,
};
use tokio::task::JoinHandle;

use crate::job::topics::Writes;
use crate::job::{Deployment, positions};
use crate::shard::Setback;
use crate::{Error, ErrorKind, Guarantee};

pub(crate) struct Commit {
    pub outputs: Writes,
    pub changes: Writes,
    pub offsets: Offsets,
    pub group: GroupMetadata,
}

enum Writer {
    InTransactions(Producer),
    /// With the consumer that commits the group's offsets.
    AtLeastOnce(Producer, Consumer),
    AtMostOnce(Producer, Consumer),
}

impl Writer {
    /// Returns the offset after the last record written to each changelog partition, among others.
    async fn commit(&mut self, commit: Commit, job: &Deployment) -> Result<Offsets, Setback> {
        let Commit { mut outputs, changes, offsets, group } = commit;
        let (inputs_fit, outputs_fit) =
            tokio::join!(biased; job.check_inputs(&offsets), job.check_outputs(&outputs));
        inputs_fit.and(outputs_fit)?;
        let mut positions = positions::encode_embedded(job, &offsets)?;
        positions.extend(job.encode_places(&offsets)?);
        let ends = match self {
            Self::InTransactions(producer) => {
                if producer.is_spent() {
                    // An older version of the job must not fence the one that has replaced it.
                    job.check_manifest().await?;
                    *producer = job.rounds_producer().await?;
                }
                outputs.extend(changes.into_iter().chain(positions));
                let offsets = (!offsets.is_empty()).then_some((group, offsets));
                producer.transact(outputs, offsets).await.map_err(|error| {
                    // Only a finished abort shows that nothing was written.
                    match error.action() {
                        Action::Abort => Setback::Replay(error.into()),
                        _ => partly_written(error),
                    }
                })?
            }
            Self::AtLeastOnce(producer, group) => {
                let ends = write_in_turn(producer, outputs, changes).await?;
                move_on((producer, positions), (group, offsets)).await?;
                ends
            }
            Self::AtMostOnce(producer, group) => {
                move_on((producer, positions), (group, offsets)).await?;
                write_in_turn(producer, outputs, changes).await?
            }
        };
        Ok(ends.into_iter().collect())
    }
}

/// State follows the outputs. Were it first, a step that drops repeats could remember a record whose
/// output was lost.
async fn write_in_turn(
    producer: &Producer,
    outputs: Writes,
    changes: Writes,
) -> Result<Vec<(TopicPartition, i64)>, Setback> {
    producer.write_all(outputs).await.map_err(partly_written)?;
    producer.write_all(changes).await.map_err(partly_written)
}

/// The group's offsets only show the job's lag, and are refused while some consumer is a member.
async fn move_on(
    (producer, positions): (&Producer, Writes),
    (group, offsets): (&Consumer, Offsets),
) -> Result<(), Setback> {
    let (written, shown) =
        tokio::join!(biased; producer.write_all(positions), group.commit_offsets(offsets));
    if let Err(error) = shown {
        tracing::debug!(%error, "the job's group lags behind the job");
    }
    written.map(drop).map_err(partly_written)
}

/// Some of the round may be in the log, so undoing it in memory is not enough.
fn partly_written(error: semel_client::Error) -> Setback {
    match Setback::from(error) {
        Setback::Replay(error) => Setback::Rebuild(error),
        setback => setback,
    }
}

type Outcome = (Writer, Result<Offsets, Setback>);

/// Commits one round at a time, on a task of its own so that the next round can run meanwhile.
#[derive(Default)]
pub(crate) struct Committer {
    idle: Option<Writer>,
    busy: Option<MaybeDone<JoinHandle<Outcome>>>,
}

impl Committer {
    pub async fn connect(job: &Deployment, has_met_full_disk: bool) -> Result<Self, Error> {
        // Under every guarantee this ends a transaction that an earlier run left open.
        let producer = job.rounds_producer().await?;
        // Idempotent even for at most once: a request that the network repeats must not write twice.
        let plain =
            async || job.client.producer(ProducerConfig::new().idempotent(true).of_job()).await;
        let writer = match job.settings.guarantee {
            // Otherwise each attempt to go on would lose a round, or write a part of it again.
            _ if has_met_full_disk => Writer::InTransactions(producer),
            Guarantee::ExactlyOnce => Writer::InTransactions(producer),
            Guarantee::AtLeastOnce => {
                Writer::AtLeastOnce(plain().await?, job.group_consumer().await?)
            }
            Guarantee::AtMostOnce => {
                Writer::AtMostOnce(plain().await?, job.group_consumer().await?)
            }
        };
        Ok(Self { idle: Some(writer), busy: None })
    }

    /// Commits positions outside any round.
    pub async fn record(&mut self, offsets: Offsets, job: &Deployment) -> Result<(), Setback> {
        if let Some(writer) = self.idle.as_mut().filter(|_| !offsets.is_empty()) {
            let (outputs, changes, group) = (Writes::new(), Writes::new(), job.id.as_str().into());
            writer.commit(Commit { outputs, changes, offsets, group }, job).await?;
        }
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        self.idle.is_some()
    }

    pub fn start(&mut self, commit: Commit, job: Arc<Deployment>) {
        let mut writer = self.idle.take().expect("one round commits at a time");
        self.busy = Some(maybe_done(tokio::spawn(async move {
            tracing::debug!("committing a round");
            let committing = job.meter.committing();
            let outcome = writer.commit(commit, &job).await;
            if outcome.is_ok() {
                committing.committed(job.client.now_ms());
            }
            (writer, outcome)
        })));
    }

    pub fn is_done(&mut self) -> bool {
        self.busy.as_mut().is_some_and(|task| task.now_or_never().is_some())
    }

    /// Waits until the outcome is known. Cancel-safe.
    pub async fn done(&mut self) {
        if let Some(task) = &mut self.busy {
            task.await;
        }
    }

    pub async fn outcome(&mut self) -> Result<Offsets, Setback> {
        self.done().await;
        let Some(MaybeDone::Done(Ok((writer, outcome)))) = self.busy.take() else {
            return Err(
                Error::new(ErrorKind::Internal, "the task that commits rounds ended").into()
            );
        };
        // A part of the round may be in the log, so a job that goes on must start again from there.
        self.idle = (!matches!(outcome, Err(Setback::Fatal(_)))).then_some(writer);
        outcome
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        if let Some(MaybeDone::Future(task)) = &self.busy {
            task.abort();
        }
    }
}
