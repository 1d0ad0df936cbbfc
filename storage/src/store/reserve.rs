//! Space that is set aside, so that a full disk still has room for the checkpoint that frees some.

use super::{OwnerState, Recovery, Store};
use crate::error::{Result, StorageError};

const RESERVE: &str = "semel.reserve";

/// For the requests that lead out of a full disk.
const SPARE_BYTES: u64 = 64 << 10;
const STEP_BYTES: u64 = 128 << 10;

/// What a file takes up on most disks, however little it holds.
const BLOCK_BYTES: u64 = 4 << 10;

#[derive(Default)]
pub(super) struct Reserve {
    held: u64,
    /// The size of the files that a checkpoint writes whole, and the generation that had it.
    checkpoint: Option<(u64, u64)>,
    /// The generation whose frames were recovered and could not be checkpointed.
    pub recovered: Option<u64>,
}

impl Store {
    /// Grows the reserve to what the next checkpoint may need, if the disk has room for that.
    /// Gives the bytes that it still lacks.
    pub fn keep_reserve(&mut self) -> u64 {
        let generation = self.journal.generation().number;
        let is_measured = self.reserve.checkpoint.is_some_and(|(_, at)| at == generation);
        if is_measured && self.reserve.held >= self.wanted_reserve() {
            return 0;
        }
        let Some(space) = self.disk.space() else {
            self.journal.is_frugal = false;
            return 0;
        };
        if !is_measured {
            self.measure_reserve(generation);
        }
        let (held, wanted) = (self.reserve.held, self.wanted_reserve());
        if wanted > held {
            if space.free < wanted - held + STEP_BYTES {
                return wanted - held;
            }
            let Ok(file) = self.disk.open_writable(RESERVE) else { return wanted - held };
            if file.allocate(wanted).is_err() {
                let _ = file.set_size(held);
                return wanted - held;
            }
            self.reserve.held = wanted;
        }
        self.journal.is_frugal = false;
        0
    }

    /// Gives up the reserve after [`StorageError::Full`], and says whether that is news.
    pub fn spend_reserve(&mut self) -> bool {
        let is_news = !std::mem::replace(&mut self.journal.is_frugal, true);
        if is_news {
            self.shrink_reserve(0);
        }
        is_news
    }

    /// Keeps only what the next start may need. [`close`](Self::close) should follow.
    pub fn trim_reserve(&mut self) {
        self.shrink_reserve(self.reserve_for(0));
    }

    /// At most this much that has been committed is not in its segment yet.
    pub fn buffered_bytes(&self) -> u64 {
        self.journal.used_bytes()
    }

    fn wanted_reserve(&self) -> u64 {
        let buffered = self.buffered_bytes();
        self.reserve_for(buffered + BLOCK_BYTES * (self.logs.len() as u64).min(buffered / 64))
    }

    fn reserve_for(&self, segment_bytes: u64) -> u64 {
        let checkpoint_bytes = self.reserve.checkpoint.map_or(0, |(bytes, _)| bytes);
        (segment_bytes + checkpoint_bytes + SPARE_BYTES).next_multiple_of(STEP_BYTES)
    }

    fn measure_reserve(&mut self, generation: u64) {
        let files = self.disk.list("").unwrap_or_default();
        let size = |prefix| {
            let found = files.iter().filter(|(name, _)| name.starts_with(prefix));
            found.map(|(_, size)| *size).max().unwrap_or(0)
        };
        self.reserve.held = size(RESERVE);
        self.reserve.checkpoint =
            Some((size("semel.manifest") + size("semel.snapshot"), generation));
    }

    fn shrink_reserve(&mut self, bytes: u64) {
        let held = self.disk.open(RESERVE).and_then(|file| file.size()).unwrap_or(0);
        if held > bytes {
            // If this fails, so will the write that it was for, and that is reported.
            let _ = self.disk.open_writable(RESERVE).and_then(|file| file.set_size(bytes));
        }
        self.reserve.held = held.min(bytes);
    }
}

impl Recovery {
    /// As [`finish`](Self::finish). If the disk has no room for that, it also gives the error: the
    /// store can then be read, and needs a checkpoint before its first commit.
    pub fn finish_for_reading(
        self,
        owner: impl Fn() -> OwnerState,
    ) -> Result<(Store, Option<StorageError>)> {
        let mut store = self.store;
        loop {
            match store.checkpoint(owner()) {
                Ok(()) => return Ok((store, None)),
                Err(error) if !error.is_full() => return Err(error),
                Err(_) if store.spend_reserve() => {}
                Err(error) => {
                    // Readers will see the last group, which may not be durable yet.
                    store.journal.rewrite()?;
                    store.reserve.recovered = Some(store.journal.generation().number);
                    return Ok((store, Some(error)));
                }
            }
        }
    }
}
