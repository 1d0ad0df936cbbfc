//! How a machine's broker and disk work.

use std::time::Duration;

use semel_broker::api::Request;
use semel_broker::{BrokerConfig, Driver};

/// How a machine's broker and disk work. What is `None` keeps the broker's default.
#[derive(Clone, Debug, Default)]
pub struct MachineSettings {
    /// The longest that a group of requests waits for the disk, or `None` to write each on its own.
    pub sync_ms: Option<u64>,
    /// As the broker's setting.
    pub bulk_bytes: Option<usize>,
    /// As the broker's setting.
    pub journal_bytes: Option<u64>,
    /// As the broker's setting.
    pub cleaning_interval: Option<Duration>,
    /// As the broker's setting.
    pub compaction_memory: Option<usize>,
    /// As the broker's setting.
    pub min_compaction_bytes: Option<u64>,
    /// Replaces the session timeout that a group's members ask for.
    pub session_timeout: Option<Duration>,
    /// What topics are created with.
    pub topics: Vec<TopicSetting>,
}

/// A setting that replaces what a topic's creator asks for.
#[derive(Clone, Debug)]
pub struct TopicSetting {
    /// `None` for all.
    pub topic: Option<String>,
    /// Kafka's name for it.
    pub name: &'static str,
    /// Its value.
    pub value: String,
}

impl MachineSettings {
    pub(super) fn broker_config(&self, seed: u64) -> BrokerConfig {
        let driver = if self.sync_ms.is_some() { Driver::Manual } else { Driver::Inline };
        let config = BrokerConfig::default().driver(driver).seed(seed).virtual_clock();
        let config = self.bulk_bytes.into_iter().fold(config, BrokerConfig::bulk_bytes);
        let config = self.journal_bytes.into_iter().fold(config, BrokerConfig::journal_bytes);
        let config =
            self.cleaning_interval.into_iter().fold(config, BrokerConfig::cleaning_interval);
        let config =
            self.compaction_memory.into_iter().fold(config, BrokerConfig::compaction_memory);
        self.min_compaction_bytes.into_iter().fold(config, BrokerConfig::min_compaction_bytes)
    }

    pub(super) fn amend(&self, request: &mut Request) {
        if let (Request::JoinGroup(join), Some(timeout)) = (&mut *request, self.session_timeout) {
            join.session_timeout = timeout;
        }
        let Request::CreateTopic(create) = request else { return };
        for TopicSetting { topic, name, value } in &self.topics {
            if topic.as_deref().is_none_or(|topic| topic == &*create.name) {
                create.config = create.config.clone().set(name, value).expect("a valid setting");
            }
        }
    }
}
