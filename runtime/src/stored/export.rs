//! Copies a stopped job's manifest, changelogs, waiting dead letters and place in its input to a file. It changes
//! nothing on the broker.

use std::path::Path;

use semel_client::{Client, Offsets};
use semel_operators::engine::Placement;

use super::file::{Frame, Head, Writer};
use super::follow::Follower;
use super::survey::{Letters, Survey};
use crate::job::letter::first_waiting;
use crate::job::manifest::Manifest;
use crate::job::topics::{JobTopic, OwnTopic};
use crate::source::StoredPosition;
use crate::{Error, ErrorKind};

/// Returns the number of changelog records in the file.
pub(super) async fn export(
    client: &Client,
    job: &str,
    manifest: Manifest,
    path: &Path,
) -> Result<u64, Error> {
    let (doing, run_how) = (format!("export job `{job}`"), "with --drain".into());
    let export =
        Survey { client, job, manifest: &manifest, kind: ErrorKind::Invalid, doing, run_how };
    export.check_whole().await?;
    let file = Writer::create(path).await?;
    let own = export.own_partitions().await?;
    let ends = export.settled_ends(&own).await?;
    // Before the ends of the inputs, so that a file which another job loads meanwhile counts as unread.
    let topics = export.input_topics().await?;
    let sources = StoredPosition::export(client, job, &topics).await?;
    if let Some(partition) = export.undelivered(&ends).await? {
        return Err(export.undelivered_refusal(&partition));
    }
    let inputs = export.inputs(&topics).await?;
    file.write(Frame::Head(Box::new(Head { job: job.into(), manifest: manifest.clone(), inputs })))
        .await?;
    copy_letters(&export, &file).await?;
    file.write(Frame::Notes(manifest.notes.clone().unwrap_or_default())).await?;
    for (name, position) in sources {
        file.write(Frame::Source(name, position)).await?;
    }
    for store in manifest.stores.iter().filter(|store| store.placement == Placement::Pinned) {
        export.check_no_calls(store).await?;
    }
    let is_copied = |it: &Placement| matches!(it, Placement::ByKey { .. } | Placement::Everywhere);
    let (mut follower, mut records) = (Follower::new(client, &manifest, is_copied).await?, 0);
    while let Some(changes) = follower.next(&ends).await? {
        records += changes.entries.len() as u64;
        file.write(Frame::Changes(changes)).await?;
    }
    // Every round moves a changelog or a position, so if none moved, all of this is from between two rounds.
    if export.settled_ends(&own).await? != ends
        || Manifest::read(client, job).await?.as_ref() != Some(&manifest)
    {
        return Err(export.refusal("it is running: stop every instance first"));
    }
    file.finish().await?;
    Ok(records)
}

/// The state lacks their effects, so they belong to it.
async fn copy_letters(export: &Survey<'_>, file: &Writer) -> Result<(), Error> {
    let Survey { client, job, .. } = *export;
    file.write(Frame::Letters(Vec::new())).await?;
    let ends = match JobTopic::find(client, &OwnTopic::dead_letters(job).name).await? {
        Some(topic) => export.settled_ends(&topic.partitions).await?,
        None => Offsets::new(),
    };
    let mut waiting = Letters::open(client, job, first_waiting(client, job).await?, &ends).await?;
    while let Some(letters) = waiting.next().await? {
        file.write(Frame::Letters(letters)).await?;
    }
    Ok(())
}
