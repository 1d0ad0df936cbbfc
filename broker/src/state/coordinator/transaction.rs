//! The state of one transactional id: the value of its record in `__transaction_state`.

use std::collections::BTreeSet;

use semel_storage::batch::BatchHeader;
use semel_storage::log::LogId;
use serde::{Deserialize, Serialize};

use crate::api::{BrokerError, ErrorCode, ProducerIdentity, TopicPartition};

#[derive(Serialize, Deserialize)]
pub(in crate::state) struct Transaction {
    pub(super) owner: Owner,
    /// Who may learn `owner` by repeating the request that replaced it. Nobody, after a fence.
    pub(super) previous: Option<Owner>,
    /// The id before this one, whose holder is told that it is fenced and not that it is unknown.
    pub(super) retired_id: Option<i64>,
    /// The verdict of the transaction that `previous` ended, if it ended one.
    pub(super) previous_committed: Option<bool>,
    pub(super) timeout_ms: i64,
    pub(super) phase: Phase,
    pub(super) logs: BTreeSet<LogId>,
    /// How many compound requests the open transaction has had.
    pub(super) steps: u32,
    pub(super) receipt: Option<Receipt>,
    pub(super) logged_ms: i64,
}

/// [`ProducerIdentity`], as it is stored.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Owner {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Phase {
    Empty,
    Ongoing { deadline_ms: i64 },
    PrepareCommit { marker: Owner },
    PrepareAbort { marker: Owner },
    CompleteCommit,
    CompleteAbort,
}

/// The answer to the last compound request, for its repeat.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub fingerprint: u64,
    pub base_offsets: Vec<i64>,
}

impl Transaction {
    pub(super) fn new(owner: Owner, timeout_ms: i64) -> Self {
        Self {
            owner,
            previous: None,
            retired_id: None,
            previous_committed: None,
            timeout_ms,
            phase: Phase::Empty,
            logs: BTreeSet::new(),
            steps: 0,
            receipt: None,
            logged_ms: 0,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Ongoing { .. })
    }

    /// Refuses anyone but the owner; an earlier owner gets the code `fenced`.
    pub(super) fn check_owner(
        &self,
        id: &str,
        caller: Owner,
        fenced: ErrorCode,
    ) -> Result<(), BrokerError> {
        if caller == self.owner {
            Ok(())
        } else if caller.id == self.owner.id || Some(caller.id) == self.retired_id {
            Err(fenced_error(id, caller, fenced))
        } else {
            Err(wrong_producer(id, caller))
        }
    }

    /// A transactional batch must be for a partition in the open transaction, or its marker would
    /// never come. Any other batch must wait until none is open.
    pub fn check_write(
        &self,
        header: &BatchHeader,
        log: LogId,
        name: &TopicPartition,
    ) -> Result<(), BrokerError> {
        let fault = match header.is_transactional() {
            true if !self.logs.contains(&log) => "has no open transaction that includes",
            false if self.is_open() => "has a transaction open, and cannot write outside it to",
            _ => return Ok(()),
        };
        let message = format!("producer {} {fault} {name}", header.producer_id);
        Err(BrokerError::new(ErrorCode::InvalidTxnState, message))
    }
}

pub(super) fn fenced_error(id: &str, caller: Owner, code: ErrorCode) -> BrokerError {
    let message = format!(
        "producer {} with epoch {} no longer owns the transactional id {id:?}: another producer \
         took it over, or its transaction timed out; start a new producer",
        caller.id, caller.epoch
    );
    BrokerError::new(code, message)
}

pub(super) fn wrong_producer(id: &str, caller: Owner) -> BrokerError {
    let message = format!(
        "producer {} does not belong to the transactional id {id:?}, which may have expired; \
         initialise it first",
        caller.id
    );
    BrokerError::new(ErrorCode::InvalidProducerIdMapping, message)
}

impl From<ProducerIdentity> for Owner {
    fn from(ProducerIdentity { id, epoch }: ProducerIdentity) -> Self {
        Self { id, epoch }
    }
}

impl From<Owner> for ProducerIdentity {
    fn from(Owner { id, epoch }: Owner) -> Self {
        Self { id, epoch }
    }
}
