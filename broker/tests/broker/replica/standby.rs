//! A standby, whose sleeps are the only time that passes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use semel_broker::replica::{Standby, Turn};
use semel_storage::disk::SimDisk;
use semel_storage::replica::BucketFaults;

use super::support::*;
use crate::consumer_groups::support::Consumer;

/// How many of its sleeps a standby waits for a quiet owner.
const PATIENCE: usize = 16;

fn standby(site: &Site, disk: &SimDisk) -> Standby {
    directory(disk.clone()).standby(site.replica.clone())
}

/// Calls `act` with the number of each sleep of a standby, and gives their count.
fn at_each_sleep(site: &Site, act: impl Fn(usize) + Send + 'static) -> Arc<AtomicUsize> {
    fn arm(site: Site, count: Arc<AtomicUsize>, act: impl Fn(usize) + Send + 'static) {
        site.clone().bucket.before(
            |it| it == "sleep",
            move || {
                site.clock.advance(Duration::from_millis(500));
                let number = count.fetch_add(1, Ordering::Relaxed);
                assert!(number < 1000, "it never takes over");
                act(number);
                arm(site, count, act);
            },
        );
    }
    let count = Arc::new(AtomicUsize::new(0));
    arm(site.clone(), count.clone(), act);
    count
}

fn take_over(site: &Site, disk: &SimDisk) -> Rig {
    assert!(matches!(standby(site, disk).follow(false).unwrap(), Turn::TakeOver));
    site.start_on(disk).unwrap()
}

#[test]
fn it_waits_while_the_owner_commits_or_only_lives_and_then_takes_over() {
    let site = Site::new();
    let owner = Arc::new(site.begin());
    let (living, bucket) = (owner.clone(), site.bucket.clone());
    let sleeps = at_each_sleep(&site, move |number| match number {
        ..40 => drop(living.produce(0, plain(&[&number.to_string()])).unwrap()),
        40..42 => drop(bucket.take_requests()),
        42..140 => living.broker.tick(),
        140 => assert!(bucket.take_requests().iter().all(|it| !it.starts_with("list"))),
        _ => {}
    });
    let new = take_over(&site, &SimDisk::new(1));
    assert!((137..=140).contains(&(sleeps.load(Ordering::Relaxed) - PATIENCE)), "{sleeps:?}");
    assert_eq!(new.committed(0), numbers(40));
    assert_fenced(&owner);
}

#[test]
fn a_standby_with_data_begins_the_replica_before_an_empty_one_would() {
    let (site, alone) = (Site::new(), Rig::new());
    site.count(&alone, 0..3);
    let sleeps = at_each_sleep(&site, |_| ());
    assert_eq!(take_over(&site, &alone.disk.reboot()).committed(0), numbers(3));
    assert_eq!(sleeps.load(Ordering::Relaxed), 0);
}

#[test]
fn it_takes_over_at_once_from_an_owner_that_stops() {
    let site = Site::new();
    let owner = site.begin();
    let sleeps = at_each_sleep(&site, move |_| owner.broker.close().unwrap());
    take_over(&site, &SimDisk::new(1));
    assert_eq!(sleeps.load(Ordering::Relaxed), 1);
}

#[test]
fn an_outage_of_the_store_is_not_taken_for_the_owners_end() {
    let site = Site::new();
    let (owner, bucket) = (site.begin(), site.bucket.clone());
    let sleeps = at_each_sleep(&site, move |number| {
        // First nothing gets through, and then only the standby's second attempts do.
        bucket.block((10..60).contains(&number).then_some(" "));
        let lost_requests = if (60..100).contains(&number) { 30 } else { 0 };
        bucket.set_faults(BucketFaults { lost_requests, ..BucketFaults::default() });
        if !(10..100).contains(&number) && number < 150 {
            owner.broker.tick();
        }
    });
    take_over(&site, &SimDisk::new(1));
    assert!(sleeps.load(Ordering::Relaxed) > 150);
}

#[test]
fn an_owner_that_wakes_just_before_the_claim_keeps_the_replica() {
    let site = Site::new();
    let owner = Arc::new(site.begin());
    let (meanwhile, waking) = (site.clone(), owner.clone());
    site.bucket.before(
        |it| it.starts_with("create chain"),
        move || {
            meanwhile.count(&waking, 0..1);
            at_each_sleep(&meanwhile, move |number| {
                if number < 20 {
                    waking.produce(0, plain(&[&(number + 1).to_string()])).unwrap();
                }
            });
        },
    );
    assert_eq!(take_over(&site, &SimDisk::new(1)).committed(0), numbers(21));
}

#[test]
fn an_idle_owner_finds_out_that_it_is_fenced_and_serves_nothing_more() {
    let site = Site::new();
    let old = site.begin();
    site.start();
    for _ in 0..2 {
        site.clock.advance(2 * SECOND);
        old.broker.tick();
    }
    assert!(old.broker.readings().replica.unwrap().is_taken_over);
    let error = old.read(0, semel_broker::api::IsolationLevel::ReadCommitted).unwrap_err();
    assert!(error.message.contains("taken over"), "{error}");
}

#[test]
fn a_recess_names_only_the_ends_that_no_transaction_can_change() {
    let site = Site::new();
    let owner = site.begin();
    site.count(&owner, 0..3);
    owner.write(ID, owner.init(ID), 1, 0, "open");
    at_each_sleep(&site, move |_| owner.broker.tick());
    let disk = SimDisk::new(1);
    let Turn::Recess(ends) = standby(&site, &disk).follow(true).unwrap() else { panic!() };
    assert_eq!((ends.get(&partition(0)), ends.get(&partition(1))), (Some(&3), None));
    assert_eq!(open(&disk, &config().dry_run()).unwrap().committed(0), numbers(3));
}

#[test]
fn its_directory_follows_live_data_and_catches_up_after_any_pause() {
    use crate::cleaning::support::{compacted, keyed};
    let site =
        Site::with(1, |it| it.small_bases(8, 512).history(5 * SECOND).standby_growth_bytes(1));
    let (owner, disk) = (site.start(), SimDisk::new(1));
    owner.create(TOPIC, 1, compacted(&[])).unwrap();
    let stale = site.restored_disk(None).unwrap();
    at_each_sleep(&site, move |number| {
        if number < 500 {
            owner.produce(0, keyed(1, None, &[&format!("k={number:0900}")])).unwrap();
            owner.broker.clean();
        }
    });
    assert!(matches!(standby(&site, &disk).follow(false).unwrap(), Turn::TakeOver));
    let logs = disk.files().into_iter().filter(|(path, _)| path.ends_with(".log"));
    assert!(logs.map(|(_, bytes)| bytes.len()).sum::<usize>() < 100 * 900);
    assert!(take_over(&site, &stale).table().ends_with(&format!("499:k={:0900}", 499)));
}

#[test]
fn a_group_of_the_consumer_protocol_goes_on_at_the_next_owner() {
    let site = Site::forgetful();
    let (old, disk) = (site.begin(), SimDisk::new(1));
    let (mut a, mut b) = old.mid_move();
    // The rest reaches the standby as commits, after a base that has the group.
    site.count(&old, 0..10);
    let mut c = Consumer::new("c");
    assert_eq!((c.beat(&old), c.leave(&old, -1)), (vec![], 0));
    let before = old.consumers().unwrap();
    at_each_sleep(&site, |_| {});
    let new = take_over(&site, &disk);
    assert_eq!(new.consumers(), Ok(before));
    assert_eq!((b.beat(&new), a.comply(&new), b.beat(&new)), (vec![], vec![0], vec![1]));
}
