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
    pub timestamp: i64,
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
