//! Clients that stall, trickle or never read.

use kafka_protocol::messages::FetchRequest;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};

use crate::messages::*;
use crate::support::*;

const LARGE: usize = 900 << 10;

fn short_of_memory() -> Rig {
    Rig::with(config().max_buffered_bytes(1 << 20).max_request_bytes(1 << 20))
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stalls_or_idles_is_closed() {
    let rig = Rig::new();
    let request = frame(1, 9, &produce([(0, batch_of_size(100))]));
    for (sent, seconds) in [(0, 600), (2, 30), (50, 30)] {
        let mut client = rig.connect();
        client.write(&request[..sent]).await;
        rig.connect().check_served().await;
        assert_eq!(client.seconds_until_closed().await, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_client_is_served_while_it_is_in_nobody_s_way() {
    let mut client = Rig::new().connect();
    for piece in frame(1, 9, &produce([(0, batch_of_size(LARGE))])).chunks(100 << 10) {
        client.write(piece).await;
        sleep(20 * SECOND).await;
    }
    assert!(client.read().await.is_some());
    assert_eq!(values(&client.call(12, fetch(0, 0)).await)[0].len(), LARGE);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_reads_is_closed() {
    let rig = Rig::new();
    let (mut deaf, mut bystander) = (rig.connect(), rig.connect());
    bystander.produce(0, batch_of_size(LARGE)).await;
    let (request, start) = (frame(1, 12, &fetch(0, 0)), Instant::now());
    let asking = async { while deaf.stream.write_all(&request).await.is_ok() {} };
    tokio::join!(asking, async {
        sleep(SECOND).await;
        bystander.check_served().await;
        assert_eq!(start.elapsed().as_secs(), 1);
    });
    assert_eq!(start.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_claimed_size_takes_no_memory() {
    let rig = short_of_memory();
    let mut liars = Vec::from_iter((0..100).map(|_| rig.connect()));
    for liar in &mut liars {
        liar.write(&[0, 0x10, 0, 0, 0, 0]).await;
    }
    settle().await;
    let start = Instant::now();
    assert_eq!(rig.connect().produce(0, batch_of_size(LARGE)).await, (0, 0));
    assert_eq!(start.elapsed().as_secs(), 0);
}

#[tokio::test(start_paused = true)]
async fn those_who_trickle_requests_make_way_when_memory_is_short() {
    let rig = short_of_memory();
    let trickle = |mut client: Connection| async move {
        client.write(&frame(1, 9, &produce([(0, batch_of_size(LARGE))]))[..LARGE / 2]).await;
        while client.stream.write_all(b"x").await.is_ok() {
            sleep(SECOND / 10).await;
        }
    };
    let tricklers = [(); 2].map(|()| tokio::spawn(trickle(rig.connect())));
    settle().await;
    let start = Instant::now();
    rig.connect().check_served().await;
    assert_eq!(start.elapsed().as_secs(), 0, "a small request waits for nobody");
    assert_eq!(rig.connect().produce(0, batch_of_size(LARGE)).await, (0, 0));
    assert!((1..=3).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    sleep(SECOND).await;
    assert!(tricklers.iter().any(|trickler| trickler.is_finished()));
}

#[tokio::test(start_paused = true)]
async fn unread_replies_are_bounded_and_make_way() {
    let rig = short_of_memory();
    let mut bystander = rig.connect();
    bystander.produce(0, batch_of_size(LARGE)).await;
    let mut deaf = Vec::from_iter((0..20).map(|_| rig.connect()));
    for client in &mut deaf {
        client.send(12, fetch(0, 0)).await;
    }
    settle().await;
    let start = Instant::now();
    bystander.check_served().await;
    assert_eq!(start.elapsed().as_secs(), 0, "a small request waits for nobody");
    assert_eq!(values(&bystander.call(12, fetch(0, 0)).await).len(), 1);
    // One or two such replies fit at a time, and their clients are closed after two seconds.
    assert!((18..=50).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    for client in &mut deaf[..18] {
        assert_eq!(client.read().await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn many_honest_clients_take_turns_at_scarce_memory() {
    let rig = short_of_memory();
    let write =
        |mut client: Connection| async move { client.produce(0, batch_of_size(LARGE)).await };
    let writers = Vec::from_iter((0..20).map(|_| tokio::spawn(write(rig.connect()))));
    for writer in writers {
        assert_eq!(writer.await.unwrap().0, 0);
    }
    let read = |mut client: Connection| async move { client.call(12, fetch(0, 0)).await };
    let readers = Vec::from_iter((0..20).map(|_| tokio::spawn(read(rig.connect()))));
    for reader in readers {
        assert!(!values(&reader.await.unwrap()).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_wide_long_poll_makes_way_when_memory_is_short() {
    let rig = short_of_memory();
    let wide = new_topic("wide", 1200);
    rig.connect().call(7, create([wide])).await;
    let mut poll = fetch_all(0..1200, 0).with_max_wait_ms(i32::MAX);
    poll.topics[0].topic = text("wide");
    let mut poller = rig.connect();
    poller.send(12, poll).await;
    settle().await;
    let start = Instant::now();
    assert_eq!(rig.connect().produce(0, batch_of_size(LARGE)).await, (0, 0));
    assert!((9..=10).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    assert_eq!(poller.read().await, None);
}

#[tokio::test(start_paused = true)]
async fn waiting_fetches_hold_no_memory() {
    let rig = short_of_memory();
    let mut readers = Vec::from_iter((0..50).map(|_| rig.connect()));
    for reader in &mut readers {
        reader.send(12, fetch(1, 0).with_max_wait_ms(i32::MAX)).await;
    }
    sleep(60 * SECOND).await;
    let (mut writer, start) = (rig.connect(), Instant::now());
    writer.produce(0, batch_of_size(LARGE)).await;
    writer.produce(1, batch_of_size(1)).await;
    for reader in &mut readers {
        assert_eq!(values(&reader.receive::<FetchRequest>(12, 1).await), ["x"]);
    }
    assert_eq!(start.elapsed().as_secs(), 0);
}
