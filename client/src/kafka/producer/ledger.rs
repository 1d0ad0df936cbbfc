//! The records that librdkafka has yet to report on. No I/O.

use std::collections::BTreeMap;

use tokio::sync::OwnedSemaphorePermit;

use crate::error::{Error, ErrorKind};
use crate::topic::TopicPartition;
use crate::writing::{Outcome, Promise};

/// The offset of the last of some records, if it is known.
pub(super) type Fate = Outcome<Option<i64>>;

#[derive(Default)]
pub(super) struct Ledger {
    issued: usize,
    tickets: BTreeMap<usize, Ticket>,
    is_transactional: bool,
    /// The first in this transaction, or else the first since the last flush that may have had
    /// nobody waiting for it.
    pub failure: Option<Error>,
}

/// What a record holds until it is reported.
pub(super) struct Room {
    pub _buffer: OwnedSemaphorePermit,
    pub _window: Option<OwnedSemaphorePermit>,
}

/// Consecutive records for one partition.
struct Ticket {
    partition: TopicPartition,
    unreported: usize,
    last_offset: i64,
    failure: Option<Error>,
    fate: Promise<Option<i64>>,
    /// Only a record that was sent alone has any, and only its fate may go unheard.
    room: Option<Room>,
}

impl Ledger {
    pub fn new(is_transactional: bool) -> Self {
        Self { is_transactional, ..Self::default() }
    }

    pub fn issue(
        &mut self,
        partition: TopicPartition,
        records: usize,
        room: Option<Room>,
    ) -> (usize, Fate) {
        let (fate, unreported) = (Promise::new(), records);
        let outcome = fate.outcome();
        let ticket = Ticket { partition, unreported, last_offset: -1, failure: None, fate, room };
        self.issued += 1;
        self.tickets.insert(self.issued, ticket);
        (self.issued, outcome)
    }

    /// Takes the fate of some of a ticket's records, and gives any failure with its context.
    pub fn report(
        &mut self,
        number: usize,
        records: usize,
        last_offset: Result<i64, Error>,
    ) -> Option<Error> {
        let ticket = self.tickets.get_mut(&number)?;
        let failure = match last_offset {
            Ok(offset) => {
                ticket.last_offset = offset;
                None
            }
            Err(error) => Some(error.context(format_args!("cannot write to {}", ticket.partition))),
        };
        if let Some(error) = &failure {
            keep_cause(&mut ticket.failure, error);
            if self.is_transactional || ticket.room.is_some() {
                keep_cause(&mut self.failure, error);
            }
        }
        ticket.unreported = ticket.unreported.saturating_sub(records);
        if ticket.unreported == 0 {
            let offset = Some(ticket.last_offset).filter(|offset| *offset >= 0);
            ticket.fate.resolve(ticket.failure.take().map_or(Ok(offset), Err));
            self.tickets.remove(&number);
        }
        failure
    }

    pub fn fail(&mut self, error: &Error) {
        keep_cause(&mut self.failure, error);
    }

    /// How many of a ticket's records have not been reported on.
    pub fn unreported(&self, number: usize) -> usize {
        self.tickets.get(&number).map_or(0, |ticket| ticket.unreported)
    }

    /// Whether a ticket that is not settled has lost a record.
    pub fn is_failing(&self, number: usize) -> bool {
        self.tickets.get(&number).is_some_and(|ticket| ticket.failure.is_some())
    }

    /// The number of the latest ticket.
    pub fn mark(&self) -> usize {
        self.issued
    }

    pub fn is_settled_through(&self, mark: usize) -> bool {
        self.tickets.first_key_value().is_none_or(|(oldest, _)| *oldest > mark)
    }
}

/// Keeps the first failure, unless that only followed from this one.
fn keep_cause(kept: &mut Option<Error>, error: &Error) {
    let follows = |error: &Error| error.kind() == ErrorKind::Aborted;
    if kept.as_ref().is_none_or(|kept| follows(kept) && !follows(error)) {
        *kept = Some(error.clone());
    }
}
