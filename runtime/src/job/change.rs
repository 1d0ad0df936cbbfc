//! Decides whether a job fits what an earlier run stored. Nothing here writes.

use semel_client::{Client, TopicPartition};
use semel_operators::StepError;
use semel_operators::engine::{Plan, StoreSpec, TopicSpec};

use super::manifest::{Manifest, Store};
use super::records::read_from;
use super::{JobTopic, committed_from_start, unreadable};
use crate::{Error, ErrorKind};

/// How many of a changelog's oldest and of its newest records are read with the new type.
const SAMPLE_RECORDS: usize = 256;

/// The manifest that a plan needs, without the incarnations of changelogs that are still to be created.
pub(super) async fn plan(
    client: &Client,
    job: &str,
    plan: &Plan,
    shards: Option<u32>,
    stored: Option<&Manifest>,
) -> Result<Manifest, Error> {
    let stored = stored.cloned().unwrap_or_default();
    if stored.resetting {
        let message =
            format!("the reset of job `{job}` was cut short: run `semel job reset` again");
        return Err(Error::new(ErrorKind::Incompatible, message));
    }
    let mut differences = Vec::new();
    if let Some((was, is)) = stored.shards.zip(shards).filter(|(was, is)| was != is) {
        differences.push(format!("it has {was} shards, not {is}"));
    }
    let names = |topics: &[TopicSpec]| topics.iter().map(|topic| topic.name.to_string()).collect();
    let mut manifest = Manifest {
        shards: stored.shards.or(shards),
        inputs: names(plan.inputs()),
        outputs: names(plan.outputs()),
        dropped: stored.dropped,
        ..Manifest::default()
    };
    let earlier = declared(plan, stored.stores, &mut manifest.dropped, &mut differences);
    let find = |name: &str| earlier.iter().find(|store| store.name == name);

    for spec in plan.stores() {
        let old = find(&spec.name);
        let changelog = old.map_or_else(
            || free_topic(job, &spec.name, &earlier, &manifest.dropped),
            |old| old.changelog.clone(),
        );
        let topic = JobTopic::find(client, &changelog).await?;
        match old {
            Some(old) => differences.extend(difference(old, spec, topic.as_ref())),
            None if fullest(client, topic.as_ref()).await?.is_some() => differences.push(format!(
                "the store `{}` is new, but topic {changelog} holds records already",
                spec.name
            )),
            None => {
                for source in spec.follows.iter().filter_map(|name| find(name)) {
                    let topic = JobTopic::find(client, &source.changelog).await?;
                    if fullest(client, topic.as_ref()).await?.is_some() {
                        differences.push(format!(
                            "the table `{}` is new, and would miss the rows that `{}` has already",
                            spec.name, source.name
                        ));
                    }
                }
            }
        }
        if old.is_some() && differences.is_empty() {
            read_sample(client, job, spec, topic.as_ref()).await?;
        }
        manifest.stores.push(Store {
            name: spec.name.to_string(),
            kind: spec.kind.clone(),
            key_shape: spec.key_shape.clone(),
            version: spec.version(),
            changelog,
            incarnation: 0,
        });
    }
    if differences.is_empty() {
        return Ok(manifest);
    }
    let message = format!(
        "job `{job}` does not fit its stored state: {}. Undo the change, declare it with \
         `rename_store` or `drop_store`, or start afresh with `semel job reset` or another job id",
        differences.join("; ")
    );
    Err(Error::new(ErrorKind::Incompatible, message))
}

/// The stored stores after the plan's renames and drops, each of which covers a step's further stores.
fn declared(
    plan: &Plan,
    mut stores: Vec<Store>,
    dropped: &mut Vec<String>,
    differences: &mut Vec<String>,
) -> Vec<Store> {
    fn part<'a>(name: &'a str, of: &str) -> Option<&'a str> {
        name.strip_prefix(of).filter(|rest| rest.is_empty() || rest.starts_with('.'))
    }
    for (old, new) in &plan.changes().renames {
        let has = |name: &str| stores.iter().any(|store| store.name == name);
        if has(old) && has(new) {
            differences.push(format!("`{old}` cannot be renamed, as there is a store `{new}` too"));
        }
        for store in &mut stores {
            store.name =
                part(&store.name, old).map_or(store.name.clone(), |part| format!("{new}{part}"));
        }
    }
    let is_dropped = |store: &mut Store| {
        plan.changes().drops.iter().any(|name| part(&store.name, name).is_some())
    };
    dropped.extend(stores.extract_if(.., is_dropped).map(|store| store.changelog));

    let is_gone = |name: &str| plan.stores().iter().all(|spec| *spec.name != *name);
    for Store { name, .. } in stores.iter().filter(|store| is_gone(&store.name)) {
        if !name.split_once('.').is_some_and(|(whole, _)| is_gone(whole)) {
            differences.push(format!("it no longer has the store `{name}`"));
        }
    }
    stores
}

fn difference(old: &Store, new: &StoreSpec, changelog: Option<&JobTopic>) -> Option<String> {
    let name = &old.name;
    Some(if old.kind != new.kind {
        format!("the store `{name}` was of the kind \"{}\" and is now \"{}\"", old.kind, new.kind)
    } else if old.key_shape != new.key_shape {
        format!("the keys of `{name}` were {} and are now {}", old.key_shape, new.key_shape)
    } else if old.version > new.version() {
        let (was, is) = (old.version, new.version());
        format!(
            "`{name}` has had {was} upgrades and the job declares {is}; every `upgrade_store` must stay"
        )
    } else if changelog.is_none_or(|changelog| changelog.incarnation != old.incarnation) {
        format!("topic {}, which held the store `{name}`, was deleted", old.changelog)
    } else {
        return None;
    })
}

/// A renamed store keeps its topic, so a new store with the old name needs another.
fn free_topic(job: &str, store: &str, stores: &[Store], dropped: &[String]) -> String {
    let mut topic = format!("{job}-changelog.{store}");
    let base_len = topic.len();
    for number in 2.. {
        if stores.iter().all(|store| store.changelog != topic) && !dropped.contains(&topic) {
            break;
        }
        topic.replace_range(base_len.., &format!(".{number}"));
    }
    topic
}

/// The longest partition of a changelog, with its start and end, unless all are empty.
async fn fullest(
    client: &Client,
    topic: Option<&JobTopic>,
) -> Result<Option<(TopicPartition, i64, i64)>, Error> {
    let Some(topic) = topic else { return Ok(None) };
    let consumer = client.consumer(committed_from_start()).await?;
    let starts = consumer.start_offsets(&topic.partitions).await?;
    let ends = consumer.end_offsets(&topic.partitions).await?;
    let spans =
        starts.iter().zip(ends.iter()).map(|((at, start), (_, end))| (at.clone(), start, end));
    Ok(spans.filter(|(_, start, end)| end > start).max_by_key(|(_, start, end)| end - start))
}

/// Most changes of type show in any value. This finds them before a running instance is fenced, and also
/// for a store that is on disk and so is not read in full when the job starts.
async fn read_sample(
    client: &Client,
    job: &str,
    store: &StoreSpec,
    changelog: Option<&JobTopic>,
) -> Result<(), Error> {
    let Some((partition, start, end)) = fullest(client, changelog).await? else { return Ok(()) };
    let newest = Some(end - SAMPLE_RECORDS as i64).filter(|&newest| newest > start);
    let mut slice = store.slice();
    for offset in newest.into_iter().chain([start]) {
        let batches = read_from(client, &partition, offset).await?;
        let records = batches.iter().flat_map(|batch| batch.records_from(batch.start()));
        for record in records.take(SAMPLE_RECORDS) {
            let record = record.map_err(|error| unreadable(&partition, error))?;
            (slice.restore(record.key.unwrap_or_default(), record.value))
                .map_err(|error| misread(job, &partition, &error))?;
        }
    }
    Ok(())
}

/// A changelog holds a value that its store's type cannot take.
pub(crate) fn misread(job: &str, changelog: &TopicPartition, cause: &StepError) -> Error {
    let message = format!(
        "job `{job}` does not fit its stored state in {changelog}: {cause}. Undo the change, or \
         declare it with `upgrade_store`"
    );
    Error::new(ErrorKind::Incompatible, message)
}
