//! A job's dead letters, and which of them still wait.

use std::ops::Range;

use semel::cli::process::Failure;
use semel::internal::Resent;
use semel_storage::batch::RecordRef;

use crate::kafka::{self, Cluster, Fetched, Isolation, Partition, topics};

pub struct Queue<'a> {
    cluster: &'a Cluster,
    job: &'a str,
    letters: Partition,
}

/// The committed records in some offsets of a partition.
pub struct Unread<'a> {
    cluster: &'a Cluster,
    partition: Partition,
    pub offsets: Range<i64>,
}

impl<'a> Queue<'a> {
    pub async fn find(cluster: &'a Cluster, job: &'a str) -> Result<Self, Failure> {
        let name = format!("{job}-dead-letters");
        if topics::find(cluster, &name).await?.is_none() {
            return Err(format!("there is no topic {name}; check the job's id").into());
        }
        Ok(Self { cluster, job, letters: Partition::new(&name, 0) })
    }

    pub async fn waiting(&self) -> Result<Unread<'a>, Failure> {
        let resent = self.position().await?;
        let extent = self.extent(&self.letters).await?;
        let mut first = extent.start;
        if let Some(resent) =
            resent.filter(|it| (extent.start..extent.stable).contains(&it.through))
        {
            let only = self.unread(&self.letters, resent.through..resent.through + 1);
            first = resent.first_waiting(first, only.last(Resent::through).await?.as_ref());
        }
        Ok(self.unread(&self.letters, first..extent.stable))
    }

    async fn position(&self) -> Result<Option<Resent>, Failure> {
        let partition = Partition::new(&Resent::topic(self.job), 0);
        if topics::find(self.cluster, &partition.topic).await?.is_none() {
            return Ok(None);
        }
        // To the very end: on Kafka a position may have committed and not be readable yet.
        let extent = self.extent(&partition).await?;
        let all = self.unread(&partition, extent.start..extent.end);
        Ok(all.last(|record| Resent::decode(self.job, record.value)).await?.transpose()?)
    }

    async fn extent(&self, partition: &Partition) -> kafka::Result<kafka::Extent> {
        Ok(kafka::extents(self.cluster, std::slice::from_ref(partition)).await?[partition])
    }

    fn unread(&self, partition: &Partition, offsets: Range<i64>) -> Unread<'a> {
        Unread { cluster: self.cluster, partition: partition.clone(), offsets }
    }
}

impl Unread<'_> {
    pub async fn next(&mut self) -> kafka::Result<Option<Fetched>> {
        let Self { cluster, partition, offsets } = self;
        if offsets.is_empty() {
            return Ok(None);
        }
        let fetched =
            Fetched::next(cluster, partition, offsets.clone(), Isolation::Committed).await?;
        offsets.start = fetched.offsets.end;
        Ok(Some(fetched))
    }

    async fn last<T>(mut self, read: impl Fn(&RecordRef<'_>) -> T) -> kafka::Result<Option<T>> {
        let mut last = None;
        while let Some(fetched) = self.next().await? {
            for batch in &fetched.batches {
                fetched.visit(batch, |record| last = Some(read(&record)))?;
            }
        }
        Ok(last)
    }
}
