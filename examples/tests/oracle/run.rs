//! Runs the planned cases, and writes down their results.

use std::fmt::Write;
use std::{env, fs};

use semel::client::{Client, NewTopic, ProducerConfig, ProducerRecord};
use semel::{Error, Job, Runtime, Topic};
use serde_json::json;
use tokio::task::JoinSet;

use crate::case::{Case, Name, Value};
use crate::{joins, tables, windows};

/// On Kafka a job mostly waits for the broker.
const CASES_AT_ONCE: usize = 6;
/// No input has this many partitions, so records must change shards.
const SHARDS: u32 = 2;

pub fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("interop/run sets {name}"))
}

pub fn planned() -> Vec<Case> {
    serde_json::from_slice(&fs::read(variable("ORACLE_CASES")).unwrap()).unwrap()
}

pub async fn load(client: &Client, case: &Case) -> Result<(), Error> {
    let producer = client.producer(ProducerConfig::new()).await?;
    for (input, records) in &case.inputs {
        let topic = case.topic_name(input);
        client.admin().create_topic(NewTopic::new(&topic).partitions(case.partitions)).await?;
        for record in records {
            let value = record.value.map(|value| value.to_string());
            let mut sent =
                ProducerRecord::new(&topic).partition(record.partition).timestamp_ms(record.at_ms);
            if let Some(key) = &record.key {
                sent = sent.key(key.as_bytes());
            }
            if let Some(value) = &value {
                sent = sent.value(value);
            }
            producer.send(sent).await?;
        }
    }
    Ok(producer.close().await?)
}

/// Writes a line `[case, label, key, result]` for each result.
pub async fn all(runtime: Runtime, cases: Vec<Case>) {
    let (mut running, mut lines) = (JoinSet::<String>::new(), String::new());
    for case in cases {
        if running.len() == CASES_AT_ONCE {
            lines += &running.join_next().await.unwrap().unwrap();
        }
        let runtime = runtime.clone().shards(SHARDS).threads(1);
        running.spawn(async move {
            one(runtime, &case).await.unwrap_or_else(|error| panic!("{}: {error}", case.name))
        });
    }
    lines.extend(running.join_all().await);
    fs::write(variable("ORACLE_RESULTS"), lines).unwrap();
}

/// Only drains, since the input itself closes the windows, as it must for Kafka Streams.
async fn one(runtime: Runtime, case: &Case) -> Result<String, Error> {
    let mut lines = String::new();
    let mut note = |label: &serde_json::Value, key: Name, result: &serde_json::Value| {
        writeln!(lines, "{}", json!([case.name, label, key, result])).unwrap();
    };
    let mut jobs = jobs(case).into_iter().peekable();
    while let Some(job) = jobs.next() {
        let app = runtime.clone().start(&job).await?;
        app.drain().await?;
        let late = Topic::<Name, Value>::text(format!("{}-late-records", job.name()));
        let late = app.read(&late).await?;
        assert_eq!(app.stats().late_records, late.len() as u64, "{}", case.name);
        for (key, value) in late {
            note(&json!("late"), key, &json!(value));
        }
        if jobs.peek().is_none() {
            for (key, labelled) in app.read(&case.results()).await? {
                note(&labelled[0], key, &labelled[1]);
            }
        }
        app.shutdown().await?;
    }
    Ok(lines)
}

/// The jobs to run, one after the other.
fn jobs(case: &Case) -> Vec<Job> {
    let job = Job::new(&case.name);
    match case.topology.as_str() {
        "tumbling" => windows::tumbling(case, &job),
        "hopping" => windows::hopping(case, &job),
        "sliding" => windows::sliding(case, &job),
        "sessions" => windows::sessions(case, &job),
        "chain" => return windows::chain(case),
        "stream-stream" => joins::stream_stream(case, &job),
        "stream-table" => joins::stream_table(case, &job),
        "stream-derived" => joins::stream_derived(case, &job),
        "stream-global" => joins::stream_global(case, &job),
        "stream-versioned" => joins::stream_versioned(case, &job),
        "foreign-key" => joins::foreign_key(case, &job),
        "table-table" => joins::table_table(case, &job),
        "aggregates" => tables::aggregates(case, &job),
        "tables" => tables::tables(case, &job),
        "regrouped" => tables::regrouped(case, &job),
        unknown => panic!("there is no topology named {unknown}"),
    }
    vec![job]
}
