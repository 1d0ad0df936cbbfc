//! The settings that say which times a topic accepts and what it forgets, as numbers.

use std::str::FromStr;

use super::table::{CLEANUP_POLICY, MAX_DECOMPRESSED_BYTES, TIMESTAMP_AFTER, TIMESTAMP_BEFORE};
use super::{CleanupPolicy, TopicConfig, definition};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rules {
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compacts: bool,
    pub segment_ms: i64,
    pub segment_bytes: u64,
    pub max_batch_bytes: usize,
    pub delete_retention_ms: i64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub dirty_ratio: f64,
}

impl Rules {
    pub fn forget_anything(&self) -> bool {
        self.compacts || self.retention_ms.is_some() || self.retention_bytes.is_some()
    }
}

impl TopicConfig {
    pub(crate) fn rules(&self) -> Rules {
        let deletes = match self.cleanup_policy {
            // An empty list of policies keeps everything.
            CleanupPolicy::Delete => self.named.get(CLEANUP_POLICY).is_none_or(|it| !it.is_empty()),
            CleanupPolicy::Compact => false,
            CleanupPolicy::CompactAndDelete => true,
        };
        let limit = |name| self.number::<i64>(name).filter(|limit| deletes && *limit >= 0);
        let time = |name| self.number(name).unwrap_or(i64::MAX);
        Rules {
            retention_ms: limit("retention.ms"),
            retention_bytes: limit("retention.bytes").map(i64::unsigned_abs),
            compacts: self.cleanup_policy.compacts(),
            segment_ms: time("segment.ms"),
            segment_bytes: self.segment_bytes as u64,
            max_batch_bytes: self.max_batch_bytes,
            delete_retention_ms: time("delete.retention.ms"),
            min_lag_ms: time("min.compaction.lag.ms"),
            max_lag_ms: time("max.compaction.lag.ms"),
            dirty_ratio: self.number("min.cleanable.dirty.ratio").unwrap_or(1.0),
        }
    }

    /// How far behind and how far ahead of the broker's clock a record's time may be. Without
    /// `with_defaults` only a limit that was set counts.
    pub(crate) fn time_limits_ms(&self, with_defaults: bool) -> [Option<i64>; 2] {
        [TIMESTAMP_BEFORE, TIMESTAMP_AFTER].map(|name| {
            let applies =
                (with_defaults || self.named.contains_key(name)) && !self.uses_log_append_time();
            applies.then(|| self.number(name)).flatten().filter(|ms| *ms < i64::MAX)
        })
    }

    /// How large a record of a compressed batch may be, if that was set.
    pub(crate) fn max_decompressed_record_bytes(&self) -> Option<usize> {
        self.named.get(MAX_DECOMPRESSED_BYTES)?.parse().ok()
    }

    fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        let default = definition(name).ok()?.default;
        self.named.get(name).map_or(default, String::as_str).parse().ok()
    }
}
