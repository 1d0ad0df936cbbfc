//! Requests of every API and version that is advertised.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::Decodable;
use semel_broker::api::{CreateTopicRequest, TokioClock, TopicConfig};
use semel_broker::wire::{ListenConfig, Server, parse_request};
use semel_broker::{Broker, BrokerConfig, Driver};
use semel_storage::disk::SimDisk;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::damage;
use crate::generate::{is_reply, is_request, request};

const API_VERSIONS: [u8; 10] = [0, 18, 0, 0, 0, 0, 0, 0, 0, 0];

async fn server() -> Server {
    let config = BrokerConfig::default().driver(Driver::Inline).seed(1).max_partitions(100);
    let broker = Broker::open_with(Arc::new(SimDisk::new(1)), Arc::new(TokioClock::new()), config);
    let broker = broker.unwrap();
    let topic =
        CreateTopicRequest { name: "t".into(), partitions: 2, config: TopicConfig::default() };
    broker.call(topic).await.unwrap();
    Server::new(broker, ListenConfig::new("127.0.0.1:0")).unwrap()
}

/// Sends one frame on a new connection, and gives the first reply. Another request follows it, so
/// that there is one unless the server hangs up.
async fn ask(server: &Server, frame: &[u8]) -> Option<Bytes> {
    let mut stream = server.connect();
    for frame in [frame, &API_VERSIONS] {
        stream.write_u32(frame.len() as u32).await.ok()?;
        stream.write_all(frame).await.ok()?;
    }
    let mut reply = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut reply).await.ok()?;
    Some(reply.into())
}

async fn served(server: &Server) -> Vec<(ApiKey, i16)> {
    let mut reply = ask(server, &API_VERSIONS).await.unwrap();
    reply.advance(4);
    let apis = ApiVersionsResponse::decode(&mut reply, 0).unwrap().api_keys;
    let each = apis.into_iter().flat_map(|api| {
        let key = ApiKey::try_from(api.api_key).unwrap();
        (api.min_version..=api.max_version).map(move |version| (key, version))
    });
    // These are advertised only for the sake of older librdkafka.
    each.filter(|api| !matches!(api, (ApiKey::Produce, ..3))).collect()
}

fn wants_reply(key: ApiKey, version: i16, mut frame: &[u8]) -> bool {
    RequestHeader::decode(&mut frame, key.request_header_version(version)).unwrap();
    key != ApiKey::Produce || ProduceRequest::decode(&mut frame, version).unwrap().acks != 0
}

#[tokio::test(start_paused = true)]
async fn every_well_formed_request_gets_a_well_formed_reply() {
    for seed in 0..20 {
        let (server, rng) = (server().await, &mut Rng::with_seed(seed));
        let mut apis = served(&server).await;
        rng.shuffle(&mut apis);
        for (key, version) in apis {
            let frame = request(key, version, rng);
            if wants_reply(key, version, &frame) {
                let reply = ask(&server, &frame).await;
                let is_sound = reply.clone().is_some_and(|reply| is_reply(key, version, reply));
                assert!(is_sound, "seed {seed}: {key:?} {version} {frame:?} got {reply:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_request_is_refused_or_is_what_the_unguarded_decoder_reads() {
    let apis = served(&server().await).await;
    let (mut accepted, mut refused) = (0, 0);
    for (seed, (key, version)) in (0..30_000).zip(apis.into_iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let mut frame = request(key, version, rng);
        let cut = Bytes::copy_from_slice(&frame[..rng.usize(..frame.len())]);
        assert!(parse_request(cut).is_err(), "seed {seed}: part of a request was accepted");

        (0..rng.u8(1..3)).for_each(|_| damage(&mut frame, 8, rng));
        match parse_request(frame.clone().into()) {
            Ok(charged) => {
                assert!(charged <= 128 * frame.len() * 2, "seed {seed}");
                assert!(is_request(key, version, frame.clone().into()), "seed {seed}: {frame:?}");
                accepted += 1;
            }
            Err(_) => refused += 1,
        }
    }
    assert!(accepted > 3_000 && refused > 3_000, "{accepted} accepted and {refused} refused");
}
