//! `semel state`, and the commands for savepoints.

use std::collections::BTreeMap;

use semel::{App, Bytes, Job, Runtime, Text, Topic};

use crate::support::Semel;

type Odd = (i128, Bytes, BTreeMap<(u8, u8), f64>, BTreeMap<i8, Option<Option<u8>>>);

fn uses() -> Topic<Text, i64> {
    Topic::json("uses").partitions(1)
}

fn job(is_upgraded: bool) -> Job {
    let job = Job::new("usage");
    let (days, log) = (job.map_state::<Text, i64, u32>("days"), job.list_state::<Text, i64>("log"));
    let odd = job.value_state::<Text, Odd>("odd");
    job.read_keyed(&uses()).count("totals").write(&Topic::text("totals"));
    let _ = job.read_lookup("everywhere", &uses());
    let _ = job.read_keyed(&uses()).process_with::<()>(move |day, cx| {
        *days.get_or_insert_with(cx, &day, || 0) += 1;
        log.push(cx, day);
        odd.set(cx, (-1, "a".into(), [((1, 2), f64::NAN)].into(), [(-3, Some(None))].into()));
        Ok(())
    });
    if is_upgraded {
        job.upgrade_store("totals", |count: u64| count);
    }
    job
}

async fn run(runtime: Runtime, is_upgraded: bool, records: &[(&str, i64)]) -> App {
    let app = runtime.shards(2).threads(1).start(&job(is_upgraded)).await.unwrap();
    app.send_all(&uses(), records.iter().map(|&(key, day)| (key.into(), day))).await.unwrap();
    app.drain().await.unwrap();
    app
}

#[tokio::main(flavor = "current_thread")]
async fn run_in(semel: &Semel, is_upgraded: bool, records: &[(&str, i64)]) {
    let app = run(Runtime::embedded(semel.path("data")), is_upgraded, records).await;
    app.shutdown().await.unwrap();
}

const RECORDS: [(&str, i64); 5] = [("ann", 3), ("bob", 1), ("ann", -2), ("anna", 9), ("ann", 3)];

#[test]
fn state_is_printed_as_json_without_the_jobs_code() {
    let semel = Semel::on_directory();
    run_in(&semel, false, &RECORDS);
    let before = semel.files("data");
    let line = |key: &str, value: &str| format!("{{\"key\":{key},\"value\":{value}}}\n");
    let (early, late) = (line(r#"["ann",-2]"#, "1"), line(r#"["ann",3]"#, "2"));
    let wide = format!(r#"{{"i128":-1,"u128":{},"bytes":[{}]}}"#, u128::MAX, ["255"; 16].join(","));
    for (command, expected) in [
        ("get usage totals ann", "3\n".into()),
        ("get usage days ann -2", "1\n".into()),
        ("get usage log ann", "[3,-2,3]\n".into()),
        ("get usage odd bob", format!("[{wide},[97],[[[1,2],\"NaN\"]],{{\"-3\":null}}]\n")),
        ("scan usage totals --prefix an", line(r#""ann""#, "3") + &line(r#""anna""#, "1")),
        ("scan usage days --prefix ann", early.clone() + &late),
        ("scan usage days --prefix ann --from -2 --before 3", early),
        ("scan usage days --starts-with b", line(r#"["bob",1]"#, "1")),
        ("scan usage log --limit 1", line(r#""ann""#, "[3,-2,3]")),
        ("scan usage log --limit 1 --cursor 616e6e6100", line(r#""anna""#, "[9]")),
        ("scan usage everywhere --from b", line(r#""bob""#, "1")),
    ] {
        assert_eq!(semel.run(&format!("state {command}")), expected, "{command}");
    }
    let notes = semel.command("state scan usage log --limit 1").output().unwrap().stderr;
    assert!(String::from_utf8(notes).unwrap().contains("--cursor 616e6e6100\n"));
    semel.fail("state get usage totals an", 1, "has no such key");
    semel.fail("state get usage days ann x", 2, "is not a `i64`");
    semel.fail("state scan usage other", 2, "it has days, log");
    semel.fail("state scan usage log --cursor xyz", 2, "not a cursor");
    assert!(semel.files("data") == before);

    run_in(&semel, true, &[("bob", 1)]);
    let expected = "{\"key\":\"anna\",\"value\":1,\"version\":0}\n{\"key\":\"bob\",\"value\":2}\n";
    assert_eq!(semel.run("state scan usage totals --from anna"), expected);
}

#[test]
fn a_rewind_says_what_it_repeats_and_needs_force() {
    let semel = Semel::on_directory();
    run_in(&semel, false, &RECORDS[..2]);
    semel.fail("job rewind usage", 2, "has no savepoint");
    assert_eq!(semel.json("job savepoint usage")["savepoint"]["id"], 1);
    run_in(&semel, false, &RECORDS[2..]);
    semel.run("job savepoint usage");

    let before = semel.files("data");
    let told = semel.fail("job rewind usage --to 1", 1, "add --force");
    assert!(told.contains("offsets 2 to 4 of uses-0 are read again"), "{told}");
    assert!(told.contains("totals gets up to") && semel.files("data") == before, "{told}");
    semel.fail("job rewind usage --to 1999-01-01T00:00:00Z", 2, "no such savepoint");
    assert_eq!(semel.json("job rewind usage --to earliest --force")["inputs"][0]["to"], 2);
    assert_eq!(semel.run("state get usage log ann"), "[3]\n");
    run_in(&semel, false, &[]);
    assert_eq!(semel.run("state get usage log ann"), "[3,-2,3]\n");
    assert_eq!(semel.json("job savepoints usage --delete 1")[0]["id"], 2);
}

#[cfg(feature = "kafka")]
#[test]
fn a_running_job_is_read_and_saved_over_the_network() {
    let (broker, semel) = crate::support::Broker::start();
    let start = |records| broker.tokio.block_on(run(Runtime::on(&broker.client), false, records));
    let app = start(&RECORDS[..2]);
    assert_eq!(semel.run("state get usage log ann"), "[3]\n");
    semel.run("job savepoint usage");
    broker.tokio.block_on(app.shutdown()).unwrap();
    broker.tokio.block_on(start(&RECORDS[2..]).shutdown()).unwrap();
    semel.run("job rewind usage --force");
    assert_eq!(semel.run("state scan usage totals --prefix a"), "{\"key\":\"ann\",\"value\":1}\n");
}
