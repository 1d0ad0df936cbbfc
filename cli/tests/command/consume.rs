use semel::client::ProducerRecord;
use serde_json::json;

use crate::support::{Broker, numbered, succeeded};

#[test]
fn only_committed_records_print_unless_asked() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t");
    let (ann, bob) = (broker.transactional("ann"), broker.transactional("bob"));
    ann.open("t", "no1 no2");
    bob.open("t", "yes1");
    ann.abort();
    ann.open("t", "yes2").commit().unwrap();
    bob.commit().unwrap();
    bob.open("t", "no3").abort();
    assert_eq!(semel.run("consume t"), "yes1\nyes2\n");
    assert_eq!(semel.run("consume t --from 1"), "yes1\nyes2\n");

    ann.open("t", "open");
    semel.produce("t", "behind\n");
    let held = semel.command("consume t").output().unwrap();
    assert!(String::from_utf8_lossy(&held.stderr).contains("holds back t/0 from offset 9"));
    assert_eq!(succeeded(held), "yes1\nyes2\n");
    let all = semel.run("consume t --isolation read_uncommitted");
    assert_eq!(all, "no1\nno2\nyes1\nyes2\nno3\nopen\nbehind\n");
}

#[test]
fn contents_cannot_drive_the_terminal_or_forge_a_line() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t");
    let text = "\x1b]0;title\x07\r\n\u{9b}2J\x7f\t{\"é\":\"\\n\"}";
    broker.send([
        ProducerRecord::new("t").key("k\t\x1b").value(text).header("\u{9b}", b"\xff"),
        ProducerRecord::new("t").value(b"\x9b\xff"),
        ProducerRecord::new("t").key("gone"),
    ]);
    let escaped = "\\x1b]0;title\\x07\\r\\n\\xc2\\x9b2J\\x7f\t{\"é\":\"\\n\"}";
    assert_eq!(semel.run("consume t"), format!("{escaped}\n\\x9b\\xff\n\n"));
    assert_eq!(semel.run("consume t --keys -n 1"), format!("k\\t\\x1b\t{escaped}\n"));
    let raw = semel.command("consume t --raw").output().unwrap().stdout;
    assert_eq!(raw, [text.as_bytes(), b"\n\x9b\xff\n\n"].concat());

    assert_eq!(Vec::from_iter(semel.run("consume t --json").matches(char::is_control)), ["\n"; 3]);
    let records = semel.records("t");
    let values = Vec::from_iter(records.iter().map(|it| it["value"].clone()));
    assert_eq!(values, [json!(text), json!({"base64": "m/8="}), json!(null)]);
    assert_eq!(records[0]["headers"], json!([{"key": "\u{9b}", "value": {"base64": "/w=="}}]));
}

#[test]
fn reading_starts_and_stops_where_it_is_told() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t --partitions 2");
    let record = |(value, second): (_, i64)| {
        ProducerRecord::new("t").partition(1).value(value).timestamp_ms(second * 1000)
    };
    broker.send([("a", 10), ("b", 20), ("c", 30)].map(record));
    semel.produce("t", "zero\n");
    for (flags, expected) in [
        ("-n 2", "zero\na\n"),
        ("--partition 1 --from 2", "c\n"),
        ("--partition 1 --from 1970-01-01T00:00:15Z", "b\nc\n"),
        ("--partition 1 --from 1970-01-01T00:01:00Z", ""),
        ("--from latest", ""),
        ("--follow --partition 1 -n 2", "a\nb\n"),
    ] {
        assert_eq!(semel.run(&format!("consume t {flags}")), expected, "{flags}");
    }
    semel.fail("consume t --from 2", 1, "t/0 has no offset 2; use 0 to 1");
}

#[test]
fn a_follower_sees_commits_and_new_partitions_until_it_is_stopped() {
    let (broker, semel) = Broker::start();
    semel.produce("t", "old\n");
    let mut follower = semel.start("consume t --follow");
    assert_eq!(follower.line(), "old\n");
    let ann = broker.transactional("ann");
    ann.open("t", "no").abort();
    ann.open("t", "yes").commit().unwrap();
    assert_eq!(follower.line(), "yes\n");
    semel.run("topic alter t --partitions 2");
    semel.produce("t --partition 1", "grown\n");
    assert_eq!(follower.line(), "grown\n");
    assert_eq!(succeeded(follower.stop("INT")), "");
}

#[test]
fn a_reader_that_leaves_or_stalls_is_no_failure() {
    let (_broker, semel) = Broker::start();
    semel.produce("t", numbered(20_000));
    let mut left = semel.start("consume t --follow");
    left.line();
    left.stdout = None;
    let output = left.finish();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));

    let mut stalled = semel.start("consume t");
    stalled.line();
    assert_eq!(stalled.stop("TERM").status.code(), Some(0));
}
