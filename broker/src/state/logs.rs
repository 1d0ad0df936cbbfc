//! The topics, partitions, groups and offsets, and what of them has yet to be written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semel_storage::batch::{BatchHeader, Marker, RecordBatch};
use semel_storage::encoding;
use semel_storage::log::{LogId, LogSpec, Rewritten};
use semel_storage::store::Group;

use super::acls::Acls;
use super::catalog::{Catalog, Hold, Note, OFFSETS_LOG, TRANSACTION_LOG, Topic};
use super::compacted::Compacted;
use super::groups::{Commit, Groups};
use super::offsets::{self, CheckedOffsets, Offsets};
use super::partition::{AbortedIndex, Partition, Watermarks};
use crate::api::{BrokerError, GroupOffsets, ProducerIdentity, TopicMetadata, TopicPartition};

/// One group commit, and what readers may see once it is durable.
#[derive(Default)]
pub(crate) struct Changes {
    pub group: Group,
    pub topics: Vec<TopicChange>,
    pub watermarks: Vec<(LogId, Watermarks)>,
    /// All of them, changed or not. `None` leaves those in force as they are.
    pub acls: Option<Acls>,
}

/// Batches that are not durable yet, each with its log and its offset, and where their logs end now.
#[derive(Default)]
pub(crate) struct Fresh {
    pub batches: Vec<(LogId, i64, RecordBatch)>,
    pub watermarks: BTreeMap<LogId, Watermarks>,
}

pub(crate) enum TopicChange {
    Set(TopicMetadata, Vec<(LogId, AbortedIndex)>),
    Deleted(Arc<str>),
}

#[derive(Default)]
pub(super) struct Logs {
    pub catalog: Catalog,
    pub partitions: BTreeMap<LogId, Partition>,
    pub offsets: Offsets,
    pub groups: Groups,
    pub now_ms: i64,
    changes: Changes,
    appended_to: Vec<LogId>,
    /// What was appended since the last [`take_fresh`](Self::take_fresh), if anybody takes it.
    pub fresh: Option<Vec<(LogId, i64, RecordBatch)>>,
}

impl Logs {
    pub fn has_changes(&self) -> bool {
        !self.changes.group.is_empty()
    }

    pub fn pending_bytes(&self) -> usize {
        self.changes.group.bytes()
    }

    pub fn take_changes(&mut self) -> Changes {
        self.appended_to.sort_unstable();
        self.appended_to.dedup();
        let watermarks = |id| Some((id, self.partitions.get(&id)?.watermarks()));
        self.changes.watermarks.extend(self.appended_to.drain(..).filter_map(watermarks));
        self.changes.acls = Some(self.catalog.acls.clone());
        std::mem::take(&mut self.changes)
    }

    pub fn changes_topics(&self) -> bool {
        !self.changes.topics.is_empty()
    }

    pub fn take_fresh(&mut self) -> Fresh {
        let mut batches = self.fresh.as_mut().map(std::mem::take).unwrap_or_default();
        batches.retain(|(log, ..)| self.partitions.contains_key(log));
        let watermarks = batches.iter().map(|(log, ..)| (*log, self.partitions[log].watermarks()));
        Fresh { watermarks: watermarks.collect(), batches }
    }

    /// Puts every topic and watermark into the next changes, for readers that start from nothing.
    pub fn announce_all(&mut self) {
        let topics = self.catalog.topics.iter().map(|(name, topic)| self.announcement(name, topic));
        self.changes.topics = topics.collect();
        self.appended_to.extend(self.partitions.keys());
    }

    /// Creates a topic, or replaces one by itself with more partitions or other settings.
    pub fn set_topic(&mut self, name: Arc<str>, topic: Topic) {
        let segment_bytes = topic.config.segment_bytes as u64;
        for (number, &id) in topic.logs.iter().enumerate() {
            if self.partitions.contains_key(&id) {
                self.changes.group.size_segments(id, segment_bytes);
            } else {
                let name = format!("{name}-{number}");
                self.changes.group.create_log(LogSpec { id, name, segment_bytes });
            }
        }
        self.note(Note::TopicSet(name.clone(), topic.clone()));
        self.changes.topics.push(self.announcement(&name, &topic));
    }

    /// Deletes the records before `start_offset`, which must not be past the stable offset.
    pub fn trim(&mut self, log: LogId, start_offset: i64) {
        self.changes.group.trim(log, start_offset);
        self.note(self.trim_note(log, start_offset));
        self.appended_to.push(log);
    }

    pub fn trim_note(&self, log: LogId, start_offset: i64) -> Note {
        let rewritten_before = self.catalog.compacted.get(&log).map_or(0, |it| it.rewritten_before);
        let remembered = self.partitions[&log].remember_before(start_offset.max(rewritten_before));
        Note::Trimmed(log, start_offset, remembered)
    }

    pub fn roll(&mut self, log: LogId) {
        self.changes.group.roll(log);
    }

    /// Puts a compacted segment in its place. Its batches no longer name their producers.
    pub fn replace(&mut self, log: LogId, segment: Rewritten, compacted: Compacted) {
        self.changes.group.replace(segment);
        let remembered = self.partitions[&log].remember_before(compacted.rewritten_before);
        self.note(Note::Compacted(log, compacted, remembered));
    }

    pub fn set_hold(&mut self, group: &Arc<str>, hold: Option<Hold>) {
        if self.catalog.holds.get(group) != hold.as_ref() {
            self.note(Note::Held(group.clone(), hold));
        }
    }

    pub fn delete_topic(&mut self, name: Arc<str>) {
        // Without tombstones, compaction would keep their last records for good.
        let ids: BTreeSet<_> = self.catalog.topics[&name].logs.iter().copied().collect();
        for group in self.offsets.groups().cloned().collect::<BTreeSet<_>>() {
            let logs = self.offsets.logs_of(&group).filter(|log| ids.contains(log)).collect();
            self.delete_offsets(&group, logs);
        }
        for id in &self.catalog.topics[&name].logs {
            self.changes.group.drop_log(*id);
        }
        self.note(Note::TopicDeleted(name.clone()));
        self.changes.topics.push(TopicChange::Deleted(name));
    }

    pub fn new_producer(&mut self) -> ProducerIdentity {
        let id = self.catalog.next_producer_id;
        self.note(Note::ProducerIdUsed(id));
        ProducerIdentity { id, epoch: 0 }
    }

    /// Appends a batch that has passed every check, and gives its base offset.
    pub fn append(&mut self, log: LogId, batch: RecordBatch) -> i64 {
        let base_offset = self.apply(log, &batch, None);
        match log {
            TRANSACTION_LOG | OFFSETS_LOG => self.changes.group.append_whole(log, batch),
            _ => self.changes.group.append(log, batch),
        }
        base_offset
    }

    /// As [`append`](Self::append), for a client's batch, which its topic may give the time.
    pub fn append_sent(&mut self, to: &TopicPartition, log: LogId, batch: RecordBatch) -> i64 {
        match self.catalog.topics[&to.topic].config.uses_log_append_time() {
            true => self.append(log, batch.with_log_append_time(self.now_ms)),
            false => self.append(log, batch),
        }
    }

    /// Ends the producer's transaction in each of these logs that still exists.
    pub fn append_markers(
        &mut self,
        logs: impl IntoIterator<Item = LogId>,
        producer: ProducerIdentity,
        marker: Marker,
    ) {
        let batch = RecordBatch::new_marker(marker, producer.id, producer.epoch, self.now_ms);
        for log in logs {
            if self.partitions.contains_key(&log) {
                self.apply(log, &batch, Some(marker));
                self.changes.group.append_whole(log, batch.clone());
            }
        }
    }

    pub fn check_offsets(
        &self,
        sent: GroupOffsets,
        commit: Commit,
    ) -> Result<CheckedOffsets, BrokerError> {
        offsets::check(sent, commit, &self.catalog, &self.groups)
    }

    /// Commits offsets: at once, or with this producer's transaction.
    pub fn write_offsets(&mut self, offsets: CheckedOffsets, producer: Option<ProducerIdentity>) {
        if let Some(batch) = offsets.to_batch(producer, self.now_ms) {
            let base_offset = self.append(OFFSETS_LOG, batch);
            self.offsets.record_all(offsets, base_offset, producer.map(|it| it.id), self.now_ms);
        }
    }

    /// Deletes a group's offsets in these logs, even those that a transaction holds.
    pub fn delete_offsets(&mut self, group: &Arc<str>, logs: BTreeSet<LogId>) {
        if let Some(tombstones) = self.offsets.delete(group, logs, self.now_ms) {
            self.append(OFFSETS_LOG, tombstones);
        }
    }

    /// Logs the groups that have changed.
    pub fn write_groups(&mut self) {
        while let Some(batch) = self.groups.next_record(self.now_ms) {
            self.append(OFFSETS_LOG, batch);
        }
    }

    /// Updates a partition for a batch at its end, whether new or replayed.
    pub fn apply_at_end(
        &mut self,
        log: LogId,
        header: &BatchHeader,
        marker: Option<Marker>,
    ) -> i64 {
        if let (OFFSETS_LOG, Some(marker)) = (log, marker) {
            self.offsets.end_transaction(header.producer_id, marker);
        }
        let partition = self.partitions.get_mut(&log).expect("the caller found the log");
        partition.apply(header, marker, self.now_ms)
    }

    /// Updates the catalog and all that hangs on it for a note, whether new or replayed.
    pub fn apply_note(&mut self, note: Note) {
        self.catalog.version += u64::from(matches!(
            note,
            Note::TopicSet(..) | Note::TopicDeleted(_) | Note::AclsAdded(_) | Note::AclsRemoved(_)
        ));
        match note {
            Note::TopicSet(name, topic) => {
                for id in &topic.logs {
                    self.partitions.entry(*id).or_default();
                    self.catalog.next_log_id = self.catalog.next_log_id.max(id.0 + 1);
                }
                self.catalog.topics.insert(name, topic);
            }
            Note::TopicDeleted(name) => {
                for id in self.catalog.topics.remove(&name).into_iter().flat_map(|it| it.logs) {
                    self.partitions.remove(&id);
                    self.catalog.trimmed.remove(&id);
                    self.catalog.compacted.remove(&id);
                }
                self.offsets.retain_logs(|id| self.partitions.contains_key(&id));
            }
            Note::ProducerIdUsed(id) => self.catalog.next_producer_id = id + 1,
            Note::Trimmed(log, start_offset, remembered) => {
                self.partitions.entry(log).or_default().start_offset = start_offset;
                self.catalog.trimmed.insert(log, remembered);
            }
            Note::Compacted(log, compacted, remembered) => {
                self.catalog.compacted.insert(log, compacted);
                self.catalog.trimmed.insert(log, remembered);
            }
            Note::Branched => self.catalog.must_branch = false,
            Note::AclsAdded(acls) => acls.into_iter().for_each(|it| self.catalog.acls.insert(it)),
            Note::AclsRemoved(acls) => acls.iter().for_each(|it| self.catalog.acls.remove(it)),
            Note::Held(group, Some(hold)) => drop(self.catalog.holds.insert(group, hold)),
            Note::Held(group, None) => drop(self.catalog.holds.remove(&group)),
        }
    }

    fn apply(&mut self, log: LogId, batch: &RecordBatch, marker: Option<Marker>) -> i64 {
        self.appended_to.push(log);
        let base_offset = self.apply_at_end(log, batch.header(), marker);
        self.fresh.iter_mut().for_each(|fresh| fresh.push((log, base_offset, batch.clone())));
        base_offset
    }

    pub fn note(&mut self, note: Note) {
        self.changes.group.note(encoding::encode(&note));
        self.apply_note(note);
    }

    fn announcement(&self, name: &Arc<str>, topic: &Topic) -> TopicChange {
        let logs = topic.logs.iter().map(|id| (*id, self.partitions[id].aborted.clone()));
        TopicChange::Set(topic.metadata(name), logs.collect())
    }
}
