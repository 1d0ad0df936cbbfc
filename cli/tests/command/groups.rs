use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, GroupId, JoinGroupRequest, RequestHeader, ResponseHeader,
    SaslAuthenticateRequest, SaslHandshakeRequest, SyncGroupRequest, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use serde_json::json;

use crate::support::{Broker, Semel};

fn call<R: Request>(socket: &mut TcpStream, request: R) -> R::Response {
    call_in(socket, 0, request)
}

fn call_in<R: Request>(socket: &mut TcpStream, version: i16, request: R) -> R::Response {
    let mut frame = Vec::new();
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    header
        .with_client_id(Some("till\x1b[2J".into()))
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();
    socket.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).unwrap();
    let mut size = [0; 4];
    socket.read_exact(&mut size).unwrap();
    let mut reply = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut reply).unwrap();
    let mut reply = Bytes::from(reply);
    ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap();
    R::Response::decode(&mut reply, version).unwrap()
}

/// Becomes the only member of the group `g`, with partition 1 of `t`.
fn join(broker: &Broker) -> String {
    let mut socket = TcpStream::connect(&broker.address).unwrap();
    let join = JoinGroupRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_session_timeout_ms(120_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())]);
    let joined = call(&mut socket, join);
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(joined.member_id.clone())
        .with_assignment(Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x01"));
    let sync = SyncGroupRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_assignments(vec![assignment]);
    assert_eq!(call(&mut socket, sync).error_code, 0);
    joined.member_id.to_string()
}

#[test]
fn lag_counts_committed_records_and_nothing_else() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t");
    let ann = broker.transactional("ann");
    ann.open("t", "a b c").commit().unwrap();
    ann.open("t", "no no").abort();
    ann.open("t", "d").commit().unwrap();
    ann.open("t", "no").abort();
    for (offset, lag) in [4, 3, 2, 1, 1, 1, 1, 1, 0, 0, 0, 0].into_iter().enumerate() {
        semel.run(&format!("group reset g --topic t --to {offset}"));
        assert_eq!(semel.json("group describe g")["lag"], lag, "at {offset}");
    }
    ann.open("t", "open");
    semel.run("group reset g --to latest");
    assert_eq!(
        semel.run("group describe g"),
        "g: Empty, 0 members, lag 0; more waits behind an open transaction\n\n\
         TOPIC  PARTITION  OFFSET  STABLE  END  LAG  MEMBER\n\
         t              0      11      11   12    0  -\n"
    );
}

#[test]
fn lag_beyond_the_budget_is_marked_as_a_bound() {
    let (_broker, semel) = Broker::start();
    semel.run("topic create t --partitions 100");
    semel.produce("t --atomic", format!("{}\n", "x".repeat(600_000)).repeat(6));
    semel.run("group reset g --topic t --to earliest");
    assert!(semel.run("group describe g").starts_with("g: Empty, 0 members, lag <=7\n"));
    let exact = semel.json("group describe g --exact");
    assert_eq!((&exact["lag"], &exact["lag_is_exact"]), (&json!(6), &json!(true)));
}

#[test]
fn a_group_is_reset_listed_and_deleted() {
    let (_broker, semel) = Broker::start();
    semel.produce("t", "a\nb\n");
    for line in ["group describe g", "group reset g --to 0", "group delete g"] {
        semel.fail(line, 1, "`semel group list` shows them");
    }
    semel.run("group reset g --topic t --to 1");
    let planned = semel.json("group reset g --to latest --dry-run");
    assert_eq!(planned["partitions"], json!([{"topic": "t", "partition": 0, "from": 1, "to": 2}]));
    semel.fail("group reset g --to 3", 1, "use 0 to 2");
    assert_eq!(semel.json("group describe g")["partitions"][0]["offset"], 1);
    assert_eq!(
        semel.run("group list"),
        "GROUP  STATE  MEMBERS  TOPICS\ng      Empty        0  t\n"
    );
    semel.run("group delete g");
    assert_eq!(semel.json("group list"), json!([]));
}

#[test]
fn members_are_shown_and_keep_their_offsets() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t --partitions 2");
    semel.produce("t --partition 1", "a\n");
    let member = join(&broker);
    let described = semel.json("group describe g");
    assert_eq!(described["members"][0]["partitions"], json!([{"topic": "t", "partition": 1}]));
    assert_eq!(described["protocol"], "classic");
    let row = &described["partitions"][0];
    assert_eq!(json!([row["member"], row["offset"], row["lag"]]), json!([member, null, 1]));
    let table = semel.run("group describe g");
    assert!(table.contains(r"till\u{1b}[2J") && !table.contains('\x1b'), "{table:?}");
    semel.fail("group reset g --topic t --to latest", 1, "stop its consumers first");
    semel.fail("group delete g", 1, "stop its consumers first");
}

#[test]
fn a_jobs_offsets_move_only_by_force() {
    let (broker, semel) = Broker::start();
    let job = semel::Job::new("copy");
    job.read(&semel::Topic::<(), semel::Text>::text("in")).write(&semel::Topic::text("out"));
    semel.produce("in", "a\n");
    broker.tokio.block_on(async {
        let app = semel::Runtime::on(&broker.client).start(&job).await.unwrap();
        app.drain().await.unwrap();
        app.shutdown().await.unwrap();
    });
    semel.fail("group reset copy --to earliest", 1, "belongs to a job");
    semel.fail("group delete copy", 1, "belongs to a job");
    assert_eq!(semel.json("group describe copy")["lag"], 0);
    semel.run("group reset copy --to earliest --force");
    assert_eq!(semel.json("group describe copy")["lag"], 1);
}

#[test]
fn a_group_of_the_consumer_protocol_shows_who_has_left_and_hides_no_other() {
    let host = Semel::with("");
    host.write("users", "admins=root\nroot:secret\nann:secret\n");
    let (_server, address) = host.serve("--listen 127.0.0.1:0 --users-file users");
    let [root, ann] = ["root", "ann"].map(|user| Semel::logged_in(&address, user));
    root.run("topic create t");
    root.run("group reset other --topic t --to 0");
    root.run("acl add --user ann --operation describe --group *");

    let mut socket = TcpStream::connect(&address).unwrap();
    call_in(&mut socket, 1, SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
    call(&mut socket, SaslAuthenticateRequest::default().with_auth_bytes("\0root\0secret".into()));
    let beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_member_id("m".into())
        .with_instance_id(Some("till".into()));
    let join = (beat.clone().with_rebalance_timeout_ms(60_000))
        .with_subscribed_topic_names(Some(vec![TopicName("t".into())]))
        .with_topic_partitions(Some(Vec::new()));
    for (request, has_left) in [(join, false), (beat.with_member_epoch(-2), true)] {
        assert_eq!(call(&mut socket, request).error_code, 0);
        assert_eq!(root.json("group describe g")["members"][0]["has_left"], has_left);
        let text = root.run("group describe g");
        assert!(
            text.contains("\nprotocol: consumer\n") && text.contains("left: till") == has_left,
            "{text}"
        );
    }
    let listed = ann.json("group list");
    assert_eq!(
        json!([listed[0]["group"], listed[0]["members"], listed[1]["members"]]),
        json!(["g", null, 0])
    );
    ann.fail("group describe g", 1, "not allowed");
}
