//! Forgetting transactional ids and groups that nobody has used for a long time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{State, millis};

/// Nothing expires this soon after a start, so that those who waited for the broker can come back.
const GRACE_MS: u64 = 10 * 60_000;

/// One sweep forgets no more ids than this, and no more groups.
const MAX_PER_SWEEP: usize = 100_000;

impl State {
    pub(super) fn expire_unused(&mut self) {
        if self.logs.now_ms.abs_diff(self.started_ms) >= GRACE_MS && self.has_room() {
            self.expire_transactional_ids();
            self.expire_groups();
        }
    }

    fn expire_transactional_ids(&mut self) {
        let holds = self.logs.catalog.holds.values();
        let held: BTreeSet<_> = holds.flat_map(|hold| &hold.transactional_ids).collect();
        let before_ms =
            self.logs.now_ms.saturating_sub(millis(self.config.transactional_id_expiry));
        let unused = self.coordinator.unused_since(before_ms).filter(|id| !held.contains(id));
        for id in unused.take(MAX_PER_SWEEP).cloned().collect::<Vec<_>>() {
            self.coordinator.forget(&id, &mut self.logs);
        }
    }

    fn expire_groups(&mut self) {
        let mut last_used = BTreeMap::<&Arc<str>, i64>::new();
        for (group, at_ms) in self.logs.offsets.last_used().chain(self.logs.groups.last_used()) {
            let latest_ms = last_used.entry(group).or_insert(at_ms);
            *latest_ms = at_ms.max(*latest_ms);
        }
        let before_ms = self.logs.now_ms.saturating_sub(millis(self.config.group_expiry));
        let holds = &self.logs.catalog.holds;
        last_used.retain(|group, at_ms| *at_ms <= before_ms && !holds.contains_key(*group));
        for group in last_used.into_keys().take(MAX_PER_SWEEP).cloned().collect::<Vec<_>>() {
            tracing::info!(group = &*group, "a group and its offsets have expired");
            self.forget_group(&group);
        }
    }
}
