//! A group's committed offsets.

use std::time::{Duration, Instant};

use super::cluster::{ASKING, Cluster};
use super::fault::{Code, Fault};
use super::native::Entry;
use super::offsets::distinct;
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::topic::TopicPartition;

/// Longer than any transaction may stay open.
const STABLE_OFFSET_TIMEOUT: Duration = Duration::from_secs(16 * 60);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));

impl Cluster {
    pub async fn stable_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<Offsets> {
        let partitions = &distinct(partitions);
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        // Kafka answers for a missing topic as for one without offsets.
        self.known.check(self, &self.look_ups, partitions).await?;
        let (start, mut backoff) = (Instant::now(), BACKOFF);
        while start.elapsed() < STABLE_OFFSET_TIMEOUT {
            let stable = self.ask_group(group, ASKING, |client, time| async move {
                let request = client.group_offsets(group, Some(partitions), time)?;
                match committed(request.get().await?) {
                    Err(fault) if fault.code == Code::UnstableOffsetCommit => Ok(None),
                    offsets => offsets.map(Some),
                }
            });
            if let Some(offsets) = stable.await? {
                return Ok(offsets);
            }
            backoff.wait().await;
        }
        let cause = format!("an open transaction still holds offsets of group {group:?}");
        Err(Error::new(ErrorKind::Unavailable, cause))
    }

    pub async fn latest_offsets(&self, group: &str) -> Result<Offsets> {
        self.ask_group(group, ASKING, |client, time| async move {
            let request = client.group_offsets(group, None, time)?;
            committed(request.get().await?)
        })
        .await
    }

    /// Commits as one who is no member.
    pub async fn commit(&self, group: &str, offsets: &Offsets) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        // Kafka would commit the offsets of the partitions that exist.
        let partitions: Vec<_> = offsets.iter().map(|(partition, _)| partition.clone()).collect();
        self.known.check(self, &self.look_ups, &partitions).await?;
        self.ask_group(group, ASKING, |client, time| async move {
            let request = client.set_group_offsets(group, offsets, time)?;
            committed(request.get().await?).map(drop)
        })
        .await
    }
}

/// The offsets in an answer, unless any partition has failed.
pub(super) fn committed(entries: Vec<Entry>) -> std::result::Result<Offsets, Fault> {
    let mut offsets = Offsets::new();
    for Entry { partition, offset, metadata } in entries {
        let offset = offset
            .map_err(|fault| Fault::new(fault.code, format!("{partition}: {}", fault.text)))?;
        if offset >= 0 {
            offsets.insert_with_metadata(partition, offset, metadata);
        }
    }
    Ok(offsets)
}
