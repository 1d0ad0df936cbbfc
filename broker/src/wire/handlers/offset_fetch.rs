//! Reading groups' offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::names::{Distinct, kept, once_each, text};
use crate::api::{self, BrokerError, CommittedOffset, GroupMember, Operation, TopicPartition};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, codes};

type Found = Vec<(TopicPartition, Result<Option<CommittedOffset>, BrokerError>)>;

pub(crate) async fn fetch(context: Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let (response, stable) = (OffsetFetchResponse::default(), request.require_stable);
    // The two layouts have the same fields, in types of their own.
    macro_rules! topics {
        ($found:expr, $topic:ident, $partition:ident) => {{
            let topics = by_topic($found).into_iter().map(|(name, each)| {
                let each = each.into_iter().map(|(index, code, offset, metadata)| {
                    $partition::default()
                        .with_partition_index(index)
                        .with_error_code(code)
                        .with_committed_offset(offset)
                        .with_metadata(Some(metadata.into()))
                });
                $topic::default().with_name(TopicName(text(&name))).with_partitions(each.collect())
            });
            topics.collect()
        }};
    }
    if context.version < 8 {
        let named =
            request.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)));
        let named = named.map(Distinct::new);
        let found = match read(&context, &request.group_id, named.as_ref(), stable).await {
            Ok(found) => found,
            Err(refusal) if context.version >= 2 => {
                return response.with_error_code(codes::coordinator(&refusal));
            }
            Err(refusal) => {
                let all = named.iter().flat_map(Distinct::partitions);
                all.map(|partition| (partition, Err(refusal.clone()))).collect()
            }
        };
        return response.with_topics(topics!(
            found,
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        ));
    }
    let mut groups = Vec::new();
    for (group, _) in once_each(request.groups, |it| it.group_id.clone()) {
        let is_current = check_epoch(&context, &group).await;
        let named =
            group.topics.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)));
        let found =
            read(&context, &group.group_id, named.map(Distinct::new).as_ref(), stable).await;
        let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        groups.push(match is_current.and(found) {
            Ok(found) => answer.with_topics(topics!(
                found,
                OffsetFetchResponseTopics,
                OffsetFetchResponsePartitions
            )),
            Err(refusal) => answer.with_error_code(codes::coordinator(&refusal)),
        });
    }
    response.with_groups(groups)
}

/// From version 9 on, a member of the consumer protocol says who it is.
async fn check_epoch(context: &Context, sent: &OffsetFetchRequestGroup) -> Result<(), BrokerError> {
    let member_id = kept(sent.member_id.as_deref().unwrap_or_default());
    if member_id.is_empty() && sent.member_epoch < 0 {
        return Ok(());
    }
    let member = GroupMember { member_id, generation: sent.member_epoch, instance_id: None };
    let request = api::CheckEpochRequest { group: kept(&sent.group_id), member };
    context
        .call_if_allowed(&[(Operation::Describe, Resource::Group(&sent.group_id))], request)
        .await
}

/// With no partitions named, it gives those of the topics that the client may see.
async fn read(
    context: &Context,
    group: &str,
    named: Option<&Distinct>,
    require_stable: bool,
) -> Result<Found, BrokerError> {
    let partitions = named.map(|named| Vec::from_iter(BTreeSet::from_iter(named.partitions())));
    let request = api::OffsetFetchRequest { group: kept(group), partitions, require_stable };
    let found = context.call_if_allowed(&[(Operation::Describe, Resource::Group(group))], request);
    let (mut found, rights) = (found.await?.offsets, context.rights());
    if named.is_none() {
        found.retain(|(it, _)| rights.allow(Operation::Describe, Resource::Topic(&it.topic)));
    }
    for (partition, offset) in &mut found {
        if let Err(denial) = rights.check(Operation::Describe, Resource::Topic(&partition.topic)) {
            *offset = Err(denial);
        }
    }
    Ok(found)
}

/// A partition's number, error code, offset and metadata.
type Row = (i32, i16, i64, String);

fn by_topic(found: Found) -> BTreeMap<Arc<str>, Vec<Row>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (TopicPartition { topic, partition }, found) in found {
        let code = found.as_ref().err().map_or(0, codes::coordinator);
        let (offset, metadata) =
            found.ok().flatten().map_or((-1, String::new()), |it| (it.offset, it.metadata));
        topics.entry(topic).or_default().push((partition, code, offset, metadata));
    }
    topics
}
