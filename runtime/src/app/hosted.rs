//! What a job opens besides itself, and closes when it stops.

use semel_client::Client;
#[cfg(feature = "listen")]
use semel_client::{ListenConfig, Listener};

use crate::Error;
#[cfg(feature = "http")]
use crate::monitor::HttpServer;

#[derive(Default)]
pub(crate) struct Hosted {
    /// The broker, unless it is shared.
    pub broker: Option<Client>,
    #[cfg(feature = "http")]
    pub http: Option<HttpServer>,
    #[cfg(feature = "listen")]
    listener: Option<Listener>,
}

impl Hosted {
    #[cfg(feature = "http")]
    pub fn http_addr(&self) -> Option<std::net::SocketAddr> {
        self.http.as_ref().map(HttpServer::local_addr)
    }

    #[cfg(feature = "listen")]
    pub async fn listen(&mut self, client: &Client, config: ListenConfig) -> Result<(), Error> {
        let listener = client.listen(config).await.map_err(Error::of_settings)?;
        self.listener = Some(listener);
        Ok(())
    }

    #[cfg(feature = "listen")]
    pub fn listen_addr(&self) -> Option<std::net::SocketAddr> {
        self.listener.as_ref().map(Listener::local_addr)
    }

    pub async fn close(self) -> Result<(), Error> {
        #[cfg(feature = "listen")]
        if let Some(listener) = self.listener {
            listener.close().await;
        }
        #[cfg(feature = "http")]
        if let Some(server) = self.http {
            server.close().await;
        }
        match self.broker {
            Some(broker) => Ok(broker.close().await?),
            None => Ok(()),
        }
    }
}
