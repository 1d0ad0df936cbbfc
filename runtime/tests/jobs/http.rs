//! A job's HTTP server, on loopback. `interop/suites/console` has the page.

use std::net::SocketAddr;

use semel::client::{Client, NewTopic, ProducerConfig, ProducerRecord};
use semel::{App, ErrorKind, HttpConfig, Job, Text};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::monitor::open_transaction;
use crate::support::*;

const TOKEN: &str = "0123456789abcdef";

fn anywhere() -> HttpConfig {
    HttpConfig::new("127.0.0.1:0")
}

async fn serve(job: &Job, config: HttpConfig) -> (App, SocketAddr) {
    let app = inline(&Client::in_memory()).http(config).start(job).await.unwrap();
    let address = app.http_addr().unwrap();
    (app, address)
}

async fn whole_answer(address: SocketAddr, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

async fn exchange(address: SocketAddr, request: &str) -> (u16, String) {
    let answer = whole_answer(address, request).await;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.trim_end().into())
}

async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n")).await
}

async fn get_json(address: SocketAddr, path: &str) -> Value {
    let (status, body) = get(address, path).await;
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

#[tokio::test]
async fn state_is_given_as_committed_by_keys_of_any_shape() {
    let job = Job::new("shapes");
    let (lists, names) = (job.list_state::<(Option<i8>, Text), u64>("lists"), job.read(&input()));
    names.clone().key_by(Text::clone).count("counts");
    let _ =
        names.key_by(|name| (name.parse().ok(), name.clone())).process_with::<()>(move |_, cx| {
            lists.push(cx, u64::MAX);
            Ok(())
        });
    let (app, address) = serve(&job, anywhere()).await;
    send(&app, &["a/b é", "-7", "-7", ""]).await;
    let _open = open_transaction(app.client(), "t", &["-7", "unseen"]).await;
    app.drain().await.unwrap();

    let (once, twice) = (format!("[{}]", u64::MAX), format!("[{0},{0}]", u64::MAX));
    let listed = format!(r#"{{"entries":[{{"key":[-7,"-7"],"value":{twice}}}],"next":null}}"#);
    for (path, status, body) in [
        ("counts/-7", 200, "2"),
        ("counts/a/b%20%C3%A9", 200, "1"),
        ("counts/", 200, "1"),
        ("lists/-7/-7", 200, &twice),
        ("lists/@/a%2Fb%20%C3%A9", 200, &once),
        ("counts?prefix=a/b+", 200, r#"{"entries":[{"key":"a/b é","value":1}],"next":null}"#),
        ("counts?limit=1", 200, r#"{"entries":[{"key":"","value":1}],"next":"2d3700"}"#),
        (
            "counts?cursor=2d3700&before=a",
            200,
            r#"{"entries":[{"key":"-7","value":2}],"next":null}"#,
        ),
        ("lists?prefix=-7&starts_with=-", 200, &listed),
        ("lists?from=-7&local=true", 200, &listed),
        ("lists?prefix=x", 400, "is not a `i8`"),
        ("lists?starts_with=x", 400, "is not text"),
        ("counts?limit=0", 400, "from 1 to 10000"),
        ("counts?cursor=%C3", 400, "not a cursor"),
        ("counts?prefx=a", 400, "no parameter `prefx`"),
        ("counts/unseen", 404, "has no such key"),
        ("lists/@/-7", 404, "has no such key"),
        ("other/a", 404, r#""stores":["lists","counts"]"#),
        ("lists/300/a", 400, "is not a `i8`"),
        ("lists/1", 400, "are (i8?, text)"),
        ("counts/%FF", 400, "is not a `text`"),
    ] {
        let found = get(address, &format!("/state/{path}")).await;
        let fits = if status == 200 { found.1 == body } else { found.1.contains(body) };
        assert!(found.0 == status && fits, "{path}: {found:?}");
    }

    let parts = json!([
        { "shape": "i8?", "inner": [{ "shape": "i8", "inner": null }] },
        { "shape": "text", "inner": null }
    ]);
    assert_eq!(get_json(address, "/api/overview").await["job"]["stores"][0]["keyParts"], parts);
    let shown = get_json(address, "/api/value?store=lists&key=@&key=a/b+%C3%A9").await;
    assert_eq!(shown["value"]["text"], once);
    assert_eq!(get(address, "/api/value?store=lists&key=1").await.0, 400);
}

#[tokio::test]
async fn it_only_reads_and_only_for_its_own_hosts_and_its_token() {
    let (app, address) = serve(&counter().0, anywhere().token(TOKEN).allow_host("jobs.test")).await;
    let ask = async |line: &str, host: &str, token: &str| {
        let headers = format!("Host: {host}\r\nAuthorization: Bearer {token}");
        exchange(address, &format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n")).await.0
    };
    let data = ["/metrics", "/api/overview", "/api/topics", "/api/groups", "/api/records?topic=in"];
    let state = ["/api/value?store=counts&key=a", "/api/entries?store=counts", "/api/instances"];
    for path in data.into_iter().chain(state).chain(["/state/counts/a", "/", "/healthz", "/readyz"])
    {
        let line = format!("GET {path}");
        let is_public = matches!(path, "/" | "/healthz" | "/readyz");
        let usual = if path.starts_with("/state") { 404 } else { 200 };
        assert_eq!(ask(&line, "jobs.test:1", TOKEN).await, usual, "{path}");
        assert_eq!(ask(&line, "localhost", "wrong").await == 401, !is_public, "{path}");
        assert_eq!(ask(&line, "other.test", TOKEN).await, 403, "{path}");
        for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
            assert_eq!(ask(&format!("{method} {path}"), "localhost", TOKEN).await, 405);
        }
    }
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn bad_requests_get_an_error_and_the_port_is_free_after_a_stop() {
    let (app, address) = serve(&counter().0, anywhere()).await;
    let _silent = TcpStream::connect(address).await.unwrap();
    let long = format!("GET /{} HTTP/1.1\r\nHost: localhost\r\n\r\n", "a".repeat(100_000));
    let barely_long =
        format!("GET / HTTP/1.1\r\nHost: localhost\r\nA: {}\r\n\r\n", "a".repeat(32 << 10));
    for (request, status) in [
        ("GET /healthz HTTP/1.0\r\n\r\n", 200),
        ("GET /healthz HTTP/1.1\r\n\r\n", 400),
        ("GET /healthz HTTP/1.1\r\nHost: localhost\r\nHost: other.test\r\n\r\n", 400),
        ("GET healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", 400),
        ("GET http://other.test/healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", 400),
        (&barely_long, 431),
        ("\0\0\0\r\n\r\n", 400),
        (&long, 431),
    ] {
        assert_eq!(exchange(address, request).await.0, status, "{request:.60}");
    }
    assert_eq!(exchange(address, "HEAD / HTTP/1.0\r\n\r\n").await, (200, String::new()));
    for (query, status) in
        [("topic=none", 404), ("topic=in&partition=1", 400), ("topic=in&before=x", 400)]
    {
        assert_eq!(get(address, &format!("/api/records?{query}")).await.0, status, "{query}");
    }

    let same = || inline(app.client()).http(HttpConfig::new(address.to_string()));
    assert_eq!(same().start(&counter().0).await.unwrap_err().kind(), ErrorKind::Listen);
    assert_eq!(get(address, "/readyz").await, (200, "running".into()));
    app.shutdown().await.unwrap();
    same().start(&counter().0).await.unwrap();
}

#[tokio::test]
async fn records_are_told_apart_even_behind_an_open_transaction() {
    let (app, address) = serve(&counter().0, anywhere()).await;
    let client = app.client();
    open_transaction(client, "a", &["kept"]).await.commit_transaction().await.unwrap();
    open_transaction(client, "a", &["dropped"]).await.abort_transaction().await.unwrap();
    let _open = open_transaction(client, "b", &["first", "second"]).await;
    open_transaction(client, "a", &["kept later"]).await.commit_transaction().await.unwrap();
    open_transaction(client, "a", &["dropped later"]).await.abort_transaction().await.unwrap();
    send(&app, &["plain"]).await;

    let page = get_json(address, "/api/records?topic=in").await;
    let records = page["records"].as_array().unwrap().iter().rev();
    let fates = Value::from_iter(records.map(|it| json!([it["value"]["text"], it["fate"]])));
    let expected = json!([
        ["kept", "committed"],
        ["dropped", "aborted"],
        ["first", "open"],
        ["second", "open"],
        ["kept later", "held"],
        ["dropped later", "aborted"],
        ["plain", "held"]
    ]);
    assert_eq!(fates, expected);
}

#[tokio::test]
async fn pages_hold_each_record_once_and_a_group_before_a_marker_has_no_lag() {
    let (app, address) = serve(&counter().0, anywhere()).await;
    let values = Vec::from_iter((0..130).map(|number| number.to_string()));
    for few in refs(&values).chunks(2) {
        open_transaction(app.client(), "a", few).await.commit_transaction().await.unwrap();
    }
    let (mut found, mut before, mut pages) = (Vec::new(), json!(i64::MAX), 0);
    while !before.is_null() {
        let page = get_json(address, &format!("/api/records?topic=in&before={before}")).await;
        found.extend(
            page["records"].as_array().unwrap().iter().map(|it| it["value"]["text"].clone()),
        );
        (before, pages) = (page["older"].clone(), pages + 1);
    }
    found.reverse();
    assert_eq!((Value::from(found), pages), (Value::from(values.clone()), 3));
    let (mut found, mut from, mut pages) = (Vec::new(), json!(i64::MIN), 0);
    while !from.is_null() {
        let page = get_json(address, &format!("/api/records?topic=in&from={from}")).await;
        let records = page["records"].as_array().unwrap().iter().rev();
        found.extend(records.map(|it| it["value"]["text"].clone()));
        (from, pages) = (page["newer"].clone(), pages + 1);
    }
    assert_eq!((Value::from(found), pages), (Value::from(values), 3));
    for (only, count) in [(i64::MIN, 0), (1, 1), (2, 0), (i64::MAX, 0)] {
        let page = get_json(address, &format!("/api/records?topic=in&only={only}")).await;
        assert_eq!(page["records"].as_array().unwrap().len(), count, "{only}");
    }

    let at = semel::client::TopicPartition::new("in", 0);
    for (group, offset) in [("a", 194), ("b", 188)] {
        let offsets = [(at.clone(), offset)].into_iter().collect();
        app.client().admin().set_group_offsets(group, offsets).await.unwrap();
    }
    let groups = get_json(address, "/api/groups").await;
    let lags = [0, 1].map(|group| groups["rows"][group]["places"][0]["lag"].clone());
    assert_eq!(lags, [0, 4].map(|records| json!({ "records": records, "isExact": true })));
}

#[tokio::test]
async fn a_lag_that_is_too_long_to_count_says_so() {
    let (app, address) = serve(&counter().0, anywhere()).await;
    let (admin, at) = (app.client().admin(), semel::client::TopicPartition::new("long", 0));
    admin.create_topic(NewTopic::new("long")).await.unwrap();
    let producer = app.client().producer(ProducerConfig::new()).await.unwrap();
    for _ in 0..50_001 {
        producer.send(ProducerRecord::new("long").value("")).await.unwrap();
    }
    producer.flush().await.unwrap();
    admin.set_group_offsets("slow", [(at, 0)].into_iter().collect()).await.unwrap();
    let groups = get_json(address, "/api/groups?filter=SLOW&page=7").await;
    assert_eq!(groups["rows"][0]["lag"], json!({ "records": 50_001, "isExact": false }));
}

#[tokio::test]
async fn every_answer_has_the_policy_and_ends_its_connection() {
    let (_app, address) = serve(&counter().0, anywhere().token(TOKEN)).await;
    for (line, header) in [
        ("GET /", "Content-Type: text/html; charset=utf-8"),
        ("GET /vendor/preact.js", "Content-Type: text/javascript; charset=utf-8"),
        ("GET /vendor/../../metrics", "Www-Authenticate: Bearer"),
        ("POST /", "Allow: GET, HEAD"),
    ] {
        let request = format!("{line} HTTP/1.1\r\nHost: localhost\r\n\r\n").repeat(2);
        let answer = whole_answer(address, &request).await;
        assert_eq!(answer.matches("HTTP/1.1 ").count(), 1, "{line}");
        let policy = "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src";
        for part in [header, policy, "trusted-types 'none'", "nosniff", "Connection: close"] {
            assert!(answer.contains(part), "{line} lacks {part}");
        }
    }
}

#[tokio::test]
async fn silent_clients_fill_its_connections_only_until_their_time_is_up() {
    let (_app, address) = serve(&counter().0, anywhere()).await;
    let (began, mut silent) = (tokio::time::Instant::now(), Vec::new());
    for _ in 0..64 {
        silent.push(TcpStream::connect(address).await.unwrap());
        silent.last_mut().unwrap().write_all(b"GET /healthz HT").await.unwrap();
    }
    assert_eq!(get(address, "/healthz").await.0, 200);
    assert!((5..20).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    assert_eq!(silent[0].read(&mut [0]).await.unwrap(), 0);
}
