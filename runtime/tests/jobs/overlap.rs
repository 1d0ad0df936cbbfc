//! Waves that overlap on real threads give what one thread would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel::client::{Client, ProducerRecord};
use semel::{Job, OnError, Runtime, Text, Topic};

use crate::support::*;

/// Takes some values longer than others, so that tasks end in every order.
fn dawdle(number: u64) {
    if number.is_multiple_of(37) {
        std::thread::sleep(Duration::from_micros(number % 7 * 300));
    }
}

#[tokio::test]
async fn two_shuffles_keep_the_order_of_the_input_and_set_only_failures_aside() {
    let job = Job::new("ranks").on_error(OnError::DeadLetter);
    let [by_tens, by_sevens] = ["tens", "sevens"].map(|name| job.value_state::<u64, u64>(name));
    let numbers = job.read(&input()).try_map(|text| text.parse::<u64>()).inspect(|&it| dawdle(it));
    let ranked = numbers.key_by(|number| number % 10).process_with(move |number, cx| {
        dawdle(number + 1);
        *by_tens.get_or_insert_with(cx, || 0) += 1;
        let rank = by_tens.get(cx).copied().unwrap_or(0);
        cx.emit((number, rank));
        Ok(())
    });
    let summed = ranked.key_by(|(number, _)| number % 7).process_with(move |(number, rank), cx| {
        let sum = by_sevens.get_or_insert_with(cx, || 0);
        *sum += rank;
        let line = Text::from(format!("{number} {rank} {sum}"));
        cx.emit(line);
        if number == 9000 { Err("after it has had effects".into()) } else { Ok(()) }
    });
    summed.write(&output());

    let (mut ranks, mut sums) = ([0; 10], [0; 7]);
    let expected = (0..12_000).filter(|&number| number != 9000).map(|number| {
        ranks[number % 10] += 1;
        sums[number % 7] += ranks[number % 10];
        format!("{number} {} {}", ranks[number % 10], sums[number % 7])
    });
    let client = Client::in_memory();
    create(&client, "in", 1).await;
    write_input(&client, &refs(&Vec::from_iter((0..12_000).map(|it| it.to_string())))).await;
    let runtime = Runtime::on(&client).threads(5).max_round_time(Duration::from_secs(1));
    let app = runtime.start(&job).await.unwrap();
    app.drain().await.unwrap();
    assert!(values(&client, "out").await.into_iter().eq(expected));
    assert_eq!(app.stats().dead_letters, 1);
}

#[tokio::test]
async fn each_partitions_watermark_moves_record_by_record() {
    let job = Job::new("late");
    let times = job.read(&Topic::<(), i64>::text("times")).inspect(|&ms| dawdle(ms as u64));
    let (on_time, late) = times.event_time(semel::EventTime::of(|&ms: &i64| ms));
    late.write(&Topic::text("late").partitions(1));
    _ = on_time.key_by(|ms| ms % 50).tumbling(Duration::from_secs(1)).count("counts");

    let (client, mut rng) = (Client::in_memory(), fastrand::Rng::with_seed(1));
    create(&client, "times", 3).await;
    let times = Vec::from_iter(
        (300..15_000i64).map(|ms| (rng.u32(..3), (ms - rng.i64(0..300)).to_string())),
    );
    produce(
        &client,
        times.iter().map(|(at, ms)| ProducerRecord::new("times").partition(*at).value(ms)),
    )
    .await;
    let mut newest = BTreeMap::new();
    let is_late = |(partition, ms): &&(u32, String)| {
        let (newest, ms) = (newest.entry(*partition).or_insert(0), ms.parse().unwrap());
        *newest = i64::max(*newest, ms);
        ms < *newest
    };
    let mut expected = Vec::from_iter(times.iter().filter(is_late).map(|(_, ms)| ms.clone()));
    let runtime = Runtime::on(&client).threads(4).max_round_time(Duration::from_secs(1));
    let app = runtime.start(&job).await.unwrap();
    app.drain().await.unwrap();
    let mut found = values(&client, "late").await;
    found.sort();
    expected.sort();
    assert!(found == expected && found.len() > 100);
}

#[tokio::test]
async fn few_small_records_are_spread_over_the_threads_if_their_step_is_slow() {
    let (job, inside) = (Job::new("slow"), Arc::new(Mutex::new(BTreeSet::new())));
    let threads = inside.clone();
    let slow = move |_: &Text| {
        threads.lock().unwrap().insert(std::thread::current().name().map(String::from));
        std::thread::sleep(Duration::from_millis(1));
    };
    job.read(&input()).inspect(slow).write(&output());
    let (client, sent) = (Client::in_memory(), random_values(1, 200, 200));
    create(&client, "in", 1).await;
    write_input(&client, &refs(&sent)).await;
    let runtime = Runtime::on(&client).threads(4).max_round_time(Duration::from_secs(10));
    let app = runtime.start(&job).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!((values(&client, "out").await, inside.lock().unwrap().len()), (sent, 4));
}
