//! Looking at topics, and changing them.

use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError::{self, UnknownTopicOrPartition};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
    DescribeConfigsRequest, IncrementalAlterConfigsRequest,
};
use serde::Serialize;
use tokio::time::timeout;

use super::api::text;
use super::cluster::{Route, metadata_request};
use super::error::{Error, Result, check, check_told, unanswered};
use super::{Cluster, Partition};

/// How long news of a topic may take to reach every broker of a Kafka cluster.
const SPREAD_TIME: Duration = Duration::from_secs(5);
const TOPIC_RESOURCE: i8 = 2;
/// The source of a setting that the topic itself has.
const SET_ON_TOPIC: i8 = 1;

pub struct Topic {
    pub name: String,
    pub is_internal: bool,
    /// By index.
    pub placements: Vec<Placement>,
}

#[derive(Serialize)]
pub struct Placement {
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

pub struct Setting {
    pub name: String,
    pub value: Option<String>,
    pub is_default: bool,
}

impl Topic {
    fn read(topic: MetadataResponseTopic) -> Result<Self> {
        let name = topic.name.unwrap_or_default().to_string();
        if topic.error_code == ResponseError::InvalidTopicException.code() {
            return Err(Error::new(format!(
                "{name:?} is no topic's name; use up to 249 of a-z, A-Z, 0-9, '.', '_' and '-'"
            )));
        }
        check(topic.error_code, format_args!("find {name}"))?;
        let ids = |brokers: Vec<BrokerId>| brokers.into_iter().map(|it| it.0).collect();
        let mut placements = Vec::from_iter(topic.partitions.into_iter().map(|it| Placement {
            partition: it.partition_index,
            leader: Some(it.leader_id.0).filter(|id| *id >= 0),
            replicas: ids(it.replica_nodes),
            in_sync: ids(it.isr_nodes),
        }));
        placements.sort_by_key(|it| it.partition);
        if placements.is_empty() {
            return Err(unanswered(format_args!("the partitions of {name}")));
        }
        Ok(Self { name, is_internal: topic.is_internal, placements })
    }

    /// The chosen partition, or else all.
    pub fn partitions(&self, chosen: Option<i32>) -> Result<Vec<Partition>> {
        let (name, last) = (&self.name, self.placements.len() as i32 - 1);
        match chosen {
            None => Ok((0..=last).map(|index| Partition::new(name, index)).collect()),
            Some(index) if (0..=last).contains(&index) => Ok(vec![Partition::new(name, index)]),
            Some(index) => {
                Err(Error::new(format!("{name} has no partition {index}; use 0 to {last}")))
            }
        }
    }

    /// The partitions that can be asked about now.
    pub fn led_partitions(&self) -> Vec<Partition> {
        let led = self.placements.iter().filter(|it| it.leader.is_some());
        led.map(|it| Partition::new(&self.name, it.partition)).collect()
    }
}

/// By name.
pub async fn list(cluster: &Cluster) -> Result<Vec<Topic>> {
    let attempt = async || -> Result<Vec<Topic>> {
        cluster.metadata(None, false).await?.topics.into_iter().map(Topic::read).collect()
    };
    let mut topics = cluster.retry(attempt).await?;
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(topics)
}

pub async fn get(cluster: &Cluster, name: &str) -> Result<Topic> {
    cluster.retry(async || look_up(cluster, name, false).await.map_err(believe_absence)).await
}

pub async fn find(cluster: &Cluster, name: &str) -> Result<Option<Topic>> {
    match get(cluster, name).await {
        Err(error) if error.is(UnknownTopicOrPartition) => Ok(None),
        found => found.map(Some),
    }
}

/// Has the broker create a topic, if it does that for any client's first use.
pub async fn create_by_use(cluster: &Cluster, name: &str) -> Result<Topic> {
    let patience = SPREAD_TIME.min(cluster.timeout() / 2);
    let created = timeout(patience, cluster.retry(async || look_up(cluster, name, true).await));
    created.await.unwrap_or_else(|_| {
        Err(Error::new(format!("there is no topic {name}; make it with `semel topic create`")))
    })
}

async fn look_up(cluster: &Cluster, name: &str, create: bool) -> Result<Topic> {
    let topic = cluster.metadata(Some(&[name]), create).await?.topics.pop();
    Topic::read(topic.ok_or_else(|| unanswered(name))?)
}

/// Kafka calls a missing topic a passing error, but a user who mistyped should not wait for it.
fn believe_absence(error: Error) -> Error {
    if error.is(UnknownTopicOrPartition) { error.lasting() } else { error }
}

/// Returns the number of partitions. What is `None` is left to the broker.
pub async fn create(
    cluster: &Cluster,
    name: &str,
    partitions: Option<i32>,
    replicas: Option<i16>,
    settings: &[(String, String)],
) -> Result<i32> {
    let setting = |(name, value): &(String, String)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let topic = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions.unwrap_or(-1))
        .with_replication_factor(replicas.unwrap_or(-1))
        .with_configs(settings.iter().map(setting).collect());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(cluster.broker_timeout_ms());
    let created = cluster.ask(Route::Controller, &request, |reply| {
        let topic = reply.topics.first().ok_or_else(|| unanswered(name))?;
        check_told(topic.error_code, &topic.error_message, format_args!("create {name}"))
    });
    created.await?;
    let count = spread(cluster, name, |count| count > 0).await;
    Ok(count.or(partitions).unwrap_or(1))
}

pub async fn delete(cluster: &Cluster, name: &str) -> Result<()> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![text(name)])
        .with_timeout_ms(cluster.broker_timeout_ms());
    let deleted = cluster.ask(Route::Controller, &request, |reply| {
        let topic = reply.responses.first().ok_or_else(|| unanswered(name))?;
        check_told(topic.error_code, &topic.error_message, format_args!("delete {name}"))
            .map_err(believe_absence)
    });
    deleted.await?;
    spread(cluster, name, |count| count == 0).await;
    Ok(())
}

pub async fn grow(cluster: &Cluster, name: &str, partitions: i32) -> Result<()> {
    let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(partitions);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic.with_assignments(None)])
        .with_timeout_ms(cluster.broker_timeout_ms());
    let grown = cluster.ask(Route::Controller, &request, |reply| {
        let topic = reply.results.first().ok_or_else(|| unanswered(name))?;
        check_told(topic.error_code, &topic.error_message, format_args!("grow {name}"))
    });
    grown.await?;
    spread(cluster, name, |count| count >= partitions).await;
    Ok(())
}

/// Gives the brokers a moment to learn of a change, so that the next command sees it whichever it
/// asks. Returns the number of partitions that they tell of.
async fn spread(cluster: &Cluster, name: &str, has_arrived: impl Fn(i32) -> bool) -> Option<i32> {
    let request = metadata_request(Some(&[name]));
    let counts = cluster.brokers().into_iter().map(async |broker| {
        let count = cluster.ask(Route::Broker(broker), &request, |reply| {
            let count = reply.topics.first().map_or(0, |it| it.partitions.len() as i32);
            has_arrived(count).then_some(count).ok_or_else(|| unanswered(name))
        });
        timeout(SPREAD_TIME, count).await.ok()?.ok()
    });
    join_all(counts).await.into_iter().flatten().max()
}

/// By name.
pub async fn settings(cluster: &Cluster, name: &str) -> Result<Vec<Setting>> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let settings = cluster.ask(Route::Any, &request, |mut reply| {
        let topic = reply.results.pop().ok_or_else(|| unanswered(name))?;
        let action = format_args!("read the settings of {name}");
        check_told(topic.error_code, &topic.error_message, action)?;
        Ok(Vec::from_iter(topic.configs.into_iter().map(|it| Setting {
            name: it.name.to_string(),
            value: it.value.map(|value| value.to_string()),
            is_default: it.config_source != SET_ON_TOPIC,
        })))
    });
    let mut settings = settings.await?;
    settings.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(settings)
}

/// Changes all of these settings or none. One without a value returns to its default.
pub async fn configure(
    cluster: &Cluster,
    name: &str,
    changes: &[(&str, Option<&str>)],
) -> Result<()> {
    let change = |&(name, value): &(&str, Option<&str>)| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(value.is_none().into())
            .with_value(value.map(text))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(text(name))
        .with_configs(changes.iter().map(change).collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let changed = cluster.ask(Route::Controller, &request, |reply| {
        let topic = reply.responses.first().ok_or_else(|| unanswered(name))?;
        check_told(topic.error_code, &topic.error_message, format_args!("change {name}"))
    });
    changed.await
}
