//! Each line counts once, as its file grows and is rotated, renamed, copied or compressed.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use semel::client::{Client, NewTopic, ProducerRecord};
use semel::{App, FileSource};

use crate::support::*;

struct Logs {
    app: App,
    dir: tempfile::TempDir,
}

impl Logs {
    async fn new() -> Self {
        let app = inline(&Client::in_memory()).start(&counter().0).await.unwrap();
        Self { app, dir: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn append(&self, name: &str, text: &str) {
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn gzip(&self, name: &str) {
        let packed = File::create(self.path(&format!("{name}.gz"))).unwrap();
        let mut packed = flate2::write::GzEncoder::new(packed, flate2::Compression::fast());
        packed.write_all(&fs::read(self.path(name)).unwrap()).unwrap();
    }

    /// Returns how many records it added.
    async fn load(&self, name: &str) -> u64 {
        self.app.load(&input(), FileSource::text(self.path(name))).await.unwrap().records
    }

    async fn refusal(&self, name: &str) -> String {
        self.app.load(&input(), FileSource::text(self.path(name))).await.unwrap_err().to_string()
    }

    async fn expect(&self, lines: &str) {
        let lines: Vec<_> = lines.split(' ').collect();
        for _ in 0..3000 {
            if values(self.app.client(), "in").await.len() >= lines.len() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(values(self.app.client(), "in").await, lines);
    }

    async fn while_following(&self, name: &str, steps: impl Future<Output = ()>) {
        let topic = input();
        tokio::select! {
            ended = self.app.load(&topic, FileSource::text(self.path(name)).follow()) => {
                panic!("it ended: {ended:?}")
            }
            () = steps => {}
        }
    }
}

#[tokio::test]
async fn half_a_line_waits_and_rotation_loses_and_repeats_nothing() {
    for followed in ["log", "."] {
        let logs = Logs::new().await;
        logs.append("log", "a\r\nb");
        let steps = async {
            logs.expect("a").await;
            logs.append("log", "b\r");
            logs.expect("a bb").await;
            logs.rename("log", "log.1");
            logs.append("log", "");
            logs.append("log.1", "\nc\nd");
            logs.expect("a bb c").await;
            logs.append("log", "e\n");
            logs.expect("a bb c d e").await;

            logs.rename("log.1", "log.2");
            logs.append("log.1", "e\nf\n");
            fs::write(logs.path("log"), "longer\n").unwrap();
            logs.expect("a bb c d e f longer").await;
        };
        logs.while_following(followed, steps).await;
    }
}

#[tokio::test]
async fn rotations_while_nothing_was_following_are_caught_up_with() {
    let logs = Logs::new().await;
    logs.append("log", "a\n");
    logs.app.load(&input(), FileSource::text(logs.path("log"))).await.unwrap();
    fs::write(logs.path("log"), "d\n").unwrap();
    let error = logs.app.load(&input(), FileSource::text(logs.path("log")).follow()).await;
    assert!(error.unwrap_err().to_string().contains("put the old file beside it"));

    let packed = File::create(logs.path("log.10.gz")).unwrap();
    flate2::write::GzEncoder::new(packed, flate2::Compression::fast())
        .write_all(b"a\nb\n")
        .unwrap();
    logs.append("log.11", "older\n");
    logs.append("log.9", "c\n");
    logs.while_following("log", logs.expect("a b c d")).await;
}

#[tokio::test]
async fn a_changed_file_is_loaded_whole_on_request() {
    let logs = Logs::new().await;
    for text in ["a\nb\n", "c\n", "c\n"] {
        fs::write(logs.path("log"), text).unwrap();
        logs.app.load(&input(), FileSource::text(logs.path("log")).reload_changed()).await.unwrap();
    }
    logs.expect("a b c").await;
}

#[tokio::test]
async fn a_named_file_is_followed_even_if_it_looks_rotated() {
    let logs = Logs::new().await;
    logs.append("part", "a\n");
    logs.append("part-2", "b\n");
    logs.app.load(&input(), FileSource::text(logs.path("part"))).await.unwrap();
    logs.while_following("part-2", logs.expect("a b")).await;
}

#[tokio::test]
async fn a_grown_copy_that_is_renamed_over_a_followed_file_adds_only_its_new_lines() {
    let logs = Logs::new().await;
    logs.append("log", "a\nb");
    let steps = async {
        logs.expect("a").await;
        for (text, lines) in [("a\nbb\n", "a bb"), ("a\nbb\nc\n", "a bb c")] {
            logs.append("copy", text);
            logs.rename("copy", "log");
            logs.expect(lines).await;
        }
    };
    logs.while_following("log", steps).await;
}

#[tokio::test]
async fn a_file_and_its_gzip_count_once() {
    for keeps_both in [false, true] {
        let logs = Logs::new().await;
        logs.append("a", "a\nb\n");
        assert_eq!(logs.load(".").await, 2);
        logs.gzip("a");
        if keeps_both {
            assert_eq!(logs.load(".").await, 0);
            logs.append("a", "c\n");
            assert_eq!(logs.load(".").await, 1);
        }
        fs::remove_file(logs.path("a")).unwrap();
        assert_eq!(logs.load(".").await, 0);
    }
}

#[tokio::test]
async fn an_upload_counts_once_under_its_two_names() {
    let logs = Logs::new().await;
    for (text, before, after) in [("a\n", 1, 0), ("a\nb\n", 0, 1)] {
        logs.append("a.txt.tmp", text);
        assert_eq!(logs.load("*").await, before);
        logs.rename("a.txt.tmp", "a.txt");
        assert_eq!(logs.load("*").await, after);
    }
    logs.append("b.txt.tmp", "half a li");
    logs.load("*").await;
    logs.append("b.txt.tmp", "ne\n");
    logs.rename("b.txt.tmp", "b.txt");
    assert!(logs.refusal("*").await.contains("line 1 has grown"));
}

#[tokio::test]
async fn a_rotation_between_two_loads_needs_no_flag_and_takes_no_harm_from_one() {
    for (name, reloads) in [("log", false), ("log", true), (".", false), (".", true)] {
        let logs = Logs::new().await;
        logs.append("log", "a\n");
        logs.load(name).await;
        logs.append("log", "b\n");
        logs.rename("log", "log.1");
        logs.append("log", "c\n");
        let files = FileSource::text(logs.path(name));
        let files = if reloads { files.reload_changed() } else { files };
        let loaded = logs.app.load(&input(), files).await.unwrap();
        assert_eq!((loaded.earlier_records, loaded.records), (1, 2));
        logs.expect("a b c").await;
    }
}

#[tokio::test]
async fn every_file_of_a_followed_directory_is_loaded_whatever_its_name() {
    let logs = Logs::new().await;
    logs.append("events", "a\n");
    logs.append("events-2", "b\n");
    logs.append("events.3", "c\n");
    logs.while_following(".", logs.expect("a b c")).await;
}

#[tokio::test]
async fn equal_files_side_by_side_each_count_and_so_does_an_export_that_comes_again() {
    let logs = Logs::new().await;
    ["a", "b", "c"].iter().for_each(|name| logs.append(name, "ok\n"));
    assert_eq!([logs.load(".").await, logs.load(".").await], [3, 0]);
    for text in ["x\n", "y\n", "x\n"] {
        fs::write(logs.path("export"), text).unwrap();
        let export = FileSource::text(logs.path("export")).reload_changed();
        assert_eq!(logs.app.load(&input(), export).await.unwrap().records, 1);
    }
}

#[tokio::test]
async fn an_edited_file_is_refused_although_its_backup_lies_beside_it() {
    for backup in ["a.bak", "a~"] {
        let logs = Logs::new().await;
        logs.append("a", "a\nb\n");
        logs.load("a").await;
        logs.rename("a", backup);
        logs.append("a", "a\nB\n");
        assert!(logs.refusal("a").await.contains("line 2 has grown or changed"));
    }
}

#[tokio::test]
async fn more_files_are_followed_than_are_kept_open() {
    let logs = Logs::new().await;
    let names = Vec::from_iter((1000..1520).map(|number| number.to_string()));
    names.iter().for_each(|name| logs.append(name, &format!("{name}\n")));
    let steps = async {
        logs.expect(&names.join(" ")).await;
        logs.append("1000", "more\n");
        logs.expect(&(names.join(" ") + " more")).await;
    };
    logs.while_following(".", steps).await;
}

/// As format 1 stored it: under the job and the path, with the hashes of the bytes as they are in the file.
async fn store_in_format_1(logs: &Logs, name: &str, lines: &[&[u8]]) {
    let (mut fingerprint, mut before_last) = (0, 0);
    for line in lines {
        (before_last, fingerprint) =
            (fingerprint, xxhash_rust::xxh3::xxh3_64_with_seed(line, fingerprint));
    }
    let records = lines.len();
    let json = format!(
        r#"{{"records":{records},"fingerprint":{fingerprint},"before_last":{before_last}}}"#
    );
    let admin = logs.app.client().admin();
    let topic = admin.describe_topic("in").await.unwrap().incarnation;
    let value =
        bincode::serde::encode_to_vec((1_u8, topic, json), bincode::config::standard()).unwrap();
    let key = format!("in:file:{}", logs.dir.path().canonicalize().unwrap().join(name).display());
    admin.ensure_topic(NewTopic::new("counter-sources").compacted()).await.unwrap();
    produce(logs.app.client(), [ProducerRecord::new("counter-sources").key(&key).value(&value)])
        .await;
}

#[tokio::test]
async fn positions_of_format_1_hold_in_files_that_have_grown_moved_or_been_compressed() {
    let logs = Logs::new().await;
    for name in ["grown", "moved", "packed"] {
        logs.append(name, &format!("{name}\nold\nnew\n"));
        store_in_format_1(&logs, name, &[name.as_bytes(), b"old"]).await;
    }
    logs.rename("moved", "elsewhere");
    logs.gzip("packed");
    fs::remove_file(logs.path("packed")).unwrap();
    assert_eq!([logs.load(".").await, logs.load(".").await], [3, 0]);
    logs.expect("new new new").await;
}

#[tokio::test]
async fn a_position_of_format_1_holds_in_a_file_that_was_taken_for_windows_1252() {
    let logs = Logs::new().await;
    fs::write(logs.path("a"), b"caf\xe9\n").unwrap();
    store_in_format_1(&logs, "a", &[b"caf\xe9"]).await;
    assert_eq!(logs.load("a").await, 0);
    fs::write(logs.path("a"), b"caf\xe9\nth\xe9\n").unwrap();
    assert!(logs.refusal("a").await.contains("--encoding"));
    for added in [1, 0] {
        let file = FileSource::text(logs.path("a")).encoding("windows-1252".parse().unwrap());
        assert_eq!(logs.app.load(&input(), file).await.unwrap().records, added);
    }
    logs.expect("thé").await;
}

#[tokio::test]
async fn a_position_of_format_1_covers_the_files_that_were_rotated_before_it() {
    let logs = Logs::new().await;
    logs.append("log.2", "older\n");
    logs.append("log.1", "old\na\n");
    logs.append("log", "b\n");
    logs.append("z", "z\n");
    store_in_format_1(&logs, "log", &[b"old"]).await;
    logs.while_following(".", logs.expect("a b z")).await;
    assert_eq!(logs.load(".").await, 0);
}

#[tokio::test]
async fn a_rotation_is_noticed_although_the_new_log_begins_alike() {
    for (name, way) in ["log", "."]
        .into_iter()
        .flat_map(|it| ["copy", "gzip", "format 1", "twice"].map(|way| (it, way)))
    {
        let logs = Logs::new().await;
        logs.append("log", "start\n");
        match way {
            "format 1" => store_in_format_1(&logs, "log", &[b"start"]).await,
            _ => assert_eq!(logs.load(name).await, 1),
        }
        logs.append("log", "a\n");
        match way {
            "copy" => logs.append("log.1", "start\na\n"),
            "twice" => {
                logs.append("log.2", "start\na\n");
                logs.append("log.1", "start\nx\n");
            }
            _ => logs.rename("log", "log.1"),
        }
        if way == "gzip" {
            logs.gzip("log.1");
            fs::remove_file(logs.path("log.1")).unwrap();
        }
        fs::write(logs.path("log"), "start\nb\n").unwrap();
        logs.load(name).await;
        assert_eq!(logs.load(name).await, 0, "{name} {way}");
        logs.expect(match way {
            "format 1" => "a start b",
            "twice" => "start a start x start b",
            _ => "start a start b",
        })
        .await;
    }
}

#[tokio::test]
async fn an_older_log_that_begins_alike_is_not_taken_for_a_rotation() {
    let logs = Logs::new().await;
    logs.append("log.1", "start\nold\n");
    let older = File::options().append(true).open(logs.path("log.1")).unwrap();
    older.set_modified(std::time::SystemTime::now() - Duration::from_secs(60)).unwrap();
    for line in ["start\n", "a\n"] {
        logs.append("log", line);
        assert_eq!(logs.load("log").await, 1);
    }
}

#[tokio::test]
async fn any_number_of_rotated_files_is_caught_up_with_or_passed_over() {
    for is_upgrade in [false, true] {
        let logs = Logs::new().await;
        logs.append("log", "0\n");
        match is_upgrade {
            true => store_in_format_1(&logs, "log", &[b"0"]).await,
            false => {
                logs.load("log").await;
                logs.rename("log", "log.121");
            }
        }
        (1..=120).for_each(|n| logs.append(&format!("log.{n}"), &format!("{n}\n")));
        logs.append("log", "new\n");
        logs.append("z", "z\n");
        match is_upgrade {
            true => logs.while_following(".", logs.expect("new z")).await,
            false => assert_eq!(logs.load("log").await, 121),
        }
    }
}

#[tokio::test]
async fn an_edit_in_a_directory_is_refused_although_a_backup_or_a_gzip_is_there() {
    for backup in ["a.bak", "a.before", "a.gz"] {
        for edited in ["a\nB\nc\n", "A\nb\nc\n"] {
            let logs = Logs::new().await;
            logs.append("a", "a\nb\nc\n");
            logs.load(".").await;
            if backup == "a.gz" {
                logs.gzip("a");
                assert_eq!(logs.load(".").await, 0);
            } else {
                logs.rename("a", backup);
            }
            fs::write(logs.path("a"), edited).unwrap();
            assert!(logs.refusal(".").await.contains("rewritten"), "{backup} {edited:?}");
        }
    }
}

#[tokio::test]
async fn a_follower_notices_an_overwrite_of_the_same_length() {
    let logs = Logs::new().await;
    let long = "x".repeat(20_000);
    logs.append("log", &format!("a\n{long}\n"));
    let (topic, file) = (input(), FileSource::text(logs.path("log")).follow());
    let overwrite = async {
        logs.expect(&format!("a {long}")).await;
        File::options().write(true).open(logs.path("log")).unwrap().write_all(b"b").unwrap();
    };
    let follow = tokio::time::timeout(Duration::from_secs(30), logs.app.load(&topic, file));
    let (ended, ()) = tokio::join!(follow, overwrite);
    assert!(ended.unwrap().unwrap_err().to_string().contains("rewritten"));
}

#[tokio::test]
async fn a_shorter_file_is_skipped_only_if_its_records_are_shown_to_be_loaded() {
    let logs = Logs::new().await;
    logs.append("events", "h1\nh2\na\nb\n");
    logs.load(".").await;
    fs::remove_file(logs.path("events")).unwrap();
    logs.append("events-20260305", "h1\nh2\nX\n");
    assert!(logs.refusal(".").await.contains("may or may not be loaded"));
    fs::write(logs.path("events-20260305"), "h1\nh2\na\n").unwrap();
    assert_eq!(logs.load(".").await, 0);
}

#[tokio::test]
async fn a_follower_knows_a_copy_that_lacks_the_last_lines_before_a_truncation() {
    let logs = Logs::new().await;
    logs.append("log", "a\nb\nc\nd\ne\nf\n");
    let steps = async {
        logs.expect("a b c d e f").await;
        logs.append("log.1", "a\nb\nc\n");
        fs::write(logs.path("log"), "g\n").unwrap();
        logs.expect("a b c d e f g").await;
    };
    logs.while_following("log", steps).await;
}

#[tokio::test]
async fn a_last_line_of_format_1_in_windows_1252_is_not_loaded_again_when_its_end_arrives() {
    let logs = Logs::new().await;
    fs::write(logs.path("a"), b"caf\xe9\nth\xe9").unwrap();
    logs.append("b", "b\n");
    store_in_format_1(&logs, "a", &[b"caf\xe9", b"th\xe9"]).await;
    let topic = input();
    let files = FileSource::text(logs.path(".")).encoding("windows-1252".parse().unwrap());
    let steps = async {
        logs.expect("b").await;
        logs.append("a", "\nnew\n");
        logs.expect("b new").await;
    };
    tokio::select! {
        ended = logs.app.load(&topic, files.follow()) => panic!("it ended: {ended:?}"),
        () = steps => {}
    }
}

fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|it| format!("{it}\n")).collect()
}

#[tokio::test]
async fn a_follower_refuses_an_edited_copy_that_is_renamed_over_its_file() {
    for edited in [numbered(1..3000), format!("x\n{}", numbered(1..3000)), numbered(2990..3000)] {
        let logs = Logs::new().await;
        logs.append("log", &numbered(0..3000));
        let (topic, file) = (input(), FileSource::text(logs.path("log")).follow());
        let edit = async {
            logs.expect(numbered(0..3000).replace('\n', " ").trim_end()).await;
            logs.append("copy", &edited);
            logs.rename("copy", "log");
        };
        let follow = tokio::time::timeout(Duration::from_secs(30), logs.app.load(&topic, file));
        let (ended, ()) = tokio::join!(follow, edit);
        assert!(ended.unwrap().unwrap_err().to_string().contains("rewritten"));
        assert_eq!(values(logs.app.client(), "in").await.len(), 3000);
    }
}

#[tokio::test]
async fn an_edit_is_refused_beside_a_dated_copy_and_in_a_gzip() {
    for edited in [numbered(0..2) + &numbered(3..40), numbered(0..39) + "x\n", numbered(35..40)] {
        for name in ["a", "."] {
            let logs = Logs::new().await;
            logs.append("a", &numbered(0..40));
            logs.load(name).await;
            fs::write(logs.path("a"), &edited).unwrap();
            if name == "a" {
                logs.append("a.20261231", &numbered(0..40));
            } else {
                logs.gzip("a");
                fs::remove_file(logs.path("a")).unwrap();
            }
            assert!(logs.refusal(name).await.contains("--reload-changed"), "{name} {edited:?}");
        }
    }
}

#[tokio::test]
async fn a_banner_and_repeated_lines_are_no_sign_of_an_edit() {
    let logs = Logs::new().await;
    logs.append("log", "h1\nh2\nh3\nok\nok\na\n");
    logs.load("log").await;
    fs::copy(logs.path("log"), logs.path("log.1")).unwrap();
    fs::write(logs.path("log"), "h1\nh2\nh3\nb\nok\nok\n").unwrap();
    assert_eq!(logs.load("log").await, 6);
}

#[tokio::test]
async fn rotated_files_are_found_with_their_numbers_before_the_extension() {
    for names in [
        ["app-2026-03-01.log", "app-2026-03-02.log", "app-2026-03-03.log"],
        ["app.2026-03-01.9.log", "app.2026-03-01.10.log", "app.2026-03-02.0.log"],
        [
            "app-2026-03-01T10-00-00.000.log",
            "app-2026-03-01T11-00-00.000.log",
            "app-2026-03-02T09-00-00.000.log",
        ],
        ["app.3.log", "app.2.log", "app.1.log"],
    ] {
        let logs = Logs::new().await;
        logs.append("app.log", "a\n");
        logs.load("app.log").await;
        for (name, line) in names.into_iter().zip(["b\n", "c\n", "d\n"]) {
            logs.append("app.log", line);
            logs.rename("app.log", name);
        }
        logs.append("app-2.log", "other\n");
        logs.append("app.log", "e\n");
        assert_eq!([logs.load("app.log").await, logs.load("app.log").await], [4, 0]);
        logs.expect("a b c d e").await;
    }
}

#[tokio::test]
async fn a_rotated_file_that_cannot_be_unpacked_is_named() {
    let logs = Logs::new().await;
    logs.append("log", "a\n");
    logs.load("log").await;
    logs.rename("log", "log.2");
    fs::write(logs.path("log.1.xz"), b"\xfd7zXZ\0").unwrap();
    logs.append("log", "c\n");
    assert!(logs.refusal("log").await.contains("log.1.xz, which came before it"));
    logs.append("log.1", "b\n");
    logs.load("log").await;
    logs.expect("a b c").await;
}

#[tokio::test]
async fn a_copy_is_not_taken_for_the_quiet_log_that_had_its_name() {
    let logs = Logs::new().await;
    logs.append("log", "start\n");
    logs.load(".").await;
    logs.rename("log", "log.1");
    logs.append("log", "start\na\n");
    logs.load(".").await;
    logs.rename("log.1", "log.2");
    logs.append("log.1", "start\na\n");
    fs::write(logs.path("log"), "start\nb\n").unwrap();
    logs.load(".").await;
    logs.expect("start start a start b").await;
}

#[tokio::test]
async fn a_log_that_was_empty_is_caught_up_with() {
    let logs = Logs::new().await;
    logs.append("log.3", "older\n");
    logs.append("log", "");
    assert_eq!(logs.load("log").await, 0);
    logs.append("log", "a\n");
    logs.rename("log", "log.2");
    logs.append("log.1", "b\n");
    logs.append("log", "c\n");
    assert_eq!([logs.load("log").await, logs.load("log").await], [3, 0]);
    logs.expect("a b c").await;
}

#[tokio::test]
async fn lines_that_reach_a_rotated_file_late_are_loaded() {
    let logs = Logs::new().await;
    logs.append("log", "a\n");
    let steps = async {
        logs.expect("a").await;
        logs.rename("log", "log.1");
        logs.append("log", "b\n");
        logs.expect("a b").await;
        logs.append("log.1", "c\n");
        logs.expect("a b c").await;
    };
    logs.while_following("log", steps).await;
    logs.append("log.1", "d\n");
    logs.gzip("log.1");
    fs::remove_file(logs.path("log.1")).unwrap();
    assert_eq!([logs.load("log").await, logs.load("log").await], [1, 0]);
    logs.expect("a b c d").await;
}

#[cfg(unix)]
#[tokio::test]
async fn the_rest_of_a_links_old_target_is_loaded() {
    let logs = Logs::new().await;
    for (target, line, rest) in [("x", "a\n", "b\n"), ("y", "c\n", "")] {
        logs.append(target, line);
        std::os::unix::fs::symlink(target, logs.path("link")).unwrap();
        logs.rename("link", "current");
        logs.load("current").await;
        logs.append(target, rest);
    }
    assert_eq!(logs.load("current").await, 0);
    assert_eq!(records(logs.app.client(), "in").await.len(), 3);
}
