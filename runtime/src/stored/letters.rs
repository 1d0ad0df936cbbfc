//! The waiting dead letters of a job that goes back in its input. One whose record is read again would take
//! effect twice if it were sent back as well, so it is dismissed.

use semel_client::{Client, Offsets, RecordRef, TopicPartition};

use crate::job::letter::{Resent, Story, first_waiting};
use crate::job::manifest::Manifest;
use crate::job::positions;
use crate::job::topics::{JobTopic, OwnTopic, committed_from_start, read_to_end};
use crate::{Error, ErrorKind};

pub(super) struct Rewind<'a> {
    client: &'a Client,
    job: &'a str,
    /// Where the job will read.
    offsets: &'a Offsets,
    /// Whether it will make again what its timers and windows have made, if that is known.
    repeats_timers: Option<bool>,
}

impl<'a> Rewind<'a> {
    /// Fails if some dead letter may or may not be made again. It changes nothing.
    pub async fn check(
        (client, job): (&'a Client, &'a str),
        (manifest, inputs): (&Manifest, &[JobTopic]),
        offsets: &'a Offsets,
        keeps_state: bool,
    ) -> Result<Self, Error> {
        let mut rewind = Self { client, job, offsets, repeats_timers: None };
        let Some(letters) = rewind.letters().await? else { return Ok(rewind) };
        let partitions = Vec::from_iter(offsets.iter().map(|(at, _)| at.clone()));
        let consumer = client.consumer(committed_from_start()).await?;
        let starts = consumer.start_offsets(&partitions).await?;
        let reached = match manifest.resetting {
            true => consumer.end_offsets(&partitions).await?,
            false => positions::stored(client, job, manifest, inputs).await?,
        };
        if offsets.iter().all(|(at, offset)| reached.get(at) <= Some(offset)) {
            rewind.repeats_timers = Some(false);
        } else if !keeps_state && offsets.iter().all(|(at, it)| starts.get(at) >= Some(it)) {
            rewind.repeats_timers = Some(true);
        }
        let first = first_waiting(client, job).await?;
        read_to_end(client, &letters, |letter| {
            if letter.offset < first || rewind.repeats(letter).is_some() {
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
        Ok(rewind)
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
        let mut headers = Vec::from_iter(letter.headers().flatten());
        let Some(story) = Story::split_off(&mut headers) else { return Some(false) };
        let Some((topic, partition, offset)) = story.origin else { return self.repeats_timers };
        let is_read = self.offsets.iter().any(|(at, _)| at.topic() == topic);
        // A partition that has no position is read from its start.
        let from = self.offsets.get(&TopicPartition::new(topic, partition)).unwrap_or(0);
        Some(is_read && offset >= from)
    }
}
