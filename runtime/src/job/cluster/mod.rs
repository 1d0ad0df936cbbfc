//! What the instances of one job share when it runs on a remote broker.
//!
//! | topic | has a partition for each shard, and holds |
//! | --- | --- |
//! | `<job>-shards` | next to nothing: the group shares out its partitions, and its offsets carry each owner's [`Status`] |
//! | `<job>-positions` | each shard's offsets and watermarks, since a group's offsets expire |
//! | `<job>-repartition.<id>.<wave>` | the values that cross that wave's shuffles, and their watermarks |

mod instance;
mod marks;
pub(crate) mod repartition;
mod status;
mod superseded;

use semel_operators::engine::Plan;

pub(crate) use instance::Instance;
pub(crate) use marks::{Marks, Received};
pub(crate) use status::Status;
pub(crate) use superseded::Superseded;

use crate::job::topics::{JobTopic, Keep, OwnTopic};

pub(crate) struct Cluster {
    pub instance: Instance,
    pub shards: JobTopic,
    pub positions: JobTopic,
    /// From wave 1 on.
    pub repartitions: Vec<JobTopic>,
    /// For each input, how many shards its partitions are dealt to.
    pub spreads: Vec<u32>,
    pub superseded: Vec<Superseded>,
}

impl Cluster {
    /// The number under which a shuffle's watermarks are promised. It changes when an input comes to have one
    /// reader, whose earlier promises spoke for fewer partitions.
    pub fn promise_number(&self, plan: &Plan, shuffle: usize) -> usize {
        let clocks = plan.clocks_of(&plan.shuffles()[shuffle]).iter();
        shuffle + (clocks.filter(|&&input| self.spreads[input] == 1).count() << u16::BITS)
    }
}

/// How many of [`topics`] come before the repartition topics.
pub(crate) const FIXED_TOPICS: usize = 2;

/// The topics of a [`Cluster`], in the order of its fields.
pub(crate) fn topics(job: &str, plan: &Plan, shards: u32) -> Vec<OwnTopic> {
    let topic = |name, keep| OwnTopic { name, partitions: shards, keep };
    let fixed = ["shards", "positions"].map(|name| topic(format!("{job}-{name}"), Keep::Latest));
    let id = shuffles_id(plan);
    let waves = (1..=plan.last_wave()).map(|wave| format!("{job}-repartition.{id:08x}.{wave}"));
    fixed.into_iter().chain(waves.map(|name| topic(name, Keep::UntilRead))).collect()
}

/// A record names its shuffle by number, so a job with other shuffles needs other topics.
fn shuffles_id(plan: &Plan) -> u32 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for shuffle in plan.shuffles() {
        hasher.update(
            format!("{} {} {}\n", shuffle.wave, shuffle.is_timed(), shuffle.identity).as_bytes(),
        );
    }
    hasher.digest() as u32
}
