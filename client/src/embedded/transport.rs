//! The seam between the clients and the broker.

use futures::future::BoxFuture;
use semel_broker::api::{BrokerError, Request, Response};

pub(crate) type Reply = BoxFuture<'static, Result<Response, BrokerError>>;

/// Carries requests. It may lose, repeat, delay and reorder them and their replies.
pub(crate) trait Transport: Send + Sync {
    /// Sends the request now, whether or not the reply is awaited.
    fn submit(&self, request: Request) -> Reply;
}
