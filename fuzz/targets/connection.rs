//! Any series of requests leaves a broker that serves, and that can start again.
#![no_main]

use std::alloc::System;
use std::sync::Arc;

use cap::Cap;
use semel_broker::api::{CreateTopicRequest, MetadataRequest, TokioClock, TopicConfig};
use semel_broker::wire::{ListenConfig, Server};
use semel_broker::{Broker, BrokerConfig, Driver};
use semel_storage::disk::SimDisk;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 256 << 20);

fn open(disk: SimDisk) -> Broker {
    let config = BrokerConfig::default().driver(Driver::Inline).seed(1).max_partitions(16);
    Broker::open_with(Arc::new(disk), Arc::new(TokioClock::new()), config).unwrap()
}

/// Each request is a byte each of length, API and version, and then what follows the client id.
async fn run(mut input: &[u8]) {
    let disk = SimDisk::new(1);
    let broker = open(disk.clone());
    let config = TopicConfig::default();
    broker.call(CreateTopicRequest { name: "t".into(), partitions: 2, config }).await.unwrap();
    let server = Server::new(broker.clone(), ListenConfig::new("127.0.0.1:0")).unwrap();

    while let [length, key, version, rest @ ..] = input {
        let body;
        (body, input) = rest.split_at(rest.len().min(usize::from(*length)));
        let size = (body.len() as u32 + 10).to_be_bytes();
        let header = [0, *key, 0, *version, 0, 0, 0, 1, 0xff, 0xff];
        let mut stream = server.connect();
        stream.write_all(&[&size[..], &header, body].concat()).await.unwrap();
        // A reply, a hang-up or, after a write without acks, the idle timeout.
        let _ = stream.read_u32().await;
    }
    let topics = broker.call(MetadataRequest::default()).await.unwrap();
    assert_eq!(open(disk.reboot()).call(MetadataRequest::default()).await.unwrap(), topics);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(run(input));
});
