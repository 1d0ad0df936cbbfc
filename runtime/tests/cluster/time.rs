//! Watermarks, timers and tables that load first, across instances.

use semel::client::ProducerRecord;
use semel::client::testing::{Fault, Target};
use semel::{Clock, Context, EventTime, Job, Operator, StepError, Text, Timer, Topic};
use tokio::time::sleep;

use crate::support::*;

fn counts() -> Topic<(), (i64, u64)> {
    Topic::json("counts").partitions(1)
}

fn windows(time: EventTime<i64>) -> Job {
    let job = Job::new("windows");
    let (on_time, late) =
        job.read(&Topic::<(), i64>::text("events").partitions(4)).event_time(time);
    late.write(&Topic::text("late"));
    let counted = on_time.key_by(|_| ()).tumbling(SECOND).count("open").into_stream();
    counted.map(|((), (window, count))| (window.start_ms, count)).write(&counts());
    job
}

async fn closed(instance: &Instance) -> Vec<(i64, u64)> {
    instance.app.read(&counts()).await.unwrap().into_iter().map(|((), count)| count).collect()
}

#[tokio::test(start_paused = true)]
async fn a_backfill_with_one_slow_instance_drops_nothing_as_late() {
    let cluster = Cluster::new(&windows(EventTime::of(|&ms| ms)), 1);
    let fast = cluster.start("fast").await;
    let slow = cluster.start_with("slow", |runtime| runtime.max_round_bytes(512)).await;
    sleep(SECOND * 20).await;
    (0..100).for_each(|_| slow.faults.inject(Target::Commit, Fault::DelayRequest(SECOND)));
    cluster.produce("events", (0..1200).map(|n| (n % 4, (n / 4 * 10).to_string()))).await;
    sleep(SECOND * 2).await;
    assert_eq!((fast.app.stats().records_read, closed(&fast).await), (600, vec![]));
    soon(fast.app.drain()).await;
    assert_eq!(closed(&fast).await, [(0, 400), (1000, 400)]);
    assert!(fast.app.read(&Topic::<(), i64>::text("late")).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn idle_partitions_let_another_instances_windows_close_and_then_all_is_quiet() {
    let cluster = Cluster::new(&windows(EventTime::of(|&ms| ms).idle_timeout(SECOND * 2)), 2);
    let instances = cluster.start_all(["a", "b", "c"]).await;
    cluster.produce("events", [(1, "10".into()), (1, "1500".into())]).await;
    sleep(SECOND * 10).await;
    assert_eq!(closed(&instances[0]).await, [(0, 1), (1000, 1)]);
    let stats = || instances.each_ref().map(|instance| instance.app.stats());
    let before = stats();
    sleep(SECOND * 60).await;
    assert_eq!(stats(), before);
}

/// Emits a key ten seconds after its first record, unless a second comes.
struct Deadline;

impl Operator for Deadline {
    type Key = Text;
    type Input = Text;
    type Output = Text;

    fn process(&self, _: Text, cx: &mut Context<'_, Text, Text>) -> Result<(), StepError> {
        if !cx.cancel_timer(Clock::Wall, "due") {
            cx.set_timer(Clock::Wall, "due", cx.now_ms() + 10_000);
        }
        Ok(())
    }

    fn on_timer(&self, _: Timer<'_>, cx: &mut Context<'_, Text, Text>) -> Result<(), StepError> {
        cx.emit(cx.key().clone());
        Ok(())
    }
}

fn deadlines() -> (Job, Topic<(), Text>) {
    let (job, missed) = (Job::new("deadlines"), Topic::text("missed"));
    job.read(&words()).key_by(Text::clone).with_timers("timers").process(Deadline).write(&missed);
    (job, missed)
}

#[tokio::test(start_paused = true)]
async fn a_wall_timer_waits_for_input_that_a_dead_instance_has_not_passed_on() {
    let (job, missed) = deadlines();
    let cluster = Cluster::new(&job, 3);
    let [a, b] = cluster.start_all(["a", "b"]).await;
    let letters = || (0..).zip('a'..='z').map(|(n, letter)| (n % 3, letter.to_string()));
    cluster.produce("words", letters()).await;
    sleep(SECOND * 8).await;
    b.kill().await;
    cluster.produce("words", letters().skip(1)).await;
    sleep(SECOND * 60).await;
    assert_eq!(a.app.read(&missed).await.unwrap(), [((), "a".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_zombies_round_of_timers_alone_is_fenced() {
    let (job, missed) = deadlines();
    let cluster = Cluster::new(&job, 4);
    let [zombie] = cluster.start_all(["zombie"]).await;
    zombie.app.send_all(&words(), alphabet()).await.unwrap();
    soon(zombie.app.drain()).await;
    // Its session ends after its timers have fired, and long before their commit arrives.
    sleep(SECOND * 5).await;
    for target in [Target::Heartbeat, Target::Group] {
        (0..3).for_each(|_| zombie.faults.inject(target, Fault::DelayRequest(SECOND * 25)));
    }
    // The first commit only says that it is busy.
    zombie.faults.inject(Target::Commit, Fault::None);
    zombie.faults.inject(Target::Commit, Fault::DelayRequest(SECOND * 20));
    let heir = cluster.start("heir").await;
    sleep(SECOND * 120).await;
    assert_eq!(heir.app.read(&missed).await.unwrap().len(), 26);
    assert!(zombie.app.stats().rounds_aborted > 0);
}

#[tokio::test(start_paused = true)]
async fn tables_are_loaded_by_every_instance_before_any_reads_the_stream() {
    let (job, joined) = (Job::new("joiner"), Topic::<(), (u32, u32)>::json("joined"));
    let table =
        job.read_table("table", &Topic::<Text, u32>::text("rows").partitions(4)).load_first();
    let lookup = job.read_lookup("lookup", &Topic::<Text, u32>::text("entries").partitions(2));
    let found = job
        .read(&words())
        .look_up(&lookup, Text::clone)
        .filter_map(|(word, entry)| Some((word, entry?)));
    found.into_keyed().join_table(&table).into_stream().map(|(_, both)| both).write(&joined);

    let cluster = Cluster::new(&job, 5);
    let [first] = cluster.start_all(["a"]).await;
    soon(first.app.shutdown()).await;
    cluster.produce("words", (0..60).map(|n| (n % 3, n.to_string()))).await;
    sleep(SECOND).await;
    let producer = cluster.client.producer(Default::default()).await.unwrap();
    for (topic, key) in
        (0..60).flat_map(|n| ["rows", "entries"].map(|topic| (topic, n.to_string())))
    {
        producer.send(ProducerRecord::new(topic).key(&key).value(&key)).await.unwrap();
    }
    producer.close().await.unwrap();

    let [a, _b] =
        [cluster.start_with("a", |it| it.max_round_bytes(64)).await, cluster.start("b").await];
    soon(a.app.drain()).await;
    let mut pairs: Vec<_> =
        a.app.read(&joined).await.unwrap().into_iter().map(|((), pair)| pair).collect();
    pairs.sort_unstable();
    assert!(pairs.into_iter().eq((0..60).map(|n| (n, n))));
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_timers_that_came_due_while_no_instance_ran() {
    let (job, missed) = deadlines();
    let cluster = Cluster::new(&job, 6);
    let first = cluster.start("a").await;
    first.app.send_all(&words(), alphabet()).await.unwrap();
    soon(first.app.drain()).await;
    soon(first.app.shutdown()).await;
    sleep(SECOND * 60).await;
    let second = cluster.start("a").await;
    soon(second.app.drain()).await;
    assert_eq!(second.app.read(&missed).await.unwrap().len(), 26);
}
