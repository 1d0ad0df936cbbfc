//! Shards moving between instances, queries, and changes to a job that runs as a cluster.

use semel::client::testing::{Fault, Target};
use semel::client::{NewTopic, ProducerConfig, ProducerRecord};
use semel::{ErrorKind, Job, OnError, Runtime, StartFrom, StoredJob, Text, Topic};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_query_reads_its_own_writes_or_names_the_owner() {
    let (job, counts) = counter();
    let [a, b] = Cluster::new(&job, 1).start_all(["a", "b"]).await;
    // What has been shuffled takes a while to arrive.
    for faults in [&a.faults, &b.faults] {
        (0..9).for_each(|_| faults.inject(Target::Fetch, Fault::DelayReply(SECOND)));
    }
    let receipt = a.app.send_all(&words(), alphabet()).await.unwrap();
    let mut owners = std::collections::BTreeSet::new();
    for ((), word) in alphabet() {
        let ask = async |app: &semel::App| app.query(&counts).after(&receipt).get(&word).await;
        let (count, refusal, owner) = match (ask(&a.app).await, ask(&b.app).await) {
            (Ok(count), Err(refusal)) => (count, refusal, "a"),
            (Err(refusal), Ok(count)) => (count, refusal, "b"),
            both => panic!("{both:?}"),
        };
        assert_eq!(
            (count, refusal.kind(), refusal.owner()),
            (Some(1), ErrorKind::NotOwner, Some(owner))
        );
        owners.insert(owner);
    }
    assert_eq!((owners.len(), b.app.query(&counts).entries().await.unwrap().len()), (2, 26));
}

#[tokio::test(start_paused = true)]
async fn a_restart_takes_its_shards_back_at_once() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 2);
    let [a, b] = cluster.start_all(["a", "b"]).await;
    b.kill().await;
    let (killed_at, aborts) = (Instant::now(), a.app.stats().rounds_aborted);
    let b = cluster.start("b").await;
    a.app.send_all(&words(), alphabet()).await.unwrap();
    soon(b.app.drain()).await;
    assert!(killed_at.elapsed() < SECOND, "{:?}", killed_at.elapsed());
    assert_eq!(
        (a.app.query(&counts).entries().await.unwrap().len(), a.app.stats().rounds_aborted),
        (26, aborts)
    );

    let error = cluster.runtime(&cluster.client, "b").start(&job).await.unwrap_err();
    assert!(error.to_string().contains("give each its own data directory"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn shards_that_stay_keep_committing_while_others_are_restored_slowly() {
    let (job, _) = counter();
    let cluster = Cluster::new(&job, 3);
    let [a, b] = cluster.start_all(["a", "b"]).await;
    a.app.send_all(&words(), alphabet()).await.unwrap();
    soon(a.app.drain()).await;
    // A restore cannot end while a transaction is open in its changelog.
    let config = ProducerConfig::new().transactional_id("open").transaction_timeout(SECOND * 900);
    let stranger = cluster.client.producer(config).await.unwrap();
    stranger.init_transactions().await.unwrap();
    stranger.begin_transaction().unwrap();
    for shard in 0..SHARDS {
        let record = ProducerRecord::new("counter-changelog.counts").partition(shard).key("k");
        stranger.send(record).await.unwrap().await.unwrap();
    }
    soon(b.app.shutdown()).await;
    sleep(SECOND * 400).await;

    let before = a.app.stats();
    cluster.produce("words", (0..3).map(|partition| (partition, "x".into()))).await;
    sleep(SECOND * 6).await;
    let read = a.app.stats().records_read - before.records_read;
    assert!((1..3).contains(&read), "it read {read}");
    stranger.abort_transaction().await.unwrap();
    soon(a.app.drain()).await;
    assert_eq!(a.app.stats().rounds_aborted, before.rounds_aborted);
    assert_eq!(a.app.stats().records_read - before.records_read, 3);
}

#[tokio::test(start_paused = true)]
async fn positions_outlive_the_groups_offsets_and_shuffled_records_are_trimmed() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 4);
    let a = cluster.start_with("a", Runtime::through_topics).await;
    a.app.send_all(&words(), alphabet()).await.unwrap();
    sleep(SECOND * 20).await;
    soon(a.app.shutdown()).await;
    let (admin, consumer) =
        (cluster.client.admin(), cluster.client.consumer(Default::default()).await.unwrap());
    let topics = admin.list_topics().await.unwrap();
    let shuffled =
        topics.iter().find(|topic| topic.name.contains("repartition")).unwrap().topic_partitions();
    let starts = consumer.start_offsets(&shuffled).await.unwrap();
    assert!(starts.iter().all(|(_, start)| start > 0));
    assert_eq!(starts, consumer.end_offsets(&shuffled).await.unwrap());

    admin.delete_group("counter").await.unwrap();
    let b = cluster.start("b").await;
    soon(b.app.drain()).await;
    assert_eq!(b.app.query(&counts).get("a").await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn partitions_that_are_added_are_read_on_either_kind_of_broker() {
    let (job, counts) = counter();
    for alone in [true, false] {
        let cluster = Cluster::new(&job, 5);
        let runtime = if alone {
            Runtime::on(&cluster.client).threads(0)
        } else {
            cluster.runtime(&cluster.client, "a")
        };
        let app = runtime.start(&job).await.unwrap();
        soon(app.drain()).await;
        cluster.client.admin().grow_topic("words", 9).await.unwrap();
        cluster.produce("words", (0..9).map(|partition| (partition, "x".into()))).await;
        soon(app.drain()).await;
        assert_eq!(app.query(&counts).get("x").await.unwrap(), Some(9));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_after_a_shuffle_is_the_original_record_and_headers_travel() {
    let job = Job::new("picky").on_error(OnError::DeadLetter);
    let traced = job.read(&words()).map(|word| word.len() as u32).key_by(|&len| len).process_with(
        |len, cx| {
            assert!(len < 5);
            cx.emit(format!("{:?} {}", cx.headers(), cx.origin().unwrap()));
            Ok(())
        },
    );
    let out = Topic::<(), String>::text("out");
    traced.write(&out);
    let cluster = Cluster::new(&job, 6);
    let a = cluster.start_with("a", Runtime::through_topics).await;
    let producer = cluster.client.producer(Default::default()).await.unwrap();
    for word in ["too long", "fine"] {
        let record = ProducerRecord::new("words").partition(2).value(word).header("h", "v");
        producer.send(record).await.unwrap().await.unwrap();
    }
    soon(a.app.drain()).await;
    assert_eq!(
        a.app.read(&out).await.unwrap()[0].1,
        r#"[("h", Some([118]))] topic words, partition 2, offset 1"#
    );
    let letters = a.app.read(&Topic::<(), Text>::text("picky-dead-letters")).await.unwrap();
    assert_eq!(letters, [((), "too long".into())]);
}

#[tokio::test(start_paused = true)]
async fn other_shuffles_need_the_earlier_version_stopped_and_drained() {
    let (job, _) = counter();
    let cluster = Cluster::new(&job, 7);
    let [a, b] = cluster.start_all(["a", "b"]).await;
    let (changed, counts) = counter();
    let lengths = changed.read(&words()).key_by(|word| word.len() as u32);
    _ = lengths.process_with::<()>(|_, _| Ok(()));
    let start_changed = async || cluster.runtime(&cluster.client, "c").start(&changed).await;
    assert!(start_changed().await.unwrap_err().to_string().contains("still running"));
    assert!(StoredJob::reset(&cluster.client, "counter", StartFrom::Latest).await.is_err());

    // What `a` shuffles to `b` stays unread.
    b.kill().await;
    cluster.produce("words", (0..78).map(|n| (n % 3, (n / 3).to_string()))).await;
    sleep(SECOND).await;
    a.kill().await;
    sleep(SECOND * 60).await;
    assert!(start_changed().await.unwrap_err().to_string().contains("holds unread records"));

    let a = cluster.start("a").await;
    soon(a.app.drain()).await;
    soon(a.app.shutdown()).await;
    let c = start_changed().await.unwrap();
    soon(c.drain()).await;
    assert_eq!(c.query(&counts).get("7").await.unwrap(), Some(3));
    soon(c.shutdown()).await;

    // On the broker alone and back, nothing is counted twice.
    let alone = Runtime::on(&cluster.client).threads(0).start(&changed).await.unwrap();
    alone.send(&words(), (), "7".into()).await.unwrap();
    soon(alone.drain()).await;
    soon(alone.shutdown()).await;
    let c = start_changed().await.unwrap();
    soon(c.drain()).await;
    assert_eq!(c.query(&counts).get("7").await.unwrap(), Some(4));
}

#[tokio::test(start_paused = true)]
async fn the_setup_lists_the_topics_that_a_run_has_and_wrong_settings_are_reported() {
    let cluster = Cluster::new(&counter().0.on_error(OnError::DeadLetter), 8);
    let setup = cluster.runtime(&cluster.client, "a").setup(&cluster.job).unwrap();
    let [a] = cluster.start_all(["a"]).await;
    let mut listed: Vec<_> = setup
        .topics()
        .filter(|name| {
            !["counter-sources", "counter-dead-letters-resent", "words-loaded-files"].contains(name)
        })
        .collect();
    a.app.savepoint().await.unwrap();
    listed.sort_unstable();
    let topics = a.app.client().admin().list_topics().await.unwrap();
    let mut present: Vec<_> =
        topics.iter().map(|topic| &*topic.name).filter(|name| !name.starts_with("__")).collect();
    present.sort_unstable();
    assert_eq!(listed, present);
    assert!(
        setup
            .to_string()
            .contains("--topic 'counter-positions' --partitions 4 --config cleanup.policy=compact")
    );

    let cluster = Cluster::new(&cluster.job, 9);
    cluster
        .client
        .admin()
        .create_topic(NewTopic::new("counter-changelog.counts").partitions(SHARDS))
        .await
        .unwrap();
    let error = cluster.runtime(&cluster.client, "a").start(&cluster.job).await.unwrap_err();
    assert!(error.to_string().contains("cleanup.policy=delete, which would lose"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_frozen_instance_of_an_earlier_version_does_not_come_back() {
    let cluster = Cluster::new(&counter().0, 10);
    let [old] = cluster.start_all(["old"]).await;
    (0..3).for_each(|_| old.faults.inject(Target::Heartbeat, Fault::DelayRequest(SECOND * 25)));
    (0..3).for_each(|_| old.faults.inject(Target::Group, Fault::DelayRequest(SECOND * 25)));
    sleep(SECOND * 15).await;

    let (changed, counts) = counter();
    let added = changed.value_state::<Text, ()>("added");
    let start = async |name| cluster.runtime(&cluster.client, name).start(&changed).await.unwrap();
    let (new, beside) = (start("new").await, start("beside").await);
    let stopped = tokio::time::timeout(SECOND * 200, old.app.stopped()).await;
    assert_eq!(stopped.unwrap().unwrap_err().kind(), ErrorKind::Fenced);
    new.send_all(&words(), alphabet()).await.unwrap();
    soon(beside.drain()).await;
    assert_eq!(new.query(&counts).entries().await.unwrap().len(), 26);
    assert!(new.query(&added).entries().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_has_expired_is_committed_again() {
    let cluster = Cluster::new(&counter().0, 11);
    let [a] = cluster.start_all(["a"]).await;
    cluster.produce("words", [(0, "x".into())]).await;
    soon(a.app.drain()).await;
    let (admin, quiet) = (cluster.client.admin(), semel::client::TopicPartition::new("words", 0));
    admin.delete_group_offsets("counter", std::slice::from_ref(&quiet)).await.unwrap();
    sleep(SECOND * 3700).await;
    assert_eq!(admin.group_offsets("counter").await.unwrap().get(&quiet), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_start_that_cannot_reach_its_coordinator_gives_up() {
    let (cluster, faults) = (Cluster::new(&counter().0, 12), semel::client::testing::Faults::new());
    let [first] = cluster.start_all(["a"]).await;
    soon(first.app.shutdown()).await;
    (0..100_000).for_each(|_| faults.inject(Target::Init, Fault::LoseRequest));
    let start = cluster.runtime(&faults.wrap(&cluster.client).unwrap(), "a").start(&cluster.job);
    let error = tokio::time::timeout(SECOND * 1000, start).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Broker, "{error}");
}
