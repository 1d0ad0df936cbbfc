//! Savepoints, going back to one, and changing the number of shards.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{Client, NewTopic, TopicPartition};
use semel::{App, Attempt, Call, ErrorKind, Job, OnError, Rewind, Runtime, StoredJob, Text, Topic};
use tokio::time::{sleep, timeout};

use crate::support::*;
use crate::transfers::{feed, live_entries, sorted_output};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn on(client: &Client, is_cluster: bool) -> Runtime {
    if is_cluster { inline(client).through_topics() } else { inline(client) }
}

/// A client each of whose next requests takes a millisecond.
fn slow(client: &Client) -> Client {
    let faults = Faults::new();
    (0..3000).for_each(|_| faults.inject(Target::Any, Fault::DelayReply(MS)));
    faults.wrap(client).unwrap()
}

/// No time passes, or entries of the savepoint would have expired by the rewind.
async fn finish(app: App) {
    app.finish().await.unwrap();
    app.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_state_goes_on_after_a_rewind_and_with_other_shards() {
    let whole = Client::in_memory();
    finish(feed(inline(&whole).shards(3), 0..300).await).await;
    let expected = (sorted_output(&[&whole]).await, live_entries(&whole).await);
    for is_cluster in [false, true] {
        let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
        let runtime = |shards| {
            on(&client, is_cluster).shards(shards).state_dir(dir.path()).state_memory(64 << 10)
        };
        feed(runtime(3), 0..100).await.abandon().await;
        let app = feed(runtime(2), 100..200).await;
        let savepoint = app.savepoint().await.unwrap();
        let saved = values(&client, "out").await.len();
        app.shutdown().await.unwrap();
        finish(feed(runtime(4), 200..300).await).await;
        assert_eq!((sorted_output(&[&client]).await, live_entries(&client).await), expected);

        // The input was finished, and is open again.
        let first_run = values(&client, "out").await;
        let plan = Rewind::new("all", savepoint.id).run(&client).await.unwrap();
        assert!(plan.inputs.contains(&(TopicPartition::new("events", 0), 200..300)));
        assert!(
            plan.outputs[0].records as usize >= first_run.len() - saved && plan.calls == ["calls"]
        );
        finish(feed(runtime(3), 300..300).await).await;
        let mut both = values(&client, "out").await;
        both.drain(saved..first_run.len());
        both.sort();
        assert_eq!((both, live_entries(&client).await), expected);
        let topics = client.admin().list_topics().await.unwrap();
        let changelogs = topics.iter().filter(|it| it.name.starts_with("all-changelog."));
        assert_eq!(changelogs.count(), expected.1.len());
    }
}

#[tokio::test(start_paused = true)]
async fn savepoints_of_a_busy_job_are_each_of_one_commit() {
    for instances in [0, 1, 2] {
        let (client, (job, _), mut apps) = (Client::in_memory(), counter(), Vec::new());
        for _ in 0..instances.max(1) {
            let runtime =
                if instances > 0 { inline(&client).as_cluster() } else { inline(&client) };
            apps.push(runtime.shards(2).start(&job).await.unwrap());
        }
        // The first makes the topic, which the instances then find.
        sleep(SECOND * 20).await;
        apps[0].savepoint().await.unwrap();
        sleep(SECOND * 6).await;
        let (all, mut sent) = (random_values(instances, 2000, 50), 0);
        let work = async {
            for value in &all {
                write_input(&client, &[value]).await;
                sent += 1;
                sleep(MS * 7).await;
            }
        };
        let save = async {
            for _ in 0..2 {
                StoredJob::savepoint(&slow(&client), "counter").await.unwrap();
            }
        };
        tokio::select! { biased; () = save => {}, () = work => panic!("it never came to rest") }
        let started = tokio::time::Instant::now();
        apps[0].drain().await.unwrap();
        assert!(started.elapsed() < SECOND, "it has not gone on at once");
        for app in apps {
            app.shutdown().await.unwrap();
        }
        let input = values(&client, "in").await;
        assert!(input.len() >= sent);
        for savepoint in [2, 3, 1] {
            let plan = Rewind::new("counter", savepoint).run(&client).await.unwrap();
            assert_eq!(plan.inputs[0].1.start > 0, savepoint > 1);
            assert_eq!(
                counts(on(&client, instances > 0)).await,
                tally(&input),
                "{instances} {savepoint}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_request_of_a_rewind_or_a_change_of_shards_loses_nothing() {
    let all = ["a", "b", "c", "a", "d", "b"];
    for (is_rewind, is_cluster) in [(true, false), (false, false), (true, true), (false, true)] {
        let (client, mut outcomes) = (Client::in_memory(), [0, 0]);
        create(&client, "in", 1).await;
        write_input(&client, &all[..4]).await;
        counts(on(&client, is_cluster).shards(2)).await;
        StoredJob::savepoint(&client, "counter").await.unwrap();
        write_input(&client, &all[4..]).await;
        counts(on(&client, is_cluster)).await;
        for passed in (0..).step_by(if is_cluster { 5 } else { 2 }) {
            let before = StoredJob::describe(&client, "counter").await.unwrap();
            let faults = Faults::new();
            (0..passed).for_each(|_| faults.inject(Target::Any, Fault::None));
            (0..99).for_each(|_| faults.inject(Target::Any, Fault::DelayReply(HOUR)));
            let (broken, written) =
                (faults.wrap(&client).unwrap(), values(&client, "out").await.len());
            let attempt = async {
                match is_rewind {
                    true => Rewind::new("counter", 1).run(&broken).await.map(drop),
                    false => {
                        let runtime = on(&broken, is_cluster).shards(5 - before.shards.unwrap());
                        runtime.start(&counter().0).await?.shutdown().await
                    }
                }
            };
            let outcome = timeout(SECOND, attempt).await;
            assert_eq!(counts(on(&client, is_cluster)).await, tally(&all), "{is_rewind} {passed}");
            let after = StoredJob::describe(&client, "counter").await.unwrap();
            let has_switched = after.stores[0].changelog != before.stores[0].changelog;
            let again = if has_switched && is_rewind { 2 } else { 0 };
            assert_eq!(values(&client, "out").await.len(), written + again, "{passed}");
            assert_eq!(after.shards != before.shards, has_switched && !is_rewind);
            let topics = client.admin().list_topics().await.unwrap();
            assert_eq!(topics.iter().filter(|it| it.name.contains("-changelog.")).count(), 1);
            outcomes[usize::from(has_switched)] += 1;
            if outcome.map(Result::unwrap).is_ok() || outcomes[1] > 25 {
                break;
            }
        }
        assert!(outcomes[0] > 2 && outcomes[1] > 1, "{outcomes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_job_leaves_its_tables_topic_and_its_dead_letters_as_if_the_bug_had_never_run() {
    let version = |is_fixed: bool| {
        let job = Job::new("fix").on_error(OnError::DeadLetter);
        let words = job.read(&input()).try_map(move |word| match &*word {
            "bad" => Err("it is bad"),
            "odd" if !is_fixed => Err("a bug"),
            _ => Ok(word),
        });
        let counts =
            words.filter(move |word| !is_fixed || word != "x").key_by(Text::clone).count("counts");
        counts.write(&Topic::text("rows"));
        if is_fixed {
            job.upgrade_store("counts", |count: u64| count);
        }
        job
    };
    for later in [["a", "x", "odd"], ["x", "x", "odd"]] {
        let (client, is_known) = (Client::in_memory(), later[0] == "x");
        let app = inline(&client).start(&version(false)).await.unwrap();
        send(&app, &["a", "bad", if is_known { "x" } else { "b" }]).await;
        app.drain().await.unwrap();
        app.savepoint().await.unwrap();
        send(&app, &later).await;
        app.drain().await.unwrap();
        assert_eq!(app.count_dead_letters().await.unwrap(), 2);
        app.shutdown().await.unwrap();

        assert_eq!(Rewind::new("fix", 1).run(&client).await.unwrap().dead_letters, 1);
        let app = inline(&client)
            .shards(if is_known { 16 } else { 3 })
            .start(&version(true))
            .await
            .unwrap();
        app.drain().await.unwrap();
        let rows =
            records(&client, "rows").await.into_iter().map(|it| (text(&it.key), text(&it.value)));
        let rows = Vec::from_iter(
            BTreeMap::from_iter(rows).into_iter().map(|(key, it)| format!("{key}={it}")),
        );
        let expected = if is_known { "a=1 odd=1 x=1" } else { "a=2 b=1 odd=1 x=null" };
        assert_eq!(rows.join(" "), expected);
        assert_eq!(app.count_dead_letters().await.unwrap(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pending_call_keeps_its_idempotency_key_and_its_shard() {
    let (client, job, keys) =
        (Client::in_memory(), Job::new("calling"), Arc::new(Mutex::new(Vec::new())));
    let seen = keys.clone();
    let call = Call::new(move |_: Text, _: Text, attempt: Attempt| {
        seen.lock().unwrap().push(attempt.idempotency_key().to_owned());
        async {
            sleep(SECOND * 20).await;
            Ok(())
        }
    });
    let _ = job.read(&input()).key_by(Text::clone).call("slow", call);
    let app = inline(&client).start(&job).await.unwrap();
    send(&app, &["a"]).await;
    sleep(SECOND).await;
    app.savepoint().await.unwrap();
    app.shutdown().await.unwrap();
    let error = inline(&client).shards(2).start(&job).await.unwrap_err().to_string();
    assert!(
        error.contains("pending calls (1)") && error.contains("--shards 16 --drain"),
        "{error}"
    );
    for _ in 0..2 {
        Rewind::new("calling", 1).run(&client).await.unwrap();
        let app = inline(&client).start(&job).await.unwrap();
        app.drain().await.unwrap();
        app.shutdown().await.unwrap();
    }
    let keys = keys.lock().unwrap();
    assert_eq!(*keys, [&*keys[0]; 3]);
}

async fn start_of_input(app: &App) -> Option<i64> {
    let mut partitions = app.client().admin().describe_storage().await.unwrap().into_iter();
    partitions.find(|it| it.partition.topic() == "in").map(|it| it.start_offset)
}

#[tokio::test(start_paused = true)]
async fn a_schedule_keeps_the_last_savepoints_and_the_input_that_they_need() {
    let client = Client::in_memory();
    let brief = NewTopic::new("in").setting("retention.ms", "1000").setting("segment.ms", "1000");
    client.admin().create_topic(brief).await.unwrap();
    let minute = SECOND * 60;
    let app = inline(&client).shards(2).savepoints(minute, 2).start(&counter().0).await.unwrap();
    sleep(minute / 2).await;
    for _ in 0..4 {
        send(&app, &["a"]).await;
        sleep(minute).await;
    }
    // An idle job takes none.
    sleep(minute * 3).await;
    let kept = StoredJob::savepoints(&client, "counter").await.unwrap();
    assert_eq!(
        Vec::from_iter(kept.iter().map(|it| (it.id, it.is_scheduled))),
        [(4, true), (5, true)]
    );
    assert_eq!(start_of_input(&app).await, Some(3));
    app.shutdown().await.unwrap();

    client.admin().delete_records(&TopicPartition::new("in", 0), Some(4)).await.unwrap();
    let error = Rewind::new("counter", 4).run(&client).await.unwrap_err().to_string();
    assert!(error.contains("offsets 3 to 3 of in-0 have been deleted"), "{error}");
    Rewind::new("counter", 4).accept_loss(true).run(&client).await.unwrap();
    assert_eq!(counts(inline(&client)).await, tally(&["a"; 3]));
    for savepoint in [4, 5] {
        StoredJob::delete_savepoint(&client, "counter", savepoint).await.unwrap();
    }
    assert!(
        Rewind::new("counter", 5)
            .plan(&client)
            .await
            .unwrap_err()
            .to_string()
            .contains("no savepoint 5")
    );
    let groups = client.admin().list_groups().await.unwrap();
    assert!(!format!("{groups:?}").contains("counter:savepoints"));
    assert_eq!(StoredJob::savepoint(&client, "counter").await.unwrap().id, 6);
}

#[tokio::test(start_paused = true)]
async fn shards_do_not_change_beside_a_running_instance_or_with_values_on_their_way() {
    let (client, (job, _)) = (Client::in_memory(), counter());
    let app = on(&slow(&client), true).shards(2).start(&job).await.unwrap();
    app.drain().await.unwrap();
    app.savepoint().await.unwrap();
    let error = on(&client, true).shards(3).start(&job).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Incompatible
            && error.to_string().contains("stop every instance")
    );
    assert!(
        Rewind::new("counter", 1)
            .run(&client)
            .await
            .unwrap_err()
            .to_string()
            .contains("is running")
    );

    write_input(&client, &["a", "b"]).await;
    while values(&client, "out").await.is_empty() {
        sleep(MS).await;
    }
    app.abandon().await;
    let error = on(&client, true).shards(3).start(&job).await.unwrap_err().to_string();
    assert!(error.contains("on their way") && error.contains("--shards 2 --drain"), "{error}");
    counts(on(&client, true)).await;
    // Instances that start together leave the work to one.
    let start = || on(&slow(&client), true).shards(3).start(&job);
    let (first, second) = tokio::join!(start(), start());
    first.unwrap().shutdown().await.unwrap();
    second.unwrap().shutdown().await.unwrap();
    assert_eq!(counts(on(&client, true)).await, tally(&["a", "b"]));
    assert_eq!(StoredJob::describe(&client, "counter").await.unwrap().shards, Some(3));
}
