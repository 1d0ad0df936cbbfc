//! The stored form of what a dead letter holds: a version byte, then bincode.

use semel_operators::engine::{Held, Point};
use serde::{Deserialize, Serialize};

use super::Unsunk;
use crate::job::Deployment;
use crate::job::topics::{decode_value, encode_versioned};

const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    addresses: Vec<String>,
    point: Point,
    key: Vec<u8>,
    value: Vec<u8>,
    timestamp_ms: i64,
    watermark_ms: i64,
}

/// What finds a step again in the version of the job that fixes the failure, best first. A store keeps its
/// changelog when it is renamed, and its name when it is imported. A shuffle goes by its step and its types.
fn addresses(job: &Deployment, step: usize) -> Vec<String> {
    if let Some(store) = job.plan.anchor(step) {
        let spec = &job.plan.stores()[store];
        let by_name = format!("state for {} of {}", spec.name, spec.key_shape);
        return vec![job.changelogs[store].name().into(), by_name];
    }
    let Some(shuffle) = job.plan.shuffle_at(step) else { return Vec::new() };
    let twins = job.plan.shuffles().iter().filter(|it| it.identity == shuffle.identity);
    vec![format!("{} #{}", shuffle.identity, twins.filter(|it| it.step <= step).count())]
}

/// An address after the renames that the job declares.
fn renamed(job: &Deployment, address: &str) -> String {
    job.plan.changes().renames.iter().fold(address.into(), |address, (old, new)| {
        let address = address.replace(&format!(" for {old} "), &format!(" for {new} "));
        address.replace(&format!(" for {old}."), &format!(" for {new}."))
    })
}

pub(crate) fn encode_held(job: &Deployment, held: Held) -> Vec<u8> {
    let Held { step, point, key, value, timestamp_ms, watermark_ms } = held;
    let addresses = addresses(job, step);
    encode_versioned(VERSION, &Stored { addresses, point, key, value, timestamp_ms, watermark_ms })
}

/// The error says why the job cannot go on with it.
pub(crate) fn decode_held(job: &Deployment, bytes: &[u8]) -> Result<Held, String> {
    if let Some(unsunk) = Unsunk::decode(bytes) {
        return Err(unsunk.refusal());
    }
    let stored = decode_value(VERSION, bytes)
        .map_err(|cause| format!("what this dead letter holds cannot be read: {cause}"))?;
    let Stored { addresses: wanted, point, key, value, timestamp_ms, watermark_ms } = stored;
    let step = (wanted.iter().map(|it| renamed(job, it)))
        .find_map(|it| (0..job.plan.steps()).find(|&step| addresses(job, step).contains(&it)));
    let gone = || {
        format!(
            "the job no longer has the step that this dead letter is for: {}. If its store has been \
             renamed, keep the `rename_store` until the letter is back",
            wanted.last().map_or("", |it| it)
        )
    };
    Ok(Held { step: step.ok_or_else(gone)?, point, key, value, timestamp_ms, watermark_ms })
}
