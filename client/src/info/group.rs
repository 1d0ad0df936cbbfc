//! Groups as an operator sees them.

use crate::topic::TopicPartition;

/// Where a group stands, in Kafka's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// It waits for its members to join.
    PreparingRebalance,
    /// It waits for its leader's assignment.
    CompletingRebalance,
    /// Every member has its share.
    Stable,
}

/// A group in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its id.
    pub name: String,
    /// Where it stands.
    pub state: GroupState,
}

/// A group as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its id.
    pub name: String,
    /// Where it stands.
    pub state: GroupState,
    /// Kafka's name for the assignor that its members chose, if it has any.
    pub assignor: Option<String>,
    /// Its members, by id.
    pub members: Vec<MemberInfo>,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    /// The id that the group gave it.
    pub id: String,
    /// Its own name, if it is a static member.
    pub instance_id: Option<String>,
    /// The client's name for itself.
    pub client_id: String,
    /// Where the client is.
    pub host: String,
    /// Its partitions, while the group is stable and is one of consumers.
    pub partitions: Vec<TopicPartition>,
}
