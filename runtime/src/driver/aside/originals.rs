//! Reads input records again, for dead letters and late records that an earlier round took in.

use std::collections::{BTreeMap, BTreeSet};

use semel_client::{Consumer, TopicPartition};
use semel_operators::engine::StoredOrigin;

use crate::Error;
use crate::job::Deployment;
use crate::job::letter::OwnedRecord;
use crate::job::topics::{FETCH_WAIT, committed_from_start};

/// Keeps its consumer, which on Kafka takes long to make.
#[derive(Default)]
pub(crate) struct Originals(Option<Consumer>);

impl Originals {
    /// Those of the records that their topics still have.
    pub async fn read(
        &mut self,
        job: &Deployment,
        origins: impl IntoIterator<Item = &StoredOrigin>,
    ) -> Result<BTreeMap<StoredOrigin, OwnedRecord>, Error> {
        let (mut wanted, mut found) = (BTreeMap::<_, BTreeSet<i64>>::new(), BTreeMap::new());
        for (topic, partition, offset) in origins {
            if job.input_topic(topic).is_some() {
                wanted
                    .entry(TopicPartition::new(&**topic, *partition))
                    .or_default()
                    .insert(*offset);
            }
        }
        for (at, mut offsets) in wanted {
            let mut consumer = match self.0.take() {
                Some(consumer) => consumer,
                None => job.client.consumer(committed_from_start()).await?,
            };
            let only = std::slice::from_ref(&at);
            consumer.assign(only).await?;
            let (starts, ends) =
                (consumer.start_offsets(only).await?, consumer.end_offsets(only).await?);
            offsets.retain(|&offset| (starts.get(&at)..ends.get(&at)).contains(&Some(offset)));
            while let Some(&next) = offsets.first() {
                if consumer.position(&at) != Some(next) {
                    consumer.seek(&at, next)?;
                }
                for batch in consumer.poll_batches(FETCH_WAIT).await? {
                    for record in batch.records_from(batch.start()).flatten() {
                        if offsets.contains(&record.offset) {
                            let origin = (at.topic().into(), at.partition(), record.offset);
                            found.insert(origin, OwnedRecord::of(&record));
                        }
                    }
                }
                offsets = offsets.split_off(&consumer.position(&at).unwrap_or(i64::MAX));
            }
            consumer.assign(&[]).await?;
            self.0 = Some(consumer);
        }
        Ok(found)
    }
}
