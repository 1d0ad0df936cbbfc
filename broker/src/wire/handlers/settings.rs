//! Reading and changing settings. A topic's can be changed; the broker's are fixed at its start.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::names::{Verdict, once_each, verdict};
use crate::api::{
    AlterTopicRequest, BrokerError, ErrorCode, MetadataRequest, Operation, Setting, SettingChange,
    SettingKind, TopicConfig,
};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, NODE_ID, topic_name};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

const SET: i8 = 0;
const UNSET: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(crate) async fn describe_configs(
    context: Context,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let mut results = Vec::new();
    let key = |it: &DescribeConfigsResource| (it.resource_type, it.resource_name.clone());
    for (resource, _) in once_each(request.resources, key) {
        let found = describe(&context, &resource, request.include_synonyms).await;
        let keys: BTreeSet<_> = resource.configuration_keys.into_iter().flatten().collect();
        let (code, message) = verdict(&found);
        let mut configs = found.unwrap_or_default();
        configs.retain(|config| keys.is_empty() || keys.contains(&config.name));
        results.push(
            DescribeConfigsResult::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(code)
                .with_error_message(message)
                .with_configs(configs),
        );
    }
    DescribeConfigsResponse::default().with_results(results)
}

async fn describe(
    context: &Context,
    resource: &DescribeConfigsResource,
    with_synonyms: bool,
) -> Result<Vec<DescribeConfigsResourceResult>, BrokerError> {
    let subject = subject(resource.resource_type, &resource.resource_name);
    context.rights().check(Operation::DescribeConfigs, subject)?;
    match (resource.resource_type, resource.resource_name.as_str()) {
        (TOPIC, name) => {
            let topics = Some(vec![topic_name(name)]);
            let found =
                context.broker().call(MetadataRequest { topics }).await?.topics.remove(0)?;
            Ok(found.config.settings().map(|it| topic_setting(it, with_synonyms)).collect())
        }
        // What has been changed for the whole cluster while it ran.
        (BROKER, "") => Ok(Vec::new()),
        (BROKER, id) if id.parse() == Ok(NODE_ID.0) => Ok(broker_settings(context)),
        _ => Err(invalid(format!("only topics and broker {} have settings", NODE_ID.0))),
    }
}

/// What the client needs a right on.
fn subject(kind: i8, name: &str) -> Resource<'_> {
    if kind == TOPIC { Resource::Topic(name) } else { Resource::Cluster }
}

fn topic_setting(setting: Setting, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let Setting { name, value, default, is_set, kind, .. } = setting;
    let value = StrBytes::from(value);
    let chosen = is_set.then(|| (value.clone(), SET_ON_TOPIC));
    let synonyms = chosen.into_iter().chain([(default.into(), DEFAULT)]).map(|(value, source)| {
        DescribeConfigsSynonym::default()
            .with_name(name.into())
            .with_value(Some(value))
            .with_source(source)
    });
    entry(name, value, kind)
        .with_config_source(if is_set { SET_ON_TOPIC } else { DEFAULT })
        .with_synonyms(synonyms.filter(|_| with_synonyms).collect())
}

/// Those of Kafka's that clients and tools ask about.
fn broker_settings(context: &Context) -> Vec<DescribeConfigsResourceResult> {
    use SettingKind::{Boolean, Int, Long};
    let (config, broker) = (context.config(), &context.broker().engine().config);
    let capped = |number: u128, most: i64| number.min(most as u128).to_string();
    let int = |number| capped(number, i32::MAX.into());
    let settings = [
        ("auto.create.topics.enable", config.auto_create_topics.to_string(), Boolean),
        ("broker.id", NODE_ID.0.to_string(), Int),
        ("connections.max.idle.ms", config.idle_timeout.as_millis().to_string(), Long),
        ("default.replication.factor", "1".into(), Int),
        ("log.cleaner.dedupe.buffer.size", broker.compaction_memory.to_string(), Long),
        ("log.cleaner.enable", "true".into(), Boolean),
        ("log.retention.bytes", "-1".into(), Long),
        (
            "log.retention.check.interval.ms",
            capped(broker.cleaning_interval.as_millis(), i64::MAX),
            Long,
        ),
        ("log.retention.ms", "-1".into(), Long),
        ("max.connections", config.max_connections.to_string(), Int),
        ("message.max.bytes", TopicConfig::DEFAULT_MAX_BATCH_BYTES.to_string(), Int),
        ("min.insync.replicas", "1".into(), Int),
        ("node.id", NODE_ID.0.to_string(), Int),
        ("num.partitions", config.default_partitions.to_string(), Int),
        ("offsets.retention.minutes", int(broker.group_expiry.as_millis().div_ceil(60_000)), Int),
        ("producer.id.expiration.ms", int(broker.producer_expiry.as_millis()), Int),
        ("socket.request.max.bytes", config.max_request_bytes.to_string(), Int),
        ("transactional.id.expiration.ms", int(broker.transactional_id_expiry.as_millis()), Int),
    ];
    let fixed = |(name, value, kind): (_, String, _)| {
        entry(name, value.into(), kind).with_read_only(true).with_config_source(SET_AT_START)
    };
    settings.into_iter().map(fixed).collect()
}

fn entry(name: &'static str, value: StrBytes, kind: SettingKind) -> DescribeConfigsResourceResult {
    DescribeConfigsResourceResult::default()
        .with_name(name.into())
        .with_value(Some(value))
        .with_config_type(kind as i8)
        .with_documentation(None)
}

/// One resource's part of either request that changes settings.
struct Alteration {
    kind: i8,
    name: StrBytes,
    /// Each setting's name, operation and value.
    changes: Vec<(StrBytes, i8, Option<StrBytes>)>,
}

pub(crate) async fn alter_configs(
    context: Context,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let all = request.resources.into_iter().map(|it| Alteration {
        kind: it.resource_type,
        name: it.resource_name,
        changes: it.configs.into_iter().map(|it| (it.name, SET, it.value)).collect(),
    });
    let outcomes = alter_all(&context, all.collect(), true, request.validate_only).await;
    let responses = outcomes.into_iter().map(|(Alteration { kind, name, .. }, (code, message))| {
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(crate) async fn incremental_alter_configs(
    context: Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let all = request.resources.into_iter().map(|it| Alteration {
        kind: it.resource_type,
        name: it.resource_name,
        changes: it
            .configs
            .into_iter()
            .map(|it| (it.name, it.config_operation, it.value))
            .collect(),
    });
    let outcomes = alter_all(&context, all.collect(), false, request.validate_only).await;
    let responses = outcomes.into_iter().map(|(Alteration { kind, name, .. }, (code, message))| {
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

async fn alter_all(
    context: &Context,
    all: Vec<Alteration>,
    reset: bool,
    validate_only: bool,
) -> Vec<(Alteration, Verdict)> {
    let mut outcomes = Vec::new();
    for (alteration, repeated) in once_each(all, |it| (it.kind, it.name.clone())) {
        let alter = async {
            let subject = subject(alteration.kind, &alteration.name);
            context.rights().check(Operation::AlterConfigs, subject)?;
            if alteration.kind != TOPIC {
                return Err(invalid("only a topic's settings can be changed while it runs".into()));
            }
            if repeated {
                return Err(invalid("the request names this topic twice; name it once".into()));
            }
            let changes = alteration.changes.iter().map(change).collect::<Result<_, _>>()?;
            let name = topic_name(&alteration.name);
            context.broker().call(AlterTopicRequest { name, reset, changes, validate_only }).await
        };
        let verdict = verdict(&alter.await);
        outcomes.push((alteration, verdict));
    }
    outcomes
}

fn change(
    (name, operation, value): &(StrBytes, i8, Option<StrBytes>),
) -> Result<(String, SettingChange), BrokerError> {
    let change = match (*operation, value.as_deref().map(String::from)) {
        (UNSET, _) => SettingChange::Unset,
        (SET, Some(value)) => SettingChange::Set(value),
        (APPEND, Some(items)) => SettingChange::Append(items),
        (SUBTRACT, Some(items)) => SettingChange::Subtract(items),
        (SET | APPEND | SUBTRACT, None) => {
            return Err(invalid(format!("{:.100} needs a value", name.as_str())));
        }
        _ => return Err(invalid(format!("there is no operation {operation} on a setting"))),
    };
    Ok((name.to_string(), change))
}

fn invalid(message: String) -> BrokerError {
    BrokerError::new(ErrorCode::InvalidRequest, message)
}
