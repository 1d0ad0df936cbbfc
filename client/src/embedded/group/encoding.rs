//! Subscriptions and assignments in the format that all of Kafka's consumers share.
//!
//! Each starts with a version, and a later version only adds fields at the end.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::topic::TopicPartition;

/// The first with both the owned partitions and their generation.
const VERSION: i16 = 2;
const NULL: i32 = -1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Subscription {
    pub topics: BTreeSet<Arc<str>>,
    /// What the member still reads while it joins.
    pub owned: BTreeSet<TopicPartition>,
    /// The generation in which it last had those, or -1.
    pub generation: i32,
}

impl Subscription {
    pub fn encode(&self) -> Bytes {
        let mut out = VERSION.to_be_bytes().to_vec();
        out.put_i32(self.topics.len() as i32);
        self.topics.iter().for_each(|topic| put_name(&mut out, topic));
        out.put_i32(NULL);
        put_partitions(&mut out, &self.owned);
        out.put_i32(self.generation);
        out.into()
    }

    pub fn decode(mut rest: &[u8]) -> Option<Self> {
        let version = rest.try_get_i16().ok()?;
        let topics = (0..count(&mut rest)?).map(|_| name(&mut rest)).collect::<Option<_>>()?;
        rest = rest.get(4..)?.get(count(&mut rest)?..)?;
        let owned = if version >= 1 { partitions(&mut rest)? } else { BTreeSet::new() };
        let generation = if version >= 2 { rest.try_get_i32().ok()? } else { -1 };
        Some(Self { topics, owned, generation })
    }
}

pub(super) fn encode_assignment(partitions: &BTreeSet<TopicPartition>) -> Bytes {
    let mut out = VERSION.to_be_bytes().to_vec();
    put_partitions(&mut out, partitions);
    out.put_i32(NULL);
    out.into()
}

/// No bytes at all mean that the leader left the member out.
pub(in crate::embedded) fn decode_assignment(bytes: &[u8]) -> Option<BTreeSet<TopicPartition>> {
    if bytes.is_empty() { Some(BTreeSet::new()) } else { partitions(&mut bytes.get(2..)?) }
}

fn put_name(out: &mut Vec<u8>, name: &str) {
    out.put_i16(name.len() as i16);
    out.put_slice(name.as_bytes());
}

fn put_partitions(out: &mut Vec<u8>, partitions: &BTreeSet<TopicPartition>) {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|one, next| one.topic == next.topic);
    out.put_i32(topics.clone().count() as i32);
    for each in topics {
        put_name(out, each[0].topic());
        out.put_i32(each.len() as i32);
        each.iter().for_each(|partition| out.put_u32(partition.partition()));
    }
}

/// A null counts as empty. Nothing is reserved on the strength of it.
fn count(rest: &mut &[u8]) -> Option<usize> {
    Some(usize::try_from(rest.try_get_i32().ok()?).unwrap_or(0))
}

fn name(rest: &mut &[u8]) -> Option<Arc<str>> {
    let length = usize::try_from(rest.try_get_i16().ok()?).ok()?;
    str::from_utf8(rest.split_off(..length)?).ok().map(Arc::from)
}

fn partitions(rest: &mut &[u8]) -> Option<BTreeSet<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for _ in 0..count(rest)? {
        let topic = name(rest)?;
        for _ in 0..count(rest)? {
            let number = u32::try_from(rest.try_get_i32().ok()?).ok()?;
            partitions.insert(TopicPartition::new(topic.clone(), number));
        }
    }
    Some(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPICS: &[u8] = b"\0\0\0\x01\0\x02in";
    const PARTITIONS: &[u8] = b"\0\0\0\x01\0\x02in\0\0\0\x02\0\0\0\0\0\0\0\x03";
    const NO_DATA: &[u8] = b"\xff\xff\xff\xff";
    const GENERATION: &[u8] = b"\0\0\0\x07";

    fn subscription() -> Subscription {
        let owned = [0, 3].map(|number| TopicPartition::new("in", number)).into();
        Subscription { topics: ["in".into()].into(), owned, generation: 7 }
    }

    #[test]
    fn the_layout_is_that_of_kafka() {
        let expected = [b"\0\x02", TOPICS, NO_DATA, PARTITIONS, GENERATION].concat();
        assert_eq!(subscription().encode(), expected);
        let assignment = [b"\0\x02", PARTITIONS, NO_DATA].concat();
        assert_eq!(encode_assignment(&subscription().owned), assignment);
        assert_eq!(decode_assignment(&assignment), Some(subscription().owned));
    }

    #[test]
    fn older_and_newer_versions_are_read() {
        let newer = [b"\0\x09", TOPICS, b"\0\0\0\x02hi", PARTITIONS, GENERATION, b"more"].concat();
        assert_eq!(Subscription::decode(&newer), Some(subscription()));
        let undated = Subscription { generation: -1, ..subscription() };
        let older = [b"\0\x01", TOPICS, NO_DATA, PARTITIONS].concat();
        assert_eq!(Subscription::decode(&older), Some(undated.clone()));
        let oldest = Subscription::decode(&[b"\0\0", TOPICS, NO_DATA].concat());
        assert_eq!(oldest, Some(Subscription { owned: BTreeSet::new(), ..undated }));
    }

    #[test]
    fn short_bytes_and_false_counts_are_refused() {
        let whole = subscription().encode();
        for length in 0..whole.len() {
            assert_eq!(Subscription::decode(&whole[..length]), None, "{length} bytes");
        }
        assert_eq!(Subscription::decode(b"\0\0\x7f\xff\xff\xff"), None);
        assert_eq!(decode_assignment(b"\0\0\0\0\0\x01\0\x01t\x7f\xff\xff\xff"), None);
    }
}
