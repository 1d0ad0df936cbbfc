//! Patterns and routes with several instances, on the broker in memory.

use std::collections::BTreeMap;

use semel::client::testing::in_memory;
use semel::{Job, Routes, Text};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn instances_that_come_and_go_read_each_matching_record_once() {
    for seed in 0..3 {
        let (client, dir) = (in_memory(seed), tempfile::tempdir().unwrap());
        let (mut rng, mut model) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        let ((job, sums), routes) = (summing(inputs()), Routes::new(numbers("sums.")));
        sums.route(&routes, |key| key[3..4].to_owned());
        let start = async |number: usize| {
            let runtime = inline(&client).as_cluster().state_memory(64 << 10);
            runtime.state_dir(dir.path().join(number.to_string())).start(&job).await.unwrap()
        };
        let mut apps = vec![start(0).await, start(1).await];
        for number in 2..14 {
            put_some(&client, &mut rng, &mut model).await;
            tokio::time::sleep(SECOND * rng.u32(..7)).await;
            match rng.u8(..4) {
                0 => {
                    soon(apps[0].drain()).await;
                    delete(&client, &topics(&client, "in.").await[0]).await;
                }
                1 if apps.len() > 1 => apps.remove(0).abandon().await,
                2 if apps.len() > 1 => apps.remove(0).shutdown().await.unwrap(),
                _ => apps.push(start(number).await),
            }
        }
        soon(apps[0].drain()).await;
        let mut last = BTreeMap::new();
        for topic in topics(&client, "sums.").await {
            last.extend(apps[0].read(&numbers(topic)).await.unwrap());
        }
        assert!(last == model, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_waits_for_a_new_topic_whichever_instance_there_is() {
    let (client, job) = (in_memory(0), windowing());
    let start = async || inline(&client).as_cluster().start(&job).await.unwrap();
    let (first, second) = (start().await, start().await);
    tokio::time::sleep(SECOND * 20).await;
    put_in_order(&client, "in.a", &[("k", 100), ("k", 5100)]).await;
    soon(first.drain()).await;
    for topic in ["in.b", "in.c", "in.d", "in.e"] {
        put_in_order(&client, topic, &[("k", 200), ("k", 5200)]).await;
    }
    soon(second.drain()).await;
    first.abandon().await;
    put_in_order(&client, "in.a", &[("k", 9000)]).await;
    put_in_order(&client, "in.e", &[("k", 5300)]).await;
    soon(second.finish()).await;
    let counts = second.read(&numbers("counts")).await.unwrap();
    assert_eq!(counts, pairs(&[("k", 1), ("k", 6), ("k", 1)]));
    assert_eq!(late(&second).await, [200; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_deploy_between_a_name_and_a_pattern_keeps_the_position() {
    for is_cluster in [false, true] {
        let client = in_memory(0);
        for (deploy, by_pattern) in (1..).zip([false, true, false, true, true, false]) {
            let job = Job::new("sums");
            let records = match by_pattern {
                true => job.read_keyed_matching(&inputs()),
                false => job.read_keyed(&numbers("in.a")),
            };
            let sums = records.sum("sums", |value| *value);
            put(&client, "in.a", &[("a", 1), ("d", 1)]).await;
            let runtime = if is_cluster { inline(&client).as_cluster() } else { inline(&client) };
            let app = runtime.start(&job).await.unwrap();
            soon(app.drain()).await;
            let expected = ["a", "d"].map(|key| (Text::from(key), deploy));
            assert_eq!(soon(app.query(&sums).entries()).await, expected);
            app.shutdown().await.unwrap();
        }
    }
}
