use std::fs;

use crate::support::{Broker, Semel, failed};

#[test]
fn wrong_usage_is_status_2() {
    let (broker, _) = Broker::start();
    let semel = Semel::with("");
    for (line, words) in [
        ("", "Usage"),
        ("topic list", "either --data-dir DIR or --brokers"),
        ("topic list --data-dir d --brokers BROKER", "either --data-dir DIR or --brokers"),
        ("topic list --brokers localhost", "use HOST:PORT"),
        ("topic list --brokers BROKER --timeout 5", "such as 500ms"),
        ("topic list --brokers BROKER -X acks=0", "unknown key acks"),
        ("topic list --brokers BROKER -X ssl.ca.location=ca", "has no effect"),
        ("topic list --data-dir d -X client.id=me", "need --brokers"),
        ("topic create t --data-dir d --partitions 0", "--partitions"),
        ("topic alter t --data-dir d", "--config"),
        ("consume t --data-dir d --from yesterday", "UTC time"),
        ("produce t --data-dir d --transactional-id me", "--atomic"),
        ("group reset g --data-dir d", "--to"),
        ("serve --data-dir d --listen 127.0.0.1", "127.0.0.1"),
    ] {
        semel.fail(&line.replace("BROKER", &broker.address), 2, words);
    }
}

#[test]
fn looking_creates_no_data_directory() {
    let semel = Semel::on_directory();
    for line in ["topic list", "consume t", "group list", "txn list"] {
        semel.fail(line, 1, "there is no data in data");
    }
    semel.fail("produce t missing", 1, "no such file");
    assert!(!semel.path("data").exists());
    fs::create_dir(semel.path("data")).unwrap();
    semel.fail("topic list", 1, "there is no data in data");
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = Semel::with("").run(&format!("completions {shell}"));
        assert!(script.contains("key-separator") && script.contains("txn"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let (broker, remote) = Broker::start();
    remote.produce("t", "a\n");
    let brokers = format!("--brokers {}", broker.address);
    let semel = Semel::with("");
    for line in
        [&format!("topic list {brokers}"), &format!("consume t {brokers}"), "completions bash"]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let output = semel.command(line).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
        if cfg!(target_os = "linux") {
            let full = fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
            failed(
                semel.command(line).stdout(full).output().unwrap(),
                1,
                "cannot write to standard output",
            );
        }
    }
}
