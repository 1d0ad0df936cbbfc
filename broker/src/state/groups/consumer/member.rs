//! One member: the value of its record in `__consumer_offsets`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::assignors::Assignor;
use crate::api::PartitionId;
use crate::state::groups::member::OVERHEAD_BYTES;

/// What a partition costs in memory, in a target and again with its owner.
pub(super) const PARTITION_BYTES: usize = 96;
/// What a topic's name costs beside its own bytes.
const NAME_BYTES: usize = 48;

/// Partitions, each with the member's epoch when it got it.
pub(super) type Holdings = BTreeMap<PartitionId, i32>;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::state::groups) struct Consumer {
    pub(super) profile: Profile,
    pub(super) epoch: i32,
    /// What it still sends if the answer with `epoch` was lost.
    pub(super) previous_epoch: i32,
    /// A static member that has stopped, and is expected back.
    pub(super) is_paused: bool,
    pub(super) target: BTreeSet<PartitionId>,
    pub(super) assigned: Holdings,
    /// What it was told to give up, and has not yet reported gone.
    pub(super) revoking: Holdings,
    #[serde(skip)]
    pub(super) live: Live,
}

/// What a restart forgets.
#[derive(Default)]
pub(super) struct Live {
    pub heard_at_ms: i64,
    /// When it is dropped unless it has given up its partitions or, if it is classic, joined again.
    pub comply_by_ms: Option<i64>,
    /// The catalog's version when its pattern was last matched.
    pub matched_at: Option<u64>,
    /// A join gave it this epoch, so whoever sends the epoch has nothing from before.
    pub rejoined_as: Option<i32>,
    pub profile_bytes: usize,
}

/// What a member says of itself.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Profile {
    pub instance_id: Option<Arc<str>>,
    pub rack_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub session_timeout_ms: i64,
    pub rebalance_timeout_ms: i64,
    pub subscription: Subscription,
    /// A classic member's assignors and subscriptions, for when the group is classic again.
    pub protocols: Arc<Vec<(Arc<str>, Vec<u8>)>>,
}

/// All that the assignment depends on. The sets are shared, so a heartbeat copies and compares none.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Subscription {
    pub topics: Arc<BTreeSet<Arc<str>>>,
    pub pattern: Option<Arc<str>>,
    pub matched: Arc<BTreeSet<Arc<str>>>,
    pub assignor: Option<Assignor>,
}

impl Consumer {
    pub(super) fn is_classic(&self) -> bool {
        !self.profile.protocols.is_empty()
    }

    pub(super) fn deadline_ms(&self) -> i64 {
        let silent_at_ms = self.live.heard_at_ms.saturating_add(self.profile.session_timeout_ms);
        silent_at_ms.min(self.live.comply_by_ms.unwrap_or(i64::MAX))
    }

    /// Starts its rebalance timeout, unless that is running.
    pub(super) fn hurry(&mut self, now_ms: i64) {
        let by_ms = now_ms.saturating_add(self.profile.rebalance_timeout_ms.max(1));
        self.live.comply_by_ms.get_or_insert(by_ms);
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// The epoch since which it has had the partition.
    pub(super) fn holds_since(&self, partition: &PartitionId) -> Option<i32> {
        self.assigned.get(partition).or_else(|| self.revoking.get(partition)).copied()
    }

    pub(super) fn has_its_target(&self) -> bool {
        self.revoking.is_empty() && self.assigned.keys().eq(&self.target)
    }

    pub(super) fn bytes(&self) -> usize {
        let partitions = self.target.len() + self.assigned.len() + self.revoking.len();
        self.live.profile_bytes + partitions * PARTITION_BYTES
    }
}

impl Profile {
    pub fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|(name, bytes)| name.len() + bytes.len());
        let texts = self.instance_id.iter().chain(&self.subscription.pattern).map(|it| it.len());
        let names = self.subscription.names().map(|name| NAME_BYTES + name.len());
        // The second share is for its id and its rack.
        2 * OVERHEAD_BYTES + protocols.chain(texts).chain(names).sum::<usize>()
    }
}

impl Subscription {
    /// Each once.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.union(&self.matched)
    }
}
