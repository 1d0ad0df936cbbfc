//! Where partitions start and end.

use std::collections::BTreeSet;
use std::slice;
use std::time::Duration;

use super::cluster::{ASKING, CHANGING, Cluster, answer};
use super::native::Entry;
use crate::backend::Place;
use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::reading::Isolation;
use crate::topic::TopicPartition;

/// librdkafka refuses a list that names a partition twice.
pub(super) fn distinct(partitions: &[TopicPartition]) -> Vec<TopicPartition> {
    BTreeSet::from_iter(partitions).into_iter().cloned().collect()
}

impl Cluster {
    pub async fn locate(
        &self,
        partitions: &[TopicPartition],
        place: Place,
        isolation: Isolation,
    ) -> Result<Offsets> {
        if partitions.is_empty() {
            return self.check_open().map(|()| Offsets::new());
        }
        let partitions = &distinct(partitions);
        let list = |time| async move {
            let listed = answer(self.look_ups.list_offsets(partitions, (place, isolation), time));
            let offsets = by_partition(listed.await?)?;
            // A request to one leader can fail without a word.
            match partitions.iter().find(|at| offsets.get(at).is_none()) {
                Some(at) if !matches!(place, Place::Time(_)) => Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("{at} has no leader that answers"),
                )),
                _ => Ok(offsets),
            }
        };
        self.ask_leaders(partitions, ASKING, list).await
    }

    pub async fn delete_before(&self, at: &TopicPartition, before: Option<i64>) -> Result<i64> {
        let partitions = slice::from_ref(at);
        let context = |error: Error| error.context(format_args!("cannot delete records of {at}"));
        // Kafka itself would delete the records of an open transaction.
        let stable = self.locate(partitions, Place::End, Isolation::ReadCommitted).await?;
        let stable = stable.get(at).unwrap_or(0);
        let before = before.unwrap_or(stable);
        if !(0..=stable).contains(&before) {
            let end = self.locate(partitions, Place::End, Isolation::ReadUncommitted).await?;
            let end = end.get(at).unwrap_or(0);
            return Err(context(match (0..=end).contains(&before) {
                true => {
                    Error::new(ErrorKind::Protected, format!("a transaction is open at {stable}"))
                }
                false => Error::new(
                    ErrorKind::OffsetOutOfRange,
                    format!("offset {before} is not between 0 and its end, {end}"),
                ),
            }));
        }
        let delete = |time| async move {
            let starts =
                by_partition(answer(self.look_ups.delete_records(at, Some(before), time)).await?)?;
            starts
                .get(at)
                .ok_or_else(|| Error::new(ErrorKind::Unavailable, "its leader gave no answer"))
        };
        self.ask_leaders(partitions, CHANGING, delete).await.map_err(context)
    }

    /// After a failure it describes the topics anew, which finds their leaders or the true cause.
    async fn ask_leaders<T, F>(
        &self,
        partitions: &[TopicPartition],
        first: Duration,
        ask: impl Fn(Duration) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = |time| {
            let ask = &ask;
            async move {
                self.known.check(self, &self.look_ups, partitions).await?;
                ask(time).await.map_err(|error| {
                    partitions.iter().for_each(|at| self.known.forget(at.topic()));
                    match error.kind() {
                        ErrorKind::UnknownTopic => error.recast(ErrorKind::Unavailable),
                        _ => error,
                    }
                })
            }
        };
        self.retry(first, attempt).await
    }
}

fn by_partition(entries: Vec<Entry>) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    for Entry { partition, offset, .. } in entries {
        let offset = offset.map_err(|fault| fault.error().context(&partition))?;
        offsets.extend((offset >= 0).then_some((partition, offset)));
    }
    Ok(offsets)
}
