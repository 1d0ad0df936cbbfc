//! Deals stored entries to the shards of new changelogs.

use std::collections::BTreeMap;

use semel_operators::engine::{Placement, Placer, further_keys};

use super::file::Changes;
use crate::job::change::free_topic;
use crate::job::manifest::{Manifest, Store};
use crate::job::topics::{JobTopic, Writes};

/// Where the entries of one store go. Its errors are causes, for the caller to put into a refusal.
pub(super) enum Route {
    SameShard { shards: u32 },
    AllShards { shards: u32 },
    ByKey { placer: Placer, shards: [u32; 2], store: String, has_timers: bool },
}

/// The stored value of a timer of `expire` that is for one key.
const LONE_TIMER: &[u8] = &[0, 0xc4, 0];

impl Route {
    pub fn of(store: &Store, [from, to]: [u32; 2]) -> Result<Self, String> {
        Ok(match &store.placement {
            Placement::ByKey { shape, after } if from != to => Self::ByKey {
                placer: Placer::new(shape, *after).ok_or_else(|| own_encoding(&store.name))?,
                shards: [from, to],
                store: store.name.clone(),
                has_timers: store.kind == "writes",
            },
            Placement::Everywhere => Self::AllShards { shards: to },
            _ => Self::SameShard { shards: to },
        })
    }

    pub fn spread(
        routes: &[Self],
        changes: &Changes,
        mut put: impl FnMut(u32, &[u8], Option<&[u8]>) -> Result<(), String>,
    ) -> Result<(), String> {
        let route = routes.get(changes.store).ok_or(NO_SUCH_STORE)?;
        let mut deal = |key: &[u8], value: Option<&[u8]>| {
            let only = |shard| shard..shard + 1;
            let shards = match route {
                Self::SameShard { shards } if changes.shard < *shards => only(changes.shard),
                Self::SameShard { .. } => return Err(NO_SUCH_STORE.into()),
                Self::AllShards { shards } => 0..*shards,
                // Finding each key where it was shows that its shape tells the truth.
                Self::ByKey { placer, shards: [from, to], store, .. } => placer
                    .shard(key, *to)
                    .filter(|_| placer.shard(key, *from) == Some(changes.shard))
                    .map(only)
                    .ok_or_else(|| own_encoding(store))?,
            };
            shards.into_iter().try_for_each(|shard| put(shard, key, value))
        };
        for (key, value) in &changes.entries {
            match (route, value) {
                // Each key gets a timer of its own. One that outlives the shared timer fires without effect.
                (Self::ByKey { placer, has_timers: true, .. }, Some(timer)) => {
                    deal(key, Some(LONE_TIMER))?;
                    for other in further_keys(timer) {
                        deal(&placer.with_key(key, other), Some(LONE_TIMER))?;
                    }
                }
                _ => deal(key, value.as_deref())?,
            }
        }
        Ok(())
    }

    /// The records for some changes, with a buffer for each shard that gets any.
    pub fn deal(
        routes: &[Self],
        changelogs: &[JobTopic],
        changes: &Changes,
        now_ms: i64,
    ) -> Result<Writes, String> {
        let topic = changelogs.get(changes.store).ok_or(NO_SUCH_STORE)?;
        let mut buffers = BTreeMap::new();
        Self::spread(routes, changes, |shard, key, value| {
            let buffer = buffers.entry(shard).or_insert_with(|| topic.new_buffer());
            buffer.push(now_ms, Some(key), value, &[]).map_err(|error| error.to_string())
        })?;
        let partition = |shard: u32| topic.partitions[shard as usize].clone();
        Ok(buffers.into_iter().map(|(shard, buffer)| (partition(shard), buffer)).collect())
    }
}

const NO_SUCH_STORE: &str = "it has entries of a store or a shard that its manifest lacks";

fn own_encoding(store: &str) -> String {
    format!(
        "the keys of `{store}` have an encoding of their own, which their shape does not describe, so \
         they cannot move to other shards: keep the number of shards"
    )
}

/// Gives each store a changelog that is not `taken`. A cluster may go on describing a topic for a while after
/// it was deleted, so those of the job's last state must be.
pub(super) fn rename_changelogs(job: &str, manifest: &mut Manifest, taken: &[String]) {
    let (mut names, mut stores) = (BTreeMap::new(), Vec::<Store>::new());
    for store in manifest.stores.drain(..) {
        let changelog = free_topic(job, &store.name, &stores, taken);
        names.insert(store.changelog.clone(), changelog.clone());
        stores.push(Store { changelog, ..store });
    }
    for followed in stores.iter_mut().flat_map(|store| &mut store.follows) {
        names.get(&*followed).into_iter().for_each(|name| followed.clone_from(name));
    }
    let notes = manifest.notes.get_or_insert_default();
    let noted = std::mem::take(&mut notes.stores).into_iter();
    notes.stores = noted.filter_map(|(old, it)| Some((names.get(&old)?.clone(), it))).collect();
    manifest.stores = stores;
}
