//! Real sockets on loopback, and a real disk.

use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use semel_broker::wire::Listener;
use semel_broker::{Broker, BrokerConfig};
use semel_storage::batch::Compression;
use tokio::net::TcpStream;

use crate::messages::*;
use crate::support::*;

async fn connect(listener: &Listener) -> Connection {
    Connection::over(TcpStream::connect(listener.local_addr()).await.unwrap())
}

#[tokio::test]
async fn connections_are_limited_and_end_with_their_listener() {
    let broker = Rig::new().broker;
    let listener = Listener::bind(broker.clone(), config().max_connections(2)).await.unwrap();
    let (mut first, mut second) = (connect(&listener).await, connect(&listener).await);
    assert_eq!(connect(&listener).await.read().await, None);
    let advertised = first.call(12, metadata([])).await.brokers.remove(0);
    assert_eq!(
        format!("{}:{}", advertised.host, advertised.port),
        listener.local_addr().to_string()
    );

    second.write(&[0xff; 4]).await;
    assert_eq!(second.read().await, None);
    connect(&listener).await.check_served().await;

    let same = semel_broker::wire::ListenConfig::new(listener.local_addr().to_string());
    let refusal = Listener::bind(broker, same).await.unwrap_err().to_string();
    assert!(refusal.contains("cannot listen on 127.0.0.1"), "{refusal}");
    listener.close().await;
    assert_eq!(first.read().await, None);
}

/// Runs itself again under the limit, which then has to hold both ends of each connection.
#[cfg(unix)]
#[tokio::test]
async fn a_thousand_connections_and_partitions_fit_in_4096_open_files() {
    const UNDER_LIMIT: &str = "SEMEL_TEST_UNDER_LIMIT";
    const COUNT: i32 = 1000;
    if std::env::var_os(UNDER_LIMIT).is_none() {
        let child = std::process::Command::new("sh")
            .args(["-c", r#"ulimit -n 4096 && exec "$0" fit_in_4096_open_files"#])
            .arg(std::env::current_exe().unwrap())
            .env(UNDER_LIMIT, "1")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&child.stdout).contains("ok. 1 passed"), "{child:?}");
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    // Every batch goes straight to its partition's file, and is read back from there.
    let broker = Broker::open(dir.path(), BrokerConfig::default().bulk_bytes(1)).unwrap();
    let listener = Listener::bind(broker, config()).await.unwrap();
    let created = connect(&listener).await.call(7, create([new_topic(TOPIC, COUNT)])).await;
    assert_eq!(created.topics[0].error_code, 0);

    let mut clients = Vec::new();
    for _ in 0..COUNT {
        clients.push(connect(&listener).await);
    }
    for (at, client) in (0..).zip(&mut clients) {
        client.send(9, produce([(at, batch(&[&at.to_string()], Compression::None, None))])).await;
        client.send(12, fetch((at + 1) % COUNT, 0).with_max_wait_ms(60_000)).await;
    }
    for (at, client) in (0..).zip(&mut clients) {
        assert_eq!(outcomes(&client.receive::<ProduceRequest>(9, 1).await), [(0, 0)]);
        let found = client.receive::<FetchRequest>(12, 2).await;
        assert_eq!(values(&found), [((at + 1) % COUNT).to_string()]);
    }
    let everything = values(&clients[0].call(12, fetch_all(0..COUNT, 0)).await);
    assert_eq!(everything, Vec::from_iter((0..COUNT).map(|at| at.to_string())));
}
