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
    ///
    /// # Requests
    ///
    /// Produce requests that are in flight together share a sync, on one connection or many. Other requests take
    /// their turn on their connection, and replies keep the order of the requests. Each batch is checked record by
    /// record, and then stored and served as it came. Only its offset, its leader epoch and, if need be, its
    /// greatest timestamp change. A false count, offset or checksum gets `INVALID_RECORD` or `CORRUPT_MESSAGE`.
    ///
    /// # Memory and files
    ///
    /// A request is charged as its bytes arrive, and a waiting fetch is charged nothing for its reply. Each
    /// connection has 64 KiB of its own, so small requests never wait. Larger requests and fetches queue for
    /// [`ListenConfig::max_buffered_bytes`], which one of them at a time may overdraw.
    ///
    /// While any is queued, a client that holds shared memory must move 1 MiB a second. It is closed once it is 2
    /// seconds behind. A large request that waits for 10 seconds meanwhile, as a long poll may, is closed too.
    /// Other replies are counted once they are made. One over 64 KiB closes its connection if twice the limit, plus
    /// the largest request, is in use.
    ///
    /// Decompression has memory of its own, for four requests of up to 16 MiB and one larger one. The broker holds
    /// a file for each connection and each read under way, and at most 256 segments for writing.
    ///
    /// # Assignors of the consumer protocol
    ///
    /// `uniform` gives each member about as many partitions, and leaves them where they are if it can. `range`
    /// gives each a run of each topic, so that topics with the same size and readers are split alike. A partition
    /// goes to its new owner once the old one has given it up. A restart of the broker moves nothing.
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
