use std::fs;

use semel::client::{Client, NewTopic, ProducerConfig, ProducerRecord};

use crate::support::*;

#[test]
fn damage_is_found_named_and_dropped_only_by_force() {
    let semel = Semel::on_directory();
    semel.fail("check", 1, "there is no Semel data in data");
    ["one", "two", "three"].iter().for_each(|line| _ = semel.produce("t", line));
    assert!(semel.run("check").ends_with("and found no damage\n"));

    let files = fs::read_dir(semel.path("data/segments")).unwrap().map(|it| it.unwrap().path());
    let path = files.filter(|it| it.to_string_lossy().contains(".t-0.")).max().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(3).position(|it| it == b"two").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, &bytes).unwrap();

    let named = format!("{} is damaged at byte 71", path.file_name().unwrap().display());
    for (command, advice) in [("check", "semel salvage"), ("salvage", "add --force")] {
        let output = semel.command(command).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(output.status.code(), Some(1));
        assert!(
            stdout.contains(&named) && stdout.contains("would drop offsets 1 to 1 of t-0"),
            "{stdout}"
        );
        assert!(stderr.contains(advice), "{stderr}");
    }
    semel.fail("backup copy", 1, &named);
    assert_eq!(fs::read(&path).unwrap(), bytes);

    let report = semel.json("salvage --force");
    assert_eq!(report["damage"][0]["records"]["start"], 1);
    let aside = semel.path(report["set_aside_in"].as_str().unwrap());
    assert_eq!(fs::read(aside.join(path.file_name().unwrap())).unwrap(), bytes);
    assert_eq!(semel.run("consume t"), "one\nthree\n");
    semel.run("check");
}

#[test]
fn a_server_is_checked_and_backed_up_while_it_runs() {
    let mut semel = Semel::with("");
    let (_server, address) = semel.serve("--listen 127.0.0.1:0");
    semel.target = format!("--brokers {address}");
    semel.produce("t", "before");
    succeeded(
        Semel::with("").command("check --data-dir").arg(semel.path("data")).output().unwrap(),
    );
    semel.target.clear();
    semel.run("backup --data-dir data copy");
    semel.fail("backup --data-dir data copy", 1, "copy into a new or empty directory");
    semel.fail("salvage --data-dir data --force", 1, "is locked");
    semel.fail("topic list --data-dir data", 1, "or reach it with --brokers");
    semel.produce(&format!("t --brokers {address}"), "after");

    semel.run("restore copy --data-dir again");
    assert_eq!(semel.run("consume t --data-dir again"), "before\n");
}

#[test]
fn a_server_at_its_cap_refuses_records_serves_reads_and_goes_on_once_there_is_room() {
    let mut semel = Semel::with("");
    let (_server, address) = semel.serve("--listen 127.0.0.1:0 --max-disk 4MiB");
    semel.target = format!("--brokers {address}");
    semel.produce("kept", "safe");
    semel.write("large", format!("{}\n", "x".repeat(999)).repeat(5_000));
    semel.fail("produce filler large --timeout 2s", 1, "raise --max-disk");
    assert_eq!(semel.run("consume kept"), "safe\n");
    semel.run("topic delete filler");
    semel.produce("kept", "more");
    assert_eq!(semel.run("consume kept"), "safe\nmore\n");
}

/// A backup whose topics `a` and `b` have outlived their retention.
#[tokio::main(flavor = "current_thread")]
async fn back_up_old_records(semel: &Semel) {
    let client = Client::in_memory();
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    for name in ["a", "b"] {
        let topic = NewTopic::new(name).partitions(1).setting("retention.ms", "3600000");
        client.admin().create_topic(topic).await.unwrap();
        producer.send(ProducerRecord::new(name).value("old")).await.unwrap().await.unwrap();
    }
    client.back_up(semel.path("backup")).await.unwrap();
}

#[test]
fn a_command_that_only_reads_changes_no_byte_of_an_old_backup() {
    let semel = Semel::with("--data-dir backup");
    back_up_old_records(&semel);
    fs::remove_file(semel.path("backup/semel.lock")).unwrap();
    let before = semel.files("backup");
    for line in [
        "topic list",
        "topic describe a",
        "group list",
        "group reset g --topic a --to latest --dry-run",
        "txn list",
        "check",
        "salvage",
    ] {
        semel.run(line);
        assert!(semel.files("backup") == before, "{line}");
    }
    for line in ["job describe j", "job reset j --to earliest", "dead-letters list j"] {
        semel.command(line).output().unwrap();
        assert!(semel.files("backup") == before, "{line}");
    }
    assert_eq!(semel.run("consume a"), "old\n");
    assert!(semel.files("backup") == before);
}

#[test]
fn the_retention_of_a_restored_backup_can_be_lifted_topic_by_topic() {
    let semel = Semel::on_directory();
    back_up_old_records(&semel);
    semel.run("restore backup");
    semel.produce("other", "new");
    for topic in ["a", "b"] {
        semel.run(&format!("topic alter {topic} --config retention.ms=-1"));
    }
    semel.produce("other", "new");
    assert_eq!([semel.run("consume a"), semel.run("consume b")], ["old\n", "old\n"]);
}
