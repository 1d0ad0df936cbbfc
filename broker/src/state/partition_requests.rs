//! An operator's requests about one partition.

use super::State;
use crate::api::{
    BrokerError, CleanupPolicy, DeleteRecordsRequest, ErrorCode, ProducerDescription,
    TopicPartition,
};

impl State {
    pub(super) fn delete_records(
        &mut self,
        request: DeleteRecordsRequest,
    ) -> Result<i64, BrokerError> {
        let DeleteRecordsRequest { partition, before } = request;
        let (log, topic) = self.logs.catalog.writable_log(&partition)?;
        let marks = self.logs.partitions[&log].watermarks();
        let before = before.unwrap_or(marks.stable);
        let refuse = |code, reason: String| {
            let message = format!("cannot delete {partition} up to offset {before}: {reason}");
            Err(BrokerError::new(code, message))
        };
        if topic.config.cleanup_policy == CleanupPolicy::Compact {
            let reason = "it is compacted; add \"delete\" to its cleanup.policy first";
            return refuse(ErrorCode::PolicyViolation, reason.into());
        }
        if !(0..=marks.high).contains(&before) {
            return refuse(ErrorCode::OffsetOutOfRange, format!("use 0 to {}", marks.high));
        }
        if before > marks.stable {
            let reason = format!("a transaction is open from {}; wait for it", marks.stable);
            return refuse(ErrorCode::PolicyViolation, reason);
        }
        if before > marks.start {
            self.logs.trim(log, before);
        }
        Ok(before.max(marks.start))
    }

    pub(super) fn describe_producers(
        &self,
        partition: &TopicPartition,
    ) -> Result<Vec<ProducerDescription>, BrokerError> {
        let (log, _) = self.logs.catalog.log(partition)?;
        Ok(self.logs.partitions[&log].describe_producers(|id| self.coordinator.epoch(id)))
    }
}
