//! The seam between the clients and the broker.

use std::sync::Arc;

use futures::future::BoxFuture;
use semel_broker::api::{BrokerError, Request, Response};

pub(crate) type Reply = BoxFuture<'static, Result<Response, BrokerError>>;

/// Carries requests. It may lose, repeat, delay and reorder them and their replies.
pub(crate) trait Transport: Send + Sync {
    /// Sends the request now, whether or not the reply is awaited.
    fn submit(&self, request: Request) -> Reply;

    /// The same, and the reply need not wait for a replica.
    fn submit_ahead(&self, request: Request) -> Reply {
        self.submit(request)
    }
}

/// Sends every request ahead of the replica.
pub(super) struct Ahead(pub Arc<dyn Transport>);

impl Transport for Ahead {
    fn submit(&self, request: Request) -> Reply {
        self.0.submit_ahead(request)
    }
}
