//! What a topic does with a record because of its timestamp. No I/O.

use semel_client::TopicSetting;

/// How much of its retention a record may have used up when it is written, and still count as kept.
const MAX_HEAD_START_MS: i64 = 3_600_000;

/// The default is a topic that takes any timestamp, and keeps everything.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeLimits {
    /// Set if records are deleted this long after their timestamps.
    retention_ms: Option<i64>,
    max_behind_ms: Option<i64>,
    max_ahead_ms: Option<i64>,
    /// Whether the broker replaces each timestamp with its own time.
    is_append_time: bool,
}

impl TimeLimits {
    pub fn of(settings: &[TopicSetting]) -> Self {
        let value = |name| settings.iter().find(|it| it.name == name).map(|it| &*it.value);
        let limit = |name| value(name)?.parse().ok().filter(|ms| (0..i64::MAX).contains(ms));
        // Kafka had one setting for both directions until 3.6.
        let either_way = limit("message.timestamp.difference.max.ms");
        let deletes = value("cleanup.policy").is_some_and(|it| it.contains("delete"));
        Self {
            retention_ms: limit("retention.ms").filter(|_| deletes),
            max_behind_ms: limit("message.timestamp.before.max.ms").or(either_way),
            max_ahead_ms: limit("message.timestamp.after.max.ms").or(either_way),
            is_append_time: value("message.timestamp.type") == Some("LogAppendTime"),
        }
    }

    /// Whether a record would be accepted, keep its timestamp, and stay about as long as a new one. It keeps
    /// well within the limits, since the broker's clock is not ours.
    pub fn suits(&self, timestamp_ms: i64, now_ms: i64) -> bool {
        let age_ms = now_ms.saturating_sub(timestamp_ms);
        !self.is_append_time
            && self.retention_ms.is_none_or(|ms| age_ms <= (ms / 2).min(MAX_HEAD_START_MS))
            && self.max_behind_ms.is_none_or(|ms| age_ms <= ms / 2)
            && self.max_ahead_ms.is_none_or(|ms| age_ms >= -ms / 2)
    }

    /// The timestamp before which records are due to be deleted, if any are.
    pub fn expired_before(&self, now_ms: i64) -> Option<i64> {
        self.retention_ms.filter(|_| !self.is_append_time).map(|ms| now_ms.saturating_sub(ms))
    }
}
