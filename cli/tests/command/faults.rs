use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use semel::client::ListenConfig;

use crate::support::{Broker, Semel, numbered, succeeded};

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

fn read_frame(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    socket.read_exact(&mut size)?;
    let mut body = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut body)?;
    Ok([&size[..], &body].concat())
}

const PRODUCE: u8 = 0;
const FETCH: u8 = 1;
const END_TXN: u8 = 26;

/// A broker that gets every request, behind a proxy that hangs up instead of passing on some replies.
fn losing_replies(mut loses: impl FnMut(u8) -> bool + Send + 'static) -> (Broker, Semel) {
    let (proxy, address) = listener();
    let (broker, _) = Broker::start_with(ListenConfig::new("127.0.0.1:0").advertise(&address));
    let behind = broker.address.clone();
    let mut relay = move |mut client: TcpStream| -> io::Result<()> {
        let mut broker = TcpStream::connect(&behind)?;
        loop {
            let request = read_frame(&mut client)?;
            broker.write_all(&request)?;
            let reply = read_frame(&mut broker)?;
            if loses(request[5]) {
                return Ok(());
            }
            client.write_all(&reply)?;
        }
    };
    thread::spawn(move || proxy.incoming().for_each(|client| drop(client.and_then(&mut relay))));
    (broker, Semel::with(&format!("--brokers {address}")))
}

#[test]
fn a_write_that_is_never_answered_is_not_called_a_failure_or_a_success() {
    let (_broker, semel) = losing_replies(|api| api == END_TXN);
    semel.write("input", "a\n");
    semel.fail(
        "produce t input --atomic --transactional-id x --timeout 2s",
        1,
        "of the transaction x is unknown",
    );
    assert_eq!(semel.run("consume t"), "a\n");

    let (_broker, semel) = losing_replies(|api| api == PRODUCE);
    semel.write("input", "a\nb\n");
    semel.fail("produce t input --timeout 2s", 1, "wrote 0 records, and perhaps up to 2 more");
    assert_eq!(semel.run("consume t"), "a\nb\n");
}

#[test]
fn lost_replies_neither_repeat_nor_lose_a_record() {
    let mut calls = 0;
    let (_broker, semel) = losing_replies(move |api| {
        [PRODUCE, FETCH, END_TXN].contains(&api) && {
            calls += 1;
            calls % 2 == 1
        }
    });
    semel.run("topic create t --config max.message.bytes=2000");
    let text = numbered(500);
    semel.produce("t", &text);
    semel.produce("t --atomic", &text);
    assert_eq!(semel.run("consume t"), text.repeat(2));
}

#[test]
fn a_load_and_a_follower_outlive_a_killed_server() {
    let host = Semel::with("");
    let (server, address) = host.serve("--listen 127.0.0.1:0");
    let semel = Semel::with(&format!("--brokers {address}"));
    semel.run("topic create t");
    let (mut load, mut follower) = (semel.start("produce t"), semel.start("consume t --follow"));
    load.feed("before\n");
    assert_eq!(follower.line(), "before\n");
    drop(server);
    load.feed("during\n");
    let (server, _) = host.serve(&format!("--listen {address}"));
    assert_eq!(follower.line(), "during\n");
    assert_eq!(succeeded(load.finish()), "t: wrote 2 records\n");

    host.fail("topic list --data-dir data", 1, "reach it with --brokers");
    assert_eq!(succeeded(server.stop("TERM")), "");
    assert_eq!(host.run("consume t --data-dir data"), "before\nduring\n");
}

#[test]
fn a_silent_broker_costs_the_timeout_or_nothing_if_another_answers() {
    let (_silent, address) = listener();
    let semel = Semel::with("");
    semel.fail(&format!("topic list --brokers {address} --timeout 50ms"), 1, "within 50ms");
    let (broker, _) = Broker::start();
    let both = format!("topic list --json --timeout 24h --brokers {address},{}", broker.address);
    assert_eq!(semel.run(&both), "[]\n");
}

#[test]
fn another_kind_of_server_is_named_as_such() {
    let (server, address) = listener();
    thread::spawn(move || {
        let (mut client, _) = server.accept().unwrap();
        read_frame(&mut client).unwrap();
        client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    });
    Semel::with("").fail(
        &format!("topic list --brokers {address}"),
        1,
        "does not speak Kafka's protocol",
    );
}
