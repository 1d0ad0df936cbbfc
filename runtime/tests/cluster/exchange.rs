//! Shuffles in memory while one instance has every shard, and the changes to topics and back.

use std::collections::BTreeMap;

use semel::client::testing::{Fault, Target};
use semel::{ErrorKind, EventTime, Guarantee, Job, OnError, Runtime, Text, Topic};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::support::*;

/// How many offsets the repartition topics have.
async fn shuffled(cluster: &Cluster) -> i64 {
    let storage = cluster.client.admin().describe_storage().await.unwrap();
    let own = storage.iter().filter(|it| it.partition.topic().contains("-repartition."));
    own.map(|it| it.end_offset).sum()
}

#[tokio::test(start_paused = true)]
async fn shuffles_use_topics_only_while_there_is_a_second_instance() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 1);
    let [a] = cluster.start_all(["a"]).await;
    let send = async || {
        let before = (shuffled(&cluster).await, a.app.stats().rounds_committed);
        cluster.produce("words", alphabet().map(|(_, word)| (0, word.to_string()))).await;
        soon(a.app.drain()).await;
        (shuffled(&cluster).await > before.0, a.app.stats().rounds_committed - before.1)
    };
    assert_eq!(send().await, (false, 1));
    let [b] = cluster.start_all(["b"]).await;
    assert!(send().await.0);
    soon(b.app.shutdown()).await;
    sleep(SECOND * 5).await;
    assert_eq!(send().await, (false, 1));
    assert!(soon(a.app.query(&counts).entries()).await.iter().all(|(_, count)| *count == 3));
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_its_order_across_two_shuffles_when_an_instance_dies_with_values_on_their_way()
{
    let (job, numbers) = (Job::new("order"), Topic::<(), u32>::text("numbers").partitions(1));
    let first = job.read(&numbers).key_by(|n| n % 7).process_with(|n, cx| {
        cx.emit(n);
        Ok(())
    });
    let seen = first.key_by(|n| n % 7 + 100).fold("seen", Vec::new(), Vec::push);
    for victim in 0..2 {
        let cluster = Cluster::new(&job, 2);
        let start = |name| cluster.start_with(name, |it| it.max_round_bytes(256));
        let mut instances = vec![start("a").await, start("b").await];
        sleep(SECOND * 20).await;
        (0..30).for_each(|_| {
            instances[victim].faults.inject(Target::Commit, Fault::DelayRequest(SECOND))
        });
        cluster.produce("numbers", (0..700).map(|n| (0, n.to_string()))).await;
        sleep(SECOND * 5).await;
        instances.remove(victim).kill().await;
        cluster.produce("numbers", (700..1400).map(|n| (0, n.to_string()))).await;
        soon(instances[0].app.drain()).await;
        let model = (0..7).map(|key| (key + 100, Vec::from_iter((key..1400).step_by(7))));
        assert_eq!(soon(instances[0].app.query(&seen).entries()).await, Vec::from_iter(model));
    }
}

#[tokio::test(start_paused = true)]
async fn no_steps_watermark_goes_back_when_two_instances_follow_one_that_died() {
    let (job, events) = (Job::new("marks"), Topic::<Text, i64>::text("events").partitions(2));
    let timed = job.read_keyed(&events).event_time(EventTime::of(|&ms| ms)).0;
    let marks = Topic::<(), i64>::text("marks");
    timed.with_timers("timers").process(TellsWatermark).write(&marks);
    let cluster = Cluster::new(&job, 3);
    let [alone] = cluster.start_all(["alone"]).await;
    alone.app.send_all(&events, alphabet().map(|(_, key)| (key, 5000))).await.unwrap();
    soon(alone.app.drain()).await;
    alone.kill().await;

    // The slow one promises nothing for a long time.
    let (fast, slow) = tokio::join!(cluster.start("fast"), cluster.start("slow"));
    slow.faults.inject(Target::Commit, Fault::DelayRequest(SECOND * 600));
    sleep(SECOND * 90).await;
    let marks = fast.app.read(&marks).await.unwrap();
    assert!(!marks.is_empty() && marks.iter().all(|(_, ms)| *ms == 5000), "{marks:?}");
}

/// Emits its watermark a minute after each record.
struct TellsWatermark;

impl semel::Operator for TellsWatermark {
    type Key = Text;
    type Input = i64;
    type Output = i64;

    fn process(
        &self,
        _: i64,
        cx: &mut semel::Context<'_, Text, i64>,
    ) -> Result<(), semel::StepError> {
        cx.set_timer(semel::Clock::Wall, "tell", cx.now_ms() + 60_000);
        Ok(())
    }

    fn on_timer(
        &self,
        _: semel::Timer<'_>,
        cx: &mut semel::Context<'_, Text, i64>,
    ) -> Result<(), semel::StepError> {
        cx.emit(cx.watermark_ms());
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_a_topic_would_change_is_refused_wherever_the_job_runs() {
    #[derive(Serialize, Deserialize)]
    struct Sale {
        #[serde(deserialize_with = "in_cents")]
        amount: f64,
    }
    fn in_cents<'de, D: serde::Deserializer<'de>>(dollars: D) -> Result<f64, D::Error> {
        Ok(f64::deserialize(dollars)? * 100.0)
    }
    let job = Job::new("sales").on_error(OnError::DeadLetter);
    let sales = job.read(&Topic::<(), Sale>::json("sales")).key_by(|_| ());
    _ = sales.fold("total", 0.0, |total, sale| *total += sale.amount);
    for runtime in [|it| it, Runtime::as_cluster, Runtime::through_topics] {
        let cluster = Cluster::new(&job, 4);
        let app = runtime(Runtime::on(&cluster.client).threads(0)).start(&job).await.unwrap();
        cluster
            .produce("sales", ["0", "12.5"].map(|it| (0, format!(r#"{{"amount":{it}}}"#))))
            .await;
        let error = app.drain().await.unwrap_err();
        assert!(error.to_string().contains("reads it as another value"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn rounds_shrink_after_a_slow_commit() {
    let (job, _) = counter();
    let cluster = Cluster::new(&job, 5);
    let a = cluster.start_with("a", |it| it.min_round_interval(SECOND)).await;
    let mut rounds = Vec::new();
    for delay in [0, 12, 0] {
        sleep(SECOND * 20).await;
        let before = a.app.stats().rounds_committed;
        (0..2).for_each(|_| a.faults.inject(Target::Commit, Fault::DelayRequest(SECOND * delay)));
        cluster.produce("words", (0..300).map(|_| (0, "w".repeat(1000)))).await;
        soon(a.app.drain()).await;
        rounds.push(a.app.stats().rounds_committed - before);
    }
    assert!(rounds[0] <= 2 && rounds[2] >= 3, "{rounds:?}");
}

#[tokio::test(start_paused = true)]
async fn partitions_that_are_added_to_an_output_are_used() {
    let (job, counts) = counter();
    counts.write(&Topic::text("counts").partitions(1));
    let cluster = Cluster::new(&job, 6);
    let [a] = cluster.start_all(["a"]).await;
    cluster.client.admin().grow_topic("counts", 3).await.unwrap();
    sleep(SECOND * 11).await;
    a.app.send_all(&words(), alphabet()).await.unwrap();
    soon(a.app.drain()).await;
    let storage = cluster.client.admin().describe_storage().await.unwrap();
    let ends = BTreeMap::from_iter(
        storage.into_iter().map(|it| (it.partition.to_string(), it.end_offset)),
    );
    assert!(["counts-0", "counts-1", "counts-2"].iter().all(|it| ends[*it] > 1), "{ends:?}");
}

#[tokio::test(start_paused = true)]
async fn what_only_the_other_kind_of_broker_has_is_refused() {
    let cluster = Cluster::new(&counter().0, 7);
    let weaker = cluster.runtime(&cluster.client, "a").guarantee(Guarantee::AtLeastOnce);
    for (runtime, expected) in
        [(weaker, "at-least-once"), (Runtime::on(&cluster.client).standby(true), "standby")]
    {
        let error = runtime.start(&cluster.job).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(expected),
            "{error}"
        );
    }
}
