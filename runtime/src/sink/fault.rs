//! The failures of a store, sorted by what the driver must do.

use std::error::Error;
use std::fmt;

use semel_operators::StepError;
use semel_operators::engine::{Cause, cause};

#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// Waiting helps.
    Passing(String),
    /// Fewer records at a time may help.
    Slow(String),
    /// One of the records is to blame.
    Record(String),
    /// No other record would do better, so none is set aside for it.
    Final(String),
}

impl Fault {
    /// Sorts an error by the first `E` among it and its sources. Without one, a record is to blame.
    pub fn sort<E: Error + 'static>(error: StepError, sort: impl Fn(&E, String) -> Self) -> Self {
        let (text, cause, error) = (error.to_string(), cause(&error), error.into_inner());
        if let Some(sorted) = error.downcast_ref::<Self>() {
            return sorted.clone();
        }
        let first: &(dyn Error + 'static) = &*error;
        let mut chain = std::iter::successors(Some(first), |error| (*error).source());
        match (cause, chain.find_map(|error| error.downcast_ref::<E>())) {
            (Cause::Transient, _) => Self::Passing(text),
            (Cause::Program | Cause::LocalCopy, _) => Self::Final(text),
            (Cause::Record, Some(error)) => sort(error, text),
            (Cause::Record, None) => Self::Record(text),
        }
    }

    pub fn of(error: StepError) -> Self {
        Self::sort(error, |sorted: &Self, _| sorted.clone())
    }

    /// [`of`](Self::of) turns it back.
    pub fn into_error(self) -> StepError {
        match self {
            Self::Passing(_) | Self::Slow(_) => StepError::try_again(self),
            Self::Record(_) | Self::Final(_) => self.into(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Passing(text) | Self::Slow(text) | Self::Record(text) | Self::Final(text)) =
            self;
        f.write_str(text)
    }
}

impl Error for Fault {}
