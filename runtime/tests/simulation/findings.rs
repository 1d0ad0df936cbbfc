//! What the simulator has found in the runtime, kept apart from any seed.

use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{Client, ProducerConfig, ProducerRecord, TopicPartition};
use semel::{App, ErrorKind, Job, Runtime, Text, Topic};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn input() -> Topic<(), Text> {
    Topic::text("in").partitions(1)
}

async fn start(runtime: Runtime) -> App {
    let job = Job::new("copy");
    job.read(&input()).write(&Topic::text("out").partitions(1));
    runtime.threads(0).shards(1).start(&job).await.unwrap()
}

/// Starts an instance whose fetch is then held up, while a record is written, perhaps read by a second
/// instance, and deleted.
async fn left_behind(runtime: fn(&Client) -> Runtime, is_replaced: bool) -> App {
    let (client, faults) = (Client::in_memory(), Faults::new());
    let first = start(runtime(&faults.wrap(&client).unwrap())).await;
    first.drain().await.unwrap();
    faults.inject(Target::Fetch, Fault::DelayRequest(SECOND * 28));
    while faults.injected() == 0 {
        sleep(SECOND / 10).await;
    }
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    producer.send(ProducerRecord::new("in").value("a")).await.unwrap().await.unwrap();
    if is_replaced {
        let second = start(runtime(&client)).await;
        second.drain().await.unwrap();
        second.shutdown().await.unwrap();
    }
    client.admin().delete_records(&TopicPartition::new("in", 0), None).await.unwrap();
    first
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_successor_has_read_what_is_deleted_is_told_that_it_is_fenced() {
    let error = left_behind(Runtime::on, true).await.stopped().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced, "{error}");
}

#[tokio::test(start_paused = true)]
async fn input_that_is_deleted_unread_stops_a_job_alone_or_in_a_cluster() {
    for runtime in [Runtime::on, |client: &Client| Runtime::on(client).as_cluster()] {
        let app = left_behind(runtime, false).await;
        let error = timeout(SECOND * 60, app.stopped()).await.unwrap().unwrap_err();
        // It finds out at a fetch, or when it takes up its shards.
        let said = ["offset 0 of in-0 has been deleted", "offsets 0 to 0 of in-0 were deleted"];
        assert!(said.iter().any(|words| error.to_string().contains(words)), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_joins_its_group_on_a_full_disk_waits_for_room() {
    let (client, faults) = (Client::in_memory(), Faults::new());
    for _ in 0..5 {
        faults.inject(Target::Group, Fault::Refuse(semel::client::ErrorKind::DiskFull));
    }
    let app = start(Runtime::on(&faults.wrap(&client).unwrap()).as_cluster()).await;
    app.send(&input(), (), "a".into()).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!((faults.injected(), app.stats().records_read), (5, 1));
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_shards_move_on_a_full_disk_pauses_between_attempts() {
    let (client, faults) = (Client::in_memory(), Faults::new());
    let job = Job::new("copy");
    job.read(&input().partitions(2)).write(&Topic::text("out"));
    let start = async |client| Runtime::on(client).as_cluster().threads(0).start(&job).await;
    let faulty = faults.wrap(&client).unwrap();
    let first = start(&faulty).await.unwrap();
    first.drain().await.unwrap();
    for _ in 0..2_000 {
        faults.inject(Target::Lookup, Fault::Refuse(semel::client::ErrorKind::DiskFull));
    }
    let _second = start(&client).await.unwrap();
    sleep(SECOND * 20).await;
    let attempts = first.stats().rounds_aborted;
    assert!((3..20).contains(&attempts), "{attempts}");

    faults.clear();
    first.send(&input().partitions(2), (), "a".into()).await.unwrap();
    first.drain().await.unwrap();
}
