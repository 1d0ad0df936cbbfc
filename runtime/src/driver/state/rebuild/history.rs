//! Whether reading a topic again gives a table each record once.

use semel_client::{Offsets, RecordRef};
use semel_operators::engine::{Behind, Derivation};

use crate::Error;
use crate::job::Deployment;
use crate::job::letter::{OwnedRecord, Story, first_waiting};
use crate::job::manifest::Manifest;
use crate::job::notes::Notes;
use crate::job::topics::{JobTopic, committed_from_start, loss, read_to_end};

/// The inner error says why it would not. `read` is how far the job has read.
pub(super) async fn check(
    job: &Deployment,
    manifest: &Manifest,
    table: &Derivation,
    had_rows: bool,
    read: &Offsets,
) -> Result<Result<(), String>, Error> {
    let Behind::Topic(input) = table.behind else { return Ok(Ok(())) };
    let (client, topic) = (&job.client, job.source(input));
    let first_read = manifest.notes.as_ref().and_then(|it| it.first_read.get(topic.name()));
    let starts = starts(job, table, topic).await?;
    let loss = match first_read == Some(&topic.incarnation) {
        true => loss(client, topic, &starts, table.needs_only_latest(&job.plan)).await?,
        false => Some(format!("{} may not be the topic that the job first read", topic.name())),
    };
    match loss {
        Some(loss) if had_rows => {
            return Ok(Err(format!(
                "{loss}, so it would lose what those records put in. To start it from what is left, \
                 give it a new name, and drop the old one"
            )));
        }
        Some(loss) => tracing::warn!("{loss}, so a new table gets only what is left"),
        None => {}
    }
    if !table.keeps_rows && has_letters_from(job, topic, read).await? {
        return Ok(Err(format!(
            "dead letters from {} would count now, and again when they come back. Start the job \
             without `rebuild_store`, resend or dismiss them, and let it drain",
            topic.name()
        )));
    }
    Ok(Ok(()))
}

/// Where a table's records begin. An aggregate goes without those that a reset has left out.
pub(super) async fn starts(
    job: &Deployment,
    table: &Derivation,
    topic: &JobTopic,
) -> Result<Offsets, Error> {
    let consumer = job.client.consumer(committed_from_start()).await?;
    let mut starts = consumer.start_offsets(&topic.partitions).await?;
    let notes = Manifest::read(&job.client, &job.id).await?.and_then(|it| it.notes);
    // Its offsets mean nothing in another topic of that name.
    let is_same = |notes: &Notes| notes.first_read.get(topic.name()) == Some(&topic.incarnation);
    if let Some(notes) = notes.filter(|notes| !table.keeps_rows && is_same(notes)) {
        notes.skip_left_out(&mut starts);
    }
    Ok(starts)
}

/// Whether any wait, or are on their way back.
async fn has_letters_from(
    job: &Deployment,
    input: &JobTopic,
    read: &Offsets,
) -> Result<bool, Error> {
    let is_from_input = |record: &RecordRef<'_>| {
        let origin =
            Story::split_off(&mut OwnedRecord::of(record).headers()).and_then(|it| it.origin);
        origin.is_some_and(|(topic, ..)| topic == input.name())
    };
    let first_waiting = first_waiting(&job.client, &job.id).await?;
    let waiting = job.dead_letters.iter().map(|topic| (topic, first_waiting));
    let returning = job.returned.iter().map(|it| (it, read.get(&it.partitions[0]).unwrap_or(0)));
    let mut has_any = false;
    for (topic, first) in Vec::from_iter(waiting.chain(returning)) {
        read_to_end(&job.client, topic, |record| {
            has_any |= record.offset >= first && is_from_input(record);
            Ok(())
        })
        .await?;
    }
    Ok(has_any)
}
