//! Accepting sockets.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep};

use super::config::Endpoint;
use super::{ListenConfig, ListenError, Server};
use crate::Broker;

/// Room for a fleet of clients that reconnect together.
const BACKLOG: u32 = 4096;
/// An accept that failed for want of files fails again until some are closed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A port on which the broker serves Kafka clients. Dropping it closes the port and every
/// connection; the broker goes on.
#[derive(Debug)]
#[must_use = "dropping a listener stops it"]
pub struct Listener {
    local_addr: SocketAddr,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
    entrance: Arc<Entrance>,
}

/// What a client needs to know of a [`Listener`].
#[derive(Debug)]
pub struct Entrance {
    /// `HOST:PORT`.
    pub address: String,
    /// Whether it accepts only TLS.
    pub has_tls: bool,
    /// Whether it asks for a login.
    pub has_users: bool,
}

impl Listener {
    /// Starts listening, on the current tokio runtime, which needs I/O and timers.
    #[doc(hidden)]
    pub async fn bind(broker: Broker, config: ListenConfig) -> Result<Self, ListenError> {
        let (address, max_connections) = (config.address.clone(), config.max_connections);
        let failed = |cause| ListenError::Bind { address: address.clone(), cause };
        let Endpoint { host, port } = Endpoint::parse(&address)?;
        let mut resolved: Vec<_> = lookup_host((&*host, port)).await.map_err(failed)?.collect();
        // Of the addresses of a name, clients most often try the IPv4 one first.
        resolved.sort_by_key(SocketAddr::is_ipv6);
        config.check_exposure(&resolved)?;

        let (advertised, has_tls) = (config.advertised.clone(), config.tls.is_some());
        let has_users = config.users.is_some() || config.users_file.is_some();
        let server = spawn_blocking(|| Server::new(broker, config)).await;
        let mut server = server.map_err(|error| failed(error.into()))??;
        let socket = bind_any(&resolved).map_err(failed)?;
        let local_addr = socket.local_addr().map_err(failed)?;
        let own = match local_addr.ip().is_unspecified() {
            true if local_addr.is_ipv4() => "127.0.0.1",
            true => "[::1]",
            false => address.rsplit_once(':').map_or(&*address, |(host, _)| host),
        };
        let address = advertised.unwrap_or_else(|| format!("{own}:{}", local_addr.port()));
        let entrance = Arc::new(Entrance { address, has_tls, has_users });
        if !local_addr.ip().is_unspecified() {
            server.advertise_by_default(Endpoint { host, port: local_addr.port() });
        }
        server.note_listening();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(accept(socket, server, max_connections, stopped));
        Ok(Self { local_addr, stop, task, entrance })
    }

    /// It lasts for as long as the listener does.
    #[doc(hidden)]
    pub fn entrance(&self) -> Weak<Entrance> {
        Arc::downgrade(&self.entrance)
    }

    /// The address listened on, with the port that was picked for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Closes the port and every connection, and waits until they are closed. A request that
    /// has had no reply may still take effect.
    pub async fn close(self) {
        drop(self.stop);
        // It fails only if the runtime is shutting down, which closes everything too.
        let _ = self.task.await;
    }
}

fn bind_any(addresses: &[SocketAddr]) -> io::Result<TcpListener> {
    let bind = |address: &SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // A restart must not wait for old connections. On Windows this would let ports be stolen.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(*address)?;
        socket.listen(BACKLOG)
    };
    let (first, others) = addresses.split_first().ok_or(io::ErrorKind::AddrNotAvailable)?;
    bind(first).or_else(|error| match error.kind() {
        // Another address of the same name would leave clients talking to the other program.
        io::ErrorKind::AddrInUse => Err(error),
        _ => others.iter().find_map(|address| bind(address).ok()).ok_or(error),
    })
}

async fn accept(
    socket: TcpListener,
    server: Server,
    max_connections: usize,
    mut stopped: oneshot::Receiver<()>,
) {
    let mut connections = JoinSet::new();
    let mut quiet_until = Instant::now();
    let mut warn = |cause: &dyn std::fmt::Display| {
        if Instant::now() >= quiet_until {
            quiet_until = Instant::now() + WARNING_INTERVAL;
            tracing::warn!(%cause, "cannot take more connections");
        }
    };
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => break,
            Some(_) = connections.join_next() => {}
            accepted = socket.accept() => match accepted {
                Ok((stream, peer)) if connections.len() < max_connections => {
                    connections.spawn(server.clone().serve_socket(stream, peer));
                }
                Ok(_) => warn(&format_args!("{max_connections} are open; raise max_connections")),
                Err(error) => {
                    warn(&error);
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(socket);
    connections.shutdown().await;
}
