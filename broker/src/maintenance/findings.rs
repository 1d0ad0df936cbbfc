//! What is damaged in a directory, and what mending it would cost.

use std::ops::Range;

use semel_storage::error::Damage;
use semel_storage::log::{Piece, WholeSegment};
use semel_storage::store::{Flaw, Recovery};

use crate::OpenError;
use crate::api::TopicPartition;
use crate::state::State;

/// In one segment, any further damage counts as part of the last finding.
const MAX_FINDINGS_IN_SEGMENT: usize = 100;

/// The result of reading a whole directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// How many segments were read.
    pub segments: u64,
    /// Their size.
    pub bytes: u64,
    /// Empty if all is well.
    pub findings: Vec<Finding>,
}

/// One damaged place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Where it is.
    pub damage: Damage,
    /// What a salvage drops because of it.
    pub loss: Loss,
}

/// What a salvage drops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Nothing: the file is a cache, which a broker rebuilds unasked.
    Cache,
    /// Nothing: the file has a copy.
    Spared,
    /// The latest commits, whole, which takes every topic back to one earlier instant.
    Commits {
        /// How many are known of.
        at_least: usize,
    },
    /// Some records. All others keep their offsets.
    Records {
        /// Of this partition.
        partition: TopicPartition,
        /// At these offsets.
        offsets: Range<i64>,
        /// The snapshot is lost too, so transactions that were open there go as well.
        and_open_transactions: bool,
    },
}

pub(super) fn gather(
    recovery: &Recovery,
    state: &State,
    is_gone: impl Fn(&WholeSegment) -> bool,
) -> Result<Checked, OpenError> {
    let flaws = recovery.flaws().iter().cloned().map(|flaw| match flaw {
        Flaw::Manifest(damage) => Finding { damage, loss: Loss::Spared },
        Flaw::Journal { damage, groups } => {
            Finding { damage, loss: Loss::Commits { at_least: groups } }
        }
    });
    let caches = recovery.damaged_caches().into_iter();
    let caches = caches.map(|damage| Finding { damage, loss: Loss::Cache });
    let mut checked = Checked { findings: flaws.chain(caches).collect(), ..Checked::default() };

    for (id, partition) in state.partitions() {
        for mut segment in recovery.log(id).into_iter().flat_map(|log| log.whole_segments()) {
            let lost = lost_in(&mut segment)?;
            if !lost.is_empty() && is_gone(&segment) {
                continue;
            }
            checked.segments += 1;
            checked.bytes += segment.extent().size;
            let and_open_transactions = recovery.snapshot.is_none();
            checked.findings.extend(lost.into_iter().map(|(offsets, damage)| {
                let loss =
                    Loss::Records { partition: partition.clone(), offsets, and_open_transactions };
                Finding { damage, loss }
            }));
        }
    }
    Ok(checked)
}

fn lost_in(segment: &mut WholeSegment) -> Result<Vec<(Range<i64>, Damage)>, OpenError> {
    let mut lost = Vec::<(Range<i64>, Damage)>::new();
    for piece in segment.sift()? {
        let Piece::Lost(offsets, damage) = piece else { continue };
        match lost.get_mut(MAX_FINDINGS_IN_SEGMENT - 1) {
            Some((last, _)) => last.end = offsets.end,
            None => lost.push((offsets, damage)),
        }
    }
    Ok(lost)
}
