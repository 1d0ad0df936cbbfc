//! One producer's epoch and recent sequences in one partition.

use std::collections::VecDeque;

use semel_storage::batch::{BatchHeader, sequence_after};
use serde::{Deserialize, Serialize};

use crate::api::{BrokerError, ErrorCode, TopicPartition};

/// As many batches as a producer may have in flight.
pub(super) const WINDOW: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Producer {
    pub epoch: i16,
    /// The latest batches of this epoch, oldest first.
    window: VecDeque<Written>,
    pub last_seen_ms: i64,
    pub transactional: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Written {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: i64,
}

pub(in crate::state) enum Admission {
    Append,
    /// It is in the log already, at this offset.
    Repeat(i64),
}

impl Producer {
    pub fn admit(
        &self,
        header: &BatchHeader,
        name: &TopicPartition,
    ) -> Result<Admission, BrokerError> {
        if header.producer_epoch < self.epoch {
            let message = format!(
                "producer {} wrote to {name} with epoch {}, which epoch {} has fenced",
                header.producer_id, header.producer_epoch, self.epoch
            );
            return Err(BrokerError::new(ErrorCode::InvalidProducerEpoch, message));
        }
        let mut expected = 0;
        if header.producer_epoch == self.epoch {
            let sequences = (header.base_sequence, header.last_sequence());
            let same = |it: &&Written| (it.first_sequence, it.last_sequence) == sequences;
            if let Some(original) = self.window.iter().find(same) {
                return Ok(Admission::Repeat(original.base_offset));
            }
            expected = self.window.back().map_or(0, |last| sequence_after(last.last_sequence, 1));
        }
        if header.base_sequence != expected {
            return Err(out_of_order(header, expected, name));
        }
        Ok(Admission::Append)
    }

    pub fn last_sequence(&self) -> Option<i32> {
        self.window.back().map(|last| last.last_sequence)
    }

    /// Whether the records from `offset` on are too few to tell all that is known of it.
    pub fn rests_on_records_before(&self, offset: i64) -> bool {
        self.window.front().is_none_or(|oldest| oldest.base_offset < offset)
    }

    pub fn record(&mut self, header: &BatchHeader, base_offset: i64, now_ms: i64) {
        self.touch(header, now_ms);
        if self.window.len() == WINDOW {
            self.window.pop_front();
        }
        let (first_sequence, last_sequence) = (header.base_sequence, header.last_sequence());
        self.window.push_back(Written { first_sequence, last_sequence, base_offset });
    }

    /// Takes in the epoch of a batch or a marker.
    pub fn touch(&mut self, header: &BatchHeader, now_ms: i64) {
        if header.producer_epoch != self.epoch {
            self.epoch = header.producer_epoch;
            self.window.clear();
        }
        self.last_seen_ms = now_ms;
        self.transactional = header.is_transactional();
    }
}

pub(in crate::state) fn out_of_order(
    header: &BatchHeader,
    expected: i32,
    name: &TopicPartition,
) -> BrokerError {
    let message = format!(
        "producer {} sent sequence {} to {name}, which expects {expected}",
        header.producer_id, header.base_sequence
    );
    BrokerError::new(ErrorCode::OutOfOrderSequenceNumber, message)
}
