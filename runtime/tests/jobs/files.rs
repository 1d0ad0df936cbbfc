//! Loading files.

use std::fs;
use std::path::PathBuf;

use semel::client::testing::{self, Fault, Faults, Target};
use semel::client::{self, Client};
use semel::{App, Error, ErrorKind, FileFormat, FileSource};

use crate::support::*;

struct Fixture {
    app: App,
    path: PathBuf,
    _dir: tempfile::TempDir,
}

impl Fixture {
    async fn on(client: &Client) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let app = inline(client).start(&counter().0).await.unwrap();
        Self { app, path: dir.path().join("input.txt"), _dir: dir }
    }

    async fn new() -> Self {
        Self::on(&Client::in_memory()).await
    }

    /// Gives the file this content, loads it, and returns how many records that added.
    async fn load(&self, content: impl AsRef<[u8]>) -> Result<u64, Error> {
        fs::write(&self.path, content).unwrap();
        Ok(self.app.load(&input(), FileSource::text(&self.path)).await?.records)
    }

    async fn assert_refused(&self, content: impl AsRef<[u8]>, expected: &str) {
        let error = self.load(content).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::File);
        assert!(
            error.to_string().contains("input.txt") && error.to_string().contains(expected),
            "{error}"
        );
    }

    async fn lines(&self) -> Vec<String> {
        values(self.app.client(), "in").await
    }
}

#[tokio::test]
async fn line_ends_and_a_byte_order_mark_are_not_part_of_the_records() {
    let fixture = Fixture::new().await;
    assert_eq!(fixture.load("").await.unwrap(), 0);
    assert_eq!(fixture.load("\u{feff}a\r\n\r\n \nb").await.unwrap(), 4);
    assert_eq!(fixture.lines().await, ["a", "", " ", "b"]);
}

#[tokio::test]
async fn json_lines_may_have_blank_lines() {
    let fixture = Fixture::new().await;
    fs::write(&fixture.path, "{}\n\n \t\r\n[]\n").unwrap();
    fixture
        .app
        .load(&input(), FileSource::text(&fixture.path).format(FileFormat::JsonLines))
        .await
        .unwrap();
    assert_eq!(fixture.lines().await, ["{}", "[]"]);
}

#[tokio::test]
async fn loading_again_adds_only_what_is_new() {
    let fixture = Fixture::new().await;
    for (content, added) in [("a\n", 1), ("a\n", 0), ("a\nb", 1), ("a\nb", 0), ("a\nb\r\nc\n", 1)] {
        assert_eq!(fixture.load(content).await.unwrap(), added, "{content:?}");
    }
    let roundabout = fixture.path.parent().unwrap().join("./input.txt");
    let loaded = fixture.app.load(&input(), FileSource::text(roundabout)).await.unwrap();
    assert_eq!((loaded.records, loaded.earlier_records), (0, 3));
    assert_eq!(fixture.lines().await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_rewritten_file_is_refused_and_nothing_is_lost() {
    let fixture = Fixture::new().await;
    let padding = "padding\n".repeat(2000);
    let original = format!("{padding}a\n{padding}b");
    fixture.load(&original).await.unwrap();
    fixture.assert_refused(format!("{padding}x\n{padding}b\nmore\n"), "rewritten").await;
    fixture.assert_refused(&padding, "rewritten").await;
    fixture.assert_refused(format!("{original}c\n"), "line 4002 has grown").await;
    assert_eq!(fixture.load(format!("{original}\nc\n")).await.unwrap(), 1);
    assert_eq!(fixture.lines().await.len(), 4003);
}

#[tokio::test]
async fn an_oversized_line_is_named_and_loading_goes_on_once_it_is_split() {
    for length in [1 << 20, 5 << 20] {
        let fixture = Fixture::new().await;
        fixture
            .assert_refused(format!("a\nb\n{}\nc\n", "x".repeat(length)), "line 3 does not fit")
            .await;
        assert_eq!(fixture.load("a\nb\nx\nx\nc\n").await.unwrap(), 3);
        assert_eq!(fixture.lines().await, ["a", "b", "x", "x", "c"]);
    }
}

#[tokio::test]
async fn what_cannot_be_loaded_is_named() {
    let fixture = Fixture::new().await;
    for (path, expected) in
        [(&*fixture.path, "no such file"), (fixture.path.parent().unwrap(), "directory")]
    {
        let error = fixture.app.load(&input(), FileSource::text(path)).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    fixture.assert_refused(b"PK\x03\x04", "save it as CSV").await;
    assert_eq!(fixture.lines().await, [""; 0]);
    fixture.assert_refused(b"a\r\nb\r\n\xe9\r\n", "line 3 is not valid UTF-8").await;
    assert_eq!(fixture.lines().await, ["a", "b"]);
}

#[tokio::test]
async fn a_load_that_fails_part_way_resumes_after_a_power_cut() {
    let (client, faults) = (Client::in_memory(), Faults::new());
    let mut fixture = Fixture::on(&faults.wrap(&client).unwrap()).await;
    let lines: Vec<_> = (0..50).map(|n| format!("{n:02}").repeat(25_000)).collect();
    // Loaded into a topic that the job does not read, so that every commit is the load's.
    let topic = semel::Topic::<(), String>::text("elsewhere");
    fs::write(&fixture.path, lines.join("\n")).unwrap();
    faults.inject(Target::Commit, Fault::None);
    for _ in 0..4 {
        faults.inject(Target::Commit, Fault::Refuse(client::ErrorKind::Aborted));
    }
    fixture.app.load(&topic, FileSource::text(&fixture.path)).await.unwrap_err();

    let client = testing::power_cut(&client).unwrap();
    fixture.app = inline(&client).start(&counter().0).await.unwrap();
    let loaded = fixture.app.load(&topic, FileSource::text(&fixture.path)).await.unwrap();
    assert!(loaded.earlier_records > 0 && loaded.records > 0);
    assert!(values(&client, "elsewhere").await == lines);
}
