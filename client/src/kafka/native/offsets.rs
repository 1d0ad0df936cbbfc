//! Requests about offsets. Each `send` rests on invariant 1, and each `read` on invariant 3.

use std::ptr;
use std::time::Duration;

use rdkafka::bindings::*;

use super::call::Options;
use super::topics::only;
use super::values::{
    Owned, array, c_string, check, check_borrowed, check_owned, entries, entry, list_at,
    list_to_commit,
};
use super::{Answer, Entry, Handle, Native};
use crate::backend::Place;
use crate::offsets::Offsets;
use crate::reading::Isolation;
use crate::topic::TopicPartition;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

type Entries = Native<Answer<Vec<Entry>>>;

impl Handle {
    /// One request to each leader. No partition may be named twice.
    pub fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        (place, isolation): (Place, Isolation),
        timeout: Duration,
    ) -> Entries {
        use rd_kafka_IsolationLevel_t::*;
        let place = match place {
            Place::Start => EARLIEST,
            Place::End => LATEST,
            Place::Time(timestamp) => timestamp.max(0),
        };
        let level = match isolation {
            Isolation::ReadUncommitted => RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED,
            Isolation::ReadCommitted => RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
        };
        let list = list_at(partitions, place)?;
        let send = |options: Options| unsafe {
            check_owned(rd_kafka_AdminOptions_set_isolation_level(options, level))?;
            rd_kafka_ListOffsets(self.ptr(), list.ptr(), options, self.queue());
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            let infos = array(|n| rd_kafka_ListOffsets_result_infos(event, n)).iter();
            let elements = infos.map(|&info| rd_kafka_ListOffsetsResultInfo_topic_partition(info));
            Ok(elements.map(|element| entry(&*element)).collect())
        })
    }

    pub fn delete_records(
        &self,
        partition: &TopicPartition,
        before: Option<i64>,
        timeout: Duration,
    ) -> Entries {
        let list = list_at([partition], before.unwrap_or(LATEST))?;
        let send = |options: Options| unsafe {
            let deletion = rd_kafka_DeleteRecords_new(list.ptr());
            let deletion = Owned::new(deletion, rd_kafka_DeleteRecords_destroy)?;
            rd_kafka_DeleteRecords(self.ptr(), &mut deletion.ptr(), 1, options, self.queue());
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            Ok(entries(rd_kafka_DeleteRecords_result_offsets(event)))
        })
    }

    /// The stable offsets of some partitions, or without any the latest of all.
    ///
    /// This client must have a group: librdkafka uses it unchecked when the coordinator has moved.
    pub fn group_offsets(
        &self,
        group: &str,
        stable: Option<&[TopicPartition]>,
        timeout: Duration,
    ) -> Entries {
        let (group, list) = (c_string(group)?, stable.map(|it| list_at(it, 0)).transpose()?);
        let send = |options: Options| unsafe {
            let partitions = list.as_ref().map_or(ptr::null_mut(), |list| list.ptr());
            let query = rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), partitions);
            let query = Owned::new(query, rd_kafka_ListConsumerGroupOffsets_destroy)?;
            let stable = stable.is_some().into();
            check_owned(rd_kafka_AdminOptions_set_require_stable_offsets(options, stable))?;
            rd_kafka_ListConsumerGroupOffsets(
                self.ptr(),
                &mut query.ptr(),
                1,
                options,
                self.queue(),
            );
            Ok(())
        };
        self.ask_coordinator(timeout, send, |event| unsafe {
            of_group(array(|n| rd_kafka_ListConsumerGroupOffsets_result_groups(event, n)))
        })
    }

    /// Commits as one who is no member.
    pub fn set_group_offsets(&self, group: &str, offsets: &Offsets, timeout: Duration) -> Entries {
        let (group, list) = (c_string(group)?, list_to_commit(offsets)?);
        let send = |options: Options| unsafe {
            let change = rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            let change = Owned::new(change, rd_kafka_AlterConsumerGroupOffsets_destroy)?;
            let alter = rd_kafka_AlterConsumerGroupOffsets;
            alter(self.ptr(), &mut change.ptr(), 1, options, self.queue());
            Ok(())
        };
        self.ask_coordinator(timeout, send, |event| unsafe {
            of_group(array(|n| rd_kafka_AlterConsumerGroupOffsets_result_groups(event, n)))
        })
    }

    pub fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
        timeout: Duration,
    ) -> Entries {
        let (group, list) = (c_string(group)?, list_at(partitions, 0)?);
        let send = |options: Options| unsafe {
            let deletion = rd_kafka_DeleteConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            let deletion = Owned::new(deletion, rd_kafka_DeleteConsumerGroupOffsets_destroy)?;
            let delete = rd_kafka_DeleteConsumerGroupOffsets;
            delete(self.ptr(), &mut deletion.ptr(), 1, options, self.queue());
            Ok(())
        };
        self.ask_coordinator(timeout, send, |event| unsafe {
            of_group(array(|n| rd_kafka_DeleteConsumerGroupOffsets_result_groups(event, n)))
        })
    }

    /// Commits as the member that this client is.
    pub fn commit_offsets(&self, offsets: &Offsets, timeout: Duration) -> Entries {
        let list = list_to_commit(offsets)?;
        let send = |tag| {
            check(unsafe { rd_kafka_commit_queue(self.ptr(), list.ptr(), self.queue(), None, tag) })
        };
        self.request(timeout, send, |event| unsafe {
            Ok(entries(rd_kafka_event_topic_partition_list(event)))
        })
    }
}

/// # Safety
/// The results are alive.
pub(super) unsafe fn of_group(results: &[*const rd_kafka_group_result_t]) -> Native<Vec<Entry>> {
    let group = only(results)?;
    unsafe {
        check_borrowed(rd_kafka_group_result_error(group))?;
        Ok(entries(rd_kafka_group_result_partitions(group)))
    }
}
