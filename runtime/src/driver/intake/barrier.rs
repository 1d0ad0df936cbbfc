//! A point in the input, and whether the job has processed all that lies before it.

use std::sync::Arc;

use futures::FutureExt;
use semel_client::Offsets;
use semel_operators::engine::Exchange;
use tokio::task::JoinSet;

use super::backlog::Backlog;
use crate::job::{Deployment, progress};
use crate::{Error, ErrorKind};

pub(crate) enum Barrier {
    /// With shuffles in memory, a record that has been read has been through every step.
    Local(Offsets),
    /// A task that follows the other instances too.
    Shared(JoinSet<Result<Offsets, Error>>),
}

impl Barrier {
    pub fn at(job: &Arc<Deployment>, exchange: Exchange, ends: Offsets) -> Self {
        if exchange == Exchange::Memory {
            return Self::Local(ends);
        }
        let (job, mut task) = (job.clone(), JoinSet::new());
        task.spawn(async move { progress::processed(&job, ends).await });
        Self::Shared(task)
    }

    /// It must not be asked again after it has said yes, or failed.
    pub fn is_passed(&mut self, backlog: &Backlog) -> Result<bool, Error> {
        match self {
            Self::Local(ends) => Ok(backlog.short_of(ends).next().is_none()),
            Self::Shared(task) => match task.join_next().now_or_never() {
                None => Ok(false),
                Some(Some(Ok(outcome))) => outcome.map(|_| true),
                Some(_) => Err(Error::new(
                    ErrorKind::Internal,
                    "the task that follows other instances ended",
                )),
            },
        }
    }
}
