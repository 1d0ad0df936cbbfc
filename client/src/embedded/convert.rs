//! Between the broker's types and the client's.

use semel_broker::api::{self, BrokerError, ErrorCode};

use crate::error::{Error, ErrorKind};
use crate::offsets::Offsets;
use crate::topic::{TopicInfo, TopicPartition};

pub(crate) fn partition(partition: &TopicPartition) -> api::TopicPartition {
    api::TopicPartition::new(partition.topic.clone(), count(partition.partition()))
}

pub(crate) fn own_partition(partition: api::TopicPartition) -> TopicPartition {
    TopicPartition::new(partition.topic, partition.partition.unsigned_abs())
}

/// A number too large for the protocol is too large for the broker as well, which will say so.
pub(super) fn count(number: u32) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

pub(super) fn group_offsets(
    group: &str,
    member: Option<api::GroupMember>,
    offsets: Offsets,
) -> api::GroupOffsets {
    let offsets = offsets.into_entries().map(|(at, (offset, metadata))| {
        (partition(&at), api::CommittedOffset { offset, metadata })
    });
    api::GroupOffsets { group: group.into(), member, offsets: offsets.collect() }
}

pub(super) fn offsets(response: api::OffsetFetchResponse) -> Result<Offsets, BrokerError> {
    let mut offsets = Offsets::new();
    for (at, committed) in response.offsets {
        if let Some(api::CommittedOffset { offset, metadata }) = committed? {
            offsets.insert_with_metadata(own_partition(at), offset, metadata);
        }
    }
    Ok(offsets)
}

pub(super) fn topic_info(topic: api::TopicMetadata) -> TopicInfo {
    TopicInfo {
        name: topic.name.to_string(),
        partitions: topic.partitions.unsigned_abs(),
        replication_factor: 1,
        incarnation: topic.incarnation.0,
        history: Some(topic.history),
        max_batch_bytes: topic.config.max_batch_bytes,
        compacted: topic.config.cleanup_policy.compacts(),
    }
}

/// Whether a request that failed like this may have taken effect all the same.
pub(super) fn leaves_doubt(error: &BrokerError) -> bool {
    use ErrorCode::*;
    matches!(
        error.code,
        RequestTimedOut | NetworkException | StorageError | DiskFilled | UnknownServerError
    )
}

pub(super) fn mismatched_reply() -> BrokerError {
    BrokerError::new(ErrorCode::UnknownServerError, "the broker's reply does not fit the request")
}

/// Not a `From` impl, which would put the broker's type in the public API.
pub(crate) fn error(error: BrokerError) -> Error {
    use ErrorCode::*;
    let kind = match error.code {
        OffsetOutOfRange => ErrorKind::OffsetOutOfRange,
        CorruptMessage => ErrorKind::Corrupt,
        UnknownTopicOrPartition => ErrorKind::UnknownTopic,
        TopicAlreadyExists => ErrorKind::TopicExists,
        RequestTimedOut => ErrorKind::TimedOut,
        NetworkException | UnstableOffsetCommit | ThrottlingQuotaExceeded => ErrorKind::Unavailable,
        BrokerNotAvailable => ErrorKind::Closed,
        MessageTooLarge | RecordListTooLarge | OffsetMetadataTooLarge | GroupMaxSizeReached => {
            ErrorKind::TooLarge
        }
        InvalidTopic
        | InvalidGroupId
        | InvalidPartitions
        | InvalidConfig
        | InvalidRequest
        | InvalidSessionTimeout
        | InconsistentGroupProtocol
        | InvalidTransactionTimeout => ErrorKind::Config,
        InvalidRecord | InvalidTimestamp => ErrorKind::InvalidRecord,
        OutOfOrderSequenceNumber => ErrorKind::OutOfSequence,
        InvalidTxnState => ErrorKind::Aborted,
        IllegalGeneration | UnknownMemberId | FencedInstanceId | RebalanceInProgress => {
            ErrorKind::Rebalanced
        }
        GroupIdNotFound => ErrorKind::UnknownGroup,
        NonEmptyGroup | GroupSubscribedToTopic => ErrorKind::GroupInUse,
        TransactionalIdNotFound => ErrorKind::UnknownTransaction,
        PolicyViolation => ErrorKind::Protected,
        InvalidProducerEpoch | InvalidProducerIdMapping | ProducerFenced => ErrorKind::Fenced,
        StorageError => ErrorKind::Storage,
        DiskFull | DiskFilled => ErrorKind::DiskFull,
        _ => ErrorKind::Other,
    };
    Error::new(kind, error.message).with_id_unknown(error.code == InvalidProducerIdMapping)
}
