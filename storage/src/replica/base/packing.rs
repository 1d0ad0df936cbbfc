//! Getting a directory's segments into packs.

use std::collections::BTreeMap;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::format::{PACKS, Pack, Run, SegmentId, by_segment};
use crate::error::Result;
use crate::log::{ReadRange, WholeSegment};
use crate::replica::Replica;
use crate::store::Image;

/// How many packs are in memory at once.
const WIDTH: usize = 4;

pub(super) struct Packer<'a> {
    replica: &'a Replica,
    image: &'a Image,
    pack_bytes: usize,
    /// No two packs of a base have one number, even in two attempts at it.
    last_number: &'a mut u64,
    stored: Vec<Pack>,
    full: Vec<(Pack, Bytes)>,
    runs: Vec<Run>,
    bytes: Vec<u8>,
}

impl<'a> Packer<'a> {
    pub fn new(
        replica: &'a Replica,
        image: &'a Image,
        pack_bytes: usize,
        last_number: &'a mut u64,
    ) -> Self {
        let (stored, full, runs, bytes) = Default::default();
        Self { replica, image, pack_bytes, last_number, stored, full, runs, bytes }
    }

    /// Goes on using those of an earlier base's packs that are still there and at least half full
    /// of live runs. What the others hold is merged into new ones.
    ///
    /// Each directory compacts by itself, so unless the packs `are_own`, a compacted segment of
    /// the same name may hold other bytes.
    pub fn inherit(&mut self, packs: &[Pack], are_own: bool) -> Result<()> {
        let present: BTreeMap<_, _> = self.replica.list_all(PACKS)?.into_iter().collect();
        for pack in packs.iter().filter(|it| present.get(&it.name()) == Some(&it.size)) {
            let mut runs = Vec::new();
            for run in &pack.runs {
                let Some(segment) = self.image.segments.get(&run.segment) else { continue };
                let extent = segment.extent();
                if run.position_in_segment + run.size <= extent.size
                    && (are_own || !extent.is_rewritten() || holds(segment, run)?)
                {
                    runs.push(run.clone());
                }
            }
            if runs.iter().map(|run| run.size).sum::<u64>() >= self.pack_bytes as u64 / 2 {
                self.stored.push(Pack { runs, ..*pack });
            }
        }
        Ok(())
    }

    /// Uploads what the inherited packs lack, and gives them all.
    pub fn finish(mut self) -> Result<Vec<Pack>> {
        let inherited = self.stored.clone();
        let mut covered = by_segment(&inherited);
        for (id, segment) in &self.image.segments {
            let mut from = (0, segment.extent().base_offset);
            for run in covered.remove(id).into_iter().flatten() {
                self.add(*id, segment, from, run.offsets.start)?;
                from = (run.position_in_segment + run.size, run.offsets.end);
            }
            self.add(*id, segment, from, segment.extent().end_offset)?;
        }
        self.close_pack();
        self.upload()?;
        Ok(self.stored)
    }

    /// Reading verifies each batch, so that damage on this disk never replaces a sound copy.
    fn add(
        &mut self,
        id: SegmentId,
        segment: &WholeSegment,
        (mut position, mut from): (u64, i64),
        until: i64,
    ) -> Result<()> {
        while from < until {
            let max_bytes = self.pack_bytes - self.bytes.len();
            let slice =
                segment.read_range(ReadRange { from, until, max_bytes, at_least_one: true })?;
            let size = slice.batches.len() as u64;
            self.runs.push(Run {
                segment: id,
                offsets: from..slice.next_offset,
                position_in_segment: position,
                position_in_pack: self.bytes.len() as u64,
                size,
                checksum: xxh3_64(&slice.batches),
            });
            self.bytes.extend_from_slice(&slice.batches);
            (position, from) = (position + size, slice.next_offset);
            if self.bytes.len() >= self.pack_bytes {
                self.close_pack();
            }
            if self.full.len() >= WIDTH {
                self.upload()?;
            }
        }
        Ok(())
    }

    fn close_pack(&mut self) {
        if !self.runs.is_empty() {
            *self.last_number += 1;
            let (runs, bytes) = (std::mem::take(&mut self.runs), std::mem::take(&mut self.bytes));
            let (made_for, number) = (self.image.outline.link.next, *self.last_number);
            let pack = Pack { made_for, number, size: bytes.len() as u64, runs };
            self.full.push((pack, bytes.into()));
        }
    }

    fn upload(&mut self) -> Result<()> {
        let replica = self.replica;
        replica.side_by_side(WIDTH, &self.full, |(pack, bytes)| {
            replica.create_own(&pack.name(), bytes)
        })?;
        self.stored.extend(self.full.drain(..).map(|(pack, _)| pack));
        Ok(())
    }
}

fn holds(segment: &WholeSegment, run: &Run) -> Result<bool> {
    let found = segment.read_bytes(run.position_in_segment, run.size)?;
    Ok(xxh3_64(&found) == run.checksum)
}
