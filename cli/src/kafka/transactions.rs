//! Transactions as their coordinators and their partitions see them.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
};
use serde::Serialize;

use super::api::text;
use super::cluster::{CALLS_AT_ONCE, Route};
use super::error::{Result, check, check_told, unanswered};
use super::partition::by_topic;
use super::{Cluster, Partition};

/// The state of a transaction that has no verdict yet.
pub const ONGOING: &str = "Ongoing";
const OPEN_STATES: [&str; 4] = [ONGOING, "PrepareCommit", "PrepareAbort", "PrepareEpochFence"];

#[derive(Serialize)]
pub struct Transaction {
    pub id: String,
    pub state: String,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub timeout_ms: i32,
    /// Of the open transaction.
    pub started_ms: Option<i64>,
    #[serde(skip)]
    pub partitions: Vec<Partition>,
}

/// The open transactions, or every transactional id, by id.
pub async fn list(cluster: &Cluster, all: bool) -> Result<Vec<Transaction>> {
    let is_wanted = |state: &str| all || OPEN_STATES.contains(&state);
    let request = ListTransactionsRequest::default();
    let lists = cluster.brokers().into_iter().map(|broker| {
        cluster.ask(Route::Broker(broker), &request, |reply| {
            check(reply.error_code, "list the transactions").map(|()| reply.transaction_states)
        })
    });
    let listed = try_join_all(lists).await?.into_iter().flatten();
    let listed = listed.filter(|it| is_wanted(&it.transaction_state));
    let ids = BTreeSet::from_iter(listed.map(|it| it.transactional_id.to_string()));
    let described = stream::iter(&ids).map(|id| describe(cluster, id)).buffered(CALLS_AT_ONCE);
    let mut transactions: Vec<_> = described.try_collect().await?;
    transactions.retain(|it| is_wanted(&it.state));
    Ok(transactions)
}

pub async fn describe(cluster: &Cluster, id: &str) -> Result<Transaction> {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(id)]);
    let described = cluster.ask(Route::TransactionCoordinator(id), &request, |reply| {
        let found = reply.transaction_states.first().ok_or_else(|| unanswered(id))?;
        check(found.error_code, format_args!("find the transaction {id}"))?;
        let is_open = OPEN_STATES.contains(&&*found.transaction_state);
        let mut partitions = Vec::from_iter(found.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|index| Partition::new(&topic.topic, *index))
        }));
        partitions.sort();
        Ok(Transaction {
            id: id.into(),
            state: found.transaction_state.to_string(),
            producer_id: found.producer_id.0,
            producer_epoch: found.producer_epoch,
            timeout_ms: found.transaction_timeout_ms,
            started_ms: Some(found.transaction_start_time_ms).filter(|ms| is_open && *ms >= 0),
            partitions,
        })
    });
    described.await
}

/// Where each open transaction starts in each partition, by its producer's id.
pub async fn first_offsets(
    cluster: &Cluster,
    partitions: &[Partition],
) -> Result<BTreeMap<Partition, BTreeMap<i64, i64>>> {
    let topic = |name, all| TopicRequest::default().with_name(name).with_partition_indexes(all);
    let request = |share: &[Partition]| {
        DescribeProducersRequest::default().with_topics(by_topic(share, |it| it.index, topic))
    };
    let offsets = cluster.ask_leaders(partitions, request, |reply| {
        let mut answers = Vec::new();
        for topic in reply.topics {
            for entry in topic.partitions {
                let partition = Partition::new(&topic.name, entry.partition_index);
                let action = format_args!("list the producers of {partition}");
                let checked = check_told(entry.error_code, &entry.error_message, action);
                let open =
                    entry.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0);
                let open = open.map(|it| (it.producer_id.0, it.current_txn_start_offset));
                answers.push((partition, checked.map(|()| open.collect())));
            }
        }
        answers
    });
    offsets.await
}
