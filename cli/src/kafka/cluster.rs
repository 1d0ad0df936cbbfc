//! Finds the broker that a request belongs to, and tries again when that changes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::select_ok;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataResponse};
use tokio::time::{Instant, sleep};

use super::Partition;
use super::api::{Api, text};
use super::connection::{Connection, Dialer};
use super::error::{Error, Result, check_told};

/// How many groups or transactions are asked about side by side, each on its own connection.
pub(super) const CALLS_AT_ONCE: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Calls may run side by side on one thread, and may be cancelled.
pub struct Cluster {
    dialer: Dialer,
    seeds: Vec<String>,
    /// Connections without a call, by address. A call takes one out, and returns it if it succeeds.
    idle: RefCell<BTreeMap<String, Vec<Connection>>>,
    known: RefCell<Known>,
}

#[derive(Default)]
struct Known {
    /// Who is asked for metadata. Keeping to one broker keeps its answers in order.
    informant: Option<String>,
    addresses: BTreeMap<i32, String>,
    controller: Option<i32>,
    leaders: BTreeMap<Partition, i32>,
}

#[derive(Clone, Copy)]
pub enum Route<'a> {
    Any,
    Broker(i32),
    Controller,
    GroupCoordinator(&'a str),
    TransactionCoordinator(&'a str),
}

impl Cluster {
    /// Fails without a second attempt, so that a wrong address shows at once.
    pub async fn connect(dialer: Dialer, seeds: Vec<String>) -> Result<Self> {
        let cluster = Self { dialer, seeds, idle: RefCell::default(), known: RefCell::default() };
        cluster.metadata(Some(&[]), false).await.map_err(|error| match error.is_passing() {
            // A broker hangs up without a word on a client that has not logged in.
            true => error.reworded(|it| {
                format!("{it} (if it needs TLS or a login, set -X security.protocol to match)")
            }),
            false => error,
        })?;
        Ok(cluster)
    }

    pub fn timeout(&self) -> Duration {
        self.dialer.timeout
    }

    /// How long a broker may work on a request, so that its refusal comes before our timeout.
    pub(super) fn broker_timeout_ms(&self) -> i32 {
        (self.timeout().as_millis() * 4 / 5).try_into().unwrap_or(i32::MAX)
    }

    pub(super) fn brokers(&self) -> Vec<i32> {
        self.known.borrow().addresses.keys().copied().collect()
    }

    pub(super) fn known_leader(&self, partition: &Partition) -> Option<i32> {
        self.known.borrow().leaders.get(partition).copied()
    }

    /// Sends a request until `read` accepts the reply, fails for good, or time is up.
    pub(super) async fn ask<R: Api, T>(
        &self,
        route: Route<'_>,
        request: &R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.retry(async || read(self.send(route, request).await?)).await
    }

    /// Repeats `attempt` while it fails in passing. None starts after the timeout.
    pub(super) async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let (deadline, mut pause) = (Instant::now() + self.timeout(), FIRST_PAUSE);
        loop {
            match attempt().await {
                Err(error) if error.is_passing() && Instant::now() + pause < deadline => {}
                Err(error) => return Err(error.lasting()),
                done => return done,
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            let mut known = self.known.borrow_mut();
            known.controller = None;
            known.leaders.clear();
        }
    }

    /// One attempt at a request.
    pub(super) async fn send<R: Api>(&self, route: Route<'_>, request: &R) -> Result<R::Response> {
        let address = match route {
            Route::Any => self.informant().await?,
            Route::Broker(id) => self.address(id)?,
            Route::Controller => self.controller().await?,
            Route::GroupCoordinator(group) => self.coordinator(0, group).await?,
            Route::TransactionCoordinator(id) => self.coordinator(1, id).await?,
        };
        self.call(&address, request).await
    }

    pub(super) async fn serves<R: Api>(&self) -> Result<bool> {
        let address = self.informant().await?;
        let connection = self.take(&address).await?;
        let is_served = connection.version::<R>().is_some();
        self.put_back(&address, connection);
        Ok(is_served)
    }

    /// One attempt to learn of these topics, or of all, and of the brokers.
    pub(super) async fn metadata(
        &self,
        topics: Option<&[&str]>,
        create: bool,
    ) -> Result<MetadataResponse> {
        let request = metadata_request(topics).with_allow_auto_topic_creation(create);
        let reply = self.call(&self.informant().await?, &request).await?;
        let mut known = self.known.borrow_mut();
        known.addresses =
            reply.brokers.iter().map(|it| (it.node_id.0, join(&it.host, it.port))).collect();
        known.controller = Some(reply.controller_id.0);
        for topic in &reply.topics {
            let Some(name) = &topic.name else { continue };
            for partition in topic.partitions.iter().filter(|it| it.leader_id.0 >= 0) {
                let (index, leader) = (partition.partition_index, partition.leader_id.0);
                known.leaders.insert(Partition::new(name, index), leader);
            }
        }
        Ok(reply)
    }

    async fn informant(&self) -> Result<String> {
        let mut candidates = self.seeds.clone();
        {
            let known = self.known.borrow();
            if let Some(address) = &known.informant {
                return Ok(address.clone());
            }
            candidates
                .extend(known.addresses.values().filter(|it| !self.seeds.contains(it)).cloned());
        }
        // All at once, so that a silent broker costs no time while another answers.
        let attempts = candidates.iter().map(|address| {
            Box::pin(async move { self.dialer.dial(address).await.map(|it| (address, it)) })
        });
        let ((address, connection), _) = select_ok(attempts).await?;
        self.put_back(address, connection);
        self.known.borrow_mut().informant = Some(address.clone());
        Ok(address.clone())
    }

    async fn controller(&self) -> Result<String> {
        let known = self.known.borrow().controller;
        self.address(match known {
            Some(id) => id,
            None => self.metadata(Some(&[]), false).await?.controller_id.0,
        })
    }

    async fn coordinator(&self, key_type: i8, key: &str) -> Result<String> {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
        let reply = self.call(&self.informant().await?, &request).await?;
        let action = format_args!("find the coordinator of {key}");
        check_told(reply.error_code, &reply.error_message, action)?;
        Ok(join(&reply.host, reply.port))
    }

    fn address(&self, id: i32) -> Result<String> {
        let address = self.known.borrow().addresses.get(&id).cloned();
        address.ok_or_else(|| Error::passing(format!("broker {id} is not in the cluster now")))
    }

    async fn call<R: Api>(&self, address: &str, request: &R) -> Result<R::Response> {
        let attempt = async {
            let mut connection = self.take(address).await?;
            let reply = connection.call(request).await?;
            self.put_back(address, connection);
            Ok(reply)
        };
        attempt.await.inspect_err(|_| {
            self.idle.borrow_mut().remove(address);
            self.known.borrow_mut().informant.take_if(|it| it == address);
        })
    }

    async fn take(&self, address: &str) -> Result<Connection> {
        let idle = self.idle.borrow_mut().get_mut(address).and_then(Vec::pop);
        match idle {
            Some(connection) => Ok(connection),
            None => self.dialer.dial(address).await,
        }
    }

    fn put_back(&self, address: &str, connection: Connection) {
        self.idle.borrow_mut().entry(address.into()).or_default().push(connection);
    }
}

/// Asks of these topics, or of all, without creating any.
pub(super) fn metadata_request(topics: Option<&[&str]>) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

fn join(host: &str, port: i32) -> String {
    match host.contains(':') && !host.starts_with('[') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}
