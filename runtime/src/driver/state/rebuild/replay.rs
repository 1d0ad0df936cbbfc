//! Reads a topic again, its partitions merged by timestamp, so that a key's newer record comes later.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use semel_client::{Client, Consumer, FetchedBatch, Offsets, TopicPartition};

use crate::Error;
use crate::job::topics::{FETCH_WAIT, JobTopic, committed_from_start, unreadable};

/// About how much is taken at a time.
const PASS_BYTES: usize = 256 << 10;

/// Parts of batches, and for each of their records in order, the index of its part and its position.
type Stretch = (Vec<(FetchedBatch, Range<usize>)>, Vec<(u32, u32)>);

pub(super) struct Replay {
    consumer: Consumer,
    queues: Vec<Queue>,
}

struct Queue {
    partition: TopicPartition,
    /// The offset before which it stops.
    end: i64,
    /// Each with the position of its next record.
    batches: VecDeque<(FetchedBatch, usize)>,
}

impl Queue {
    /// The timestamp and the bytes of its next record, if that has been fetched.
    fn head(&mut self) -> Result<Option<(i64, Range<usize>)>, Error> {
        while let Some((batch, position)) = self.batches.front() {
            let mut records = batch.records_from(*position);
            let record =
                records.next().transpose().map_err(|it| unreadable(&self.partition, it))?;
            if let Some(record) = record.filter(|record| record.offset < self.end) {
                return Ok(Some((record.timestamp, *position..records.next_position())));
            }
            self.batches.pop_front();
        }
        Ok(None)
    }

    /// Whether its next record is still to be fetched.
    fn is_starved(&self, consumer: &Consumer) -> bool {
        self.batches.is_empty() && consumer.position(&self.partition) < Some(self.end)
    }
}

impl Replay {
    pub async fn start(
        client: &Client,
        topic: &JobTopic,
        [starts, ends]: [&Offsets; 2],
    ) -> Result<Self, Error> {
        let mut consumer =
            client.consumer(committed_from_start().partition_fetch_bytes(PASS_BYTES)).await?;
        consumer.assign(&topic.partitions).await?;
        starts.iter().try_for_each(|(at, start)| consumer.seek(at, start))?;
        let queue = |at: &TopicPartition| Queue {
            partition: at.clone(),
            end: ends.get(at).unwrap_or(0),
            batches: VecDeque::new(),
        };
        Ok(Self { consumer, queues: topic.partitions.iter().map(queue).collect() })
    }

    pub async fn next(&mut self) -> Result<Option<Stretch>, Error> {
        self.fetch().await?;
        let mut heads = BinaryHeap::new();
        for (index, queue) in self.queues.iter_mut().enumerate() {
            heads.extend(
                queue.head()?.map(|(ms, bytes)| Reverse((ms, index, bytes.start, bytes.end))),
            );
        }
        let (mut parts, mut order): Stretch = Default::default();
        // For each queue, the part that is being taken from its first batch.
        let (mut taking, mut taken) = (vec![None; self.queues.len()], 0);
        while let Some(Reverse((_, index, start, end))) = heads.pop().filter(|_| taken < PASS_BYTES)
        {
            let queue = &mut self.queues[index];
            let (batch, position) = &mut queue.batches[0];
            let part = *taking[index].get_or_insert_with(|| {
                parts.push((batch.clone(), start..start));
                parts.len() - 1
            });
            (parts[part].1.end, *position, taken) = (end, end, taken + end - start);
            order.push((part as u32, start as u32));
            taking[index].take_if(|_| end == batch.end());
            match queue.head()? {
                Some((ms, bytes)) => heads.push(Reverse((ms, index, bytes.start, bytes.end))),
                None if queue.is_starved(&self.consumer) => break,
                None => {}
            }
        }
        Ok((!order.is_empty()).then_some((parts, order)))
    }

    /// Fetches until each partition has its next record here, or has ended.
    async fn fetch(&mut self) -> Result<(), Error> {
        loop {
            let (mut starved, mut others) = (Vec::new(), Vec::new());
            for queue in &mut self.queues {
                queue.head()?;
                let kind =
                    if queue.is_starved(&self.consumer) { &mut starved } else { &mut others };
                kind.push(queue.partition.clone());
            }
            if starved.is_empty() {
                return Ok(());
            }
            self.consumer.pause(&others)?;
            self.consumer.resume(&starved)?;
            for batch in self.consumer.poll_batches(FETCH_WAIT).await? {
                let (index, start) = (batch.partition().partition() as usize, batch.start());
                self.queues[index].batches.push_back((batch, start));
            }
        }
    }
}
