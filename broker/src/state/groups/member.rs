//! One member of a group.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Ticket;
use super::limits::MAX_REBALANCE_TIMEOUT;
use crate::api::{JoinGroupRequest, MemberDescription};

/// What a member, or an id that was promised to one, costs in memory beside its own bytes.
pub(super) const OVERHEAD_BYTES: usize = 1024;

/// How much is kept of the names that are only for people to read.
const MAX_LABEL_BYTES: usize = 255;

#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub instance_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session_timeout_ms: i64,
    pub rebalance_timeout_ms: i64,
    /// Each assignor with its subscription, favourite first.
    pub protocols: Vec<(Arc<str>, Vec<u8>)>,
    pub assignment: Vec<u8>,
    #[serde(skip)]
    pub heard_at_ms: i64,
    /// When it is dropped unless it has asked for its assignment.
    #[serde(skip)]
    pub sync_by_ms: Option<i64>,
    /// Its join while the group prepares a rebalance, or its sync while the group completes one.
    #[serde(skip)]
    pub waiting: Option<Ticket>,
}

impl Member {
    pub fn new(request: &JoinGroupRequest, now_ms: i64) -> Self {
        let protocols =
            request.protocols.iter().map(|(name, bytes)| (name.clone(), bytes.to_vec()));
        let rebalance_timeout = request.rebalance_timeout.min(MAX_REBALANCE_TIMEOUT);
        Self {
            instance_id: request.instance_id.clone(),
            client_id: label(&request.client_id).into(),
            client_host: label(&request.client_host).into(),
            session_timeout_ms: request.session_timeout.as_millis() as i64,
            rebalance_timeout_ms: rebalance_timeout.as_millis() as i64,
            protocols: protocols.collect(),
            assignment: Vec::new(),
            heard_at_ms: now_ms,
            sync_by_ms: None,
            waiting: None,
        }
    }

    /// When it is dropped. One that waits for the group cannot send heartbeats, and is spared.
    pub fn deadline_ms(&self) -> Option<i64> {
        let silent_at_ms = self.heard_at_ms.saturating_add(self.session_timeout_ms);
        self.waiting.is_none().then(|| silent_at_ms.min(self.sync_by_ms.unwrap_or(i64::MAX)))
    }

    pub fn subscription(&self, protocol: &str) -> Option<&[u8]> {
        self.protocols.iter().find(|(name, _)| **name == *protocol).map(|(_, bytes)| &bytes[..])
    }

    /// The topics that it reads, if its subscription is in the consumers' format: a version,
    /// then a counted list of counted strings.
    pub fn topics(&self) -> Option<BTreeSet<&[u8]>> {
        let (_, subscription) = self.protocols.first()?;
        let (count, mut rest) = subscription.get(2..)?.split_first_chunk()?;
        let mut topics = BTreeSet::new();
        for _ in 0..u32::from_be_bytes(*count) {
            let (length, after) = rest.split_first_chunk()?;
            let (topic, after) = after.split_at_checked(u16::from_be_bytes(*length).into())?;
            topics.insert(topic);
            rest = after;
        }
        Some(topics)
    }

    pub fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, bytes)| name.len() + bytes.len());
        let instance_id = self.instance_id.as_deref().map_or(0, str::len);
        OVERHEAD_BYTES + instance_id + protocols.sum::<usize>() + self.assignment.len()
    }

    pub fn describe(&self, id: &Arc<str>, protocol: &str, assigned: bool) -> MemberDescription {
        MemberDescription {
            member_id: id.clone(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            subscription: Bytes::copy_from_slice(self.subscription(protocol).unwrap_or_default()),
            assignment: Bytes::copy_from_slice(if assigned { &self.assignment } else { &[] }),
        }
    }
}

pub(super) fn label(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_LABEL_BYTES)]
}
