//! Makes tables again from what is behind them, before the job runs.
//!
//! The new rows are worked out first, beside the job's state, so a failure there changes nothing. Then the
//! manifest marks the tables as unfilled, their changelogs get the differences, and the mark goes. Whichever
//! version of the job finds the mark starts over.

mod fill;
mod history;
mod publish;
mod replay;

use std::collections::BTreeSet;
use std::sync::Arc;

use semel_client::{Offsets, Producer};
use semel_operators::engine::{Behind, Derivation};

use super::restore::restore;
use crate::driver::shards::Shards;
use crate::job::change::has_members;
use crate::job::cluster::Superseded;
use crate::job::manifest::{self, Manifest};
use crate::job::notes::StoreNotes;
use crate::job::topics::{JobTopic, Writes, committed_from_start, true_ends};
use crate::job::{Deployment, positions};
use crate::monitor::meter::{PROGRESS, Restoring};
use crate::shard::Setback;
use crate::{Error, ErrorKind};

fn missed(topic: &JobTopic) -> String {
    format!("the job was stopped for longer than topic {} keeps deletions", topic.name())
}

pub(crate) struct Rebuild<'a> {
    job: &'a Arc<Deployment>,
    stored: &'a Manifest,
    wanted: &'a Manifest,
    /// Each after those that it follows.
    tables: Vec<Arc<Derivation>>,
}

impl<'a> Rebuild<'a> {
    /// `None` if the job needs none.
    pub fn of(job: &'a Arc<Deployment>) -> Option<Self> {
        let (stored, wanted) = job.unfilled.as_ref()?;
        let is_unfilled =
            |&it: &usize| wanted.notes_of(&wanted.stores[it]).is_some_and(|it| it.is_unfilled);
        let stores = (0..wanted.stores.len()).filter(is_unfilled);
        let tables = stores.filter_map(|store| job.plan.derivation(store).ok()).map(Arc::new);
        Some(Self { job, stored, wanted, tables: tables.collect() })
    }

    /// Fails if it would be refused, as far as that shows while the earlier version runs.
    pub async fn check(&self) -> Result<(), Setback> {
        self.check_histories(&self.positions().await?).await
    }

    /// How far the job has read.
    async fn positions(&self) -> Result<Offsets, Error> {
        let sources = Vec::from_iter(self.job.sources().cloned());
        positions::stored(&self.job.client, &self.job.id, self.stored, &sources).await
    }

    /// Says whether it got through. It gives way to an instance that has changed the job meanwhile.
    pub async fn run(&self) -> Result<bool, Setback> {
        let mut new = Shards::scratch(self.job, "new", None)?;
        let mut old = Shards::scratch(self.job, "old", Some(&new))?;
        new.discard_local().await?;
        old.discard_local().await?;
        let outcome = self.run_in(&mut new, &mut old).await;
        new.discard_local().await?;
        old.discard_local().await?;
        outcome
    }

    async fn run_in(&self, new: &mut Shards, old: &mut Shards) -> Result<bool, Setback> {
        let rounds = self.job.rounds_producer().await?;
        if let Some(cluster) = &self.job.cluster {
            // An instance that has died can commit nothing more once none of its offsets are pending.
            self.job.group_consumer().await?.committed(&cluster.shards.partitions).await?;
        }
        let ends = self.ends().await?;
        let read = self.positions().await?;
        self.check_histories(&read).await?;

        let rebuilt = BTreeSet::from_iter(self.tables.iter().flat_map(|it| &it.stores).copied());
        let followed =
            BTreeSet::from_iter(self.tables.iter().flat_map(|table| match &table.behind {
                Behind::Tables(stores) => stores.clone(),
                Behind::Topic(_) => Vec::new(),
            }));
        self.restore(new, &(&followed - &rebuilt), self.job.meter.restoring()).await?;
        for table in &self.tables {
            tracing::info!(target: PROGRESS, "rebuilding the table `{}`", self.name(table));
            let filled = fill::fill(new, table, &self.how_far(table, &read).await?).await;
            filled.map_err(|it| match it.error().kind() {
                // The start tries again once the schema registry has answered.
                _ if matches!(it, Setback::Replay(_)) && self.job.plan.registry().is_some() => it,
                ErrorKind::Step => self.refusal(table, it.into_error().to_string()),
                _ => it,
            })?;
        }
        // Retention may have taken records meanwhile.
        self.check_histories(&read).await?;
        let superseded = self.superseded(&read).await?;
        self.restore(old, &rebuilt, Restoring::unwatched()).await?;

        // Asked before too, so that an instance which is writing its rows is not fenced.
        let producer = match &self.job.cluster {
            None => rounds,
            Some(_) if self.has_moved(&ends).await? => return Ok(false),
            Some(_) => self.job.transactional_producer("manifest").await?,
        };
        if self.has_moved(&ends).await? {
            return Ok(false);
        }
        let manifest = self.mark(&producer, superseded).await?;
        // An instance that was frozen can come back until it sees the mark.
        if self.job.cluster.is_some() && self.is_in_use(&ends).await? {
            return Ok(false);
        }
        self.write(&producer, manifest, (new, old)).await.map(|()| true)
    }

    /// The topic that a table must be read from again because it may have missed a deletion, if there is one.
    fn refilled_from(&self, table: &Derivation) -> Option<&JobTopic> {
        let Behind::Topic(input) = table.behind else { return None };
        let (topic, notes) = (self.job.source(input), self.wanted.notes.as_ref()?);
        (table.needs_only_latest(&self.job.plan) && notes.awaits_refill(topic.name()))
            .then_some(topic)
    }

    /// A refill reads on past the job, since compaction has taken old rows for newer ones that are unread.
    async fn how_far(&self, table: &Derivation, read: &Offsets) -> Result<Offsets, Error> {
        let Some(topic) = self.refilled_from(table) else { return Ok(read.clone()) };
        tracing::warn!("{}, so it reads that topic again", missed(topic));
        let consumer = self.job.client.consumer(committed_from_start()).await?;
        Ok(consumer.end_offsets(&topic.partitions).await?)
    }

    async fn check_histories(&self, read: &Offsets) -> Result<(), Setback> {
        for table in &self.tables {
            let had_rows = !self.notes(table).is_new;
            let checked = history::check(self.job, self.wanted, table, had_rows, read).await?;
            checked.map_err(|why| self.refusal(table, why))?;
        }
        Ok(())
    }

    /// Stores the manifest that says that the tables are unfilled.
    async fn mark(
        &self,
        producer: &Producer,
        superseded: Vec<Superseded>,
    ) -> Result<Manifest, Error> {
        let (job, mut manifest) = (&**self.job, self.wanted.clone());
        manifest.notes.get_or_insert_default().superseded.extend(superseded);
        let mut writes = self.records_of(&mut manifest).await?;
        if job.cluster.is_none() {
            // The manifest ends the use of the group or of a cluster's topics for the job's position.
            writes.extend(positions::encode_embedded(job, &job.resume().await?.unrecorded)?);
        }
        producer.transact(writes, None).await?;
        Ok(manifest)
    }

    async fn write(
        &self,
        producer: &Producer,
        mut manifest: Manifest,
        (new, old): (&mut Shards, &mut Shards),
    ) -> Result<(), Setback> {
        for table in &self.tables {
            let passes_all = self.notes(table).is_upgraded;
            let changed = publish::differences(producer, (table, passes_all), new, old).await?;
            tracing::info!(target: PROGRESS, changed, "rebuilt the table `{}`", self.name(table));
        }
        for notes in manifest.notes.iter_mut().flat_map(|it| it.stores.values_mut()) {
            (notes.is_unfilled, notes.is_new, notes.is_upgraded) = Default::default();
        }
        for refill in manifest.notes.iter_mut().flat_map(|it| it.refills.values_mut()) {
            refill.done_ms.get_or_insert(self.job.client.now_ms());
        }
        producer.transact(self.records_of(&mut manifest).await?, None).await?;
        Ok(())
    }

    async fn records_of(&self, manifest: &mut Manifest) -> Result<Writes, Error> {
        let Deployment { client, id, .. } = &**self.job;
        manifest.records(&manifest::topic(id).ensure(client).await?, client.now_ms())
    }

    async fn restore(
        &self,
        shards: &mut Shards,
        stores: &BTreeSet<usize>,
        progress: Restoring<'_>,
    ) -> Result<(), Setback> {
        let changelogs = Vec::from_iter(stores.iter().map(|&it| self.job.changelogs[it].clone()));
        restore(shards, (&changelogs, &(0..self.job.shards).collect()), progress).await
    }

    /// Where the topics end that a round or a rebuild would write to.
    async fn ends(&self) -> Result<Offsets, Error> {
        let positions = self.job.cluster.iter().map(|it| &it.positions).chain(&self.job.positions);
        let topics = self.job.changelogs.iter().chain(positions);
        true_ends(&self.job.client, &Vec::from_iter(topics.flat_map(|it| it.partitions.clone())))
            .await
    }

    async fn has_moved(&self, ends: &Offsets) -> Result<bool, Error> {
        let stored = Manifest::read(&self.job.client, &self.job.id).await?;
        Ok(stored.as_ref() != Some(self.stored) || self.is_in_use(ends).await?)
    }

    async fn is_in_use(&self, ends: &Offsets) -> Result<bool, Error> {
        let Deployment { client, id, cluster, .. } = &**self.job;
        let own = cluster.as_ref().map(|it| &it.instance);
        Ok(self.ends().await? != *ends
            || (!self.stored.cluster_topics.is_empty() && has_members(client, id, own).await?))
    }

    /// What is on its way to the tables between instances.
    async fn superseded(&self, read: &Offsets) -> Result<Vec<Superseded>, Setback> {
        let (all, mut superseded) = (self.job.plan.shuffles(), Vec::new());
        let leads_there =
            |&it: &usize| self.tables.iter().any(|table| table.has_step(all[it].step));
        let shuffles = Vec::from_iter((0..all.len()).filter(leads_there));
        for topic in self.job.repartitions() {
            let ends = true_ends(&self.job.client, &topic.partitions).await?;
            let has_unread = ends.iter().any(|(at, end)| read.get(at).unwrap_or(0) < end);
            // No earlier version can drain them before a refill, and compaction has skipped updates already.
            let must_drain =
                has_unread && self.tables.iter().all(|it| self.refilled_from(it).is_none());
            if let Some(table) = self.tables.iter().find(|table| table.tells_each && must_drain) {
                let why = "it would skip updates that are on their way: run the earlier version with --drain first";
                return Err(self.refusal(table, why.into()));
            }
            superseded.push(Superseded {
                topic: topic.name().into(),
                incarnation: topic.incarnation,
                shuffles: shuffles.clone(),
                ends: topic.partitions.iter().map(|at| ends.get(at).unwrap_or(0)).collect(),
            });
        }
        Ok(superseded)
    }

    fn notes(&self, table: &Derivation) -> StoreNotes {
        self.wanted.notes_of(&self.wanted.stores[table.store]).cloned().unwrap_or_default()
    }

    fn name(&self, table: &Derivation) -> &str {
        &self.job.plan.stores()[table.store].name
    }

    fn refusal(&self, table: &Derivation, why: String) -> Setback {
        let mut message =
            format!("job `{}` cannot rebuild `{}`: {why}", self.job.id, self.name(table));
        if let Some(topic) = self.refilled_from(table) {
            message += &format!(". It needs that because {}", missed(topic));
        }
        Setback::Fatal(Error::new(ErrorKind::Incompatible, message))
    }
}
