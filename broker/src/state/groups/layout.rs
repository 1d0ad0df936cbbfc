//! Subscriptions and assignments as classic consumers encode them.
//!
//! Each starts with a version, and a later version only adds fields at the end.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::api::{PartitionId, TopicShare};
use crate::state::catalog::Catalog;

/// The protocol type of the groups that use these layouts.
pub(super) const CONSUMER: &str = "consumer";

/// These need no data in an assignment, though librdkafka copies that of the subscription into it.
const STANDARD_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

pub(super) struct ClassicSubscription {
    pub topics: BTreeSet<Arc<str>>,
    /// What a cooperative member goes on reading while it joins.
    pub owned: BTreeSet<PartitionId>,
}

pub(super) fn read_subscription(mut rest: &[u8], catalog: &Catalog) -> Option<ClassicSubscription> {
    let version = rest.try_get_i16().ok()?;
    let topics = (0..count(&mut rest)?).map(|_| name(&mut rest).map(Arc::from));
    let topics = topics.collect::<Option<_>>()?;
    let user_data_bytes = count(&mut rest)?;
    rest = rest.get(user_data_bytes..)?;
    let owned = if version >= 1 { partitions(&mut rest, catalog)? } else { BTreeSet::new() };
    Some(ClassicSubscription { topics, owned })
}

/// `None` also if it has data of its assignor's own, which the broker could not keep up to date.
pub(super) fn read_assignment(
    bytes: &[u8],
    assignor: &str,
    catalog: &Catalog,
) -> Option<BTreeSet<PartitionId>> {
    if bytes.is_empty() {
        return Some(BTreeSet::new());
    }
    let mut rest = bytes.get(2..)?;
    let assigned = partitions(&mut rest, catalog)?;
    (count(&mut rest)? == 0 || STANDARD_ASSIGNORS.contains(&assignor)).then_some(assigned)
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

/// Leaves out those that do not exist.
fn partitions(rest: &mut &[u8], catalog: &Catalog) -> Option<BTreeSet<PartitionId>> {
    let mut found = BTreeSet::new();
    for _ in 0..count(rest)? {
        let topic = name(rest)?;
        for _ in 0..count(rest)? {
            found.extend(catalog.partition_id(topic, rest.try_get_i32().ok()?));
        }
    }
    Some(found)
}
