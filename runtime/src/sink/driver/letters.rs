//! Sets aside the records that a sink refuses, once each.
//!
//! A letter is committed before the position that passes its record. After a crash between the two the
//! record is refused again, so a writer first fences the others and reads which letters there are.

use std::collections::BTreeSet;
use std::sync::Arc;

use semel_client::Producer;

use crate::job::Deployment;
use crate::job::letter::{OwnedRecord, Story, Unsunk};
use crate::job::topics::{FETCH_WAIT, JobTopic, committed_from_start, true_ends};
use crate::sink::position::{Position, covers};
use crate::sink::raw::Raw;
use crate::sink::setback::Setback;
use crate::{Error, ErrorKind};

/// Partitions and offsets.
type Places = BTreeSet<(u32, i64)>;

pub(super) struct Letters {
    job: Arc<Deployment>,
    /// Without the job's id.
    sink: String,
    /// The stored position. No record before it is remembered.
    from: Position,
    drafts: Vec<(Raw, String)>,
    /// What this run has set aside, and does not offer again.
    left_out: Places,
    /// With the records that have a letter, which stays true until it is fenced.
    writer: Option<(Producer, Places)>,
}

impl Letters {
    pub fn new(job: Arc<Deployment>, name: &str) -> Self {
        let sink = name.rsplit('.').next().unwrap_or(name).into();
        let (from, drafts, left_out, writer) = Default::default();
        Self { job, sink, from, drafts, left_out, writer }
    }

    pub fn go_on_from(&mut self, position: &Position) {
        if !covers(&position.offsets, &self.from.offsets) {
            self.writer = None;
        }
        self.from.clone_from(position);
        self.drafts.clear();
        self.left_out.retain(|place| is_ahead(position, place));
        self.writer.iter_mut().for_each(|it| it.1.retain(|place| is_ahead(position, place)));
    }

    pub fn has_any(&self) -> bool {
        !self.left_out.is_empty()
    }

    pub fn leaves_out(&self, record: &Raw) -> bool {
        self.left_out.contains(&record.place())
    }

    pub fn add(&mut self, record: &Raw, cause: String) {
        self.drafts.push((record.clone(), cause));
    }

    /// Commits the letters that have been added.
    pub async fn flush(&mut self) -> Result<(), Setback> {
        let mut drafts = std::mem::take(&mut self.drafts);
        if drafts.is_empty() {
            return Ok(());
        }
        drafts.sort_by_key(|(record, _)| record.place());
        let job = self.job.clone();
        let topic = job.dead_letters.as_ref().expect("a job with dead letters has their topic");
        let failed =
            |error: Error| Setback::TryAgain(format!("cannot write to {}: {error}", topic.name()));
        let (producer, mut written) = match self.writer.take() {
            Some(writer) => writer,
            None => self.take_over(topic).await.map_err(failed)?,
        };
        let (mut buffer, earlier) = (topic.new_buffer(), written.len());
        for (record, cause) in drafts.iter().filter(|it| written.insert(it.0.place())) {
            let origin = record.source();
            if buffer.is_empty() {
                let cause = &cause[..cause.floor_char_boundary(1024)];
                tracing::warn!(%origin, cause, "setting records aside as dead letters; the first");
            }
            let held = Some(Unsunk::new(&self.from.incarnation, cause).encode());
            let story = Story {
                origin: Some(origin.into()),
                step: self.step(),
                error: cause.clone(),
                held,
            };
            let limits = (topic.times, job.client.now_ms());
            story.push(&OwnedRecord::of(&record.record()), limits, &mut buffer).map_err(|why| {
                let cause = format!("{origin}: {cause}; and it cannot become a dead letter: {why}");
                Setback::Stop(ErrorKind::Sink, cause)
            })?;
        }
        if !buffer.is_empty() {
            let writes = vec![(topic.partitions[0].clone(), buffer)];
            producer.transact(writes, None).await.map_err(|error| failed(error.into()))?;
            job.meter.sink_set_aside(written.len() - earlier);
        }
        // Or the loss of this disk would leave a record neither stored nor set aside.
        job.client.replicated().await?;
        self.left_out.extend(drafts.iter().map(|(record, _)| record.place()));
        self.writer = Some((producer, written));
        Ok(())
    }

    fn step(&self) -> String {
        format!("sink {}", self.sink)
    }

    async fn take_over(&self, topic: &JobTopic) -> Result<(Producer, Places), Error> {
        let (client, step) = (&self.job.client, self.step());
        let producer = self.job.transactional_producer(&format!("sink.{}", self.sink)).await?;
        let (mut consumer, mut written) =
            (client.consumer(committed_from_start()).await?, Places::new());
        consumer.assign(&topic.partitions).await?;
        // Past a round's open transaction, behind which letters can lie.
        let (at, ends) = (&topic.partitions[0], true_ends(client, &topic.partitions).await?);
        while consumer.position(at) < ends.get(at) {
            for batch in consumer.poll_batches(FETCH_WAIT).await? {
                for letter in batch.records_from(batch.start()) {
                    let story = Story::split_off(&mut letter?.headers().flatten().collect());
                    if let Some(story) = story.filter(|story| story.step == step)
                        && let Some(unsunk) = story.held.as_deref().and_then(Unsunk::decode)
                        && let Some((name, partition, offset)) = story.origin
                        && (&name, &unsunk.incarnation)
                            == (&self.from.topic, &self.from.incarnation)
                        && is_ahead(&self.from, &(partition, offset))
                    {
                        written.insert((partition, offset));
                    }
                }
            }
        }
        Ok((producer, written))
    }
}

fn is_ahead(position: &Position, (partition, offset): &(u32, i64)) -> bool {
    position.offsets.get(*partition as usize) <= Some(offset)
}
