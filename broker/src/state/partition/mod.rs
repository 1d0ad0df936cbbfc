//! What a partition's batches imply: its end, its producers, and its transactions.

mod aborted;
mod first_batch;
mod producer;

use std::collections::{BTreeMap, BTreeSet};

use semel_storage::batch::{BatchHeader, Marker};
use serde::{Deserialize, Serialize};

pub(crate) use self::aborted::AbortedIndex;
use self::first_batch::FirstBatches;
pub(super) use self::first_batch::Sequel;
use self::producer::Producer;
pub(super) use self::producer::{Admission, out_of_order};
use crate::api::{
    AbortedTransaction, BrokerError, ProducerDescription, ProducerIdentity, TopicPartition,
};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Partition {
    pub start_offset: i64,
    end_offset: i64,
    producers: BTreeMap<i64, Producer>,
    /// The first offset of each producer's open transaction.
    open: BTreeMap<i64, i64>,
    pub aborted: AbortedIndex,
    #[serde(skip)]
    first_batches: FirstBatches,
}

/// The producers that a scan of the log can no longer rebuild, as they once stood.
#[derive(Serialize, Deserialize)]
pub(super) struct Remembered {
    end_offset: i64,
    producers: BTreeMap<i64, Producer>,
}

impl Partition {
    /// A partition that is about to be rebuilt from the batch at `first_offset` on.
    pub fn resuming(start_offset: i64, first_offset: i64) -> Self {
        Self { start_offset, end_offset: first_offset, ..Self::default() }
    }

    /// What would be lost with the records before `offset`.
    pub fn remember_before(&self, offset: i64) -> Remembered {
        let producers = self.producers.iter().filter(|(_, it)| it.rests_on_records_before(offset));
        let producers = producers.map(|(id, producer)| (*id, producer.clone())).collect();
        Remembered { end_offset: self.end_offset, producers }
    }

    /// Takes the producers back, if a rebuild has come to where they were remembered.
    pub fn recall(&mut self, remembered: &Remembered) {
        if remembered.end_offset == self.end_offset {
            self.producers.extend(remembered.producers.clone());
        }
    }

    /// `epoch_of` knows the producers for which the broker wrote, without sequences.
    pub fn describe_producers(
        &self,
        epoch_of: impl Fn(i64) -> Option<i16>,
    ) -> Vec<ProducerDescription> {
        let ids: BTreeSet<_> = self.producers.keys().chain(self.open.keys()).collect();
        let describe = |&id: &i64| {
            let known = self.producers.get(&id);
            let epoch = known.map(|it| it.epoch).or_else(|| epoch_of(id))?;
            Some(ProducerDescription {
                producer: ProducerIdentity { id, epoch },
                last_sequence: known.and_then(Producer::last_sequence),
                last_seen_ms: known.map(|it| it.last_seen_ms),
                transaction_start: self.open.get(&id).copied(),
            })
        };
        ids.into_iter().filter_map(describe).collect()
    }

    pub fn watermarks(&self) -> Watermarks {
        let stable = self.open.values().copied().min().unwrap_or(self.end_offset);
        Watermarks { start: self.start_offset, high: self.end_offset, stable }
    }

    /// Judges the epoch and sequence of a batch that has a producer.
    pub fn admit(
        &mut self,
        header: &BatchHeader,
        name: &TopicPartition,
    ) -> Result<Admission, BrokerError> {
        match self.producers.get(&header.producer_id) {
            Some(producer) => producer.admit(header, name),
            None => self.first_batches.admit(header, name).map(|()| Admission::Append),
        }
    }

    /// Keeps the place of a batch that was refused, if it is its producer's first.
    pub fn note_refusal(&mut self, header: &BatchHeader, sequel: Sequel, now_ms: i64) {
        if !self.producers.contains_key(&header.producer_id) {
            self.first_batches.note_refusal(header, sequel, now_ms);
        }
    }

    /// Takes in a batch at the end of the log, and gives its base offset.
    pub fn apply(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) -> i64 {
        let (producer_id, base_offset) = (header.producer_id, self.end_offset);
        self.end_offset += i64::from(header.last_offset_delta) + 1;
        if let Some(marker) = marker {
            if let Some(producer) = self.producers.get_mut(&producer_id) {
                producer.touch(header, now_ms);
            }
            if let (Some(first_offset), Marker::Abort) = (self.open.remove(&producer_id), marker) {
                let transaction = AbortedTransaction { producer_id, first_offset };
                self.aborted.push(transaction, base_offset, self.watermarks().stable);
            }
            return base_offset;
        }
        if header.is_transactional() {
            self.open.entry(producer_id).or_insert(base_offset);
        }
        // The broker's own batches have no sequence.
        if header.has_producer() && header.base_sequence >= 0 {
            self.first_batches.forget(producer_id);
            self.producers.entry(producer_id).or_default().record(header, base_offset, now_ms);
        }
        base_offset
    }

    /// The producers that have an open transaction.
    pub fn open_producers(&self) -> Vec<i64> {
        self.open.keys().copied().collect()
    }

    /// Passes over batches that are lost. Their markers are too, so whatever is open is aborted.
    pub fn pass_over(&mut self, end_offset: i64) {
        while let Some((producer_id, first_offset)) = self.open.pop_first() {
            let transaction = AbortedTransaction { producer_id, first_offset };
            self.aborted.push(transaction, self.end_offset, self.watermarks().stable);
        }
        self.end_offset = end_offset;
    }

    #[cfg(test)]
    pub fn knows_producer(&self, producer_id: i64) -> bool {
        self.producers.contains_key(&producer_id)
    }

    pub fn forget_producer(&mut self, producer_id: i64) {
        self.producers.remove(&producer_id);
    }

    /// Forgets idle producers, and transactional ones whose id is no longer in use.
    pub fn sweep(&mut self, idle_before_ms: i64, in_use: impl Fn(i64) -> bool) {
        self.first_batches.forget_until(idle_before_ms);
        self.producers.retain(|id, producer| {
            let retired = producer.transactional && !in_use(*id);
            self.open.contains_key(id) || !retired && producer.last_seen_ms > idle_before_ms
        });
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Watermarks {
    pub start: i64,
    pub high: i64,
    pub stable: i64,
}
