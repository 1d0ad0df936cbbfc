//! The built-in operators.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use semel::client::{Client, ProducerRecord};
use semel::internal::partition_for_key;
use semel::{Job, Runtime, Text, Topic};

use crate::support::*;

fn number(text: &Text) -> i64 {
    text.parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn stateless_steps_apply_in_order() {
    let (job, seen) = (Job::new("job"), Arc::new(AtomicUsize::new(0)));
    let counted = seen.clone();
    job.read(&input())
        .flat_map(|line, out| out.extend(line.split(' ').map(Text::from)))
        .inspect(move |_| _ = counted.fetch_add(1, Ordering::Relaxed))
        .filter_map(|word| word.parse::<i64>().ok())
        .filter(|n| n % 2 == 1)
        .map(|n| Text::from(format!("<{n}>")))
        .write(&output());
    let app = run(&job, &["1 2 x", "", "3 5"]).await;
    assert_eq!(values(app.client(), "out").await, ["<1>", "<3>", "<5>"]);
    assert_eq!(seen.load(Ordering::Relaxed), 6);
}

#[tokio::test(start_paused = true)]
async fn keyed_steps_see_the_key_and_a_failed_one_sets_its_record_aside() {
    let job = Job::new("job").on_error(semel::OnError::DeadLetter);
    let seen = Arc::new(AtomicUsize::new(0));
    let summed = seen.clone();
    job.read(&input())
        .key_by(|value| value.len())
        .try_map_values(|value| value.parse::<usize>())
        .inspect(move |digits, n| _ = summed.fetch_add(digits * n, Ordering::Relaxed))
        .map_with_key(|digits, n| Text::from(format!("{n} has {digits}")))
        .values()
        .write_with(&output(), |_, record| record.add_null_header("mark"));
    let app = run(&job, &["7", "x", "12"]).await;
    assert_eq!(values(app.client(), "out").await, ["7 has 1", "12 has 2"]);
    assert_eq!(values(app.client(), "job-dead-letters").await, ["x"]);
    assert_eq!(seen.load(Ordering::Relaxed), 31);
    let headers = &records(app.client(), "out").await[0].headers;
    assert!(matches!(&headers[..], [it] if it.name == "mark" && it.value.is_none()));
}

#[tokio::test(start_paused = true)]
async fn branches_merge_back_in_the_order_of_the_input() {
    let job = Job::new("job");
    let (small, large) = job.read(&input()).branch(|value| number(value) < 10);
    large.map(|value| format!("{value}!").into()).merge(small).write(&output());
    let app = run(&job, &["1", "20", "3", "4", "50"]).await;
    assert_eq!(values(app.client(), "out").await, ["1", "20!", "3", "4", "50!"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_can_be_merged_with_itself_and_a_topic_read_twice() {
    let job = Job::new("job");
    let once = job.read(&input());
    once.clone().merge(once).merge(job.read(&input())).write(&output());
    let app = run(&job, &["a", "b"]).await;
    assert_eq!(values(app.client(), "out").await, ["a", "a", "a", "b", "b", "b"]);
}

#[tokio::test(start_paused = true)]
async fn aggregates_keep_a_value_for_each_key() {
    let job = Job::new("job");
    let by_sign = job.read(&input()).map(|value| number(&value)).key_by(|n| *n < 0);
    let count = by_sign.clone().count("count");
    let sum = by_sign.clone().sum("sum", |n| *n);
    let halves = by_sign.clone().sum("halves", |n| *n as f64 / 2.0);
    let largest = by_sign.clone().reduce("largest", |kept, n| *kept = n.max(*kept));
    let all = by_sign.fold("all", vec![0], |all, n| all.push(n));

    let app = run(&job, &["3", "-1", "8", "-4", "2"]).await;
    assert_eq!(app.query(&count).entries().await.unwrap(), [(false, 3), (true, 2)]);
    assert_eq!(app.query(&sum).entries().await.unwrap(), [(false, 13), (true, -5)]);
    assert_eq!(app.query(&halves).entries().await.unwrap(), [(false, 6.5), (true, -2.5)]);
    assert_eq!(app.query(&largest).entries().await.unwrap(), [(false, 8), (true, -1)]);
    assert_eq!(app.query(&all).get(&false).await.unwrap(), Some(vec![0, 3, 8, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_table_writes_each_changed_key_once_a_round_unless_every_update_is_asked_for() {
    let job = Job::new("job");
    let words = job.read(&input()).key_by(Text::clone);
    words.clone().count("latest").write(&Topic::text("latest"));
    words.every_update().count("every").write(&Topic::text("every"));
    let app = run(&job, &["a", "a", "a"]).await;
    assert_eq!(values(app.client(), "latest").await, ["3"]);
    assert_eq!(values(app.client(), "every").await, ["1", "2", "3"]);
    assert_eq!(records(app.client(), "job-changelog.every").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_of_several_shuffles_is_one_transaction() {
    let job = Job::new("job");
    let values = job.read(&input());
    let updates = values.clone().key_by(Text::clone).every_update().count("counts").updates();
    let reached = updates.into_stream().map(|(_, count)| count).merge(values.map(|_| 0));
    let keys_by_count = reached.key_by(|count| *count).count("keys");

    let app = run(&job, &["a", "b", "a", "c", "a", "b"]).await;
    assert_eq!(
        app.query(&keys_by_count).entries().await.unwrap(),
        [(0, 6), (1, 3), (2, 2), (3, 1)]
    );
    assert_eq!(app.stats().rounds_committed, 1);
}

#[tokio::test]
async fn a_partition_keeps_its_order_through_two_shuffles_on_any_number_of_threads() {
    let numbers: Vec<_> = (0..20_000).map(|n| n.to_string()).collect();
    for (threads, shards) in [(1, 1), (2, 16), (5, 7)] {
        let job = Job::new("job");
        let values_in = job.read(&input());
        values_in.clone().write(&output());
        let scattered = values_in.key_by(Text::clone).process_with(|value, cx| {
            cx.emit(number(&value));
            Ok(())
        });
        let gathered = scattered.key_by(|n| n % 2).fold("all", Vec::new(), |all, n| all.push(n));

        let runtime = Runtime::on(&Client::in_memory()).threads(threads).shards(shards);
        let app = runtime.start(&job).await.unwrap();
        send(&app, &refs(&numbers)).await;
        app.drain().await.unwrap();
        let odd = app.query(&gathered).get(&1).await.unwrap().unwrap();
        assert!(odd.into_iter().eq((1..20_000).step_by(2)), "{threads} threads");
        assert!(values(app.client(), "out").await == numbers, "{threads} threads");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_meet_whichever_partitions_they_came_from_and_leave_where_java_would_put_them() {
    let client = Client::in_memory();
    create(&client, "in", 5).await;
    let keys = ["ann", "bob", "cy"];
    let record =
        |n: u32| ProducerRecord::new("in").partition(n % 5).key(keys[n as usize % 3]).value("1");
    produce(&client, (0..30).map(record)).await;

    let job = Job::new("job");
    let totals =
        job.read_keyed(&Topic::<Text, u32>::text("in")).map_values(|n| n * 2).sum("totals", |n| *n);
    totals.write(&Topic::text("out").partitions(7));
    inline(&client).shards(3).start(&job).await.unwrap().drain().await.unwrap();

    let written = records(&client, "out").await;
    assert_eq!(written.len(), 3);
    for record in written {
        assert_eq!(text(&record.value), "20");
        assert_eq!(record.partition.partition(), partition_for_key(&record.key.unwrap(), 7));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_feeds_itself_drains_to_the_end() {
    let job = Job::new("job");
    let less = job.read(&input()).map(|value| number(&value) - 1).filter(|n| *n > 0);
    less.map(|n| n.to_string().into()).write(&input());
    let app = run(&job, &["4"]).await;
    assert_eq!(values(app.client(), "in").await, ["4", "3", "2", "1"]);
}

#[test]
fn a_stream_finds_the_rows_of_a_table_made_of_tables_within_one_round() {
    let (job, found) = (Job::new("job"), Topic::<Text, ((), (u64, u64))>::json("found"));
    let keyed = job.read(&input()).key_by(Text::clone);
    let counts = keyed.clone().count("counts");
    let regrouped = counts.group_by(|key, &count| (key.clone(), count)).sum("sums", |&count| count);
    keyed.map_values(drop).join_table(&counts.join("both", &regrouped)).write(&found);
    let mut test = semel::testing::TestDriver::start(&job).unwrap();
    test.send_all(&input(), vec![((), Text::from("a")); 50]).unwrap();
    assert_eq!(test.read(&found).unwrap().len(), 49, "only the first comes before its row");
}

#[test]
fn a_filtered_table_deletes_the_rows_that_stop_passing() {
    let (job, once) = (Job::new("job"), Topic::<Text, String>::text("once"));
    let counts = job.read(&input()).key_by(Text::clone).count("counts");
    counts.filter_map("once", |key, count| (count == 1).then(|| key.to_uppercase())).write(&once);
    let mut test = semel::testing::TestDriver::start(&job).unwrap();
    (0..3).for_each(|_| test.send(&input(), (), "a".into()).unwrap());
    let written = test.read_records(&once).unwrap().into_iter().map(|record| record.value);
    assert_eq!(written.collect::<Vec<_>>(), [Some("A".into()), None]);
}
