//! Why a sink cannot go on for now.

use semel_client::Action;

use super::fault::Fault;
use crate::{Error, ErrorKind};

pub(super) enum Setback {
    /// The positions must be read again, at once.
    Resume,
    TryAgain(String),
    Stop(ErrorKind, String),
    /// A stop that names its sink already.
    Stopped(Error),
}

impl Setback {
    /// Blames one sink of those that share a database.
    pub fn of(self, sink: &str) -> Self {
        let Self::Stop(kind, cause) = self else { return self };
        Self::Stopped(Error::new(kind, format!("sink `{sink}` stopped: {cause}")))
    }
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Passing(cause) | Fault::Slow(cause) => Self::TryAgain(cause),
            Fault::Record(cause) | Fault::Final(cause) => Self::Stop(ErrorKind::Sink, cause),
        }
    }
}

impl From<semel_client::Error> for Setback {
    fn from(error: semel_client::Error) -> Self {
        match error.action() {
            Action::Retry => Self::TryAgain(error.to_string()),
            _ => Self::Stop(ErrorKind::Broker, error.to_string()),
        }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error.client_error() {
            Some(error) => error.clone().into(),
            None => Self::Stop(error.kind(), error.to_string()),
        }
    }
}
