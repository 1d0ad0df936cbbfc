//! Why a sink cannot go on for now.

use semel_client::Action;

use crate::{Error, ErrorKind};

pub(super) enum Setback {
    TryAgain(String),
    Stop(ErrorKind, String),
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
