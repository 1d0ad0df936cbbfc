//! Creating topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};
use uuid::Uuid;

use crate::api::{
    BrokerError, CreateTopicRequest, ErrorCode, Operation, Request, Response, TopicConfig,
    ValidateTopicRequest,
};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, NODE_ID, topic_name};

/// Each topic costs a look at all the others, and its answer lists every setting.
const MAX_TOPICS_PER_REQUEST: usize = 2000;
const SET_ON_TOPIC: i8 = 1;
const DEFAULT_SETTING: i8 = 5;

pub(crate) async fn create(context: Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let (count, rights) = (request.topics.len(), context.rights());
    // All are applied before any is awaited, so that they share a sync.
    let mut started = Vec::new();
    for (name, topic) in once_each(request.topics.into_iter().map(|it| (it.name.clone(), it))) {
        let allowed = rights.check_topic(Operation::Create, &name);
        let planned =
            check_count(count).and(allowed).and(topic).and_then(|topic| plan(&context, &topic));
        let creation = planned.map(|planned| {
            let call: Request = match request.validate_only {
                true => ValidateTopicRequest(planned.clone()).into(),
                false => planned.clone().into(),
            };
            (planned, context.broker().submit(call))
        });
        started.push((name, creation));
        tokio::task::consume_budget().await;
    }
    let mut topics = Vec::new();
    for (name, creation) in started {
        let may_see = rights.allow(Operation::DescribeConfigs, Resource::Topic(&name));
        let outcome = match creation {
            Ok((planned, reply)) => reply.await.map(|it| created(&planned, &it, may_see)),
            Err(refusal) => Err(refusal),
        };
        let result = outcome.unwrap_or_else(|refusal| {
            CreatableTopicResult::default()
                .with_error_code(refusal.code.number())
                .with_error_message(Some(refusal.message.into()))
        });
        topics.push(result.with_name(name));
    }
    CreateTopicsResponse::default().with_topics(topics)
}

/// Refuses a topic that is named more than once.
fn once_each<T>(
    topics: impl Iterator<Item = (TopicName, T)>,
) -> BTreeMap<TopicName, Result<T, BrokerError>> {
    let mut unique = BTreeMap::new();
    for (name, topic) in topics {
        let repeated = || invalid(ErrorCode::InvalidRequest, "the request names this topic twice");
        unique.entry(name).and_modify(|it| *it = repeated()).or_insert(Ok(topic));
    }
    unique
}

pub(super) fn check_count(topics: usize) -> Result<(), BrokerError> {
    if topics > MAX_TOPICS_PER_REQUEST {
        let message = format!("name at most {MAX_TOPICS_PER_REQUEST} topics at once");
        return invalid(ErrorCode::PolicyViolation, message);
    }
    Ok(())
}

fn plan(context: &Context, topic: &CreatableTopic) -> Result<CreateTopicRequest, BrokerError> {
    let partitions = match (topic.num_partitions, topic.replication_factor) {
        (-1, -1) if !topic.assignments.is_empty() => assigned_partitions(topic)?,
        _ if !topic.assignments.is_empty() => {
            let message = "give either replica assignments or counts, not both";
            return invalid(ErrorCode::InvalidRequest, message);
        }
        (-1, -1 | 1) => context.config().default_partitions,
        (partitions, -1 | 1) => partitions,
        (_, replicas) => {
            let message = format!("{replicas} replicas cannot be kept on one broker; ask for 1");
            return invalid(ErrorCode::InvalidReplicationFactor, message);
        }
    };
    let mut config = TopicConfig::default();
    for setting in &topic.configs {
        let Some(value) = &setting.value else {
            return invalid(ErrorCode::InvalidConfig, "a setting has no value");
        };
        config = config.set(&setting.name, value)?;
    }
    Ok(CreateTopicRequest { name: topic_name(&topic.name), partitions, config })
}

fn assigned_partitions(topic: &CreatableTopic) -> Result<i32, BrokerError> {
    let mut indexes: Vec<_> = topic.assignments.iter().map(|it| it.partition_index).collect();
    indexes.sort_unstable();
    let count = indexes.len() as i32;
    let is_ours = topic.assignments.iter().all(|it| it.broker_ids == [NODE_ID]);
    if !is_ours || !indexes.into_iter().eq(0..count) {
        let message = format!("assign each partition, from 0, to broker {} alone", NODE_ID.0);
        return invalid(ErrorCode::InvalidReplicaAssignment, message);
    }
    Ok(count)
}

fn created(
    planned: &CreateTopicRequest,
    response: &Response,
    may_see: bool,
) -> CreatableTopicResult {
    let settings = planned.config.settings().map(|setting| {
        CreatableTopicConfigs::default()
            .with_config_source(if setting.is_set { SET_ON_TOPIC } else { DEFAULT_SETTING })
            .with_name(setting.name.into())
            .with_value(Some(setting.value.into()))
    });
    let id = match response {
        Response::CreateTopic(topic) => Uuid::from_u128(topic.incarnation.0),
        _ => Uuid::nil(),
    };
    let result = CreatableTopicResult::default().with_topic_id(id).with_error_message(None);
    if !may_see {
        return result.with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.number());
    }
    result
        .with_num_partitions(planned.partitions)
        .with_replication_factor(1)
        .with_configs(Some(settings.collect()))
}

pub(super) fn invalid<T>(code: ErrorCode, message: impl Into<String>) -> Result<T, BrokerError> {
    Err(BrokerError::new(code, message))
}
