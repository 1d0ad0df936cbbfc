//! The waiting dead letters of a job that goes back in its input. One whose record is read again would take
//! effect twice if it were sent back as well, so it is dismissed. An import brings the letters that go with its state.

use semel_client::{Client, Offsets, Producer, RecordRef, TopicPartition};
use semel_operators::engine::{InputUse, StoredOrigin};

use crate::job::letter::{OwnedRecord, Resent, Story, Unsunk, first_waiting};
use crate::job::manifest::Manifest;
use crate::job::positions;
use crate::job::topics::{JobTopic, OwnTopic, Writes, committed_from_start, read_to_end};
use crate::{Error, ErrorKind};

pub(super) struct Replay<'a> {
    client: &'a Client,
    job: &'a str,
    /// Where the job will read; `None` if it gets other state, with letters of its own.
    offsets: Option<&'a Offsets>,
    /// Whether it will make again what its timers and windows have made, if that is known.
    repeats_timers: Option<bool>,
}

impl<'a> Replay<'a> {
    pub fn over_all((client, job): (&'a Client, &'a str)) -> Self {
        Self { client, job, offsets: None, repeats_timers: None }
    }

    /// Fails if some dead letter may or may not be made again. It changes nothing.
    pub async fn check(
        (client, job): (&'a Client, &'a str),
        (manifest, inputs): (&Manifest, &[JobTopic]),
        offsets: &'a Offsets,
        keeps_state: bool,
    ) -> Result<Self, Error> {
        let mut replay = Self { client, job, offsets: Some(offsets), repeats_timers: None };
        let Some(letters) = replay.letters().await? else { return Ok(replay) };
        let partitions = Vec::from_iter(offsets.iter().map(|(at, _)| at.clone()));
        let consumer = client.consumer(committed_from_start()).await?;
        let starts = consumer.start_offsets(&partitions).await?;
        let reached = match manifest.resetting {
            true => consumer.end_offsets(&partitions).await?,
            false => positions::stored(client, job, manifest, inputs).await?,
        };
        if offsets.iter().all(|(at, offset)| reached.get(at) <= Some(offset)) {
            replay.repeats_timers = Some(false);
        } else if !keeps_state && offsets.iter().all(|(at, it)| starts.get(at) >= Some(it)) {
            replay.repeats_timers = Some(true);
        }
        replay.check_returned(manifest).await?;
        let first = first_waiting(client, job).await?;
        read_to_end(client, &letters, |letter| {
            if letter.offset < first || replay.repeats(letter).is_some() {
                return Ok(());
            }
            let message = format!(
                "the dead letter at offset {} of job `{job}` holds what a timer or a window made, \
                 which the job may make again from its new position. Dismiss it first, with `semel \
                 dead-letters dismiss`",
                letter.offset
            );
            Err(Error::new(ErrorKind::Invalid, message))
        })
        .await?;
        Ok(replay)
    }

    /// The topic that letters come back through goes with the job's state.
    async fn check_returned(&self, manifest: &Manifest) -> Result<(), Error> {
        let Self { client, job, .. } = *self;
        let topic = JobTopic::find(client, &OwnTopic::returned(job).name).await?;
        let Some(topic) = topic.filter(|_| !manifest.resetting) else { return Ok(()) };
        let read = positions::stored(client, job, manifest, std::slice::from_ref(&topic)).await?;
        let first = read.get(&topic.partitions[0]).unwrap_or(0);
        read_to_end(client, &topic, |letter| {
            if letter.offset < first || self.repeats(letter) == Some(true) {
                return Ok(());
            }
            let message = format!(
                "dead letters have been sent back to job `{job}`, and would be lost. Run it with \
                 --drain first, or delete topic {} to do without them",
                topic.name()
            );
            Err(Error::new(ErrorKind::Invalid, message))
        })
        .await
    }

    /// Call it once the job is fenced. Letters are dealt with in order, so one that goes on waiting is copied
    /// behind the last that is dismissed.
    pub async fn dismiss_repeated(&self) -> Result<(), Error> {
        let Self { client, job, .. } = *self;
        let Some(letters) = self.letters().await? else { return Ok(()) };
        if self.last_repeated(&letters).await?.is_none() {
            return Ok(());
        }
        let producer = Resent::producer(client, job).await?;
        // Only now can nobody else send them back.
        let Some(last) = self.last_repeated(&letters).await? else { return Ok(()) };
        let (waiting, mut kept) =
            (first_waiting(client, job).await?..last.through, letters.new_buffer());
        read_to_end(client, &letters, |letter| {
            if waiting.contains(&letter.offset) && self.repeats(letter) != Some(true) {
                let headers = Vec::from_iter(letter.headers().flatten());
                kept.push(letter.timestamp, letter.key, letter.value, &headers)?;
            }
            Ok(())
        })
        .await?;
        let writes = vec![(letters.partitions[0].clone(), kept), last.record(client, job).await?];
        Ok(producer.transact(writes, None).await.map(drop)?)
    }

    async fn letters(&self) -> Result<Option<JobTopic>, Error> {
        JobTopic::find(self.client, &OwnTopic::dead_letters(self.job).name).await
    }

    async fn last_repeated(&self, letters: &JobTopic) -> Result<Option<Resent>, Error> {
        let (first, mut last) = (first_waiting(self.client, self.job).await?, None);
        read_to_end(self.client, letters, |letter| {
            if letter.offset >= first && self.repeats(letter) == Some(true) {
                last = Some(Resent::through(letter));
            }
            Ok(())
        })
        .await?;
        Ok(last)
    }

    /// Whether the job will come to this letter's record again, if that is known.
    fn repeats(&self, letter: &RecordRef<'_>) -> Option<bool> {
        let Some(offsets) = self.offsets else { return Some(true) };
        let mut headers = Vec::from_iter(letter.headers().flatten());
        let Some(story) = Story::split_off(&mut headers) else { return Some(false) };
        // A sink does not go back with its job.
        if story.held.as_deref().and_then(Unsunk::decode).is_some() {
            return Some(false);
        }
        story.origin.map_or(self.repeats_timers, |origin| Some(is_ahead(&origin, offsets)))
    }
}

fn is_ahead((topic, partition, offset): &StoredOrigin, offsets: &Offsets) -> bool {
    // A partition that has no position is read from its start.
    offsets.iter().any(|(at, _)| at.topic() == topic)
        && Some(*offset) >= offsets.get(&TopicPartition::new(&**topic, *partition))
}

/// Makes exported letters wait again. `is_moved` tells an input that is not the topic they came from.
pub(super) async fn put_back(
    (client, producer): (&Client, &Producer),
    (job, manifest): (&str, &Manifest),
    mut letters: Vec<OwnedRecord>,
    offsets: &Offsets,
    is_moved: impl Fn(&str) -> bool,
) -> Result<(), Error> {
    letters.retain(|letter| {
        match Story::split_off(&mut letter.headers()).and_then(|it| it.origin) {
            Some((topic, partition, offset)) if is_moved(&topic) => {
                // Only its own partition can tell whether a row has been replaced since.
                let is_stream = manifest.use_of(&topic) == Some(InputUse::Stream);
                if !is_stream {
                    tracing::warn!(
                        topic,
                        partition,
                        offset,
                        "the dead letter of a row stays behind"
                    );
                }
                is_stream
            }
            origin => !origin.is_some_and(|origin| is_ahead(&origin, offsets)),
        }
    });
    if letters.is_empty() {
        return Ok(());
    }
    Ok(producer.write_all(letter_records(client, job, &letters).await?).await.map(drop)?)
}

pub(super) async fn letter_records(
    client: &Client,
    job: &str,
    letters: &[OwnedRecord],
) -> Result<Writes, Error> {
    let topic = OwnTopic::dead_letters(job).ensure(client).await?;
    let mut buffer = topic.new_buffer();
    for letter in letters {
        let OwnedRecord { timestamp_ms, key, value, .. } = letter;
        buffer.push(*timestamp_ms, key.as_deref(), value.as_deref(), &letter.headers())?;
    }
    Ok(vec![(topic.partitions[0].clone(), buffer)])
}
