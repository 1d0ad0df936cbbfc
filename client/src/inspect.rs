//! What only the built-in broker can tell a monitor.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use semel_broker::api::{FetchPartition, FetchRequest, IsolationLevel};
use semel_broker::{Broker, DiskReadings, Readings};
use semel_storage::batch::{Marker, RecordBatch};

use crate::address::Address;
use crate::client::Client;
use crate::embedded::{Embedded, convert};
use crate::error::Result;
use crate::topic::TopicPartition;

/// How far markers are looked for.
const SCAN_BYTES: usize = 8 << 20;

/// What has become of some records' transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has committed, or they are in none.
    Committed,
    /// It has aborted.
    Aborted,
    /// It has not ended.
    Open,
}

impl Client {
    /// Where another process finds the broker, if it can.
    #[doc(hidden)]
    pub fn address(&self) -> Option<Address> {
        self.backend.address()
    }

    /// What the built-in broker has measured of itself; `None` for a remote one.
    #[doc(hidden)]
    pub fn broker_readings(&self) -> Option<Readings> {
        self.own_broker().map(|broker| broker.readings())
    }

    /// Measures the built-in broker's directory, and knows nothing of a remote one's. This blocks.
    #[doc(hidden)]
    pub fn broker_disk(&self) -> DiskReadings {
        self.own_broker().map(|broker| broker.disk_readings()).unwrap_or_default()
    }

    /// The fates of the batches from an offset on, even behind an open transaction. It leaves out those
    /// whose markers are far away, and knows none on a remote broker.
    #[doc(hidden)]
    pub async fn fates(&self, at: &TopicPartition, from: i64) -> Result<Vec<(Range<i64>, Fate)>> {
        let Some(broker) = self.own_broker() else { return Ok(Vec::new()) };
        let producers = self.admin().describe_producers(at).await?;
        let partition = FetchPartition {
            partition: convert::partition(at),
            offset: from,
            max_bytes: SCAN_BYTES,
        };
        let request = FetchRequest {
            partitions: vec![partition],
            isolation: IsolationLevel::ReadUncommitted,
            max_wait: Duration::ZERO,
            min_bytes: 0,
            max_bytes: SCAN_BYTES,
        };
        let found = broker.call(request).await.and_then(|mut it| it.partitions.pop().transpose());
        let found = found.map_err(convert::error)?.unwrap_or_default();

        let (mut fates, mut unended) = (Vec::new(), BTreeMap::<i64, Vec<Range<i64>>>::new());
        for batch in RecordBatch::split(found.batches).map_while(std::result::Result::ok) {
            let header = batch.header();
            let offsets = header.base_offset..header.next_offset();
            if let Ok(Some(marker)) = batch.marker() {
                let fate = if marker == Marker::Commit { Fate::Committed } else { Fate::Aborted };
                let ended = unended.remove(&header.producer_id).unwrap_or_default();
                fates.extend(ended.into_iter().map(|offsets| (offsets, fate)));
            } else if header.is_transactional() {
                unended.entry(header.producer_id).or_default().push(offsets);
            } else {
                fates.push((offsets, Fate::Committed));
            }
        }
        for producer in producers {
            let Some(start) = producer.transaction_start else { continue };
            let batches = unended.remove(&producer.id).unwrap_or_default().into_iter();
            fates.extend(batches.filter(|it| it.start >= start).map(|it| (it, Fate::Open)));
        }
        Ok(fates)
    }

    pub(crate) fn own_broker(&self) -> Option<Broker> {
        self.own_backend().map(Embedded::broker)
    }

    pub(crate) fn own_backend(&self) -> Option<&Embedded> {
        let backend: &dyn Any = &*self.backend;
        backend.downcast_ref()
    }
}
