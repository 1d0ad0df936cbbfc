//! Managing topics and looking at groups.

use std::fmt;
use std::sync::Arc;

use crate::backend::Backend;
use crate::error::Result;
use crate::offsets::Offsets;
use crate::topic::{NewTopic, TopicInfo};

/// Manages topics and looks at groups. Made by [`Client::admin`](crate::Client::admin).
#[derive(Clone)]
pub struct Admin {
    backend: Arc<dyn Backend>,
}

impl Admin {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend }
    }

    /// Creates a topic. If there is one already, which may be this call's own work when a reply
    /// was lost, the error's kind is [`TopicExists`](crate::ErrorKind::TopicExists).
    pub async fn create_topic(&self, topic: NewTopic) -> Result<TopicInfo> {
        self.backend.create_topic(topic).await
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

    /// Every topic but the broker's own, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        self.backend.list_topics().await
    }

    /// Every offset that a group has committed. Those in open transactions do not count yet.
    pub async fn group_offsets(&self, group: &str) -> Result<Offsets> {
        self.backend.group_offsets(group).await
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
