//! Deals a stopped job's entries to another number of shards.

use std::collections::BTreeMap;

use semel_client::Client;
use semel_operators::engine::Placement;

use super::file::InputTopic;
use super::follow::Follower;
use super::route::Route;
use super::survey::Survey;
use super::switch::{Next, Switch};
use crate::job::manifest::Manifest;
use crate::job::topics::transactional_producer;
use crate::monitor::meter::PROGRESS;
use crate::{Error, ErrorKind};

/// `sharded` names further topics that have a partition for each shard.
pub(crate) async fn reshard(
    client: &Client,
    job: &str,
    old: &Manifest,
    shards: u32,
    sharded: Vec<String>,
) -> Result<(), Error> {
    let was = old.shards.unwrap_or(shards);
    let survey = Survey {
        client,
        job,
        manifest: old,
        kind: ErrorKind::Incompatible,
        doing: format!("change job `{job}` from {was} shards to {shards}"),
        run_how: format!("with --shards {was} --drain"),
    };
    survey.check_current().await?;
    let routes = old.stores.iter().map(|store| Route::of(store, [was, shards]));
    let routes = routes.collect::<Result<Vec<_>, _>>().map_err(|cause| survey.refusal(cause))?;
    transactional_producer(client, job, "rounds").await?;
    let own = survey.own_partitions().await?;
    let ends = survey.settled_ends(&own).await?;
    if let Some(partition) = survey.undelivered(&ends).await? {
        return Err(survey.undelivered_refusal(&partition));
    }
    for store in old.stores.iter().filter(|store| store.placement == Placement::Pinned) {
        survey.check_no_calls(store).await?;
    }
    let topics = survey.input_topics().await?;
    let inputs = survey.inputs(&topics).await?;

    tracing::info!(target: PROGRESS, "moving the state from {was} shards to {shards}");
    let mut manifest = Manifest { shards: Some(shards), ..old.clone() };
    // The positions in topics that patterns match belong to no shard, and stay where they are.
    for (topic, read) in topics.iter().zip(&inputs) {
        let named = manifest.inputs.iter_mut().filter(|it| it.topic == topic.name());
        named.for_each(|input| input.start_at(topic, &InputTopic::offsets(read)));
    }
    let mut switch = Switch::begin((client, job), old, manifest).await?;
    let filled = async {
        let is_moved =
            |it: &Placement| matches!(it, Placement::ByKey { .. } | Placement::Everywhere);
        let mut follower = Follower::new(client, old, is_moved).await?;
        while let Some(changes) = follower.next(&ends).await? {
            let writes = Route::deal(&routes, &switch.changelogs, &changes, client.now_ms());
            switch.write(writes.map_err(|cause| survey.refusal(cause))?).await?;
        }
        match survey.settled_ends(&own).await? == ends {
            true => Ok(()),
            false => Err(survey.refusal("it has run meanwhile: stop every instance first")),
        }
    };
    let filled = filled.await;
    let replaced = old.succession().replaced;
    let next = Next { replaced, call_salts: BTreeMap::new(), letters_of: None, obsolete: sharded };
    switch.end(filled.map(|()| next)).await
}
