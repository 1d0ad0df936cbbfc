//! Consumer groups: their members and their offsets.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Buf;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
    OffsetCommitRequest, OffsetFetchRequest,
};
use serde::Serialize;

use super::api::text;
use super::cluster::{CALLS_AT_ONCE, Route};
use super::error::{Error, Result, check, check_told, unanswered};
use super::partition::by_topic;
use super::{Cluster, Partition};

/// The state that a coordinator gives for a group that it does not know.
const UNKNOWN: &str = "Dead";
/// The epoch of a static member that has left and may return.
const LEFT_EPOCH: i32 = -2;

pub struct Group {
    pub name: String,
    pub state: String,
    /// `classic` or `consumer`, if it is known.
    pub protocol: Option<&'static str>,
    /// This user may list it but not describe it, so its members are not known.
    pub is_hidden: bool,
    pub members: Vec<Member>,
    pub offsets: BTreeMap<Partition, i64>,
}

#[derive(Serialize)]
pub struct Member {
    pub id: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    pub partitions: Vec<Partition>,
    /// A static member that has stopped, and keeps its partitions until its session ends.
    pub has_left: bool,
}

impl Group {
    pub fn exists(&self) -> bool {
        self.state != UNKNOWN || !self.offsets.is_empty()
    }

    /// Those in which it has an offset or a member.
    pub fn partitions(&self) -> BTreeSet<&Partition> {
        self.offsets.keys().chain(self.members.iter().flat_map(|it| &it.partitions)).collect()
    }

    pub fn topics(&self) -> BTreeSet<&str> {
        self.partitions().into_iter().map(|it| it.topic.as_str()).collect()
    }
}

/// By name.
pub async fn list(cluster: &Cluster) -> Result<Vec<Group>> {
    let request = ListGroupsRequest::default();
    let lists = cluster.brokers().into_iter().map(|broker| {
        cluster.ask(Route::Broker(broker), &request, |reply| {
            check(reply.error_code, "list the groups").map(|()| reply.groups)
        })
    });
    let listed = try_join_all(lists).await?.into_iter().flatten();
    let states =
        BTreeMap::from_iter(listed.map(|it| (it.group_id.to_string(), it.group_state.to_string())));
    let groups = stream::iter(&states).map(|(name, state)| describe_listed(cluster, name, state));
    groups.buffered(CALLS_AT_ONCE).try_collect().await
}

/// A group that this user may not describe must not hide the others.
async fn describe_listed(cluster: &Cluster, name: &str, state: &str) -> Result<Group> {
    let is_denial = |error: &Error| {
        error.is(ResponseError::GroupAuthorizationFailed)
            || error.is(ResponseError::TopicAuthorizationFailed)
    };
    match describe(cluster, name).await {
        Err(error) if is_denial(&error) => {
            let offsets = match offsets(cluster, name).await {
                Err(error) if is_denial(&error) => BTreeMap::new(),
                offsets => offsets?,
            };
            let (name, state) = (name.into(), state.into());
            Ok(Group { name, state, protocol: None, is_hidden: true, members: Vec::new(), offsets })
        }
        described => described,
    }
}

/// Also succeeds for a group that does not exist.
pub async fn describe(cluster: &Cluster, name: &str) -> Result<Group> {
    let (mut state, mut members) = classic_members(cluster, name).await?;
    let mut protocol = "classic";
    if state == UNKNOWN
        && cluster.retry(async || cluster.serves::<ConsumerGroupDescribeRequest>().await).await?
    {
        (state, members) = broker_assigned_members(cluster, name).await?;
        protocol = "consumer";
    }
    members.sort_by(|a, b| a.id.cmp(&b.id));
    members.iter_mut().for_each(|member| member.partitions.sort());
    let protocol = (state != UNKNOWN).then_some(protocol);
    Ok(Group {
        name: name.into(),
        state,
        protocol,
        is_hidden: false,
        members,
        offsets: offsets(cluster, name).await?,
    })
}

async fn classic_members(cluster: &Cluster, name: &str) -> Result<(String, Vec<Member>)> {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(name)]);
    let described = cluster.ask(Route::GroupCoordinator(name), &request, |reply| {
        let group = reply.groups.first().ok_or_else(|| unanswered(name))?;
        check(group.error_code, format_args!("describe {name}"))?;
        let has_partitions = &*group.protocol_type == "consumer";
        let members = group.members.iter().map(|it| Member {
            id: it.member_id.to_string(),
            instance: it.group_instance_id.as_ref().map(|id| id.to_string()),
            client: it.client_id.to_string(),
            host: it.client_host.trim_start_matches('/').into(),
            partitions: assignment(&it.member_assignment)
                .filter(|_| has_partitions)
                .unwrap_or_default(),
            has_left: false,
        });
        Ok((group.group_state.to_string(), members.collect()))
    });
    described.await
}

/// For a group on Kafka's newer protocol, which the classic request does not see.
async fn broker_assigned_members(cluster: &Cluster, name: &str) -> Result<(String, Vec<Member>)> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(name)]);
    let described = cluster.ask(Route::GroupCoordinator(name), &request, |reply| {
        let group = reply.groups.first().ok_or_else(|| unanswered(name))?;
        if let Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) =
            ResponseError::try_from_code(group.error_code)
        {
            return Ok((UNKNOWN.into(), Vec::new()));
        }
        check_told(group.error_code, &group.error_message, format_args!("describe {name}"))?;
        let members = group.members.iter().map(|it| Member {
            id: it.member_id.to_string(),
            instance: it.instance_id.as_ref().map(|id| id.to_string()),
            client: it.client_id.to_string(),
            host: it.client_host.trim_start_matches('/').into(),
            partitions: Vec::from_iter(it.assignment.topic_partitions.iter().flat_map(|topic| {
                topic.partitions.iter().map(|index| Partition::new(&topic.topic_name, *index))
            })),
            has_left: it.member_epoch == LEFT_EPOCH,
        });
        Ok((group.group_state.to_string(), members.collect()))
    });
    described.await
}

/// Any client may have written these bytes, and `kafka-protocol` would reserve what their counts claim.
fn assignment(mut bytes: &[u8]) -> Option<Vec<Partition>> {
    const LONGEST_NAME: u16 = 249;
    let _version = bytes.try_get_i16().ok()?;
    let mut partitions = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = bytes.try_get_u16().ok().filter(|it| *it <= LONGEST_NAME)?;
        let topic = str::from_utf8(bytes.split_off(..usize::from(length))?).ok()?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push(Partition::new(topic, bytes.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

async fn offsets(cluster: &Cluster, name: &str) -> Result<BTreeMap<Partition, i64>> {
    let request = OffsetFetchRequest::default().with_group_id(text(name)).with_topics(None);
    let fetched = cluster.ask(Route::GroupCoordinator(name), &request, |reply| {
        let action = format!("read the offsets of {name}");
        check(reply.error_code, &action)?;
        let mut offsets = BTreeMap::new();
        for topic in reply.topics {
            for entry in topic.partitions {
                check(entry.error_code, &action)?;
                if entry.committed_offset >= 0 {
                    let partition = Partition::new(&topic.name, entry.partition_index);
                    offsets.insert(partition, entry.committed_offset);
                }
            }
        }
        Ok(offsets)
    });
    fetched.await
}

/// The coordinator refuses this while the group has members.
pub async fn commit(
    cluster: &Cluster,
    name: &str,
    offsets: &BTreeMap<Partition, i64>,
    metadata: &str,
) -> Result<()> {
    let topics = by_topic(
        &Vec::from_iter(offsets.keys().cloned()),
        |it| {
            let entry = OffsetCommitRequestPartition::default().with_partition_index(it.index);
            entry.with_committed_offset(offsets[it]).with_committed_metadata(Some(text(metadata)))
        },
        |name, all| OffsetCommitRequestTopic::default().with_name(name).with_partitions(all),
    );
    let request = OffsetCommitRequest::default().with_group_id(text(name)).with_topics(topics);
    let committed = cluster.ask(Route::GroupCoordinator(name), &request, |reply| {
        let mut entries = reply.topics.iter().flat_map(|it| &it.partitions);
        entries.try_for_each(|it| check(it.error_code, format_args!("reset {name}")))
    });
    committed.await
}

pub async fn delete(cluster: &Cluster, name: &str) -> Result<()> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(name)]);
    let deleted = cluster.ask(Route::GroupCoordinator(name), &request, |reply| {
        let group = reply.results.first().ok_or_else(|| unanswered(name))?;
        check(group.error_code, format_args!("delete {name}"))
    });
    deleted.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_is_read_only_if_it_is_whole() {
        let bytes = b"\0\x01\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x04\0\0\0\x07";
        assert_eq!(assignment(bytes), Some(vec![Partition::new("t", 4), Partition::new("t", 7)]));
        for length in 0..bytes.len() {
            assert_eq!(assignment(&bytes[..length]), None, "{length} bytes");
        }
        assert_eq!(assignment(b"\0\x01\x7f\xff\xff\xff\0\x01t\x7f\xff\xff\xff"), None);
    }
}
