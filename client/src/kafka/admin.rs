//! The admin client's calls.

use async_trait::async_trait;

use super::cluster::{ASKING, CHANGING, Cluster, answer};
use super::groups::committed;
use super::offsets::distinct;
use crate::backend::Administrator;
use crate::error::{Error, ErrorKind, Result};
use crate::info::{GroupInfo, GroupListing, ProducerInfo, TransactionInfo};
use crate::offsets::Offsets;
use crate::topic::{NewTopic, TopicInfo, TopicPartition, TopicSetting};

#[async_trait]
impl Administrator for Cluster {
    async fn create_topic(&self, topic: NewTopic) -> Result<TopicInfo> {
        self.create(topic).await
    }

    async fn delete_topic(&self, name: &str) -> Result<()> {
        self.delete(name).await
    }

    async fn describe_topic(&self, name: &str) -> Result<TopicInfo> {
        self.describe(name).await
    }

    async fn topic_incarnation(&self, name: &str) -> Result<u128> {
        Ok(self.shape(&self.look_ups, name).await?.id)
    }

    async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        self.list().await
    }

    async fn topic_sizes(&self) -> Result<Vec<(String, u32)>> {
        self.sizes().await
    }

    async fn grow_topic(&self, name: &str, partitions: u32) -> Result<()> {
        self.grow(name, partitions).await
    }

    async fn topic_settings(&self, name: &str) -> Result<Vec<TopicSetting>> {
        self.settings(name).await
    }

    async fn alter_topic(&self, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        self.alter(name, changes).await
    }

    async fn delete_records(&self, partition: &TopicPartition, before: Option<i64>) -> Result<i64> {
        self.delete_before(partition, before).await
    }

    async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let mut groups = self.retry(ASKING, |time| answer(self.look_ups.list_groups(time))).await?;
        groups.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(groups)
    }

    async fn describe_group(&self, group: &str) -> Result<GroupInfo> {
        self.ask_group(group, ASKING, |client, time| async move {
            client.describe_group(group, time)?.get().await
        })
        .await
    }

    async fn delete_group(&self, group: &str) -> Result<()> {
        self.ask_group(group, CHANGING, |client, time| async move {
            client.delete_group(group, time)?.get().await
        })
        .await
    }

    async fn remove_static_member(&self, _: &str, _: &str) -> Result<()> {
        Err(unsupported("remove a static member"))
    }

    async fn group_offsets(&self, group: &str) -> Result<Offsets> {
        self.latest_offsets(group).await
    }

    async fn set_group_offsets(&self, group: &str, offsets: Offsets) -> Result<()> {
        self.commit(group, &offsets).await.map_err(|error| match error.kind() {
            ErrorKind::Rebalanced => {
                let cause = format!("group {group:?} has members; stop them first");
                Error::new(ErrorKind::GroupInUse, cause)
            }
            _ => error,
        })
    }

    async fn delete_group_offsets(&self, group: &str, partitions: &[TopicPartition]) -> Result<()> {
        let partitions = &distinct(partitions);
        if partitions.is_empty() {
            return Ok(());
        }
        self.ask_group(group, CHANGING, |client, time| async move {
            let request = client.delete_group_offsets(group, partitions, time)?;
            committed(request.get().await?).map(drop)
        })
        .await
    }

    async fn describe_transactions(&self, _: Option<&str>) -> Result<Vec<TransactionInfo>> {
        Err(unsupported("describe transactions"))
    }

    async fn describe_producers(&self, _: &TopicPartition) -> Result<Vec<ProducerInfo>> {
        Err(unsupported("describe producers"))
    }

    async fn abort_transaction(&self, _: &TransactionInfo) -> Result<()> {
        Err(unsupported("abort another's transaction"))
    }
}

fn unsupported(wanted: &str) -> Error {
    let cause = format!(
        "cannot {wanted} on a remote cluster, since librdkafka has no such request; use the semel \
         command or Kafka's own tools"
    );
    Error::new(ErrorKind::Unsupported, cause)
}
