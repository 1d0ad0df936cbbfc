//! Recovery, case by case: the table in `docs/storage.md`.

use semel_broker::OpenError;
use semel_broker::api::*;
use semel_broker::maintenance::Damage;
use semel_storage::disk::{Disk, SimDisk};

use crate::support::*;

const JOURNAL: &str = "semel.journal";
const MANIFEST: &str = "semel.manifest";
const SEGMENT: &str = "segments/000002.t-0.00000000000000000000.log";

/// A killed broker's disk. Partition 0 holds one record from before the last checkpoint, one of
/// bulk data after it, and two that are only in the journal.
fn crashed() -> (SimDisk, Vec<String>) {
    let values =
        ["checkpointed".into(), "bulk".repeat(20_000), "journalled".into(), "newest".into()];
    let mut rig = Rig::new();
    for (number, value) in values.iter().enumerate() {
        rig.call(round(rig.init(ID), &[(0, String::as_str(value))])).unwrap();
        if number == 0 {
            rig.restart(Restart::Clean);
        }
    }
    (rig.disk.kill_process(), values.into())
}

fn contents(disk: &SimDisk, path: &str) -> Vec<u8> {
    disk.files().into_iter().find(|file| file.0 == path).unwrap().1
}

fn edit(disk: &SimDisk, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = contents(disk, path);
    change(&mut bytes);
    disk.put(path, &bytes);
}

fn find(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

fn flip(disk: &SimDisk, path: &str, text: &str) {
    edit(disk, path, |bytes| {
        let at = find(bytes, text);
        bytes[at] ^= 1;
    });
}

enum Outcome {
    /// This many records are there, and writing goes on after them.
    Keeps(usize),
    /// The broker does not start, and names this file.
    Refuses(&'static str),
    /// The broker starts, and a read names this file.
    FailsToRead(&'static str),
}

type Case = (&'static str, fn(&SimDisk), Outcome);

const CASES: &[Case] = &[
    ("nothing is wrong", |_| {}, Outcome::Keeps(4)),
    (
        "the last group is torn",
        |disk| {
            edit(disk, JOURNAL, |bytes| {
                let at = find(bytes, "newest");
                bytes[at..].fill(0);
            })
        },
        Outcome::Keeps(3),
    ),
    (
        "the journal ends inside the last group",
        |disk| edit(disk, JOURNAL, |bytes| bytes.truncate(find(bytes, "newest"))),
        Outcome::Keeps(3),
    ),
    ("the last group is damaged", |disk| flip(disk, JOURNAL, "newest"), Outcome::Refuses(JOURNAL)),
    (
        "an earlier group is damaged",
        |disk| flip(disk, JOURNAL, "journalled"),
        Outcome::Refuses(JOURNAL),
    ),
    (
        "the first group is zeroed",
        |disk| edit(disk, JOURNAL, |bytes| bytes[..100].fill(0)),
        Outcome::Refuses(JOURNAL),
    ),
    ("the journal is missing", |disk| disk.remove(JOURNAL).unwrap(), Outcome::Refuses(JOURNAL)),
    ("the journal is emptied", |disk| disk.put(JOURNAL, b""), Outcome::Refuses(JOURNAL)),
    ("the journal is one line end", |disk| disk.put(JOURNAL, b"\n"), Outcome::Refuses(JOURNAL)),
    (
        "the journal is zeroed",
        |disk| edit(disk, JOURNAL, |bytes| bytes.fill(0)),
        Outcome::Refuses(JOURNAL),
    ),
    (
        "a segment has a tail that nothing vouches for",
        |disk| edit(disk, SEGMENT, |bytes| bytes.extend([7; 5_000])),
        Outcome::Keeps(4),
    ),
    (
        "there is a segment that nothing vouches for",
        |disk| disk.put("segments/000003.t-1.00000000000000000000.log", &[7; 5_000]),
        Outcome::Keeps(4),
    ),
    (
        "a segment is short",
        |disk| edit(disk, SEGMENT, |bytes| bytes.truncate(50_000)),
        Outcome::Refuses(SEGMENT),
    ),
    (
        "a segment has lost data from before the checkpoint",
        |disk| edit(disk, SEGMENT, |bytes| bytes.truncate(10)),
        Outcome::Refuses(SEGMENT),
    ),
    ("a segment is missing", |disk| disk.remove(SEGMENT).unwrap(), Outcome::Refuses(SEGMENT)),
    ("bulk data is damaged", |disk| flip(disk, SEGMENT, "bulk"), Outcome::FailsToRead(SEGMENT)),
    (
        "old data is damaged",
        |disk| flip(disk, SEGMENT, "checkpointed"),
        Outcome::FailsToRead(SEGMENT),
    ),
    ("the caches are damaged", spoil_caches, Outcome::Keeps(4)),
    (
        "the caches are missing",
        |disk| {
            disk.files()
                .iter()
                .filter(|it| is_cache(&it.0))
                .for_each(|it| disk.remove(&it.0).unwrap())
        },
        Outcome::Keeps(4),
    ),
    (
        "a checkpoint was cut short",
        |disk| disk.put("semel.manifest.next", b"half"),
        Outcome::Keeps(4),
    ),
    ("the manifest is damaged", |disk| flip(disk, MANIFEST, "t-0"), Outcome::Refuses(MANIFEST)),
    ("the manifest is missing", |disk| disk.remove(MANIFEST).unwrap(), Outcome::Refuses(MANIFEST)),
    (
        "the manifest is older than the journal",
        |disk| disk.put(MANIFEST, &contents(&Rig::new().disk, MANIFEST)),
        Outcome::Refuses(JOURNAL),
    ),
];

#[test]
fn each_case_ends_as_the_table_says_and_the_same_way_a_second_time() {
    for (case, harm, outcome) in CASES {
        let (mut disk, mut values) = crashed();
        harm(&disk);
        ["", "segments"].iter().for_each(|dir| disk.sync_dir(dir).unwrap());
        if let Outcome::Keeps(count) = outcome {
            values.truncate(*count);
        }
        for _ in 0..2 {
            match (open(&disk, &config()), outcome) {
                (Ok(rig), Outcome::Keeps(_)) => {
                    assert!(rig.committed(0) == values, "{case}");
                    assert_eq!(rig.watermarks(1), (0, 0), "{case}");
                    rig.call(round(rig.init(ID), &[(0, "more")])).unwrap();
                    values.push("more".into());
                }
                (Ok(rig), Outcome::FailsToRead(file)) => {
                    let error = rig.read(0, IsolationLevel::ReadCommitted).unwrap_err().message;
                    assert!(error.contains(file) && error.contains("at offset"), "{case}: {error}");
                }
                (Err(OpenError::Damaged(Damage { path, .. })), Outcome::Refuses(file)) => {
                    assert!(path.ends_with(file), "{case}: {path:?}");
                }
                (opened, _) => panic!("{case}: {:?}", opened.map(|rig| rig.broker)),
            }
            disk = disk.reboot();
        }
    }
}

#[test]
fn what_nothing_vouches_for_is_removed() {
    let (disk, _) = crashed();
    let size = contents(&disk, SEGMENT).len();
    edit(&disk, SEGMENT, |bytes| bytes.extend([7; 5_000]));
    disk.put("segments/000009.gone-0.00000000000000000000.log", b"left over");
    let _rig = open(&disk, &config()).unwrap();
    assert!(contents(&disk, SEGMENT).len() < size + 1_000);
    assert!(disk.files().iter().all(|(path, _)| !path.contains("gone")));
}

#[test]
fn after_a_clean_stop_the_journal_is_not_needed() {
    let (disk, values) = crashed();
    drop(open(&disk, &config()).unwrap());
    let disk = disk.reboot();
    disk.remove(JOURNAL).unwrap();
    let idle = open(&disk, &config()).unwrap();
    assert!(open(&idle.disk.reboot(), &config()).unwrap().committed(0) == values);
}

#[test]
fn an_emptied_journal_stays_damage_until_a_salvage_has_dropped_what_it_held() {
    for operations in 0.. {
        let (disk, values) = crashed();
        disk.put(JOURNAL, b"");
        let findings = directory(disk.clone()).check().unwrap().findings;
        assert!(findings.len() == 1 && findings[0].damage.path.ends_with(JOURNAL));

        disk.cut_power_after(operations);
        let is_salvaged = directory(disk.clone()).salvage().is_ok();
        match open(&disk.reboot(), &config()) {
            Ok(rig) => {
                assert!(rig.committed(0) == values[..1]);
                let topics = rig.call(MetadataRequest::default()).unwrap().topics;
                assert!(topics.into_iter().all(|it| it.unwrap().history.branch() != 0));
            }
            Err(error) => assert!(!is_salvaged && error.to_string().contains(JOURNAL), "{error}"),
        }
        if is_salvaged {
            break;
        }
    }
}

#[test]
fn a_directory_in_a_newer_format_is_refused_untouched() {
    let (disk, _) = crashed();
    edit(&disk, MANIFEST, |bytes| {
        bytes[8] = 3;
        let (checked, checksum) = bytes.split_last_chunk_mut().unwrap();
        *checksum = crc32c::crc32c(checked).to_le_bytes();
    });
    let operations = disk.operations();
    let error = open(&disk, &config()).err().unwrap();
    assert!(matches!(error, OpenError::NewerFormat { version: 3, .. }), "{error}");
    assert_eq!(disk.operations(), operations);
}
