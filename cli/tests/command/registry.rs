use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use semel::client::ProducerRecord;
use serde_json::json;

use crate::support::{Broker, succeeded};

/// Serves one JSON Schema as id 1, after failing some requests. Gives the flag, and the count of requests.
fn registry(failures: usize) -> (String, Arc<AtomicUsize>) {
    let (listener, requests) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
    let (flag, count) =
        (format!("--registry http://{}", listener.local_addr().unwrap()), requests.clone());
    let schema =
        json!({ "properties": { "id": { "type": "integer" }, "zip": { "type": "string" } } });
    let stored = json!({ "id": 1, "schemaType": "JSON", "schema": schema.to_string() });
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|it| !it.is_empty()));
            let (status, body) = match head.contains("/ids/1 ") || head.contains("/latest ") {
                _ if count.fetch_add(1, Relaxed) < failures => (503, json!({})),
                true => (200, stored.clone()),
                false => (404, json!({ "error_code": 40403 })),
            };
            let _ = write!(socket, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}");
        }
    });
    (flag, requests)
}

#[test]
fn whole_records_keep_their_digits_and_hide_nothing() {
    let ((_broker, semel), (flag, _)) = (Broker::start(), registry(0));
    semel.produce(&format!("t {flag}"), "{\"a\":12345678901234567.89,\"b\":\"\u{202e}\"}\n");
    let line = semel.run(&format!("consume t --json {flag}"));
    assert!(line.contains(r#""value":{"a":12345678901234567.89,"b":"\u202e"}"#), "{line}");
}

#[test]
fn a_tables_columns_take_the_schemas_types() {
    let ((_broker, semel), (flag, _)) = (Broker::start(), registry(0));
    semel.write("t.csv", "id,zip,n\n7,10115,2\n");
    semel.run(&format!("produce t t.csv {flag}"));
    assert_eq!(semel.run(&format!("consume t {flag}")), "{\"id\":7,\"zip\":\"10115\",\"n\":2}\n");
}

#[test]
fn only_a_follower_waits_for_the_registry() {
    let ((_broker, semel), (flag, _)) = (Broker::start(), registry(2));
    semel.produce("t", "\0\0\0\0\x015\n");
    semel.fail(&format!("consume t {}", registry(usize::MAX).0), 1, "503");
    let output = semel.command(&format!("consume t --follow -n 1 {flag}")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("trying again").count(), 1);
    assert_eq!(succeeded(output), "5\n");
}

#[test]
fn keys_that_only_look_framed_cause_few_requests() {
    let ((broker, semel), (flag, requests)) = (Broker::start(), registry(0));
    semel.run("topic create t");
    let (framed, numbers) = (
        b"\0\0\0\0\x01\"real\"".to_vec(),
        (2..1000u64).map(|it| (it << 24).to_be_bytes().to_vec()),
    );
    let keys = Vec::from_iter([framed.clone()].into_iter().chain(numbers).chain([framed]));
    broker.send(keys.iter().map(|key| ProducerRecord::new("t").key(key).value("v")));
    let records = semel.records(&format!("t {flag}"));
    assert_eq!([&records[0]["key"], &records[999]["key"]], ["real", "real"]);
    assert!(requests.load(Relaxed) < 200, "{requests:?}");
}
