//! Moving a transaction from one phase to the next. Nothing here can fail.

use std::sync::Arc;

use semel_storage::batch::{BatchBuilder, Compression, Marker};
use semel_storage::log::LogId;

use super::Lookups;
use super::transaction::{Owner, Phase, Transaction};
use crate::state::catalog::TRANSACTION_LOG;
use crate::state::logs::Logs;
use crate::state::record;

/// The last epoch given out. The one above it is left for the markers that fence it.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// What the end of a transaction does to its owner's epoch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Epoch {
    /// The classic protocol.
    Keep,
    /// The owner moves on to the next.
    Raise,
    /// The owner loses the transactional id.
    Fence,
}

pub(super) struct Transition<'a> {
    pub id: &'a Arc<str>,
    pub transaction: &'a mut Transaction,
    pub lookups: &'a mut Lookups,
    pub logs: &'a mut Logs,
}

impl Transition<'_> {
    /// Opens the transaction if need be, adds these logs, and says whether that changed anything.
    pub fn include(&mut self, logs: impl IntoIterator<Item = LogId>) -> bool {
        let (was_open, count) = (self.transaction.is_open(), self.transaction.logs.len());
        if !was_open {
            let deadline_ms = self.logs.now_ms.saturating_add(self.transaction.timeout_ms);
            self.transaction.phase = Phase::Ongoing { deadline_ms };
            self.lookups.deadlines.insert((deadline_ms, self.id.clone()));
        }
        self.transaction.logs.extend(logs);
        !was_open || self.transaction.logs.len() > count
    }

    /// Both phases. With nothing open it only moves the epoch.
    pub fn end(&mut self, commit: bool, epoch: Epoch) {
        self.prepare(commit, epoch);
        #[cfg(feature = "simulation")]
        if commit && crate::simulation::stops_at_verdict() {
            return;
        }
        self.complete();
    }

    /// Logs the verdict, which nothing can change afterwards.
    pub fn prepare(&mut self, commit: bool, epoch: Epoch) {
        if let Phase::Ongoing { deadline_ms } = self.transaction.phase {
            self.lookups.deadlines.remove(&(deadline_ms, self.id.clone()));
        }
        let mut marker = self.transaction.owner;
        if epoch != Epoch::Keep {
            self.raise_epoch(epoch == Epoch::Raise);
            self.transaction.previous_committed = Some(commit);
            marker.epoch += 1;
        }
        if !commit {
            self.transaction.receipt = None;
        }
        self.transaction.phase =
            if commit { Phase::PrepareCommit { marker } } else { Phase::PrepareAbort { marker } };
        self.log();
    }

    /// Writes the markers of a prepared transaction, and does nothing to any other.
    pub fn complete(&mut self) {
        let (writer, marker, phase) = match self.transaction.phase {
            Phase::PrepareCommit { marker } => (marker, Marker::Commit, Phase::CompleteCommit),
            Phase::PrepareAbort { marker } => (marker, Marker::Abort, Phase::CompleteAbort),
            _ => return,
        };
        self.logs.append_markers(std::mem::take(&mut self.transaction.logs), writer.into(), marker);
        self.transaction.phase = phase;
        self.transaction.steps = 0;
        self.log();
    }

    /// Replaces the owner with its successor, whom it may learn of only if `hand_over`.
    pub fn raise_epoch(&mut self, hand_over: bool) {
        let old = self.transaction.owner;
        self.transaction.previous = hand_over.then_some(old);
        self.transaction.previous_committed = None;
        if !hand_over {
            self.transaction.receipt = None;
        }
        if old.epoch < LAST_EPOCH {
            self.transaction.owner = Owner { epoch: old.epoch + 1, ..old };
            return;
        }
        self.transaction.owner = self.logs.new_producer().into();
        self.transaction.retired_id = Some(old.id);
        self.lookups.by_producer_id.remove(&old.id);
        self.lookups.by_producer_id.insert(self.transaction.owner.id, self.id.clone());
        // The coordinator refuses the old id from now on, so the partitions need not remember it.
        self.logs.partitions.values_mut().for_each(|partition| partition.forget_producer(old.id));
    }

    /// Appends the transaction as it stands to `__transaction_state`.
    pub fn log(&mut self) {
        self.transaction.logged_ms = self.logs.now_ms;
        log(self.id, Some(self.transaction), self.logs);
    }
}

/// Appends a transactional id's state, or its tombstone.
pub(super) fn log(id: &Arc<str>, transaction: Option<&Transaction>, logs: &mut Logs) {
    let (mut key, mut value) = (Vec::with_capacity(64), Vec::with_capacity(128));
    let value = transaction.and_then(|transaction| record::encode(transaction, &mut value));
    let mut builder = BatchBuilder::new();
    builder.push(logs.now_ms, record::encode(id, &mut key), value, &[]);
    logs.append(TRANSACTION_LOG, builder.finish(Compression::None, None));
}
