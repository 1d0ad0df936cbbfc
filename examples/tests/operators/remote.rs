//! What a job must withstand of a broker that does not wait for it, and that deletes by timestamp.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use semel::client::{
    Client, ConsumerConfig, ConsumerRecord, Isolation, NewTopic, ProducerConfig, ProducerRecord,
};
use semel::{Error, OnError, Text, Topic};

use crate::rig::Rig;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn text(rig: &Rig, name: &str) -> Topic<Text, Text> {
    Topic::text(rig.name(name)).partitions(1)
}

async fn create(client: &Client, topic: &str, settings: &[(&str, &str)]) -> Result<(), Error> {
    let set = |new: NewTopic, &(name, value): &(&str, &str)| new.setting(name, value);
    client.admin().create_topic(settings.iter().fold(NewTopic::new(topic), set)).await?;
    Ok(())
}

async fn retention(client: &Client, topic: &str) -> Result<String, Error> {
    let mut settings = client.admin().topic_settings(topic).await?.into_iter();
    Ok(settings.find(|it| it.name == "retention.ms").unwrap().value)
}

async fn produce<'a>(
    client: &Client,
    records: impl IntoIterator<Item = ProducerRecord<'a>>,
) -> Result<(), Error> {
    let producer = client.producer(ProducerConfig::new()).await?;
    for record in records {
        producer.send(record).await?;
    }
    Ok(producer.close().await?)
}

/// The committed records of a topic with one partition.
async fn records(client: &Client, topic: &str) -> Result<Vec<ConsumerRecord>, Error> {
    let partitions = client.admin().describe_topic(topic).await?.topic_partitions();
    let ends = client.consumer(ConsumerConfig::new()).await?.end_offsets(&partitions).await?;
    let committed = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
    let (mut consumer, mut records) = (client.consumer(committed).await?, Vec::new());
    consumer.assign(&partitions).await?;
    while let Some(record) = consumer.recv_until(&ends).await? {
        records.push(record);
    }
    Ok(records)
}

async fn timestamps(client: &Client, topic: &str) -> Result<Vec<i64>, Error> {
    Ok(records(client, topic).await?.iter().map(|record| record.timestamp_ms).collect())
}

pub async fn small_records_fit_a_topic_with_a_small_limit(rig: &Rig) -> Result<(), Error> {
    let job = rig.job();
    let [input, output] = ["in", "out"].map(|name| text(rig, name).max_record_bytes(65_536));
    job.read_keyed(&input).write(&output);
    let pairs = Vec::from_iter((0..3000).map(|it| ("k".into(), format!("{it:0100}").into())));
    let app = rig.start_alone(&job).await?;
    app.send_all(&input, pairs.clone()).await?;
    app.drain().await?;
    assert!(app.read(&output).await? == pairs);
    app.shutdown().await
}

pub async fn an_input_that_is_replaced_is_read_once_from_its_start(rig: &Rig) -> Result<(), Error> {
    let (job, client) = (rig.job(), rig.client().await?);
    let (input, output) = (text(rig, "in"), text(rig, "out"));
    job.read_keyed(&input).write(&output);
    let values = Vec::from_iter((0..40).map(|number| number.to_string()));
    let fill = async |values: &[String]| {
        let record = |value| ProducerRecord::new(input.name()).key("k").value(value);
        produce(&client, values.iter().map(record)).await
    };
    let app = rig.start_alone(&job).await?;
    fill(&values[..10]).await?;
    app.drain().await?;
    client.admin().delete_topic(input.name()).await?;
    create(&client, input.name(), &[]).await?;
    fill(&values[10..]).await?;
    let error = app.stopped().await.unwrap_err().to_string();
    assert!(error.contains(input.name()), "{error}");
    drop(app);

    let app = rig.start_alone(&job).await?;
    app.drain().await?;
    let copied = app.read(&output).await?.into_iter().map(|(_, value)| value.to_string());
    assert_eq!(Vec::from_iter(copied), values);
    app.shutdown().await
}

pub async fn a_row_goes_although_its_tombstone_went_while_the_job_was_stopped(
    rig: &Rig,
) -> Result<(), Error> {
    a_row_goes(rig, false).await
}

pub async fn a_row_goes_although_its_tombstone_went_before_an_import(
    rig: &Rig,
) -> Result<(), Error> {
    a_row_goes(rig, true).await
}

async fn a_row_goes(rig: &Rig, is_imported: bool) -> Result<(), Error> {
    let (job, client, input) = (rig.job(), rig.client().await?, text(rig, "in"));
    let hasty = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("max.compaction.lag.ms", "100"),
        ("segment.ms", "100"),
    ];
    create(&client, input.name(), &hasty).await?;
    let rows = job.read_table("rows", &input);
    let sizes = rows.clone().group_by(|_, _| (Text::from("all"), ())).count("sizes");
    let row = |key| ProducerRecord::new(input.name()).key(key);
    produce(&client, ["changed", "deleted", "kept"].map(|key| row(key).value("1"))).await?;
    let app = rig.start_alone(&job).await?;
    app.drain().await?;
    app.shutdown().await?;

    produce(&client, [row("deleted"), row("changed").value("2")]).await?;
    while records(&client, input.name()).await?.iter().any(|it| it.value.is_none()) {
        rig.let_cleaner_work().await;
        produce(&client, [row("new").value("1")]).await?;
    }
    if is_imported {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("job");
        semel::StoredJob::export(&client, &job.name(), &file).await?;
        semel::Import::new(file).replace(true).run(&client).await?;
    }
    let app = rig.start_alone(&job).await?;
    app.drain().await?;
    let expected = [("changed", "2"), ("kept", "1"), ("new", "1")];
    let expected = expected.map(|(key, value)| (key.into(), value.into()));
    assert_eq!(app.query(&rows).entries().await?, expected);
    assert_eq!(app.query(&sizes).entries().await?, [("all".into(), 3)]);
    app.shutdown().await
}

pub async fn letters_stay_and_come_back_whatever_their_timestamps(rig: &Rig) -> Result<(), Error> {
    let (job, client) = (rig.job().on_error(OnError::DeadLetter), rig.client().await?);
    let (input, letters) = (text(rig, "in"), rig.name("dead-letters"));
    let lenient =
        [("retention.ms", "-1"), ("message.timestamp.after.max.ms", "9223372036854775807")];
    create(&client, input.name(), &lenient).await?;
    // As an earlier release has left it.
    create(&client, &letters, &[]).await?;
    let (is_fixed, output) =
        (Arc::new(AtomicBool::new(false)), rig.topic::<i64>("out").partitions(1));
    let fixed = is_fixed.clone();
    let stamped = job.read_keyed(&input).process_with(move |_, cx| {
        cx.emit(cx.timestamp_ms());
        if fixed.load(Ordering::Relaxed) { Ok(()) } else { Err("a bug".into()) }
    });
    stamped.key_by(|_| Text::from("k")).write(&output);
    let (began_ms, app) = (now_ms(), rig.start_alone(&job).await?);
    assert_eq!(retention(&client, &letters).await?, "-1");
    let times = [began_ms - 30 * DAY_MS, began_ms + 2 * HOUR_MS, began_ms - 20 * DAY_MS];
    let record = |&ms: &i64| ProducerRecord::new(input.name()).key("k").value("v").timestamp_ms(ms);
    produce(&client, times[..2].iter().map(record)).await?;
    app.drain().await?;
    app.shutdown().await?;

    // A retention that the user has chosen counts from when a record is set aside.
    client.admin().alter_topic(&letters, &[("retention.ms", Some("86400000"))]).await?;
    let app = rig.start_alone(&job).await?;
    produce(&client, times[2..].iter().map(record)).await?;
    app.drain().await?;
    assert_eq!(retention(&client, &letters).await?, "86400000");
    let kept = records(&client, &letters).await?;
    let is_recent = |letter: &ConsumerRecord| (began_ms..=now_ms()).contains(&letter.timestamp_ms);
    assert!(kept.len() == 3 && kept[0].timestamp_ms == times[0] && kept[1..].iter().all(is_recent));

    is_fixed.store(true, Ordering::Relaxed);
    let returned = rig.name("dead-letters-returned");
    let copies = kept.iter().map(|letter| {
        let copy =
            ProducerRecord::new(&returned).key("k").value("v").timestamp_ms(letter.timestamp_ms);
        letter
            .headers
            .iter()
            .fold(copy, |copy, it| copy.header(&it.name, it.value.as_ref().unwrap()))
    });
    produce(&client, copies).await?;
    app.drain().await?;
    assert_eq!(app.read(&output).await?, times.map(|ms| ("k".into(), ms)));
    app.shutdown().await
}

pub async fn old_output_stays_or_is_not_written(rig: &Rig) -> Result<(), Error> {
    let (job, client) = (rig.job(), rig.client().await?);
    let [input, created, users] = ["in", "created", "users"].map(|name| text(rig, name));
    create(&client, users.name(), &[("retention.ms", "604800000")]).await?;
    let pairs = job.read_keyed(&input);
    pairs.clone().write(&created);
    pairs.write(&users);
    let app = rig.start_alone(&job).await?;
    for topic in [&input, &created] {
        assert_eq!(retention(&client, topic.name()).await?, "-1");
    }
    let times = [now_ms() - 30 * DAY_MS, now_ms() - 90 * DAY_MS];
    let record = |ms| ProducerRecord::new(input.name()).key("k").value("v").timestamp_ms(ms);
    produce(&client, [record(times[0])]).await?;
    let error = tokio::time::timeout(Duration::from_secs(60), app.stopped()).await;
    let error = error.expect("it should have stopped").unwrap_err().to_string();
    assert!(error.contains(users.name()) && error.contains("retention.ms"), "{error}");
    assert_eq!(timestamps(&client, users.name()).await?, [0; 0]);
    drop(app);

    // Behind a record that is not due, an older one stays too.
    client.admin().alter_topic(users.name(), &[("retention.ms", Some("5184000000"))]).await?;
    let app = rig.start_alone(&job).await?;
    app.drain().await?;
    produce(&client, [record(times[1])]).await?;
    app.drain().await?;
    for topic in [&created, &users] {
        assert_eq!(timestamps(&client, topic.name()).await?, times);
    }
    app.shutdown().await
}
