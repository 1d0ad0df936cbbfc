//! Keeps a shard's slices in step with their changelogs and local copies.

use std::mem;

use semel_client::{FetchedBatch, Offsets, TopicPartition};
use semel_operators::StepError;
use semel_operators::engine::{self, StoreSlice};
use semel_storage::state::{Position, StateSlice};

use super::local::{Changes, CopyReader, LocalState, damaged};
use super::{Setback, Shard, Writes};
use crate::job::{JobTopic, misread, now_ms, unreadable};
use crate::{Error, ErrorKind};

/// How much of a slice goes to its new local copy at a time.
const DUMP_CHUNK_BYTES: usize = 1 << 20;

/// Where one slice is kept besides memory.
pub(super) struct StoreLog {
    partition: TopicPartition,
    /// How much of the changelog the confirmed state reflects.
    position: Position,
    copy: Option<StateSlice>,
    /// The sealed round's changes. They are kept only if there is a copy to apply them to.
    sealed: Option<Changes>,
}

impl StoreLog {
    pub fn new(changelog: &JobTopic, shard: u32) -> Self {
        let partition = changelog.partitions[shard as usize].clone();
        let position = Position { incarnation: changelog.incarnation, offset: 0 };
        Self { partition, position, copy: None, sealed: None }
    }

    pub fn forget_sealed(&mut self) {
        self.sealed = None;
    }

    fn attach(&mut self, copy: StateSlice, slice: &mut dyn StoreSlice) {
        slice.attach(Box::new(CopyReader(copy.clone())));
        self.copy = Some(copy);
    }

    fn advance(&mut self, changes: &Changes, offset: i64) -> Result<(), Setback> {
        self.position.offset = offset;
        let Some(copy) = &self.copy else { return Ok(()) };
        copy.apply(changes.iter(), Some(self.position)).map_err(damaged)
    }

    /// Starts a local copy. Its position is written last, so a crash leaves one that is not used.
    fn spill(&mut self, slice: &mut dyn StoreSlice, local: &LocalState) -> Result<(), Setback> {
        let copy = local.slice(&self.partition)?;
        copy.clear().map_err(damaged)?;
        let mut chunk = Changes::default();
        slice
            .dump(&mut |key, value| {
                chunk.push(key, value);
                if chunk.size() >= DUMP_CHUNK_BYTES {
                    copy.apply(mem::take(&mut chunk).iter(), None)?;
                }
                Ok(())
            })
            .map_err(|error| self.setback("spill", &error))?;
        copy.apply(chunk.iter(), Some(self.position)).map_err(damaged)?;
        tracing::debug!(changelog = %self.partition, "spilled to disk");
        self.attach(copy, slice);
        Ok(())
    }

    fn setback(&self, doing: &str, error: &StepError) -> Setback {
        let message = format!("cannot {doing} the state in {}: {error}", self.partition);
        Setback::of(engine::cause(error), Error::new(ErrorKind::Step, message))
    }
}

impl Shard {
    fn stores(&mut self) -> impl Iterator<Item = (&mut StoreLog, &mut dyn StoreSlice)> {
        self.logs.iter_mut().zip(self.engine.slices().iter_mut().map(|slice| &mut **slice))
    }

    /// Seals the open round, and returns its changes as changelog records.
    pub(super) fn seal(&mut self) -> Result<Writes, Setback> {
        let mut writes = Vec::new();
        let (job, timestamp_ms) = (self.job.clone(), now_ms());
        for ((log, slice), changelog) in self.stores().zip(&job.changelogs) {
            if slice.dirty_bytes() == 0 {
                continue;
            }
            let (mut buffer, mut changes) = (changelog.new_buffer(), Changes::default());
            slice
                .seal(&mut |key, value| {
                    if log.copy.is_some() {
                        changes.push(key, value);
                    }
                    Ok(buffer.push(timestamp_ms, Some(key), value, &[])?)
                })
                .map_err(|error| log.setback("save", &error))?;
            log.sealed = Some(changes);
            if !buffer.is_empty() {
                writes.push((log.partition.clone(), buffer));
            }
        }
        Ok(writes)
    }

    pub fn has_sealed(&self) -> bool {
        self.logs.iter().any(|log| log.sealed.is_some())
    }

    /// Takes the sealed round as committed, with the offsets at which its writes ended.
    pub fn confirm(&mut self, ends: &Offsets) -> Result<(), Setback> {
        for (log, slice) in self.stores() {
            let Some(changes) = log.sealed.take() else { continue };
            if let Some(end) = ends.get(&log.partition) {
                log.advance(&changes, end)?;
            }
            slice.confirm();
        }
        Ok(())
    }

    /// The memory of each slice.
    pub fn memory_bytes(&mut self) -> impl Iterator<Item = usize> {
        self.stores().map(|(_, slice)| slice.memory_bytes())
    }

    /// Brings each slice down to `bytes`, spilling it if it must. No round may be sealed.
    pub fn shrink_slices_to(&mut self, bytes: usize, local: &LocalState) -> Result<(), Setback> {
        for (log, slice) in self.stores().filter(|(_, slice)| slice.memory_bytes() > bytes) {
            if log.copy.is_none() {
                log.spill(slice, local)?;
            }
            slice.shrink_to(bytes);
        }
        Ok(())
    }

    /// Takes up the local copies that the changelogs can continue, and returns where they do.
    pub fn adopt_copies(
        &mut self,
        local: &LocalState,
        starts: &Offsets,
        ends: &Offsets,
    ) -> Result<Vec<(TopicPartition, i64)>, Setback> {
        let mut positions = Vec::new();
        for (log, slice) in self.stores() {
            let copy = local.slice(&log.partition)?;
            let continues = |at: &Position| {
                at.incarnation == log.position.incarnation
                    && (starts.get(&log.partition)..=ends.get(&log.partition))
                        .contains(&Some(at.offset))
            };
            match copy.position().map_err(damaged)?.filter(continues) {
                Some(position) => {
                    log.position = position;
                    log.attach(copy, slice);
                    positions.push((log.partition.clone(), position.offset));
                }
                // Left alone, a copy that is ahead of its log would look right once the log had grown.
                None => copy.clear().map_err(damaged)?,
            }
        }
        Ok(positions)
    }

    /// Applies batches from this shard's changelog partitions, and counts their records.
    pub fn restore(&mut self, batches: &[FetchedBatch]) -> Result<u64, Setback> {
        let (mut records, job) = (0, self.job.clone());
        for (log, slice) in self.stores() {
            let (mut changes, mut end) = (Changes::default(), None);
            // Memory must never be behind the copy, and only the copy gets these changes.
            slice.shrink_to(0);
            for batch in batches.iter().filter(|batch| *batch.partition() == log.partition) {
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(&log.partition, error))?;
                    let key = record.key.unwrap_or_default();
                    if log.copy.is_some() {
                        changes.push(key, record.value);
                    } else {
                        let misread = |error| misread(&job.id, &log.partition, &error);
                        slice.restore(key, record.value).map_err(misread)?;
                    }
                    records += 1;
                }
                end = Some(batch.next_offset());
            }
            if let Some(end) = end {
                log.advance(&changes, end)?;
            }
        }
        Ok(records)
    }
}
