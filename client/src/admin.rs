use std::fmt;
use std::sync::Arc;

use crate::backend::Administrator;
use crate::error::{Error, ErrorKind, Result};
use crate::info::{
    GroupInfo, GroupListing, HeldPartition, Hold, PartitionStorage, ProducerInfo, TransactionInfo,
};
use crate::offsets::Offsets;
use crate::topic::{NewTopic, TopicInfo, TopicPartition, TopicSetting};

/// Manages topics, groups and transactions. Made by [`Client::admin`](crate::Client::admin).
///
/// A call is repeated when its reply is lost, so one that creates, grows, deletes or aborts may be
/// refused because of its own work.
#[derive(Clone)]
pub struct Admin {
    backend: Arc<dyn Administrator>,
}

impl Admin {
    pub(crate) fn new(backend: Arc<dyn Administrator>) -> Self {
        Self { backend }
    }

    /// Creates a topic. If there is one already, which may be this call's own work when a reply
    /// was lost, the error's kind is [`TopicExists`](ErrorKind::TopicExists).
    pub async fn create_topic(&self, topic: NewTopic) -> Result<TopicInfo> {
        self.backend.create_topic(topic).await
    }

    /// Creates a topic unless there is one of that name, whose partitions and settings then stay as they are.
    pub async fn ensure_topic(&self, topic: NewTopic) -> Result<TopicInfo> {
        let name = topic.name.clone();
        // Looking comes first, for those who may read the topic and not create one.
        match self.describe_topic(&name).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
            found => return found,
        }
        match self.create_topic(topic).await {
            Err(error) if error.kind() != ErrorKind::TopicExists => Err(error),
            _ => self.describe_topic(&name).await,
        }
    }

    /// Deletes a topic, its records and every group's offsets for it.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.backend.delete_topic(name).await
    }

    /// Describes a topic. If there is none, the error's kind is
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic).
    pub async fn describe_topic(&self, name: &str) -> Result<TopicInfo> {
        self.backend.describe_topic(name).await
    }

    /// The incarnation that `describe_topic` gives, in one request.
    #[doc(hidden)]
    pub async fn topic_incarnation(&self, name: &str) -> Result<u128> {
        self.backend.topic_incarnation(name).await
    }

    /// Every topic but the broker's own, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        self.backend.list_topics().await
    }

    /// Each topic's name and number of partitions, in one request and in no order. It needs no right to the
    /// topics' settings, and may include the broker's own.
    #[doc(hidden)]
    pub async fn topic_sizes(&self) -> Result<Vec<(String, u32)>> {
        self.backend.topic_sizes().await
    }

    /// Adds empty partitions, up to this many in all. Keys then map to other partitions than before.
    pub async fn grow_topic(&self, name: &str, partitions: u32) -> Result<()> {
        self.backend.grow_topic(name, partitions).await
    }

    /// Every setting of a topic, by Kafka's name.
    pub async fn topic_settings(&self, name: &str) -> Result<Vec<TopicSetting>> {
        self.backend.topic_settings(name).await
    }

    /// Changes these settings of a topic, all or none. `None` returns one to its default.
    pub async fn alter_topic(&self, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        self.backend.alter_topic(name, changes).await
    }

    /// Deletes the records before an offset, or with `None` all that can be, and returns the
    /// offset at which the partition then starts. An open transaction's records cannot be.
    ///
    /// It is refused for a topic that is only compacted.
    pub async fn delete_records(
        &self,
        partition: &TopicPartition,
        before: Option<i64>,
    ) -> Result<i64> {
        self.backend.delete_records(partition, before).await
    }

    /// Sets what a group holds, in place of what it held, and describes the held partitions.
    /// An empty [`Hold`] ends that, as does deleting the group. Only the built-in broker has holds.
    pub async fn hold(&self, group: &str, hold: Hold) -> Result<Vec<HeldPartition>> {
        self.backend.hold(group, hold).await
    }

    /// What every partition of the built-in broker has on disk, its own included, by name.
    pub async fn describe_storage(&self) -> Result<Vec<PartitionStorage>> {
        self.backend.describe_storage().await
    }

    /// Every group that has had members, has offsets or holds anything, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        self.backend.list_groups().await
    }

    /// Describes a group and its members.
    pub async fn describe_group(&self, group: &str) -> Result<GroupInfo> {
        self.backend.describe_group(group).await
    }

    /// Deletes a group that has no members, its offsets and its hold.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        self.backend.delete_group(group).await
    }

    /// Ends a static member's session now, so that its partitions go to the others.
    pub async fn remove_static_member(&self, group: &str, instance_id: &str) -> Result<()> {
        self.backend.remove_static_member(group, instance_id).await
    }

    /// Every offset that a group has committed. Those in open transactions do not count yet.
    pub async fn group_offsets(&self, group: &str) -> Result<Offsets> {
        self.backend.group_offsets(group).await
    }

    /// Commits offsets for a group that has no members, all or none.
    pub async fn set_group_offsets(&self, group: &str, offsets: Offsets) -> Result<()> {
        self.backend.set_group_offsets(group, offsets).await
    }

    /// Deletes a group's offsets in these partitions. One whose topic a member reads is an error,
    /// and the rest are deleted all the same.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        self.backend.delete_group_offsets(group, partitions).await
    }

    /// Every transactional id, by name.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionInfo>> {
        self.backend.describe_transactions(None).await
    }

    /// Describes a transactional id.
    pub async fn describe_transaction(&self, id: &str) -> Result<TransactionInfo> {
        self.backend.describe_transactions(Some(id)).await?.pop().ok_or_else(|| {
            Error::new(
                ErrorKind::UnknownTransaction,
                format!("there is no transactional id {id:?}"),
            )
        })
    }

    /// The producers that a partition remembers, by id.
    pub async fn describe_producers(
        &self,
        partition: &TopicPartition,
    ) -> Result<Vec<ProducerInfo>> {
        self.backend.describe_producers(partition).await
    }

    /// Aborts the open transaction that was seen, in all its partitions, and fences its producer.
    pub async fn abort_transaction(&self, seen: &TransactionInfo) -> Result<()> {
        if seen.age.is_none() {
            let cause = format!("{:?} has no open transaction", seen.transactional_id);
            return Err(Error::new(ErrorKind::UnknownTransaction, cause));
        }
        self.backend.abort_transaction(seen).await
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
