//! Keeps a shard's slices in step with their changelogs and local copies.

use std::mem;

use semel_client::{FetchedBatch, Offsets, TopicPartition};
use semel_operators::StepError;
use semel_operators::engine::{self, StoreSlice};
use semel_storage::state::{Position, StateSlice};

use super::local::{Changes, CopyReader, LocalState, damaged};
use super::snapshot::{self, Snapshot};
use super::{Setback, Shard, Writes};
use crate::job::{Deployment, JobTopic, misread, unreadable};
use crate::{Error, ErrorKind};

/// How much of a slice goes to its new local copy at a time.
const DUMP_CHUNK_BYTES: usize = 1 << 20;

/// So few changelog records are read too quickly to be worth a snapshot.
const MIN_SNAPSHOT_GAIN: u64 = 8192;

/// Where one slice is kept besides memory.
pub(super) struct StoreLog {
    partition: TopicPartition,
    /// How much of the changelog the confirmed state reflects.
    position: Position,
    copy: Option<StateSlice>,
    /// The entries of the last snapshot, and the offset that it reflects.
    snapshot: (u64, i64),
    /// The sealed round's changes. They are kept only if there is a copy to apply them to.
    sealed: Option<Changes>,
}

impl StoreLog {
    pub fn new(changelog: &JobTopic, shard: u32) -> Self {
        let partition = changelog.partitions[shard as usize].clone();
        let position = Position { incarnation: changelog.incarnation, offset: 0, as_of_ms: 0 };
        Self { partition, position, copy: None, snapshot: (0, 0), sealed: None }
    }

    pub fn forget_sealed(&mut self) {
        self.sealed = None;
    }

    fn attach(&mut self, copy: StateSlice, slice: &mut dyn StoreSlice) {
        slice.attach(Box::new(CopyReader(copy.clone())));
        self.copy = Some(copy);
    }

    fn advance(&mut self, changes: &Changes, offset: i64, as_of_ms: i64) -> Result<(), Setback> {
        self.position = Position { offset, as_of_ms, ..self.position };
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
        // One that is left is older than the copy, and is used only if that is lost.
        let _ = std::fs::remove_file(local.snapshot_path(&self.partition));
        Ok(())
    }

    /// A snapshot costs as much as the slice has entries, so it waits until it saves about that much.
    fn wants_snapshot(&self, entries: u64, job: &Deployment) -> bool {
        let (snapshot_entries, snapshot_offset) = self.snapshot;
        let tail = self.position.offset.abs_diff(snapshot_offset);
        // The built-in broker's log is as quick to read as a snapshot, so there only replaced records count.
        let saved = match job.cluster {
            Some(_) => 2 * tail,
            None => (snapshot_entries + tail).saturating_sub(entries),
        };
        self.copy.is_none() && saved >= entries + MIN_SNAPSHOT_GAIN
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
        let (job, timestamp_ms) = (self.job.clone(), self.job.client.now_ms());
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
        let now_ms = self.job.client.now_ms();
        for (log, slice) in self.stores() {
            let Some(changes) = log.sealed.take() else { continue };
            if let Some(end) = ends.get(&log.partition) {
                log.advance(&changes, end, now_ms)?;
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

    /// Whether [`write_snapshots`](Self::write_snapshots) has work to do.
    pub fn wants_snapshots(&self) -> bool {
        let mut stores = self.logs.iter().zip(self.engine.entries());
        stores.any(|(log, entries)| log.wants_snapshot(entries as u64, &self.job))
    }

    /// No round may be sealed.
    pub fn write_snapshots(&mut self, local: &LocalState) {
        let job = self.job.clone();
        for (log, slice) in
            self.stores().filter(|(log, slice)| log.wants_snapshot(slice.entries() as u64, &job))
        {
            let path = local.snapshot_path(&log.partition);
            let entries = snapshot::write(&path, log.position, slice).unwrap_or_else(|error| {
                tracing::warn!(file = %path.display(), %error, "cannot write a snapshot; a restart will take longer");
                slice.entries() as u64
            });
            log.snapshot = (entries, log.position.offset);
        }
    }

    /// Takes up the local copies and snapshots that the changelogs can continue, and returns where they do.
    pub fn adopt_local(
        &mut self,
        local: &LocalState,
        starts: &Offsets,
        ends: &Offsets,
    ) -> Result<Vec<(TopicPartition, i64)>, Setback> {
        let (job, mut positions) = (self.job.clone(), Vec::new());
        for ((log, slice), changelog) in self.stores().zip(&job.changelogs) {
            // A cluster may have dropped tombstones that an older state has not seen. Half of the time
            // for which it keeps them is left for the restore, and for clocks that differ.
            let kept_ms = job.cluster.as_ref().map(|_| changelog.tombstones_kept_ms);
            let oldest_ms = kept_ms.map_or(i64::MIN, |kept_ms| job.client.now_ms() - kept_ms / 2);
            let continues = |at: &Position| {
                at.incarnation == changelog.incarnation
                    && at.as_of_ms >= oldest_ms
                    && (starts.get(&log.partition)..=ends.get(&log.partition))
                        .contains(&Some(at.offset))
            };
            // What is refused is deleted: were it ahead of its log, it would look right once that had grown.
            let path = local.snapshot_path(&log.partition);
            let snapshot = Snapshot::read(&path).filter(|snapshot| continues(&snapshot.position));
            if snapshot.is_none() && path.exists() {
                std::fs::remove_file(&path).map_err(damaged)?;
            }
            let copy = local.has_copies().then(|| local.slice(&log.partition)).transpose()?;
            let copied = copy.as_ref().map(StateSlice::position).transpose().map_err(damaged)?;
            match (copy, copied.flatten().filter(continues), snapshot) {
                (Some(copy), Some(position), _) => {
                    log.position = position;
                    log.attach(copy, slice);
                }
                (copy, _, snapshot) => {
                    copy.map_or(Ok(()), |copy| copy.clear()).map_err(damaged)?;
                    let Some(snapshot) = snapshot else { continue };
                    let entries = snapshot.load(slice).map_err(damaged)?;
                    (log.position, log.snapshot) =
                        (snapshot.position, (entries, snapshot.position.offset));
                }
            }
            positions.push((log.partition.clone(), log.position.offset));
        }
        Ok(positions)
    }

    /// Applies batches from this shard's changelog partitions as far as `ends`, and counts their records.
    pub fn restore(&mut self, batches: &[FetchedBatch], ends: &Offsets) -> Result<u64, Setback> {
        let (mut records, job) = (0, self.job.clone());
        for (log, slice) in self.stores() {
            let (mut changes, mut end, mut as_of_ms) =
                (Changes::default(), None, log.position.as_of_ms);
            let limit = ends.get(&log.partition).unwrap_or(0);
            // Memory must never be behind the copy, and only the copy gets these changes.
            slice.shrink_to(0);
            for batch in batches.iter().filter(|batch| *batch.partition() == log.partition) {
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(&log.partition, error))?;
                    if record.offset >= limit {
                        break;
                    }
                    let key = record.key.unwrap_or_default();
                    if log.copy.is_some() {
                        changes.push(key, record.value);
                    } else {
                        let misread = |error| misread(&job.id, &log.partition, &error);
                        slice.restore(key, record.value).map_err(misread)?;
                    }
                    (records, as_of_ms) = (records + 1, record.timestamp);
                }
                end = Some(batch.next_offset().min(limit));
            }
            if let Some(end) = end {
                log.advance(&changes, end, as_of_ms)?;
            }
        }
        Ok(records)
    }
}
