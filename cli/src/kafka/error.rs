//! Failures, in words that name the way out.

use std::fmt::{self, Display};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Error {
    message: String,
    code: Option<ResponseError>,
    is_passing: bool,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), code: None, is_passing: false }
    }

    /// A failure that another attempt may not meet.
    pub fn passing(message: impl Display) -> Self {
        Self { is_passing: true, ..Self::new(message) }
    }

    pub fn is_passing(&self) -> bool {
        self.is_passing
    }

    /// Whether the broker answered, and says that it did nothing.
    pub fn is_refusal(&self) -> bool {
        self.code.is_some_and(|code| code != ResponseError::UnknownServerError)
    }

    /// Whether the broker refused with this code.
    pub fn is(&self, code: ResponseError) -> bool {
        self.code == Some(code)
    }

    pub fn reworded(self, reword: impl FnOnce(String) -> String) -> Self {
        Self { message: reword(self.message), ..self }
    }

    /// The same failure, not to be tried again.
    pub fn lasting(self) -> Self {
        Self { is_passing: false, ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a broker's error code into "cannot `action`: why".
pub fn check(code: i16, action: impl Display) -> Result<()> {
    check_told(code, &None, action)
}

/// As [`check`], for a reply in which the broker may give its own words.
pub fn check_told(code: i16, told: &Option<StrBytes>, action: impl Display) -> Result<()> {
    let Some(code) = ResponseError::try_from_code(code) else { return Ok(()) };
    let told = told.as_deref().map(|it| it.trim_end_matches('.')).filter(|it| !it.is_empty());
    let cause = match (explain(code), told) {
        (Some(words), _) => words.into(),
        (None, Some(told)) => told.into(),
        (None, None) => format!("the broker answered {code} (error {})", code.code()),
    };
    Err(Error {
        message: format!("cannot {action}: {cause}"),
        code: Some(code),
        is_passing: code.is_retriable() || code == ResponseError::ConcurrentTransactions,
    })
}

/// For a reply that leaves out what was asked for.
pub fn unanswered(subject: impl Display) -> Error {
    Error::passing(format!("the broker's reply says nothing of {subject}"))
}

fn explain(code: ResponseError) -> Option<&'static str> {
    use ResponseError::*;
    Some(match code {
        UnknownTopicOrPartition => "there is no such topic; `semel topic list` shows them",
        TopicAlreadyExists => "it exists; add --if-not-exists to accept that",
        OffsetOutOfRange => "the partition no longer holds that offset; it was trimmed or replaced",
        GroupIdNotFound => "there is no such group; `semel group list` shows them",
        NonEmptyGroup | UnknownMemberId => "it has members; stop its consumers first",
        TransactionalIdNotFound => "there is no such id; `semel txn list --all` shows them",
        InvalidTransactionTimeout => "the broker allows less time; lower --transaction-timeout",
        ProducerFenced | InvalidProducerEpoch | InvalidTxnState => {
            "the transaction was aborted, by an operator, by another producer with its id or by its \
             timeout; if it needs longer, raise --transaction-timeout"
        }
        TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed => {
            "this user is not allowed to; log in as another, or change the cluster's ACLs"
        }
        _ => return None,
    })
}
