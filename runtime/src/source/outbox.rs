//! Encoded records on their way to several topics.

use semel_client::RecordBuffer;
use semel_operators::Header;

use crate::Error;
use crate::job::topics::{JobTopic, Writes};

pub(super) struct Outbox {
    topics: Vec<Buffers>,
    bytes: usize,
}

struct Buffers {
    topic: JobTopic,
    /// Where records with null keys go, so that they stay in order.
    home: usize,
    partitions: Vec<RecordBuffer>,
}

impl Outbox {
    pub fn new(source: &str, topics: &[JobTopic]) -> Self {
        let buffers = |topic: &JobTopic| Buffers {
            home: topic.partition_of(source.as_bytes()),
            partitions: vec![topic.new_buffer(); topic.partitions.len()],
            topic: topic.clone(),
        };
        Self { topics: topics.iter().map(buffers).collect(), bytes: 0 }
    }

    pub fn index_of(&self, topic: &str) -> Option<usize> {
        self.topics.iter().position(|it| it.topic.name() == topic)
    }

    #[inline]
    pub fn push(
        &mut self,
        topic: usize,
        timestamp_ms: i64,
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        headers: &[Header<'_>],
    ) -> Result<(), Error> {
        let Buffers { topic, home, partitions } = &mut self.topics[topic];
        let buffer = &mut partitions[key.map_or(*home, |key| topic.partition_of(key))];
        let before = buffer.size();
        buffer.push(timestamp_ms, key, value, headers)?;
        self.bytes += buffer.size() - before;
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take(&mut self) -> Writes {
        self.bytes = 0;
        let all = self.topics.iter_mut();
        let all = all.flat_map(|it| it.topic.partitions.iter().zip(&mut it.partitions));
        all.filter(|(_, it)| !it.is_empty()).map(|(to, it)| (to.clone(), it.take())).collect()
    }
}

pub(super) fn count(writes: &Writes) -> u64 {
    writes.iter().map(|(_, it)| it.len() as u64).sum()
}
