//! One simulated file: what a process sees, and what the medium holds.

use std::ops::Range;

use fastrand::Rng;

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
    pub fn write_back_some(&mut self, rng: &mut Rng) {
        for change in self.unsynced.drain(..) {
            match (change, rng.u8(..4)) {
                (_, 0) => {}
                (Change::Resize(size), _) => self.durable.resize(size, 0),
                (Change::Write { position, data }, 1) => {
                    overwrite(&mut self.durable, &data, position);
                }
                (Change::Write { position, data }, 2) => {
                    overwrite(&mut self.durable, &data[..rng.usize(..=data.len())], position);
                }
                (Change::Write { position, data }, _) => {
                    for sector in sectors(position..position + data.len()).filter(|_| rng.bool()) {
                        let piece = &data[sector.start - position..sector.end - position];
                        overwrite(&mut self.durable, piece, sector.start);
                    }
                }
            }
        }
    }

    pub fn lose_unsynced(&mut self, rng: &mut Rng) {
        self.write_back_some(rng);
        self.cached.clone_from(&self.durable);
    }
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
