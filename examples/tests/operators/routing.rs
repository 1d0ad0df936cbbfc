//! Topics that are chosen or found while jobs run, and jobs that run as one service.

use semel::client::NewTopic;
use semel::{Error, Job, OnError, Pattern, Routes, Text, Topic};

use crate::rig::Rig;

pub async fn records_choose_their_topics_and_partitions(rig: &Rig) -> Result<(), Error> {
    let (job, input) = (rig.job().on_error(OnError::DeadLetter), rig.topic::<i64>("in"));
    let routes = Routes::new(rig.topic::<i64>("out."));
    let sums = job.read_keyed(&input).every_update().sum("sums", |value| *value).updates();
    sums.route_with(&routes, |key, _| key.clone(), |_, _, out| out.set_partition(1));
    let running = rig.start(&job).await?;
    running
        .put(&input, [("a", 1), ("b", 10), ("no good", 5), ("a", 2), ("d", 7), ("a", 3)])
        .await?;
    running.drain().await?;
    running.expect(&routes.topic("a"), [("a", 1), ("a", 3), ("a", 6)]).await?;
    running.expect(&routes.topic("b"), [("b", 10)]).await?;
    running.expect(&routes.topic("d"), [("d", 7)]).await?;
    assert_eq!(running.count_dead_letters().await?, 1);
    let partitions = [0, 1].map(|it| semel::client::TopicPartition::new(rig.name("out.a"), it));
    let consumer = running.client().consumer(semel::client::ConsumerConfig::new()).await?;
    assert_eq!(consumer.end_offsets(&partitions).await?.get(&partitions[0]), Some(0));
    running.stop().await
}

pub async fn matching_topics_come_go_and_come_again(rig: &Rig) -> Result<(), Error> {
    let job = rig.job();
    let pattern = Pattern::new(rig.topic::<i64>("in.*"));
    let sums = job.read_keyed_matching(&pattern).sum("sums", |value| *value);
    let running = rig.start(&job).await?;
    let fill = async |app: &semel::App, name: &str, values: &[i64]| {
        let topic = rig.topic::<i64>(name);
        app.client().admin().create_topic(NewTopic::new(topic.name()).partitions(2)).await?;
        app.send_all(&topic, values.iter().map(|&value| ("k".into(), value))).await?;
        // Each instance then looks for topics at once.
        for app in running.all() {
            _ = tokio::time::timeout(std::time::Duration::from_millis(50), app.drain()).await;
        }
        app.drain().await
    };
    fill(&running, "in.a", &[1, 2]).await?;
    fill(&running, "in.b", &[10]).await?;
    running.client().admin().delete_topic(&rig.name("in.a")).await?;
    fill(&running, "in.a", &[100, 200, 300]).await?;
    assert_eq!(running.query(&sums).entries().await?, [("k".into(), 613)]);
    running.stop().await?;

    let app = rig.start_alone(&job).await?;
    app.send(&rig.topic::<i64>("in.b"), "k".into(), 1000).await?;
    app.drain().await?;
    assert_eq!(app.query(&sums).entries().await?, [("k".into(), 1613)]);
    app.shutdown().await
}

pub async fn a_service_goes_on_without_a_job_that_has_failed(rig: &Rig) -> Result<(), Error> {
    let [router, adder, fussy] = ["router", "adder", "fussy"].map(|it| Job::new(rig.name(it)));
    let input = rig.topic::<i64>("in");
    router.read_keyed(&input).route(&Routes::new(rig.topic("by.")), |_, value| value % 2);
    let sums =
        adder.read_keyed_matching(&Pattern::new(rig.topic::<i64>("by.*"))).sum("sums", |it| *it);
    _ = fussy.read(&Topic::<Text, bool>::json(input.name()));
    let service = rig.start_all(&[&adder, &fussy, &router]).await?;
    let app = &service.apps()[0];
    app.send_all(&input, [1, 2, 3].map(|value| ("k".into(), value))).await?;
    let error = service.drain().await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("job `{}`", fussy.name())), "{error}");
    assert_eq!(app.query(&sums).get("k").await?, Some(6));
    assert_eq!(service.shutdown().await.unwrap_err().to_string(), error);
    Ok(())
}
