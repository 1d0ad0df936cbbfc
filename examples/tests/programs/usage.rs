//! What the standard flags, signals and mistakes do to a program.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::running::Running;
use crate::support::*;

#[test]
fn wrong_usage_exits_with_2() {
    let sandbox = Sandbox::new(WORD_COUNT);
    let mistakes = [
        ["--guarantee", "twice"],
        ["--shards", "0"],
        ["--state-memory", "lots"],
        ["--state-memory", "1"],
        ["--job-id", "../up"],
        ["--top", "ten"],
        ["--brokers", "no-port"],
        ["-X", "security.protocol=ssl"],
        ["--replication-factor", "3"],
        ["--instance-name", "one"],
        ["--brokers=127.0.0.1:1", "--listen=127.0.0.1:0"],
        ["--brokers=127.0.0.1:1", "-Xisolation.level=read_uncommitted"],
        ["--print-setup", "--job-id=../up"],
    ];
    for mistake in mistakes {
        assert!(sandbox.fail(&mistake, 2).starts_with("error: "));
    }
    assert!(!sandbox.path("data").exists());
}

#[test]
fn a_mistyped_setting_is_not_repeated() {
    let refusal = Sandbox::new(WORD_COUNT).fail(&["-Xsasl.password:hunter=2"], 2);
    assert!(refusal.contains("KEY=VALUE") && !refusal.contains("hunter"), "{refusal}");
}

#[test]
fn the_setup_is_printed_without_a_broker() {
    let sandbox = Sandbox::new(WORD_COUNT);
    let (setup, _) = sandbox.run(&["--print-setup", "--shards=2", "--replication-factor=3"]);
    let changelog = "--topic 'word-count-changelog.counts' --partitions 2 --replication-factor 3 \
                     --config min.insync.replicas=2 --config cleanup.policy=compact";
    assert!(setup.contains(changelog), "{setup}");
    let to_load = setup.lines().last().unwrap();
    assert!(
        to_load.starts_with("# kafka-acls.sh") && to_load.ends_with("Write --topic 'lines'"),
        "{setup}"
    );
    let (setup, _) = Sandbox::new(PAYMENTS).run(&["--print-setup"]);
    let resent =
        "--topic 'payments-dead-letters-resent' --partitions 1 --config cleanup.policy=compact";
    assert!(setup.contains(resent), "{setup}");
    assert!(!sandbox.path("data").exists());
}

#[test]
fn bad_files_exit_with_1_and_lose_nothing() {
    let sandbox = Sandbox::new(WORD_COUNT);
    sandbox.write("text", "one\n");
    assert!(
        sandbox.fail(&["text", "absent"], 1).contains("cannot load absent: there is no such file")
    );
    assert!(!sandbox.path("data").exists());

    sandbox.run(&["text"]);
    assert!(sandbox.write("text", "two\n").fail(&["text"], 1).contains("copy it to a new name"));
    let long = format!("two\n{}\n", "x".repeat(2 << 20));
    assert!(sandbox.write("long", long).fail(&["long"], 1).contains("line 2 does not fit"));
    assert_eq!(sandbox.run(&["--drain", "--shards", "2"]).0, "one\t1\ntwo\t1\n");
    assert_eq!(sandbox.run(&["--finish"]).0, "one\t1\ntwo\t1\n");
}

#[test]
fn data_goes_to_a_directory_named_after_the_job() {
    let sandbox = Sandbox::new(WORD_COUNT);
    let status = Command::new(WORD_COUNT).arg("--drain").current_dir(sandbox.path("")).status();
    assert!(status.unwrap().success() && sandbox.path("semel-data/word-count").is_dir());
}

/// Starts a program, and waits until it logs `line`.
fn start_until(command: &mut Command, stdin: &[u8], line: &str) -> Running {
    command
        .env("SEMEL_LOG", "debug")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = Running::start(command);
    child.stdin.as_mut().unwrap().write_all(stdin).unwrap();
    let mut log = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(log.any(|logged| logged.unwrap().contains(line)));
    child
}

#[cfg(unix)]
#[test]
fn a_running_job_locks_its_directory_and_stops_cleanly_on_a_signal() {
    let sandbox = Sandbox::new(WORD_COUNT);
    // The second run is blocked on standard input when its signal comes.
    for (signal, args, line) in
        [("-INT", &[][..], "restored state"), ("-TERM", &["-"], "committed a round")]
    {
        let mut child = start_until(&mut sandbox.command(args), b"word\n", line);
        let refusal = sandbox.fail(&["--drain"], 1);
        assert!(refusal.contains("data is locked") && refusal.contains("stop it"), "{refusal}");

        let kill = format!("kill {signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let _still_open = child.stdin.take();
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }
    assert_eq!(sandbox.run(&["--drain"]).0, "word\t1\n");
}

#[test]
fn a_closed_pipe_ends_a_program_quietly() {
    let sandbox = Sandbox::new(WORD_COUNT);
    let mut command = sandbox.command(&["-"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = Running::start(&mut command);
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(b"word\n").unwrap();
    let stderr = std::io::read_to_string(child.stderr.take().unwrap()).unwrap();
    assert_eq!((child.wait().unwrap().code(), &stderr[..]), (Some(0), ""));
}

#[test]
#[cfg(not(feature = "postgres"))]
fn a_database_that_is_not_built_in_names_its_feature() {
    let url = "postgres://ann:secret@127.0.0.1/books";
    let error = Sandbox::new(PAYMENTS).fail(&["--postgres", url], 2);
    assert!(error.contains("semel-examples/postgres") && !error.contains("secret"), "{error}");
}
