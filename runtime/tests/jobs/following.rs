//! Following a file as it grows and is rotated.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use semel::client::Client;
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
