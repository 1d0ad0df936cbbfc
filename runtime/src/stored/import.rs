//! Makes a job's topics from a file that was exported.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use semel_client::{Client, NewTopic, Offsets, ProducerConfig, TopicPartition};
use semel_operators::engine::is_pattern;

use super::file::{Frame, Head, InputTopic, Reader};
use super::job::{clear, start_at};
use super::letters::{Replay, put_back};
use super::route::{Route, rename_changelogs};
use crate::job::manifest::Manifest;
use crate::job::notes::Notes;
use crate::job::routing::floor_at;
use crate::job::topics::{
    JobTopic, OwnTopic, committed_from_start, ensure_own, true_ends, watermark_metadata,
};
use crate::settings::{MAX_SHARDS, check_job_id};
use crate::source::StoredPosition;
use crate::{Error, ErrorKind, StartFrom, StoredJob};

/// Gives a job the state, timers and watermarks that [`StoredJob::export`] wrote to a file.
///
/// Where an input topic is the very one that was exported, the job goes on from its exported offsets. A
/// topic of that name on another broker has other offsets. The job reads it from its start if it is
/// empty and the export left nothing unread; otherwise say where with [`start_from`](Self::start_from)
/// or [`offset`](Self::offset).
///
/// Every partition of a new topic gets the least of the old one's watermarks. Input behind an open transaction
/// counts as unread. If a new topic is empty, other jobs take the files that this job has loaded as new, until it
/// has loaded more of them. On the built-in broker, retention waits for the job from the import on.
///
/// The file is about as large as the job's changelogs, and is streamed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Import {
    path: PathBuf,
    job_id: Option<String>,
    shards: Option<u32>,
    start_from: Option<StartFrom>,
    offsets: Offsets,
    replace: bool,
}

impl Import {
    /// An import under the exported job's id, with its number of shards.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let (job_id, shards, start_from, offsets, replace) = Default::default();
        Self { path: path.as_ref().into(), job_id, shards, start_from, offsets, replace }
    }

    /// Imports under another id.
    pub fn job_id(self, id: impl AsRef<str>) -> Self {
        Self { job_id: Some(id.as_ref().into()), ..self }
    }

    /// Spreads the state over another number of shards.
    pub fn shards(self, shards: u32) -> Self {
        Self { shards: Some(shards), ..self }
    }

    /// Where to read the input from, in place of the exported offsets.
    pub fn start_from(self, from: StartFrom) -> Self {
        Self { start_from: Some(from), ..self }
    }

    /// The offset to read next in one partition. It overrides [`start_from`](Self::start_from).
    pub fn offset(mut self, partition: TopicPartition, offset: i64) -> Self {
        self.offsets.insert(partition, offset);
        self
    }

    /// Whether to delete the state of a job that has the id already. Otherwise that is an error.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Checks the whole file, and only then changes the broker. If this is cut short, the job refuses to
    /// start until it has been imported again.
    pub async fn run(self, client: &Client) -> Result<StoredJob, Error> {
        let (file, mut head) = Reader::open(&self.path).await?;
        let patterns = Vec::from_iter(head.inputs.extract_if(.., |it| is_pattern(&it.name)));
        let job = self.job_id.as_deref().unwrap_or(&head.job);
        check_job_id(job)?;
        let exported_shards = head.manifest.shards.unwrap_or(0);
        let shards = [exported_shards, self.shards.unwrap_or(exported_shards)];
        if !shards.iter().all(|shards| (1..=MAX_SHARDS).contains(shards)) {
            return Err(refusal(format!("the number of shards must be from 1 to {MAX_SHARDS}")));
        }
        let routes = head.manifest.stores.iter().map(|store| Route::of(store, shards));
        let routes = routes.collect::<Result<Vec<_>, _>>().map_err(refusal)?;
        let (mut notes, mut has_letters) = (Notes::default(), false);
        while let Some(frame) = file.next().await? {
            match frame {
                Frame::Changes(changes) => {
                    Route::spread(&routes, &changes, |_, _, _| Ok(())).map_err(refusal)?
                }
                Frame::Letters(_) => has_letters = true,
                Frame::Notes(exported) => notes = exported,
                _ => {}
            }
        }
        let old = Manifest::read(client, job).await?;
        if !self.replace && old.as_ref().is_some_and(|old| !old.resetting && old.shards.is_some()) {
            return Err(refusal(format!(
                "job `{job}` has run on this broker: choose another id, or replace its state with --force"
            )));
        }
        let (inputs, mut offsets) = self.inputs(client, &head).await?;

        let old = old.unwrap_or_default();
        let mut manifest = renamed(job, (&head, notes), &old, shards[1]);
        let replay = match has_letters {
            true => Replay::over_all((client, job)),
            false => Replay::check((client, job), (&old, &inputs), &offsets, true).await?,
        };
        clear(client, job, old).await?;
        replay.dismiss_repeated().await?;
        // The names are stored before the topics exist, so that the next try deletes them.
        manifest.write(client, job).await?;
        let changelogs = manifest.stores.iter().map(|store| store.changelog.clone());
        let changelogs = changelogs.map(|name| OwnTopic::changelog(name, shards[1]));
        let changelogs = ensure_own(client, changelogs).await?;
        self.fill(
            (client, &manifest),
            job,
            &routes,
            &changelogs,
            (&head.inputs, &inputs, &offsets),
        )
        .await?;
        manifest.learn_topics(&inputs, &changelogs);
        manifest.inputs.iter_mut().for_each(|input| input.first_partitions = 0);
        for InputTopic { name, partitions, .. } in &patterns {
            if let Some(ms) = partitions.first().and_then(|place| place.watermark_ms) {
                offsets.insert_with_metadata(floor_at(name), 0, watermark_metadata(ms));
            }
        }
        start_at(client, job, manifest, &inputs, offsets).await?;
        StoredJob::describe(client, job).await
    }

    /// The input topics, which are created if they are missing, and where the job is to read them.
    async fn inputs(
        &self,
        client: &Client,
        head: &Head,
    ) -> Result<(Vec<JobTopic>, Offsets), Error> {
        let (mut topics, mut offsets) = (Vec::new(), Offsets::new());
        for exported in &head.inputs {
            let count = exported.partitions.len() as u32;
            let new = NewTopic::new(&exported.name).partitions(count);
            let new = new.max_batch_bytes(exported.max_batch_bytes);
            let new = if exported.compacted { new.compacted() } else { new };
            let topic = JobTopic::of(client.admin().ensure_topic(new).await?);
            offsets.merge(self.places(client, exported, &topic).await?);
            topics.push(topic);
        }
        match self.offsets.iter().find(|(partition, _)| offsets.get(partition).is_none()) {
            Some((partition, _)) => Err(refusal(format!("the job does not read {partition}"))),
            None => Ok((topics, offsets)),
        }
    }

    async fn places(
        &self,
        client: &Client,
        exported: &InputTopic,
        topic: &JobTopic,
    ) -> Result<Offsets, Error> {
        let consumer = client.consumer(committed_from_start()).await?;
        let starts = consumer.start_offsets(&topic.partitions).await?;
        let ends = true_ends(client, &topic.partitions).await?;
        let mut chosen = match self.start_from {
            Some(from) => from.offsets(client, &topic.partitions).await?,
            None => Offsets::new(),
        };
        chosen.merge(self.offsets.clone());
        // After a restore the exported offsets may hold other records.
        let history = client.admin().describe_topic(topic.name()).await?.history;
        let read: Vec<_> = exported.partitions.iter().map(|place| place.offset).collect();
        let is_same = topic.incarnation == exported.incarnation
            && history.is_none_or(|history| history.shares(exported.branch, &read));
        let has_unread = exported.partitions.iter().any(|place| place.has_unread);
        // No window has closed beyond it, so it suits any partition, however records are dealt to them.
        let least_ms = exported.partitions.iter().map(|place| place.watermark_ms).min().flatten();
        let mut places = Offsets::new();
        for (index, partition) in topic.partitions.iter().enumerate() {
            let [start, end] = [&starts, &ends].map(|offsets| offsets.get(partition).unwrap_or(0));
            let place = exported.partitions.get(index).filter(|_| is_same);
            let offset = match chosen.get(partition).or(place.map(|place| place.offset)) {
                Some(offset) => offset,
                None if is_same || (start == end && !has_unread) => start,
                None => {
                    let doubt = match has_unread {
                        true => "the job had not read all of the exported one",
                        false => "it holds records",
                    };
                    return Err(refusal(format!(
                        "topic {} is not the one that was exported, or was restored from before \
                         that, and {doubt}: say where to read {partition} from, with --from or --offset",
                        exported.name
                    )));
                }
            };
            if !(start..=end).contains(&offset) {
                return Err(refusal(format!(
                    "the job would read {partition} from offset {offset}, but it reaches from {start} to {end}"
                )));
            }
            let watermark_ms = place.map_or(least_ms, |place| place.watermark_ms);
            let metadata = watermark_ms.map(watermark_metadata).unwrap_or_default();
            places.insert_with_metadata(partition.clone(), offset, metadata);
        }
        Ok(places)
    }

    async fn fill(
        &self,
        (client, manifest): (&Client, &Manifest),
        job: &str,
        routes: &[Route],
        changelogs: &[JobTopic],
        (exported, inputs, offsets): (&[InputTopic], &[JobTopic], &Offsets),
    ) -> Result<(), Error> {
        for topic in changelogs {
            if true_ends(client, &topic.partitions).await?.iter().any(|(_, end)| end > 0) {
                return Err(refusal(format!("topic {} holds records: delete it", topic.name())));
            }
        }
        let producer = client.producer(ProducerConfig::new().idempotent(true)).await?;
        let (file, _) = Reader::open(&self.path).await?;
        let mut sources = BTreeMap::new();
        while let Some(frame) = file.next().await? {
            match frame {
                Frame::Changes(changes) => {
                    let writes = Route::deal(routes, changelogs, &changes, client.now_ms());
                    let mut writes = writes.map_err(refusal)?;
                    // A table that every shard has would otherwise make a request of a frame times the shards.
                    while !writes.is_empty() {
                        producer
                            .write_all(writes.split_off(writes.len().saturating_sub(64)))
                            .await?;
                    }
                }
                // Files that were loaded into the old topic have had their effect, wherever it is now.
                Frame::Source(name, position) => {
                    let input = exported.iter().position(|it| it.incarnation == position.topic);
                    let topic = input.map_or(position.topic, |input| inputs[input].incarnation);
                    sources.insert(name, StoredPosition { topic, ..position });
                }
                Frame::Letters(letters) => {
                    let is_moved = |name: &str| {
                        let mut pairs = exported.iter().zip(inputs);
                        pairs.any(|(old, new)| {
                            old.name == name && old.incarnation != new.incarnation
                        })
                    };
                    put_back((client, &producer), (job, manifest), letters, offsets, is_moved)
                        .await?
                }
                Frame::Notes(_) => {}
                Frame::Head(_) | Frame::End => return Err(file.error("it holds two jobs")),
            }
        }
        StoredPosition::import(client, job, inputs, sources).await
    }
}

/// The exported manifest, with changelogs that no earlier state of the job has had.
fn renamed(job: &str, (head, mut notes): (&Head, Notes), old: &Manifest, shards: u32) -> Manifest {
    let taken = old.stores.iter().map(|store| &store.changelog).chain(&old.dropped);
    let taken = Vec::from_iter(taken.cloned().chain(old.succession().topics()));
    (notes.removed, notes.superseded, notes.positions, notes.refills) = Default::default();
    for input in &head.inputs {
        let first_read =
            if head.manifest.was_placed_in(&input.name) { 0 } else { input.incarnation };
        notes.first_read.entry(input.name.clone()).or_insert(first_read);
    }
    let (inputs, outputs) = (head.manifest.inputs.clone(), head.manifest.outputs.clone());
    let mut manifest = Manifest {
        shards: Some(shards),
        inputs,
        outputs,
        stores: head.manifest.stores.clone(),
        resetting: true,
        notes: Some(notes),
        ..Manifest::default()
    };
    rename_changelogs(job, &mut manifest, &taken);
    manifest
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot import: {cause}"))
}
