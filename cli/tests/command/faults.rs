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

/// Passes every request on, but hangs up instead of every other reply to a write, a commit or a fetch.
fn relay(mut client: TcpStream, broker: &str, loses: &mut bool) -> io::Result<()> {
    const PRODUCE_FETCH_END_TXN: [u8; 3] = [0, 1, 26];
    let mut broker = TcpStream::connect(broker)?;
    loop {
        let request = read_frame(&mut client)?;
        broker.write_all(&request)?;
        let reply = read_frame(&mut broker)?;
        if PRODUCE_FETCH_END_TXN.contains(&request[5]) {
            *loses = !*loses;
            if *loses {
                return Ok(());
            }
        }
        client.write_all(&reply)?;
    }
}

#[test]
fn lost_replies_neither_repeat_nor_lose_a_record() {
    let (proxy, address) = listener();
    let (broker, mut semel) =
        Broker::start_with(ListenConfig::new("127.0.0.1:0").advertise(&address));
    semel.target = format!("--brokers {address}");
    let behind = broker.address.clone();
    thread::spawn(move || {
        let mut loses = false;
        for client in proxy.incoming() {
            let _ = relay(client.unwrap(), &behind, &mut loses);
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
