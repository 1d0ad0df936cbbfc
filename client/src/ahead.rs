//! Clients that see more than the built-in broker's replica has, and how they wait for it.

use semel_broker::Broker;

use crate::client::Client;
use crate::embedded::{Embedded, convert};
use crate::error::Result;

impl Client {
    /// A client that reads and commits without waiting for the replica. A failover keeps a write only with
    /// all that came before it. But nothing that this client has seen may leave the process until it is
    /// [confirmed](Self::confirmed).
    #[doc(hidden)]
    pub fn ahead(&self) -> Self {
        self.own_backend().and_then(Embedded::ahead).map_or_else(|| self.clone(), Self::new)
    }

    /// Whether it can see what other clients cannot yet.
    #[doc(hidden)]
    pub fn is_ahead(&self) -> bool {
        self.own_backend().is_some_and(|backend| backend.is_ahead)
    }

    /// Waits until every client can see all that this one has seen.
    #[doc(hidden)]
    pub async fn confirmed(&self) -> Result<()> {
        let Some(broker) = self.own_broker().filter(|_| self.is_ahead()) else { return Ok(()) };
        broker.landed().await.map_err(convert::error)
    }

    /// Whether it can see what the replica lacks: it is ahead, or the replica has a lag.
    #[doc(hidden)]
    pub fn outruns_replica(&self) -> bool {
        self.is_ahead() || self.own_broker().is_some_and(|broker| broker.lags())
    }

    /// Waits until the replica has all that it has seen.
    #[doc(hidden)]
    pub async fn replicated(&self) -> Result<()> {
        match self.own_broker().filter(Broker::lags) {
            Some(broker) => broker.replicated().await.map_err(convert::error),
            None => self.confirmed().await,
        }
    }
}
