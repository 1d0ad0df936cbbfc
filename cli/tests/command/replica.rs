use std::fs;

use crate::support::*;

#[test]
fn a_replica_is_checked_and_restored_to_its_end_or_to_a_time() {
    let semel = Semel::with("");
    let url = format!("file://{}", semel.path("replica").display());
    semel.fail(&format!("check --replica {url}"), 1, "there is no replica at");
    semel.produce("t --data-dir data", "one");
    semel.produce(&format!("t --data-dir data --replica {url}"), "two");
    let then = semel.json(&format!("check --replica {url}"))["last_commit"].clone();
    semel.fail("topic create other --data-dir data", 1, "give --replica");
    semel.produce(&format!("t --data-dir data --replica {url}"), "three");

    semel.run(&format!("restore {url} --data-dir all"));
    assert_eq!(semel.run("consume t --data-dir all"), "one\ntwo\nthree\n");
    semel.fail(&format!("restore {url} --data-dir all"), 1, "a new or empty directory");
    let restored =
        semel.json(&format!("restore {url} --data-dir earlier --at {}", then.as_str().unwrap()));
    assert_eq!(restored["last_commit"], then);
    assert_eq!(semel.run("consume t --data-dir earlier"), "one\ntwo\n");
    semel.run("check --data-dir earlier");
    semel.fail(&format!("restore {url} --data-dir no --at 2020-01-01T00:00:00Z"), 1, "begins at");
    semel.fail("restore data --data-dir no --at 2020-01-01T00:00:00Z", 2, "--at needs a replica");

    let (pack, _) = semel.files("replica/packs").remove(0);
    fs::write(&pack, "spoilt").unwrap();
    semel.fail(&format!("check --replica {url}"), 1, &format!("{} is damaged", pack.display()));
}

#[test]
fn a_server_restores_its_directory_and_ends_when_another_takes_over() {
    let (mut first, mut second) = (Semel::with(""), Semel::with(""));
    let flags =
        format!("--listen 127.0.0.1:0 --replica file://{}", first.path("replica").display());
    let (old, address) = first.serve(&flags);
    first.target = format!("--brokers {address}");
    first.produce("t", "one");
    let (_new, address) = second.serve(&flags);
    second.target = format!("--brokers {address}");
    assert_eq!(second.run("consume t"), "one\n");
    failed(old.finish(), 1, "another process has taken over");
}

#[test]
fn a_directory_that_is_behind_its_replica_is_read_only_without_the_url() {
    let semel = Semel::with("");
    let replica = format!("--replica file://{}", semel.path("replica").display());
    semel.produce(&format!("t --data-dir old {replica}"), "one");
    semel.produce(&format!("t --data-dir new {replica}"), "two");
    assert_eq!(semel.run(&format!("consume t --data-dir new {replica}")), "one\ntwo\n");
    semel.fail(&format!("consume t --data-dir old {replica}"), 1, "lacks commits");
    assert_eq!(semel.run("consume t --data-dir old"), "one\n");
}
