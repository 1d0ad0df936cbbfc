//! Typed calls over a transport, with timeouts and retries.

use std::sync::Arc;
use std::time::Duration;

use semel_broker::api::{BrokerError, Call, ErrorCode, MetadataRequest, Request, TopicMetadata};
use tokio::time::{Instant, timeout_at};

use super::{Reply, Transport, convert};
use crate::backoff::Backoff;
use crate::error::Result;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a call that is not a producer's keeps trying.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Outlasts the longest transaction, which is what a stable offset can be waiting for.
const STABLE_OFFSET_TIMEOUT: Duration = Duration::from_secs(16 * 60);

pub(super) const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(2), Duration::from_millis(512));

#[derive(Clone)]
pub(super) struct Connection {
    pub transport: Arc<dyn Transport>,
}

impl Connection {
    /// Sends a request now. Silence until `deadline` becomes an error.
    pub fn submit(&self, request: Request, deadline: Instant) -> Reply {
        let reply = self.transport.submit(request);
        Box::pin(async move {
            timeout_at(deadline, reply).await.unwrap_or_else(|_| {
                Err(BrokerError::new(
                    ErrorCode::RequestTimedOut,
                    "the broker did not answer in time",
                ))
            })
        })
    }

    /// One attempt at a request that the broker may hold for `wait`.
    pub async fn attempt<C: Call>(
        &self,
        request: C,
        wait: Duration,
    ) -> std::result::Result<C::Response, BrokerError> {
        let reply = self.submit(request.into(), Instant::now() + wait + REQUEST_TIMEOUT);
        C::response(reply.await?).ok_or_else(convert::mismatched_reply)
    }

    /// Makes a request that is safe to repeat.
    pub async fn call<C: Call + Clone>(&self, request: C) -> Result<C::Response> {
        retrying(|| self.attempt(request.clone(), Duration::ZERO)).await
    }

    pub async fn topic(&self, name: &str) -> Result<TopicMetadata> {
        let mut response = self.call(MetadataRequest { topics: Some(vec![name.into()]) }).await?;
        let topic = response.topics.pop().unwrap_or_else(|| Err(convert::mismatched_reply()));
        topic.map_err(convert::error)
    }
}

/// Repeats `attempt` until it succeeds, fails for good, or has kept failing for too long.
pub(super) async fn retrying<T, F>(mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = std::result::Result<T, BrokerError>>,
{
    let (mut backoff, mut unstable_since, mut failing_since) = (BACKOFF, None, None);
    loop {
        let error = match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let (since, patience) = if error.code == ErrorCode::UnstableOffsetCommit {
            failing_since = None;
            (&mut unstable_since, STABLE_OFFSET_TIMEOUT)
        } else {
            (&mut failing_since, CALL_TIMEOUT)
        };
        if !error.code.is_retriable() || since.get_or_insert_with(Instant::now).elapsed() > patience
        {
            return Err(convert::error(error));
        }
        backoff.wait().await;
    }
}
