//! What a base holds.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::BaseName;
use crate::encoding;
use crate::log::LogId;
use crate::replica::Replica;
use crate::replica::access::seal;
use crate::replica::error::Result;
use crate::store::Outline;

const MAGIC: &[u8; 8] = b"SEMELBAS";
pub(super) const PACKS: &str = "packs";

#[derive(Serialize, Deserialize)]
pub(super) struct Base {
    pub outline: Outline,
    pub packs: Vec<Pack>,
}

/// A segment: its log, its first offset, and which compaction wrote it.
pub(super) type SegmentId = (LogId, i64, u64);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pack {
    /// The `next` of the base that it was made for.
    pub made_for: u64,
    pub number: u64,
    pub size: u64,
    /// Those that this base uses.
    pub runs: Vec<Run>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    pub segment: SegmentId,
    pub offsets: Range<i64>,
    pub position_in_segment: u64,
    pub position_in_pack: u64,
    pub size: u64,
    /// XXH3, of 64 bits.
    pub checksum: u64,
}

impl Pack {
    pub fn name(&self) -> String {
        format!("{PACKS}/{:020}_{}", self.made_for, self.number)
    }

    pub fn made_for(name: &str) -> Option<u64> {
        let (made_for, number) = name.strip_prefix(PACKS)?.strip_prefix('/')?.split_once('_')?;
        // Pruning must spare whatever else is kept there.
        made_for.parse().ok().filter(|_| made_for.len() == 20 && number.parse::<u64>().is_ok())
    }
}

/// The runs of each segment, in order.
pub(super) fn by_segment(packs: &[Pack]) -> BTreeMap<SegmentId, Vec<&Run>> {
    let mut segments = BTreeMap::<_, Vec<_>>::new();
    for run in packs.iter().flat_map(|pack| &pack.runs) {
        segments.entry(run.segment).or_default().push(run);
    }
    segments.values_mut().for_each(|runs| runs.sort_by_key(|run| run.position_in_segment));
    segments
}

impl Base {
    pub fn seal(&self) -> Bytes {
        seal(MAGIC, |out| encoding::encode_into(self, out))
    }

    /// Whether the runs are exactly the segments.
    fn is_whole(&self) -> bool {
        let mut runs = by_segment(&self.packs);
        let is_covered = |(id, size): (SegmentId, u64)| {
            let end = runs.remove(&id).into_iter().flatten().try_fold(0, |end: u64, run| {
                end.checked_add(run.size).filter(|_| run.position_in_segment == end)
            });
            end == Some(size)
        };
        self.outline.segments().all(is_covered) && runs.is_empty()
    }
}

impl Replica {
    pub(super) fn base(&self, name: &BaseName, replica: u128) -> Result<Base> {
        let text = name.to_string();
        let bytes = self.get(&text)?.ok_or_else(|| self.missing(&text))?;
        let base: Base = encoding::decode(&self.unseal(&text, MAGIC, &bytes)?)
            .map_err(|error| self.damaged(&text, error))?;
        let link = &base.outline.link;
        if (link.replica, link.next, link.commits) != (replica, name.next, name.commits) {
            return Err(self.damaged(&text, "it is another object"));
        }
        if !base.is_whole() || !base.outline.has_plain_names() {
            return Err(self.damaged(&text, "it does not describe a whole directory"));
        }
        Ok(base)
    }
}
