//! Instances that work only while no other does.

use semel::client::testing::{Fault, Target};
use semel::client::{ConsumerConfig, Offsets, ProducerConfig, ProducerRecord, TopicPartition};
use semel::{Table, Text};
use semel_client::MemberChange;
use tokio::time::{Instant, sleep};

use crate::support::*;

async fn standby(cluster: &Cluster, name: &str) -> Instance {
    let instance = cluster.start_with(name, |runtime| runtime.standby(true)).await;
    sleep(SECOND * 5).await;
    instance
}

/// Sends each letter once, and gives the records that each instance read.
async fn read_by<const N: usize>(instances: [&Instance; N]) -> [u64; N] {
    let read = || instances.map(|instance| instance.app.stats().records_read);
    let before = read();
    instances[0].app.send_all(&words(), alphabet()).await.unwrap();
    soon(instances[0].app.drain()).await;
    std::array::from_fn(|index| read()[index] - before[index])
}

async fn assert_counts(instance: &Instance, counts: &Table<Text, u64>, times: u64) {
    for (_, word) in alphabet() {
        assert_eq!(soon(instance.app.query(counts).get(&word)).await, Some(times));
    }
}

#[tokio::test(start_paused = true)]
async fn one_standby_works_while_no_worker_does() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 1);
    let [worker] = cluster.start_all(["worker"]).await;
    let (first, second) = (standby(&cluster, "first").await, standby(&cluster, "second").await);
    assert_eq!(read_by([&first, &second, &worker]).await, [0, 0, 26]);

    let stopped_at = Instant::now();
    soon(worker.app.shutdown()).await;
    assert_eq!(read_by([&first, &second]).await, [26, 0]);
    assert!(stopped_at.elapsed() < SECOND * 3, "{:?}", stopped_at.elapsed());

    first.kill().await;
    assert_eq!(read_by([&second]).await, [26]);
    assert_counts(&second, &counts, 3).await;

    let [worker] = cluster.start_all(["worker"]).await;
    assert_eq!(read_by([&second, &worker]).await, [0, 26]);
    worker.kill().await;
    assert_eq!(read_by([&second]).await, [26]);
    assert_counts(&second, &counts, 5).await;
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_from_its_own_copy() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 2);
    let [worker] = cluster.start_all(["worker"]).await;
    let standby = standby(&cluster, "standby").await;
    read_by([&worker]).await;
    sleep(SECOND).await;
    // Only the standby's memory has the counts now.
    let admin = cluster.client.admin();
    admin
        .alter_topic("counter-changelog.counts", &[("cleanup.policy", Some("delete"))])
        .await
        .unwrap();
    for shard in 0..SHARDS {
        admin
            .delete_records(&TopicPartition::new("counter-changelog.counts", shard), None)
            .await
            .unwrap();
    }
    soon(worker.app.shutdown()).await;
    assert_eq!(read_by([&standby]).await, [26]);
    assert_counts(&standby, &counts, 2).await;
}

#[tokio::test(start_paused = true)]
async fn the_transaction_that_a_dead_worker_left_open_is_aborted_at_once() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 3);
    let [worker] = cluster.start_all(["worker"]).await;
    let standby = standby(&cluster, "standby").await;
    read_by([&worker]).await;
    let group = cluster.client.admin().describe_group("counter").await.unwrap();
    let names = group.members.iter().filter_map(|member| member.instance_id.clone());
    let id = names.min_by_key(String::len).unwrap();
    worker.kill().await;

    let config = ProducerConfig::new().transactional_id(format!("counter-rounds-{id}"));
    let ghost = cluster.client.producer(config.transaction_timeout(SECOND * 200)).await.unwrap();
    ghost.init_transactions().await.unwrap();
    ghost.begin_transaction().unwrap();
    let member = cluster.client.join(
        ConsumerConfig::new().group("counter").instance_id(id).session_timeout(SECOND * 10),
        "counter-shards",
    );
    let member = member.await.unwrap();
    while !matches!(member.take_change().unwrap(), Some(MemberChange::Assigned(_))) {
        member.changed().await;
    }
    let offsets = Offsets::from_iter([(TopicPartition::new("counter-shards", 0), 0)]);
    ghost.send_offsets(member.proof().unwrap(), offsets).await.unwrap();

    ghost
        .send(ProducerRecord::new("counter-changelog.counts").partition(0).key("k"))
        .await
        .unwrap()
        .await
        .unwrap();

    drop(member);
    let killed_at = Instant::now();
    assert_eq!(read_by([&standby]).await, [26]);
    assert!(killed_at.elapsed() < SECOND * 13, "{:?}", killed_at.elapsed());
    assert_counts(&standby, &counts, 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_was_frozen_counts_nothing_twice() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 4);
    let [worker] = cluster.start_all(["worker"]).await;
    let standby = standby(&cluster, "standby").await;
    for target in [Target::Heartbeat, Target::Group, Target::Commit] {
        (0..3).for_each(|_| worker.faults.inject(target, Fault::DelayRequest(SECOND * 25)));
    }
    assert_eq!(read_by([&standby, &worker]).await, [26, 0]);
    sleep(SECOND * 300).await;
    assert_eq!(read_by([&standby, &worker]).await, [0, 26]);
    assert_counts(&worker, &counts, 2).await;
}
