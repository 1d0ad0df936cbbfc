//! Takes a savepoint from the log alone, while the job may be running.
//!
//! It copies the changelogs as they grow, and ends at a moment when no commit is under way and nothing is
//! between the instances. It knows such a moment by the ends of the job's topics, which are the same before
//! and after it has read the last records. So compaction cannot have taken a record for one past the end.
//! A busy job never has such a moment, and is asked to pause. That serves only to make one.

use std::collections::BTreeMap;
use std::time::Duration;

use semel_client::{Client, Hold, Offsets, ProducerConfig, TopicPartition};
use semel_operators::engine::is_pattern;
use tokio::time::{Instant, sleep};

use super::Savepoint;
use super::catalog::{self, Catalog, Content, PAUSE_KEY};
use super::data::{self, Writer};
use crate::job::POLL_INTERVAL;
use crate::job::letter::first_waiting;
use crate::job::manifest::Manifest;
use crate::job::notes::Input;
use crate::job::routing::Places;
use crate::job::topics::{
    JobTopic, OwnTopic, committed_from_start, encode_versioned, tombstones_kept_ms,
    transactional_producer, true_ends,
};
use crate::stored::file::{Frame, InputTopic};
use crate::stored::follow::Follower;
use crate::stored::job::manifest;
use crate::stored::survey::{Letters, Survey};
use crate::{Error, ErrorKind};

/// How long a request to pause holds, so that the job goes on if whoever asked has died.
pub(crate) const PAUSE_LAPSES: Duration = Duration::from_secs(10);
const REPEAT_INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(90);
/// A job that leaves values unread and commits nothing for this long is not running.
const STANDSTILL: Duration = Duration::from_secs(12);
/// How often it reads on to the changelogs' ends before it asks the job to pause.
const LAPS: usize = 3;

/// What was so at the moment of the savepoint.
struct Cut {
    ends: Offsets,
    inputs: Vec<InputTopic>,
    first_letter: i64,
    written: BTreeMap<String, i64>,
    time_ms: i64,
}

struct Taking<'a> {
    survey: &'a Survey<'a>,
    writer: Writer<'a>,
    follower: Follower,
    /// When it last asked the job to pause, unless it has let it go on since.
    asked_at: Option<Instant>,
}

fn survey<'a>(client: &'a Client, job: &'a str, manifest: &'a Manifest) -> Survey<'a> {
    let doing = format!("take a savepoint of job `{job}`");
    Survey {
        client,
        job,
        manifest,
        kind: ErrorKind::Invalid,
        doing,
        run_how: "with --drain".into(),
    }
}

pub(crate) async fn take(
    client: &Client,
    job: &str,
    is_scheduled: bool,
) -> Result<Savepoint, Error> {
    let manifest = manifest(client, job).await?;
    let survey = survey(client, job, &manifest);
    survey.check_current().await?;
    let producer = transactional_producer(client, job, "savepoints").await?;
    let (catalog, plain) =
        (Catalog::read(client, job).await?, ProducerConfig::new().idempotent(true));
    for entry in catalog.unfinished() {
        data::delete((client, job, &client.producer(plain.clone()).await?), entry.clone()).await?;
    }
    let writer = Writer::begin((client, job, producer), catalog.last_id + 1, is_scheduled).await?;
    let (began, gone) = (Instant::now(), hold_tombstones(&survey, true).await?);
    let follower = Follower::new(client, &manifest, |_| true).await?;
    let mut taking = Taking { survey: &survey, writer, follower, asked_at: None };
    let cut = taking.copy_state().await;
    let resumed = taking.resume().await;
    let is_kept = hold_tombstones(&survey, true).await.map(|now| now == gone);
    hold_tombstones(&survey, false).await?;
    let cut = cut.and_then(|cut| resumed.map(|()| cut)).map_err(|error| match error.kind() {
        ErrorKind::Fenced => survey.refusal("another savepoint was begun meanwhile"),
        _ => error,
    })?;
    if !is_kept? {
        return Err(survey.refusal("compaction removed deletions while it was copied: try again"));
    }
    check_duration(&survey, began.elapsed()).await?;
    let savepoint = taking.finish(cut).await?;
    Catalog::read(client, job).await?.hold_inputs(client, job, &[]).await?;
    Ok(savepoint)
}

/// Whether the job has committed nothing of note since its last savepoint.
pub(crate) async fn is_saved(client: &Client, job: &str, catalog: &Catalog) -> Result<bool, Error> {
    let Some(last) = catalog.entries.values().rev().find_map(|it| it.content.as_ref()) else {
        return Ok(false);
    };
    let manifest = manifest(client, job).await?;
    let survey = survey(client, job, &manifest);
    let ends = true_ends(client, &survey.own_partitions().await?).await?;
    let inputs = survey.inputs(&survey.input_topics().await?).await?;
    Ok(fingerprint(&manifest, &ends, &inputs) == last.fingerprint)
}

fn fingerprint(manifest: &Manifest, ends: &Offsets, inputs: &[InputTopic]) -> u64 {
    let is_state =
        |at: &TopicPartition| manifest.stores.iter().any(|it| it.changelog == at.topic());
    let ends = Vec::from_iter(ends.iter().filter(|it| is_state(it.0)).map(|it| it.1));
    let places = inputs.iter().flat_map(|input| &input.partitions);
    let places = Vec::from_iter(places.map(|place| (place.offset, place.watermark_ms)));
    xxhash_rust::xxh3::xxh3_64(&encode_versioned(0, &(&manifest.stores, ends, places)))
}

/// The job's positions in the topics of patterns that a deploy has removed.
async fn formerly_matched(survey: &Survey<'_>, removed: &[Input]) -> Result<Vec<Input>, Error> {
    let Survey { client, job, manifest, .. } = *survey;
    let (places, mut inputs) = (Places::read(client, job, manifest).await?, Vec::new());
    for name in places.names().filter(|name| !is_pattern(name) && !manifest.reads(name)) {
        if removed.iter().all(|input| input.topic != name)
            && let Some(topic) = JobTopic::find(client, name).await?
        {
            let mut input = Input { topic: name.into(), ..Input::default() };
            input.start_at(&topic, &places.of(std::slice::from_ref(&topic)));
            inputs.push(input);
        }
    }
    Ok(inputs)
}

/// Keeps the changelogs' tombstones as a restore does, or ends that. Gives how far they are gone. If the hold
/// is left behind, the job's next start ends it.
async fn hold_tombstones(survey: &Survey<'_>, holds: bool) -> Result<Vec<i64>, Error> {
    if survey.client.is_remote() {
        return Ok(Vec::new());
    }
    let changelogs = survey.manifest.stores.iter().map(|store| &store.changelog);
    let hold = if holds { Hold::topics(changelogs).only_tombstones() } else { Hold::default() };
    let held = survey.client.admin().hold(&format!("{}:restore", survey.job), hold).await?;
    Ok(held.into_iter().map(|it| it.tombstones_from).collect())
}

/// A remote broker keeps them only for a time.
async fn check_duration(survey: &Survey<'_>, took: Duration) -> Result<(), Error> {
    for store in survey.manifest.stores.iter().filter(|_| survey.client.is_remote()) {
        let settings = survey.client.admin().topic_settings(&store.changelog).await?;
        if took.as_millis() as i64 >= tombstones_kept_ms(&settings) {
            return Err(survey.refusal(format!(
                "the copy took longer than topic {} keeps deletions: raise its delete.retention.ms",
                store.changelog
            )));
        }
    }
    Ok(())
}

impl Taking<'_> {
    async fn copy_state(&mut self) -> Result<Cut, Error> {
        let (survey, Survey { client, job, .. }) = (self.survey, self.survey);
        let mut own = survey.own_partitions().await?;
        // Sources go on while the job pauses, and are no part of a savepoint.
        own.retain(|at| at.topic() != OwnTopic::sources(job).name);
        let letters = JobTopic::find(client, &OwnTopic::dead_letters(job).name).await?;
        own.extend(letters.into_iter().flat_map(|topic| topic.partitions));
        let consumer = client.consumer(committed_from_start()).await?;
        for _ in 0..LAPS {
            self.copy_up_to(&consumer.end_offsets(&own).await?).await?;
        }

        let (deadline, returned) = (Instant::now() + PATIENCE, OwnTopic::returned(job).name);
        let (mut last_ends, mut moved_at) = (Offsets::new(), Instant::now());
        loop {
            let ends = true_ends(client, &own).await?;
            let stable = consumer.end_offsets(&own).await?;
            self.copy_up_to(&stable).await?;
            let undelivered = if stable == ends { survey.undelivered(&ends).await? } else { None };
            if stable == ends && undelivered.is_none() {
                let cut = Cut {
                    // Only now, since the job may have found further topics meanwhile.
                    inputs: survey.inputs(&survey.input_topics().await?).await?,
                    first_letter: first_waiting(client, job).await?,
                    written: survey.written().await?,
                    time_ms: client.now_ms(),
                    ends: ends.clone(),
                };
                if true_ends(client, &own).await? == ends {
                    return Ok(cut);
                }
            }
            if ends != last_ends {
                (last_ends, moved_at) = (ends, Instant::now());
            }
            match undelivered {
                Some(at) if moved_at.elapsed() >= STANDSTILL => {
                    return Err(survey.undelivered_refusal(&at));
                }
                _ if Instant::now() >= deadline => {
                    return Err(survey.refusal("it did not come to rest within 90 s: try again"));
                }
                // A job that pauses does not read those.
                Some(at) if at.topic() == returned => self.resume().await?,
                _ => self.pause().await?,
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn copy_up_to(&mut self, ends: &Offsets) -> Result<(), Error> {
        while let Some(changes) = self.follower.next(ends).await? {
            self.writer.write(Frame::Changes(changes)).await?;
        }
        Ok(())
    }

    async fn pause(&mut self) -> Result<(), Error> {
        if self.asked_at.is_some_and(|at| at.elapsed() < REPEAT_INTERVAL) {
            return Ok(());
        }
        self.asked_at = Some(Instant::now());
        self.tell(Some(&[1])).await
    }

    async fn resume(&mut self) -> Result<(), Error> {
        match self.asked_at.take() {
            Some(_) => self.tell(None).await,
            None => Ok(()),
        }
    }

    async fn tell(&self, value: Option<&[u8]>) -> Result<(), Error> {
        let (Writer { producer, catalog, .. }, now_ms) =
            (&self.writer, self.survey.client.now_ms());
        Ok(producer
            .transact(catalog::record(catalog, now_ms, PAUSE_KEY, value)?, None)
            .await
            .map(drop)?)
    }

    async fn finish(self, cut: Cut) -> Result<Savepoint, Error> {
        let Self { survey, mut writer, .. } = self;
        let Survey { client, job, manifest, .. } = *survey;
        let mut waiting = Letters::open(client, job, cut.first_letter, &cut.ends).await?;
        let mut letters = 0;
        while let Some(some) = waiting.next().await? {
            letters += some.len() as u64;
            writer.write(Frame::Letters(some)).await?;
        }
        if !Manifest::read(client, job).await?.is_some_and(|now| now.same_state_as(manifest)) {
            return Err(survey.refusal("it was reset or changed meanwhile: try again"));
        }
        let mut notes = manifest.notes.clone().unwrap_or_default();
        notes.removed.extend(formerly_matched(survey, &notes.removed).await?);
        writer.entry.time_ms = cut.time_ms;
        writer.entry.content = Some(Content {
            bytes: writer.bytes,
            checksum: writer.sum.digest(),
            fingerprint: fingerprint(manifest, &cut.ends, &cut.inputs),
            manifest: manifest.clone(),
            notes,
            succession: manifest.succession(),
            inputs: cut.inputs,
            written: cut.written,
            letters,
        });
        writer.flush().await?;
        Ok(writer.entry.savepoint().expect("it has its content"))
    }
}
