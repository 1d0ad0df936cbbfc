//! Makes connections that are ready for requests.

use std::time::Duration;

use semel::client::Client;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::tls::Tls;
use super::{Connection, Stream, sasl};
use crate::kafka::settings::{Login, Settings};
use crate::kafka::{Error, Result};

pub struct Dialer {
    way: Way,
    client_id: String,
    /// The limit for connecting, and for each request.
    pub timeout: Duration,
}

enum Way {
    Network { tls: Option<Tls>, login: Option<Login> },
    InProcess(Client),
}

impl Dialer {
    pub fn network(settings: Settings, timeout: Duration) -> Result<Self> {
        let Settings { client_id, tls, login } = settings;
        let tls = tls.as_ref().map(Tls::load).transpose()?;
        Ok(Self { way: Way::Network { tls, login }, client_id, timeout })
    }

    /// Reaches this broker, whatever the address.
    pub fn in_process(broker: Client, timeout: Duration) -> Self {
        Self { way: Way::InProcess(broker), client_id: "semel".into(), timeout }
    }

    pub async fn dial(&self, address: &str) -> Result<Connection> {
        let stream = timeout(self.timeout, self.open(address)).await.map_err(|_| {
            let limit = humantime::format_duration(self.timeout);
            Error::passing(format!(
                "cannot connect to {address} within {limit}; check the address, or raise --timeout"
            ))
        })??;
        let mut connection = Connection {
            stream,
            address: address.into(),
            client_id: self.client_id.clone(),
            timeout: self.timeout,
            served: Vec::new(),
            correlation_id: 0,
        };
        connection.learn_versions().await?;
        if let Way::Network { login: Some(login), .. } = &self.way {
            sasl::log_in(&mut connection, login).await?;
        }
        Ok(connection)
    }

    async fn open(&self, address: &str) -> Result<Box<dyn Stream>> {
        let tls = match &self.way {
            Way::Network { tls, .. } => tls,
            Way::InProcess(broker) => {
                return Ok(Box::new(broker.connect_in_process().map_err(Error::new)?));
            }
        };
        let socket = TcpStream::connect(address).await;
        let socket = socket.and_then(|it| it.set_nodelay(true).map(|()| it)).map_err(|cause| {
            Error::passing(format!(
                "cannot connect to {address}: {cause}; check that a broker listens there"
            ))
        })?;
        match tls {
            Some(tls) => tls.secure(socket, address).await,
            None => Ok(Box::new(socket)),
        }
    }
}
