//! What a member and its background session both use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use semel_broker::api::{GroupMember, LeaveGroupRequest, LeavingMember};

use crate::backend::Change;
use crate::error::Error;

pub(super) const NO_GENERATION: i32 = -1;

pub(super) struct MemberState {
    /// Its id is empty until the group gives it one. While it has a generation, nobody else has
    /// been given any partition that the consumer holds.
    pub member: GroupMember,
    /// A join is under way, so the group may be a generation ahead of `member`.
    pub joining: bool,
    /// The consumer has looked for changes since the task last cleared this.
    pub polled: bool,
    /// Bounded: the task waits for the consumer before each join.
    pub changes: VecDeque<Change>,
    pub failure: Option<Error>,
    pub waker: Option<Waker>,
}

impl MemberState {
    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// With the member id, so that a static member which was replaced cannot remove its successor.
pub(super) fn leave_request(group: &Arc<str>, member: &GroupMember) -> LeaveGroupRequest {
    let GroupMember { member_id, instance_id, .. } = member.clone();
    let members = vec![LeavingMember { member_id: Some(member_id), instance_id }];
    LeaveGroupRequest { group: group.clone(), members }
}
