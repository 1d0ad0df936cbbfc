//! Decides whether a job fits what an earlier run stored. Nothing here writes.

use std::time::Duration;

use semel_client::Client;
use semel_operators::engine::{Plan, StoreSpec, TopicSpec};
use tokio::time::{Instant, sleep};

use super::manifest::{Manifest, ONE_READER, REQUEST_LAPSES_MS, Request, Store};
use super::notes::{Input, StoreNotes};
use super::unfilled::{self, Earlier};
use super::{committed_from_start, positions, refills, types};
use crate::job::cluster::{self, Instance};
use crate::job::topics::{JobTopic, OwnTopic, true_ends};
use crate::settings::DEFAULT_SHARDS;
use crate::{Error, ErrorKind};

const REQUEST_LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// A job that is about to start.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub client: &'a Client,
    pub job: &'a str,
    pub plan: &'a Plan,
    pub shards: Option<u32>,
    /// Set if it is to run as a cluster.
    pub instance: Option<&'a Instance>,
}

pub(super) struct Verdict {
    /// The manifest that the job needs, without what only topics that are still to be created can tell.
    pub wanted: Manifest,
    /// Set if a running version must hand over first. The error is for when that does not.
    pub replaces: Option<Error>,
}

impl Change<'_> {
    /// Also gives the manifest that is stored. A job that has run keeps its number of shards here.
    pub async fn check(&self) -> Result<(Verdict, Option<Manifest>), Error> {
        let (mut stored, mut request) = Manifest::read_with_request(self.client, self.job).await?;
        let deadline = Instant::now() + Duration::from_millis(REQUEST_LAPSES_MS);
        loop {
            let checked = self.check_against(stored.clone().unwrap_or_default()).await;
            // Another instance may have started meanwhile, and written what looks like a difference.
            let latest = if matches!(checked, Ok(Verdict { replaces: None, .. })) {
                stored.clone()
            } else {
                Manifest::read(self.client, self.job).await?
            };
            if latest == stored {
                let verdict = checked?;
                let is_barred = |it: Request| it.concerns(&verdict.wanted, self.client.now_ms());
                if verdict.replaces.is_none() && request.is_some_and(is_barred) {
                    // The version that asked may have started, stopped or been refused since.
                    if Instant::now() <= deadline {
                        sleep(REQUEST_LOOK_INTERVAL).await;
                        (stored, request) =
                            Manifest::read_with_request(self.client, self.job).await?;
                        continue;
                    }
                    let message =
                        format!("job `{}` is being handed over to another version of it", self.job);
                    return Err(Error::new(ErrorKind::Fenced, message));
                }
                return Ok((verdict, stored));
            }
            stored = latest;
        }
    }

    async fn check_against(&self, stored: Manifest) -> Result<Verdict, Error> {
        let Self { client, job, plan, .. } = *self;
        if !stored.is_settled() {
            // The caller settles it, and asks again.
            return Ok(Verdict { wanted: stored, replaces: None });
        }
        if stored.resetting {
            let message = format!("the reset or import of job `{job}` was cut short: run it again");
            return Err(Error::new(ErrorKind::Incompatible, message));
        }
        let mut differences = Vec::from_iter(positions::loss(client, job, &stored).await?);
        let shards = stored.shards.or(self.shards).unwrap_or(DEFAULT_SHARDS);
        let input = |(index, spec): (usize, &TopicSpec)| {
            let old = stored.inputs.iter().find(|old| *old.topic == *spec.name).cloned();
            let old =
                old.unwrap_or_else(|| Input { topic: spec.name.to_string(), ..Input::default() });
            let is_joined = plan.merging(index).is_some_and(|it| it.is_joined);
            // A shard without a partition could promise nothing of a topic that may come at any time.
            let may_grow = plan.is_timed(index) && plan.patterns().contains_key(&index);
            let first_partitions = match old.first_partitions {
                _ if (is_joined || may_grow) && self.instance.is_some() => ONE_READER,
                // The other shards have promised to send nothing from it, if it has event time.
                ONE_READER => plan.is_timed(index).into(),
                known => known,
            };
            Input { first_partitions, ..old }
        };
        let cluster_topics =
            self.instance.map(|_| cluster::topics(job, plan, shards)).unwrap_or_default();
        let mut manifest = Manifest {
            shards: Some(shards),
            inputs: plan.inputs().iter().enumerate().map(input).collect(),
            outputs: plan.written(),
            cluster_topics: cluster_topics.into_iter().map(|topic| topic.name).collect(),
            dropped: stored.dropped.clone(),
            succession: stored.succession.clone(),
            ..Manifest::default()
        };
        let earlier =
            declared(plan, stored.stores.clone(), &mut manifest.dropped, &mut differences);
        let mut found = Vec::new();
        for spec in plan.stores() {
            let old = earlier.iter().find(|store| *store.name == *spec.name);
            let notes = old.and_then(|old| stored.notes_of(old)).cloned().unwrap_or_default();
            let mut left = Earlier { store: old, notes, is_readable: true };
            let taken = || [manifest.dropped.clone(), stored.succession().topics()].concat();
            let free = || free_topic(job, &spec.name, &earlier, &taken());
            let changelog = old.map_or_else(free, |old| old.changelog.clone());
            let store = self.store(spec, changelog, &manifest, &mut left, &mut differences).await?;
            manifest.stores.push(store);
            found.push(left);
        }
        let mut notes = stored.notes.clone().unwrap_or_default();
        if client.is_remote() {
            let needed = refills::needed(client, job, plan, &stored).await?;
            if !needed.is_empty() && !has_members(client, job, self.instance).await? {
                notes.refills.extend(needed);
            }
        }
        let marked = unfilled::mark(plan, (&stored, &notes), &found, &mut differences);
        notes.stores = manifest.stores.iter().map(|it| it.changelog.clone()).zip(marked).collect();
        notes.rebuilds += u32::from(notes.has_unfilled());
        notes.superseded.retain(|it| manifest.cluster_topics.contains(&it.topic));
        manifest.notes = Some(notes);
        if !differences.is_empty() {
            let message = format!(
                "job `{job}` does not fit its stored state: {}. Undo the change, declare it with \
                 `rename_store`, `drop_store` or --drop-store, or start afresh with `semel job reset` or another job id",
                differences.join("; ")
            );
            return Err(Error::new(ErrorKind::Incompatible, message));
        }
        if !stored.cluster_topics.is_empty() && !stored.same_state_as(&manifest) {
            if has_members(self.client, job, self.instance).await? {
                let why =
                    "another version of it is still running: stop every instance of that first";
                let refusal = self.refusal(&manifest, why);
                return match self.instance.is_some() && manifest.succeeds(&stored) {
                    true => Ok(Verdict { wanted: manifest, replaces: Some(refusal) }),
                    false => Err(refusal),
                };
            }
            self.check_drained(&stored, &mut manifest).await?;
        }
        manifest.dropped.retain(|topic| !manifest.cluster_topics.contains(topic));
        Ok(Verdict { wanted: manifest, replaces: None })
    }

    /// The manifest's entry for a store. Those that it follows are in `manifest` already.
    async fn store(
        &self,
        spec: &StoreSpec,
        changelog: String,
        manifest: &Manifest,
        earlier: &mut Earlier<'_>,
        differences: &mut Vec<String>,
    ) -> Result<Store, Error> {
        let Self { client, job, plan, .. } = *self;
        let (name, topic) = (&spec.name, JobTopic::find(client, &changelog).await?);
        let is_followed = |store: &&Store| spec.follows.iter().any(|name| **name == *store.name);
        let mut clocks = Vec::new();
        for input in spec.clocks.iter().map(|&input| &plan.inputs()[input].name) {
            clocks.push((
                input.to_string(),
                JobTopic::find(client, input).await?.map_or(0, |it| it.incarnation),
            ));
        }
        let new = Store {
            name: name.to_string(),
            kind: spec.kind.clone(),
            key_shape: spec.key_shape.clone(),
            placement: spec.placement.clone(),
            version: spec.version(),
            incarnation: topic.as_ref().map_or(0, |topic| topic.incarnation),
            follows: manifest
                .stores
                .iter()
                .filter(is_followed)
                .map(|it| it.changelog.clone())
                .collect(),
            changelog,
            clocks,
        };
        let checked_print = std::mem::replace(&mut earlier.notes.type_print, types::print(spec));
        let Some(old) = earlier.store else {
            if has_records(client, topic.as_ref()).await? {
                let changelog = &new.changelog;
                differences.push(format!(
                    "the store `{name}` is new, but topic {changelog} holds records already"
                ));
            }
            return Ok(new);
        };
        differences.extend(difference(plan, spec, (old, &earlier.notes), &new));
        if let Some(topic) =
            topic.filter(|_| differences.is_empty() && checked_print != earlier.notes.type_print)
        {
            match types::check_values(client, job, spec, &topic).await {
                // What rows have put into their groups can be made again from the rows.
                Err(error) if error.kind() == ErrorKind::Incompatible && spec.kind == "rows" => {
                    earlier.is_readable = false;
                }
                checked => checked?,
            }
        }
        Ok(new)
    }

    fn refusal(&self, wanted: &Manifest, why: &str) -> Error {
        let job = self.job;
        let message = match wanted.has_unfilled() {
            true => format!("job `{job}` must rebuild a table, and {why}"),
            false => {
                format!("the inputs, stores or shuffles of job `{job}` have changed, and {why}")
            }
        };
        Error::new(ErrorKind::Incompatible, message)
    }

    /// What the earlier version shuffled must have arrived before its topics go.
    async fn check_drained(&self, stored: &Manifest, manifest: &mut Manifest) -> Result<(), Error> {
        let Self { client, job, .. } = *self;
        for (index, name) in stored.cluster_topics.iter().enumerate() {
            if manifest.cluster_topics.contains(name) {
                continue;
            }
            if let Some(topic) =
                JobTopic::find(client, name).await?.filter(|_| index >= cluster::FIXED_TOPICS)
            {
                let only = std::slice::from_ref(&topic);
                let offsets = positions::stored(client, job, stored, only).await?;
                let ends = true_ends(client, &topic.partitions).await?;
                if ends.iter().any(|(partition, end)| offsets.get(partition).unwrap_or(0) < end) {
                    let why = format!(
                        "topic {name} holds unread records: run the earlier version with --drain first"
                    );
                    return Err(self.refusal(manifest, &why));
                }
            }
            manifest.dropped.push(name.clone());
        }
        Ok(())
    }
}

/// Whether the job's group has a member other than this instance.
pub(crate) async fn has_members(
    client: &Client,
    job: &str,
    except: Option<&Instance>,
) -> Result<bool, Error> {
    match client.admin().describe_group(job).await {
        Ok(group) => Ok(group
            .members
            .iter()
            .any(|it| except.is_none_or(|own| !own.is_named(it.instance_id.as_deref())))),
        Err(error) if error.kind() == semel_client::ErrorKind::UnknownGroup => Ok(false),
        Err(error) => Err(error.into()),
    }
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
    // Only a sum of floats has this part, and its table holds the value.
    let is_needless = |store: &mut Store| store.name.ends_with(".exact") && is_gone(&store.name);
    dropped.extend(stores.extract_if(.., is_needless).map(|store| store.changelog));
    for Store { name, .. } in stores.iter().filter(|store| is_gone(&store.name)) {
        if !name.split_once('.').is_some_and(|(whole, _)| is_gone(whole)) {
            differences.push(format!("it no longer has the store `{name}`"));
        }
    }
    stores
}

fn difference(
    plan: &Plan,
    spec: &StoreSpec,
    (old, notes): (&Store, &StoreNotes),
    new: &Store,
) -> Option<String> {
    let name = &old.name;
    let has_other_source = old.follows.len() != new.follows.len()
        || old.follows.iter().any(|source| !new.follows.contains(source));
    let new_clock =
        new.clocks.iter().find(|clock| !old.clocks.is_empty() && !old.clocks.contains(clock));
    Some(if !spec.continues(&old.kind) {
        format!("the store `{name}` was of the kind \"{}\" and is now \"{}\"", old.kind, new.kind)
    } else if old.key_shape != new.key_shape {
        format!("the keys of `{name}` were {} and are now {}", old.key_shape, new.key_shape)
    } else if old.version > new.version {
        let (was, is) = (old.version, new.version);
        format!(
            "`{name}` has had {was} upgrades and the job declares {is}; every `upgrade_store` must stay"
        )
    } else if old.incarnation != new.incarnation {
        format!("topic {}, which held the store `{name}`, was deleted", old.changelog)
    } else if has_other_source && unfilled::new_reasons(plan, name, notes).next().is_none() {
        format!(
            "the table `{name}` holds rows from another table than it follows now, and needs `rebuild_store`"
        )
    } else if let Some((topic, _)) = new_clock {
        let step = name.split('.').next().unwrap_or(name);
        format!(
            "topic {topic} is new to `{step}`, or was created again, so its records could reopen what has closed"
        )
    } else {
        return None;
    })
}

/// A renamed store keeps its topic, so a new store with the old name needs another.
pub(crate) fn free_topic(job: &str, store: &str, stores: &[Store], dropped: &[String]) -> String {
    let mut topic = OwnTopic::changelog_name(job, store);
    let base_len = topic.len();
    for number in 2.. {
        if stores.iter().all(|store| store.changelog != topic) && !dropped.contains(&topic) {
            break;
        }
        topic.replace_range(base_len.., &format!(".{number}"));
    }
    topic
}

async fn has_records(client: &Client, topic: Option<&JobTopic>) -> Result<bool, Error> {
    let Some(topic) = topic else { return Ok(false) };
    let consumer = client.consumer(committed_from_start()).await?;
    let starts = consumer.start_offsets(&topic.partitions).await?;
    Ok(consumer.end_offsets(&topic.partitions).await? != starts)
}
