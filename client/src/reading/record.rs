use bytes::Bytes;

use crate::topic::TopicPartition;

/// A record that was read. Its bytes are shared with the fetch that brought it, so copy what is
/// to be kept for long.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerRecord {
    /// Its partition.
    pub partition: TopicPartition,
    /// Its offset.
    pub offset: i64,
    /// Its time, in milliseconds since 1970.
    pub timestamp_ms: i64,
    /// Its key. Null is distinct from empty.
    pub key: Option<Bytes>,
    /// Its value. Null is a tombstone.
    pub value: Option<Bytes>,
    /// Its headers, in order.
    pub headers: Vec<Header>,
}

/// One header of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// Its name, which need not be unique.
    pub name: String,
    /// Its value.
    pub value: Option<Bytes>,
}

/// What [`Consumer::next_event`](crate::Consumer::next_event) gives. No list of partitions is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ConsumerEvent {
    /// The next record.
    Record(ConsumerRecord),
    /// These are the consumer's now, beside any that it had. They have positions and have given
    /// no record yet, so this is the time to seek or pause.
    Assigned(Vec<TopicPartition>),
    /// These stay the consumer's until it next reads, so this is the time to commit.
    Revoked(Vec<TopicPartition>),
    /// These may be another member's already, so it is too late to commit.
    Lost(Vec<TopicPartition>),
}
