//! Keeps a shard's slices in step with their changelogs and local copies.

use std::mem;
use std::time::Duration;

use semel_client::{FetchedBatch, Offsets, TopicPartition};
use semel_operators::StepError;
use semel_operators::engine::{self, Aside, EncodedEntry, Failure, SliceStats, StoreSlice};
use semel_storage::state::{Changes, Position, StateError};
use tokio::time::Instant;

use super::local::{DiskCopy, LocalState, unusable};
use super::{Setback, Shard, Writes};
use crate::job::misread;
use crate::job::topics::{JobTopic, unreadable};
use crate::{Error, ErrorKind};

/// How much of a slice goes to its copy at a time.
const SAVE_CHUNK_BYTES: usize = 16 << 20;
/// How long a slice that fits in memory does without a copy, after a failure to write one.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// A restore starts so many offsets before a copy's position: a record and a marker.
const OVERLAP: i64 = 2;

/// One slice's figures, in memory and on disk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SliceUse {
    pub memory: SliceStats,
    /// About how many entries its copy has, if it has one.
    pub copied: Option<usize>,
    /// How much of its changelog a save would spare the next start. Zero while saves are paused.
    pub unsaved_bytes: usize,
}

/// Where one slice is kept besides memory.
pub(super) struct StoreLog {
    partition: TopicPartition,
    /// How much of the changelog the confirmed state reflects.
    position: Position,
    copy: Option<DiskCopy>,
    paused_until: Option<Instant>,
    /// The timestamp of the sealed round's changes.
    sealed_ms: Option<i64>,
}

impl StoreLog {
    pub fn new(changelog: &JobTopic, shard: u32) -> Self {
        let partition = changelog.partitions[shard as usize].clone();
        let position = Position { incarnation: changelog.lineage(), offset: 0, as_of_ms: 0 };
        Self { partition, position, copy: None, paused_until: None, sealed_ms: None }
    }

    pub fn forget_sealed(&mut self) {
        self.sealed_ms = None;
    }

    /// Sends the copy what it lacks of the confirmed state, starting it if there is none.
    fn save(&mut self, slice: &mut dyn StoreSlice, local: &LocalState) -> Result<(), Setback> {
        let copy = match &self.copy {
            Some(_) if slice.stats().tail_bytes == 0 => return Ok(()),
            Some(copy) => copy.clone(),
            None => {
                let copy = local.slice(&self.partition)?;
                copy.lock().clear()?;
                slice.start_copy(Some(Box::new(copy.clone())));
                self.copy.insert(copy).clone()
            }
        };
        let (mut copy, mut chunk) = (copy.lock(), Changes::default());
        let saved = slice.save(&mut |key, value| {
            if chunk.size() >= SAVE_CHUNK_BYTES {
                copy.apply(mem::take(&mut chunk), None)?;
            }
            chunk.push(key, value);
            Ok(())
        });
        saved.map_err(|error| match error.into_inner().downcast::<StateError>() {
            Ok(error) => (*error).into(),
            Err(error) => self.setback("save", &error.into()),
        })?;
        Ok(copy.apply(chunk, Some(self.position))?)
    }

    fn settle(&self) -> Result<(), Setback> {
        Ok(self.copy.as_ref().map_or(Ok(()), |copy| copy.lock().settle())?)
    }

    /// Gives up a copy that has failed, if the slice can do without it.
    fn survive(
        &mut self,
        slice: &mut dyn StoreSlice,
        outcome: Result<(), Setback>,
        now: Instant,
    ) -> Result<(), Setback> {
        match outcome {
            Err(setback) if slice.stats().is_whole => {
                let error = setback.into_error();
                tracing::warn!(%error, "going on in memory; a restart will take longer");
                // It may be what has filled the disk. If it stays, it is right for its position.
                self.copy.take().map(|copy| copy.lock().clear());
                slice.start_copy(None);
                self.paused_until = Some(now + PAUSE_AFTER_FAILURE);
                Ok(())
            }
            outcome => outcome,
        }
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

    /// Seals the open segment, and returns its changes as changelog records.
    pub(super) fn seal(&mut self, aside: &mut Aside) -> Result<Writes, Failure> {
        let (mut writes, timestamp_ms) = (Vec::new(), self.job.client.now_ms());
        for (store, (log, changelog)) in self.logs.iter_mut().zip(&self.job.changelogs).enumerate()
        {
            let dirty_bytes = self.engine.slices()[store].dirty_bytes();
            if dirty_bytes == 0 {
                continue;
            }
            let mut buffer = changelog.new_buffer().expecting(dirty_bytes / 2);
            let mut write = |key: &[u8], value: Option<&[u8]>| {
                let limit = changelog.max_batch_bytes;
                buffer.push(timestamp_ms, Some(key), value, &[]).map_err(|_| {
                    let size = value.map_or(0, <[u8]>::len);
                    format!("it has {size} bytes, and an entry may have {limit}; keep it in a map or a list").into()
                })
            };
            self.engine.seal(store, &mut write, aside)?;
            log.sealed_ms = Some(timestamp_ms);
            if !buffer.is_empty() {
                writes.push((log.partition.clone(), buffer));
            }
        }
        Ok(writes)
    }

    /// Up to `limit` entries of a store, in key order from `start` on.
    pub fn page(
        &mut self,
        store: usize,
        start: &[u8],
        limit: usize,
    ) -> Result<Vec<EncodedEntry>, Setback> {
        let page = self.engine.slices()[store].encoded_page(start, limit);
        page.map_err(|error| self.logs[store].setback("read", &error))
    }

    pub fn has_sealed(&self) -> bool {
        self.logs.iter().any(|log| log.sealed_ms.is_some())
    }

    /// Takes the sealed round as committed, with the offsets at which its writes ended.
    pub fn confirm(&mut self, ends: &Offsets) {
        let now_ms = self.job.client.now_ms();
        for (log, slice) in self.stores() {
            let Some(sealed_ms) = log.sealed_ms.take() else { continue };
            if let Some(offset) = ends.get(&log.partition) {
                log.position = Position { offset, as_of_ms: now_ms.max(sealed_ms), ..log.position };
            }
            slice.confirm();
        }
    }

    /// The figures of each slice, in the order of the plan's stores.
    pub fn slice_uses(&self, now: Instant) -> impl Iterator<Item = SliceUse> {
        self.logs.iter().zip(self.engine.slice_stats()).map(move |(log, memory)| {
            let is_paused = log.paused_until.is_some_and(|until| now < until);
            let copied = log.copy.as_ref().map(|copy| copy.lock().entries());
            SliceUse {
                memory,
                copied,
                unsaved_bytes: if is_paused { 0 } else { memory.tail_bytes },
            }
        })
    }

    /// Starts the saves without which slices could not shrink to these sizes. No round may be sealed.
    pub fn spill_slices(&mut self, sizes: &[usize], local: &LocalState) -> Result<(), Setback> {
        for ((log, slice), &bytes) in self.stores().zip(sizes) {
            // Saves cost least when they are large, so they wait while saved entries can make the room.
            let SliceStats { memory_bytes, unsaved, entry_bytes, .. } = slice.stats();
            if memory_bytes > bytes && (log.copy.is_none() || unsaved * entry_bytes > bytes / 2) {
                log.save(slice, local)?;
            }
        }
        Ok(())
    }

    /// Evicts saved entries until each slice has its size. No round may be sealed.
    pub fn shrink_slices(&mut self, sizes: &[usize]) -> Result<(), Setback> {
        for ((log, slice), &bytes) in self.stores().zip(sizes) {
            if slice.stats().memory_bytes > bytes {
                log.settle()?;
                slice.shrink_to(bytes);
            }
        }
        Ok(())
    }

    /// Reads about `bytes` more of each chosen slice's copy into memory.
    pub fn load_slices(&mut self, chosen: &[bool], bytes: usize) -> Result<(), Setback> {
        for ((log, slice), _) in self.stores().zip(chosen).filter(|(_, chosen)| **chosen) {
            slice.load_more(bytes).map_err(|error| log.setback("load", &error))?;
        }
        Ok(())
    }

    /// Saves the chosen slices, and waits for those that are to be read, or for all if `is_last`. No
    /// round may be sealed.
    pub fn save_slices(
        &mut self,
        chosen: &[bool],
        local: &LocalState,
        (now, is_last): (Instant, bool),
    ) -> Result<(), Setback> {
        for ((log, slice), &chosen) in self.stores().zip(chosen) {
            let mut saved = if chosen { log.save(slice, local) } else { Ok(()) };
            // A read would take a full disk for damage.
            if is_last || !slice.stats().is_whole {
                saved = saved.and_then(|()| log.settle());
            }
            log.survive(slice, saved, now)?;
        }
        Ok(())
    }

    /// Takes up the local copies that the changelogs can continue, and returns where to read those from.
    pub fn adopt_local(
        &mut self,
        local: &LocalState,
        starts: &Offsets,
        ends: &Offsets,
    ) -> Result<Vec<(TopicPartition, i64)>, Setback> {
        let (job, mut positions) = (self.job.clone(), Vec::new());
        for ((log, slice), changelog) in self.stores().zip(&job.changelogs) {
            let [start, end] = [starts, ends].map(|it| it.get(&log.partition).unwrap_or(0));
            let continues = |at: &Position| {
                // If only a marker follows it, it has missed no tombstone however old it is.
                let is_whole = end - at.offset <= 1;
                at.incarnation == changelog.lineage()
                    && (is_whole || at.as_of_ms >= job.has_tombstones_since_ms(changelog))
                    && (start..=end).contains(&at.offset)
            };
            let copy = local.slice(&log.partition)?;
            let position = copy.lock().opened_at();
            let Some(position) = position.filter(continues) else {
                // Were it kept though ahead of its log, it would look right once that had grown.
                copy.lock().clear()?;
                continue;
            };
            slice.attach(Box::new(copy.clone()));
            (log.position, log.copy) = (position, Some(copy));
            positions.push((log.partition.clone(), start.max(position.offset - OVERLAP)));
        }
        Ok(positions)
    }

    /// Applies batches from this shard's changelog partitions as far as `ends`, and counts their records.
    pub fn restore(&mut self, batches: &[FetchedBatch], ends: &Offsets) -> Result<u64, Setback> {
        let (mut records, job) = (0, self.job.clone());
        for (log, slice) in self.stores() {
            let limit = ends.get(&log.partition).unwrap_or(0);
            for batch in batches.iter().filter(|batch| *batch.partition() == log.partition) {
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(&log.partition, error))?;
                    if record.offset >= limit {
                        break;
                    } else if record.offset >= log.position.offset {
                        let restored = slice.restore(record.key.unwrap_or_default(), record.value);
                        restored.map_err(|error| misread(&job.id, &log.partition, &error))?;
                        (records, log.position.as_of_ms) = (records + 1, record.timestamp);
                    } else if record.timestamp > log.position.as_of_ms {
                        // The log was cut back, and has grown again without this copy.
                        let cause = format!("{} was rewritten after its copy", log.partition);
                        return Err(Setback::LocalCopy(unusable(cause)));
                    }
                }
                log.position.offset = log.position.offset.max(batch.next_offset().min(limit));
            }
        }
        Ok(records)
    }
}
