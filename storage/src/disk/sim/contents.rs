//! One simulated file: what a process sees, and what the medium holds.

use std::ops::Range;

use fastrand::Rng;

use super::Losses;

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write { position: usize, data: Vec<u8> },
    Resize(usize),
}

impl Contents {
    pub fn durable(data: &[u8]) -> Self {
        Self { cached: data.into(), durable: data.into(), unsynced: Vec::new() }
    }

    pub fn read(&self) -> &[u8] {
        &self.cached
    }

    pub fn write(&mut self, data: &[u8], position: usize) {
        overwrite(&mut self.cached, data, position);
        self.unsynced.push(Change::Write { position, data: data.into() });
    }

    pub fn resize(&mut self, size: usize) {
        self.cached.resize(size, 0);
        self.unsynced.push(Change::Resize(size));
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write { position, data } => overwrite(&mut self.durable, &data, position),
                Change::Resize(size) => self.durable.resize(size, 0),
            }
        }
    }

    /// Moves a random part of the unsynced changes to the medium, and forgets the rest.
    pub fn write_back_some(&mut self, rng: &mut Rng, losses: &mut Losses) {
        let mut has_gap = false;
        for change in self.unsynced.drain(..) {
            let (position, data) = match change {
                Change::Write { position, data } => (position, data),
                Change::Resize(size) => {
                    if rng.u8(..4) > 0 {
                        self.durable.resize(size, 0);
                    }
                    continue;
                }
            };
            let mut kept = 0;
            for piece in surviving(position..position + data.len(), rng) {
                let bytes = &data[piece.start - position..piece.end - position];
                overwrite(&mut self.durable, bytes, piece.start);
                kept += bytes.len();
            }
            losses.dropped_writes += u64::from(kept == 0 && !data.is_empty());
            losses.torn_writes += u64::from(0 < kept && kept < data.len());
            losses.reordered_writes += u64::from(kept > 0 && has_gap);
            has_gap |= kept < data.len();
        }
    }

    pub fn lose_unsynced(&mut self, rng: &mut Rng, losses: &mut Losses) {
        self.write_back_some(rng, losses);
        self.cached.clone_from(&self.durable);
    }
}

/// The parts of a write that reach the medium: none, all, a prefix, or some of its sectors.
fn surviving(write: Range<usize>, rng: &mut Rng) -> Vec<Range<usize>> {
    let end = match rng.u8(..4) {
        0 => return Vec::new(),
        1 => write.end,
        2 => rng.usize(write.start..=write.end),
        _ => return sectors(write).filter(|_| rng.bool()).collect(),
    };
    std::iter::once(write.start..end).collect()
}

fn sectors(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES)).map(move |sector| {
        (sector * SECTOR_BYTES).max(range.start)..((sector + 1) * SECTOR_BYTES).min(range.end)
    })
}

fn overwrite(file: &mut Vec<u8>, data: &[u8], position: usize) {
    if file.len() < position {
        file.resize(position, 0);
    }
    let (inside, beyond) = data.split_at(data.len().min(file.len() - position));
    file[position..position + inside.len()].copy_from_slice(inside);
    file.extend_from_slice(beyond);
}
