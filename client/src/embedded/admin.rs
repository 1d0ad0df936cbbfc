//! The admin client's calls, as the broker's requests.

use std::time::Duration;

use async_trait::async_trait;
use semel_broker::api::{self, CleanupPolicy, SettingChange, TopicConfig};

use super::connection::Connection;
use super::convert;
use super::group::decode_assignment;
use crate::backend::Administrator;
use crate::error::{Error, ErrorKind, Result};
use crate::info::{
    GroupInfo, GroupListing, GroupState, HeldPartition, Hold, MemberInfo, PartitionStorage,
    ProducerInfo, TransactionInfo, TransactionState,
};
use crate::offsets::Offsets;
use crate::topic::{NewTopic, TopicInfo, TopicPartition, TopicSetting};

#[async_trait]
impl Administrator for Connection {
    async fn create_topic(&self, topic: NewTopic) -> Result<TopicInfo> {
        if let Some(replicas) = topic.replication_factor.filter(|replicas| *replicas != 1) {
            let cause = format!("{replicas} replicas cannot be kept on one broker; ask for 1");
            return Err(Error::config(cause));
        }
        let mut config = TopicConfig::default();
        if topic.compacted {
            config = config.cleanup_policy(CleanupPolicy::Compact);
        }
        if let Some(bytes) = topic.max_batch_bytes {
            config = config.max_batch_bytes(bytes);
        }
        for (name, value) in &topic.settings {
            config = config.set(name, value).map_err(convert::error)?;
        }
        let partitions = convert::count(topic.partitions);
        let request = api::CreateTopicRequest { name: topic.name, partitions, config };
        self.call(request).await.map(convert::topic_info)
    }

    async fn delete_topic(&self, name: &str) -> Result<()> {
        self.call(api::DeleteTopicRequest { name: name.into() }).await
    }

    async fn describe_topic(&self, name: &str) -> Result<TopicInfo> {
        self.topic(name).await.map(convert::topic_info)
    }

    async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        let topics = self.call(api::MetadataRequest { topics: None }).await?.topics;
        topics
            .into_iter()
            .filter(|topic| !topic.as_ref().is_ok_and(|topic| topic.internal))
            .map(|topic| topic.map(convert::topic_info).map_err(convert::error))
            .collect()
    }

    async fn grow_topic(&self, name: &str, partitions: u32) -> Result<()> {
        let (name, partitions) = (name.into(), convert::count(partitions));
        self.call(api::GrowTopicRequest { name, partitions, validate_only: false }).await
    }

    async fn topic_settings(&self, name: &str) -> Result<Vec<TopicSetting>> {
        let config = self.topic(name).await?.config;
        let settings = config.settings().map(|setting| TopicSetting {
            name: setting.name.into(),
            value: setting.value,
            is_default: !setting.is_set,
        });
        Ok(settings.collect())
    }

    async fn alter_topic(&self, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let changes = changes.iter().map(|(setting, value)| {
            let change = value.map_or(SettingChange::Unset, |it| SettingChange::Set(it.into()));
            (setting.to_string(), change)
        });
        let (name, changes) = (name.into(), changes.collect());
        self.call(api::AlterTopicRequest { name, reset: false, changes, validate_only: false })
            .await
    }

    async fn delete_records(&self, partition: &TopicPartition, before: Option<i64>) -> Result<i64> {
        let partition = convert::partition(partition);
        self.call(api::DeleteRecordsRequest { partition, before }).await
    }

    async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let groups = self.call(api::ListGroupsRequest).await?.into_iter();
        let listing = |it: api::GroupSummary| GroupListing {
            name: it.group.to_string(),
            state: group_state(it.state),
        };
        Ok(groups.map(listing).collect())
    }

    async fn describe_group(&self, group: &str) -> Result<GroupInfo> {
        let found = self.call(api::DescribeGroupRequest { group: group.into() }).await?;
        let of_consumers = &*found.protocol_type == "consumer";
        let members = found.members.into_iter().map(|member| MemberInfo {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_deref().map(String::from),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: (decode_assignment(&member.assignment).filter(|_| of_consumers))
                .map_or_else(Vec::new, Vec::from_iter),
        });
        Ok(GroupInfo {
            name: group.into(),
            state: group_state(found.state),
            assignor: (!found.protocol.is_empty()).then(|| found.protocol.to_string()),
            members: members.collect(),
        })
    }

    async fn delete_group(&self, group: &str) -> Result<()> {
        self.call(api::DeleteGroupRequest { group: group.into() }).await
    }

    async fn remove_static_member(&self, group: &str, instance_id: &str) -> Result<()> {
        let members =
            vec![api::LeavingMember { member_id: None, instance_id: Some(instance_id.into()) }];
        let left = self.call(api::LeaveGroupRequest { group: group.into(), members }).await?;
        left.members.into_iter().collect::<std::result::Result<(), _>>().map_err(|_| {
            Error::config(format!("group {group:?} has no static member {instance_id:?}"))
        })
    }

    async fn group_offsets(&self, group: &str) -> Result<Offsets> {
        let request = api::OffsetFetchRequest {
            group: group.into(),
            partitions: None,
            require_stable: false,
        };
        convert::offsets(self.call(request).await?).map_err(convert::error)
    }

    async fn set_group_offsets(&self, group: &str, offsets: Offsets) -> Result<()> {
        let offsets = convert::group_offsets(group, None, offsets);
        self.call(api::OffsetCommitRequest { offsets }).await.map_err(|error| match error.kind() {
            ErrorKind::Rebalanced => error.recast(ErrorKind::GroupInUse),
            _ => error,
        })
    }

    async fn delete_group_offsets(&self, group: &str, partitions: &[TopicPartition]) -> Result<()> {
        let partitions = partitions.iter().map(convert::partition).collect();
        let deleted = self.call(api::DeleteOffsetsRequest { group: group.into(), partitions });
        deleted.await?.partitions.into_iter().try_for_each(|it| it.map_err(convert::error))
    }

    async fn describe_transactions(&self, id: Option<&str>) -> Result<Vec<TransactionInfo>> {
        let transactional_ids = id.map(|id| vec![id.into()]);
        let found = self.call(api::DescribeTransactionsRequest { transactional_ids }).await?;
        let each = found.transactions.into_iter();
        each.map(|it| it.map(|it| transaction(it, found.now_ms)).map_err(convert::error)).collect()
    }

    async fn describe_producers(&self, partition: &TopicPartition) -> Result<Vec<ProducerInfo>> {
        let partition = convert::partition(partition);
        let found = self.call(api::DescribeProducersRequest { partition }).await?;
        let producers = found.into_iter().map(|it| ProducerInfo {
            id: it.producer.id,
            epoch: it.producer.epoch,
            last_sequence: it.last_sequence,
            last_seen_ms: it.last_seen_ms,
            transaction_start: it.transaction_start,
        });
        Ok(producers.collect())
    }

    async fn abort_transaction(&self, seen: &TransactionInfo) -> Result<()> {
        let producer = api::ProducerIdentity { id: seen.producer_id, epoch: seen.producer_epoch };
        let partitions = seen.partitions.iter().map(convert::partition).collect();
        let aborted = self.call(api::AbortTransactionRequest { producer, partitions }).await;
        aborted.map_err(|error| match error.kind() {
            ErrorKind::Aborted | ErrorKind::Fenced => {
                let id = &seen.transactional_id;
                let cause = format!("that transaction of {id:?} has ended; describe the id again");
                Error::new(ErrorKind::UnknownTransaction, cause)
            }
            _ => error,
        })
    }

    async fn hold(&self, group: &str, hold: Hold) -> Result<Vec<HeldPartition>> {
        let Hold { topics, only_tombstones, transactional_ids } = hold;
        let request =
            api::HoldRequest { group: group.into(), topics, only_tombstones, transactional_ids };
        let held = self.call(request).await?.into_iter().map(|it| HeldPartition {
            partition: convert::own_partition(it.partition),
            offset: it.offset,
            start_offset: it.start_offset,
            tombstones_from: it.tombstones_from,
        });
        Ok(held.collect())
    }

    async fn describe_storage(&self) -> Result<Vec<PartitionStorage>> {
        let found = self.call(api::DescribeStorageRequest).await?.into_iter();
        let described = found.map(|it| PartitionStorage {
            partition: convert::own_partition(it.partition),
            start_offset: it.start_offset,
            end_offset: it.end_offset,
            bytes: it.bytes,
            segments: it.segments,
            compacted_before: it.compacted_before,
            aborted_transactions: it.aborted_transactions,
            holders: it.holders.iter().map(|(group, at)| (group.to_string(), *at)).collect(),
            waits_for: it.waits_for.as_deref().map(String::from),
            compaction_error: it.compaction_error,
        });
        Ok(described.collect())
    }
}

fn group_state(state: api::GroupState) -> GroupState {
    match state {
        api::GroupState::Empty => GroupState::Empty,
        api::GroupState::PreparingRebalance => GroupState::PreparingRebalance,
        api::GroupState::CompletingRebalance
        | api::GroupState::Assigning
        | api::GroupState::Reconciling => GroupState::CompletingRebalance,
        api::GroupState::Stable => GroupState::Stable,
    }
}

fn transaction(found: api::TransactionDescription, now_ms: i64) -> TransactionInfo {
    let age = |since_ms| Duration::from_millis(now_ms.saturating_sub(since_ms).max(0) as u64);
    TransactionInfo {
        transactional_id: found.transactional_id.to_string(),
        producer_id: found.producer.id,
        producer_epoch: found.producer.epoch,
        state: match found.state {
            "Ongoing" => TransactionState::Ongoing,
            "PrepareCommit" => TransactionState::PrepareCommit,
            "PrepareAbort" => TransactionState::PrepareAbort,
            "CompleteCommit" => TransactionState::CompleteCommit,
            "CompleteAbort" => TransactionState::CompleteAbort,
            _ => TransactionState::Empty,
        },
        timeout: found.timeout,
        age: found.started_ms.map(age),
        partitions: found.partitions.into_iter().map(convert::own_partition).collect(),
    }
}
