//! Creates the topics that a job lacks, all or none, so that a start that fails blocks no later one.

use futures::future::join_all;
use semel_client::{Client, ErrorKind};
use semel_operators::engine::Plan;

use super::manifest::{self, Manifest};
use super::{ensure_all, named_inputs, routing};
use crate::Error;
use crate::job::cluster;
use crate::job::topics::{JobTopic, OwnTopic, true_ends};

/// Whether a job that has run with one manifest has the sharded topics, inputs and outputs of another.
pub(super) fn has_topics_of(stored: &Manifest, wanted: &Manifest) -> bool {
    stored.same_state_as(wanted) && stored.outputs == wanted.outputs
}

/// `wanted` is the manifest that the job is about to store.
pub(super) async fn create_missing(
    client: &Client,
    job: &str,
    plan: &Plan,
    (wanted, stored): (&Manifest, Option<&Manifest>),
) -> Result<(), Error> {
    let own = own_topics(job, plan, wanted);
    let mut missing = Vec::new();
    for spec in plan.named_inputs().chain(plan.outputs()) {
        missing.extend(JobTopic::find(client, &spec.name).await?.is_none().then_some(&*spec.name));
    }
    for topic in &own {
        let is_missing = match JobTopic::find(client, &topic.name).await? {
            None => true,
            // A start with other shards was cut short. On Kafka an operator may have made the topic.
            Some(found) if is_left_over(topic, &found, wanted, stored) && !client.is_remote() => {
                delete_if_empty(client, &found).await?
            }
            Some(_) => false,
        };
        missing.extend(is_missing.then_some(&*topic.name));
    }

    let create = async {
        ensure_all(client, &named_inputs(plan), plan.outputs()).await?;
        ensure_all(client, plan.outputs(), &[]).await?;
        // Each is awaited, since one that is still under way could not be undone.
        let own = own.iter().filter(|topic| missing.contains(&&*topic.name));
        join_all(own.map(|topic| topic.ensure(client)))
            .await
            .into_iter()
            .try_for_each(|it| it.map(drop))
    };
    let Err(error) = create.await else { return Ok(()) };
    // After any other error, another instance may get further with these topics.
    if error.client_error().is_some_and(|it| it.kind() == ErrorKind::Config) {
        for name in missing {
            if let Ok(Some(topic)) = JobTopic::find(client, name).await {
                // The first error is the one to report.
                let _ = delete_if_empty(client, &topic).await;
            }
        }
    }
    Err(error)
}

fn own_topics(job: &str, plan: &Plan, wanted: &Manifest) -> Vec<OwnTopic> {
    let shards = wanted.shards.unwrap_or(crate::settings::DEFAULT_SHARDS);
    let changelog = |store: &manifest::Store| OwnTopic::changelog(store.changelog.clone(), shards);
    let mut topics = Vec::from_iter(wanted.stores.iter().map(changelog));
    if plan.has_dead_letters() {
        topics.extend([OwnTopic::dead_letters(job), OwnTopic::returned(job)]);
    }
    topics.extend(plan.has_late_records().then(|| OwnTopic::late_records(job)));
    if wanted.cluster_topics.is_empty() {
        topics.push(super::positions::embedded_topic(job));
    } else {
        topics.extend(cluster::topics(job, plan, shards));
    }
    topics.extend(routing::has_places(wanted).then(|| routing::places_topic(job)));
    topics.push(manifest::topic(job));
    topics
}

/// Whether it has a partition for each of some other number of shards, and no manifest names it.
fn is_left_over(
    topic: &OwnTopic,
    found: &JobTopic,
    wanted: &Manifest,
    stored: Option<&Manifest>,
) -> bool {
    let is_sharded_in = |manifest: &Manifest| {
        let changelogs = manifest.stores.iter().map(|store| &store.changelog);
        changelogs.chain(&manifest.cluster_topics).any(|name| *name == topic.name)
    };
    found.partitions.len() != topic.partitions as usize
        && is_sharded_in(wanted)
        && !stored.is_some_and(is_sharded_in)
}

async fn delete_if_empty(client: &Client, topic: &JobTopic) -> Result<bool, Error> {
    let is_empty = true_ends(client, &topic.partitions).await?.iter().all(|(_, end)| end == 0);
    if is_empty {
        JobTopic::delete(client, topic.name()).await?;
    }
    Ok(is_empty)
}
