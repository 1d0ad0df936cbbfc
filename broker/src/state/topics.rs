//! Creating, changing and deleting topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use semel_storage::log::LogId;

use super::State;
use super::catalog::{INTERNAL_TOPICS, Topic, check_not_internal};
use crate::api::{
    AlterTopicRequest, BrokerError, CleanupPolicy, CreateTopicRequest, DeleteTopicByIdRequest,
    DeleteTopicRequest, ErrorCode, GrowTopicRequest, Incarnation, TopicConfig, TopicMetadata,
};

const MAX_NAME_BYTES: usize = 249;

impl State {
    pub fn cluster(&self) -> Incarnation {
        Incarnation(self.logs.catalog.cluster)
    }

    pub(super) fn create_topic(
        &mut self,
        request: CreateTopicRequest,
    ) -> Result<TopicMetadata, BrokerError> {
        self.check_new_topic(&request)?;
        let CreateTopicRequest { name, partitions, config } = request;
        Ok(self.add_topic(name, partitions as usize, &config))
    }

    pub(super) fn check_new_topic(&self, request: &CreateTopicRequest) -> Result<(), BrokerError> {
        self.check_name(&request.name)?;
        request.config.check()?;
        self.check_partitions(&request.name, 0, request.partitions)
    }

    pub(super) fn grow_topic(&mut self, request: GrowTopicRequest) -> Result<(), BrokerError> {
        let GrowTopicRequest { name, partitions, validate_only } = request;
        check_not_internal(&name)?;
        let mut topic = self.logs.catalog.topic(&name)?.clone();
        self.check_partitions(&name, topic.logs.len(), partitions)?;
        if !validate_only {
            topic.logs.extend(self.unused_logs(partitions as usize - topic.logs.len()));
            self.logs.set_topic(name, topic);
        }
        Ok(())
    }

    pub(super) fn alter_topic(&mut self, request: AlterTopicRequest) -> Result<(), BrokerError> {
        let AlterTopicRequest { name, reset, changes, validate_only } = request;
        check_not_internal(&name)?;
        let topic = self.logs.catalog.topic(&name)?;
        let mut config = if reset { TopicConfig::default() } else { topic.config.clone() };
        let mut seen = BTreeSet::new();
        for (setting, change) in &changes {
            config = config.change(setting, change)?;
            if !seen.insert(setting) {
                let message = format!("{setting} is changed twice; change it once");
                return Err(BrokerError::new(ErrorCode::InvalidRequest, message));
            }
        }
        if !validate_only && config != topic.config {
            self.logs.set_topic(name, Topic { config, ..topic.clone() });
        }
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, request: DeleteTopicRequest) -> Result<(), BrokerError> {
        check_not_internal(&request.name)?;
        self.logs.catalog.topic(&request.name)?;
        self.logs.delete_topic(request.name);
        Ok(())
    }

    pub(super) fn delete_topic_by_id(
        &mut self,
        DeleteTopicByIdRequest { name, incarnation }: DeleteTopicByIdRequest,
    ) -> Result<(), BrokerError> {
        if self.logs.catalog.topics.get(&name).is_none_or(|it| it.incarnation != incarnation.0) {
            let message = "no topic has this id; it may have been deleted already";
            return Err(BrokerError::new(ErrorCode::UnknownTopicId, message));
        }
        self.delete_topic(DeleteTopicRequest { name })
    }

    pub(super) fn create_internal_topics(&mut self) {
        let config = TopicConfig::default().cleanup_policy(CleanupPolicy::Compact);
        for name in INTERNAL_TOPICS {
            if !self.logs.catalog.topics.contains_key(name) {
                self.add_topic(name.into(), 1, &config);
            }
        }
    }

    fn add_topic(&mut self, name: Arc<str>, count: usize, config: &TopicConfig) -> TopicMetadata {
        let topic = Topic {
            incarnation: self.rng.u128(..),
            logs: self.unused_logs(count).collect(),
            config: config.clone(),
            history: Default::default(),
        };
        let metadata = topic.metadata(&name);
        self.logs.set_topic(name, topic);
        metadata
    }

    fn unused_logs(&self, count: usize) -> impl Iterator<Item = LogId> + use<> {
        (self.logs.catalog.next_log_id..).take(count).map(LogId)
    }

    fn check_partitions(&self, name: &str, has: usize, wanted: i32) -> Result<(), BrokerError> {
        let limit = self.config.max_partitions;
        let room = limit.saturating_sub(self.logs.partitions.len() - INTERNAL_TOPICS.len());
        if usize::try_from(wanted).is_ok_and(|wanted| wanted > has && wanted - has <= room) {
            return Ok(());
        }
        let message = format!(
            "topic {name:?} cannot have {wanted} partitions: it needs more than the {has} that it \
             has, and the broker's max_partitions of {limit} leaves room for {room} more"
        );
        Err(BrokerError::new(ErrorCode::InvalidPartitions, message))
    }

    /// Kafka's rules, so that a job that runs here also runs there.
    fn check_name(&self, name: &str) -> Result<(), BrokerError> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..")
            || name.len() > MAX_NAME_BYTES
            || !name.bytes().all(is_legal)
        {
            let shown: String = name.chars().take(MAX_NAME_BYTES + 1).collect();
            let message = format!(
                "{shown:?} cannot name a topic: use 1 to {MAX_NAME_BYTES} ASCII letters, digits, \
                 '.', '_' and '-', and not \".\" or \"..\""
            );
            return Err(BrokerError::new(ErrorCode::InvalidTopic, message));
        }
        let topics = &self.logs.catalog.topics;
        if topics.contains_key(name) {
            let message = format!("topic {name:?} exists already");
            return Err(BrokerError::new(ErrorCode::TopicAlreadyExists, message));
        }
        let unify = |byte| if byte == b'.' { b'_' } else { byte };
        match topics.keys().find(|other| other.bytes().map(unify).eq(name.bytes().map(unify))) {
            Some(other) => Err(BrokerError::new(
                ErrorCode::InvalidTopic,
                format!("topic {name:?} differs from {other:?} only in '.' and '_'; rename it"),
            )),
            None => Ok(()),
        }
    }
}
