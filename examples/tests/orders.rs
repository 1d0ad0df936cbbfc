//! The orders job under the test driver, and its web service as a real process.

#[path = "programs/running.rs"]
mod running;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use running::Running;
use semel::testing::TestDriver;
use semel_examples::orders::{self, Payment, Status};
use serde_json::{Value, json};

const MINUTE: Duration = Duration::from_secs(60);

fn pay(test: &mut TestDriver, order: &str, id: &str, cents: u64) {
    test.send(&orders::payments(), order.into(), Payment { id: id.into(), cents }).unwrap();
}

fn statuses(test: &mut TestDriver) -> Vec<Status> {
    test.read_values(&orders::updates()).unwrap().into_iter().map(|order| order.status).collect()
}

#[test]
fn an_order_is_paid_or_cancelled_once_and_other_money_is_refunded_through_crashes() {
    for seed in 0..4 {
        println!("seed {seed}");
        let mut test = TestDriver::start(&orders::job(MINUTE * 15).0).unwrap();
        test.crash_at_random(seed);
        for (order, cents) in [("paid", 100), ("unpaid", 200), ("paid", 999)] {
            test.send(&orders::placed(), order.into(), cents).unwrap();
        }
        test.advance(MINUTE * 14).unwrap();
        pay(&mut test, "paid", "first", 100);
        pay(&mut test, "paid", "first", 100);
        pay(&mut test, "paid", "second", 100);
        pay(&mut test, "unpaid", "short", 199);
        pay(&mut test, "unknown", "stray", 5);
        assert_eq!(statuses(&mut test), [Status::Unpaid, Status::Unpaid, Status::Paid]);

        test.advance(MINUTE * 2).unwrap();
        pay(&mut test, "unpaid", "late", 200);
        assert_eq!(statuses(&mut test), [Status::Cancelled]);
        let refunds = test.read_values(&orders::refunds()).unwrap().into_iter().map(|it| it.id);
        assert_eq!(Vec::from_iter(refunds), ["second", "short", "stray", "late"]);
    }
}

#[test]
fn an_outage_does_not_cancel_an_order_whose_payment_is_waiting() {
    let mut test = TestDriver::start(&orders::job(MINUTE).0).unwrap();
    test.send(&orders::placed(), "order".into(), 100).unwrap();
    test.crash().unwrap();
    pay(&mut test, "order", "payment", 100);
    test.advance(MINUTE * 60).unwrap();
    test.restart().unwrap();
    assert_eq!(statuses(&mut test), [Status::Unpaid, Status::Paid]);
}

struct Service {
    address: String,
    _process: Running,
}

impl Service {
    fn start(data: &Path, pay_within: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
        command.args(["--bind", "127.0.0.1:0", "--pay-within", pay_within, "--data-dir"]).arg(data);
        let mut process = Running::start(command.env_remove("SEMEL_LOG").stderr(Stdio::piped()));
        let mut log = BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = log.find_map(|line| Some(line.strip_prefix("serving on http://")?.into()));
        Self { address: address.expect("it did not start"), _process: process }
    }

    /// The status, and the body if it is JSON.
    fn ask(&self, request: &str, body: &str) -> (u16, Value) {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(MINUTE)).unwrap();
        let headers = "Host: test\r\nConnection: close\r\nContent-Type: application/json";
        let length = body.len();
        let request =
            format!("{request} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}");
        socket.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.parse().unwrap_or_default())
    }
}

#[test]
fn the_service_reads_its_own_writes_and_keeps_them_through_a_kill() {
    let (data, order) =
        (tempfile::tempdir().unwrap(), |status| json!({"cents": 5, "status": status}));
    let service = Service::start(data.path(), "1h");
    for (request, body, status, answer) in [
        ("GET /orders/a", "", 404, Value::Null),
        ("POST /orders/a/payment", r#"{"id":"p","cents":5}"#, 404, Value::Null),
        ("POST /orders", r#"{"id":"","cents":5}"#, 422, Value::Null),
        ("POST /orders", r#"{"id":"a","cents":-5}"#, 422, Value::Null),
        ("POST /orders", "{", 400, Value::Null),
        ("POST /orders", r#"{"id":"a","cents":5}"#, 200, order("unpaid")),
        ("GET /orders/a", "", 200, order("unpaid")),
        ("POST /orders", r#"{"id":"a","cents":6}"#, 409, order("unpaid")),
        ("POST /orders/a/payment", r#"{"id":"short","cents":4}"#, 409, order("unpaid")),
        ("POST /orders/a/payment", r#"{"id":"p","cents":5}"#, 200, order("paid")),
        ("POST /orders/a/payment", r#"{"id":"p","cents":5}"#, 200, order("paid")),
    ] {
        assert_eq!(service.ask(request, body), (status, answer), "{request} {body}");
    }
    drop(service);

    let (service, started) = (Service::start(data.path(), "1ms"), Instant::now());
    assert_eq!(service.ask("GET /orders/a", ""), (200, order("paid")));
    assert_eq!(service.ask("POST /orders", r#"{"id":"b","cents":5}"#).0, 200);
    while service.ask("GET /orders/b", "").1 != order("cancelled") {
        assert!(started.elapsed() < MINUTE, "the order was not cancelled");
    }
    let late = service.ask("POST /orders/b/payment", r#"{"id":"p","cents":5}"#);
    assert_eq!(late, (409, order("cancelled")));
}
