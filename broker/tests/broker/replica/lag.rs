//! A broker that answers before its replica has the write.

use std::pin::pin;

use semel_broker::api::*;
use semel_storage::disk::SimDisk;

use super::support::*;

fn lagging() -> Site {
    Site::with(1, |replica| replica.lag(5 * SECOND))
}

#[test]
fn writes_are_answered_until_the_replica_is_too_far_behind_and_no_more_than_that_is_lost() {
    let site = lagging();
    let rig = site.begin();
    site.count(&rig, 0..3);
    site.bucket.block(Some("create"));
    site.count(&rig, 3..8);
    site.clock.advance(SECOND);
    let mut reply = send(&rig, "too far ahead");
    assert!(answer(&mut reply).is_none());
    assert_eq!(rig.committed(0), numbers(8));
    assert_eq!(rig.broker.readings().replica.unwrap().lag, 5 * SECOND);
    assert_eq!(site.restore(None).unwrap().committed(0), numbers(3));

    site.bucket.block(None);
    (0..2).for_each(|_| rig.broker.flush());
    assert!(answer(&mut reply).unwrap().is_ok());
    assert_eq!(site.restore(None).unwrap().committed(0), rig.committed(0));
}

#[test]
fn a_crash_that_spares_the_disk_loses_nothing_and_begins_no_branch() {
    let mut site = lagging();
    site.broker = site.broker.bulk_bytes(100);
    let rig = site.begin();
    site.count(&rig, 0..2);
    site.bucket.block(Some("create"));
    site.count(&rig, 2..4);
    rig.produce(1, plain(&[&"bulk".repeat(100)])).unwrap();
    site.bucket.block(None);

    let rig = site.start_on(&rig.disk.reboot()).unwrap();
    assert_eq!((rig.committed(0), branch(&rig)), (numbers(4), 0));
    let restored = site.restore(None).unwrap();
    assert_eq!((restored.committed(0), restored.committed(1)), (numbers(4), rig.committed(1)));
}

#[test]
fn no_checkpoint_takes_from_the_journal_what_the_replica_lacks() {
    let mut site = lagging();
    site.broker = site.broker.journal_bytes(1024);
    let rig = site.begin();
    site.bucket.block(Some("create"));
    let acknowledged =
        (0..50).take_while(|it| answer(&mut send(&rig, &it.to_string())).is_some()).count();
    assert!((2..50).contains(&acknowledged));
    site.bucket.block(None);
    site.start_on(&rig.disk.reboot()).unwrap();
    assert_eq!(site.restore(None).unwrap().committed(0), numbers(acknowledged));
}

#[test]
fn a_successor_begins_a_branch_unless_the_owner_stopped_cleanly() {
    let site = lagging();
    let first = site.begin();
    site.count(&first, 0..2);
    first.broker.close().unwrap();
    let second = site.start();
    assert_eq!((second.committed(0), branch(&second)), (numbers(2), 0));

    // It has sent no commit of its own, and the chain must still show that it lags.
    site.bucket.block(Some("create"));
    site.count(&second, 2..4);
    site.bucket.block(None);
    let third = site.start();
    assert_eq!(third.committed(0), numbers(2));
    assert_ne!(branch(&third), 0);
}

#[test]
fn a_directory_whose_commits_a_successor_has_missed_is_refused_and_keeps_them() {
    let site = lagging();
    let old = site.begin();
    site.bucket.block(Some("create"));
    site.count(&old, 0..2);
    site.bucket.block(None);
    let (disk, new) = (old.disk.reboot(), site.start());
    new.produce(0, plain(&["other"])).unwrap();
    assert!(refusal(site.start_on(&disk)).contains("taken over without its last commits"));
    assert_eq!(open(&disk, &config().dry_run()).unwrap().committed(0), numbers(2));
    new.produce(0, plain(&["still the owner"])).unwrap();
    assert_eq!(site.restore(None).unwrap().committed(0), ["other", "still the owner"]);
}

#[test]
fn a_directory_whose_commits_were_all_stored_follows_its_successor() {
    let site = lagging();
    let old = site.begin();
    site.count(&old, 0..2);
    let (disk, new) = (old.disk.reboot(), site.start());
    site.count(&new, 2..4);
    assert_eq!(site.start_on(&disk).unwrap().committed(0), numbers(4));
}

#[test]
fn what_is_to_leave_the_process_can_wait_for_the_replica() {
    let site = lagging();
    let rig = site.begin();
    assert_eq!(poll(pin!(rig.broker.replicated())), Some(Ok(())));
    site.bucket.block(Some("create"));
    site.count(&rig, 0..1);
    let mut stored = pin!(rig.broker.replicated());
    assert_eq!(poll(stored.as_mut()), None);
    site.bucket.block(None);
    rig.broker.flush();
    assert_eq!(poll(stored), Some(Ok(())));

    site.start();
    site.bucket.block(Some("create"));
    site.count(&rig, 1..2);
    let mut lost = pin!(rig.broker.replicated());
    site.bucket.block(None);
    rig.broker.flush();
    assert!(poll(lost.as_mut()).unwrap().is_err());
    assert!(poll(pin!(rig.broker.replicated())).unwrap().is_err());
}

#[test]
fn what_was_acknowledged_is_sent_when_the_disk_fails() {
    let site = Site::with(1, |it| it.lag(60 * SECOND).write_interval(10 * SECOND));
    let rig = site.start_on(&SimDisk::new(1)).unwrap();
    rig.create(TOPIC, 2, TopicConfig::default()).unwrap();
    site.count(&rig, 0..8);
    assert!(site.restore(None).unwrap().committed(0).len() < 8);
    rig.disk.fail_sync_after(0);
    assert_eq!(code(rig.produce(0, plain(&["refused"]))), 56);
    assert_eq!(site.restore(None).unwrap().committed(0), numbers(8));
}
