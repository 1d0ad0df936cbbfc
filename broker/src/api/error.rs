//! Refusals, under Kafka's numbers.

/// Why a request was refused. The numbers are Kafka's, but for those of a full disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i16)]
#[non_exhaustive]
pub enum ErrorCode {
    /// The disk filled up while the request was being written. It may take effect later.
    DiskFilled = -3,
    /// The disk is full, or the directory is at its cap. Nothing was written.
    DiskFull = -2,
    /// A fault with no better code.
    UnknownServerError = -1,
    /// The offset is before the start of the log or past its end.
    OffsetOutOfRange = 1,
    /// A batch is malformed or fails its checksum.
    CorruptMessage = 2,
    /// No such topic, or no such partition of it.
    UnknownTopicOrPartition = 3,
    /// No reply came in time; the request may or may not have taken effect.
    RequestTimedOut = 7,
    /// The broker is closed.
    BrokerNotAvailable = 8,
    /// A batch is larger than its topic allows.
    MessageTooLarge = 10,
    /// The request or its reply was lost; the request may or may not have taken effect.
    NetworkException = 13,
    /// An offset's metadata is too long.
    OffsetMetadataTooLarge = 12,
    /// The topic's name is not allowed, or the topic is internal.
    InvalidTopic = 17,
    /// The request as a whole is too large.
    RecordListTooLarge = 18,
    /// The group has moved on to another generation.
    IllegalGeneration = 22,
    /// The member shares no assignor, or no protocol type, with its group.
    InconsistentGroupProtocol = 23,
    /// The group id is empty or too long.
    InvalidGroupId = 24,
    /// The group has no such member.
    UnknownMemberId = 25,
    /// The session timeout is out of range.
    InvalidSessionTimeout = 26,
    /// The group is between generations, and the member must join it again.
    RebalanceInProgress = 27,
    /// The ACLs do not let this user do that to the topic.
    TopicAuthorizationFailed = 29,
    /// The same for a group.
    GroupAuthorizationFailed = 30,
    /// The same for the broker as a whole.
    ClusterAuthorizationFailed = 31,
    /// A record's timestamp is further from the broker's clock than its topic allows.
    InvalidTimestamp = 32,
    /// A topic of this name exists.
    TopicAlreadyExists = 36,
    /// The partition count is out of range.
    InvalidPartitions = 37,
    /// There is one broker, so a partition has one replica.
    InvalidReplicationFactor = 38,
    /// The replicas asked for are not this broker, once for each partition.
    InvalidReplicaAssignment = 39,
    /// A topic setting is out of range.
    InvalidConfig = 40,
    /// The request makes no sense.
    InvalidRequest = 42,
    /// The records are protected from deletion.
    PolicyViolation = 44,
    /// The sequence number is not the next one, nor a recent repeat.
    OutOfOrderSequenceNumber = 45,
    /// A write carries an epoch that is no longer the producer's.
    InvalidProducerEpoch = 47,
    /// The request does not fit the state of the transaction.
    InvalidTxnState = 48,
    /// The producer id does not belong to the transactional id.
    InvalidProducerIdMapping = 49,
    /// The transaction timeout is zero or above the broker's limit.
    InvalidTransactionTimeout = 50,
    /// The ACLs do not let this user do that with the transactional id.
    TransactionalIdAuthorizationFailed = 53,
    /// The disk failed or holds damaged data. A write may or may not have taken effect.
    StorageError = 56,
    /// The producer id was never given out.
    UnknownProducerId = 59,
    /// The group has members.
    NonEmptyGroup = 68,
    /// There is no such group.
    GroupIdNotFound = 69,
    /// The group, or all groups together, can hold no more.
    GroupMaxSizeReached = 81,
    /// Another instance has taken over this static member.
    FencedInstanceId = 82,
    /// A member of the group reads the topic.
    GroupSubscribedToTopic = 86,
    /// A well-formed batch that a client may not write.
    InvalidRecord = 87,
    /// An open transaction holds offsets for this partition; ask again.
    UnstableOffsetCommit = 88,
    /// Too much is waiting for the disk. Nothing was written; try again.
    ThrottlingQuotaExceeded = 89,
    /// A newer producer owns the transactional id, or the transaction timed out.
    ProducerFenced = 90,
    /// No topic has this id.
    UnknownTopicId = 100,
    /// There is no such transactional id.
    TransactionalIdNotFound = 105,
    /// The member's epoch is not its latest. It must give up its partitions and join again.
    FencedMemberEpoch = 110,
    /// The static member of this name has not left.
    UnreleasedInstanceId = 111,
    /// The broker has no such assignor.
    UnsupportedAssignor = 112,
    /// The offsets come with an epoch that is not the member's latest.
    StaleMemberEpoch = 113,
    /// A subscription's pattern is malformed or too large.
    InvalidRegularExpression = 128,
}

impl ErrorCode {
    /// Kafka's number for this error.
    pub fn number(self) -> i16 {
        match self {
            Self::DiskFull | Self::DiskFilled => Self::StorageError as i16,
            code => code as i16,
        }
    }

    /// Whether the same request may succeed if it is sent again.
    pub fn is_retriable(self) -> bool {
        matches!(
            self,
            Self::RequestTimedOut
                | Self::NetworkException
                | Self::UnstableOffsetCommit
                | Self::ThrottlingQuotaExceeded
        )
    }
}

/// A refusal: a code for programs and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct BrokerError {
    /// The kind of refusal.
    pub code: ErrorCode,
    /// The cause, and the way out if there is one.
    pub message: String,
}

impl BrokerError {
    /// A refusal with this code and message.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
