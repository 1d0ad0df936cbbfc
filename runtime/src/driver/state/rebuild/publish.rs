//! Writes what a rebuild has changed to the changelogs, and asks the table to pass those rows on.

use std::collections::BTreeMap;

use semel_client::Producer;
use semel_operators::engine::{Derivation, Point};

use super::fill::{next_start, page, row};
use crate::driver::shards::Shards;
use crate::job::Deployment;
use crate::job::letter::{Story, encode_held};
use crate::job::topics::{TimeLimits, Writes};
use crate::shard::Setback;

/// A transaction ends after the page that brings it to this size.
const TRANSACTION_BYTES: usize = 4 << 20;

/// A key, and its old and its new value.
type Change = (Vec<u8>, [Option<Vec<u8>>; 2]);

/// Returns how many of the table's rows have changed. With `passes_all`, all count as changed.
pub(super) async fn differences(
    producer: &Producer,
    (table, passes_all): (&Derivation, bool),
    new: &mut Shards,
    old: &mut Shards,
) -> Result<usize, Setback> {
    let (job, mut writes, mut changed) = (new.job().clone(), Writes::new(), 0);
    for &store in &table.stores {
        for shard in 0..job.shards {
            let mut next = Some(Vec::new());
            while let Some(start) = next {
                let changes;
                (changes, next) = compare((new, old), (store, shard), start, passes_all).await?;
                changed += if store == table.store { changes.len() } else { 0 };
                writes.extend(records(&job, table, (store, shard), changes)?);
                if writes.iter().map(|(_, it)| it.size()).sum::<usize>() >= TRANSACTION_BYTES {
                    producer.transact(std::mem::take(&mut writes), None).await?;
                }
            }
        }
    }
    if !writes.is_empty() {
        producer.transact(writes, None).await?;
    }
    Ok(changed)
}

/// The changes to a page of a slice, and where the next page starts.
async fn compare(
    (new, old): (&mut Shards, &mut Shards),
    slice: (usize, u32),
    start: Vec<u8>,
    takes_all: bool,
) -> Result<(Vec<Change>, Option<Vec<u8>>), Setback> {
    let (new, old) = (page(new, slice, start.clone()).await?, page(old, slice, start).await?);
    let next = next_start(&new).into_iter().chain(next_start(&old)).min();
    let mut old = BTreeMap::from_iter(old);
    let mut changes = Vec::new();
    for (key, new) in new {
        let rows = [old.remove(&key), Some(new)];
        changes.extend((takes_all || rows[0] != rows[1]).then_some((key, rows)));
    }
    changes.extend(old.into_iter().map(|(key, old)| (key, [Some(old), None])));
    changes.retain(|(key, _)| next.as_ref().is_none_or(|next| key < next));
    Ok((changes, next))
}

/// A row is passed on as a dead letter that comes back is: once, by a round.
fn records(
    job: &Deployment,
    table: &Derivation,
    (store, shard): (usize, u32),
    changes: Vec<Change>,
) -> Result<Writes, semel_client::Error> {
    let (changelog, now_ms) = (&job.changelogs[store], job.client.now_ms());
    let returned = job.returned.as_ref().filter(|_| store == table.store && table.is_read);
    let mut entries = (changelog.partitions[shard as usize].clone(), changelog.new_buffer());
    let mut rows = returned.map(|topic| (topic.partitions[0].clone(), topic.new_buffer()));
    for (key, values) in changes {
        entries.1.push(now_ms, Some(&key), values[1].as_deref(), &[])?;
        if let Some((_, buffer)) = &mut rows {
            let (record, mut held) = row(table.step, key, now_ms);
            if table.tells_old {
                held.point = Point::Change { rows: values };
            }
            let (step, held) =
                (job.plan.step_name(table.step).into(), Some(encode_held(job, held)));
            Story { origin: None, step, error: "rebuilt".into(), held }.push(
                &record,
                (TimeLimits::default(), now_ms),
                buffer,
            )?;
        }
    }
    Ok([entries].into_iter().chain(rows).filter(|(_, buffer)| !buffer.is_empty()).collect())
}
