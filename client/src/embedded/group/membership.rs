//! The consumer's side of its membership, and what it shares with the task that keeps it up.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use semel_broker::api::{ErrorCode, GroupMember, LeaveGroupRequest, OffsetCommitRequest};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::session::Session;
use super::state::{MemberState, NO_GENERATION, leave_request};
use crate::backend::{Change, Membership};
use crate::embedded::connection::{Connection, retrying};
use crate::embedded::convert;
use crate::error::Result;
use crate::offsets::Offsets;
use crate::reading::{MemberSettings, Proof};

pub(in crate::embedded) struct EmbeddedMembership {
    connection: Connection,
    group: Arc<str>,
    state: Arc<Mutex<MemberState>>,
    task: AbortHandle,
}

impl EmbeddedMembership {
    pub fn start(
        connection: Connection,
        settings: MemberSettings,
        topics: BTreeSet<Arc<str>>,
    ) -> Self {
        let (group, instance_id) = (settings.group.clone(), settings.instance_id.clone());
        let state = Arc::new(Mutex::new(MemberState {
            member: GroupMember { member_id: "".into(), generation: NO_GENERATION, instance_id },
            joining: false,
            polled: false,
            changes: VecDeque::new(),
            failure: None,
            waker: None,
        }));
        let session = Session::new(connection.clone(), settings, topics, state.clone());
        Self { connection, group, state, task: tokio::spawn(session.run()).abort_handle() }
    }

    /// Stops the task, and gives the request that ends the membership, unless there is none to
    /// end or a static member keeps its place.
    fn stop(&self, for_good: bool) -> Option<LeaveGroupRequest> {
        self.task.abort();
        let member = &mut self.state.lock().member;
        let request = leave_request(&self.group, member);
        let had_id = !std::mem::take(&mut member.member_id).is_empty();
        (had_id && (for_good || member.instance_id.is_none())).then_some(request)
    }
}

#[async_trait]
impl Membership for EmbeddedMembership {
    fn poll_change(&self, context: &mut Context<'_>) -> Poll<Result<Change>> {
        let mut state = self.state.lock();
        state.polled = true;
        if let Some(change) = state.changes.pop_front() {
            return Poll::Ready(Ok(change));
        }
        if let Some(failure) = &state.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        state.waker.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
        Poll::Pending
    }

    fn proof(&self) -> Proof {
        Arc::new(self.state.lock().member.clone())
    }

    async fn commit(&self, offsets: Offsets) -> Result<()> {
        retrying(|| async {
            let member = self.state.lock().member.clone();
            let offsets =
                convert::group_offsets(&self.group, Some(member.clone()), offsets.clone());
            let request = OffsetCommitRequest { offsets };
            self.connection.attempt(request, Duration::ZERO).await.map_err(|mut error| {
                // The consumer may well keep its partitions into the generation that is forming.
                let state = self.state.lock();
                let catching_up = state.joining || state.member != member;
                if error.code == ErrorCode::RebalanceInProgress
                    || error.code == ErrorCode::IllegalGeneration && catching_up
                {
                    error.code = ErrorCode::RequestTimedOut;
                }
                error
            })
        })
        .await
    }

    async fn leave(&self, for_good: bool) -> Result<()> {
        match self.stop(for_good) {
            // A member that the group has dropped already is where it wants to be.
            Some(request) => self.connection.call(request).await.map(drop),
            None => Ok(()),
        }
    }
}

impl Drop for EmbeddedMembership {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) = (self.stop(false), Handle::try_current()) {
            let connection = self.connection.clone();
            runtime.spawn(async move { connection.call(request).await });
        }
    }
}
