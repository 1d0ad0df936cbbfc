//! What must be found in a directory that `write` has left.

use std::path::Path;

use semel::client::{Client, ConsumerConfig, ConsumerRecord, Isolation, TopicPartition};
use semel::sink::Files;
use semel::{App, Import, Source, SourceBatch, StepError, Text, Topic};

use crate::job::topic;
use crate::write::{JOBS, plain, start, transactional};

/// Each step's output for one more record and the end of the input, which shows all that it had stored.
/// The two deduplications drop the record, so they have none.
const GOING_ON: [&str; 23] = [
    "Oslo: years Some(71)",
    "ann: Some(Last { amount: 3, kind: Later { after: Some(2) } }) \
     [((-3, \"a\\0\"), 1.5), ((-2, \"a\\0\"), 1.0)] [2, 3] Some(16725225600000)",
    "ann: after 2 at 102",
    "ann: after 3 at 103",
    "ann: after 4 at 104",
    "ann: as of (2, Some(1))",
    "ann: as of (3, Some(1))",
    "ann: as of (4, Some(1))",
    "ann: call 42",
    "ann: count 3",
    "ann: fold [2, 3, 4]",
    "ann: hopping (-10, 10, 3)",
    "ann: hopping (0, 20, 3)",
    "ann: join (4, 1)",
    "ann: lookup Some(\"Oslo\")",
    "ann: reduce 24",
    "ann: sessions (2, 4, 3)",
    "ann: sliding (-6, 4, 3)",
    "ann: sliding (-7, 3, 2)",
    "ann: sliding (3, 13, 2)",
    "ann: sliding (4, 14, 1)",
    "ann: sum 9",
    "ann: tumbling (0, 10, 3)",
];

/// Gives so many lines.
pub struct Lines(pub u32);

impl Source for Lines {
    type Key = ();
    type Value = Text;
    type Position = u32;

    fn name(&self) -> &str {
        "lines"
    }

    async fn read(
        &mut self,
        after: Option<&u32>,
        batch: &mut SourceBatch<(), Text>,
    ) -> Result<Option<u32>, StepError> {
        let given = after.copied().unwrap_or(0);
        (given..self.0).try_for_each(|number| batch.push(&(), &format!("line {number}").into()))?;
        Ok((given < self.0).then_some(self.0))
    }
}

async fn read(
    client: &Client,
    partition: TopicPartition,
    isolation: Isolation,
) -> Vec<ConsumerRecord> {
    let mut consumer = client.consumer(ConsumerConfig::new().isolation(isolation)).await.unwrap();
    consumer.assign([partition]).await.unwrap();
    let mut records = Vec::<ConsumerRecord>::new();
    while records.last().is_none_or(|it| !matches!(it.value.as_deref(), Some(b"after" | b"new"))) {
        records.push(consumer.recv().await.unwrap());
    }
    records
}

fn values(records: &[ConsumerRecord]) -> Vec<(i64, &str)> {
    records
        .iter()
        .map(|it| (it.offset, str::from_utf8(it.value.as_ref().unwrap()).unwrap()))
        .collect()
}

async fn broker(client: &Client) {
    let admin = client.admin();
    assert_eq!(admin.describe_topic("late").await.unwrap().partitions, 2);
    let settings = admin.topic_settings("plain").await.unwrap();
    assert!(settings.iter().any(|it| it.name == "retention.bytes" && it.value == "1000000"));
    let latest = read(client, TopicPartition::new("latest", 0), Isolation::ReadCommitted).await;
    assert_eq!(values(&latest).last(), Some(&(1, "new")));

    let all = read(client, plain(), Isolation::ReadUncommitted).await;
    assert_eq!(values(&all), [(1, "committed"), (3, "aborted"), (5, "open"), (6, "after")]);
    let (first, header) = (&all[0], &all[0].headers[0]);
    assert_eq!((first.key.as_deref(), first.timestamp_ms), (Some(&b"k"[..]), 7));
    assert_eq!((&*header.name, header.value.as_deref()), ("h", Some(&b"v"[..])));

    // This aborts the open transaction, if its timeout has not.
    admin.describe_transaction("writer").await.unwrap();
    transactional(client).await;
    let committed = read(client, plain(), Isolation::ReadCommitted).await;
    assert_eq!(values(&committed), [(1, "committed"), (6, "after")]);
    let offsets = admin.group_offsets("readers").await.unwrap();
    assert_eq!((offsets.get(&plain()), offsets.metadata(&plain())), (Some(2), Some("committed")));
    let storage = admin.describe_storage().await.unwrap();
    let held = storage.iter().find(|it| it.partition == plain()).unwrap();
    assert_eq!((held.start_offset, &held.holders[..]), (1, &[("readers".into(), 2)][..]));
}

/// Returns the outputs from `earlier` on.
async fn go_on(app: &App, name: &str, earlier: usize) -> Vec<String> {
    app.send(&topic(name, "in"), "ann".into(), 4).await.unwrap();
    app.drain().await.unwrap();
    app.send(&topic(name, "ages"), "bob".into(), 41).await.unwrap();
    app.finish().await.unwrap();
    let outputs = app.read(&topic::<String>(name, "out")).await.unwrap().into_iter().skip(earlier);
    let mut outputs = Vec::from_iter(outputs.map(|(key, value)| format!("{key}: {value}")));
    outputs.sort();
    outputs
}

async fn committed_outputs(client: &Client, name: &str) -> usize {
    let reader = semel::Job::new("reader");
    let _ = reader.read(&topic::<String>(name, "unused"));
    let app = semel::Runtime::on(client).threads(0).start(&reader).await.unwrap();
    app.read(&topic::<String>(name, "out")).await.unwrap().len()
}

async fn source_and_sink(app: &App, dir: &Path) {
    let lines = Topic::<(), Text>::text("lines");
    assert_eq!(app.ingest(&lines, Lines(3)).await.unwrap().records, 1);
    app.sink("copy", &lines, Files::json_lines(dir.join("sunk"))).await.unwrap();
    app.drain().await.unwrap();
    let mut sunk = crate::files(&dir.join("sunk"));
    sunk.retain(|name, _| !name.to_string_lossy().starts_with('.'));
    assert_eq!(
        Vec::from_iter(sunk.into_values()).concat(),
        b"\"line 0\"\n\"line 1\"\n\"line 2\"\n"
    );
}

pub async fn all(client: &Client, dir: &Path) {
    broker(client).await;
    for name in JOBS {
        let earlier = committed_outputs(client, name).await;
        let (app, counts) = start(client, dir, name, true).await;
        assert_eq!(app.query(&counts).entries().await.unwrap(), [("ann".into(), 2)]);
        assert_eq!(app.count_dead_letters().await.unwrap(), 1);
        assert_eq!(go_on(&app, name, earlier).await, GOING_ON, "{name}");
        if name == "one" {
            source_and_sink(&app, dir).await;
        }
        app.shutdown().await.unwrap();
    }

    // The export is from before the call.
    let elsewhere = Client::in_memory();
    let import = Import::new(dir.join("export")).start_from(semel::StartFrom::Earliest);
    import.run(&elsewhere).await.unwrap();
    let (app, _) = start(&elsewhere, dir, "one", true).await;
    let expected = Vec::from_iter(GOING_ON.into_iter().filter(|it| !it.contains("call")));
    assert_eq!(go_on(&app, "one", 0).await, expected);
}
