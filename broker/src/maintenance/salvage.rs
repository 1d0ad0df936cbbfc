//! Mending a damaged directory by dropping what cannot be read.
//!
//! A lost batch may have been a marker, without which readers would misjudge its neighbours. So the
//! log is rewritten up to its last damage as compaction would: with its committed records alone.

use std::collections::BTreeMap;

use semel_storage::log::{Log, LogId, Piece, Rewritten, WholeSegment};
use semel_storage::store::{Recovery, Store};

use super::{Checked, Directory, Loss, findings};
use crate::OpenError;
use crate::state::{AbortedIndex, State};

const BATCH_BYTES: usize = 64 << 10;
const MAX_DECODED_BYTES: usize = 256 << 20;

impl Directory {
    /// Drops what [`check`](Self::check) says that it would, so that the rest can be used. No broker
    /// may hold the directory. If it is cut short, it can be run again.
    ///
    /// Unless only caches are damaged, it also gives the name of a new directory inside this one, with
    /// the damaged files as they were; aborts open transactions; and begins a new
    /// [branch](crate::api::History).
    pub fn salvage(&self) -> Result<(Checked, Option<String>), OpenError> {
        let mut recovery = Recovery::despite_damage(self.disk.clone(), self.store_config())?;
        let mut state = self.restore(&recovery)?;
        let checked = findings::gather(&recovery, &state, |_| false)?;
        let (caches, grave): (Vec<_>, Vec<_>) =
            checked.findings.iter().partition(|it| it.loss == Loss::Cache);
        caches.iter().try_for_each(|it| recovery.remove_cache(&it.damage))?;
        if grave.is_empty() {
            return Ok((checked, None));
        }
        let aside = recovery.set_aside(grave.iter().map(|it| &it.damage))?;

        let ids: BTreeMap<_, _> = state.partitions().into_iter().map(|(id, it)| (it, id)).collect();
        let mut damaged_before = BTreeMap::new();
        for finding in grave {
            if let Loss::Records { partition, offsets, .. } = &finding.loss {
                damaged_before.insert(ids[partition], offsets.end);
                state.mark_records_lost(&partition.topic);
            }
        }
        state.mark_as_set_back();
        // From here on it holds other data than its replica does.
        recovery.set_link(None);
        let mut store = recovery.finish(state.save())?;
        // After this no transaction is open.
        state.resume();
        damaged_before.keys().for_each(|id| state.prepare_to_mend(*id));
        store.commit(&state.take_changes().group)?;
        for (id, end_offset) in damaged_before {
            mend(&mut store, &mut state, id, end_offset)?;
        }
        store.close(state.save())?;
        Ok((checked, Some(aside)))
    }
}

fn mend(store: &mut Store, state: &mut State, id: LogId, end_offset: i64) -> Result<(), OpenError> {
    // This empties the log's buffer.
    store.checkpoint(state.save())?;
    let (log, aborted) = (store.log(id).expect("it was read").clone(), state.aborted(id));
    let segments = log.whole_segments().into_iter();
    for segment in segments.take_while(|it| it.extent().base_offset < end_offset) {
        state.mend(id, committed_records(&log, segment, &aborted)?);
        store.commit(&state.take_changes().group)?;
        aborted.forget_before(log.rewritten_end());
        // And this frees the old file, so that only one at a time takes room twice.
        store.checkpoint(state.save())?;
    }
    Ok(())
}

fn committed_records(
    log: &Log,
    mut segment: WholeSegment,
    aborted: &AbortedIndex,
) -> Result<Rewritten, OpenError> {
    let (extent, start_offset) = (*segment.extent(), log.start_offset());
    let aborted = aborted.spans(extent.base_offset..extent.end_offset);
    let mut rewrite = log.rewrite(extent.base_offset, BATCH_BYTES)?;
    for piece in segment.sift()? {
        let Piece::Batch(batch) = piece else { continue };
        let header = batch.header();
        if header.is_control() || aborted.cover(header) {
            continue;
        }
        let unreadable = |error| log.unreadable(header.base_offset, error);
        for record in batch.decode(MAX_DECODED_BYTES).map_err(unreadable)?.iter() {
            let record = record.map_err(unreadable)?;
            if record.offset >= start_offset {
                rewrite.keep(header, &record)?;
            }
        }
    }
    rewrite.finish(extent.end_offset, extent.first_write_ms..=extent.last_write_ms)
}
