//! Codecs, nulls and headers.

use semel::client::{Client, ProducerRecord};
use semel::codec::{Codec, Decoder, Encoder, Json, Nullable, Utf8};
use semel::{Bytes, Job, OnError, StepError, Text, Topic};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn values_pass_through_every_codec() {
    let json = Topic::<Text, (u8, Text)>::json("json");
    let bincode = Topic::<Text, (u8, Text)>::bincode("bincode");
    let job = Job::new("job");
    job.read_keyed(&json).write(&bincode);
    job.read_keyed(&bincode)
        .map_values(|(n, text)| format!("{n}{text}"))
        .write(&Topic::text("text"));
    job.read_keyed(&Topic::<Bytes, Vec<u8>>::bytes("text")).write(&Topic::bytes("bytes"));

    let app = inline(&Client::in_memory()).start(&job).await.unwrap();
    app.send(&json, "k".into(), (7, "é".into())).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(values(app.client(), "json").await, [r#"[7,"é"]"#]);
    assert_eq!(values(app.client(), "bincode").await, ["\u{7}\u{2}é"]);
    let last = &records(app.client(), "bytes").await[0];
    assert_eq!((text(&last.key), text(&last.value)), ("k".into(), "7é".into()));
}

#[tokio::test(start_paused = true)]
async fn null_is_not_empty() {
    let client = Client::in_memory();
    create(&client, "in", 1).await;
    let record = || ProducerRecord::new("in");
    produce(&client, [record().value(r#""""#), record().key(""), record().key("k").value("null")])
        .await;

    let job = Job::new("job");
    let topic = |name| {
        Topic::<Option<Text>, Option<Option<Text>>>::new(name, Utf8, Nullable(Json)).partitions(1)
    };
    job.read_keyed(&topic("in")).write(&topic("out"));
    inline(&client).start(&job).await.unwrap().drain().await.unwrap();

    let pairs = async |topic| -> Vec<_> {
        records(&client, topic).await.into_iter().map(|r| (r.key, r.value)).collect()
    };
    assert_eq!(pairs("out").await, pairs("in").await);
}

#[tokio::test(start_paused = true)]
async fn bytes_that_a_codec_cannot_read_become_dead_letters() {
    let nested = "[".repeat(100_000);
    let cases: [(&str, Option<&[u8]>, &str); 7] = [
        ("text", Some(b"\xff"), "utf-8"),
        ("text", None, "null"),
        ("number", Some(b"12x"), "invalid digit"),
        ("json", Some(b"{} x"), "trailing"),
        ("json", Some(nested.as_bytes()), "recursion limit"),
        ("bincode", Some(b"\xfd\xff\xff\xff\xff\xff\xff\xff\x0f"), "Limit"),
        ("bincode", Some(b"\x01ab"), "1 bytes are left over"),
    ];
    for (topic, value, expected) in cases {
        let job = Job::new("job").on_error(OnError::DeadLetter);
        let _ = job.read(&Topic::<(), Text>::text("text"));
        let _ = job.read(&Topic::<(), i64>::text("number"));
        let _ = job.read(&Topic::<(), serde_json::Value>::json("json"));
        let _ = job.read(&Topic::<(), String>::bincode("bincode"));
        let app = inline(&Client::in_memory()).start(&job).await.unwrap();
        let record = ProducerRecord::new(topic);
        produce(app.client(), [value.map_or(record.clone(), |value| record.value(value))]).await;
        app.drain().await.unwrap();

        let letter = records(app.client(), "job-dead-letters").await.pop().unwrap();
        assert_eq!(letter.value.as_deref(), value);
        let error = text(&letter.headers.last().unwrap().value);
        assert!(error.contains(expected), "{topic}: {error}");
    }
}

/// Keeps the value in a header, beside the name of the topic.
struct InHeader;

impl Codec<Text> for InHeader {
    fn encode(&self, value: &Text, out: &mut Encoder<'_>) -> Result<(), StepError> {
        out.add_header("value", format!("{value} to {}", out.topic()));
        Ok(())
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<Text, StepError> {
        let header = input.headers()[0].1.ok_or("no value")?;
        Ok(format!("{} from {}", str::from_utf8(header)?, input.topic()).into())
    }
}

#[tokio::test(start_paused = true)]
async fn a_codec_of_the_users_sees_the_topic_and_headers() {
    let (first, second) = (Topic::new("a", Utf8, InHeader), Topic::new("b", Utf8, InHeader));
    let job = Job::new("job");
    job.read(&first).write(&second);
    job.read(&second).write(&output());
    let app = inline(&Client::in_memory()).start(&job).await.unwrap();
    app.send(&first, (), "x".into()).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(values(app.client(), "out").await, ["x to a from a to b from b"]);
}
