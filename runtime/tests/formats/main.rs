//! What a release has stored opens in every later one.
//!
//! `v1.tar.gz` holds a data directory, an export and a sink's files as format 1 wrote them. Never change
//! it, nor what `check` expects of it. A new format gets an archive of its own: `SEMEL_KEEP=DIR` makes
//! `what_this_release_writes_is_read_back` leave the files for one there.

mod check;
mod job;
mod write;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use semel::client::{Client, ProducerConfig, ProducerRecord};
use semel::{ErrorKind, Import, Runtime, StoredJob};
use tempfile::TempDir;

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found
                .extend(files(&entry.path()).into_iter().map(|(it, bytes)| (name.join(it), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

/// It leaves out what holds no data.
fn copy(from: &Path, to: &Path) {
    for (name, bytes) in files(from) {
        if !name.extension().is_some_and(|it| it == "reserve" || it == "lock") {
            fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
            fs::write(to.join(name), bytes).unwrap();
        }
    }
}

fn pinned() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let archive = GzDecoder::new(&include_bytes!("v1.tar.gz")[..]);
    tar::Archive::new(archive).unpack(dir.path()).unwrap();
    dir
}

#[tokio::test]
async fn format_1_opens_whole() {
    let dir = pinned();
    let client = Client::open(dir.path().join("data")).await.unwrap();
    let storage = client.admin().describe_storage().await.unwrap();
    let latest = storage.iter().find(|it| it.partition.topic() == "latest").unwrap();
    assert!(latest.compacted_before > 0);
    check::all(&client, dir.path()).await;
}

#[tokio::test]
async fn format_1_is_read_from_the_logs_alone() {
    let dir = pinned();
    for name in files(dir.path()).into_keys() {
        if name.to_string_lossy().contains("semel.snapshot")
            || name.extension() == Some("index".as_ref())
        {
            fs::remove_file(dir.path().join(name)).unwrap();
        }
    }
    check::all(&Client::open(dir.path().join("data")).await.unwrap(), dir.path()).await;
}

#[tokio::test]
async fn the_first_start_takes_the_positions_of_format_1_out_of_the_groups() {
    let dir = pinned();
    let client = Client::open(dir.path().join("data")).await.unwrap();
    let reset = StoredJob::reset(&client, "one", semel::StartFrom::Latest).await;
    assert!(reset.unwrap_err().to_string().contains("is a table"));
    for name in write::JOBS {
        write::start(&client, dir.path(), name, false).await.0.shutdown().await.unwrap();
    }
    client.admin().delete_group("one").await.unwrap();
    check::all(&client, dir.path()).await;
}

#[tokio::test]
async fn what_this_release_writes_is_read_back() {
    let (dir, keep) = (tempfile::tempdir().unwrap(), std::env::var_os("SEMEL_KEEP"));
    write::all(dir.path(), keep.is_some()).await;
    keep.inspect(|keep| copy(dir.path(), keep.as_ref()));
    check::all(&Client::open(dir.path().join("data")).await.unwrap(), dir.path()).await;
}

#[tokio::test]
async fn a_newer_directory_is_refused_by_name_and_left_untouched() {
    let dir = pinned();
    let path = dir.path().join("data/semel.manifest");
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 3;
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32c::crc32c(body).to_le_bytes();
    fs::write(&path, bytes).unwrap();

    let before = files(dir.path());
    let error = Runtime::embedded(dir.path().join("data")).start(&job::of("one", true).0).await;
    let error = error.unwrap_err().to_string();
    assert!(error.contains("semel.manifest has format version 3"), "{error}");
    let mut after = files(dir.path());
    after.retain(|name, bytes| !(name.ends_with("semel.lock") && bytes.is_empty()));
    assert!(after == before);
}

#[tokio::test]
async fn a_newer_job_is_refused_by_name_and_left_untouched() {
    let dir = pinned();
    let client = Client::open(dir.path().join("data")).await.unwrap();
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    let newer = ProducerRecord::new("one-manifest").key("manifest").value(&[2, 0, 0]);
    producer.send(newer).await.unwrap().await.unwrap();

    let ends = async || {
        let storage = client.admin().describe_storage().await.unwrap().into_iter();
        let own = storage.filter(|it| it.partition.topic().starts_with("one-"));
        Vec::from_iter(own.map(|it| (it.partition, it.end_offset)))
    };
    let before = ends().await;
    let started = Runtime::on(&client).start(&job::of("one", true).0).await.map(drop);
    let reset = StoredJob::reset(&client, "one", semel::StartFrom::Earliest).await;
    for error in [started, reset].map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Incompatible);
        let error = error.to_string();
        assert!(error.contains("one-manifest") && error.contains("format 2"), "{error}");
    }
    assert_eq!(ends().await, before);
}

#[tokio::test]
async fn a_newer_export_is_refused_by_name() {
    let (dir, client) = (pinned(), Client::in_memory());
    let path = dir.path().join("export");
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 2;
    fs::write(&path, bytes).unwrap();
    let error = Import::new(&path).run(&client).await.unwrap_err().to_string();
    assert!(error.contains("export") && error.contains("format 2"), "{error}");
    assert!(client.admin().list_topics().await.unwrap().iter().all(|it| it.name.starts_with("__")));
}
