//! Saving the state with a checkpoint, and getting it back.

use std::collections::BTreeMap;

use fastrand::Rng;
use semel_storage::batch::RecordBatch;
use semel_storage::encoding;
use semel_storage::error::StorageError;
use semel_storage::log::LogId;
use semel_storage::store::{OwnerState, Recovery, Replayed};

use super::State;
use super::catalog::{OFFSETS_LOG, TRANSACTION_LOG};
use super::coordinator::Coordinator;
use super::groups::{Groups, SavedConsumers};
use super::logs::Logs;
use super::offsets::Offsets;
use super::partition::Partition;
use crate::BrokerConfig;

type Snapshot = (BTreeMap<LogId, Partition>, Offsets, Groups, Coordinator, SavedConsumers);

impl State {
    /// The state with every change so far, taken or not.
    pub fn save(&self) -> OwnerState {
        let Logs { catalog, partitions, offsets, groups, .. } = &self.logs;
        let mut snapshot = encoding::encode(&(partitions, offsets, groups, &self.coordinator));
        groups.save_consumers(&mut snapshot);
        OwnerState { catalog: encoding::encode(catalog), snapshot }
    }

    /// The state that the recovered logs imply: from the snapshot and the journal, or, if there
    /// is no snapshot, from the whole of every log. [`resume`](Self::resume) must follow.
    pub fn restore(
        recovery: &Recovery,
        config: BrokerConfig,
        rng: Rng,
        now_ms: i64,
    ) -> Result<Self, StorageError> {
        let (logs, coordinator) = Default::default();
        let mut state =
            Self { logs, coordinator, config, rng, started_ms: now_ms, last_sweep_ms: now_ms };
        state.logs.now_ms = now_ms;
        let Some(catalog) = &recovery.catalog else {
            state.logs.catalog.cluster = state.rng.u128(..);
            return Ok(state);
        };
        let unreadable = |error| recovery.unreadable_catalog(error);
        state.logs.catalog = encoding::decode(catalog).map_err(unreadable)?;

        let snapshot = recovery.snapshot.as_deref();
        let snapshot = snapshot.and_then(|bytes| encoding::decode::<Snapshot>(bytes).ok());
        let has_snapshot = snapshot.is_some();
        if let Some((partitions, offsets, mut groups, coordinator, consumers)) = snapshot {
            groups.restore_consumers(consumers);
            (state.logs.partitions, state.logs.offsets, state.logs.groups, state.coordinator) =
                (partitions, offsets, groups, coordinator);
        }
        for replayed in &recovery.replayed {
            match replayed {
                Replayed::Note(note) => {
                    state.logs.apply_note(encoding::decode(note).map_err(unreadable)?);
                }
                Replayed::Batch(log, batch) if has_snapshot => {
                    state.replay(*log, batch, recovery)?
                }
                Replayed::Header(log, header) if has_snapshot => {
                    state.logs.apply_at_end(*log, header, None);
                }
                _ => {}
            }
        }
        if !has_snapshot {
            tracing::warn!("the snapshot is missing or damaged; reading every log to rebuild it");
            state.rebuild(recovery)?;
        }
        Ok(state)
    }

    /// Finishes what was cut short. The next changes tell readers of everything.
    pub fn resume(&mut self) {
        self.create_internal_topics();
        self.coordinator.resume(&mut self.logs);
        self.logs.groups.resume(self.logs.now_ms);
        self.logs.write_groups();
        if self.logs.catalog.must_branch {
            self.branch();
        }
        self.sweep_producers();
        self.logs.announce_all();
    }

    fn rebuild(&mut self, recovery: &Recovery) -> Result<(), StorageError> {
        let topics = self.logs.catalog.topics.values();
        let ids: Vec<LogId> = topics.flat_map(|topic| topic.logs.iter().copied()).collect();
        for id in ids {
            let log = recovery.log(id).ok_or_else(|| recovery.unreadable_catalog(NO_SUCH_LOG))?;
            if recovery.tolerates_damage() {
                self.rebuild_despite_damage(id, log, recovery)?;
                continue;
            }
            let mut batches = log.scan(log.start_offset(), log.end_offset()).peekable();
            // The start may lie inside the first batch.
            let first = batches.peek().and_then(|it| it.as_ref().ok()).map(RecordBatch::header);
            let first_offset = first.map_or(log.end_offset(), |header| header.base_offset);
            self.logs.partitions.insert(id, Partition::resuming(log.start_offset(), first_offset));
            self.recall_producers(id);
            for batch in batches {
                self.replay(id, &batch?, recovery)?;
                self.recall_producers(id);
            }
        }
        self.logs.offsets.retain_logs(|id| self.logs.partitions.contains_key(&id));
        Ok(())
    }

    pub(super) fn recall_producers(&mut self, id: LogId) {
        let Logs { catalog, partitions, .. } = &mut self.logs;
        if let Some((remembered, partition)) = catalog.trimmed.get(&id).zip(partitions.get_mut(&id))
        {
            partition.recall(remembered);
        }
    }

    pub(super) fn replay(
        &mut self,
        id: LogId,
        batch: &RecordBatch,
        recovery: &Recovery,
    ) -> Result<(), StorageError> {
        self.replay_batch(id, batch).map_err(|reason| match recovery.log(id) {
            Some(log) => log.unreadable(batch.header().base_offset, reason),
            None => recovery.unreadable_catalog(reason),
        })
    }

    pub(super) fn replay_batch(&mut self, id: LogId, batch: &RecordBatch) -> Result<(), String> {
        let header = batch.header();
        self.logs.apply_at_end(id, header, batch.marker().map_err(|error| error.to_string())?);
        if header.is_control() || !matches!(id, TRANSACTION_LOG | OFFSETS_LOG) {
            return Ok(());
        }
        let producer = header.is_transactional().then_some(header.producer_id);
        // The broker does not compress its own records.
        for record in batch.decode(0).map_err(|error| error.to_string())?.iter() {
            let record = record.map_err(|error| error.to_string())?;
            match id {
                TRANSACTION_LOG => self.coordinator.replay(&record)?,
                _ if self.logs.groups.replay(&record)? => {}
                _ => self.logs.offsets.replay(&record, producer)?,
            }
        }
        Ok(())
    }
}

const NO_SUCH_LOG: &str = "a topic names a log that does not exist";
