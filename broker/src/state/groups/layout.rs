//! Subscriptions and assignments as classic consumers encode them.
//!
//! Each starts with a version, and a later version only adds fields at the end.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use self::Unreadable::Foreign;
use super::limits::MAX_MEMBER_BYTES;
use crate::api::{PartitionId, TopicShare};
use crate::state::catalog::Catalog;

/// The protocol type of the groups that use these layouts.
pub(super) const CONSUMER: &str = "consumer";

/// The broker can stand in for these alone. They need no data in an assignment, though librdkafka
/// copies that of the subscription into it.
const STANDARD_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

/// The least that a topic's name or a partition costs a group in memory.
const ENTRY_BYTES: usize = 48;

pub(super) struct ClassicSubscription {
    pub topics: BTreeSet<Arc<str>>,
    /// What a cooperative member goes on reading while it joins.
    pub owned: BTreeSet<PartitionId>,
}

pub(super) enum Unreadable {
    /// It is not what a consumer with a standard assignor sends.
    Foreign,
    TooLong,
}

/// Reads while other requests wait, so it stops at more topics and partitions than could be kept.
pub(super) struct Parser<'a> {
    catalog: &'a Catalog,
    entries_left: usize,
}

impl<'a> Parser<'a> {
    /// All that it reads must fit in `room` bytes of a group's memory.
    pub fn new(catalog: &'a Catalog, room: usize) -> Self {
        Self { catalog, entries_left: room / ENTRY_BYTES }
    }

    pub fn subscription(
        &mut self,
        assignor: &str,
        bytes: &[u8],
    ) -> Result<ClassicSubscription, Unreadable> {
        let mut rest = Some(bytes).filter(|_| is_standard(assignor)).ok_or(Foreign)?;
        let version = rest.try_get_i16().map_err(|_| Foreign)?;
        let topics = (0..self.entries(&mut rest)?).map(|_| name(&mut rest).map(Arc::from));
        let topics = topics.collect::<Option<_>>().ok_or(Foreign)?;
        rest = count(&mut rest).and_then(|user_data| rest.get(user_data..)).ok_or(Foreign)?;
        let owned = if version >= 1 { self.partitions(&mut rest)? } else { BTreeSet::new() };
        Ok(ClassicSubscription { topics, owned })
    }

    pub fn assignment(
        &mut self,
        assignor: &str,
        bytes: &[u8],
    ) -> Result<BTreeSet<PartitionId>, Unreadable> {
        if bytes.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut rest = bytes.get(2..).ok_or(Foreign)?;
        let assigned = self.partitions(&mut rest)?;
        // A group that has just become classic has no assignor, and the broker's own assignments.
        (is_standard(assignor) || count(&mut rest) == Some(0)).then_some(assigned).ok_or(Foreign)
    }

    /// Leaves out those that do not exist.
    fn partitions(&mut self, rest: &mut &[u8]) -> Result<BTreeSet<PartitionId>, Unreadable> {
        let mut found = BTreeSet::new();
        for _ in 0..self.entries(rest)? {
            let topic = name(rest).ok_or(Foreign)?;
            for _ in 0..self.entries(rest)? {
                let number = rest.try_get_i32().map_err(|_| Foreign)?;
                found.extend(self.catalog.partition_id(topic, number));
            }
        }
        Ok(found)
    }

    fn entries(&mut self, rest: &mut &[u8]) -> Result<usize, Unreadable> {
        let entries = count(rest).filter(|it| *it <= rest.len()).ok_or(Foreign)?;
        self.entries_left = self.entries_left.checked_sub(entries).ok_or(Unreadable::TooLong)?;
        Ok(entries)
    }
}

fn is_standard(assignor: &str) -> bool {
    STANDARD_ASSIGNORS.contains(&assignor)
}

/// The topics of a subscription, as far as a joining member's would be read.
pub(crate) fn subscribed_topics(bytes: &[u8]) -> impl Iterator<Item = &str> {
    let mut rest = bytes.get(2..).unwrap_or_default();
    let topics = count(&mut rest).unwrap_or(0).min(MAX_MEMBER_BYTES / ENTRY_BYTES);
    (0..topics).map_while(move |_| name(&mut rest))
}

pub(super) fn write_assignment(shares: &[TopicShare]) -> Vec<u8> {
    let mut out = vec![0, 0];
    out.put_i32(shares.len() as i32);
    for share in shares {
        out.put_i16(share.name.len() as i16);
        out.put_slice(share.name.as_bytes());
        out.put_i32(share.partitions.len() as i32);
        share.partitions.iter().for_each(|number| out.put_i32(*number));
    }
    out.put_i32(-1);
    out
}

/// A null counts as empty.
fn count(rest: &mut &[u8]) -> Option<usize> {
    rest.try_get_i32().ok().map(|count| count.max(0) as usize)
}

fn name<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let length = rest.try_get_u16().ok()?;
    str::from_utf8(rest.split_off(..usize::from(length))?).ok()
}
