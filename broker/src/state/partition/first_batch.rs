//! Keeping the place of a producer's first batch after it was refused.
//!
//! A producer that the partition does not know may start at any sequence. So if its first batch is
//! to come again, those that were sent behind it must not be stored meanwhile.

use std::collections::BTreeMap;

use semel_storage::batch::BatchHeader;

use super::producer::{WINDOW, out_of_order};
use crate::api::{BrokerError, ErrorCode, TopicPartition};

/// What a producer does with a batch that was refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::state) enum Sequel {
    /// It sends that sequence again, or raises its epoch.
    Resends,
    /// Some clients send its records again in smaller batches, and others go on without them.
    MaySplit,
    /// It goes on without it.
    GivesUp,
}

impl Sequel {
    /// For a client of Kafka's protocol.
    pub fn of(refusal: &BrokerError, header: &BatchHeader) -> Self {
        match refusal.code {
            ErrorCode::MessageTooLarge if header.record_count > 1 => Self::MaySplit,
            ErrorCode::MessageTooLarge | ErrorCode::InvalidRecord | ErrorCode::InvalidTimestamp => {
                Self::GivesUp
            }
            _ => Self::Resends,
        }
    }
}

/// By producer id.
#[derive(Default)]
pub(super) struct FirstBatches(BTreeMap<i64, Refused>);

struct Refused {
    epoch: i16,
    sequence: i32,
    sequel: Sequel,
    at_ms: i64,
    /// The sequences that have been told to retry since. Replies keep their order, so a client that
    /// sends one of them again knows of the refusal, and has chosen to go on.
    deferred: Vec<i32>,
}

impl Refused {
    /// Whether the batch would overtake the one that was refused.
    fn precedes(&self, header: &BatchHeader) -> bool {
        self.epoch == header.producer_epoch
            && self.sequence != header.base_sequence
            && !self.deferred.contains(&header.base_sequence)
    }
}

impl FirstBatches {
    /// Whether a batch may be the first of its producer.
    pub fn admit(&mut self, header: &BatchHeader, to: &TopicPartition) -> Result<(), BrokerError> {
        let first = self.0.get_mut(&header.producer_id).filter(|first| first.precedes(header));
        let Some(first) = first else { return Ok(()) };
        if first.sequel == Sequel::Resends {
            return Err(out_of_order(header, first.sequence, to));
        }
        if first.deferred.len() < WINDOW {
            first.deferred.push(header.base_sequence);
        }
        let message = format!(
            "the first batch of producer {} was too large for {to}, and may come again in parts; \
             send this one again, after those if there are any",
            header.producer_id
        );
        Err(BrokerError::new(ErrorCode::ThrottlingQuotaExceeded, message))
    }

    pub fn note_refusal(&mut self, header: &BatchHeader, sequel: Sequel, at_ms: i64) {
        let BatchHeader { producer_id, producer_epoch: epoch, base_sequence: sequence, .. } =
            *header;
        if self.0.get(&producer_id).is_some_and(|first| first.precedes(header)) {
            return;
        }
        match sequel {
            Sequel::GivesUp => self.0.remove(&producer_id),
            _ => self
                .0
                .insert(producer_id, Refused { epoch, sequence, sequel, at_ms, deferred: vec![] }),
        };
    }

    pub fn forget(&mut self, producer_id: i64) {
        self.0.remove(&producer_id);
    }

    pub fn forget_until(&mut self, time_ms: i64) {
        self.0.retain(|_, first| first.at_ms > time_ms);
    }
}
