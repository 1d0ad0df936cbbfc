//! A relay in front of the listener, which counts and loses what passes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI16, AtomicUsize};
use std::sync::{Arc, Mutex};

use semel_client::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::Rig;

pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const JOIN_GROUP: i16 = 11;
pub const END_TRANSACTION: i16 = 26;
pub const COMMIT_OFFSETS_IN_TRANSACTION: i16 = 28;
pub const NO_REQUEST: i16 = -1;

pub struct Relay {
    pub address: String,
    /// Reaches the broker directly.
    pub direct: Client,
    /// A request of this kind arrives, and its connection breaks in place of the reply.
    pub loses_replies_to: AtomicI16,
    /// A request of this kind breaks its connection and does not arrive.
    pub loses: AtomicI16,
    /// The next request of this kind breaks its connection, and waits for [`deliver`](Self::deliver).
    pub delays: AtomicI16,
    delayed: Mutex<Option<(Vec<u8>, TcpStream)>>,
    pub lost: AtomicUsize,
    pub is_down: AtomicBool,
    pub fetched_bytes: AtomicUsize,
    pub connections: AtomicUsize,
}

impl Relay {
    pub async fn start(configure: impl FnOnce(KafkaConfig) -> KafkaConfig) -> (Arc<Self>, Rig) {
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, direct) = (front.local_addr().unwrap().to_string(), Client::in_memory());
        let config = ListenConfig::new("127.0.0.1:0").advertise(&address);
        let listener = direct.listen(config).await.unwrap();
        let relay = Arc::new(Self {
            address: address.clone(),
            direct: direct.clone(),
            loses_replies_to: NO_REQUEST.into(),
            loses: NO_REQUEST.into(),
            delays: NO_REQUEST.into(),
            delayed: Mutex::default(),
            lost: 0.into(),
            is_down: false.into(),
            fetched_bytes: 0.into(),
            connections: 0.into(),
        });
        let (theirs, back) = (relay.clone(), listener.local_addr());
        tokio::spawn(async move {
            while let Ok((client, _)) = front.accept().await {
                theirs.connections.fetch_add(1, SeqCst);
                tokio::spawn(theirs.clone().pass(client, TcpStream::connect(back).await.unwrap()));
            }
        });
        let client = Client::kafka(configure(KafkaConfig::new(address))).await.unwrap();
        (relay, Rig::on(client, Some((direct, listener))).await)
    }

    /// Returns once the broker has answered the delayed request.
    pub async fn deliver(&self) {
        let (request, mut broker) = self.delayed.lock().unwrap().take().unwrap();
        broker.write_all(&request).await.unwrap();
        frame(&mut broker).await.unwrap();
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream, mut broker: TcpStream) -> Option<()> {
        client.set_nodelay(true).ok()?;
        loop {
            let request = frame(&mut client).await?;
            let kind = i16::from_be_bytes([request[4], request[5]]);
            if self.is_down.load(SeqCst) || kind == self.loses.load(SeqCst) {
                self.lost.fetch_add(1, SeqCst);
                return None;
            }
            if self.delays.compare_exchange(kind, NO_REQUEST, SeqCst, SeqCst).is_ok() {
                *self.delayed.lock().unwrap() = Some((request, broker));
                return None;
            }
            broker.write_all(&request).await.ok()?;
            let reply = frame(&mut broker).await?;
            if kind == self.loses_replies_to.load(SeqCst) {
                self.lost.fetch_add(1, SeqCst);
                return None;
            }
            if kind == FETCH {
                self.fetched_bytes.fetch_add(reply.len(), SeqCst);
            }
            client.write_all(&reply).await.ok()?;
        }
    }
}

async fn frame(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let size = stream.read_u32().await.ok()?;
    let mut frame = size.to_be_bytes().to_vec();
    frame.resize(4 + size as usize, 0);
    stream.read_exact(&mut frame[4..]).await.ok().map(|_| frame)
}
