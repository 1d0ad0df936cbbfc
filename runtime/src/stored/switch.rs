//! Gives a stopped job new changelogs and a new place in its input, all or nothing.
//!
//! | the manifest's stage | after a crash, the next start |
//! | --- | --- |
//! | `Filling` | deletes the new changelogs, and runs on the old state |
//! | `Switched` | finishes the switch, and runs on the new state |
//!
//! Every write is a transaction of `<job>-manifest`, so whoever takes over fences the one before.

use std::collections::BTreeMap;
use std::time::Duration;

use semel_client::{Client, Offsets, Producer};
use semel_operators::engine::is_pattern;
use tokio::time::sleep;

use super::job::{hold_at, input_topics};
use super::route::rename_changelogs;
use super::savepoints::restore_letters;
use crate::job::change::has_members;
use crate::job::manifest::{self, Manifest, Store};
use crate::job::routing::{Places, floor_at, has_places};
use crate::job::succession::{Stage, Succession};
use crate::job::topics::{
    JobTopic, OwnTopic, Writes, ensure_own, transactional_producer, true_ends,
};
use crate::job::{POLL_INTERVAL, positions};
use crate::{Error, ErrorKind};

/// A transaction ends after the records that bring it to this size.
pub(super) const TRANSACTION_BYTES: usize = 4 << 20;
/// Changelogs that have not grown for this long are no longer being filled.
const STANDSTILL: Duration = Duration::from_secs(5);
/// How often to look whether a cluster has stopped describing a deleted topic.
const MAX_LOOKS: usize = 500;

pub(super) struct Switch<'a> {
    client: &'a Client,
    job: &'a str,
    producer: Producer,
    /// As it is stored, with its mark.
    old: Manifest,
    new: Manifest,
    /// In the order of the new manifest's stores.
    pub changelogs: Vec<JobTopic>,
    writes: Writes,
    bytes: usize,
}

/// What the new manifest says besides.
pub(super) struct Next {
    pub replaced: Vec<Store>,
    pub call_salts: BTreeMap<u128, u128>,
    pub letters_of: Option<u64>,
    /// Further topics to delete.
    pub obsolete: Vec<String>,
}

impl<'a> Switch<'a> {
    /// Marks the manifest, and creates changelogs for `new`, whose inputs must have their first offsets.
    pub async fn begin(
        (client, job): (&'a Client, &'a str),
        old: &Manifest,
        mut new: Manifest,
    ) -> Result<Self, Error> {
        let mut taken = Vec::from_iter(old.stores.iter().map(|store| store.changelog.clone()));
        taken.extend(old.dropped.iter().cloned().chain(old.succession().topics()));
        let staged = loop {
            rename_changelogs(job, &mut new, &taken);
            let names = Vec::from_iter(new.stores.iter().map(|store| store.changelog.clone()));
            let known = taken.len();
            for name in &names {
                taken.extend(JobTopic::find(client, name).await?.map(|_| name.clone()));
            }
            if taken.len() == known {
                break names;
            }
        };
        // Asked before too, so that one which is at work is not fenced.
        check_unused(client, job, old).await?;
        let producer = transactional_producer(client, job, "manifest").await?;
        check_unused(client, job, old).await?;
        let mut old = old.clone();
        old.succession.get_or_insert_default().stage = Stage::Filling(staged.clone());
        // An instance that has read the manifest before this takes it for another version's.
        old.notes.get_or_insert_default().rebuilds += 1;
        record((client, job, &producer), &mut old, Offsets::new()).await?;

        let shards = new.shards.unwrap_or(0);
        let created = async {
            transactional_producer(client, job, "rounds").await?;
            ensure_own(client, staged.into_iter().map(|it| OwnTopic::changelog(it, shards))).await
        };
        match created.await {
            Ok(changelogs) => Ok(Self {
                client,
                job,
                producer,
                old,
                new,
                changelogs,
                writes: Vec::new(),
                bytes: 0,
            }),
            Err(error) => {
                // The first error is the one to report, and the next start tidies up too.
                let _ = conclude((client, job, &producer), old).await;
                Err(explained(job, error))
            }
        }
    }

    pub async fn write(&mut self, writes: Writes) -> Result<(), Error> {
        for write in writes {
            self.bytes += write.1.size();
            self.writes.push(write);
            if self.bytes >= TRANSACTION_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.bytes) > 0 {
            self.producer.transact(std::mem::take(&mut self.writes), None).await?;
        }
        Ok(())
    }

    /// Switches to the new changelogs if they have been filled, and otherwise deletes them.
    pub async fn end(mut self, filled: Result<Next, Error>) -> Result<(), Error> {
        let prepared = async { self.prepare(filled?).await }.await;
        let Self { client, job, producer, old, mut new, .. } = self;
        if prepared.is_err() {
            if Manifest::read(client, job).await.is_ok_and(|now| now.as_ref() == Some(&old)) {
                // The first error is the one to report, and the next start tidies up too.
                let _ = conclude((client, job, &producer), old).await;
            }
            return prepared;
        }
        record((client, job, &producer), &mut new, Offsets::new()).await?;
        conclude((client, job, &producer), new).await
    }

    /// Completes the new manifest.
    async fn prepare(&mut self, next: Next) -> Result<(), Error> {
        self.flush().await?;
        let Self { client, job, old, new, changelogs, .. } = self;
        let Next { replaced, call_salts, letters_of, obsolete: mut names } = next;
        names.extend(
            old.stores.iter().chain(&old.succession().replaced).map(|it| it.changelog.clone()),
        );
        names.extend(old.cluster_topics.iter().chain(&old.dropped).cloned());
        // The job's positions in these go with them.
        names.extend([positions::embedded_topic(job).name, OwnTopic::returned(job).name]);
        names.retain(|name| replaced.iter().all(|store| store.changelog != *name));
        let mut obsolete = Vec::new();
        for name in names {
            let topic = JobTopic::find(client, &name).await?;
            obsolete.extend(topic.map(|topic| (name, topic.incarnation)));
        }
        for (store, changelog) in new.stores.iter_mut().zip(changelogs) {
            store.incarnation = changelog.incarnation;
        }
        new.inputs.iter_mut().for_each(|input| input.first_partitions = 0);
        (new.cluster_topics, new.dropped, new.resetting) = Default::default();
        let notes = new.notes.get_or_insert_default();
        (notes.superseded, notes.positions, notes.refills) = Default::default();
        notes.rebuilds = old.notes.as_ref().map_or(0, |it| it.rebuilds) + 1;
        let stage = Stage::Switched { obsolete, letters_of };
        new.succession = Some(Succession { stage, replaced, call_salts });
        check_unused(client, job, old).await
    }
}

fn explained(job: &str, error: Error) -> Error {
    if error.client_error().is_none_or(|it| it.kind() != semel_client::ErrorKind::Denied) {
        return error;
    }
    let message = format!(
        "job `{job}` needs new changelogs: for this once, allow `Create` on the topics that start with \
         `{job}-`. Its state is as it was. {error}"
    );
    Error::new(ErrorKind::Broker, message)
}

async fn check_unused(client: &Client, job: &str, manifest: &Manifest) -> Result<(), Error> {
    if Manifest::read(client, job).await?.as_ref() == Some(manifest)
        && !has_members(client, job, None).await?
    {
        return Ok(());
    }
    let message =
        format!("job `{job}` has been started or changed meanwhile: stop every instance first");
    Err(Error::new(ErrorKind::Fenced, message))
}

type Writer<'a> = (&'a Client, &'a str, &'a Producer);

/// Stores a manifest, together with offsets for the job's group.
pub(super) async fn record(
    (client, job, producer): Writer<'_>,
    manifest: &mut Manifest,
    offsets: Offsets,
) -> Result<(), Error> {
    let writes = manifest.records(&manifest::topic(job).ensure(client).await?, client.now_ms())?;
    producer.transact(writes, (!offsets.is_empty()).then(|| (job.into(), offsets))).await?;
    Ok(())
}

/// Undoes or finishes a switch that was cut short. If `may_be_alive`, it first waits a while for whoever
/// began it, and does nothing if that has got further.
pub(crate) async fn settle(client: &Client, job: &str, may_be_alive: bool) -> Result<(), Error> {
    let before = progress(client, job).await?;
    if before.0.as_ref().is_none_or(Manifest::is_settled) {
        return Ok(());
    }
    if may_be_alive {
        sleep(STANDSTILL).await;
        if progress(client, job).await? != before {
            return Ok(());
        }
    }
    let producer = transactional_producer(client, job, "manifest").await?;
    match Manifest::read(client, job).await? {
        Some(manifest) => conclude((client, job, &producer), manifest).await,
        None => Ok(()),
    }
}

async fn progress(client: &Client, job: &str) -> Result<(Option<Manifest>, Offsets), Error> {
    let (manifest, mut ends) = (Manifest::read(client, job).await?, Offsets::new());
    if let Some(Stage::Filling(staged)) = manifest.as_ref().map(|it| it.succession().stage) {
        for name in staged {
            if let Some(topic) = JobTopic::find(client, &name).await? {
                ends.merge(true_ends(client, &topic.partitions).await?);
            }
        }
    }
    Ok((manifest, ends))
}

/// Takes the stored manifest from its stage to the settled one.
async fn conclude(writer: Writer<'_>, mut manifest: Manifest) -> Result<(), Error> {
    let (client, job, producer) = writer;
    match std::mem::take(&mut manifest.succession.get_or_insert_default().stage) {
        Stage::Settled => Ok(()),
        Stage::Filling(staged) => {
            manifest.dropped.extend(staged.iter().cloned());
            record(writer, &mut manifest, Offsets::new()).await?;
            for name in staged {
                JobTopic::delete(client, &name).await?;
            }
            Ok(())
        }
        Stage::Switched { obsolete, letters_of } => {
            for (name, incarnation) in &obsolete {
                delete(client, name, *incarnation).await?;
            }
            if let Some(savepoint) = letters_of {
                restore_letters((client, job, producer), savepoint).await?;
            }
            let mut read = manifest.clone();
            read.inputs.extend(manifest.notes.iter().flat_map(|notes| notes.removed.clone()));
            let topics = input_topics(client, job, &read).await?;
            let offsets = read.first_offsets(&topics);
            if letters_of.is_some() {
                rewind_places(writer, &mut manifest, &topics, offsets.clone()).await?;
            } else if has_places(&manifest) {
                // Its positions have stayed, and its group may hold a move that it has yet to follow.
                return record(writer, &mut manifest, Offsets::new()).await;
            }
            hold_at(client, job, &input_topics(client, job, &manifest).await?, &offsets).await?;
            record(writer, &mut manifest, offsets).await
        }
    }
}

/// A rewind leaves the positions in matched topics among the removed inputs, and each pattern's floor as
/// its first offset. This moves them to where a job with patterns keeps them.
async fn rewind_places(
    (client, job, producer): Writer<'_>,
    manifest: &mut Manifest,
    topics: &[JobTopic],
    mut offsets: Offsets,
) -> Result<(), Error> {
    for input in manifest.inputs.iter_mut().filter(|it| is_pattern(&it.topic)) {
        for (offset, metadata) in input.first_offsets.take().into_iter().flat_map(|it| it.1) {
            offsets.insert_with_metadata(floor_at(&input.topic), offset, metadata);
        }
    }
    let places = Places::first_records((client, job), manifest, topics, &offsets).await?;
    if !places.is_empty() {
        producer.transact(places, None).await?;
    }
    let mut removed = std::mem::take(&mut manifest.notes.get_or_insert_default().removed);
    removed.retain(|input| manifest.pattern_of(&input.topic).is_none());
    manifest.notes.get_or_insert_default().removed = removed;
    Ok(())
}

/// One who has taken over may have made a new topic of that name already.
async fn delete(client: &Client, name: &str, incarnation: u128) -> Result<(), Error> {
    for look in 0..MAX_LOOKS {
        match JobTopic::find(client, name).await? {
            Some(topic) if topic.incarnation == incarnation && look == 0 => {
                JobTopic::delete(client, name).await?;
            }
            Some(topic) if topic.incarnation == incarnation => sleep(POLL_INTERVAL).await,
            _ => break,
        }
    }
    Ok(())
}
