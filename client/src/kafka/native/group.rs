//! Requests about groups, and the calls of a member. Each rests on invariants 1 and 3.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::*;

use super::call::Options;
use super::offsets::of_group;
use super::topics::only;
use super::values::{Owned, array, c_string, check, check_borrowed, check_owned, entries, string};
use super::{Answer, Handle, Native};
use crate::info::{GroupInfo, GroupListing, GroupState, MemberInfo};
use crate::kafka::fault::{Code, Fault};

/// A member's standing in one generation of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::kafka) struct Generation {
    pub number: i32,
    pub member_id: String,
    pub instance_id: Option<String>,
}

impl Handle {
    pub fn list_groups(&self, timeout: Duration) -> Native<Answer<Vec<GroupListing>>> {
        let send = |options: Options| {
            unsafe { rd_kafka_ListConsumerGroups(self.ptr(), options, self.queue()) };
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            for &error in array(|n| rd_kafka_ListConsumerGroups_result_errors(event, n)) {
                check_borrowed(error)?;
            }
            let groups = array(|n| rd_kafka_ListConsumerGroups_result_valid(event, n)).iter();
            let groups = groups.filter_map(|&group| {
                let name = string(rd_kafka_ConsumerGroupListing_group_id(group));
                Some(GroupListing {
                    name,
                    state: state(rd_kafka_ConsumerGroupListing_state(group))?,
                })
            });
            Ok(groups.collect())
        })
    }

    pub fn describe_group(&self, group: &str, timeout: Duration) -> Native<Answer<GroupInfo>> {
        let (id, name) = (c_string(group)?, group.to_owned());
        let send = |options: Options| {
            let (client, queue) = (self.ptr(), self.queue());
            unsafe { rd_kafka_DescribeConsumerGroups(client, &mut id.as_ptr(), 1, options, queue) };
            Ok(())
        };
        self.ask_coordinator(timeout, send, |event| unsafe {
            let group = only(array(|n| rd_kafka_DescribeConsumerGroups_result_groups(event, n)))?;
            check_borrowed(rd_kafka_ConsumerGroupDescription_error(group))?;
            let state = state(rd_kafka_ConsumerGroupDescription_state(group))
                .ok_or_else(|| Fault::new(Code::GroupIdNotFound, "there is no such group"))?;
            let assignor = string(rd_kafka_ConsumerGroupDescription_partition_assignor(group));
            let mut members: Vec<_> = (0..rd_kafka_ConsumerGroupDescription_member_count(group))
                .map(|index| member(rd_kafka_ConsumerGroupDescription_member(group, index)))
                .collect();
            members.sort_by(|one, other| one.id.cmp(&other.id));
            let assignor = Some(assignor).filter(|name| !name.is_empty());
            Ok(GroupInfo { name, state, assignor, members })
        })
    }

    pub fn delete_group(&self, group: &str, timeout: Duration) -> Native<Answer<()>> {
        let group = c_string(group)?;
        let send = |options: Options| unsafe {
            let group = rd_kafka_DeleteGroup_new(group.as_ptr());
            let group = Owned::new(group, rd_kafka_DeleteGroup_destroy)?;
            rd_kafka_DeleteGroups(self.ptr(), &mut group.ptr(), 1, options, self.queue());
            Ok(())
        };
        self.ask_coordinator(timeout, send, |event| unsafe {
            of_group(array(|n| rd_kafka_DeleteGroups_result_groups(event, n))).map(drop)
        })
    }
}

/// These wait for librdkafka's main thread, though not for the network.
impl Handle {
    pub fn subscribe(&self, topics: &BTreeSet<Arc<str>>) -> Native<()> {
        let mut list = TopicPartitionList::new();
        for topic in topics {
            c_string(topic)?;
            // librdkafka would take it for a pattern.
            if topic.starts_with('^') {
                return Err(Fault::new(
                    Code::InvalidTopic,
                    format!("{topic:?} is no topic's name"),
                ));
            }
            list.add_topic_unassigned(topic);
        }
        check(unsafe { rd_kafka_subscribe(self.ptr(), list.ptr()) })
    }

    pub fn unsubscribe(&self) -> Native<()> {
        check(unsafe { rd_kafka_unsubscribe(self.ptr()) })
    }

    /// `None` while the client has no member id or no generation.
    pub fn generation(&self) -> Option<Generation> {
        unsafe {
            let metadata = rd_kafka_consumer_group_metadata(self.ptr());
            let metadata = Owned::new(metadata, rd_kafka_consumer_group_metadata_destroy).ok()?;
            let number = rd_kafka_consumer_group_metadata_generation_id(metadata.ptr());
            let member_id = string(rd_kafka_consumer_group_metadata_member_id(metadata.ptr()));
            let instance = rd_kafka_consumer_group_metadata_group_instance_id(metadata.ptr());
            let instance_id = Some(string(instance)).filter(|id| !id.is_empty());
            (number >= 0 && !member_id.is_empty()).then_some(Generation {
                number,
                member_id,
                instance_id,
            })
        }
    }

    pub fn is_assignment_lost(&self) -> bool {
        unsafe { rd_kafka_assignment_lost(self.ptr()) != 0 }
    }

    /// Lets the group go on after an assignment. librdkafka keeps what the group gave apart from
    /// what it fetches, so it is given nothing to fetch.
    pub fn accept_assignment(&self) -> Native<()> {
        let nothing = TopicPartitionList::new();
        unsafe {
            match self.is_cooperative() {
                true => check_owned(rd_kafka_incremental_assign(self.ptr(), nothing.ptr())),
                false => check(rd_kafka_assign(self.ptr(), nothing.ptr())),
            }
        }
    }

    /// Lets the group go on after a revocation or a loss.
    pub fn accept_revocation(&self) -> Native<()> {
        let nothing = TopicPartitionList::new();
        unsafe {
            match self.is_cooperative() {
                true => check_owned(rd_kafka_incremental_unassign(self.ptr(), nothing.ptr())),
                false => check(rd_kafka_assign(self.ptr(), ptr::null())),
            }
        }
    }

    /// Starts to leave the group, unless this is a static member.
    pub fn start_closing(&self) -> Native<()> {
        unsafe { check_owned(rd_kafka_consumer_close_queue(self.ptr(), self.queue())) }
    }

    pub fn is_closed(&self) -> bool {
        unsafe { rd_kafka_consumer_closed(self.ptr()) != 0 }
    }

    fn is_cooperative(&self) -> bool {
        unsafe {
            let protocol = rd_kafka_rebalance_protocol(self.ptr());
            !protocol.is_null() && CStr::from_ptr(protocol) == c"COOPERATIVE"
        }
    }
}

/// `None` for a group that does not exist.
fn state(state: rd_kafka_consumer_group_state_t) -> Option<GroupState> {
    use rd_kafka_consumer_group_state_t::*;
    match state {
        RD_KAFKA_CONSUMER_GROUP_STATE_DEAD => None,
        RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY => Some(GroupState::Empty),
        RD_KAFKA_CONSUMER_GROUP_STATE_STABLE => Some(GroupState::Stable),
        RD_KAFKA_CONSUMER_GROUP_STATE_PREPARING_REBALANCE => Some(GroupState::PreparingRebalance),
        // librdkafka has no name for the states in which the newer protocol rebalances.
        _ => Some(GroupState::CompletingRebalance),
    }
}

/// # Safety
/// `member` is alive.
unsafe fn member(member: *const rd_kafka_MemberDescription_t) -> MemberInfo {
    unsafe {
        let assignment = rd_kafka_MemberDescription_assignment(member);
        let assigned = entries(rd_kafka_MemberAssignment_partitions(assignment));
        let mut partitions: Vec<_> = assigned.into_iter().map(|entry| entry.partition).collect();
        partitions.sort();
        let instance_id = string(rd_kafka_MemberDescription_group_instance_id(member));
        MemberInfo {
            id: string(rd_kafka_MemberDescription_consumer_id(member)),
            instance_id: Some(instance_id).filter(|id| !id.is_empty()),
            client_id: string(rd_kafka_MemberDescription_client_id(member)),
            host: string(rd_kafka_MemberDescription_host(member)),
            partitions,
        }
    }
}
