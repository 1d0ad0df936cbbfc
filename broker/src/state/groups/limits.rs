//! How large groups may get, and the checks on a join that need no group.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::api::{BrokerError, ErrorCode, JoinGroupRequest};

pub(super) const MAX_GROUPS: usize = 10_000;
pub(super) const MAX_MEMBERS: usize = 2_000;
/// A member's subscriptions together, and again its assignment.
pub(super) const MAX_MEMBER_BYTES: usize = 4 << 20;
const MAX_GROUP_BYTES: usize = 32 << 20;
const MAX_TOTAL_BYTES: usize = 256 << 20;
pub(super) const MAX_REBALANCE_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const SESSION_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(30 * 60);

pub(super) const MAX_NAME_BYTES: usize = 1024;
pub(super) const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_PROTOCOLS: usize = 32;

pub(in crate::state) fn check_group(group: &str) -> Result<(), BrokerError> {
    if group.is_empty() || group.len() > MAX_NAME_BYTES {
        let message = format!("a group id takes 1 to {MAX_NAME_BYTES} bytes, not {}", group.len());
        return Err(BrokerError::new(ErrorCode::InvalidGroupId, message));
    }
    Ok(())
}

pub(super) fn check_session_timeout(timeout: Duration) -> Result<(), BrokerError> {
    if !SESSION_TIMEOUTS.contains(&timeout) {
        let message = format!("the session timeout is {timeout:?}; use 100 ms to 30 minutes");
        return Err(BrokerError::new(ErrorCode::InvalidSessionTimeout, message));
    }
    Ok(())
}

pub(super) fn check_join(request: &JoinGroupRequest) -> Result<(), BrokerError> {
    let JoinGroupRequest { session_timeout, protocol_type, protocols, .. } = request;
    check_group(&request.group)?;
    check_session_timeout(*session_timeout)?;
    if protocol_type.is_empty() || !(1..=MAX_PROTOCOLS).contains(&protocols.len()) {
        let message = format!("a member needs a protocol type and 1 to {MAX_PROTOCOLS} assignors");
        return Err(BrokerError::new(ErrorCode::InconsistentGroupProtocol, message));
    }
    let mut names = protocols.iter().map(|(name, _)| name).chain(&request.instance_id);
    if protocol_type.len() > MAX_NAME_BYTES || names.any(|name| name.len() > MAX_NAME_BYTES) {
        let message = format!(
            "an instance id, a protocol type or an assignor's name takes at most \
             {MAX_NAME_BYTES} bytes"
        );
        return Err(BrokerError::new(ErrorCode::InvalidRequest, message));
    }
    check_member_bytes("subscriptions", protocols.iter().map(|(_, bytes)| bytes.len()).sum())
}

pub(super) fn check_member_bytes(what: &str, bytes: usize) -> Result<(), BrokerError> {
    if bytes > MAX_MEMBER_BYTES {
        let message =
            format!("a member has {bytes} bytes of {what}, and the limit is {MAX_MEMBER_BYTES}");
        return Err(BrokerError::new(ErrorCode::InvalidRequest, message));
    }
    Ok(())
}

/// By how many bytes a group of this size may grow, while all groups together have `total_bytes`.
pub(super) fn room(bytes: usize, total_bytes: usize) -> usize {
    MAX_GROUP_BYTES.saturating_sub(bytes).min(MAX_TOTAL_BYTES.saturating_sub(total_bytes))
}

pub(super) fn out_of_room() -> BrokerError {
    let message = format!(
        "there is no room: the limits are {MAX_GROUPS} groups with members, {MAX_MEMBERS} members \
         and {MAX_GROUP_BYTES} bytes in one group, and {MAX_TOTAL_BYTES} bytes in all of them"
    );
    BrokerError::new(ErrorCode::GroupMaxSizeReached, message)
}
