//! A full disk and a capped directory refuse clearly, lose nothing, and leave a way out.

use std::io;

use semel_broker::api::*;
use semel_storage::disk::{Disk, SimDisk};

use crate::meddled::Meddled;
use crate::support::*;

const CAPACITY: u64 = 2 << 20;

fn value(number: usize) -> String {
    format!("{number:05}").repeat(if number.is_multiple_of(3) { 4_000 } else { 200 })
}

/// Writes until a refusal, and gives that with what was acknowledged.
fn fill(rig: &Rig) -> (BrokerError, Vec<String>) {
    let mut written = Vec::new();
    loop {
        let next = value(written.len());
        match rig.produce(0, plain(&[&next])) {
            Ok(_) => written.push(next),
            Err(refusal) => return (refusal, written),
        }
        assert!(written.len() < 1_000, "nothing is ever refused");
    }
}

fn with_topic(disk: &Meddled, config: semel_broker::BrokerConfig) -> Rig {
    let rig = disk.start(&config.bulk_bytes(8 << 10)).unwrap();
    rig.create(TOPIC, 2, TopicConfig::default().segment_bytes(64 << 10)).unwrap();
    rig
}

#[test]
fn records_are_refused_short_of_the_limit_and_deleting_makes_room() {
    for is_cap in [true, false] {
        let mut disk = Meddled::new(SimDisk::new(1));
        disk.tells_space = !is_cap;
        disk.set_capacity(CAPACITY);
        let rig =
            with_topic(&disk, if is_cap { config().max_disk_bytes(CAPACITY) } else { config() });
        let (refusal, written) = fill(&rig);
        let words = if is_cap { "raise --max-disk" } else { "free some space" };
        assert!(
            refusal.code == ErrorCode::DiskFull && refusal.message.contains(words),
            "{refusal}"
        );
        assert!((CAPACITY / 2..CAPACITY).contains(&disk.used()), "{} bytes", disk.used());
        assert_eq!(rig.committed(0), written);

        // A job's round still fits, since that is what lets retention free its input.
        let request = round(rig.init(ID), &[(1, &value(0))]);
        assert_eq!(code(rig.call(request.clone())), 56);
        rig.call(TransactRequest { offsets: Some(offsets(1)), ..request }).unwrap();

        rig.call(DeleteRecordsRequest { partition: partition(0), before: None }).unwrap();
        assert!(fill(&rig).1.len() > written.len() / 2);
    }
}

#[test]
fn the_readings_tell_of_a_full_directory_until_the_refused_write_would_fit() {
    let rig = with_topic(&Meddled::new(SimDisk::new(1)), config().max_disk_bytes(CAPACITY));
    let is_full_later = || {
        rig.clock.advance(std::time::Duration::from_secs(11));
        rig.broker.disk_readings();
        rig.broker.readings().no_room.is_some()
    };
    assert!(!is_full_later());
    fill(&rig);
    assert!(is_full_later() && is_full_later());
    rig.call(DeleteRecordsRequest { partition: partition(0), before: None }).unwrap();
    assert!(!is_full_later());
}

#[test]
fn a_batch_that_was_refused_is_not_overtaken_by_the_next() {
    let rig = with_topic(&Meddled::new(SimDisk::new(1)), config().max_disk_bytes(CAPACITY));
    let producer = rig.idempotent_producer();
    fill(&rig);
    assert_eq!(code(rig.produce(1, idempotent(producer, 0, &[&value(0)]))), 56);
    rig.call(DeleteRecordsRequest { partition: partition(0), before: None }).unwrap();
    assert_eq!(code(rig.produce(1, idempotent(producer, 1, &["second"]))), 45);
}

#[test]
fn a_write_that_finds_no_room_is_made_when_there_is_some() {
    let (mut rng, mut in_doubt) = (fastrand::Rng::with_seed(1), 0);
    for seed in 0..40 {
        let disk = Meddled::new(SimDisk::new(seed));
        let mut rig = with_topic(&disk, config().journal_bytes(16 << 10));
        disk.set_capacity(disk.used() + rng.u64(..300_000));
        let (refusal, mut written) = fill(&rig);
        assert!(refusal.message.contains("the disk is full"), "{refusal}");
        assert_eq!(rig.committed(0), written);
        assert_eq!(rig.produce(0, plain(&["refused"])).unwrap_err().code, ErrorCode::DiskFull);

        disk.set_capacity(u64::MAX);
        let crashes = rng.bool();
        if crashes {
            rig.restart(Restart::PowerCut);
        }
        rig.produce(0, plain(&["last"])).unwrap();
        let has_taken_effect = rig.committed(0).len() > written.len() + 1;
        assert!(crashes || has_taken_effect == (refusal.code == ErrorCode::DiskFilled));
        in_doubt += usize::from(has_taken_effect);
        written.extend(has_taken_effect.then(|| value(written.len())));
        written.push("last".into());
        rig.restart(Restart::PowerCut);
        assert_eq!(rig.committed(0), written);
    }
    assert!(in_doubt > 5);
}

#[test]
fn the_reserve_leads_out_of_a_disk_that_someone_else_has_filled() {
    let mut disk = Meddled::new(SimDisk::new(1));
    disk.tells_space = true;
    let rig = with_topic(&disk, config());
    (0..60)
        .for_each(|number| _ = rig.produce(number as i32 % 2, plain(&[&value(number)])).unwrap());
    let kept = rig.committed(1);
    disk.set_capacity(disk.used());

    disk.disk = rig.disk.kill_process();
    let rig = disk.start(&rig.config).unwrap();
    assert_eq!(rig.committed(1), kept);
    let before = disk.used();
    rig.call(DeleteRecordsRequest { partition: partition(0), before: None }).unwrap();
    assert!(disk.disk.list("segments").unwrap().iter().all(|(name, _)| !name.contains(".t-0.")));
    assert!(disk.used() < before);
}

#[test]
fn a_broker_starts_on_a_full_disk_and_serves_reads() {
    let rig = Rig::new();
    rig.produce(0, plain(&["safe"])).unwrap();
    let disk = Meddled::new(rig.disk.reboot());
    disk.set_capacity(0);
    let mut rig = disk.start(&config()).unwrap();
    assert_eq!(rig.committed(0), ["safe"]);
    assert_eq!(rig.produce(0, plain(&["refused"])).unwrap_err().code, ErrorCode::DiskFull);
    disk.set_capacity(u64::MAX);
    rig.produce(0, plain(&["next"])).unwrap();
    rig.restart(Restart::PowerCut);
    assert_eq!(rig.committed(0), ["safe", "next"]);
}

#[test]
fn a_write_that_fails_for_another_reason_is_not_made_again() {
    let mut disk = Meddled::new(SimDisk::new(1));
    disk.refusal = io::ErrorKind::Other;
    let rig = with_topic(&disk, config());
    disk.set_capacity(disk.used() + 50_000);
    let (refusal, written) = fill(&rig);
    assert_eq!(refusal.code, ErrorCode::StorageError);
    disk.set_capacity(u64::MAX);
    let operations = rig.disk.operations();
    assert_eq!(rig.produce(0, plain(&["refused"])).unwrap_err().code, ErrorCode::StorageError);
    assert_eq!((rig.committed(0), rig.disk.operations()), (written, operations));
}
