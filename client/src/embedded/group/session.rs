//! The task that keeps a consumer in its group: it joins, assigns if it leads, syncs, and sends
//! heartbeats until the next rebalance.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use semel_broker::api::{
    BrokerError, Call, DescribeGroupRequest, ErrorCode, GroupMember, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, JoinedGroup, MetadataRequest, SyncGroupRequest,
};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::assignors::{Sizes, assign};
use super::encoding::{Subscription, decode_assignment, encode_assignment};
use super::state::{MemberState, NO_GENERATION, leave_request};
use crate::backend::Change;
use crate::embedded::connection::{BACKOFF, Connection};
use crate::embedded::convert;
use crate::error::{Error, ErrorKind};
use crate::reading::{Assignor, MemberSettings};
use crate::topic::TopicPartition;

pub(super) struct Session {
    connection: Connection,
    settings: MemberSettings,
    topics: BTreeSet<Arc<str>>,
    state: Arc<Mutex<MemberState>>,
    owned: BTreeSet<TopicPartition>,
    /// Those of `owned` that the last assignment left out.
    surplus: BTreeSet<TopicPartition>,
    heard_at: Instant,
    polled_at: Instant,
    failures: u32,
}

/// Why a member's part in a generation ended.
enum Ending {
    Rebalance,
    /// Its partitions may be someone else's by now.
    Lost,
    Fatal(Error),
}

type Step<T> = Result<T, Ending>;

/// A member waits for room, since its session cannot be started again after an error.
fn is_full(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::DiskFull | ErrorCode::DiskFilled)
}

/// What the leader assigned from, so that it can tell when to assign again.
struct Lead {
    topics: Vec<Arc<str>>,
    sizes: Sizes,
    /// Every partition has an owner. If not, the member that must give one up will join again,
    /// unless it is static and restarts first.
    complete: bool,
}

impl Session {
    pub fn new(
        connection: Connection,
        settings: MemberSettings,
        topics: BTreeSet<Arc<str>>,
        state: Arc<Mutex<MemberState>>,
    ) -> Self {
        let (owned, surplus, now) = (BTreeSet::new(), BTreeSet::new(), Instant::now());
        let (heard_at, polled_at) = (now, now);
        Self {
            connection,
            settings,
            topics,
            state,
            owned,
            surplus,
            heard_at,
            polled_at,
            failures: 0,
        }
    }

    pub async fn run(mut self) {
        loop {
            let Err(ending) = self.take_part().await;
            match ending {
                Ending::Rebalance => {}
                Ending::Lost => self.lose(),
                Ending::Fatal(error) => {
                    self.lose();
                    self.state.lock().failure = Some(error);
                    return self.state.lock().wake();
                }
            }
        }
    }

    async fn take_part(&mut self) -> Step<Infallible> {
        self.hand_back().await?;
        let joined = self.join().await?;
        let (lead, assignments) = match joined.leader == joined.member.member_id {
            true => self.lead(&joined).await.map(|(lead, shares)| (Some(lead), shares))?,
            false => (None, Vec::new()),
        };
        let share = self.sync(joined, assignments).await?;
        self.surplus = &self.owned - &share;
        let gained = Vec::from_iter(&share - &self.owned);
        self.owned.extend(share);
        self.tell(Change::Assigned(gained));
        while self.surplus.is_empty() {
            sleep(self.settings.heartbeat_interval).await;
            self.heartbeat().await?;
            if let Some(Lead { topics, sizes, complete }) = &lead
                && (!complete || self.sizes(topics).await? != *sizes)
            {
                break;
            }
        }
        Err(Ending::Rebalance)
    }

    /// Waits for the consumer to give up what it must. Even if that is nothing, the generation
    /// should not end under a consumer that is in the middle of its work.
    async fn hand_back(&mut self) -> Step<()> {
        let surplus = match self.settings.assignor {
            Assignor::Range => self.owned.clone(),
            Assignor::CooperativeSticky => std::mem::take(&mut self.surplus),
        };
        let (release, mut released) = oneshot::channel();
        self.tell(Change::Revoked(surplus.iter().cloned().collect(), release));
        if self.member().generation == NO_GENERATION {
            let _ = released.await;
        } else {
            while timeout(self.settings.heartbeat_interval, &mut released).await.is_err() {
                match self.heartbeat().await {
                    Ok(()) | Err(Ending::Rebalance) => {}
                    Err(ending) => return Err(ending),
                }
            }
        }
        self.polled_at = Instant::now();
        self.owned = &self.owned - &surplus;
        Ok(())
    }

    async fn join(&mut self) -> Step<JoinedGroup> {
        let generation = self.member().generation;
        if generation == NO_GENERATION {
            self.heard_at = Instant::now();
        }
        let (topics, owned) = (self.topics.clone(), self.owned.clone());
        let subscription = Subscription { topics, owned, generation }.encode();
        self.state.lock().joining = true;
        let joined = loop {
            let GroupMember { member_id, instance_id, .. } = self.member();
            let request = JoinGroupRequest {
                group: self.settings.group.clone(),
                member_id: (!member_id.is_empty()).then_some(member_id),
                instance_id,
                require_member_id: true,
                client_id: "semel".into(),
                client_host: "in-process".into(),
                session_timeout: self.settings.session_timeout,
                rebalance_timeout: self.settings.max_poll_interval,
                protocol_type: "consumer".into(),
                protocols: vec![(self.settings.assignor.name().into(), subscription.clone())],
                names_hidden_topic: false,
            };
            match self.call(request, self.settings.max_poll_interval).await? {
                JoinGroupResponse::MemberIdRequired(id) => self.state.lock().member.member_id = id,
                JoinGroupResponse::Joined(joined) => break joined,
            }
        };
        // A generation that it had no part in may have lent its partitions to others. Without a
        // leader the broker assigns: it lends nothing, and its generations jump.
        let missed_one = !(0..=1).contains(&joined.member.generation.wrapping_sub(generation));
        if missed_one && !joined.leader.is_empty() && !self.owned.is_empty() {
            return Err(Ending::Lost);
        }
        let mut state = self.state.lock();
        (state.member, state.joining) = (joined.member.clone(), false);
        Ok(joined)
    }

    async fn lead(&mut self, joined: &JoinedGroup) -> Step<(Lead, Vec<(Arc<str>, Bytes)>)> {
        // Kafka's order, in which a static member has the same place after a restart.
        let mut members = Vec::from_iter(&joined.members);
        members.sort_by_key(|it| (it.instance_id.is_none(), &it.instance_id, &it.member_id));
        // One that cannot be understood gets nothing, and holds up nobody.
        let subscriptions = members.iter().map(|it| Subscription::decode(&it.subscription));
        let subscriptions: Vec<_> = subscriptions.map(Option::unwrap_or_default).collect();
        let topics: BTreeSet<_> = subscriptions.iter().flat_map(|it| it.topics.clone()).collect();
        let topics = Vec::from_iter(topics);
        let sizes = self.sizes(&topics).await?;

        let (assigned, assignments): (usize, _) = if joined.skip_assignment {
            let request = DescribeGroupRequest { group: self.settings.group.clone() };
            let standing = self.call(request, Duration::ZERO).await?.members;
            let shares = standing.iter().filter_map(|it| decode_assignment(&it.assignment));
            (shares.map(|share| share.len()).sum(), Vec::new())
        } else {
            let shares = assign(self.settings.assignor, &subscriptions, &sizes);
            let ids = members.iter().map(|it| it.member_id.clone());
            let encoded = ids.zip(shares.iter().map(encode_assignment)).collect();
            (shares.iter().map(BTreeSet::len).sum(), encoded)
        };
        let complete = assigned == sizes.values().map(|size| *size as usize).sum::<usize>();
        Ok((Lead { topics, sizes, complete }, assignments))
    }

    async fn sync(
        &mut self,
        joined: JoinedGroup,
        assignments: Vec<(Arc<str>, Bytes)>,
    ) -> Step<BTreeSet<TopicPartition>> {
        let group = self.settings.group.clone();
        let request = SyncGroupRequest {
            group: group.clone(),
            member: joined.member,
            protocol_type: None,
            protocol: Some(joined.protocol),
            assignments,
        };
        let synced = self.call(request, self.settings.max_poll_interval).await?;
        decode_assignment(&synced.assignment).ok_or_else(|| {
            let cause = format!("the leader of group {group:?} sent an unreadable assignment");
            Ending::Fatal(Error::new(ErrorKind::Corrupt, cause))
        })
    }

    async fn heartbeat(&mut self) -> Step<()> {
        self.check_polling().await?;
        let request =
            HeartbeatRequest { group: self.settings.group.clone(), member: self.member() };
        let lapses_at = self.heard_at + self.settings.session_timeout;
        timeout_at(lapses_at, self.call(request, Duration::ZERO)).await.unwrap_or(Err(Ending::Lost))
    }

    /// A consumer that has stopped reading must not keep its partitions by heartbeats alone.
    async fn check_polling(&mut self) -> Step<()> {
        if std::mem::take(&mut self.state.lock().polled) {
            self.polled_at = Instant::now();
        }
        // One that waits for a record is polled again by this, and so shows that it is there.
        self.state.lock().wake();
        if self.polled_at.elapsed() <= self.settings.max_poll_interval {
            return Ok(());
        }
        let group = &self.settings.group;
        tracing::warn!(group = &**group, "a consumer did not read within its max_poll_interval");
        if self.settings.instance_id.is_none() {
            let request = leave_request(group, &self.member());
            self.state.lock().member.member_id = "".into();
            // If this fails, its session ends by itself.
            let _ = self.connection.attempt(request, Duration::ZERO).await;
        }
        Err(Ending::Lost)
    }

    async fn sizes(&mut self, topics: &[Arc<str>]) -> Step<Sizes> {
        // The answer says nothing of the session.
        let heard_at = self.heard_at;
        let found =
            self.call(MetadataRequest { topics: Some(topics.into()) }, Duration::ZERO).await;
        self.heard_at = heard_at;
        let existing = found?.topics.into_iter().flatten();
        Ok(existing.map(|topic| (topic.name, topic.partitions.unsigned_abs())).collect())
    }

    /// Repeats a request, which the broker may hold for `wait`, while the session lasts.
    async fn call<C: Call + Clone>(&mut self, request: C, wait: Duration) -> Step<C::Response> {
        loop {
            match self.connection.attempt(request.clone(), wait).await {
                Ok(response) => {
                    (self.heard_at, self.failures) = (Instant::now(), 0);
                    return Ok(response);
                }
                Err(error) if error.code.is_retriable() || is_full(error.code) => {
                    if self.heard_at.elapsed() > self.settings.session_timeout {
                        return Err(Ending::Lost);
                    }
                    self.failures = self.failures.saturating_add(1);
                    sleep(BACKOFF.after(self.failures)).await;
                }
                Err(error) => return Err(self.ending(error)),
            }
        }
    }

    fn ending(&mut self, refusal: BrokerError) -> Ending {
        match refusal.code {
            ErrorCode::RebalanceInProgress => {
                self.heard_at = Instant::now();
                Ending::Rebalance
            }
            ErrorCode::IllegalGeneration => Ending::Lost,
            ErrorCode::UnknownMemberId => {
                self.state.lock().member.member_id = "".into();
                Ending::Lost
            }
            ErrorCode::FencedInstanceId => {
                Ending::Fatal(Error::new(ErrorKind::Fenced, refusal.message))
            }
            _ => Ending::Fatal(convert::error(refusal)),
        }
    }

    fn lose(&mut self) {
        self.owned.clear();
        self.surplus.clear();
        let mut state = self.state.lock();
        (state.member.generation, state.joining) = (NO_GENERATION, false);
        state.changes = [Change::Lost].into();
        state.wake();
    }

    fn tell(&self, change: Change) {
        let mut state = self.state.lock();
        state.changes.push_back(change);
        state.wake();
    }

    fn member(&self) -> GroupMember {
        self.state.lock().member.clone()
    }
}
