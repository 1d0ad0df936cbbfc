//! Membership of groups, in Kafka's classic protocol.
//!
//! Members join, one of them computes the assignment, and all of them sync to get their share.
//! The broker passes subscriptions and assignments along without interpreting them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{BrokerError, GroupMember};

/// Joins a group or rejoins it. The answer comes when the group's next generation has formed.
#[derive(Clone, Debug)]
pub struct JoinGroupRequest {
    /// The group.
    pub group: Arc<str>,
    /// The id that the group gave this member, if it has one.
    pub member_id: Option<Arc<str>>,
    /// A static member's own name. It takes over from whoever joined under that name before.
    pub instance_id: Option<Arc<str>>,
    /// Give a new dynamic member its id first, so that a repeated request adds no second member.
    pub require_member_id: bool,
    /// The client's name for itself, for people to read.
    pub client_id: Arc<str>,
    /// Where the client is, for people to read.
    pub client_host: Arc<str>,
    /// How long the member may be silent: 100 ms to 30 minutes.
    pub session_timeout: Duration,
    /// How long a rebalance waits for the member; more than a day counts as a day.
    pub rebalance_timeout: Duration,
    /// What kind of group it is: `consumer`, for consumers.
    pub protocol_type: Arc<str>,
    /// The assignors that the member knows, favourite first, each with its subscription.
    pub protocols: Vec<(Arc<str>, Bytes)>,
    /// Its favourite's subscription has a topic that its user may not describe. A group in which
    /// the broker assigns refuses it.
    pub names_hidden_topic: bool,
}

/// The answer to a [`JoinGroupRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinGroupResponse {
    /// Join again with this id.
    MemberIdRequired(Arc<str>),
    /// The member belongs to a generation, and must sync next.
    Joined(JoinedGroup),
}

/// A generation, as one of its members sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedGroup {
    /// The member that asked.
    pub member: GroupMember,
    /// The assignor that the members chose.
    pub protocol: Arc<str>,
    /// The member that assigns.
    pub leader: Arc<str>,
    /// For the leader, every member. For the others, none.
    pub members: Vec<MemberDescription>,
    /// The leader is a static member that came back to an assignment which stands.
    pub skip_assignment: bool,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    /// The id that the group gave it.
    pub member_id: Arc<str>,
    /// Its own name, if it is a static member.
    pub instance_id: Option<Arc<str>>,
    /// The client's name for itself.
    pub client_id: Arc<str>,
    /// Where the client is.
    pub client_host: Arc<str>,
    /// What it sent for the chosen assignor.
    pub subscription: Bytes,
    /// Its share, while the group is stable.
    pub assignment: Bytes,
}

/// Asks for a member's assignment. The answer comes when the leader has sent it.
#[derive(Clone, Debug)]
pub struct SyncGroupRequest {
    /// The group.
    pub group: Arc<str>,
    /// The member.
    pub member: GroupMember,
    /// If given, it must be the group's.
    pub protocol_type: Option<Arc<str>>,
    /// If given, it must be the generation's.
    pub protocol: Option<Arc<str>>,
    /// From the leader, each member's id and share.
    pub assignments: Vec<(Arc<str>, Bytes)>,
}

/// The answer to a [`SyncGroupRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyncGroupResponse {
    /// The kind of group.
    pub protocol_type: Arc<str>,
    /// The generation's assignor.
    pub protocol: Arc<str>,
    /// The member's share, which is empty if the leader left it out.
    pub assignment: Bytes,
    /// If the broker has assigned, the member's topics, which its user must be allowed to describe.
    pub topics: Arc<BTreeSet<Arc<str>>>,
}

/// Keeps a member's session alive. `RebalanceInProgress` tells it to join again.
#[derive(Clone, Debug)]
pub struct HeartbeatRequest {
    /// The group.
    pub group: Arc<str>,
    /// The member.
    pub member: GroupMember,
}

/// Removes members from a group.
#[derive(Clone, Debug)]
pub struct LeaveGroupRequest {
    /// The group.
    pub group: Arc<str>,
    /// Who leaves.
    pub members: Vec<LeavingMember>,
}

/// A member, by either of its names or both.
#[derive(Clone, Debug)]
pub struct LeavingMember {
    /// The id that the group gave it.
    pub member_id: Option<Arc<str>>,
    /// Its own name, if it is a static member.
    pub instance_id: Option<Arc<str>>,
}

/// The answer to a [`LeaveGroupRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaveGroupResponse {
    /// One entry for each member, in the order asked.
    pub members: Vec<Result<(), BrokerError>>,
}
