//! Why a session ends, sorted by what comes next.

use std::{fmt, io};

use semel_client::Action;

use crate::postgres::errors::state_will_pass;
use crate::{Error, ErrorKind};

pub(super) const NO_PRIVILEGE: &str = "42501";
const OBJECT_IN_USE: &str = "55006";
/// As when `max_replication_slots` is reached, which waiting does not cure.
const LIMIT_EXCEEDED: &str = "53400";

/// How to go on from a position that the database can no longer serve.
pub(super) const START_OVER: &str = "To copy the tables again, run the job once with --drop-slot; \
                                     only rows that differ from their topics are then written";

#[derive(Debug)]
pub(super) enum Fault {
    /// PostgreSQL's own error, with its SQLSTATE.
    Server {
        code: String,
        message: String,
    },
    /// Waiting may help.
    Away(String),
    /// The broker has aborted a long transaction. The error is for when that keeps happening.
    Cut {
        is_timeout: bool,
        error: Error,
    },
    /// The next session must know the rows of the table with this index.
    NeedsRows(usize),
    /// The next session must copy the table with this index, for this reason.
    Stale(usize, String),
    /// The next session must look at the catalog again.
    Altered,
    Fatal(Error),
}

impl Fault {
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::Fatal(Error::new(ErrorKind::Source, message))
    }

    pub fn malformed(what: impl fmt::Display) -> Self {
        Self::fatal(format!("cannot read what PostgreSQL sent: {what}"))
    }

    /// Adds the cure to PostgreSQL's error of this state.
    pub fn cured(self, state: &str, cure: impl FnOnce() -> String) -> Self {
        match self {
            Self::Server { code, message } if code == state => {
                Self::fatal(format!("PostgreSQL says: {message}. {}", cure()))
            }
            other => other,
        }
    }

    pub fn has_state(&self, state: &str) -> bool {
        matches!(self, Self::Server { code, .. } if code == state)
    }

    /// Turns PostgreSQL's error into one to wait for, or into a fatal one.
    pub fn sorted(self) -> Self {
        let Self::Server { code, message } = self else { return self };
        let message = format!("PostgreSQL says: {message}");
        match code == OBJECT_IN_USE || (state_will_pass(&code) && code != LIMIT_EXCEEDED) {
            true => Self::Away(message),
            false => Self::fatal(message),
        }
    }

    /// For work that is not tried again.
    pub fn into_error(self) -> Error {
        match self.sorted() {
            Self::Fatal(error) | Self::Cut { error, .. } => error,
            Self::Away(cause) => Error::new(ErrorKind::Source, cause),
            other => Error::new(ErrorKind::Internal, format!("unexpected {other:?}")),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // So does a certificate that is refused.
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
                Self::fatal(format!("cannot talk to PostgreSQL: {error}"))
            }
            _ => Self::Away(format!("cannot reach PostgreSQL: {error}")),
        }
    }
}

/// A fence is no reason to stop: the lock in the database decides which instance goes on.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let may_pass = error.client_error().is_some_and(|it| it.action() != Action::Fatal);
        match may_pass || matches!(error.kind(), ErrorKind::Fenced | ErrorKind::DiskFull) {
            true => Self::Away(error.to_string()),
            false => Self::Fatal(error),
        }
    }
}

impl From<semel_client::Error> for Fault {
    fn from(error: semel_client::Error) -> Self {
        Error::from(error).into()
    }
}
