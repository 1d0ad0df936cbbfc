//! Records with keys and times, and a rig that forgets quickly.

use std::time::Duration;

use bytes::Bytes;
use semel_broker::BrokerConfig;
use semel_broker::api::*;
use semel_storage::batch::{BatchBuilder, Compression, Marker, ProducerStamp, RecordBatch};

use crate::support::*;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// An offset, and `key=value` or a tombstone's `key`.
pub type Record = (i64, String);

pub fn topic(settings: &[(&str, &str)]) -> TopicConfig {
    let set = |config: TopicConfig, (name, value): &(&str, &str)| config.set(name, value).unwrap();
    settings.iter().fold(TopicConfig::default(), set)
}

/// Any active segment is closed for compaction.
pub fn eager() -> BrokerConfig {
    config().min_compaction_bytes(1)
}

/// Any new record is worth a pass.
pub fn compacted(settings: &[(&str, &str)]) -> TopicConfig {
    topic(
        &[&[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")], settings].concat(),
    )
}

pub fn keyed(time: i64, stamp: Option<ProducerStamp>, records: &[&str]) -> Bytes {
    let mut builder = BatchBuilder::new();
    for record in records {
        let (key, value) = record.split_once('=').map_or((*record, None), |it| (it.0, Some(it.1)));
        builder.push(time, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    builder.finish(Compression::None, stamp).into_bytes()
}

pub fn by(who: ProducerIdentity, base_sequence: i32, transactional: bool) -> Option<ProducerStamp> {
    let (producer_id, producer_epoch) = (who.id, who.epoch);
    Some(ProducerStamp { producer_id, producer_epoch, base_sequence, transactional })
}

pub fn hold() -> HoldRequest {
    HoldRequest { group: GROUP.into(), topics: vec![TOPIC.into()], ..HoldRequest::default() }
}

/// All of these are about partition 0 of [`TOPIC`], unless they take a number or a name.
impl Rig {
    pub fn put(&self, records: &[&str]) -> i64 {
        self.produce(0, keyed(self.clock.now_ms(), None, records)).unwrap()
    }

    /// Writes this many batches, each of which fills a segment of 1 KiB.
    pub fn fill(&self, segments: usize) {
        (0..segments).for_each(|_| _ = self.put(&[&format!("k={}", "x".repeat(900))]));
    }

    /// Starts a transaction, and gives the producer that goes on after it.
    pub fn transact(
        &self,
        id: &str,
        who: ProducerIdentity,
        records: &[&str],
        commit: bool,
    ) -> ProducerIdentity {
        let batch = keyed(self.clock.now_ms(), by(who, 0, true), records);
        let batches = vec![PartitionBatch { partition: partition(0), batch }];
        let request =
            TransactRequest { transactional_id: id.into(), batches, commit, ..round(who, &[]) };
        self.call(request).unwrap().producer
    }

    pub fn finish(&self, id: &str, who: ProducerIdentity, commit: bool) -> ProducerIdentity {
        let request = end_and_raise(who, commit);
        self.call(EndTransactionRequest { transactional_id: id.into(), ..request }).unwrap()
    }

    pub fn commit_offset(&self, offset: i64) {
        self.call(OffsetCommitRequest { offsets: offsets(offset) }).unwrap();
    }

    /// Lets time pass, with the cleaner looking before and after.
    pub fn wait(&self, time: Duration) {
        self.broker.clean();
        self.clock.advance(time);
        self.broker.tick();
        self.broker.clean();
    }

    pub fn storage_of(&self, topic: &str) -> PartitionStorage {
        let all = self.call(DescribeStorageRequest).unwrap();
        all.into_iter().find(|it| *it.partition.topic == *topic).unwrap()
    }

    pub fn storage(&self) -> PartitionStorage {
        self.storage_of(TOPIC)
    }

    /// The number and size of the segment files of a topic.
    pub fn on_disk(&self, topic: &str) -> (usize, usize) {
        let mut files = self.disk.files();
        files.retain(|(path, _)| path.contains(&format!(".{topic}-")) && path.ends_with(".log"));
        (files.len(), files.iter().map(|(_, bytes)| bytes.len()).sum())
    }

    /// The committed records, with a space between them.
    pub fn table(&self) -> String {
        let records = self.records(0, self.storage().start_offset, IsolationLevel::ReadCommitted);
        let records = records.unwrap().into_iter().map(|(offset, it)| format!("{offset}:{it}"));
        records.collect::<Vec<_>>().join(" ")
    }

    /// What a consumer gets from an offset on. It must arrive at the partition's end.
    pub fn records(
        &self,
        number: i32,
        mut from: i64,
        isolation: IsolationLevel,
    ) -> Answer<Vec<Record>> {
        let mut records = Vec::new();
        loop {
            let fetched = self.fetch(number, from, isolation)?;
            if fetched.batches.is_empty() {
                assert!(from >= fetched.last_stable_offset, "the reader is stuck at {from}");
                return Ok(records);
            }
            from = sift(fetched, from, &mut records);
        }
    }
}

/// Appends what a client shows of one fetch, and gives its position afterwards.
pub fn sift(fetched: FetchedPartition, from: i64, records: &mut Vec<Record>) -> i64 {
    let (mut aborted, mut position) = (fetched.aborted, from);
    for batch in RecordBatch::split(fetched.batches).map(Result::unwrap) {
        batch.verify_checksum().unwrap();
        let header = *batch.header();
        position = header.next_offset();
        let covers = |it: &AbortedTransaction| {
            it.producer_id == header.producer_id && it.first_offset <= header.base_offset
        };
        if batch.marker().unwrap() == Some(Marker::Abort) {
            aborted.retain(|it| !covers(it));
        } else if !header.is_control() && !aborted.iter().any(covers) {
            for record in batch.decode(1 << 30).unwrap().iter().map(Result::unwrap) {
                let fields =
                    record.key.into_iter().chain(record.value).map(String::from_utf8_lossy);
                let text = fields.collect::<Vec<_>>().join("=");
                records.extend((record.offset >= from).then_some((record.offset, text)));
            }
        }
    }
    position
}
