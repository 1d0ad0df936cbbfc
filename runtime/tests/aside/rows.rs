//! Dead letters that are rows of tables.

use semel::client::{Client, ProducerConfig, ProducerRecord, TopicPartition};
use semel::testing::{Input, TestDriver};
use semel::{Job, Runtime, Table, Text, Topic};

use crate::support::*;

type MakeTable = fn(&Job, Bug) -> Table<Text, i64>;

/// Each makes a table that fails on negative rows: before it, after it, or under a key from the value.
const TABLES: [MakeTable; 3] = [
    |job, bug| {
        let check = move |row: Option<i64>| bug.check(row.is_some_and(|it| it < 0)).map(|()| row);
        job.read_changes(&numbers("in")).try_map_values(check).into_table("rows")
    },
    |job, bug| {
        let rows = job.read_table("rows", &numbers("in"));
        _ = rows.updates().try_map_values(move |row| bug.check(row < 0));
        rows
    },
    |job, bug| {
        let changes = job.read_changes(&numbers("in")).into_stream();
        let checked = changes.try_inspect(move |(_, row)| bug.check(row.is_some_and(|it| it < 0)));
        checked.key_by(|(key, _)| key.clone()).map_values(|(_, row)| row).into_table("rows")
    },
];

#[test]
fn an_old_row_does_not_replace_a_newer_one() {
    for (shuffles, table) in
        Shuffles::BOTH.into_iter().flat_map(|it| TABLES.map(|table| (it, table)))
    {
        let (job, bug) = (tolerant_job(), Bug::default());
        let rows = table(&job, bug.clone());
        let mut test = shuffles.start(&job);
        let first = ["replaced", "deleted", "alone", "twice"].map(|key| (key.into(), -1));
        test.send_all(&numbers("in"), first).unwrap();
        let later = [
            Input::new("replaced".into(), 2),
            Input::tombstone("deleted".into()),
            Input::new("twice".into(), -2),
        ];
        test.send_all(&numbers("in"), later).unwrap();
        assert_eq!(failed(&mut test).len(), 5);

        bug.fix();
        test.resend_dead_letters().unwrap();
        let expected = [("alone".into(), -1), ("replaced".into(), 2), ("twice".into(), -2)];
        assert_eq!(test.entries(&rows).unwrap(), expected);
    }
}

#[test]
fn a_newer_row_that_fails_again_does_not_outdate_an_older_one() {
    let (job, bug) = (tolerant_job(), Bug::default());
    let rows = TABLES[1](&job, bug.clone());
    _ = rows.updates().try_map_values(|row| Bug::default().check(row == -2));
    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&numbers("in"), of_key("k", [-1, -2])).unwrap();
    bug.fix();
    test.resend_dead_letters().unwrap();
    assert_eq!(test.get(&rows, "k").unwrap(), Some(-1));
}

#[test]
fn its_record_still_reaches_the_steps_that_are_no_table() {
    let (job, bug) = (tolerant_job(), Bug::default());
    let (rows, count) =
        (TABLES[0](&job, bug.clone()), job.read_changes(&numbers("in")).count("count"));
    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&numbers("in"), of_key("k", [-1, 2])).unwrap();
    bug.fix();
    test.resend_dead_letters().unwrap();
    assert_eq!((test.get(&rows, "k").unwrap(), test.get(&count, "k").unwrap()), (Some(2), Some(2)));
}

#[test]
fn a_row_that_its_group_fails_on_is_in_neither() {
    let job = tolerant_job();
    let rows = job.read_table("rows", &Topic::<Text, u8>::text("in").partitions(1));
    let total = rows.group_by(|_, &row| ((), row)).sum("total", |&row| row);
    let mut test = TestDriver::start(&job).unwrap();
    let input = Topic::<Text, u8>::text("in");
    test.send_all(&input, [("a".into(), 200), ("b".into(), 100), ("c".into(), 5)]).unwrap();
    assert_eq!(failed(&mut test), ["100"]);
    assert_eq!((test.get(&rows, "b").unwrap(), test.get(&total, &()).unwrap()), (None, Some(205)));
    test.send(&input, "a".into(), 1).unwrap();
    test.resend_dead_letters().unwrap();
    assert_eq!(test.get(&total, &()).unwrap(), Some(106));
}

/// Sends back the dead letters that have not been dismissed, as `semel dead-letters resend` does.
pub async fn resend(client: &Client) {
    let config =
        semel::client::ConsumerConfig::new().isolation(semel::client::Isolation::ReadCommitted);
    let (mut consumer, at) =
        (client.consumer(config).await.unwrap(), TopicPartition::new("job-dead-letters", 0));
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    let (dismissed, mut first) = (TopicPartition::new("job-dead-letters-resent", 0), 0);
    if let Ok(ends) = consumer.end_offsets(std::slice::from_ref(&dismissed)).await {
        consumer.assign([&dismissed]).await.unwrap();
        while let Some(record) = consumer.recv_until(&ends).await.unwrap() {
            let position: serde_json::Value =
                serde_json::from_slice(&record.value.unwrap()).unwrap();
            first = position["through"].as_i64().unwrap() + 1;
        }
    }
    consumer.assign([&at]).await.unwrap();
    consumer.seek(&at, first).unwrap();
    let ends = consumer.end_offsets(&[at]).await.unwrap();
    while let Some(letter) = consumer.recv_until(&ends).await.unwrap() {
        let mut record =
            ProducerRecord::new("job-dead-letters-returned").timestamp_ms(letter.timestamp_ms);
        record = letter.key.iter().fold(record, |record, key| record.key(key));
        record = letter.value.iter().fold(record, |record, value| record.value(value));
        for header in &letter.headers {
            record = record.header(&header.name, header.value.as_deref().unwrap());
        }
        producer.send(record).await.unwrap().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn it_stays_a_dead_letter_if_the_log_can_no_longer_tell() {
    let (client, job, bug) = (Client::in_memory(), tolerant_job(), Bug::default());
    let rows = TABLES[0](&job, bug.clone());
    let app = Runtime::on(&client).threads(0).start(&job).await.unwrap();
    app.send_all(&numbers("in"), of_key("k", [-1, 2])).await.unwrap();
    app.drain().await.unwrap();
    client.admin().delete_records(&TopicPartition::new("in", 0), None).await.unwrap();
    bug.fix();
    resend(&client).await;
    app.drain().await.unwrap();
    assert_eq!((app.query(&rows).get("k").await.unwrap(), app.stats().dead_letters), (Some(2), 2));
}

#[test]
fn a_row_that_fails_late_in_a_large_fan_out_is_set_aside_alone() {
    for shuffles in Shuffles::BOTH {
        let (job, bug, out) = (tolerant_job(), Bug::default(), numbers("out"));
        let (lines, prices) = (numbers("lines"), numbers("prices"));
        let rows = job.read_table("lines", &lines);
        let priced =
            rows.join_on("priced", &job.read_table("prices", &prices), |_, _| Some("tea".into()));
        let check = bug.clone();
        let amount = move |(count, price)| check.check(count == 150).map(|()| count * price);
        priced.changes_with_old().filter_map_values(|it| it.new).try_map_values(amount).write(&out);
        let configure = move |runtime| shuffles.configure(runtime).max_round_bytes(8 << 10);
        let mut test = TestDriver::start_with(&job, configure).unwrap();
        test.send_all(&lines, (100..200).map(|count| (count.to_string().into(), count))).unwrap();
        test.send(&prices, "tea".into(), 2).unwrap();
        assert_eq!(failed(&mut test), ["[150,2]"]);

        bug.fix();
        test.resend_dead_letters().unwrap();
        let mut amounts = test.read_values(&out).unwrap();
        amounts.sort();
        assert_eq!(amounts, Vec::from_iter((200..400).step_by(2)));
    }
}
