//! What a step reports when it cannot handle a record, and what the job does about it.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a job does with a record that a step fails on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Stop the job, naming the step and the record. Nothing of the failed round is committed.
    #[default]
    Stop,
    /// Undo all that the record did, in every step, write it to `<job>-dead-letters` in the same
    /// transaction, and go on. For what a timer, a closing window or a call made, the dead letter holds what
    /// is needed to go on from there.
    DeadLetter,
    /// Undo the round and try again after a pause of up to 5 seconds, for as long as it takes.
    Retry,
}

/// The failure of a step or a codec on one record.
///
/// Any error type, `String` or `&str` converts into it, so `?` works inside a step.
pub struct StepError(Box<Inner>);

struct Inner {
    cause: Cause,
    /// Nothing has failed: an answer that the step needs is on its way.
    is_waiting: bool,
    source: Box<dyn Error + Send + Sync>,
}

/// Whose fault a failure is, which decides what the runtime does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The record is at fault; the step's [`OnError`] applies.
    Record,
    /// Something outside is unavailable; the round is replayed later.
    Transient,
    /// The local copy of a store is unreadable; it is rebuilt from the changelog.
    LocalCopy,
    /// The program is at fault, and no other record would do better.
    Program,
}

impl StepError {
    /// A failure that is not the record's fault, such as a registry that cannot be reached.
    ///
    /// The round is undone and replayed after a pause, for as long as it takes. The record never
    /// becomes a dead letter.
    pub fn try_again(source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::with_cause(Cause::Transient, source)
    }

    #[cold]
    pub(crate) fn with_cause(
        cause: Cause,
        source: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self(Box::new(Inner { cause, is_waiting: false, source: source.into() }))
    }

    #[cold]
    pub(crate) fn waiting(message: String) -> Self {
        Self(Box::new(Inner { cause: Cause::Transient, is_waiting: true, source: message.into() }))
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.0.is_waiting
    }

    pub(crate) fn cause(&self) -> Cause {
        self.0.cause
    }

    /// The error that the step returned, for downcasting.
    pub fn into_inner(self) -> Box<dyn Error + Send + Sync> {
        self.0.source
    }

    #[cold]
    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        match payload.downcast::<Self>() {
            Ok(error) => *error,
            Err(payload) => {
                let message = (payload.downcast_ref::<&str>().copied())
                    .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
                format!("panicked: {}", message.unwrap_or("no message")).into()
            }
        }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for StepError {
    fn from(source: E) -> Self {
        Self::with_cause(Cause::Record, source)
    }
}

/// Shows the error followed by its chain of sources.
impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.source)?;
        std::iter::successors(self.0.source.source(), |error| (*error).source())
            .try_for_each(|source| write!(f, ": {source}"))
    }
}

impl fmt::Debug for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StepError({:?}, {self})", self.0.cause)
    }
}

/// Runs user code, turning a panic into an error.
///
/// Unwind safety comes from the callers: they undo the record or the whole round.
#[inline(always)]
pub(crate) fn attempt<R>(code: impl FnOnce() -> Result<R, StepError>) -> Result<R, StepError> {
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(result) => result,
        Err(payload) => Err(StepError::from_panic(payload)),
    }
}

/// Leaves user code at once with a failure that stops the job whatever the step's [`OnError`].
#[cold]
pub(crate) fn misuse(message: String) -> ! {
    std::panic::resume_unwind(Box::new(StepError::with_cause(Cause::Program, message)))
}
