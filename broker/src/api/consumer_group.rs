//! Membership of groups, in Kafka's consumer protocol (KIP-848).
//!
//! The broker computes the assignment. A member only sends heartbeats, whose answers say what it
//! may read. A partition goes to its next owner once the last has reported that it gave it up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{GroupMember, GroupState, Incarnation};

/// A partition by its topic's id, so that one of a later topic of the same name is another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionId {
    /// The topic.
    #[serde(with = "StoredIncarnation")]
    pub topic: Incarnation,
    /// The partition's number, from 0.
    pub partition: i32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Incarnation")]
struct StoredIncarnation(u128);

/// Joins a group, stays in it or leaves it. After the join, `None` means "as before".
#[derive(Clone, Debug, Default)]
pub struct ConsumerHeartbeatRequest {
    /// The group.
    pub group: Arc<str>,
    /// The member's own choice. If it is empty in a join, the broker chooses.
    pub member_id: Arc<str>,
    /// The epoch of the last answer, or one of this type's constants.
    pub epoch: i32,
    /// A static member's own name.
    pub instance_id: Option<Arc<str>>,
    /// Where the client is, for people to read.
    pub rack_id: Option<Arc<str>>,
    /// The client's name for itself, for people to read.
    pub client_id: Arc<str>,
    /// The client's address, for people to read.
    pub client_host: Arc<str>,
    /// How long the member may be silent: 100 ms to 30 minutes.
    pub session_timeout: Duration,
    /// How long it may take to give up a partition; more than a day counts as a day.
    pub rebalance_timeout: Option<Duration>,
    /// The topics that it reads.
    pub topics: Option<BTreeSet<Arc<str>>>,
    /// A pattern for further topics, or an empty one for none.
    pub pattern: Option<Arc<str>>,
    /// What [`ConsumerHeartbeatResponse::MatchFirst`] asked for.
    pub matches: Option<(PatternQuery, BTreeSet<Arc<str>>)>,
    /// The assignor that it prefers: `uniform` or `range`.
    pub assignor: Option<Arc<str>>,
    /// The partitions that it has.
    pub owned: Option<BTreeSet<PartitionId>>,
}

impl ConsumerHeartbeatRequest {
    /// The epoch with which a member joins, having no partitions.
    pub const JOIN: i32 = 0;
    /// The epoch with which it leaves.
    pub const LEAVE: i32 = -1;
    /// The epoch with which a static member stops, and has its partitions kept for its return.
    pub const PAUSE: i32 = -2;
}

/// The answer to a [`ConsumerHeartbeatRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerHeartbeatResponse {
    /// Send it again, with the topics that match. The caller finds them, since it knows which
    /// the client may see, and so that no pattern runs while other requests wait.
    MatchFirst(PatternQuery),
    /// The heartbeat has counted.
    Accepted(Standing),
}

/// A pattern that is new, or whose topics may have changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatternQuery {
    /// The member's pattern.
    pub pattern: Arc<str>,
    /// Changes whenever the topics or the ACLs do.
    pub version: u64,
}

/// Where a member stands after a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Its id.
    pub member_id: Arc<str>,
    /// What it must send with its next heartbeat, and with offsets.
    pub epoch: i32,
    /// When that heartbeat is due.
    pub interval: Duration,
    /// All that it may read, unless it knows that already.
    pub assignment: Option<BTreeSet<PartitionId>>,
}

/// Refuses a member of a consumer-protocol group whose epoch is not its latest. Any other group
/// lets everyone pass.
#[derive(Clone, Debug)]
pub struct CheckEpochRequest {
    /// The group.
    pub group: Arc<str>,
    /// The member, with its epoch as the generation.
    pub member: GroupMember,
}

/// Describes a group of the consumer protocol. Any other is refused with `GroupIdNotFound`.
#[derive(Clone, Debug)]
pub struct DescribeConsumerGroupRequest {
    /// The group.
    pub group: Arc<str>,
}

/// The answer to a [`DescribeConsumerGroupRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerGroupDescription {
    /// Where it stands.
    pub state: GroupState,
    /// Rises with each change.
    pub epoch: i32,
    /// Is behind `epoch` while a new assignment is due.
    pub assignment_epoch: i32,
    /// The assignor that most members prefer.
    pub assignor: &'static str,
    /// Its members, by id.
    pub members: Vec<ConsumerDescription>,
}

/// One member of a group of the consumer protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerDescription {
    /// Its id.
    pub member_id: Arc<str>,
    /// Its own name, if it is a static member.
    pub instance_id: Option<Arc<str>>,
    /// Where the client is.
    pub rack_id: Option<Arc<str>>,
    /// Its epoch, or [`PAUSE`](ConsumerHeartbeatRequest::PAUSE).
    pub epoch: i32,
    /// The client's name for itself.
    pub client_id: Arc<str>,
    /// The client's address.
    pub client_host: Arc<str>,
    /// Whether it speaks the classic protocol.
    pub is_classic: bool,
    /// The topics that it names.
    pub topics: Vec<Arc<str>>,
    /// Its pattern for further topics.
    pub pattern: Option<Arc<str>>,
    /// What it may read now.
    pub assignment: Vec<TopicShare>,
    /// What it will read once all partitions have moved.
    pub target: Vec<TopicShare>,
}

/// Some partitions of one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicShare {
    /// The topic's name.
    pub name: Arc<str>,
    /// Its id.
    pub id: Incarnation,
    /// Their numbers, in order.
    pub partitions: Vec<i32>,
}
