//! A tokio task that ends with its handle, and whose end can be asked for or awaited any number of times.

use std::mem;

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::{Error, ErrorKind};

pub(crate) struct Task<T>(MaybeDone<JoinHandle<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(maybe_done(tokio::spawn(work.in_current_span())))
    }

    pub fn has_ended(&mut self) -> bool {
        self.ended().now_or_never().is_some()
    }

    /// Cancel-safe.
    pub async fn ended(&mut self) {
        if !matches!(self.0, MaybeDone::Gone) {
            (&mut self.0).await;
        }
    }

    /// Takes what it returned, once it has ended.
    pub fn outcome(&mut self) -> Result<T, Error> {
        match mem::replace(&mut self.0, MaybeDone::Gone) {
            MaybeDone::Done(Ok(outcome)) => Ok(outcome),
            _ => Err(Error::new(ErrorKind::Internal, "one of the job's tasks ended early")),
        }
    }

    pub async fn join(mut self) -> Result<T, Error> {
        self.ended().await;
        self.outcome()
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let MaybeDone::Future(task) = &self.0 {
            task.abort();
        }
    }
}
