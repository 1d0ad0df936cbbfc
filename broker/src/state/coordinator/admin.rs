//! What an operator may see of transactions, and do to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Coordinator;
use super::phases::Epoch;
use super::transaction::Phase;
use crate::api::{
    AbortTransactionRequest, BrokerError, DescribeTransactionsRequest,
    DescribeTransactionsResponse, ErrorCode, TransactionDescription,
};
use crate::state::logs::Logs;

impl Coordinator {
    pub fn describe(
        &self,
        request: &DescribeTransactionsRequest,
        logs: &Logs,
    ) -> DescribeTransactionsResponse {
        let names: BTreeMap<_, _> = logs.catalog.partitions().collect();
        let describe = |id: &Arc<str>| {
            let transaction = self.transactions.get(id).ok_or_else(|| {
                let message = format!("there is no transactional id {id:?}");
                BrokerError::new(ErrorCode::TransactionalIdNotFound, message)
            })?;
            let (state, deadline_ms) = match transaction.phase {
                Phase::Empty => ("Empty", None),
                Phase::Ongoing { deadline_ms } => ("Ongoing", Some(deadline_ms)),
                Phase::PrepareCommit { .. } => ("PrepareCommit", None),
                Phase::PrepareAbort { .. } => ("PrepareAbort", None),
                Phase::CompleteCommit => ("CompleteCommit", None),
                Phase::CompleteAbort => ("CompleteAbort", None),
            };
            Ok(TransactionDescription {
                transactional_id: id.clone(),
                producer: transaction.owner.into(),
                state,
                timeout: Duration::from_millis(transaction.timeout_ms.unsigned_abs()),
                started_ms: deadline_ms.map(|at_ms| at_ms.saturating_sub(transaction.timeout_ms)),
                partitions: transaction
                    .logs
                    .iter()
                    .filter_map(|it| names.get(it))
                    .cloned()
                    .collect(),
            })
        };
        let transactions = match &request.transactional_ids {
            Some(ids) => ids.iter().map(describe).collect(),
            None => self.transactions.keys().map(describe).collect(),
        };
        DescribeTransactionsResponse { now_ms: logs.now_ms, transactions }
    }

    /// The present epoch of a transactional producer.
    pub fn epoch(&self, producer_id: i64) -> Option<i16> {
        Some(self.transactions[self.lookups.by_producer_id.get(&producer_id)?].owner.epoch)
    }

    /// Ends the transaction as its timeout would: everywhere at once, and fencing its owner.
    pub fn abort(
        &mut self,
        request: &AbortTransactionRequest,
        logs: &mut Logs,
    ) -> Result<(), BrokerError> {
        let AbortTransactionRequest { producer, partitions } = request;
        let not_open = |place: String| {
            let message = format!("producer {} has no open transaction{place}", producer.id);
            BrokerError::new(ErrorCode::InvalidTxnState, message)
        };
        let id = self.lookups.by_producer_id.get(&producer.id).cloned();
        let id = id.ok_or_else(|| not_open(String::new()))?;
        let transaction = &self.transactions[&id];
        transaction.check_owner(&id, (*producer).into(), ErrorCode::InvalidProducerEpoch)?;
        for partition in partitions {
            if !transaction.logs.contains(&logs.catalog.log(partition)?.0) {
                return Err(not_open(format!(" in {partition}")));
            }
        }
        if !transaction.is_open() {
            return Err(not_open(String::new()));
        }
        tracing::warn!(transactional_id = &*id, "aborting a transaction on request");
        self.transition(&id, logs).end(false, Epoch::Fence);
        Ok(())
    }
}
