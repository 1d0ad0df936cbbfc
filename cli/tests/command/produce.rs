use semel::client::ListenConfig;
use semel::internal::partition_for_key;
use serde_json::json;

use crate::support::{Broker, Semel, failed, numbered, succeeded};

#[test]
fn text_is_read_as_people_save_it() {
    let (_broker, semel) = Broker::start();
    let saved = ["a\n\nb c\n", "a\r\n\r\nb c\r\n", "\u{feff}a\n\nb c\n", "a\n\nb c"];
    for (number, text) in saved.iter().enumerate() {
        assert_eq!(
            semel.produce(&format!("t{number}"), text),
            format!("t{number}: wrote 3 records\n")
        );
        assert_eq!(semel.run(&format!("consume t{number}")), "a\n\nb c\n", "{text:?}");
    }
    assert_eq!(semel.produce("t --skip-blank", "a\n \t\n\nb\n"), "t: wrote 2 records\n");
    for empty in ["", "\u{feff}"] {
        assert_eq!(semel.produce("t --atomic", empty), "t: wrote 0 records\n");
    }
    semel.produce("t", b"\xff\xfe\xe9\0\n\0");
    semel.produce("t", b"\xc3\xa9\r");
    semel.produce("t --encoding windows-1252", b"\xe9\n");
    semel.fail(
        "produce t input",
        1,
        "line 1 is not valid UTF-8; name the file's encoding with --encoding",
    );
    assert_eq!(semel.run("consume t"), "a\nb\né\né\né\n");
}

#[test]
fn tables_and_arrays_become_json_objects() {
    let semel = Semel::on_directory();
    let expected = "{\"id\":\"7\",\"zip\":\"01067\",\"sum\":1250.50}\n\
                    {\"id\":\"8\",\"zip\":\"10115\",\"sum\":3}\n";
    let array = format!("[ {}\n]", expected.trim().replace('\n', " ,\n").replace(':', " : "));
    let saved = [
        ("a.csv", "id,zip,sum\n7,01067,1250.50\n8,10115,3\n", ""),
        ("b.CSV", "Sums;;\r\n;;\r\nid;zip;sum\r\n7;01067;1.250,50\r\n8;10115;3", ""),
        ("c", "ID\t Zip\tSum\n7\t01067\t1250.50\n8\t10115\t3\n", "--columns id,zip,sum:number"),
        ("d.json", &array, ""),
    ];
    for (name, text, flags) in saved {
        semel.write(name, text);
        semel.run(&format!("topic create {name}"));
        semel.run(format!("produce {name} {name} {flags}").trim());
        assert_eq!(semel.run(&format!("consume {name}")), expected, "{name}");
    }
    for (text, words) in [
        ("id;sum\na;1.250\n", "line 2, column 2 (`sum`): \"1.250\" may have a fraction"),
        ("a,1\nb,2\n", "no line is clearly its header"),
        ("a,b;c\nd,e;f\n", "choose with --delimiter"),
        (
            "name,city,,\nAnn,Oslo,a,b\nBob,Rome,c,d\n",
            "both \"name, city\" and \"Ann, Oslo, a, b\"",
        ),
        (
            "Account,Savings\nOwner,Ann\n\ndate,amount\n2026-01-01,5\n",
            "and \"date, amount\" may be",
        ),
        ("name\nAnn Smith\n\nBob; Jones\n", "no line is clearly its header"),
        ("a,2026-01-01,2026-01-02\nb,2026-01-03,2026-01-04\n", "no line is clearly its header"),
        ("from,to\na,b\nto,from\nc,d\n", "line 3 is a header with its columns in another order"),
    ] {
        semel.write("bad.csv", text);
        semel.fail("produce c bad.csv", 1, words);
    }
    semel.write("bad.jsonl", "{}\n{\"a\":\n{}\n");
    semel.fail("produce c bad.jsonl", 1, "line 2 is not valid JSON");
    assert_eq!(semel.run("consume c"), expected);
}

#[test]
fn tables_load_as_people_export_them() {
    let semel = Semel::on_directory();
    let late_text = format!("n\n{}x\n", "1\n".repeat(40_000));
    let tabs = "time,shop,amount,ref,note\n".to_owned()
        + &"2026-04-05 10:00:00\t,Cafe,10.20,A1\t, ,\n".repeat(3);
    let saved = [
        ("n,m\n42.652,a\n0.25,b\n12.5,c\n", r#"{"n":42.652,"m":"a"}"#),
        (
            "n,at\n0.30000000000000004,1700000000000000\n0.5,1\n",
            r#"{"n":0.30000000000000004,"at":1700000000000000}"#,
        ),
        ("n,tags\n1,\"1,2\"\n", r#"{"n":1,"tags":"1,2"}"#),
        ("a,b\nx,1,\ny,2,\n", r#"{"a":"x","b":1}"#),
        ("a,b,c\nx,1\ny,2\nz,3,4\n", r#"{"a":"x","b":1}"#),
        (",item,qty\n0,tea,2\n", r#"{"column1":0,"item":"tea","qty":2}"#),
        (",item\n0,tea\n", r#"{"column1":0,"item":"tea"}"#),
        (&tabs, r#"{"time":"2026-04-05 10:00:00","shop":"Cafe","amount":10.20,"ref":"A1"}"#),
        ("Sums, final\na;b\nx;1,5\ny;2,5\n", r#"{"a":"x","b":1.5}"#),
        ("Account;7;EUR\na;b;c;d\nx;y;z;1\nx;y;z;2\n", r#"{"a":"x","b":"y","c":"z","d":1}"#),
        ("land,2025,2026\nx,1,2\n", r#"{"land":"x","2025":1,"2026":2}"#),
        (",0\n0,1.5\n1,2.5\n", r#"{"column1":0,"0":1.5}"#),
        (",0,1\n0,1,0\n", r#"{"column1":0,"0":1,"1":0}"#),
        ("n,2026-01-01,2026-01-02\nx,1,2\n", r#"{"n":"x","2026-01-01":1,"2026-01-02":2}"#),
        ("Owner,Ann\n\na,b,c,d\nx,y,z,1\n", r#"{"a":"x","b":"y","c":"z","d":1}"#),
        (&late_text, r#"{"n":"1"}"#),
    ];
    for (number, (text, first)) in saved.into_iter().enumerate() {
        semel.produce(&format!("t{number} --format csv"), text);
        assert_eq!(semel.run(&format!("consume t{number} --limit 1")).trim_end(), first);
    }
    let mut piped = semel.start("produce piped --format csv");
    piped.feed(saved[0].0);
    assert!(piped.finish().status.success());
    assert_eq!(semel.run("consume piped"), semel.run("consume t0"));
}

#[test]
fn a_table_that_is_refused_and_loaded_again_gives_each_row_once() {
    let semel = Semel::on_directory();
    semel.write("a.csv", "n,m\n1,a\n2,b\n42.652,c\n");
    semel.fail("produce t a.csv", 1, "--decimal point");
    semel.run("produce t a.csv --decimal point");
    assert_eq!(semel.records("t").len(), 3);
}

#[test]
fn a_chosen_value_is_a_tombstone() {
    let semel = Semel::on_directory();
    semel.produce("t --key-separator : --partition 0 --tombstone NULL", "a:NULL\nb:\n");
    semel.produce("t --key-separator : --partition 0 --tombstone=", "a:NULL\nb:\n");
    let values = Vec::from_iter(semel.records("t").iter().map(|it| it["value"].clone()));
    assert_eq!(values, [json!(null), json!(""), json!("NULL"), json!(null)]);
}

#[test]
fn files_and_standard_input_keep_their_order() {
    let semel = Semel::on_directory();
    semel.run("topic create t --partitions 3");
    semel.write("first", "1\n2");
    semel.write("last", "\u{feff}4\n");
    let mut load = semel.start("produce t first - last --json");
    load.feed("3\n");
    assert_eq!(succeeded(load.finish()), "{\"topic\":\"t\",\"records\":4}\n");
    assert_eq!(semel.run("consume t"), "1\n2\n3\n4\n");
}

#[test]
fn many_batches_come_back_whole_with_every_codec() {
    let (_broker, semel) = Broker::start();
    let text = numbered(8_000);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        semel.run(&format!("topic create {codec} --config max.message.bytes=10000"));
        semel.produce(&format!("{codec} --compression {codec}"), &text);
        assert!(semel.run(&format!("consume {codec}")) == text, "{codec}");
    }
}

#[test]
fn a_key_picks_the_partition_that_other_clients_pick() {
    let (_broker, semel) = Broker::start();
    semel.run("topic create t --partitions 5 --config max.message.bytes=1000");
    let text = numbered(1_000);
    semel.produce("t --key-separator : --header source=a=b --atomic", &text);
    let mut expected = Vec::from_iter(text.lines().map(|line| {
        let (key, value) = line.split_once(':').unwrap();
        json!([partition_for_key(key.as_bytes(), 5), key, value, [{"key": "source", "value": "a=b"}]])
    }));
    expected.sort_by_key(|it| it[0].as_u64());
    let records = semel.records("t").into_iter();
    let found = records.map(|it| json!([it["partition"], it["key"], it["value"], it["headers"]]));
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn a_bad_line_keeps_what_came_before_only_from_a_pipe_in_a_plain_load() {
    let (_broker, semel) = Broker::start();
    semel.run("topic create t --config max.message.bytes=200");
    for (bad, words) in [
        ("no key\n".into(), "input: line 3 has no \"\\t\""),
        (
            format!("k\t{}\n", "x".repeat(150)),
            "line 3 does not fit the topic's max.message.bytes of 200",
        ),
        ("x".repeat(5 << 20), "line 3 does not fit"),
    ] {
        let before = semel.run("consume t");
        semel.write("input", format!("a\t1\nb\t2\n{bad}c\t3\n"));
        let error = semel.fail("produce t input --key-separator \\t --atomic", 1, words);
        assert!(error.ends_with("Nothing is committed\n"), "{error}");
        assert_eq!((semel.run("consume t"), semel.json("txn list")), (before.clone(), json!([])));
        semel.write("good", "a\t1\n");
        let error = semel.fail("produce t good input --key-separator \\t", 1, words);
        assert!(error.ends_with("Nothing is written\n"), "{error}");
        let mut piped = semel.command("produce t --key-separator \\t");
        piped.stdin(std::fs::File::open(semel.path("input")).unwrap());
        let error = failed(piped.output().unwrap(), 1, words);
        assert!(error.ends_with("it wrote 2 records\n"), "{error}");
        assert_eq!(semel.run("consume t"), before + "1\n2\n");
    }
}

#[test]
fn mistakes_are_found_before_anything_is_written() {
    let (_broker, semel) =
        Broker::start_with(ListenConfig::new("127.0.0.1:0").auto_create_topics(false));
    semel.run("topic create t");
    semel.run("topic create latest --config cleanup.policy=compact");
    semel.write("input", "a\n");
    semel.fail("produce t input missing", 1, "missing: there is no such file");
    semel.fail("produce t input *.csv", 1, "none matches it");
    semel.fail("produce t input --partition 1", 1, "use 0 to 0");
    semel.fail("produce latest input", 1, "add --key-separator");
    semel.fail("produce a/b input", 1, "is no topic's name");
    semel.fail("produce u input --timeout 4s", 1, "make it with `semel topic create`");
    assert_eq!(semel.run("consume t"), "");
}

#[test]
fn a_signal_keeps_a_plain_load_and_aborts_an_atomic_one() {
    let (_broker, semel) = Broker::start();
    let mut plain = semel.start("produce t");
    plain.feed("kept\nhalf a li");
    semel.await_output("consume t", "kept\n");
    assert_eq!(succeeded(plain.stop("TERM")), "t: wrote 1 record\n");

    let mut atomic = semel.start("produce t --atomic");
    atomic.feed("aborted\n");
    semel.await_output("consume t --isolation uncommitted", "kept\naborted\n");
    failed(atomic.stop("INT"), 1, "Nothing is committed");
    semel.produce("t", "after\n");
    assert_eq!(semel.run("consume t"), "kept\nafter\n");
}

#[test]
fn a_killed_atomic_load_shows_nothing_and_its_rerun_shows_once() {
    let (_broker, semel) = Broker::start();
    let mut killed = semel.start("produce t --atomic --transactional-id nightly");
    killed.feed("a\n");
    semel.await_output("consume t --isolation uncommitted", "a\n");
    drop(killed);
    assert_eq!(semel.run("consume t"), "");
    semel.produce("t --atomic --transactional-id nightly", "a\nb\n");
    assert_eq!(semel.run("consume t"), "a\nb\n");
}

#[test]
fn lines_that_swell_beyond_one_write_all_arrive() {
    let semel = Semel::on_directory();
    let text = numbered(600);
    semel.produce(&format!("t --header padding={}", "x".repeat(30_000)), text.trim_end());
    assert_eq!(semel.run("consume t"), text);
}
