//! Groups that keep retention, compaction and expiry away from what they still need.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_storage::log::LogId;

use super::State;
use super::catalog::{Hold, check_not_internal};
use super::groups::check_group;
use super::logs::Logs;
use crate::api::{BrokerError, ErrorCode, HeldPartition, HoldRequest, TopicPartition};

const MAX_HOLDS: usize = 10_000;
const MAX_TOPICS: usize = 10_000;
const MAX_IDS: usize = 16;
const MAX_NAME_BYTES: usize = 1024;

/// A group's hold on one log.
pub(crate) struct Holder {
    pub group: Arc<str>,
    pub offset: i64,
    pub only_tombstones: bool,
}

impl State {
    pub(super) fn hold(&mut self, request: HoldRequest) -> Result<Vec<HeldPartition>, BrokerError> {
        self.check_hold(&request)?;
        let HoldRequest { group, topics, only_tombstones, transactional_ids } = request;
        let logs = &mut self.logs;
        if topics.is_empty() && transactional_ids.is_empty() {
            logs.set_hold(&group, None);
            return Ok(Vec::new());
        }
        let mut hold = Hold {
            topics: topics.into_iter().collect(),
            starts: BTreeMap::new(),
            only_tombstones,
            transactional_ids: transactional_ids.into_iter().collect(),
        };
        let mut held = Vec::new();
        for name in &hold.topics {
            let earlier = logs.catalog.holds.get(&group).filter(|it| it.topics.contains(name));
            let ids = logs.catalog.topics.get(name).into_iter().flat_map(|topic| &topic.logs);
            for (number, &log) in (0..).zip(ids) {
                let start_offset = logs.partitions[&log].start_offset;
                let first = earlier.map_or(start_offset, |earlier| earlier.start(log));
                hold.starts.extend((first > 0).then_some((log, first)));
                held.push(HeldPartition {
                    partition: TopicPartition::new(name.clone(), number),
                    offset: logs.offsets.committed(&group, log).unwrap_or(first),
                    start_offset,
                    tombstones_from: logs
                        .catalog
                        .compacted
                        .get(&log)
                        .map_or(0, |it| it.tombstones_from),
                });
            }
        }
        logs.set_hold(&group, Some(hold));
        Ok(held)
    }

    fn check_hold(&self, request: &HoldRequest) -> Result<(), BrokerError> {
        let HoldRequest { group, topics, transactional_ids, .. } = request;
        check_group(group)?;
        topics.iter().try_for_each(|name| check_not_internal(name))?;
        let (holds, mut names) = (&self.logs.catalog.holds, topics.iter().chain(transactional_ids));
        let message = if topics.len() > MAX_TOPICS || transactional_ids.len() > MAX_IDS {
            format!("a group can hold {MAX_TOPICS} topics and {MAX_IDS} transactional ids at most")
        } else if names.any(|name| name.len() > MAX_NAME_BYTES) {
            format!("a group can hold no name of more than {MAX_NAME_BYTES} bytes")
        } else if holds.len() >= MAX_HOLDS && !holds.contains_key(group) {
            format!("{MAX_HOLDS} groups hold topics already; delete those of jobs that are gone")
        } else {
            return Ok(());
        };
        Err(BrokerError::new(ErrorCode::InvalidRequest, message))
    }
}

impl Logs {
    /// The holds on a log of this topic, the earliest first.
    pub fn holders(&self, topic: &str, log: LogId) -> Vec<Holder> {
        let holds = self.catalog.holds.iter().filter(|(_, hold)| hold.topics.contains(topic));
        let holders = holds.map(|(group, hold)| Holder {
            group: group.clone(),
            offset: self.offsets.committed(group, log).unwrap_or(hold.start(log)),
            only_tombstones: hold.only_tombstones,
        });
        let mut holders: Vec<_> = holders.collect();
        holders.sort_by_key(|holder| holder.offset);
        holders
    }
}
