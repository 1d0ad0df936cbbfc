//! Deleting topics, by name or by id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};

use super::names::{once_each, text, verdict};
use super::topics::{check_count, invalid};
use crate::api::{
    BrokerError, DeleteTopicByIdRequest, DeleteTopicRequest, ErrorCode, Incarnation,
    MetadataRequest, Operation, Request, TopicPartition,
};
use crate::state::unknown_partition;
use crate::wire::auth::{Resource, Rights};
use crate::wire::protocol::{Context, topic_name};

/// The topics that exist, each way round.
struct Known {
    names: BTreeMap<Incarnation, Arc<str>>,
    ids: BTreeMap<Arc<str>, Incarnation>,
}

pub(crate) async fn delete(context: Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = |name| DeleteTopicState::default().with_name(Some(name));
    let sent = Vec::from_iter(request.topic_names.into_iter().map(by_name).chain(request.topics));
    let known = check_count(sent.len()).and(Known::ask(&context).await);
    let (rights, sent) = (context.rights(), once_each(sent, |it| (it.name.clone(), it.topic_id)));
    let named_ids = BTreeSet::from_iter(sent.iter().filter_map(|(topic, _)| {
        known.as_ref().ok()?.ids.get(topic.name.as_ref()?.as_str()).copied()
    }));
    let sent_ids = BTreeSet::from_iter(sent.iter().map(|it| Incarnation(it.0.topic_id.as_u128())));

    // All are applied before any is awaited, so that they share a sync.
    let mut started = Vec::new();
    for (mut topic, is_repeated) in sent {
        let planned = known.as_ref().map_err(Clone::clone).and_then(|known| {
            let id = topic.name.as_ref().and_then(|name| known.ids.get(name.as_str()).copied());
            let id = id.unwrap_or(Incarnation(topic.topic_id.as_u128()));
            match is_repeated || named_ids.contains(&id) && sent_ids.contains(&id) {
                true => invalid(ErrorCode::InvalidRequest, "the request names this topic twice"),
                false => plan(&mut topic, known, &rights),
            }
        });
        started.push((topic, planned.map(|request| context.broker().submit(request))));
        tokio::task::consume_budget().await;
    }
    let mut responses = Vec::new();
    for (topic, deletion) in started {
        let (code, message) = verdict(&async { deletion?.await }.await);
        responses.push(
            DeletableTopicResult::default()
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
                .with_error_code(code)
                .with_error_message(message),
        );
    }
    DeleteTopicsResponse::default().with_responses(responses)
}

impl Known {
    async fn ask(context: &Context) -> Result<Self, BrokerError> {
        let all = context.broker().call(MetadataRequest { topics: None }).await?.topics;
        let names =
            BTreeMap::from_iter(all.into_iter().flatten().map(|it| (it.incarnation, it.name)));
        Ok(Self { ids: names.iter().map(|(id, name)| (name.clone(), *id)).collect(), names })
    }
}

/// Adds the name of a topic that came by id, if the client may know it.
fn plan(
    topic: &mut DeleteTopicState,
    known: &Known,
    rights: &Rights,
) -> Result<Request, BrokerError> {
    let may_know = |name: &str| {
        rights.allow_everywhere(Operation::Delete)
            || rights.allow(Operation::Describe, Resource::Topic(name))
    };
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => {
            let name = topic_name(name);
            if may_know(&name) && !known.ids.contains_key(&name) {
                return Err(unknown_partition(&TopicPartition::new(name, 0), None));
            }
            rights.check_topic(Operation::Delete, &name)?;
            Ok(DeleteTopicRequest { name }.into())
        }
        (None, false) => {
            let incarnation = Incarnation(topic.topic_id.as_u128());
            let Some(name) = known.names.get(&incarnation).cloned() else {
                return invalid(ErrorCode::UnknownTopicId, "no topic has this id");
            };
            if !may_know(&name) {
                let message = "this user lacks the right Describe on the topic that has this id";
                return invalid(ErrorCode::TopicAuthorizationFailed, message);
            }
            topic.name = Some(TopicName(text(&name)));
            rights.check_topic(Operation::Delete, &name)?;
            Ok(DeleteTopicByIdRequest { name, incarnation }.into())
        }
        _ => invalid(ErrorCode::InvalidRequest, "give either a topic's name or its id"),
    }
}
