//! Describing topics, and creating those that a client asks about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use uuid::Uuid;

use super::cluster::{cluster_id, cluster_operations, host_and_port};
use crate::api::{
    self, BrokerError, CreateTopicRequest, ErrorCode, Operation, TopicConfig, TopicMetadata,
    TopicPartition,
};
use crate::wire::auth::{Resource, Rights};
use crate::wire::error::Hangup;
use crate::wire::protocol::{Answer, Context, Frame, FrameBuilder, NODE_ID, topic_name};

/// Each costs a look at all other topics. A client that wants more is told to ask again.
const MAX_CREATED_PER_REQUEST: usize = 200;

/// The response has no field for a failure of the whole request, so that ends the connection.
pub(crate) struct Described(Result<MetadataResponse, BrokerError>);

impl Answer for Described {
    fn into_frame(self, frame: FrameBuilder, version: i16) -> Result<Frame, Hangup> {
        self.0.map_err(|error| Hangup::refused(error.message))?.into_frame(frame, version)
    }
}

pub(crate) async fn metadata(context: Context, request: MetadataRequest) -> Described {
    // Version 0 has no null, and asks for all topics by naming none.
    let wanted = request.topics.filter(|topics| context.version > 0 || !topics.is_empty());
    let create = request.allow_auto_topic_creation && context.config().auto_create_topics;
    let rights = context.rights();
    Described(describe(&context, &rights, wanted, create).await.map(|mut response| {
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations = cluster_operations(&rights);
        }
        for topic in
            response.topics.iter_mut().filter(|_| request.include_topic_authorized_operations)
        {
            if let Some(name) = &topic.name
                && rights.allow(Operation::Describe, Resource::Topic(name))
            {
                topic.topic_authorized_operations = rights.as_bits(Resource::Topic(name));
            }
        }
        response
    }))
}

/// Which of some partitions exist, for saying which one a request was refused for.
pub(super) struct Existing(BTreeMap<Arc<str>, TopicMetadata>);

impl Existing {
    pub async fn among(
        context: &Context,
        partitions: impl IntoIterator<Item = &TopicPartition>,
    ) -> Result<Self, BrokerError> {
        let names = BTreeSet::from_iter(partitions.into_iter().map(|it| it.topic.clone()));
        let topics = Some(Vec::from_iter(names));
        let found = context.broker().call(api::MetadataRequest { topics }).await?;
        Ok(Self(found.topics.into_iter().flatten().map(|it| (it.name.clone(), it)).collect()))
    }

    /// The partition's topic, if it has such a partition.
    pub fn get(&self, partition: &TopicPartition) -> Option<&TopicMetadata> {
        let topic = self.0.get(&partition.topic)?;
        (0..topic.partitions).contains(&partition.partition).then_some(topic)
    }
}

async fn describe(
    context: &Context,
    rights: &Rights,
    wanted: Option<Vec<MetadataRequestTopic>>,
    create: bool,
) -> Result<MetadataResponse, BrokerError> {
    let everything = wanted.is_none();
    // Sets, or a short request could ask for one large topic many times over.
    let (mut names, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for topic in wanted.into_iter().flatten() {
        match topic.name {
            Some(name) if topic.topic_id.is_nil() => names.insert(name),
            _ => ids.insert(topic.topic_id),
        };
    }
    let topics = Some(names.iter().map(|name| topic_name(name)).collect());
    let named = context.broker().call(api::MetadataRequest { topics }).await?;
    let mut topics = by_name(context, rights, names.into_iter().zip(named.topics), create).await;
    if everything || !ids.is_empty() {
        let all = context.broker().call(api::MetadataRequest { topics: None }).await?;
        let all = all.topics.into_iter().flatten();
        match everything {
            true => topics.extend(all.filter(|it| may_see(rights, it)).map(found)),
            false => topics.extend(by_id(ids, all, rights, context.version)),
        }
    }
    let (host, port) = host_and_port(context);
    let broker = MetadataResponseBroker::default().with_node_id(NODE_ID);
    Ok(MetadataResponse::default()
        .with_brokers(vec![broker.with_host(host).with_port(port)])
        .with_cluster_id(Some(cluster_id(named.cluster)))
        .with_controller_id(NODE_ID)
        .with_topics(topics))
}

async fn by_name(
    context: &Context,
    rights: &Rights,
    topics: impl Iterator<Item = (TopicName, Result<TopicMetadata, BrokerError>)>,
    create: bool,
) -> Vec<MetadataResponseTopic> {
    let (mut described, mut creating) = (Vec::new(), Vec::new());
    for (name, topic) in topics {
        let denied = ErrorCode::TopicAuthorizationFailed.number();
        match topic {
            // Whether it exists is not told either.
            _ if rights.check(Operation::Describe, Resource::Topic(&name)).is_err() => {
                described.push(missing(name, denied));
            }
            Ok(topic) => described.push(found(topic)),
            Err(_) if create && rights.check_topic(Operation::Create, &name).is_err() => {
                described.push(missing(name, denied));
            }
            Err(_) if !is_legal(&name) => {
                described.push(missing(name, ErrorCode::InvalidTopic.number()));
            }
            Err(_) if create && creating.len() == MAX_CREATED_PER_REQUEST => {
                described.push(missing(name, ResponseError::LeaderNotAvailable.code()));
            }
            Err(_) if create => {
                let creation = context.broker().call(CreateTopicRequest {
                    name: topic_name(&name),
                    partitions: context.config().default_partitions,
                    config: TopicConfig::default(),
                });
                creating.push((name, creation));
            }
            Err(error) => described.push(missing(name, error.code.number())),
        }
    }
    for (name, creation) in creating {
        described.push(match creation.await.map_err(|error| error.code) {
            Ok(topic) => found(topic),
            Err(code @ (ErrorCode::InvalidTopic | ErrorCode::InvalidPartitions)) => {
                missing(name, code.number())
            }
            // Another client was first, or the broker is busy. This makes the client ask again.
            Err(_) => missing(name, ResponseError::LeaderNotAvailable.code()),
        });
    }
    described
}

fn by_id(
    ids: BTreeSet<Uuid>,
    all: impl Iterator<Item = TopicMetadata>,
    rights: &Rights,
    version: i16,
) -> impl Iterator<Item = MetadataResponseTopic> {
    let mut all: BTreeMap<_, _> = all.map(|topic| (topic.incarnation.0, topic)).collect();
    ids.into_iter().map(move |id| match all.remove(&id.as_u128()) {
        Some(topic) if may_see(rights, &topic) => found(topic),
        hidden => MetadataResponseTopic::default()
            .with_name((version < 12).then(TopicName::default))
            .with_topic_id(id)
            .with_error_code(match hidden {
                Some(_) => ErrorCode::TopicAuthorizationFailed.number(),
                None => ErrorCode::UnknownTopicId.number(),
            }),
    })
}

fn may_see(rights: &Rights, topic: &TopicMetadata) -> bool {
    rights.allow(Operation::Describe, Resource::Topic(&topic.name))
}

fn is_legal(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn missing(name: TopicName, code: i16) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_name(Some(name)).with_error_code(code)
}

fn found(topic: TopicMetadata) -> MetadataResponseTopic {
    // The leader epoch stays unknown: leaders never change, so clients have nothing to check.
    let partition = |index| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(NODE_ID)
            .with_replica_nodes(vec![NODE_ID])
            .with_isr_nodes(vec![NODE_ID])
    };
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.to_string().into())))
        .with_topic_id(Uuid::from_u128(topic.incarnation.0))
        .with_is_internal(topic.internal)
        .with_partitions((0..topic.partitions).map(partition).collect())
}
