//! One connection's life: the checks, any copy, and then the stream.

use std::convert::Infallible;
use std::time::Duration;

use semel_client::Backoff;
use tokio::sync::{Mutex, watch};

use super::catalog::{Horizon, Shape, describe};
use super::commit::{Committer, Tally};
use super::decode::{self, Course, Input, Inputs, KnownRows, Scratch, Writer};
use super::fault::Fault;
use super::lookout::Lookout;
use super::position::{Head, Keys, Plan, REFILL, Start};
use super::server::{self, Server, Slot};
use super::snapshot::Snapshot;
use super::stream::{self, Feedback};
use super::wire::{Connection, Purpose, connect};
use super::{Lsn, Postgres, Until, publication, topics};
use crate::job::Deployment;
use crate::job::topics::JobTopic;
use crate::monitor::meter::SourceMeter;
use crate::source::Positions;
use crate::source::feed::Feed;
use crate::source::outbox::Outbox;

const LOCK_BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
/// A connection that has just been closed holds the lock for less than these tries.
const QUICK_TRIES: u32 = 7;
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const ANSWER_TIME: Duration = Duration::from_secs(60);

pub(super) struct Session<'a> {
    pub source: &'a Postgres,
    pub job: &'a Deployment,
    pub positions: &'a Positions,
    pub slot: &'a str,
    /// Those of the tables, in quotes.
    pub names: &'a [String],
    pub meter: &'a SourceMeter,
    pub until: Until,
}

/// What one session leaves for the next. The lists are in the order of the tables.
pub(super) struct Lessons {
    pub needs_rows: Vec<bool>,
    pub stale: Vec<Option<String>>,
    target: Option<Lsn>,
}

impl Lessons {
    pub fn new(tables: usize) -> Self {
        Self { needs_rows: vec![false; tables], stale: vec![None; tables], target: None }
    }
}

impl Session<'_> {
    pub async fn run(&self, lessons: &mut Lessons, tally: &mut Tally) -> Result<(), Fault> {
        let (Postgres { address, tables, .. }, client) = (self.source, &self.job.client);
        let mut queries = connect(address, Purpose::Queries).await?;
        let patience = server::check_settings(&mut queries).await?;
        let replication = &mut connect(address, Purpose::Replication).await?;
        self.await_lock(replication).await?;

        let topics = topics::ensure(client, tables).await?;
        let keys = Keys { slot: self.slot, topics: &topics };
        let feed = Feed::open((self.job, self.positions), keys.all(), true).await?;
        keys.check_slot(&feed)?;
        let (stored, server) = (keys.head(&feed)?, Server::identify(replication).await?);
        if let Some(head) = &stored {
            server.check(replication, head).await?;
        }
        let stored = stored.map(|head| head.lsn);
        let has_slot = Slot::check(replication, self.slot, stored).await?;
        let (shapes, horizon) = self.publish(replication).await?;
        let plan = keys.plan(&feed, (tables, &shapes), &lessons.stale)?;
        if self.until == Until::CaughtUp && lessons.target.is_none() {
            lessons.target = Some(server::mark_present(&mut queries).await?);
        }

        let (target, queries) = (lessons.target, Mutex::new(queries));
        let (committing, lookout) = (Mutex::new(()), Lookout::new(self, &queries, &shapes));
        let work = async {
            let mut writers = self.writers((&topics, &shapes), &plan, lessons).await?;
            let snapshot = self.snapshot(replication, &shapes, &plan).await?;
            let copied_at = snapshot.as_ref().map_or(0, |snapshot| snapshot.lsn);
            // If all is copied, the log before the snapshot has nothing to add.
            let all_copied = plan.starts.iter().all(|start| *start == Start::Copy);
            let from = stored.filter(|_| !all_copied).unwrap_or(copied_at);
            let known = Vec::from_iter((0..writers.len()).filter(|&it| writers[it].knows_rows()));
            writers.iter_mut().zip(&plan.starts).for_each(|(it, start)| it.start = *start);
            let course = Course {
                from,
                copy: snapshot.as_ref().map(|snapshot| (snapshot.lsn, snapshot.time_ms)),
                has_news: !plan.news.is_empty(),
                target,
                horizon,
            };
            let (inputs, pieces) = decode::spawn(writers, Outbox::new(self.slot, &topics), course)?;
            let (progress, committed) = watch::channel(stored.unwrap_or(0));
            let Server { system, database, timeline, .. } = server;
            let committer = Committer {
                feed,
                keys,
                head: Head { system, database, timeline, lsn: from, epoch: plan.epoch },
                news: plan.news.clone(),
                committed: progress,
                committing: &committing,
                lookout: &lookout,
                is_copy: snapshot.is_some(),
                target,
                meter: self.meter,
            };
            let read = async {
                for table in known {
                    topics::read_back(client, (table, &topics[table]), &inputs).await?;
                }
                if let Some(snapshot) = snapshot {
                    self.copy(replication, &snapshot, (&shapes, &plan), &inputs).await?;
                    snapshot.end(replication, (!has_slot).then_some(self.slot)).await?;
                }
                stream::start(replication, self.slot, from).await?;
                // Only now can nobody else move the slot.
                Slot::check(&mut *queries.lock().await, self.slot, Some(from)).await?;
                inputs.send(Input::Started).await;
                self.meter.lock().trouble = None;
                tracing::info!(slot = self.slot, "following PostgreSQL");
                stream::follow(
                    replication,
                    &inputs,
                    Feedback { client, committed, patience, target },
                )
                .await
            };
            tokio::select! {
                biased;
                Err(fault) = committer.run(pieces, tally) => Err(fault),
                read = between_commits(read, &committing) => read,
            }
        };
        tokio::select! {
            biased;
            worked = work => worked,
            Err(fault) = between_commits(self.watch(&queries, &lookout), &committing) => Err(fault),
        }
    }

    async fn await_lock(&self, replication: &mut Connection) -> Result<(), Fault> {
        let mut backoff = LOCK_BACKOFF;
        while !in_time(server::try_lock(replication, self.slot)).await? {
            if backoff.failures() == QUICK_TRIES {
                tracing::warn!(
                    slot = self.slot,
                    "another instance reads the slot; this one stands by"
                );
                let mut state = self.meter.lock();
                (state.stands_by, state.trouble) = (true, None);
            }
            backoff.wait().await;
        }
        self.meter.lock().stands_by = false;
        Ok(())
    }

    pub async fn describe(&self, connection: &mut Connection) -> Result<Vec<Shape>, Fault> {
        describe(connection, (&self.source.tables, self.names), self.slot).await
    }

    /// Describes the tables once they are in the publication. Only partitions need the horizon.
    async fn publish(
        &self,
        connection: &mut Connection,
    ) -> Result<(Vec<Shape>, Option<Horizon>), Fault> {
        let mut shapes = self.describe(connection).await?;
        let is_altered = publication::ensure(connection, self.slot, &shapes).await?;
        let mut horizon = None;
        if shapes.iter().any(Shape::is_partitioned) {
            horizon = Some(Horizon::read(connection).await?);
        }
        if is_altered || horizon.is_some() {
            shapes = self.describe(connection).await?;
        }
        Ok((shapes, horizon))
    }

    async fn writers(
        &self,
        (topics, shapes): (&[JobTopic], &[Shape]),
        plan: &Plan,
        lessons: &Lessons,
    ) -> Result<Vec<Writer>, Fault> {
        let Deployment { client, id, settings, .. } = self.job;
        // No job's id has a plus.
        let directory =
            settings.state_dir.as_ref().map(|it| it.join(format!("{id}+{}", self.slot)));
        let (scratch, mut writers) = (Scratch::new(directory), Vec::new());
        for (index, table) in self.source.tables.iter().enumerate() {
            let (topic, shape, start) = (&topics[index], &shapes[index], plan.starts[index]);
            if start != Start::Follow && !table.is_changes {
                topics::compact(client, topic).await?;
            }
            let needs_rows = lessons.needs_rows[index]
                || (table.is_changes && shape.leaves.iter().any(|leaf| !leaf.is_full))
                || start == Start::Adopt
                || (start == Start::Copy && !topics::is_empty(client, topic).await?);
            if needs_rows && plan.partial[index] {
                return Err(Fault::fatal(format!(
                    "the source needs the earlier rows of table {}, and topic {} has only the changes \
                     since the job's import. {REFILL}",
                    shape.name,
                    topic.name()
                )));
            }
            let known = needs_rows.then(|| KnownRows::new(&scratch, topic.name()));
            let sets_aside = self.job.plan.sets_unreadable_aside(topic.name());
            writers.push(Writer::new((index, table), shape, known, sets_aside));
        }
        Ok(writers)
    }

    async fn snapshot(
        &self,
        replication: &mut Connection,
        shapes: &[Shape],
        plan: &Plan,
    ) -> Result<Option<Snapshot>, Fault> {
        if copied(shapes, plan).next().is_none() {
            return Ok(None);
        }
        self.meter.lock().uncommitted = Some(0);
        tracing::info!("taking a snapshot, once the database's open transactions have ended");
        let snapshot = Snapshot::begin(replication).await?;
        for (_, shape) in copied(shapes, plan) {
            snapshot.lock(replication, shape).await?;
        }
        let now = self.describe(replication).await?;
        match copied(shapes, plan).all(|(table, shape)| now[table] == *shape) {
            true => Ok(Some(snapshot)),
            false => Err(Fault::Altered),
        }
    }

    async fn copy(
        &self,
        replication: &mut Connection,
        snapshot: &Snapshot,
        (shapes, plan): (&[Shape], &Plan),
        inputs: &Inputs,
    ) -> Result<(), Fault> {
        for (table, shape) in copied(shapes, plan) {
            tracing::info!("copying table {}", shape.name);
            let fields = self.source.tables[table].fields.unwrap_or_default().iter();
            for field in fields.filter(|it| shape.columns.iter().all(|column| column.name != **it))
            {
                tracing::warn!("table {} has no column for the field `{field}`", shape.name);
            }
            snapshot.read(replication, (table, shape), inputs).await?;
        }
        inputs.settled().await;
        Ok(())
    }

    /// Notices what the stream does not tell, and a server that has gone without a word.
    async fn watch(
        &self,
        queries: &Mutex<Connection>,
        lookout: &Lookout<'_>,
    ) -> Result<Infallible, Fault> {
        loop {
            let slot = in_time(Slot::find(&mut *queries.lock().await, self.slot)).await?;
            if let Some(Slot { retained_bytes, lag_bytes, .. }) = slot {
                let mut state = self.meter.lock();
                (state.retained_bytes, state.lag_bytes) = (retained_bytes, lag_bytes);
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
            // A long copy ends first, or a table that gets a partition every hour might never have one.
            if self.meter.lock().uncommitted.is_some() {
                continue;
            }
            lookout.look().await?;
        }
    }
}

fn copied<'a>(shapes: &'a [Shape], plan: &'a Plan) -> impl Iterator<Item = (usize, &'a Shape)> {
    shapes.iter().enumerate().filter(|(table, _)| plan.starts[*table] != Start::Follow)
}

pub(super) async fn in_time<T>(query: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silent = |_| Fault::Away("PostgreSQL has not answered for a minute".into());
    tokio::time::timeout(ANSWER_TIME, query).await.map_err(silent)?
}

/// Ends once `work` has, and no commit is under way.
async fn between_commits<T>(work: impl Future<Output = T>, committing: &Mutex<()>) -> T {
    let outcome = work.await;
    drop(committing.lock().await);
    outcome
}
