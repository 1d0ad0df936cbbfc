//! Groups' offsets, as `__consumer_offsets` implies them.
//!
//! They are kept by log id, so a topic that is deleted and created again starts without any.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semel_storage::batch::{
    BatchBuilder, Compression, Marker, ProducerStamp, RecordBatch, RecordRef,
};
use semel_storage::log::LogId;
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::groups::{Commit, Groups, check_group};
use super::record;
use crate::api::{
    BrokerError, CommittedOffset, ErrorCode, GroupOffsets, OffsetFetchRequest, OffsetFetchResponse,
    ProducerIdentity, TopicPartition,
};

const MAX_METADATA_BYTES: usize = CommittedOffset::MAX_METADATA_BYTES;
const MAX_OFFSETS_PER_COMMIT: usize = 20_000;

type Positions = BTreeMap<(Arc<str>, LogId), Position>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Offsets {
    committed: Positions,
    /// Those in each producer's open transaction.
    pending: BTreeMap<i64, Positions>,
}

#[derive(Serialize, Deserialize)]
struct Position {
    offset: i64,
    metadata: String,
    /// Its record's offset. The later record wins, as it would after compaction.
    logged_at: i64,
    logged_ms: i64,
}

/// Offsets that may be committed.
pub(super) struct CheckedOffsets {
    group: Arc<str>,
    offsets: Vec<(LogId, CommittedOffset)>,
}

pub(super) fn check(
    sent: GroupOffsets,
    commit: Commit,
    catalog: &Catalog,
    groups: &Groups,
) -> Result<CheckedOffsets, BrokerError> {
    let GroupOffsets { group, member, offsets } = sent;
    let ids = offsets.iter().map(|(it, _)| catalog.partition_id(&it.topic, it.partition));
    groups.check_commit(&group, member.as_ref(), ids, commit)?;
    if offsets.len() > MAX_OFFSETS_PER_COMMIT {
        let message = format!("commit at most {MAX_OFFSETS_PER_COMMIT} offsets at once");
        return Err(BrokerError::new(ErrorCode::InvalidRequest, message));
    }
    let check = |(partition, committed): (TopicPartition, CommittedOffset)| {
        if committed.metadata.len() > MAX_METADATA_BYTES {
            let message = format!(
                "the offset for {partition} has {} bytes of metadata, and the limit is \
                 {MAX_METADATA_BYTES}",
                committed.metadata.len()
            );
            return Err(BrokerError::new(ErrorCode::OffsetMetadataTooLarge, message));
        }
        Ok((catalog.log(&partition)?.0, committed))
    };
    Ok(CheckedOffsets { group, offsets: offsets.into_iter().map(check).collect::<Result<_, _>>()? })
}

impl CheckedOffsets {
    /// One record for each offset; `None` if there are none.
    pub fn to_batch(&self, producer: Option<ProducerIdentity>, now_ms: i64) -> Option<RecordBatch> {
        let mut builder = BatchBuilder::new();
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for (log, committed) in &self.offsets {
            let key = record::encode(&(&self.group, log), &mut key);
            let value = record::encode(&(committed.offset, &committed.metadata), &mut value);
            builder.push(now_ms, key, value, &[]);
        }
        let stamp = producer.map(|producer| ProducerStamp {
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            base_sequence: -1,
            transactional: true,
        });
        (!builder.is_empty()).then(|| builder.finish(Compression::None, stamp))
    }
}

impl Offsets {
    /// Takes in offsets whose batch is at `base_offset`, in this producer's transaction if any.
    pub fn record_all(
        &mut self,
        checked: CheckedOffsets,
        base_offset: i64,
        producer: Option<i64>,
        logged_ms: i64,
    ) {
        let positions = self.positions(producer);
        for (logged_at, (log, committed)) in (base_offset..).zip(checked.offsets) {
            let CommittedOffset { offset, metadata } = committed;
            positions.insert(
                (checked.group.clone(), log),
                Position { offset, metadata, logged_at, logged_ms },
            );
        }
    }

    pub fn replay(&mut self, record: &RecordRef<'_>, producer: Option<i64>) -> Result<(), String> {
        if record.value.is_none() {
            self.remove(&record::decode(record.key)?);
            return Ok(());
        }
        let (offset, metadata) = record::decode(record.value)?;
        let position =
            Position { offset, metadata, logged_at: record.offset, logged_ms: record.timestamp };
        self.positions(producer).insert(record::decode(record.key)?, position);
        Ok(())
    }

    /// Forgets a group's offsets in these logs, and gives the tombstones if it had any.
    pub fn delete(
        &mut self,
        group: &Arc<str>,
        logs: BTreeSet<LogId>,
        now_ms: i64,
    ) -> Option<RecordBatch> {
        let (mut builder, mut buffer) = (BatchBuilder::new(), Vec::new());
        for key in logs.into_iter().map(|log| (group.clone(), log)) {
            if self.remove(&key) {
                builder.push(now_ms, record::encode(&key, &mut buffer), None, &[]);
            }
        }
        (!builder.is_empty()).then(|| builder.finish(Compression::None, None))
    }

    pub fn committed(&self, group: &Arc<str>, log: LogId) -> Option<i64> {
        self.committed.get(&(group.clone(), log)).map(|position| position.offset)
    }

    /// Every committed offset, one at a time, to be logged again.
    pub fn copies(&self) -> Vec<CheckedOffsets> {
        let copy = |((group, log), it): (&(Arc<str>, LogId), &Position)| {
            let committed = CommittedOffset { offset: it.offset, metadata: it.metadata.clone() };
            CheckedOffsets { group: group.clone(), offsets: vec![(*log, committed)] }
        };
        self.committed.iter().map(copy).collect()
    }

    /// The group and time of each offset. One in an open transaction is still in use.
    pub fn last_used(&self) -> impl Iterator<Item = (&Arc<str>, i64)> {
        let pending = self.pending.values().flat_map(|positions| positions.keys());
        let committed = self.committed.iter().map(|((group, _), it)| (group, it.logged_ms));
        committed.chain(pending.map(|(group, _)| (group, i64::MAX)))
    }

    /// Each group that has an offset, committed or not, once or more.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.all().flat_map(|positions| positions.keys()).map(|(group, _)| group)
    }

    /// Each log in which the group has an offset, committed or not, once or more.
    pub fn logs_of(&self, group: &Arc<str>) -> impl Iterator<Item = LogId> {
        let keys = (group.clone(), LogId(0))..=(group.clone(), LogId(u64::MAX));
        self.all().flat_map(move |positions| positions.range(keys.clone())).map(|(key, _)| key.1)
    }

    pub fn end_transaction(&mut self, producer_id: i64, marker: Marker) {
        let (Some(pending), Marker::Commit) = (self.pending.remove(&producer_id), marker) else {
            return;
        };
        for (key, position) in pending {
            if self.committed.get(&key).is_none_or(|old| old.logged_at < position.logged_at) {
                self.committed.insert(key, position);
            }
        }
    }

    pub fn retain_logs(&mut self, exists: impl Fn(LogId) -> bool) {
        for positions in self.pending.values_mut().chain([&mut self.committed]) {
            positions.retain(|(_, log), _| exists(*log));
        }
    }

    pub fn fetch(
        &self,
        request: OffsetFetchRequest,
        catalog: &Catalog,
    ) -> Result<OffsetFetchResponse, BrokerError> {
        let OffsetFetchRequest { group, partitions, require_stable } = request;
        check_group(&group)?;
        let look_up = |partition: &TopicPartition, log: LogId| {
            let key = (group.clone(), log);
            if require_stable && self.pending.values().any(|pending| pending.contains_key(&key)) {
                let message =
                    format!("an open transaction holds an offset for {partition}; ask again");
                return Err(BrokerError::new(ErrorCode::UnstableOffsetCommit, message));
            }
            let position = self.committed.get(&key);
            Ok(position
                .map(|it| CommittedOffset { offset: it.offset, metadata: it.metadata.clone() }))
        };
        let mut offsets = Vec::new();
        if let Some(partitions) = partitions {
            for partition in partitions {
                // As in Kafka, a partition that does not exist simply has no offset.
                let found =
                    catalog.log(&partition).map_or(Ok(None), |it| look_up(&partition, it.0));
                offsets.push((partition, found));
            }
        } else {
            for (log, partition) in catalog.partitions() {
                match look_up(&partition, log) {
                    Ok(None) => {}
                    found => offsets.push((partition, found)),
                }
            }
        }
        Ok(OffsetFetchResponse { offsets })
    }

    fn all(&self) -> impl Iterator<Item = &Positions> {
        self.pending.values().chain([&self.committed])
    }

    fn remove(&mut self, key: &(Arc<str>, LogId)) -> bool {
        let all = self.pending.values_mut().chain([&mut self.committed]);
        all.filter_map(|positions| positions.remove(key)).count() > 0
    }

    fn positions(&mut self, producer_id: Option<i64>) -> &mut Positions {
        match producer_id {
            Some(id) => self.pending.entry(id).or_default(),
            None => &mut self.committed,
        }
    }
}
