use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};

const MAX_FETCH_BYTES: usize = 1 << 30;
const MAX_NAME_BYTES: usize = 1024;
const MIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

/// What a consumer sees of transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Every record, including those of open and aborted transactions.
    #[default]
    ReadUncommitted,
    /// No aborted record, and nothing from the start of the oldest open transaction on.
    ReadCommitted,
}

/// Where a consumer starts in a partition for which it has no committed offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissingOffset {
    /// At the first record.
    #[default]
    Earliest,
    /// After the last record that it may read.
    Latest,
    /// Nowhere: the assignment fails.
    Error,
}

/// How a group shares its partitions out. All its members must have one in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Even shares over all topics. A rebalance stops only the few partitions that move.
    #[default]
    CooperativeSticky,
    /// A run of each topic, so that topics of one size are split alike. A rebalance revokes
    /// every partition.
    Range,
}

impl Assignor {
    /// Kafka's name for it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::CooperativeSticky => "cooperative-sticky",
            Self::Range => "range",
        }
    }
}

/// The settings of a group's member, with none left open.
pub(crate) struct MemberSettings {
    pub group: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub assignor: Assignor,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_poll_interval: Duration,
}

/// A consumer's settings.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConsumerConfig {
    pub(crate) group: Option<String>,
    pub(crate) isolation: Isolation,
    pub(crate) missing_offset: MissingOffset,
    fetch_bytes: Option<usize>,
    partition_fetch_bytes: Option<usize>,
    assignor: Assignor,
    instance_id: Option<Arc<str>>,
    session_timeout: Option<Duration>,
    heartbeat_interval: Option<Duration>,
    max_poll_interval: Option<Duration>,
}

impl ConsumerConfig {
    /// No group, `ReadUncommitted`, from the earliest record.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the group under which offsets are committed. Nothing is committed unasked.
    pub fn group(self, group: impl AsRef<str>) -> Self {
        Self { group: Some(group.as_ref().into()), ..self }
    }

    /// Sets what the consumer sees of transactions.
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }

    /// Sets where to start in a partition that has no committed offset.
    pub fn missing_offset(self, missing_offset: MissingOffset) -> Self {
        Self { missing_offset, ..self }
    }

    /// How much one fetch reads: 16 MiB by default, 1 GiB at most. A larger batch comes alone.
    pub fn fetch_bytes(self, bytes: usize) -> Self {
        Self { fetch_bytes: Some(bytes), ..self }
    }

    /// How much of that may come from one partition. The default is 2 MiB.
    pub fn partition_fetch_bytes(self, bytes: usize) -> Self {
        Self { partition_fetch_bytes: Some(bytes), ..self }
    }

    /// Sets how the group shares partitions out, for a consumer that subscribes.
    pub fn assignor(self, assignor: Assignor) -> Self {
        Self { assignor, ..self }
    }

    /// Makes it a static member: one that comes back under this name within its session gets its
    /// partitions again without a rebalance, and fences the consumer that had the name before.
    pub fn instance_id(self, name: impl AsRef<str>) -> Self {
        Self { instance_id: Some(name.as_ref().into()), ..self }
    }

    /// How long the group waits for a silent member: 45 s by default, from 100 ms to 30 minutes.
    pub fn session_timeout(self, timeout: Duration) -> Self {
        Self { session_timeout: Some(timeout), ..self }
    }

    /// How often a member sends a heartbeat, which is also how it learns of a rebalance. The
    /// default is a second, or a third of the session timeout if that is less.
    pub fn heartbeat_interval(self, interval: Duration) -> Self {
        Self { heartbeat_interval: Some(interval), ..self }
    }

    /// How long a member may go without reading before it loses its partitions: 5 minutes by
    /// default, from 100 ms to a day.
    pub fn max_poll_interval(self, interval: Duration) -> Self {
        Self { max_poll_interval: Some(interval), ..self }
    }

    /// `None` without a group.
    pub(crate) fn member_settings(&self) -> Option<MemberSettings> {
        let session_timeout = self.session_timeout.unwrap_or(Duration::from_secs(45));
        let usual_interval = (session_timeout / 3).min(Duration::from_secs(1));
        Some(MemberSettings {
            group: self.group.as_deref()?.into(),
            instance_id: self.instance_id.clone(),
            assignor: self.assignor,
            session_timeout,
            heartbeat_interval: self.heartbeat_interval.unwrap_or(usual_interval),
            max_poll_interval: self.max_poll_interval.unwrap_or(Duration::from_secs(300)),
        })
    }

    /// The limits for a whole fetch and for one partition of it.
    pub(crate) fn fetch_limits(&self) -> (usize, usize) {
        let total =
            self.fetch_bytes.unwrap_or(self.partition_fetch_bytes.unwrap_or(0).max(16 << 20));
        (total, self.partition_fetch_bytes.unwrap_or(total.min(2 << 20)))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (total, each) = self.fetch_limits();
        let cause = if self.group.as_deref() == Some("") {
            "group is empty; give it a name or leave it out".into()
        } else if self.group.is_none() && self.missing_offset == MissingOffset::Error {
            "missing_offset=Error needs a group, since only a group has offsets; set one".into()
        } else if self.group.is_none() && self.instance_id.is_some() {
            "instance_id names a member of a group, so it needs a group; set one".into()
        } else if each == 0 || total == 0 || total > MAX_FETCH_BYTES {
            format!("fetch_bytes and partition_fetch_bytes must be from 1 to {MAX_FETCH_BYTES}")
        } else if each > total {
            format!(
                "partition_fetch_bytes={each} conflicts with fetch_bytes={total}: a part cannot \
                 exceed the whole; change one or leave it open"
            )
        } else {
            return self.member_settings().as_ref().map_or(Ok(()), MemberSettings::check);
        };
        Err(Error::config(cause))
    }
}

impl MemberSettings {
    fn check(&self) -> Result<()> {
        let Self { session_timeout, heartbeat_interval, max_poll_interval, .. } = self;
        let name_bytes = self.instance_id.as_deref().map_or(1, str::len);
        let cause = if !(1..=MAX_NAME_BYTES).contains(&name_bytes) {
            format!("instance_id takes 1 to {MAX_NAME_BYTES} bytes, not {name_bytes}")
        } else if !(MIN_TIMEOUT..=MAX_SESSION_TIMEOUT).contains(session_timeout) {
            format!("session_timeout={session_timeout:?} is out of range; use 100 ms to 30 minutes")
        } else if !(MIN_TIMEOUT..=MAX_POLL_INTERVAL).contains(max_poll_interval) {
            format!("max_poll_interval={max_poll_interval:?} is out of range; use 100 ms to a day")
        } else if !(Duration::from_millis(1)..*session_timeout).contains(heartbeat_interval) {
            format!(
                "heartbeat_interval={heartbeat_interval:?} must be at least 1 ms and less than \
                 session_timeout={session_timeout:?}; change one or leave it open"
            )
        } else {
            return Ok(());
        };
        Err(Error::config(cause))
    }
}
