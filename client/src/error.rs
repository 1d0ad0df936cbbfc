//! One error type, sorted by what happened and by what the caller must do.

use std::fmt;
use std::sync::Arc;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. [`action`](Self::action) says what to do about it.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    action: Action,
    cause: String,
    is_id_unknown: bool,
}

/// What the caller must do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Make the same call again.
    Retry,
    /// Abort the transaction, rewind its input and replay it.
    Abort,
    /// The write may or may not have taken effect. Start a new producer and read the truth: for
    /// a transaction, from its committed offsets.
    OutcomeUnknown,
    /// This producer has lost its transactional id, and its open transaction was aborted; or
    /// this consumer has lost its instance id. Stop using it.
    Fenced,
    /// Trying again will not help until the cause is removed.
    Fatal,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or argument is out of range, or two settings conflict.
    Config,
    /// The call does not fit the state of the producer or consumer.
    Misuse,
    /// No such topic, or no such partition of it.
    UnknownTopic,
    /// A topic of this name exists.
    TopicExists,
    /// A record, or a request, is larger than allowed.
    TooLarge,
    /// The topic does not accept this record.
    InvalidRecord,
    /// The offset is before the start of the partition or past its end.
    OffsetOutOfRange,
    /// The group has no offset for the partition, and the consumer was told not to guess.
    NoCommittedOffset,
    /// The group has moved on, and the offsets' partitions may be another member's. Nothing was
    /// committed, and the consumer can go on reading.
    Rebalanced,
    /// No such group.
    UnknownGroup,
    /// The group has members that the change would disturb.
    GroupInUse,
    /// No such transactional id, or the transaction is no longer open.
    UnknownTransaction,
    /// The records cannot be deleted: their topic is compacted, or their transaction is open.
    Protected,
    /// The broker expected another sequence number.
    OutOfSequence,
    /// The transaction cannot commit, or the record was dropped with it.
    Aborted,
    /// A newer producer owns the transactional id, a newer consumer owns the instance id, or the
    /// transaction timed out.
    Fenced,
    /// The cluster's ACLs forbid the call, or the login or the TLS handshake has failed.
    Denied,
    /// This kind of broker cannot be asked for that.
    Unsupported,
    /// No answer came in time.
    TimedOut,
    /// The broker cannot be reached or is busy.
    Unavailable,
    /// A batch cannot be decoded.
    Corrupt,
    /// The data directory cannot be opened, has failed or holds damaged data.
    Storage,
    /// A running broker has the data directory open.
    Locked,
    /// The built-in broker's disk is full, or its directory is at its cap. The call fails at once,
    /// and works again when there is room.
    DiskFull,
    /// The client is closed.
    Closed,
    /// Anything else.
    Other,
}

impl Error {
    /// An error with the action that its kind usually calls for.
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        let action = match kind {
            ErrorKind::TimedOut | ErrorKind::Unavailable | ErrorKind::DiskFull => Action::Retry,
            ErrorKind::Aborted => Action::Abort,
            ErrorKind::Fenced => Action::Fenced,
            _ => Action::Fatal,
        };
        Self(Arc::new(Details { kind, action, cause: cause.into(), is_id_unknown: false }))
    }

    pub(crate) fn config(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, cause)
    }

    pub(crate) fn misuse(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Misuse, cause)
    }

    pub(crate) fn with_action(&self, action: Action) -> Self {
        Self(Arc::new(Details { action, ..Details::clone(&self.0) }))
    }

    pub(crate) fn with_id_unknown(self, is_id_unknown: bool) -> Self {
        Self(Arc::new(Details { is_id_unknown, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// The error of a transaction that it has aborted, which is worth replaying unless the same
    /// would happen again.
    pub(crate) fn after_abort(&self) -> Self {
        use ErrorKind::*;
        self.with_action(match self.kind() {
            Config | Misuse | UnknownTopic | TooLarge | InvalidRecord => Action::Fatal,
            Denied | Unsupported | Closed => Action::Fatal,
            _ => Action::Abort,
        })
    }

    /// The same cause as another kind, with that kind's usual action.
    pub(crate) fn recast(&self, kind: ErrorKind) -> Self {
        Self::new(kind, self.0.cause.clone())
    }

    pub(crate) fn context(&self, context: impl fmt::Display) -> Self {
        let cause = format!("{context}: {}", self.0.cause);
        Self(Arc::new(Details { cause, ..*self.0 }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The message without the advice that goes with the action.
    #[doc(hidden)]
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// Whether a producer is fenced because the broker has forgotten it, as it does one that is idle.
    #[doc(hidden)]
    pub fn is_expiry(&self) -> bool {
        self.0.is_id_unknown && self.action() == Action::Fenced
    }

    /// What the caller must do.
    pub fn action(&self) -> Action {
        self.0.action
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)?;
        f.write_str(match self.action() {
            Action::Retry => " (try the call again)",
            Action::Abort => " (abort the transaction and replay it)",
            Action::OutcomeUnknown => {
                " (it may or may not have taken effect: start a new producer and read what is there)"
            }
            Action::Fenced => " (stop using this producer or consumer)",
            Action::Fatal => "",
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, action, cause, .. } = &*self.0;
        f.debug_struct("Error")
            .field("kind", kind)
            .field("action", action)
            .field("cause", cause)
            .finish()
    }
}

impl std::error::Error for Error {}
