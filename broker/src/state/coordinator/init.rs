//! Giving out producer ids, and taking over a transactional id.

use std::time::Duration;

use super::Coordinator;
use super::phases::Epoch;
use super::transaction::{Owner, Phase, Transaction, fenced_error};
use crate::api::{BrokerError, ErrorCode, InitProducerIdRequest, ProducerIdentity};
use crate::state::logs::Logs;

const MAX_ID_BYTES: usize = 1024;
const MAX_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// A century stands for no timeout. The wire protocol cannot ask for it.
pub(super) const ENDLESS_MS: i64 = 100 * 365 * 24 * 3600 * 1000;

impl Coordinator {
    pub fn init(
        &mut self,
        request: InitProducerIdRequest,
        logs: &mut Logs,
    ) -> Result<ProducerIdentity, BrokerError> {
        let Some(id) = request.transactional_id else { return Ok(logs.new_producer()) };
        check_id(&id)?;
        let timeout_ms = check_timeout(request.transaction_timeout)?;
        let caller = request.current.map(Owner::from);

        let Some(known) = self.transactions.get(&id) else {
            let mut transaction = Transaction::new(logs.new_producer().into(), timeout_ms);
            transaction.previous = caller;
            let owner = transaction.owner;
            self.lookups.by_producer_id.insert(owner.id, id.clone());
            self.transactions.insert(id.clone(), transaction);
            self.transition(&id, logs).log();
            return Ok(owner.into());
        };
        match caller {
            None => {}
            Some(caller) if caller == known.owner => {}
            Some(_) if caller == known.previous => return Ok(known.owner.into()),
            Some(caller) => return Err(fenced_error(&id, caller, ErrorCode::ProducerFenced)),
        }

        if known.is_open() && caller.is_none() {
            tracing::info!(
                transactional_id = &*id,
                "fenced a producer, and aborted its transaction"
            );
        }
        let mut transition = self.transition(&id, logs);
        match (transition.transaction.is_open(), caller) {
            (true, Some(_)) => transition.end(false, Epoch::Raise),
            (true, None) => transition.end(false, Epoch::Fence),
            (false, _) => transition.raise_epoch(caller.is_some()),
        }
        transition.transaction.receipt = None;
        transition.transaction.timeout_ms = timeout_ms;
        transition.transaction.phase = Phase::Empty;
        transition.log();
        Ok(transition.transaction.owner.into())
    }
}

fn check_id(id: &str) -> Result<(), BrokerError> {
    if id.is_empty() || id.len() > MAX_ID_BYTES {
        let message =
            format!("a transactional id takes 1 to {MAX_ID_BYTES} bytes, not {}", id.len());
        return Err(BrokerError::new(ErrorCode::InvalidRequest, message));
    }
    Ok(())
}

fn check_timeout(timeout: Duration) -> Result<i64, BrokerError> {
    if timeout == Duration::MAX {
        return Ok(ENDLESS_MS);
    }
    if timeout.as_millis() == 0 || timeout > MAX_TIMEOUT {
        let message = format!("the transaction timeout is {timeout:?}; use 1 ms to 15 minutes");
        return Err(BrokerError::new(ErrorCode::InvalidTransactionTimeout, message));
    }
    Ok(timeout.as_millis() as i64)
}
