//! Looking at groups, and deleting them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BrokerError, MemberDescription, TopicPartition};

/// Where a group stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    /// It has no members.
    #[default]
    Empty,
    /// It waits for its members to join.
    PreparingRebalance,
    /// It waits for its leader's assignment.
    CompletingRebalance,
    /// Every member has its share.
    Stable,
    /// The broker has yet to assign its partitions after a change.
    Assigning,
    /// Its members are moving to what the broker has assigned.
    Reconciling,
}

impl GroupState {
    /// Kafka's name for the state.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
        }
    }
}

/// The protocol that a group uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupKind {
    /// One of its members assigns, or it only has offsets.
    #[default]
    Classic,
    /// The broker assigns.
    Consumer,
}

impl GroupKind {
    /// Kafka's name for the protocol.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

/// Lists, by name, every group that has had members, has offsets or holds anything.
#[derive(Clone, Debug, Default)]
pub struct ListGroupsRequest;

/// A group in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSummary {
    /// Its id.
    pub group: Arc<str>,
    /// Its protocol.
    pub kind: GroupKind,
    /// Where it stands.
    pub state: GroupState,
    /// What kind of group it is; empty if it only has offsets.
    pub protocol_type: Arc<str>,
}

/// Describes a group, or is refused with `GroupIdNotFound`.
#[derive(Clone, Debug)]
pub struct DescribeGroupRequest {
    /// The group.
    pub group: Arc<str>,
}

/// The answer to a [`DescribeGroupRequest`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupDescription {
    /// Its protocol.
    pub kind: GroupKind,
    /// Where it stands.
    pub state: GroupState,
    /// How many generations it has had.
    pub generation: i32,
    /// What kind of group it is; empty if it only has offsets.
    pub protocol_type: Arc<str>,
    /// The assignor of its latest generation, while it has members.
    pub protocol: Arc<str>,
    /// Its members, by id.
    pub members: Vec<MemberDescription>,
}

/// Deletes a group that has no members, its offsets and its hold.
#[derive(Clone, Debug)]
pub struct DeleteGroupRequest {
    /// The group.
    pub group: Arc<str>,
}

/// Deletes a group's offsets in topics that none of its members subscribes to.
#[derive(Clone, Debug)]
pub struct DeleteOffsetsRequest {
    /// The group.
    pub group: Arc<str>,
    /// The partitions.
    pub partitions: Vec<TopicPartition>,
}

/// The answer to a [`DeleteOffsetsRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeleteOffsetsResponse {
    /// One entry for each partition, in the order asked.
    pub partitions: Vec<Result<(), BrokerError>>,
}
