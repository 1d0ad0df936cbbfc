//! The transaction coordinator.
//!
//! A request's prepare record, markers and complete record go into one journal group, so nobody
//! ever meets a transaction that is half ended.

mod admin;
mod classic;
mod compound;
mod init;
mod phases;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semel_storage::batch::{BatchHeader, RecordRef};
use serde::{Deserialize, Serialize};

use self::phases::{Epoch, Transition};
use self::transaction::{Owner, Phase, Transaction, wrong_producer};
use super::logs::Logs;
use super::record;
use crate::api::{BrokerError, ErrorCode};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Coordinator {
    transactions: BTreeMap<Arc<str>, Transaction>,
    #[serde(skip)]
    lookups: Lookups,
}

/// Other ways into `transactions`.
#[derive(Default)]
struct Lookups {
    by_producer_id: BTreeMap<i64, Arc<str>>,
    deadlines: BTreeSet<(i64, Arc<str>)>,
}

impl Coordinator {
    pub fn knows_producer(&self, producer_id: i64) -> bool {
        self.lookups.by_producer_id.contains_key(&producer_id)
    }

    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.lookups.deadlines.first().map(|(deadline_ms, _)| *deadline_ms)
    }

    /// Aborts a transaction that has outlived its timeout and fences its owner, if there is one.
    pub fn abort_one_overdue(&mut self, logs: &mut Logs) -> bool {
        let overdue = self.lookups.deadlines.first().filter(|(at_ms, _)| *at_ms <= logs.now_ms);
        let Some((_, id)) = overdue.cloned() else { return false };
        tracing::warn!(transactional_id = &*id, "aborting a transaction that timed out");
        self.transition(&id, logs).end(false, Epoch::Fence);
        true
    }

    /// The transaction of a batch's producer, if it is transactional. Refuses a fenced one.
    pub fn writer(
        &self,
        transactional_id: Option<&str>,
        header: &BatchHeader,
    ) -> Result<Option<&Transaction>, BrokerError> {
        let id = match (header.is_transactional(), transactional_id) {
            (true, Some(id)) => id,
            (true, None) => {
                let message = "a transactional batch needs a request with a transactional id";
                return Err(BrokerError::new(ErrorCode::InvalidTxnState, message));
            }
            (false, _) => match self.lookups.by_producer_id.get(&header.producer_id) {
                Some(id) => id,
                None => return Ok(None),
            },
        };
        let caller = Owner { id: header.producer_id, epoch: header.producer_epoch };
        let transaction = self.find(id, caller)?;
        transaction.check_owner(id, caller, ErrorCode::InvalidProducerEpoch)?;
        Ok(Some(transaction))
    }

    /// The ids that have no open transaction, and have had none after this time.
    pub fn unused_since(&self, since_ms: i64) -> impl Iterator<Item = &Arc<str>> {
        let all = self.transactions.iter();
        all.filter(move |(_, it)| !it.is_open() && it.logged_ms <= since_ms).map(|(id, _)| id)
    }

    /// Forgets an id that has no open transaction. Its owner is refused from now on.
    pub fn forget(&mut self, id: &Arc<str>, logs: &mut Logs) {
        if let Some(transaction) = self.transactions.remove(id) {
            self.lookups.by_producer_id.remove(&transaction.owner.id);
            phases::log(id, None, logs);
        }
    }

    /// Aborts every open transaction and forgets every id.
    pub fn forget_all(&mut self, logs: &mut Logs) {
        while let Some((id, transaction)) = self.transactions.first_key_value() {
            let (id, is_open) = (id.clone(), transaction.is_open());
            if is_open {
                self.transition(&id, logs).end(false, Epoch::Fence);
            }
            self.forget(&id, logs);
        }
    }

    pub fn replay(&mut self, record: &RecordRef<'_>) -> Result<(), String> {
        let id = record::decode(record.key)?;
        match record.value {
            Some(_) => self.transactions.insert(id, record::decode(record.value)?),
            None => self.transactions.remove(&id),
        };
        Ok(())
    }

    /// Follows the last [`replay`](Self::replay). A transaction that was decided is finished as
    /// decided, whether or not some of its markers were written.
    pub fn resume(&mut self, logs: &mut Logs) {
        for (id, transaction) in &mut self.transactions {
            self.lookups.by_producer_id.insert(transaction.owner.id, id.clone());
            Transition { id, transaction, lookups: &mut self.lookups, logs }.complete();
            // Its producer has ended with the process, and no timeout would clean up after it.
            if let (Phase::Ongoing { deadline_ms }, init::ENDLESS_MS) =
                (&mut transaction.phase, transaction.timeout_ms)
            {
                *deadline_ms = logs.now_ms;
            }
        }
        self.schedule_timeouts(logs.now_ms);
    }

    /// Leaves no open transaction more than its timeout from now, whatever the clock read at its start.
    pub fn schedule_timeouts(&mut self, now_ms: i64) {
        self.lookups.deadlines.clear();
        for (id, transaction) in &mut self.transactions {
            if let Phase::Ongoing { deadline_ms } = &mut transaction.phase {
                *deadline_ms = now_ms.saturating_add(transaction.timeout_ms).min(*deadline_ms);
                self.lookups.deadlines.insert((*deadline_ms, id.clone()));
            }
        }
    }

    fn find(&self, id: &str, caller: Owner) -> Result<&Transaction, BrokerError> {
        self.transactions.get(id).ok_or_else(|| wrong_producer(id, caller))
    }

    /// The way to change a transaction on behalf of its owner. Anyone else is refused.
    fn owned<'a>(
        &'a mut self,
        id: &'a Arc<str>,
        caller: Owner,
        logs: &'a mut Logs,
    ) -> Result<Transition<'a>, BrokerError> {
        self.find(id, caller)?.check_owner(id, caller, ErrorCode::ProducerFenced)?;
        Ok(self.transition(id, logs))
    }

    fn transition<'a>(&'a mut self, id: &'a Arc<str>, logs: &'a mut Logs) -> Transition<'a> {
        let transaction = self.transactions.get_mut(id).expect("the caller found the id");
        Transition { id, transaction, lookups: &mut self.lookups, logs }
    }
}
