//! librdkafka's errors, and what they mean to a caller.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
pub(super) use rdkafka::error::RDKafkaErrorCode as Code;

use crate::error::{Error, ErrorKind};

/// For how long a failed connection explains a call that got no answer. librdkafka keeps quiet
/// about a repeated failure for 30 s.
const TROUBLE_LASTS: Duration = Duration::from_secs(45);

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub code: Code,
    pub text: String,
    pub severity: Severity,
}

/// What librdkafka says of a client after a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    Unstated,
    Retriable,
    Abortable,
    Fatal,
}

impl Fault {
    pub fn new(code: Code, text: impl Into<String>) -> Self {
        Self { code, text: text.into(), severity: Severity::Unstated }
    }

    pub fn kind(&self) -> ErrorKind {
        use Code::*;
        match self.code {
            UnknownTopicOrPartition | UnknownTopic | UnknownPartition | UnknownTopicId => {
                ErrorKind::UnknownTopic
            }
            TopicAlreadyExists => ErrorKind::TopicExists,
            OffsetOutOfRange | AutoOffsetReset | LogTruncation => ErrorKind::OffsetOutOfRange,
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | SaslAuthenticationFailed
            | Authentication => ErrorKind::Denied,
            MessageSizeTooLarge
            | MessageBatchTooLarge
            | OffsetMetadataTooLarge
            | InvalidCommitOffsetSize
            | GroupMaxSizeReached => ErrorKind::TooLarge,
            InvalidArgument
            | InvalidTopic
            | InvalidGroupId
            | InvalidPartitions
            | InvalidReplicationFactor
            | InvalidConfig
            | InvalidRequest
            | InvalidSessionTimeout
            | InconsistentGroupProtocol
            | InvalidTransactionTimeout => ErrorKind::Config,
            InvalidRecord | InvalidDifferentRecord | InvalidTimestamp => ErrorKind::InvalidRecord,
            BadMessage | BadCompression | InvalidMessage => ErrorKind::Corrupt,
            OutOfOrderSequenceNumber => ErrorKind::OutOfSequence,
            InvalidTransactionalState
            | TransactionAbortable
            | PurgeQueue
            | PurgeInflight
            | State => ErrorKind::Aborted,
            IllegalGeneration | UnknownMemberId | FencedInstanceId | RebalanceInProgress
            | AssignmentLost | StaleMemberEpoch => ErrorKind::Rebalanced,
            GroupIdNotFound => ErrorKind::UnknownGroup,
            NonEmptyGroup | GroupSubscribedToTopic => ErrorKind::GroupInUse,
            PolicyViolation => ErrorKind::Protected,
            Fenced | ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping => {
                ErrorKind::Fenced
            }
            OperationTimedOut | TimedOutQueue | MessageTimedOut | RequestTimedOut => {
                ErrorKind::TimedOut
            }
            BrokerTransportFailure
            | Resolve
            | SSL
            | AllBrokersDown
            | DestroyBroker
            | WaitingForCoordinator
            | WaitCache
            | NoEnt
            | NetworkException
            | BrokerNotAvailable
            | ReplicaNotAvailable
            | LeaderNotAvailable
            | NotLeaderForPartition
            | FencedLeaderEpoch
            | UnknownLeaderEpoch
            | OffsetNotAvailable
            | KafkaStorageError
            | NotController
            | NotCoordinator
            | CoordinatorNotAvailable
            | CoordinatorLoadInProgress
            | ConcurrentTransactions
            | NotEnoughReplicas
            | NotEnoughReplicasAfterAppend
            | UnstableOffsetCommit
            | ThrottlingQuotaExceeded => ErrorKind::Unavailable,
            UnsupportedFeature | UnsupportedVersion | NotImplemented => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        }
    }

    pub fn is_passing(&self) -> bool {
        matches!(self.kind(), ErrorKind::TimedOut | ErrorKind::Unavailable)
    }

    /// Not a `From` impl, so that each caller adds what it was doing.
    pub fn error(&self) -> Error {
        let advice = match self.code {
            Code::TopicAuthorizationFailed => "; the cluster's ACLs deny this on the topic",
            Code::GroupAuthorizationFailed => "; the cluster's ACLs deny this on the group",
            Code::ClusterAuthorizationFailed => "; the cluster's ACLs deny this on the cluster",
            Code::TransactionalIdAuthorizationFailed => {
                "; the cluster's ACLs deny this on the transactional id"
            }
            _ => "",
        };
        Error::new(self.kind(), format!("{}{advice}", self.text.trim_end_matches('.')))
            .with_id_unknown(self.code == Code::InvalidProducerIdMapping)
    }
}

/// The latest failure of any connection to a cluster. librdkafka reports these apart from the
/// calls that they hold up, which only time out.
#[derive(Default)]
pub(super) struct Trouble(Mutex<Option<(Instant, Fault)>>);

impl Trouble {
    pub fn note(&self, fault: &Fault) {
        use Code::*;
        let mut latest = self.0.lock();
        match (fault.code, &mut *latest) {
            // This one names no cause.
            (AllBrokersDown, Some((at, _))) => *at = Instant::now(),
            (AllBrokersDown | BrokerTransportFailure | Resolve | SSL | Authentication, _) => {
                *latest = Some((Instant::now(), fault.clone()));
            }
            _ => {}
        }
    }

    pub fn since(&self, start: Instant) -> Option<Fault> {
        self.0.lock().as_ref().filter(|(at, _)| *at >= start).map(|(_, fault)| fault.clone())
    }

    /// Gives a call that got no answer its cause, if one is known.
    pub fn explain(&self, brokers: &str, error: Error) -> Error {
        let is_silence = matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Unavailable);
        match &*self.0.lock() {
            Some((at, fault)) if is_silence && at.elapsed() < TROUBLE_LASTS => {
                fault.error().context(format_args!("cannot reach the cluster at {brokers}"))
            }
            _ => error,
        }
    }
}
