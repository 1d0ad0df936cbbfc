//! Takes a stopped job back to a savepoint.

use std::collections::BTreeMap;

use semel_client::{Client, Offsets, TopicPartition};
use semel_operators::engine::{InputUse, Placement, is_pattern};

use super::file::{Frame, InputTopic};
use super::job::{check_stopped, manifest};
use super::route::Route;
use super::savepoints::Reader;
use super::savepoints::catalog::{Catalog, Content, Entry};
use super::survey::Survey;
use super::switch::{Next, Switch, settle};
use crate::job::manifest::{Manifest, Store};
use crate::job::notes::Input;
use crate::job::positions;
use crate::job::routing::{Places, places_topic, stored_matches};
use crate::job::topics::{
    JobTopic, OwnTopic, committed_from_start, has_lost_records, tombstones_kept_ms,
    watermark_metadata,
};
use crate::{Error, ErrorKind, Savepoint};

/// Gives a stopped job the state, timers, watermarks and dead letters of a [`Savepoint`], and has it read its
/// input again from there. What it has written stays, so results reach its outputs a second time.
///
/// At its next start the job makes each topic of a [`Table::write`](crate::Table::write) equal to the table.
///
/// An input that was finished since is open again, and wall-clock timers that have come due fire. A call that was
/// not pending at the savepoint may get a new idempotency key, and always does if its value has changed. A job in
/// the built-in broker's process that is still running fails at its next commit.
///
/// It is refused without [`accept_loss`](Self::accept_loss) if input may be gone. That covers records that were
/// deleted or that a salvage dropped, and a deleted topic that a pattern had matched. On Kafka it also covers any
/// compacted stream, and a table's topic once the savepoint is older than its `delete.retention.ms`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rewind {
    job: String,
    savepoint: u64,
    accepts_loss: bool,
}

/// What a [`Rewind`] leads to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RewindPlan {
    /// Where it goes back to.
    pub savepoint: Savepoint,
    /// Each input partition, with the offsets that are read again.
    pub inputs: Vec<(TopicPartition, std::ops::Range<i64>)>,
    /// What has been written since the savepoint, and so is written again.
    pub outputs: Vec<Repeat>,
    /// At most so many late records are set aside again.
    pub late_records: u64,
    /// How many dead letters wait afterwards, in place of those that wait now.
    pub dead_letters: u64,
    /// The steps whose calls are made again.
    pub calls: Vec<String>,
    /// The job's stores that the savepoint lacks.
    pub added_stores: Vec<String>,
    /// The savepoint's stores that the job has since renamed, dropped or changed in kind.
    pub removed_stores: Vec<String>,
}

/// An output that gets results a second time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repeat {
    /// Its name.
    pub topic: String,
    /// At most so many records. Transaction markers and other writers' records count too.
    pub records: u64,
    /// The sinks that follow it. Only a client in the broker's process knows them.
    pub sinks: Vec<String>,
}

impl Rewind {
    /// A rewind to the savepoint with this [id](Savepoint::id).
    pub fn new(job_id: impl AsRef<str>, savepoint: u64) -> Self {
        Self { job: job_id.as_ref().into(), savepoint, accepts_loss: false }
    }

    /// Whether to go on although records that the job should read again are gone. Otherwise that is an error.
    pub fn accept_loss(self, accepts_loss: bool) -> Self {
        Self { accepts_loss, ..self }
    }

    /// Says what it would lead to, and fails if the input is not there. It changes nothing, and the job may
    /// be running.
    pub async fn plan(&self, client: &Client) -> Result<RewindPlan, Error> {
        let (now, catalog) =
            (manifest(client, &self.job).await?, Catalog::read(client, &self.job).await?);
        Ok(self.check(client, &now, catalog.find(&self.job, self.savepoint)?).await?.0)
    }

    /// Rewinds the job. If this is cut short, its next start finds it either as it was or rewound.
    pub async fn run(self, client: &Client) -> Result<RewindPlan, Error> {
        let job = &*self.job;
        manifest(client, job).await?;
        check_stopped(client, job).await?;
        settle(client, job, false).await?;
        let (now, catalog) = (manifest(client, job).await?, Catalog::read(client, job).await?);
        let saved @ (_, content) = catalog.find(job, self.savepoint)?;
        let (plan, new) = self.check(client, &now, saved).await?;
        let shards = new.shards.unwrap_or(0);
        let routes = new.stores.iter().map(|store| Route::of(store, [shards; 2]));
        let routes = routes.collect::<Result<Vec<_>, _>>().map_err(|it| self.refusal(it))?;

        // If it gets a new position in every topic, it keeps those that show which topics are gone.
        let places = Places::read(client, job, &now).await?;
        let keeps_places = new.inputs.iter().any(|it| is_pattern(&it.topic))
            && places.names().all(|name| new.reads(name));
        let obsolete = Vec::from_iter((!keeps_places).then(|| places_topic(job).name));

        let mut switch = Switch::begin((client, job), &now, new).await?;
        let filled = async {
            let mut reader = Reader::open(client, job, saved).await?;
            while let Some(frame) = reader.next().await? {
                if let Frame::Changes(changes) = frame {
                    let writes =
                        Route::deal(&routes, &switch.changelogs, &changes, client.now_ms());
                    switch.write(writes.map_err(|cause| self.refusal(cause))?).await?;
                }
            }
            // Retention may have taken records meanwhile.
            self.check(client, &now, saved).await.map(drop)
        };
        let filled = filled.await;
        let calls = content.manifest.stores.iter().zip(&switch.changelogs);
        let calls = calls.filter(|(store, _)| store.placement == Placement::Pinned);
        let salt = |(old, new): (&Store, &JobTopic)| {
            (new.incarnation, content.succession.call_salt(old.incarnation))
        };
        // A start that was cut short may have left rows of each earlier state in the tables' topics.
        let mut replaced = now.succession().replaced;
        replaced.extend(now.stores.iter().filter(|store| !store.name.contains('.')).cloned());
        let (call_salts, letters_of) = (calls.map(salt).collect(), Some(self.savepoint));
        let next = Next { replaced, call_salts, letters_of, obsolete };
        switch.end(filled.map(|()| next)).await.map(|()| plan)
    }

    /// Also gives the manifest to go on with.
    async fn check(
        &self,
        client: &Client,
        now: &Manifest,
        (entry, content): (&Entry, &Content),
    ) -> Result<(RewindPlan, Manifest), Error> {
        let job = &*self.job;
        let savepoint = entry.savepoint().expect("it has its content");
        let mut new = Manifest { notes: Some(content.notes.clone()), ..content.manifest.clone() };
        let (doing, run_how) = Default::default();
        let survey =
            Survey { client, job, manifest: now, kind: ErrorKind::Invalid, doing, run_how };
        let since = |(topic, end): (String, i64)| {
            let records = end - content.written.get(&topic).unwrap_or(&0);
            (topic, records.max(0) as u64)
        };
        let mut written = BTreeMap::from_iter(survey.written().await?.into_iter().map(since));
        let late_records = written.remove(&OwnTopic::late_records(job).name).unwrap_or(0);

        let mut inputs = Vec::new();
        for (name, saved) in self.inputs(client, now, (entry, content)).await? {
            let name = &name;
            let topic = JobTopic::find(client, name).await?;
            let topic =
                topic.filter(|it| saved.is_none_or(|saved| saved.incarnation == it.incarnation));
            let Some(topic) = topic else {
                let cause = format!(
                    "its input {name} has been deleted since; `semel job reset` starts afresh"
                );
                return Err(self.refusal(cause));
            };
            if written.get(name).is_some_and(|&records| records > 0) {
                return Err(self.refusal(format!(
                    "it reads {name}, which it has written to since, so it would read the results of \
                     both runs. Use `semel job reset`, with a position for that topic"
                )));
            }
            let notes = new.notes.get_or_insert_default();
            // An input that the job got later goes back to where it then began.
            let removed = Manifest { inputs: notes.removed.clone(), ..Manifest::default() };
            let only = std::slice::from_ref(&topic);
            let chosen = saved.map_or_else(|| removed.first_offsets(only), InputTopic::offsets);
            let floor = content.manifest.pattern_of(name).and_then(|it| content.input(it));
            let least_ms = saved
                .or(floor)
                .and_then(|it| it.partitions.iter().map(|it| it.watermark_ms).min()?);
            let is_table = now.use_of(name) == Some(InputUse::Table);
            let reached = positions::stored(client, job, now, only).await?;
            let offsets = (chosen, least_ms, &reached);
            let offsets = self.places(client, (&topic, is_table), offsets, entry.time_ms).await?;
            let again = |(at, from): (&TopicPartition, i64)| {
                (at.clone(), from..from.max(reached.get(at).unwrap_or(0)))
            };
            inputs.extend(offsets.iter().map(again));
            if content.manifest.inputs.iter().all(|input| input.topic != *name) {
                notes.removed.retain(|input| input.topic != *name);
                notes.removed.push(Input { topic: name.clone(), ..Input::default() });
            }
            let all = new.inputs.iter_mut().chain(&mut notes.removed);
            all.filter(|it| it.topic == *name).for_each(|input| input.start_at(&topic, &offsets));
        }
        for input in new.inputs.iter_mut().filter(|it| is_pattern(&it.topic)) {
            let floor =
                content.input(&input.topic).and_then(|it| it.partitions[..].first()?.watermark_ms);
            input.first_offsets = floor.map(|ms| (0, vec![(0, watermark_metadata(ms))]));
        }

        let lacks = |all: &[Store], store: &Store| {
            let kind = |it: &Store| (it.name.clone(), it.kind.clone(), it.key_shape.clone());
            !store.name.contains('.') && all.iter().all(|it| kind(it) != kind(store))
        };
        let names = |stores: &[Store], choose: &dyn Fn(&Store) -> bool| {
            Vec::from_iter(stores.iter().filter(|it| choose(it)).map(|it| it.name.clone()))
        };
        let plan = RewindPlan {
            savepoint,
            inputs,
            late_records,
            dead_letters: content.letters,
            calls: names(&now.stores, &|it| it.placement == Placement::Pinned),
            added_stores: names(&now.stores, &|it| lacks(&new.stores, it)),
            removed_stores: names(&new.stores, &|it| {
                now.shards.is_some() && lacks(&now.stores, it)
            }),
            outputs: repeats(client, job, written).await?,
        };
        Ok((plan, new))
    }

    /// The topics that the job read then or reads now, each with its place in the savepoint.
    async fn inputs<'a>(
        &self,
        client: &Client,
        now: &Manifest,
        (entry, content): (&Entry, &'a Content),
    ) -> Result<BTreeMap<String, Option<&'a InputTopic>>, Error> {
        let mut matches = stored_matches(client, &self.job, now).await?;
        matches.extend(stored_matches(client, &self.job, &content.manifest).await?);
        let places = Places::read(client, &self.job, now).await?;
        let lost = |manifest| places.lost(manifest, &matches, entry.time_ms);
        if let Some(name) = lost(now).or(lost(&content.manifest)).filter(|_| !self.accepts_loss) {
            return Err(self.refusal(format!(
                "it has since read a topic {name} that was deleted, so the second run could lack records \
                 that the first had. Choose a later savepoint, or add --accept-loss"
            )));
        }
        let matched = matches.iter().map(|topic| {
            let saved =
                content.input(topic.name()).filter(|it| it.incarnation == topic.incarnation);
            (topic.name().to_owned(), saved)
        });
        let named = content.manifest.inputs.iter().chain(&now.inputs).map(|input| &input.topic);
        let named = named.filter(|it| !is_pattern(it)).map(|it| (it.clone(), content.input(it)));
        Ok(matched.chain(named).collect())
    }

    /// Where to read each partition of an input. One that was added gets the least watermark of the others.
    async fn places(
        &self,
        client: &Client,
        (topic, is_table): (&JobTopic, bool),
        (chosen, least_ms, reached): (Offsets, Option<i64>, &Offsets),
        time_ms: i64,
    ) -> Result<Offsets, Error> {
        let consumer = client.consumer(committed_from_start()).await?;
        let starts = consumer.start_offsets(&topic.partitions).await?;
        let settings = client.admin().topic_settings(topic.name()).await?;
        let is_young = client.now_ms() - time_ms < tombstones_kept_ms(&settings);
        let compacted: Offsets = match client.is_remote() {
            _ if !topic.compacted => Offsets::new(),
            // A table needs only each key's last record, or its tombstone.
            true if is_table && is_young => Offsets::new(),
            true if is_table => consumer.end_offsets(&topic.partitions).await?,
            // Kafka does not say how far it has compacted.
            true => reached.clone(),
            false => (client.admin().describe_storage().await?.into_iter())
                .map(|it| (it.partition, it.compacted_before))
                .collect(),
        };
        let mut places = Offsets::new();
        for (at, start) in starts.iter() {
            let offset = chosen.get(at).unwrap_or(0);
            let loss = if offset < start {
                Some(format!("offsets {offset} to {} of {at} have been deleted", start - 1))
            } else if Some(offset) < compacted.get(at) {
                Some(format!("compaction may have removed records of {at} from offset {offset} on"))
            } else {
                has_lost_records(&settings).then(|| format!("a salvage dropped records of {at}"))
            };
            if let Some(loss) = loss.filter(|_| !self.accepts_loss) {
                return Err(self.refusal(format!(
                    "{loss}, so the second run could lack records that the first had. Choose a later \
                     savepoint, or add --accept-loss"
                )));
            }
            let least = || least_ms.map(watermark_metadata).unwrap_or_default();
            let metadata = chosen.metadata(at).map_or_else(least, String::from);
            places.insert_with_metadata(at.clone(), offset.max(start), metadata);
        }
        Ok(places)
    }

    fn refusal(&self, cause: String) -> Error {
        let Self { job, savepoint, .. } = self;
        Error::new(
            ErrorKind::Invalid,
            format!("cannot rewind job `{job}` to savepoint {savepoint}: {cause}"),
        )
    }
}

/// A sink shows as a hold on its topic.
async fn repeats(
    client: &Client,
    job: &str,
    written: BTreeMap<String, u64>,
) -> Result<Vec<Repeat>, Error> {
    let stored =
        if client.is_remote() { Vec::new() } else { client.admin().describe_storage().await? };
    let prefix = format!("{job}:sink:");
    let repeat = |(topic, records): (String, u64)| {
        let first = stored.iter().find(|it| it.partition.topic() == topic);
        let holders = first.into_iter().flat_map(|it| &it.holders);
        let sinks = holders.filter_map(|(group, _)| Some(group.strip_prefix(&prefix)?.into()));
        Repeat { sinks: sinks.collect(), topic, records }
    };
    Ok(written.into_iter().map(repeat).collect())
}
