//! The ways in which a round can be lost.

use semel_client::Action;
use semel_operators::engine::{self, Cause, Failure, Inputs};

use super::RoundInputs;
use crate::Error;
use crate::job::Deployment;

/// Why a round was lost, sorted by what the job must do about it.
#[derive(Debug)]
pub(crate) enum Setback {
    /// Undo what is not committed, rewind, and try again.
    Replay(Error),
    /// It is not known what the log holds. Fence our own producer and start again from the log.
    Rebuild(Error),
    /// The on-disk copy of the state is unusable. Delete it and rebuild.
    LocalCopy(Error),
    /// Stop the job.
    Fatal(Error),
}

impl Setback {
    /// The one whose remedy covers both; the earlier if they are alike.
    pub fn graver_of(earlier: Option<Self>, later: Self) -> Self {
        earlier.filter(|earlier| earlier.gravity() >= later.gravity()).unwrap_or(later)
    }

    pub fn error(&self) -> &Error {
        let (Self::Replay(error)
        | Self::Rebuild(error)
        | Self::LocalCopy(error)
        | Self::Fatal(error)) = self;
        error
    }

    pub fn into_error(self) -> Error {
        let (Self::Replay(error)
        | Self::Rebuild(error)
        | Self::LocalCopy(error)
        | Self::Fatal(error)) = self;
        error
    }

    fn gravity(&self) -> u8 {
        match self {
            Self::Replay(_) => 0,
            Self::Rebuild(_) => 1,
            Self::LocalCopy(_) => 2,
            Self::Fatal(_) => 3,
        }
    }

    pub fn in_step(
        job: &Deployment,
        inputs: &RoundInputs,
        Failure { step, input, error }: Failure,
    ) -> Self {
        let origin = input.and_then(|id| inputs.origin(id));
        let failure = Error::in_step(job.plan.step_name(step), origin, &error).caused_by(&error);
        Self::of(engine::cause(&error), failure)
    }

    pub(super) fn of(cause: Cause, error: Error) -> Self {
        match cause {
            Cause::Transient => Self::Replay(error),
            Cause::LocalCopy => Self::LocalCopy(error),
            Cause::Record | Cause::Program => Self::Fatal(error),
        }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error.client_error().map(semel_client::Error::action) {
            Some(Action::Retry | Action::Abort) => Self::Replay(error),
            Some(Action::OutcomeUnknown) => Self::Rebuild(error),
            _ if error.is_waiting() => Self::Replay(error),
            _ => Self::Fatal(error),
        }
    }
}

impl From<semel_client::Error> for Setback {
    fn from(error: semel_client::Error) -> Self {
        Error::from(error).into()
    }
}
