//! Makes a closed round durable, in the order that the job's guarantee asks for.

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};
use semel_client::{
    Action, Consumer, GroupMetadata, Member, Offsets, Producer, ProducerConfig, TopicPartition,
};
use tokio::task::JoinHandle;

use crate::job::Deployment;
use crate::shard::{Setback, Writes};
use crate::{Error, ErrorKind, Guarantee};

pub(super) struct Commit {
    outputs: Writes,
    changes: Writes,
    pub offsets: Offsets,
    pub group: GroupMetadata,
    /// In a cluster, the offsets again, as records.
    pub positions: Writes,
    /// In a cluster, the watermarks that follow the outputs through repartition topics.
    pub marks: Writes,
}

impl Commit {
    pub fn new(job: &Deployment, outputs: Writes, changes: Writes, offsets: Offsets) -> Self {
        let (positions, marks) = Default::default();
        Self { outputs, changes, offsets, group: job.id.as_str().into(), positions, marks }
    }
}

struct Writer {
    guarantee: Guarantee,
    producer: Producer,
    /// What commits offsets outside a transaction.
    group: Group,
}

enum Group {
    Alone(Box<Consumer>),
    Member(Member),
}

impl Writer {
    /// Returns the offset after the last record written to each changelog partition, among others.
    async fn commit(&mut self, commit: Commit) -> Result<Offsets, Setback> {
        let Commit { outputs, changes, offsets, group, positions, marks } = commit;
        let ends = match self.guarantee {
            Guarantee::ExactlyOnce => {
                let writes = [outputs, changes, positions, marks].into_iter().flatten().collect();
                let offsets = (!offsets.is_empty()).then_some((group, offsets));
                self.producer.transact(writes, offsets).await.map_err(|error| {
                    // Only a finished abort shows that nothing was written.
                    match error.action() {
                        Action::Abort => Setback::Replay(error.into()),
                        _ => partly_written(error),
                    }
                })?
            }
            Guarantee::AtLeastOnce => {
                let ends = self.write_in_turn(outputs, changes).await?;
                self.commit_offsets(positions, offsets).await?;
                // Last, or what a replay sends again would be behind them.
                self.write(marks).await?;
                ends
            }
            Guarantee::AtMostOnce => {
                self.commit_offsets(positions, offsets).await?;
                let ends = self.write_in_turn(outputs, changes).await?;
                self.write(marks).await?;
                ends
            }
        };
        Ok(ends.into_iter().collect())
    }

    /// State follows the outputs. Were it first, a step that drops repeats could remember a record whose
    /// output was lost.
    async fn write_in_turn(
        &self,
        outputs: Writes,
        changes: Writes,
    ) -> Result<Vec<(TopicPartition, i64)>, Setback> {
        self.write(outputs).await?;
        self.write(changes).await
    }

    async fn write(&self, writes: Writes) -> Result<Vec<(TopicPartition, i64)>, Setback> {
        match writes.is_empty() {
            true => Ok(Vec::new()),
            false => self.producer.write_all(writes).await.map_err(partly_written),
        }
    }

    async fn commit_offsets(&self, positions: Writes, offsets: Offsets) -> Result<(), Setback> {
        self.write(positions).await?;
        let committed = match &self.group {
            Group::Alone(consumer) => consumer.commit_offsets(offsets).await,
            Group::Member(member) => member.commit(offsets).await,
        };
        committed.map_err(partly_written)
    }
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
pub(super) struct Committer {
    idle: Option<Writer>,
    busy: Option<MaybeDone<JoinHandle<Outcome>>>,
}

impl Committer {
    pub async fn connect(job: &Deployment, member: Option<Member>) -> Result<Self, Error> {
        // Under every guarantee this ends a transaction that an earlier run left open.
        let mut producer = job.rounds_producer().await?;
        let guarantee = job.settings.guarantee;
        if guarantee != Guarantee::ExactlyOnce {
            // Idempotent even for at most once: a request that the network repeats must not write twice.
            producer = job.client.producer(ProducerConfig::new().idempotent(true)).await?;
        }
        let group = match member {
            Some(member) => Group::Member(member),
            None => Group::Alone(Box::new(job.group_consumer().await?)),
        };
        let writer = Writer { guarantee, producer, group };
        Ok(Self { idle: Some(writer), busy: None })
    }

    pub fn is_ready(&self) -> bool {
        self.idle.is_some()
    }

    pub fn start(&mut self, commit: Commit) {
        let mut writer = self.idle.take().expect("one round commits at a time");
        self.busy = Some(maybe_done(tokio::spawn(async move {
            let outcome = writer.commit(commit).await;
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
        self.idle = Some(writer);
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
