//! Serving the built-in broker to Kafka clients.

use std::any::Any;

use semel_broker::Broker;
use semel_broker::wire::{ListenConfig, ListenError, Listener, Server};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::client::Client;
use crate::embedded::Embedded;
use crate::error::{Error, ErrorKind, Result};

impl Client {
    /// Serves this client's built-in broker to Kafka clients until the [`Listener`] is closed or
    /// dropped. The runtime needs I/O as well as timers.
    ///
    /// ```
    /// use semel_client::{Client, ListenConfig};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), semel_client::Error> {
    /// let client = Client::in_memory();
    /// let listener = client.listen(ListenConfig::new("127.0.0.1:0")).await?;
    /// println!("bootstrap.servers={}", listener.local_addr());
    /// listener.close().await;
    /// # Ok(()) }
    /// ```
    pub async fn listen(&self, config: ListenConfig) -> Result<Listener> {
        let listener = Listener::bind(self.built_in_broker()?, config).await.map_err(convert)?;
        self.own_backend().inspect(|backend| backend.whereabouts().listens(&listener));
        Ok(listener)
    }

    /// One connection that speaks Kafka's protocol, with no socket and the default settings.
    #[doc(hidden)]
    pub fn connect_in_process(
        &self,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Sync + Unpin + use<>> {
        let server = Server::new(self.built_in_broker()?, ListenConfig::default());
        Ok(server.map_err(convert)?.connect())
    }

    fn built_in_broker(&self) -> Result<Broker> {
        let backend: &dyn Any = &*self.backend;
        let broker = backend.downcast_ref().map(Embedded::broker);
        broker.ok_or_else(|| Error::misuse("only the built-in broker can listen"))
    }
}

fn convert(error: ListenError) -> Error {
    match error {
        ListenError::Config(cause) => Error::config(cause),
        error => Error::new(ErrorKind::Other, error.to_string()),
    }
}
