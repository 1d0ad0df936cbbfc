//! The error of a job or of a call on its handle.

use std::fmt;
use std::sync::Arc;

use semel_operators::Origin;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job, a setting or an argument is not valid.
    Invalid,
    /// The job does not fit the data that an earlier run stored. Nothing was changed.
    Incompatible,
    /// No job with this id has run on the broker.
    UnknownJob,
    /// A step or a codec failed.
    Step,
    /// A file cannot be loaded.
    File,
    /// A [`Source`](crate::Source) failed.
    Source,
    /// A sink refused a record, or cannot be used.
    Sink,
    /// The broker refused or failed; [`Error::client_error`] has the details.
    Broker,
    /// Another instance of the job has taken over.
    Fenced,
    /// Another instance has the queried key; see [`Error::owner`].
    NotOwner,
    /// The on-disk copy of the state cannot be used.
    LocalState,
    /// The disk is full, or the data directory is at its cap. A job that has started keeps
    /// running, and goes on when there is room.
    DiskFull,
    /// The address for HTTP is in use, or may not be used.
    Listen,
    /// The job has been shut down.
    Stopped,
    /// The job did not stop by its deadline.
    TimedOut,
    /// A fault in Semel.
    Internal,
}

/// An error whose message names the cause and, where there is one, the way out.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    step: Option<String>,
    origin: Option<(String, u32, i64)>,
    owner: Option<String>,
    client: Option<semel_client::Error>,
    is_waiting: bool,
}

impl Inner {
    fn new(kind: ErrorKind, message: String) -> Self {
        Self {
            kind,
            message,
            step: None,
            origin: None,
            owner: None,
            client: None,
            is_waiting: false,
        }
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Inner::new(kind, message.to_string())))
    }

    pub(crate) fn in_step(
        step: &str,
        origin: Option<Origin<'_>>,
        cause: impl fmt::Display,
    ) -> Self {
        let message = match origin {
            Some(origin) => format!("step `{step}` failed on {origin}: {cause}"),
            None => format!("step `{step}` failed: {cause}"),
        };
        Self(Arc::new(Inner {
            step: Some(step.into()),
            origin: origin.map(|at| (at.topic.into(), at.partition, at.offset)),
            ..Inner::new(ErrorKind::Step, message)
        }))
    }

    /// Notes whether the step's error behind this new one only asks for a moment's patience.
    pub(crate) fn caused_by(mut self, cause: &semel_operators::StepError) -> Self {
        if let Some(inner) = Arc::get_mut(&mut self.0) {
            inner.is_waiting = semel_operators::engine::is_waiting(cause);
        }
        self
    }

    /// Asks for a replay because topics have come or gone, which is no failure.
    pub(crate) fn topics_changed(message: impl fmt::Display) -> Self {
        let inner = Inner::new(ErrorKind::Broker, message.to_string());
        Self(Arc::new(Inner { is_waiting: true, ..inner }))
    }

    /// Says which of several jobs it is from.
    pub(crate) fn of_job(&self, job: &str) -> Self {
        let message = format!("job `{job}`: {}", self.0.message);
        Self(Arc::new(Inner { message, ..Inner::clone(&self.0) }))
    }

    /// Nothing has failed: an answer that a codec needs is on its way, or topics have come or gone.
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.is_waiting
    }

    pub(crate) fn not_owner(shard: u32, owner: Option<String>) -> Self {
        let message = match &owner {
            Some(owner) => {
                format!("the key is in shard {shard}, which instance `{owner}` has: ask that one")
            }
            None => {
                format!("the key is in shard {shard}, which no instance has at present: try again")
            }
        };
        Self(Arc::new(Inner { owner, ..Inner::new(ErrorKind::NotOwner, message) }))
    }

    /// The failure of a call that took the user's settings.
    pub(crate) fn of_settings(error: semel_client::Error) -> Self {
        match error.kind() {
            semel_client::ErrorKind::Config => Self::new(ErrorKind::Invalid, error),
            _ => error.into(),
        }
    }

    pub(crate) fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the job has been shut down")
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the step that failed.
    pub fn step(&self) -> Option<&str> {
        self.0.step.as_deref()
    }

    /// The input record that a step failed on.
    pub fn origin(&self) -> Option<Origin<'_>> {
        let (topic, partition, offset) = self.0.origin.as_ref()?;
        Some(Origin::new(topic, *partition, *offset))
    }

    /// The [name](crate::Runtime::instance_name) of the instance that last committed for a queried key.
    pub fn owner(&self) -> Option<&str> {
        self.0.owner.as_deref()
    }

    /// The client's error behind this one.
    pub fn client_error(&self) -> Option<&semel_client::Error> {
        self.0.client.as_ref()
    }
}

impl From<semel_client::Error> for Error {
    fn from(error: semel_client::Error) -> Self {
        let inner = match (error.kind(), error.action()) {
            (semel_client::ErrorKind::DiskFull, _) => {
                Inner::new(ErrorKind::DiskFull, error.cause().into())
            }
            (_, semel_client::Action::Fenced) => Inner::new(ErrorKind::Fenced, error.to_string()),
            _ => Inner::new(ErrorKind::Broker, error.to_string()),
        };
        Self(Arc::new(Inner { client: Some(error), ..inner }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Includes the message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}
