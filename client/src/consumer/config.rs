use crate::error::{Error, Result};

const MAX_FETCH_BYTES: usize = 1 << 30;

/// What a consumer sees of transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// A consumer's settings.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConsumerConfig {
    pub(crate) group: Option<String>,
    pub(crate) isolation: Isolation,
    pub(crate) missing_offset: MissingOffset,
    fetch_bytes: Option<usize>,
    partition_fetch_bytes: Option<usize>,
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
        } else if each == 0 || total == 0 || total > MAX_FETCH_BYTES {
            format!("fetch_bytes and partition_fetch_bytes must be from 1 to {MAX_FETCH_BYTES}")
        } else if each > total {
            format!(
                "partition_fetch_bytes={each} conflicts with fetch_bytes={total}: a part cannot \
                 exceed the whole; change one or leave it open"
            )
        } else {
            return Ok(());
        };
        Err(Error::config(cause))
    }
}
