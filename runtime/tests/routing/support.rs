use std::collections::BTreeMap;
use std::time::Duration;

use semel::client::{Client, NewTopic, ProducerConfig, ProducerRecord};
use semel::{App, EventTime, Job, Pattern, Runtime, Table, Text, Topic};

pub const SECOND: Duration = Duration::from_secs(1);

pub fn inline(client: &Client) -> Runtime {
    Runtime::on(client).threads(0).shards(4)
}

/// Fails rather than wait for ever.
pub async fn soon<T>(work: impl Future<Output = Result<T, semel::Error>>) -> T {
    tokio::time::timeout(SECOND * 300, work).await.expect("it should have ended").unwrap()
}

pub async fn failure(app: &App) -> String {
    let stopped = tokio::time::timeout(SECOND * 300, app.stopped()).await;
    stopped.expect("it should have stopped").unwrap_err().to_string()
}

/// Writes to a topic of two partitions, which it creates if need be.
pub async fn put(client: &Client, topic: &str, records: &[(impl AsRef<str>, i64)]) {
    client.admin().ensure_topic(NewTopic::new(topic).partitions(2)).await.unwrap();
    write(client, topic, records).await;
}

/// The same with one partition, and so one watermark.
pub async fn put_in_order(client: &Client, topic: &str, records: &[(&str, i64)]) {
    client.admin().ensure_topic(NewTopic::new(topic)).await.unwrap();
    write(client, topic, records).await;
}

async fn write(client: &Client, topic: &str, records: &[(impl AsRef<str>, i64)]) {
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    for (key, value) in records {
        let value = value.to_string();
        producer.send(ProducerRecord::new(topic).key(key.as_ref()).value(&value)).await.unwrap();
    }
    producer.close().await.unwrap();
}

pub async fn delete(client: &Client, topic: &str) {
    client.admin().delete_topic(topic).await.unwrap();
}

pub async fn topics(client: &Client, prefix: &str) -> Vec<String> {
    let names = client.admin().list_topics().await.unwrap().into_iter().map(|it| it.name);
    names.filter(|name| name.starts_with(prefix)).collect()
}

pub fn numbers(name: impl AsRef<str>) -> Topic<Text, i64> {
    Topic::text(name)
}

pub fn pairs<V: Copy>(pairs: &[(&str, V)]) -> Vec<(Text, V)> {
    pairs.iter().map(|&(key, value)| (key.into(), value)).collect()
}

/// Sums the values of the topics `in.*` by their topics and keys.
pub fn summing(pattern: Pattern<Text, i64>) -> (Job, Table<Text, i64>) {
    let job = Job::new("sums");
    let named = job.read_keyed_matching(&pattern).process_with(|value, cx| {
        let topic = cx.origin().ok_or("it has no origin")?.topic.to_owned();
        cx.emit((Text::from(format!("{topic}/{}", cx.key())), value));
        Ok(())
    });
    let sums = named.key_by(|(name, _)| name.clone()).sum("sums", |(_, value)| *value);
    (job, sums)
}

pub fn inputs() -> Pattern<Text, i64> {
    Pattern::new(numbers("in.*"))
}

/// Writes seeded records to one of five topics, and adds them to what `summing` must hold.
pub async fn put_some(client: &Client, rng: &mut fastrand::Rng, model: &mut BTreeMap<Text, i64>) {
    let topic = format!("in.{}", rng.u8(..5));
    let records = Vec::from_iter(
        (0..rng.usize(1..300)).map(|_| (format!("k{}", rng.u32(..900)), rng.i64(1..99))),
    );
    put(client, &topic, &records).await;
    for (key, value) in records {
        *model.entry(format!("{topic}/{key}").into()).or_default() += value;
    }
}

/// Counts the records of `in.*` in windows of a second. A value is its own time.
pub fn windowing() -> Job {
    let job = Job::new("windows");
    let (timed, _) = job.read_keyed_matching(&inputs()).event_time(EventTime::of(|ms: &i64| *ms));
    let counts = timed.tumbling(SECOND).count("counts");
    counts.map_values(|(_, count)| count as i64).write(&numbers("counts").partitions(1));
    job
}

pub async fn late(app: &App) -> Vec<i64> {
    let records = app.read(&numbers("windows-late-records")).await.unwrap();
    records.into_iter().map(|(_, ms)| ms).collect()
}
