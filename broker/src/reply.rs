//! The future of a response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::api::{BrokerError, ErrorCode, Response};

pub(crate) type Outcome = Result<Response, BrokerError>;

/// The broker's answer to one request. Dropping it changes nothing.
pub struct Reply(Source);

enum Source {
    Sent(oneshot::Receiver<Outcome>),
    Read(Pin<Box<dyn Future<Output = Outcome> + Send>>),
}

impl Reply {
    pub(crate) fn ready(outcome: Outcome) -> Self {
        Self::read(std::future::ready(outcome))
    }

    pub(crate) fn channel() -> (oneshot::Sender<Outcome>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(Source::Sent(receiver)))
    }

    pub(crate) fn read(read: impl Future<Output = Outcome> + Send + 'static) -> Self {
        Self(Source::Read(Box::pin(read)))
    }
}

impl Future for Reply {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        match &mut self.0 {
            Source::Read(read) => read.as_mut().poll(context),
            Source::Sent(receiver) => Pin::new(receiver).poll(context).map(|sent| {
                sent.unwrap_or_else(|_| {
                    let message = "the broker stopped before it knew the outcome; open it again";
                    Err(BrokerError::new(ErrorCode::StorageError, message))
                })
            }),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
