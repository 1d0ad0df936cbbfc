//! Feeds a job from the program that embeds it.

use semel_client::{Offsets, ProducerConfig};
use semel_operators::Topic;
use semel_operators::engine::EncodedRecord;

use super::App;
use super::prepare::prepared;
use crate::Error;
use crate::job::topics::{encode, to_record};

/// Proof that records are on disk. Pass it to [`Query::after`](crate::Query::after) to see their effect.
#[derive(Clone, Debug)]
pub struct Receipt {
    /// The offset after the last record in each partition.
    pub(super) ends: Offsets,
}

impl App {
    /// Writes a record to a topic, and waits until it is on disk.
    pub async fn send<K: 'static, V: 'static>(
        &self,
        topic: &Topic<K, V>,
        key: K,
        value: V,
    ) -> Result<Receipt, Error> {
        self.send_all(topic, [(key, value)]).await
    }

    /// Writes records to a topic, in order for each key, and waits until all are on disk.
    ///
    /// This is no transaction: after an error, some may have been written.
    pub async fn send_all<K: 'static, V: 'static>(
        &self,
        topic: &Topic<K, V>,
        records: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Receipt, Error> {
        self.write(topic, records.into_iter().map(|(key, value)| (key, Some(value)))).await
    }

    /// Writes a record with a null value, which deletes its key from a table, and waits until it is on disk.
    pub async fn delete<K: 'static, V: 'static>(
        &self,
        topic: &Topic<K, V>,
        key: K,
    ) -> Result<Receipt, Error> {
        self.write(topic, [(key, None)]).await
    }

    async fn write<K: 'static, V: 'static>(
        &self,
        topic: &Topic<K, V>,
        records: impl IntoIterator<Item = (K, Option<V>)>,
    ) -> Result<Receipt, Error> {
        self.while_running(async {
            prepared(self.monitor(), topic.name(), || topic.prepare(true)).await?;
            let connect = || self.client().producer(ProducerConfig::new());
            let producer = self.0.producer.get_or_try_init(connect).await?;
            let (mut encoded, mut deliveries) = (EncodedRecord::default(), Vec::new());
            for (key, value) in records {
                encode(topic, &key, value.as_ref(), &mut encoded)?;
                deliveries.push(producer.send(to_record(topic.name(), &encoded)).await?);
            }
            let mut ends = Offsets::new();
            for delivery in deliveries {
                let delivered = delivery.await?;
                ends.extend(delivered.offset.map(|offset| (delivered.partition, offset + 1)));
            }
            Ok(Receipt { ends })
        })
        .await
    }
}
