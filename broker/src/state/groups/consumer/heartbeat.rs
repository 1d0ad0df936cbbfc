//! The one request of the consumer protocol.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ConsumerGroup;
use super::assignors::Assignor;
use super::member::{Consumer, Profile};
use crate::api::{
    BrokerError, ConsumerHeartbeatRequest as Request, ConsumerHeartbeatResponse as Response,
    ErrorCode, PatternQuery, Standing,
};
use crate::state::catalog::Catalog;
use crate::state::groups::group::unknown_member;
use crate::state::groups::limits::{
    MAX_NAME_BYTES, MAX_PATTERN_BYTES, MAX_REBALANCE_TIMEOUT, check_group, check_session_timeout,
};
use crate::state::groups::member::label;

/// A member hears of a change only when it asks, so this bounds the start of a move.
const INTERVAL: Duration = Duration::from_secs(1);
/// For a member that waits for partitions, which nobody reads between their release and its asking.
const WAITING_INTERVAL: Duration = Duration::from_millis(200);

/// The checks that need no group.
pub(in crate::state::groups) fn check_heartbeat(request: &Request) -> Result<(), BrokerError> {
    let joins = request.epoch == Request::JOIN;
    let is_misnamed = |name: &Arc<str>| !(1..=MAX_NAME_BYTES).contains(&name.len());
    let member_id = Some(&request.member_id).filter(|it| !joins || !it.is_empty());
    let names = [Some(&request.group), member_id, request.instance_id.as_ref()];
    let fault = if names.into_iter().flatten().any(is_misnamed) {
        Some(format!("a group id, member id or instance id takes 1 to {MAX_NAME_BYTES} bytes"))
    } else if request.epoch < Request::PAUSE {
        Some(format!("{} is not a member's epoch", request.epoch))
    } else if request.epoch == Request::PAUSE && request.instance_id.is_none() {
        Some("only a member with an instance id can leave and keep its partitions".into())
    } else if joins && request.rebalance_timeout.is_none() {
        Some("a member must join with a rebalance timeout".into())
    } else if joins && request.topics.is_none() && request.pattern.is_none() {
        Some("a member must join with topics or a pattern".into())
    } else if joins && request.owned.as_ref().is_none_or(|it| !it.is_empty()) {
        Some("a member must join with an empty list of partitions".into())
    } else {
        None
    };
    fault.map_or(Ok(()), |fault| Err(BrokerError::new(ErrorCode::InvalidRequest, fault)))?;
    if let Some(name) = request.assignor.as_deref().filter(|it| Assignor::named(it).is_none()) {
        let message = format!("there is no assignor {:?}; use uniform or range", label(name));
        return Err(BrokerError::new(ErrorCode::UnsupportedAssignor, message));
    }
    if request.pattern.as_ref().is_some_and(|it| it.len() > MAX_PATTERN_BYTES) {
        let message = format!("a pattern takes at most {MAX_PATTERN_BYTES} bytes");
        return Err(BrokerError::new(ErrorCode::InvalidRegularExpression, message));
    }
    check_group(&request.group).and(check_session_timeout(request.session_timeout))
}

impl ConsumerGroup {
    /// Nothing changes unless it is accepted. The group may grow by `room` bytes.
    pub fn heartbeat(
        &mut self,
        request: &Request,
        catalog: &Catalog,
        room: usize,
    ) -> Result<Response, BrokerError> {
        let id = &request.member_id;
        let known_as = self.identify(request)?;
        if request.epoch < Request::JOIN {
            self.depart(id, request.epoch);
            let (member_id, epoch, interval) = (id.clone(), request.epoch, Duration::ZERO);
            return Ok(Response::Accepted(Standing {
                member_id,
                epoch,
                interval,
                assignment: None,
            }));
        }
        let joins = request.epoch == Request::JOIN;
        let old = known_as.as_ref().map(|id| &self.members[id]);
        let (profile, matched_at) = match profile(request, old.filter(|_| !joins), catalog.version)
        {
            Ok(profile) => profile,
            Err(query) => {
                // The member is alive, however long its pattern waits for a turn.
                if let Some(member) = self.members.get_mut(id).filter(|it| !it.is_paused) {
                    member.live.heard_at_ms = self.live.now_ms;
                }
                return Ok(Response::MatchFirst(query));
            }
        };
        let takes_over = old.is_some_and(|it| it.is_paused || known_as.as_ref() != Some(id));
        self.seat(id, known_as.as_ref(), profile, catalog, room)?;
        self.member(id).live.matched_at = matched_at;
        if takes_over {
            self.take_over(id);
        }

        let member = self.member(id);
        let has_changed = if takes_over || known_as.is_none() {
            self.reconcile(id, None)
        } else if request.epoch == member.epoch {
            let nothing = member.live.rejoined_as.take().filter(|it| *it == request.epoch);
            let nothing = nothing.map(|_| BTreeSet::new());
            self.reconcile(id, request.owned.as_ref().or(nothing.as_ref()))
        } else if !joins && reports_release(request, member) {
            // A late join may have changed its epoch, and it will not report the same again.
            self.reconcile(id, request.owned.as_ref());
            true
        } else {
            self.repeat(id, joins);
            true
        };
        let member = &self.members[id];
        let waits = member.revoking.is_empty() && member.assigned.len() < member.target.len();
        let interval = if waits { WAITING_INTERVAL } else { INTERVAL };
        // One that reports its partitions may be asking again because an answer was lost.
        let tells = has_changed || request.owned.is_some() || !member.revoking.is_empty();
        Ok(Response::Accepted(Standing {
            member_id: id.clone(),
            epoch: member.epoch,
            interval: interval.min(request.session_timeout / 3),
            assignment: tells.then(|| member.assigned.keys().copied().collect()),
        }))
    }

    /// The id under which the group has this member already, if it does.
    fn identify(&self, request: &Request) -> Result<Option<Arc<str>>, BrokerError> {
        let (id, instance_id) = (&request.member_id, request.instance_id.as_deref());
        if request.epoch == Request::JOIN && !self.members.contains_key(id) {
            return match instance_id.and_then(|it| self.static_member(it)) {
                // A classic member stops without a word, so it cannot be waited for.
                Some((_, holder)) if !holder.is_paused && !holder.is_classic() => {
                    let message = format!(
                        "group {:?} still has a member {:?}; stop it, wait until its session has \
                         ended, or give each consumer its own instance id",
                        self.live.id,
                        instance_id.unwrap_or_default()
                    );
                    Err(BrokerError::new(ErrorCode::UnreleasedInstanceId, message))
                }
                holder => Ok(holder.map(|(id, _)| id.clone())),
            };
        }
        let member = self.find(id, instance_id)?;
        if member.is_classic() {
            return Err(unknown_member(&self.live.id, id));
        }
        let holds_all =
            |owned: &BTreeSet<_>| owned.iter().all(|it| member.holds_since(it).is_some());
        let missed_answer = || {
            request.epoch == member.previous_epoch && request.owned.as_ref().is_none_or(holds_all)
        };
        if request.epoch > Request::JOIN
            && (member.is_paused || request.epoch != member.epoch && !missed_answer())
        {
            let message = format!(
                "epoch {} is not the member's latest; give up all partitions and join again",
                request.epoch
            );
            return Err(BrokerError::new(ErrorCode::FencedMemberEpoch, message));
        }
        Ok(Some(id.clone()))
    }

    /// For a join or an earlier epoch from a known member. It may be an old request that was held
    /// up, so what it reports of its partitions releases none.
    fn repeat(&mut self, id: &Arc<str>, joins: bool) {
        let Self { head, members, live } = self;
        let Some(member) = members.get_mut(id) else { return };
        member.live.rejoined_as = None;
        // A client that has really started again knows of nothing to give up, and may never report.
        if joins && !member.revoking.is_empty() {
            member.enter(head.next_epoch());
            member.live.rejoined_as = Some(member.epoch);
            live.unlogged.insert(id.clone());
        }
    }

    fn depart(&mut self, id: &Arc<str>, epoch: i32) {
        match self.members.get_mut(id).filter(|_| epoch == Request::PAUSE) {
            Some(member) if member.is_paused => {}
            Some(member) => {
                (member.is_paused, member.live.heard_at_ms) = (true, self.live.now_ms);
                member.release_surplus(&mut self.live.held);
                self.live.unlogged.insert(id.clone());
            }
            None => self.remove(id),
        }
    }
}

/// Whether it has given up all that it was told to, having had all of that at the request's epoch.
fn reports_release(request: &Request, member: &Consumer) -> bool {
    let Some(owned) = request.owned.as_ref().filter(|_| !member.revoking.is_empty()) else {
        return false;
    };
    member.revoking.iter().all(|(it, since)| *since <= request.epoch && !owned.contains(it))
}

/// What the member is after this request, and when its pattern was matched.
fn profile(
    request: &Request,
    old: Option<&Consumer>,
    version: u64,
) -> Result<(Profile, Option<u64>), PatternQuery> {
    let mut profile = old.map_or_else(
        || Profile {
            instance_id: request.instance_id.clone(),
            client_id: label(&request.client_id).into(),
            client_host: label(&request.client_host).into(),
            ..Profile::default()
        },
        |it| it.profile.clone(),
    );
    profile.rack_id = request.rack_id.as_deref().map(|it| label(it).into()).or(profile.rack_id);
    profile.session_timeout_ms = request.session_timeout.as_millis() as i64;
    if let Some(timeout) = request.rebalance_timeout {
        profile.rebalance_timeout_ms = timeout.min(MAX_REBALANCE_TIMEOUT).as_millis() as i64;
    }

    let subscription = &mut profile.subscription;
    let wish = request.assignor.as_deref().and_then(Assignor::named);
    subscription.assignor = wish.or(subscription.assignor);
    if let Some(topics) = request.topics.as_ref().filter(|it| **it != *subscription.topics) {
        subscription.topics = Arc::new(topics.clone());
    }
    let mut matched_at = old.and_then(|it| it.live.matched_at);
    if request.pattern.is_some() && request.pattern != subscription.pattern {
        subscription.pattern = request.pattern.clone().filter(|it| !it.is_empty());
        (subscription.matched, matched_at) = Default::default();
    }
    match (&subscription.pattern, &request.matches) {
        (Some(pattern), Some((query, names))) if query.pattern == *pattern => {
            (subscription.matched, matched_at) = (Arc::new(names.clone()), Some(query.version));
        }
        (Some(pattern), _) if matched_at != Some(version) => {
            return Err(PatternQuery { pattern: pattern.clone(), version });
        }
        _ => {}
    }
    Ok((profile, matched_at))
}
