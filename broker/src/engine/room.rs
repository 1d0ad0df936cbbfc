//! Refusing records before they fill the disk, or take the directory past its cap.
//!
//! Only records are ever refused here. What deletes them, ends a transaction or commits an offset
//! goes ahead, so there is always a way out.

use std::path::Path;

use semel_storage::disk::Disk;

use super::Engine;
use crate::api::{BrokerError, ErrorCode, PartitionBatch};
use crate::reply::Outcome;
use crate::state::State;
use crate::view::Sight;
use crate::{BrokerConfig, Reply};

/// Left for the journal's growth, a checkpoint's files, and the requests that are never refused.
const MAX_MARGIN_BYTES: u64 = 1 << 20;

/// Left to jobs, which can free their input only by processing it.
const MAX_HEADROOM_BYTES: u64 = 64 << 20;

/// A batch's share of the journal's entries, of markers and of the internal topics.
const BATCH_OVERHEAD_BYTES: u64 = 256;

/// A client that keeps trying makes the broker measure no more often than this.
const RETRY_AFTER_MS: u64 = 50;

/// The most that a request can add to the directory.
#[derive(Clone, Copy)]
pub(super) struct Need {
    bytes: u64,
    /// Whether it commits input offsets too, as a job's round does.
    pub is_round: bool,
}

impl Need {
    /// That of a producer's smallest write.
    pub const LEAST: Self = Self { bytes: BATCH_OVERHEAD_BYTES, is_round: false };
}

#[derive(Clone, Copy)]
enum Limit {
    Disk,
    Cap(u64),
}

struct Gauge {
    limit: Limit,
    reading: Option<Reading>,
}

struct Reading {
    /// What was left for rounds, after all that had been admitted.
    left: u64,
    headroom: u64,
    /// The bytes that were free on the disk, or in the directory under a cap.
    measured: u64,
    when: Moment,
}

#[derive(Clone, Copy)]
struct Moment {
    at_ms: i64,
    admitted: u64,
    flushes: u64,
}

pub(super) struct Room {
    gauges: Vec<Gauge>,
    bulk_bytes: usize,
    /// The needs of all requests so far.
    admitted: u64,
    /// The part of `admitted` that the flusher has taken.
    taken: u64,
    /// The part of that which is durable.
    committed: u64,
    /// What the store has yet to take from the disk for that part.
    owed: u64,
    flushes: u64,
}

impl Room {
    pub fn new(config: &BrokerConfig) -> Self {
        let limits = config.max_disk_bytes.map(Limit::Cap).into_iter().chain([Limit::Disk]);
        let gauges = limits.map(|limit| Gauge { limit, reading: None }).collect();
        let bulk_bytes = config.bulk_bytes;
        Self { gauges, bulk_bytes, admitted: 0, taken: 0, committed: 0, owed: 0, flushes: 0 }
    }

    /// All requests so far are in the group that is being written.
    pub fn take(&mut self) {
        self.taken = self.admitted;
    }

    /// That group is durable, and the store will write `owed` more for the groups so far.
    pub fn settle(&mut self, owed: u64) {
        (self.committed, self.owed) = (self.taken, owed);
        self.flushes += 1;
    }

    fn need(&self, sizes: &[usize], is_round: bool) -> Need {
        // A small batch is in the journal too, and in the reserve.
        let cost = |&size: &usize| size as u64 * if size < self.bulk_bytes { 3 } else { 1 };
        Need { bytes: sizes.iter().map(|size| cost(size) + BATCH_OVERHEAD_BYTES).sum(), is_round }
    }

    fn admit(&mut self, need: Need, dir: &Path) -> Result<(), BrokerError> {
        for Gauge { limit, reading } in &self.gauges {
            let Some(reading) = reading else { continue };
            if reading.spent(need, self.admitted) > reading.usable(need) {
                return Err(limit.refusal(reading.measured, need, dir));
            }
        }
        self.admitted += need.bytes;
        Ok(())
    }
}

impl Gauge {
    fn is_stale(&self, need: Need, now: Moment) -> bool {
        let Some(reading) = &self.reading else { return true };
        let (age_ms, spent) =
            (now.at_ms.abs_diff(reading.when.at_ms), reading.spent(need, now.admitted));
        let may_differ = now.flushes != reading.when.flushes || age_ms >= RETRY_AFTER_MS;
        // Asking a disk is one call, and others fill it too. A directory has to be walked.
        let is_old = match self.limit {
            Limit::Disk => age_ms >= 100 || spent >= 64 << 10,
            Limit::Cap(_) => age_ms >= 5_000,
        };
        is_old || may_differ && spent > reading.usable(need) / 2
    }
}

impl Reading {
    fn spent(&self, need: Need, admitted: u64) -> u64 {
        admitted - self.when.admitted + need.bytes
    }

    fn usable(&self, need: Need) -> u64 {
        self.left.saturating_sub(if need.is_round { 0 } else { self.headroom })
    }
}

impl Limit {
    fn read(self, disk: &dyn Disk, unwritten: u64, when: Moment) -> Option<Reading> {
        let (total, free, measured) = match self {
            Self::Disk => disk.space().map(|space| (space.total, space.free, space.free))?,
            Self::Cap(cap) => {
                let used = disk.used_bytes().ok()?;
                // Compaction's new files come beside the old: two and a half segments at most.
                (cap, (cap - cap / 12).saturating_sub(used), used)
            }
        };
        let left = free.saturating_sub(unwritten + MAX_MARGIN_BYTES.min(total / 4));
        Some(Reading { left, headroom: MAX_HEADROOM_BYTES.min(total / 8), measured, when })
    }

    fn refusal(self, measured: u64, need: Need, dir: &Path) -> BrokerError {
        let (dir, measured, needed) = (dir.display(), size(measured), size(need.bytes));
        let message = match self {
            Self::Disk => format!(
                "the disk that holds {dir} is full: it has {measured} free, too little for a write \
                 of {needed} and a margin. Nothing is lost; free some space, or delete records or \
                 topics"
            ),
            Self::Cap(cap) => format!(
                "the data directory {dir} is full: it holds {measured}, and its cap of {} leaves \
                 too little for a write of {needed} and a margin. Nothing is lost; raise \
                 --max-disk, or delete records or topics",
                size(cap)
            ),
        };
        BrokerError::new(ErrorCode::DiskFull, message)
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

pub(super) fn sizes(batches: &[PartitionBatch]) -> Vec<usize> {
    batches.iter().map(|it| it.batch.len()).collect()
}

impl Engine {
    /// As [`apply`](Self::apply), for a request with batches of these sizes. It is told whether
    /// they fit, and must write nothing if they do not.
    pub(super) fn apply_if_room(
        &self,
        sizes: &[usize],
        is_round: bool,
        sight: Sight,
        request: impl FnOnce(&mut State, Result<(), BrokerError>) -> Outcome,
    ) -> Reply {
        if sizes.is_empty() {
            return self.apply(sight, |state| request(state, Ok(())));
        }
        self.resume_if_inline();
        let mut front = self.front.lock();
        let need = front.room.need(sizes, is_round);
        for at in 0..front.room.gauges.len() {
            let Room { admitted, committed, owed, flushes, ref gauges, .. } = front.room;
            let now = Moment { at_ms: self.clock.now_ms(), admitted, flushes };
            if gauges[at].is_stale(need, now) {
                let limit = gauges[at].limit;
                drop(front);
                let reading = limit.read(&*self.disk, admitted - committed + owed, now);
                front = self.front.lock();
                front.room.gauges[at].reading = reading;
            }
        }
        if let Some(stall) = front.stall.as_ref().filter(|_| front.is_alive()) {
            // The state must see even a refused batch, so that a later one cannot overtake it.
            let refusal = stall.refusal.clone();
            return Reply::ready(request(&mut front.state, Err(refusal)));
        }
        let room = front.room.admit(need, self.disk.root());
        let room =
            room.inspect_err(|refusal| self.meter.refused(refusal, need, self.clock.now_ms()));
        self.apply_to(front, sight, |state| request(state, room))
    }

    /// Measures whether a producer's write of this need would be refused now. This blocks.
    pub(super) fn refusal_of(&self, need: Need) -> Option<BrokerError> {
        let front = self.front.lock();
        let Room { admitted, committed, owed, flushes, ref gauges, .. } = front.room;
        let limits = Vec::from_iter(gauges.iter().map(|gauge| gauge.limit));
        drop(front);
        let now = Moment { at_ms: self.clock.now_ms(), admitted, flushes };
        limits.into_iter().find_map(|limit| {
            let reading = limit.read(&*self.disk, admitted - committed + owed, now)?;
            let refusal = || limit.refusal(reading.measured, need, self.disk.root());
            (need.bytes > reading.usable(need)).then(refusal)
        })
    }
}
