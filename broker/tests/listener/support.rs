//! A server on a simulated disk, and a client that sends whatever it is told to.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use semel_broker::api::{CreateTopicRequest, TokioClock, TopicConfig};
use semel_broker::wire::{ListenConfig, Server};
use semel_broker::{Broker, BrokerConfig, Driver};
use semel_storage::batch::Compression;
use semel_storage::disk::SimDisk;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep};

use crate::messages::*;

pub const SECOND: Duration = Duration::from_secs(1);

pub struct Rig {
    pub disk: SimDisk,
    pub broker: Broker,
    server: Server,
}

impl Rig {
    /// With [`TOPIC`], of two partitions.
    pub fn new() -> Self {
        Self::with(config())
    }

    pub fn with(config: ListenConfig) -> Self {
        Self::driven(Driver::Inline, config)
    }

    pub fn driven(driver: Driver, config: ListenConfig) -> Self {
        let rig = Self::open(SimDisk::new(1), driver, config);
        rig.create(TOPIC, TopicConfig::default());
        rig
    }

    pub fn after_power_cut(&self) -> Self {
        Self::open(self.disk.reboot(), Driver::Inline, config())
    }

    fn open(disk: SimDisk, driver: Driver, config: ListenConfig) -> Self {
        let settings = BrokerConfig::default().driver(driver).seed(1);
        let broker =
            Broker::open_with(Arc::new(disk.clone()), Arc::new(TokioClock::new()), settings)
                .unwrap();
        Self { disk, server: Server::new(broker.clone(), config).unwrap(), broker }
    }

    pub fn create(&self, name: &str, config: TopicConfig) {
        drop(self.broker.call(CreateTopicRequest { name: name.into(), partitions: 2, config }));
        self.broker.flush();
    }

    pub fn connect(&self) -> Connection {
        Connection::over(self.server.connect())
    }
}

pub fn config() -> ListenConfig {
    ListenConfig::new("127.0.0.1:0")
}

/// Lets every task run until it waits.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    sent: i32,
}

impl Connection {
    pub fn over(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), sent: 0 }
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        let id = self.send(version, request).await;
        self.receive::<R>(version, id).await
    }

    /// Gives the correlation id.
    pub async fn send<R: Request>(&mut self, version: i16, request: R) -> i32 {
        self.sent += 1;
        self.write(&frame(self.sent, version, &request)).await;
        self.sent
    }

    pub async fn receive<R: Request>(&mut self, version: i16, id: i32) -> R::Response {
        let mut reply = self.read().await.expect("the connection is open");
        let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, id);
        let response = R::Response::decode(&mut reply, version).unwrap();
        assert!(reply.is_empty(), "{} bytes follow the reply", reply.len());
        response
    }

    /// A server that has hung up shows at the next read.
    pub async fn write(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
        let _ = self.stream.flush().await;
    }

    pub async fn read(&mut self) -> Option<Bytes> {
        let size = self.stream.read_u32().await.ok()?;
        let mut reply = Vec::new();
        let read = (&mut self.stream).take(size.into()).read_to_end(&mut reply).await.ok()?;
        (read == size as usize).then(|| reply.into())
    }

    /// Waits for the server to hang up without a reply, and gives the whole seconds that took.
    pub async fn seconds_until_closed(&mut self) -> u64 {
        let start = Instant::now();
        assert_eq!(self.read().await, None);
        start.elapsed().as_secs()
    }

    pub async fn ping(&mut self) {
        assert_eq!(self.call(3, ApiVersionsRequest::default()).await.error_code, 0);
    }

    /// The error code and the base offset.
    pub async fn produce(&mut self, partition: i32, batch: Bytes) -> (i16, i64) {
        outcomes(&self.call(9, produce([(partition, batch)])).await)[0]
    }

    /// Checks that a write is taken and read back.
    pub async fn check_served(&mut self) {
        let (code, offset) = self.produce(1, batch(&["fine"], Compression::None, None)).await;
        assert_eq!(code, 0);
        assert_eq!(values(&self.call(12, fetch(1, offset)).await), ["fine"]);
    }
}

pub fn frame<R: Request>(id: i32, version: i16, request: &R) -> Vec<u8> {
    let mut body = BytesMut::new();
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(id);
    header.encode(&mut body, R::header_version(version)).unwrap();
    request.encode(&mut body, version).unwrap();
    sized(&body)
}

pub fn sized(body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(4 + body.len());
    frame.put_u32(body.len() as u32);
    frame.put_slice(body);
    frame
}
