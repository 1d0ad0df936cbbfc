//! A check finds what is damaged, and a salvage drops exactly what it names.

use semel_broker::OpenError;
use semel_broker::api::IsolationLevel::ReadCommitted;
use semel_broker::api::*;
use semel_broker::maintenance::{Finding, Loss};
use semel_storage::disk::{Disk, SimDisk};

use crate::consumer_groups::support::{Consumer, SESSION};
use crate::support::*;

type Files = Vec<(String, Vec<u8>)>;
type Records = [Vec<(i64, String)>; 2];

/// Committed and aborted transactions of one producer, before and after a checkpoint, and an open one.
fn history() -> Rig {
    let mut rig = Rig::with(config().bulk_bytes(250), TopicConfig::default().segment_bytes(1024));
    let mut producer = rig.init(ID);
    for number in 0..6 {
        let (small, bulk) = (format!("{number}"), format!("{number:200}"));
        let request = round(producer, &[(0, &small), (1, &bulk)]);
        let request = TransactRequest { offsets: Some(offsets(number)), ..request };
        producer = rig.call(request).unwrap().producer;
        rig.call(TransactRequest { commit: false, ..round(producer, &[(0, "aborted")]) }).unwrap();
        producer = rig.call(end_and_raise(producer, false)).unwrap();
        if number == 3 {
            rig.restart(Restart::Clean);
        }
    }
    rig.write("other", rig.init("other"), 1, 0, "open");
    rig
}

fn records(rig: &Rig) -> Records {
    [0, 1].map(|number| rig.read(number, ReadCommitted).unwrap())
}

fn without_the_lost(mut all: Records, findings: &[Finding]) -> Records {
    for finding in findings {
        if let Loss::Records { partition, offsets, .. } = &finding.loss
            && *partition.topic == *TOPIC
        {
            all[partition.partition as usize].retain(|(offset, _)| !offsets.contains(offset));
        }
    }
    all
}

/// Checks, salvages, and gives the findings and what is left, which must not rest on any cache.
fn salvaged(disk: &SimDisk) -> (Vec<Finding>, Records, Option<i64>) {
    let before = disk.files();
    let checked = directory(disk.clone()).check().unwrap();
    assert!(disk.files() == before, "a check changes nothing");
    assert_eq!(directory(disk.clone()).salvage().unwrap().0, checked);
    // A power cut may have torn an index, which is judged only now that the directory is sealed.
    let is_torn = |it: &Finding| it.loss == Loss::Cache && !checked.findings.contains(it);
    assert!(directory(disk.clone()).check().unwrap().findings.iter().all(is_torn));

    let mut rig = open(&disk.reboot(), &config()).unwrap();
    let left = (records(&rig), rig.group_offset(true).unwrap());
    rig.restart(Restart::WithoutCaches);
    assert_eq!((records(&rig), rig.group_offset(true).unwrap()), left);
    rig.call(round(rig.init(ID), &[(0, "new")])).unwrap();
    assert_eq!(rig.committed(0).pop().unwrap(), "new");
    (checked.findings, left.0, left.1)
}

fn flipped(files: &Files, path: &str, at: usize) -> SimDisk {
    let disk = disk_with(files);
    let mut bytes = files.iter().find(|it| it.0 == path).unwrap().1.clone();
    bytes[at] ^= 1 << (at % 8);
    disk.put(path, &bytes);
    disk
}

fn segment(files: &Files, of: &str) -> String {
    files.iter().find(|it| it.0.contains(of) && it.0.ends_with(".log")).unwrap().0.clone()
}

#[test]
fn every_flipped_byte_of_a_stopped_broker_is_found_and_costs_one_batch_at_most() {
    let rig = history();
    let all = records(&rig);
    rig.broker.close().unwrap();
    let files = rig.disk.files();
    for (path, bytes) in files.iter().filter(|it| it.0 != "semel.journal") {
        let stride = if path.contains(".t-0.") && !is_cache(path) { 13 } else { 197 };
        for at in (0..bytes.len()).step_by(stride) {
            let (findings, left, offset) = salvaged(&flipped(&files, path, at));
            let [Finding { damage, loss, .. }] = &findings[..] else {
                panic!("{path} {at}: {findings:?}")
            };
            assert!(damage.path.ends_with(path) && damage.position <= at as u64, "{damage}");
            match loss {
                Loss::Records { offsets, .. } => assert_eq!(offsets.end - offsets.start, 1),
                loss => assert_eq!(*loss, if is_cache(path) { Loss::Cache } else { Loss::Spared }),
            }
            let expected = without_the_lost(all.clone(), &findings);
            assert_eq!((left, offset), (expected, Some(5)), "{path}, byte {at}");
        }
    }
}

#[test]
fn damage_to_the_journal_takes_every_topic_back_to_one_instant() {
    let rig = history();
    let (all, files) = (records(&rig), rig.disk.files());
    let journal = &files.iter().find(|it| it.0 == "semel.journal").unwrap().1;
    let mut instants = std::collections::BTreeSet::new();
    for at in (0..journal.iter().rposition(|byte| *byte != 0).unwrap()).step_by(67) {
        let disk = flipped(&files, "semel.journal", at);
        let is_refused = open(&disk_with(&disk.files()), &config()).is_err();
        let (findings, left, offset) = salvaged(&disk);
        assert_eq!(
            matches!(findings[..], [Finding { loss: Loss::Commits { .. }, .. }]),
            is_refused
        );
        let rounds = offset.unwrap() as usize + 1;
        assert_eq!(left, all.clone().map(|records| records[..rounds].to_vec()));
        instants.insert(rounds);
    }
    assert_eq!(Vec::from_iter(instants), [4, 5, 6]);
}

#[test]
fn files_that_are_missing_or_short_are_named_and_kept() {
    let rig = history();
    let (all, files) = (records(&rig), rig.disk.files());
    for path in [segment(&files, ".t-0."), segment(&files, ".t-1."), "semel.manifest".into()] {
        for is_missing in [true, false] {
            let disk = disk_with(&files);
            match is_missing {
                true => disk.remove(&path).unwrap(),
                false => disk.open_writable(&path).unwrap().set_size(100).unwrap(),
            }
            let (findings, left, _) = salvaged(&disk);
            assert!(
                findings.len() == 1 && findings[0].damage.path.ends_with(&path),
                "{findings:?}"
            );
            assert_eq!(left, without_the_lost(all.clone(), &findings));
            let name = path.trim_start_matches("segments/");
            let is_kept = |it: &(String, _)| it.0.starts_with("damaged-") && it.0.ends_with(name);
            assert!(is_missing || disk.files().iter().any(is_kept));
        }
    }
}

#[test]
fn without_the_snapshot_a_lost_marker_never_lets_an_aborted_record_through() {
    let rig = history();
    rig.broker.close().unwrap();
    let files = rig.disk.files();
    for path in [".t-0.", "__transaction_state", "__consumer_offsets"].map(|it| segment(&files, it))
    {
        for at in (0..900).step_by(50) {
            let disk = flipped(&files, &path, at);
            spoil_caches(&disk);
            let (findings, [left, _], _) = salvaged(&disk);
            let last = &findings.last().unwrap().loss;
            assert!(matches!(last, Loss::Records { and_open_transactions: true, .. }));
            assert!(left.len() >= 5 && left.iter().all(|it| it.1 != "aborted"), "{left:?}");
        }
    }
}

#[test]
fn a_salvage_that_is_cut_short_can_be_run_again() {
    let rig = history();
    let files = rig.disk.files();
    let damaged = flipped(&files, &segment(&files, ".t-0."), 250).files();
    let (_, expected, _) = salvaged(&disk_with(&damaged));
    for operations in 0.. {
        let disk = SimDisk::new(operations);
        damaged.iter().for_each(|(path, bytes)| disk.put(path, bytes));
        disk.cut_power_after(operations);
        let is_done = directory(disk.clone()).salvage().is_ok();
        assert_eq!(salvaged(&disk.reboot()).1, expected, "after {operations} operations");
        if is_done {
            return assert!(operations > 20);
        }
    }
}

#[test]
fn a_directory_that_is_in_use_or_empty_is_not_salvaged() {
    let rig = Rig::new();
    assert!(matches!(directory(rig.disk.clone()).salvage(), Err(OpenError::Locked { .. })));
    let empty = SimDisk::new(1);
    assert!(matches!(directory(empty.clone()).salvage(), Err(OpenError::Empty { .. })));
    assert!(matches!(directory(empty.clone()).check(), Err(OpenError::Empty { .. })));
    assert_eq!(empty.files(), []);
}

#[test]
fn a_lost_record_of_a_group_leaves_no_partition_with_two_owners_or_none() {
    let rig = Rig::new();
    let (mut a, mut b) = (Consumer::new("a"), Consumer::new("b"));
    assert_eq!((a.beat(&rig), a.leave(&rig, -1), b.beat(&rig)), (vec![0, 1], 0, vec![0, 1]));
    rig.broker.close().unwrap();
    let files = rig.disk.files();
    let path = segment(&files, "__consumer_offsets");
    let size = files.iter().find(|it| it.0 == path).unwrap().1.len();
    for at in (0..size).step_by(40) {
        let disk = flipped(&files, &path, at);
        spoil_caches(&disk);
        directory(disk.clone()).salvage().unwrap();
        let rig = open(&disk.reboot(), &config()).unwrap();
        let members = rig.consumers().unwrap().members;
        assert!(members.iter().filter(|it| !it.assignment.is_empty()).count() <= 1, "byte {at}");
        rig.pass(SESSION);
        assert_eq!(Consumer::new("c").beat(&rig), [0, 1], "byte {at}");
    }
}
