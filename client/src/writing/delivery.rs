use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::Shared;
use tokio::sync::oneshot;

use crate::error::{Action, Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// Where a record was written. In a transaction, it still counts only once that commits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered {
    /// Its partition.
    pub partition: TopicPartition,
    /// Its offset; `None` under [`Acks::None`](crate::Acks::None).
    pub offset: Option<i64>,
}

/// The future fate of one sent record. The record is sent whether or not this is awaited.
pub struct Delivery {
    partition: TopicPartition,
    /// `None` if no acknowledgement was asked for.
    batch: Option<Outcome<Option<i64>>>,
    index: usize,
}

impl Delivery {
    /// The record at `index` in a batch whose base offset is to come.
    pub(crate) fn new(
        partition: TopicPartition,
        batch: Outcome<Option<i64>>,
        index: usize,
    ) -> Self {
        Self { partition, batch: Some(batch), index }
    }

    pub(crate) fn unacknowledged(partition: TopicPartition) -> Self {
        Self { partition, batch: None, index: 0 }
    }
}

impl Future for Delivery {
    type Output = Result<Delivered>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let base_offset = match &mut self.batch {
            Some(batch) => ready!(batch.poll_unpin(context))?,
            None => None,
        };
        let offset = base_offset.map(|base| base + self.index as i64);
        Poll::Ready(Ok(Delivered { partition: self.partition.clone(), offset }))
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("partition", &self.partition).finish_non_exhaustive()
    }
}

/// A result to come, which any number of [`Outcome`]s can await.
pub(crate) struct Promise<T> {
    sender: Option<oneshot::Sender<Result<T>>>,
    outcome: Outcome<T>,
}

impl<T: Clone> Promise<T> {
    pub fn new() -> Self {
        let (sender, receiver) = oneshot::channel();
        Self { sender: Some(sender), outcome: Outcome(receiver.shared()) }
    }

    pub fn outcome(&self) -> Outcome<T> {
        self.outcome.clone()
    }

    /// Gives the result. Only the first one counts.
    pub fn resolve(&mut self, result: Result<T>) {
        if let Some(sender) = self.sender.take() {
            // Cannot fail: `self.outcome` holds the receiver.
            let _ = sender.send(result);
        }
    }
}

#[derive(Clone)]
pub(crate) struct Outcome<T>(Shared<oneshot::Receiver<Result<T>>>);

impl<T: Clone> Future for Outcome<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|result| {
            result.unwrap_or_else(|_| {
                let error = Error::new(ErrorKind::Closed, "the producer stopped before an answer");
                Err(error.with_action(Action::OutcomeUnknown))
            })
        })
    }
}
