//! Whole jobs. They run on the real clock, as the registry's thread does.

use std::time::Duration;

use semel::client::{Client, ProducerConfig, ProducerRecord};
use semel::codec::Utf8;
use semel::testing::TestDriver;
use semel::{App, Bytes, ErrorKind, Job, Monitor, OnError, Runtime, Topic};
use semel_registry::{AnyFormat, Avro, Registry, Schema};
use serde_json::json;

use crate::support::*;

fn numbers(name: &str, registry: &Registry) -> Topic<(), i64> {
    Topic::new(name, Utf8, Avro::new(registry, "\"long\"")).partitions(1)
}

fn copy(registry: &Registry) -> Job {
    let job = Job::new("copy").on_error(OnError::DeadLetter);
    let input = Topic::<(), i64>::new("in", Utf8, AnyFormat::new(registry)).partitions(1);
    job.read(&input).write_with(&numbers("out", registry), |_, out| out.forward_headers());
    job
}

async fn send(app: &App, records: impl IntoIterator<Item = Vec<u8>>) {
    let records = records.into_iter().map(|it| ((), Bytes::from(it)));
    app.send_all(&Topic::bytes("in"), records).await.unwrap();
}

async fn copied(app: &App, registry: &Registry) -> Vec<i64> {
    tokio::time::timeout(PATIENCE, app.drain()).await.unwrap().unwrap();
    app.read(&numbers("out", registry)).await.unwrap().into_iter().map(|it| it.1).collect()
}

async fn until_status(monitor: &Monitor, words: &str) {
    let watch = async {
        while !monitor.status().await.to_string().contains(words) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE / 2, watch).await.expect(words);
}

#[tokio::test]
async fn a_registry_that_is_down_means_lag_and_an_unknown_id_a_dead_letter() {
    let (fake, registry) = start();
    let prefix = add(&fake, &json!("int"));
    let app = Runtime::on(&Client::in_memory()).threads(1).start(&copy(&registry)).await.unwrap();
    fake.state().forced = Some((503, String::new()));
    let unknown = (1000..1200u32).map(|id| [&[0][..], &id.to_be_bytes(), &[2]].concat());
    send(&app, [[&prefix[..], &[2]].concat()].into_iter().chain(unknown)).await;
    send(&app, [[&prefix[..], &[4]].concat()]).await;
    until_status(app.monitor(), "answered 503").await;
    assert_eq!((app.stats().records_read, app.count_dead_letters().await.unwrap()), (0, 0));

    fake.state().forced = None;
    assert_eq!(copied(&app, &registry).await, [1, 2]);
    assert_eq!(app.count_dead_letters().await.unwrap(), 200);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_incompatible_schema_is_refused_before_anything_is_written() {
    let ((fake, registry), client) = (start(), Client::in_memory());
    fake.state().incompatible = vec!["out-value".into(), "other-value".into()];
    let error = Runtime::on(&client).start(&copy(&registry)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Step && error.to_string().contains("incompatible"),
        "{error}"
    );
    let topics = client.admin().list_topics().await.unwrap();
    assert!(topics.iter().all(|it| it.name.starts_with("__")), "{topics:?}");

    let job = Job::new("other");
    _ = job.read(&numbers("other", &registry));
    let app = Runtime::on(&client).start(&job).await.unwrap();
    let error = app.send(&numbers("other", &registry), (), 1).await.unwrap_err();
    assert!(error.to_string().contains("incompatible"), "{error}");
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_start_waits_for_the_registry_and_says_so() {
    let ((fake, registry), monitor) = (start(), Monitor::new());
    fake.state().forced = Some((503, String::new()));
    let (job, runtime) = (copy(&registry), Runtime::on(&Client::in_memory()).monitor(&monitor));
    let (app, ()) = tokio::join!(runtime.start(&job), async {
        until_status(&monitor, "Stuck: waiting for the schema registry").await;
        fake.state().forced = None;
    });
    assert!(!monitor.status().await.to_string().contains("registry"));
    app.unwrap().shutdown().await.unwrap();
}

#[tokio::test]
async fn a_forwarded_header_does_not_name_the_wrong_schema() {
    let ((_fake, registry), client) = (start(), Client::in_memory());
    let app = Runtime::on(&client).start(&copy(&registry)).await.unwrap();
    let input = Topic::new("in", Utf8, Avro::new(&registry, Schema::new("\"int\"").id_in_header()));
    app.send(&input, (), 7).await.unwrap();
    // A producer of its own shows that the header alone names the schema.
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    let record =
        ProducerRecord::new("in").value(&[16u8]).header("__value_schema_id", &[0u8, 0, 0, 0, 2]);
    producer.send(record).await.unwrap().await.unwrap();
    assert_eq!(copied(&app, &registry).await, [7, 8]);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_rebuild_waits_for_schemas() {
    let ((fake, registry), client) = (start(), Client::in_memory());
    for (registry, factor) in [(registry, 1), (Registry::new(fake.url()).unwrap(), 10)] {
        let (job, input) = (Job::new("sum"), numbers("in", &registry));
        let sums = job.read(&input).key_by(|_| 0u8).sum("sums", move |it| it * factor);
        if factor > 1 {
            job.rebuild_store("sums", "a new factor");
        }
        let app = Runtime::on(&client).start(&job).await.unwrap();
        if factor == 1 {
            app.send_all(&input, [((), 1), ((), 2)]).await.unwrap();
        }
        app.drain().await.unwrap();
        assert_eq!(app.query(&sums).get(&0).await.unwrap(), Some(3 * factor));
        app.shutdown().await.unwrap();
    }
}

#[test]
fn the_test_driver_waits_for_schemas_and_makes_no_dead_letter_of_that() {
    let (fake, registry) = start();
    let mut driver = TestDriver::start(&copy(&registry)).unwrap();
    let other = Registry::new(fake.url()).unwrap();
    driver.send(&numbers("in", &other), (), 7).unwrap();
    assert_eq!(driver.read_values(&numbers("out", &other)).unwrap(), [7]);
    assert_eq!(driver.dead_letters().unwrap(), []);

    fake.state().forced = Some((503, String::new()));
    let error = driver.send(&numbers("other", &other), (), 8).unwrap_err();
    assert!(error.to_string().contains("answered 503"), "{error}");
    let error = TestDriver::start(&copy(&Registry::new(fake.url()).unwrap())).unwrap_err();
    assert!(error.to_string().contains("answered 503"), "{error}");
}
