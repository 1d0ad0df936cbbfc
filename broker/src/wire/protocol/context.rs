//! What a handler knows besides its request.

use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;

use crate::Broker;
use crate::api::{BrokerError, Call, IsolationLevel, Operation};
use crate::wire::ListenConfig;
use crate::wire::auth::{Limited, Login, Resource, Rights};
use crate::wire::budget::Account;
use crate::wire::config::Endpoint;
use crate::wire::resources::Resources;

/// The only broker, which leads every partition and coordinates everything.
pub(crate) const NODE_ID: BrokerId = BrokerId(1);

/// The state of one connection.
pub(crate) struct Session {
    pub resources: Arc<Resources>,
    pub account: Arc<Account>,
    pub login: Mutex<Login>,
    /// Where this client is told to find the broker.
    pub advertised: Endpoint,
    pub peer: IpAddr,
}

impl Session {
    pub fn new(resources: Arc<Resources>, advertised: Endpoint, peer: IpAddr) -> Self {
        let account = Account::new(resources.budget.clone());
        let login = Mutex::new(Login::new(resources.users.clone()));
        Self { resources, account, login, advertised, peer }
    }

    pub fn is_logged_in(&self) -> bool {
        self.login.lock().is_complete()
    }
}

/// The circumstances of one request.
///
/// Its strings and bytes, like the request's, keep the whole frame alive: copy what is stored.
#[derive(Clone)]
pub(crate) struct Context {
    pub session: Arc<Session>,
    pub version: i16,
    /// Empty if the client gave none.
    pub client_id: StrBytes,
}

impl Context {
    pub fn broker(&self) -> &Broker {
        &self.session.resources.broker
    }

    pub fn config(&self) -> &ListenConfig {
        &self.session.resources.config
    }

    /// What the client may do now.
    pub fn rights(&self) -> Rights {
        let Some(subject) = self.session.login.lock().subject() else { return Rights::All };
        let acls = self.broker().engine().acls();
        Rights::Limited(Limited { subject, peer: self.session.peer, acls })
    }

    /// As [`Broker::call`], if the client has all of these rights.
    pub fn call_if_allowed<C: Call>(
        &self,
        needed: &[(Operation, Resource<'_>)],
        request: C,
    ) -> impl Future<Output = Result<C::Response, BrokerError>> + Send + use<C> {
        let rights = self.rights();
        let allowed = needed.iter().try_for_each(|(operation, on)| rights.check(*operation, *on));
        let reply = allowed.map(|()| self.broker().call(request));
        async move { reply?.await }
    }
}

/// A topic's name for the broker, which may quote it once for each partition that it refuses.
/// One that is too long is cut, to a length that is still too long.
pub(crate) fn topic_name(sent: &str) -> Arc<str> {
    sent[..sent.floor_char_boundary(256)].into()
}

pub(crate) fn isolation(level: i8) -> IsolationLevel {
    match level {
        0 => IsolationLevel::ReadUncommitted,
        _ => IsolationLevel::ReadCommitted,
    }
}
