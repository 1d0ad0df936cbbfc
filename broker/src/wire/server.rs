//! Serving connections, wherever they come from.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::io::{AsyncRead, AsyncWrite, duplex};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::config::Endpoint;
use super::connection::{self, Stream};
use super::error::Hangup;
use super::protocol::Session;
use super::resources::Resources;
use super::tls::Tls;
use super::{ListenConfig, ListenError};
use crate::Broker;

/// Stands in for a socket's buffer.
const PIPE_BYTES: usize = 64 << 10;

/// Speaks Kafka's protocol for a broker, without a socket. Clones share the limits.
#[derive(Clone)]
pub struct Server {
    resources: Arc<Resources>,
    tls: Option<Tls>,
    /// `None` to tell each client the address that it reached.
    advertised: Option<Endpoint>,
}

impl Server {
    /// Checks the settings and reads the files that they name. This blocks.
    pub fn new(broker: Broker, config: ListenConfig) -> Result<Self, ListenError> {
        let advertised = config.advertised.as_deref().map(parse_advertised).transpose()?;
        let tls = config.tls.as_ref().map(|(chain, key)| Tls::load(chain, key)).transpose()?;
        Ok(Self { resources: Arc::new(Resources::new(broker, config)?), tls, advertised })
    }

    /// A connection within this process, served by a task on the current tokio runtime until it
    /// is dropped. Every setting applies to it but the count of connections.
    pub fn connect(&self) -> impl AsyncRead + AsyncWrite + Send + Sync + Unpin + use<> {
        let (ours, theirs) = duplex(PIPE_BYTES);
        let here = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 9092);
        tokio::spawn(self.clone().serve(Box::new(ours), here, here.ip()));
        theirs
    }

    pub(super) fn advertise_by_default(&mut self, endpoint: Endpoint) {
        self.advertised.get_or_insert(endpoint);
    }

    pub(super) fn note_listening(&self) {
        self.resources.is_listening.store(true, Ordering::Relaxed);
        self.resources.warn_if_acls_are_weak();
    }

    pub(super) async fn serve_socket(self, socket: TcpStream, peer: SocketAddr) {
        // These fail only if the client has gone already.
        if let (Ok(()), Ok(reached)) = (socket.set_nodelay(true), socket.local_addr()) {
            self.serve(Box::new(socket), reached, peer.ip().to_canonical()).await;
        }
    }

    async fn serve(self, stream: Box<dyn Stream>, reached: SocketAddr, peer: IpAddr) {
        let Self { resources, tls, advertised } = self;
        let login_by = Instant::now() + resources.config.login_timeout;
        let secured = match tls {
            // Boxed, so that connections do not all pay for the handshake's size.
            Some(tls) => Box::pin(timeout_at(login_by, tls.accept(stream)))
                .await
                .unwrap_or_else(|_| Err(Hangup::refused("its TLS handshake took too long"))),
            None => Ok(stream),
        };
        let session = Session::new(resources, advertised.unwrap_or_else(|| reached.into()), peer);
        let hangup = match secured {
            Ok(stream) => connection::serve(stream, Arc::new(session), login_by).await,
            Err(hangup) => hangup,
        };
        match hangup {
            Hangup::Gone(cause) => tracing::debug!(%peer, %cause, "a connection ended"),
            Hangup::Refused(cause) => tracing::warn!(%peer, %cause, "closed a connection"),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("config", &self.resources.config).finish_non_exhaustive()
    }
}

fn parse_advertised(address: &str) -> Result<Endpoint, ListenError> {
    let endpoint = Endpoint::parse(address)?;
    if endpoint.port == 0 || endpoint.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return Err(ListenError::Config(format!(
            "clients cannot connect to {address}; advertise the host and port that they reach"
        )));
    }
    Ok(endpoint)
}
