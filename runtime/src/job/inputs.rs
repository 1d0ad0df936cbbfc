//! Carries what is known of a job's inputs from one manifest to the next.

use std::collections::BTreeSet;

use semel_client::Client;
use semel_operators::engine::Plan;

use super::manifest::Manifest;
use super::notes::Input;
use super::positions;
use crate::Error;
use crate::job::topics::{JobTopic, committed_from_start};

/// Gives the manifest of a job that is about to start what is noted of its inputs, and the offsets that
/// would otherwise be lost with the stored one.
pub(super) async fn carry_over(
    (client, job): (&Client, &str),
    (plan, inputs): (&Plan, &[JobTopic]),
    stored: Option<&Manifest>,
    manifest: &mut Manifest,
) -> Result<(), Error> {
    let mut removed = stored.and_then(|it| it.notes.clone()).unwrap_or_default().removed;
    for input in &mut manifest.inputs {
        if let Some(earlier) = removed.extract_if(.., |it| it.topic == input.topic).next() {
            input.first_offsets = earlier.first_offsets;
        }
    }
    if let Some(stored) = stored {
        // A job in one process moves its position out of the group once it has fenced its last run.
        let is_elsewhere = stored.follows_group() || stored.cluster_topics.is_empty();
        let moves = is_elsewhere && !manifest.cluster_topics.is_empty();
        for topic in topics_read(client, job, stored).await? {
            match manifest.inputs.iter_mut().find(|input| input.topic == topic) {
                Some(kept) if moves => note_position(client, job, stored, kept).await?,
                Some(_) => {}
                None => {
                    let mut gone = Input { topic, ..Input::default() };
                    note_position(client, job, stored, &mut gone).await?;
                    removed.push(gone);
                }
            }
        }
    }
    let uses = manifest.inputs.iter().enumerate();
    let uses = uses.map(|(index, input)| (input.topic.clone(), plan.use_of(index))).collect();
    let notes = manifest.notes.get_or_insert_default();
    (notes.uses, notes.removed) = (uses, removed);
    for input in inputs {
        let is_unknown =
            stored.is_some_and(|it| it.follows_group() && it.was_placed_in(input.name()));
        let first_read = if is_unknown { 0 } else { input.incarnation };
        notes.first_read.entry(input.name().into()).or_insert(first_read);
    }
    Ok(())
}

/// In format 1, only the group knows of the inputs that deploys have removed.
async fn topics_read(
    client: &Client,
    job: &str,
    stored: &Manifest,
) -> Result<BTreeSet<String>, Error> {
    let mut topics = BTreeSet::from_iter(stored.inputs.iter().map(|input| input.topic.clone()));
    if stored.follows_group() {
        let group = client.admin().group_offsets(job).await?;
        topics.extend(group.iter().map(|(at, _)| at.topic().to_owned()));
        topics.retain(|topic| !stored.cluster_topics.contains(topic));
    }
    Ok(topics)
}

async fn note_position(
    client: &Client,
    job: &str,
    stored: &Manifest,
    input: &mut Input,
) -> Result<(), Error> {
    let Some(topic) = JobTopic::find(client, &input.topic).await? else { return Ok(()) };
    let consumer = client.consumer(committed_from_start()).await?;
    let mut offsets = consumer.start_offsets(&topic.partitions).await?;
    offsets.merge(positions::stored(client, job, stored, std::slice::from_ref(&topic)).await?);
    input.start_at(&topic, &offsets);
    Ok(())
}
