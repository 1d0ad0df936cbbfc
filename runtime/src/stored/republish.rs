//! After a rewind, makes each table's topic equal to the table again, before the job runs.
//!
//! The topic has the rows of the state that the rewind replaced. Each key that differs gets its present row
//! or a tombstone. Only the job can encode those, so this is done by its next start.

use std::collections::BTreeMap;

use semel_client::{Offsets, Producer, TopicPartition};
use semel_operators::engine::{EncodedRecord, KeyRange, TableOutput};

use super::entries::{Entries, PASS_BYTES};
use super::switch::{TRANSACTION_BYTES, record};
use crate::job::Deployment;
use crate::job::manifest::Manifest;
use crate::job::topics::JobTopic;
use crate::{Error, ErrorKind};

/// It can be run again after a crash, since no round commits before it has ended.
pub(crate) async fn republish(job: &Deployment) -> Result<(), Error> {
    let Deployment { client, id, .. } = job;
    // Fencing comes first: if the mark is there after it, no other instance has begun its rounds.
    let producer = job.transactional_producer("manifest").await?;
    let stored = Manifest::read(client, id).await?;
    let Some(mut manifest) = stored.filter(|it| it.is_settled()) else { return Ok(()) };
    let replaced = std::mem::take(&mut manifest.succession.get_or_insert_default().replaced);
    if replaced.is_empty() {
        return Ok(());
    }
    for table in job.plan.table_outputs() {
        let (spec, new) =
            (&job.plan.stores()[table.store.index()], &job.changelogs[table.store.index()]);
        // The table may have been renamed since the savepoint.
        let saved = manifest.stores.iter().find(|store| store.changelog == new.name());
        let is_named = |name: &str| name == &*spec.name || saved.is_some_and(|it| it.name == name);
        for old in replaced.iter().filter(|it| is_named(&it.name) && it.key_shape == spec.key_shape)
        {
            let Some(old) = JobTopic::find(client, &old.changelog).await? else { continue };
            // A key is in the same partition of both only if they have as many.
            let pairs = old.partitions.chunks(1).zip(new.partitions.chunks(1));
            let pairs = match old.partitions.len() == new.partitions.len() {
                true => Vec::from_iter(pairs),
                false => vec![(&old.partitions[..], &new.partitions[..])],
            };
            let mut keys = 0;
            for partitions in pairs {
                keys += write_differences((job, &producer), table, partitions).await?;
            }
            tracing::info!(keys, "took topic {} back to the rows of the savepoint", table.topic);
        }
    }
    manifest.dropped.extend(replaced.into_iter().map(|store| store.changelog));
    record((client, id, &producer), &mut manifest, Offsets::new()).await
}

async fn write_differences(
    (job, producer): (&Deployment, &Producer),
    table: &TableOutput,
    (old, new): (&[TopicPartition], &[TopicPartition]),
) -> Result<u64, Error> {
    let (client, spec) = (&job.client, &job.plan.stores()[table.store.index()]);
    let topic = job.outputs.iter().find(|output| output.name() == table.topic);
    let topic = topic.expect("a table's topic is one of the outputs");
    let (mut next, mut count, mut encoded) = (Some(Vec::new()), 0, EncodedRecord::default());
    while let Some(start) = next {
        let range = KeyRange { start: start.clone(), end: None };
        let old = Entries::read(client, (old, true), range, PASS_BYTES).await?;
        let range = KeyRange { start, end: old.next() };
        let new = Entries::read(client, (new, true), range, PASS_BYTES).await?;
        next = new.next().or(old.next());
        let is_read = |(key, _): &(Vec<u8>, _)| next.as_ref().is_none_or(|next| key < next);
        let mut old = BTreeMap::from_iter(old.into_iter().filter(is_read));
        let changed = new.into_iter().filter(|(key, row)| old.remove(key).as_ref() != Some(row));
        let mut rows = Vec::from_iter(changed.map(|(key, row)| (key, Some(row))));
        rows.extend(old.into_keys().map(|key| (key, None)));

        let (mut buffers, mut bytes) = (BTreeMap::new(), 0);
        for (index, (key, row)) in rows.iter().enumerate() {
            table.encode(spec, (key, row.as_deref()), &mut encoded).map_err(|error| {
                let message =
                    format!("cannot write a row of `{}` to {}: {error}", spec.name, table.topic);
                Error::new(ErrorKind::Step, message)
            })?;
            let (key, value) = (encoded.key(), encoded.value());
            let at = topic.partitions[key.map_or(0, |key| topic.partition_of(key))].clone();
            let buffer = buffers.entry(at).or_insert_with(|| topic.new_buffer());
            buffer.push(client.now_ms(), key, value, &encoded.headers())?;
            bytes += 16 + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
            if bytes >= TRANSACTION_BYTES || index + 1 == rows.len() {
                producer.transact(std::mem::take(&mut buffers).into_iter().collect(), None).await?;
                bytes = 0;
            }
        }
        count += rows.len() as u64;
    }
    Ok(count)
}
