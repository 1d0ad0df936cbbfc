//! A job's position lives with its state, whatever other clients do to its group.

use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{Client, NewTopic, TopicPartition};
use semel::{ErrorKind, Guarantee, Job, Runtime, StartFrom, StoredJob, Text, Topic};

use crate::support::*;

async fn move_group(client: &Client, offset: i64) {
    let offsets = [(TopicPartition::new("in", 0), offset)].into();
    client.admin().set_group_offsets("counter", offsets).await.unwrap();
}

fn on(client: &Client, is_cluster: bool) -> Runtime {
    if is_cluster { inline(client).as_cluster() } else { inline(client) }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_moved_or_deleted_does_not_move_the_job() {
    for guarantee in [Guarantee::ExactlyOnce, Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let client = Client::in_memory();
        let runtime = || inline(&client).guarantee(guarantee);
        create(&client, "in", 1).await;
        write_input(&client, &["a"]).await;
        counts(runtime()).await;

        write_input(&client, &["b"]).await;
        move_group(&client, 2).await;
        assert_eq!(StoredJob::describe(&client, "counter").await.unwrap().inputs[0].offset, 1);
        assert_eq!(counts(runtime()).await, tally(&["a", "b"]));

        client.admin().delete_group("counter").await.unwrap();
        assert_eq!(counts(runtime()).await, tally(&["a", "b"]));
        let group = client.admin().group_offsets("counter").await.unwrap();
        assert_eq!(group.get(&TopicPartition::new("in", 0)), Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_job_does_not_start_where_a_consumer_of_its_name_stopped() {
    for is_cluster in [false, true] {
        let client = Client::in_memory();
        create(&client, "in", 1).await;
        write_input(&client, &["a", "b"]).await;
        move_group(&client, 1).await;
        assert_eq!(counts(on(&client, is_cluster)).await, tally(&["a", "b"]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_position_goes_with_a_job_into_a_cluster_and_back() {
    let client = Client::in_memory();
    create(&client, "in", 1).await;
    for (run, is_cluster) in (1..).zip([false, true, false, true, true, false]) {
        write_input(&client, &["a"]).await;
        assert_eq!(counts(on(&client, is_cluster)).await, [("a".into(), run)]);
        client.admin().delete_group("counter").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_that_a_deploy_removes_and_the_next_restores_is_not_read_twice() {
    for is_cluster in [false, true] {
        let client = Client::in_memory();
        create(&client, "in", 1).await;
        write_input(&client, &["a"]).await;
        for inputs in [&["in", "other"][..], &["other"], &["in", "other"]] {
            let job = Job::new("counter");
            inputs
                .iter()
                .for_each(|name| job.read(&Topic::<(), Text>::text(name)).write(&output()));
            let app = on(&client, is_cluster).start(&job).await.unwrap();
            app.drain().await.unwrap();
            app.shutdown().await.unwrap();
            client.admin().delete_group("counter").await.unwrap();
        }
        assert_eq!(values(&client, "out").await, ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_that_a_cluster_read_last_comes_back_where_that_left_it() {
    for ends_as_cluster in [false, true] {
        let client = Client::in_memory();
        create(&client, "in", 1).await;
        let deploys = [(false, "in"), (true, "in"), (true, "other"), (ends_as_cluster, "in")];
        for ((is_cluster, input), value) in deploys.into_iter().zip(["a", "b", "c", "d"]) {
            write_input(&client, &[value]).await;
            let job = Job::new("counter");
            job.read(&Topic::<(), Text>::text(input)).write(&output());
            let app = on(&client, is_cluster).start(&job).await.unwrap();
            app.drain().await.unwrap();
            app.shutdown().await.unwrap();
        }
        assert_eq!(values(&client, "out").await, ["a", "b", "c", "d"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_moved_by_force_takes_the_job_past_deleted_input_once() {
    for is_cluster in [false, true] {
        let (client, at) = (Client::in_memory(), TopicPartition::new("in", 0));
        counts(on(&client, is_cluster)).await;
        write_input(&client, &["deleted", "skipped", "a"]).await;
        client.admin().delete_records(&at, Some(1)).await.unwrap();
        let mut forced = semel::client::Offsets::new();
        forced.insert_with_metadata(at, 2, semel::internal::MOVED_BY_FORCE);
        client.admin().set_group_offsets("counter", forced).await.unwrap();
        assert_eq!(StoredJob::describe(&client, "counter").await.unwrap().inputs[0].offset, 2);
        for _ in 0..2 {
            assert_eq!(counts(on(&client, is_cluster)).await, tally(&["a"]));
        }
    }
}

/// Runs `counter` until it fails.
async fn failure(runtime: Runtime) -> semel::Error {
    let run = async { runtime.start(&counter().0).await?.stopped().await };
    let ended = tokio::time::timeout(Duration::from_secs(600), run).await;
    ended.expect("the job should have stopped").unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn any_tool_can_accept_the_loss_of_deleted_input_but_skip_no_more() {
    for is_cluster in [false, true] {
        let client = Client::in_memory();
        counts(on(&client, is_cluster)).await;
        write_input(&client, &["deleted", "a", "b"]).await;
        client.admin().delete_records(&TopicPartition::new("in", 0), Some(1)).await.unwrap();
        // On a cluster, the instance that has failed stays a member for its session.
        for (offset, is_refused) in [(0, true), (2, true), (1, false)] {
            tokio::time::sleep(Duration::from_secs(60)).await;
            move_group(&client, offset).await;
            if is_refused {
                let error = failure(on(&client, is_cluster)).await.to_string();
                let advice =
                    "semel group reset counter --topic in --partition 0 --to earliest --force";
                assert!(error.contains(advice), "{error}");
            }
        }
        assert_eq!(counts(on(&client, is_cluster)).await, tally(&["a", "b"]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_outlives_its_groups_offsets_and_refuses_to_run_without_its_position() {
    for (is_cluster, topic) in [(false, "counter-positions.embedded"), (true, "counter-positions")]
    {
        let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
        create(&client, "in", 1).await;
        write_input(&client, &["a", "b"]).await;
        counts(on(&client, is_cluster)).await;
        client.admin().delete_group("counter").await.unwrap();
        assert_eq!(StoredJob::describe(&client, "counter").await.unwrap().inputs[0].offset, 2);

        let partitions = client.admin().describe_topic(topic).await.unwrap().partitions;
        client.admin().delete_topic(topic).await.unwrap();
        for is_made_again in [false, true] {
            if is_made_again {
                let new = NewTopic::new(topic).partitions(partitions).compacted();
                client.admin().create_topic(new).await.unwrap();
            }
            let error = failure(on(&client, is_cluster)).await;
            assert_eq!(error.kind(), ErrorKind::Incompatible);
            assert!(error.to_string().contains(&format!("topic {topic}, which held")), "{error}");
            let error = StoredJob::export(&client, "counter", dir.path().join("job")).await;
            assert!(error.unwrap_err().to_string().contains(topic));
        }
        StoredJob::reset(&client, "counter", StartFrom::Earliest).await.unwrap();
        assert_eq!(counts(on(&client, is_cluster)).await, tally(&["a", "b"]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_that_is_replaced_between_two_fetches_is_read_once_from_its_start() {
    for is_cluster in [false, true] {
        let (client, faults) = (Client::in_memory(), Faults::new());
        let app = on(&faults.wrap(&client).unwrap(), is_cluster).start(&counter().0).await.unwrap();
        write_input(&client, &["old"]).await;
        app.drain().await.unwrap();
        (0..9).for_each(|_| {
            faults.inject(Target::Fetch, Fault::DelayRequest(Duration::from_secs(1)))
        });
        write_input(&client, &["older"]).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        client.admin().delete_topic("in").await.unwrap();
        create(&client, "in", 1).await;
        write_input(&client, &["a", "b", "c", "d"]).await;
        let error = app.stopped().await.unwrap_err().to_string();
        assert!(error.contains("topic in was deleted"), "{error}");
        drop(app);

        counts(on(&client, is_cluster)).await;
        let mut copied = values(&client, "out").await;
        copied.retain(|value| !value.starts_with("old"));
        assert_eq!(copied, ["a", "b", "c", "d"]);
    }
}
