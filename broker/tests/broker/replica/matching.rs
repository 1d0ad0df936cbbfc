//! Which directories may go with which replicas.

use semel_broker::api::Clock;
use semel_storage::disk::SimDisk;

use super::support::*;

const APART: &str = "do not belong together";

/// A directory without a replica that holds the first numbers.
fn existing(site: &Site, count: usize) -> SimDisk {
    let rig = Rig::new();
    site.count(&rig, 0..count);
    rig.disk.reboot()
}

#[test]
fn an_existing_directory_begins_to_replicate() {
    let site = Site::new();
    let rig = site.start_on(&existing(&site, 30)).unwrap();
    assert!(rig.broker.readings().replica.unwrap().is_restorable);
    site.count(&rig, 30..35);
    let restored = site.start();
    assert_eq!((restored.committed(0), branch(&restored)), (numbers(35), 0));
}

#[test]
fn a_large_directory_serves_during_its_first_copy_and_is_not_restored_without_it() {
    let site = Site::forgetful();
    site.bucket.block(Some("create bases"));
    let rig = site.start_on(&existing(&site, 30)).unwrap();
    site.count(&rig, 30..32);
    let readings = rig.broker.readings().replica.unwrap();
    assert!(!readings.is_restorable && readings.upkeep_failure.is_some());
    assert!(refusal(site.start_on(&SimDisk::new(1))).contains("has not finished"));

    site.bucket.block(None);
    site.count(&rig, 32..45);
    assert!(rig.broker.readings().replica.unwrap().is_restorable);
    assert_eq!(site.start().committed(0), numbers(45));
}

#[test]
fn an_idle_broker_tries_its_first_copy_again() {
    let site = Site::forgetful();
    site.bucket.block(Some("create bases"));
    let rig = site.start_on(&existing(&site, 30)).unwrap();
    site.bucket.block(None);
    site.clock.advance(11 * SECOND);
    rig.broker.tick();
    rig.broker.flush();
    assert_eq!(site.start().committed(0), numbers(30));
}

#[test]
fn a_power_cut_at_any_step_of_a_first_start_or_a_restore_is_harmless() {
    for is_restore in [false, true] {
        for operations in 0.. {
            let site = Site::forgetful();
            let mut disk = existing(&site, 10);
            if is_restore {
                site.count(&site.start_on(&disk).unwrap(), 10..16);
                disk = SimDisk::new(operations);
            }
            disk.cut_power_after(operations);
            let has_started = site.start_on(&disk).is_ok();
            let rig = site.start_on(&disk.reboot()).unwrap();
            assert_eq!(rig.committed(0), numbers(if is_restore { 16 } else { 10 }));
            assert_eq!(site.start().committed(0), rig.committed(0));
            if has_started {
                assert!(operations > 20);
                break;
            }
        }
    }
}

#[test]
fn a_directory_and_a_replica_of_other_data_are_refused_and_left_alone() {
    let (site, other) = (Site::new(), Site::with(2, |it| it));
    let owner = site.begin();
    let objects = site.bucket.objects();
    for disk in [existing(&site, 1), other.begin().disk.reboot()] {
        assert!(refusal(site.start_on(&disk)).contains(APART));
    }
    assert_eq!(site.bucket.objects(), objects);
    site.count(&owner, 0..1);
}

#[test]
fn a_directory_that_has_a_replica_does_not_start_without_it_or_with_a_new_one() {
    let site = Site::new();
    let rig = site.begin();
    site.count(&rig, 0..2);
    let disk = rig.disk.reboot();
    assert!(refusal(open(&disk, &config())).contains("give --replica"));
    assert!(refusal(Site::with(2, |it| it).start_on(&disk)).contains("none at this URL"));
    assert_eq!(open(&disk, &config().dry_run()).unwrap().committed(0), numbers(2));

    let copy = SimDisk::new(1);
    directory(disk).copy_to(&directory(copy.clone())).unwrap();
    assert!(refusal(site.start_on(&copy)).contains(APART));
    assert_eq!(open(&copy, &config()).unwrap().committed(0), numbers(2));
}

#[test]
fn a_directory_is_refused_by_a_replica_that_has_gone_back() {
    let site = Site::new();
    let rig = site.begin();
    site.count(&rig, 0..3);
    let disk = rig.disk.reboot();
    site.bucket.tamper(&site.next_name(0), None);
    assert!(refusal(site.start_on(&disk)).contains("commits that the replica has lost"));
    // Nor does it help that another owner has used the number again.
    site.count(&site.start(), 0..10);
    assert!(refusal(site.start_on(&disk)).contains("commits that the replica has lost"));
}

#[test]
fn a_restore_of_everything_can_join_its_replica_or_go_its_own_way() {
    let site = Site::new();
    let owner = site.begin();
    site.count(&owner, 0..2);
    let [joining, leaving] = [(); 2].map(|()| site.restored_disk(None).unwrap());
    site.count(&owner, 2..3);

    let alone = open(&leaving, &config()).unwrap();
    assert_eq!(alone.committed(0), numbers(2));
    assert_ne!(branch(&alone), 0);
    assert!(refusal(site.start_on(&alone.disk.reboot())).contains(APART));

    let joined = site.start_on(&joining).unwrap();
    assert_eq!((joined.committed(0), branch(&joined)), (numbers(3), 0));
}

#[test]
fn a_restore_to_an_earlier_time_needs_a_new_replica() {
    let site = Site::new();
    let owner = site.begin();
    site.count(&owner, 0..2);
    let then_ms = site.clock.now_ms();
    site.count(&owner, 2..4);
    let disk = site.restored_disk(Some(then_ms)).unwrap();
    assert!(refusal(site.start_on(&disk)).contains("restored to an earlier time"));

    let next = Site::with(2, |it| it);
    let rig = next.start_on(&disk).unwrap();
    next.count(&rig, 2..3);
    let restored = next.start();
    assert_eq!((restored.committed(0), branch(&restored)), (numbers(3), branch(&rig)));
    assert_ne!(branch(&rig), 0);
}

#[test]
fn a_directory_that_the_history_has_left_behind_is_refused() {
    let site = Site::forgetful();
    let stale = site.begin().disk.reboot();
    let owner = site.start();
    site.count(&owner, 0..40);
    assert!(refusal(site.start_on(&stale)).contains("start on an empty directory"));
    site.count(&owner, 40..41);
}

#[test]
fn a_deleted_base_that_a_late_request_brings_back_misleads_nobody() {
    let site = Site::forgetful();
    let owner = site.begin();
    site.count(&owner, 0..6);
    let stale = site.restored_disk(None).unwrap();
    let (name, bytes) = site.bucket.objects().pop_first().unwrap();
    assert!(name.starts_with("bases"));
    site.count(&owner, 6..40);
    site.bucket.tamper(&name, Some(bytes));
    assert!(refusal(site.start_on(&stale)).contains("start on an empty directory"));
    site.count(&owner, 40..45);
    assert!(!site.names("bases").contains(&name));
    assert_eq!(site.start().committed(0), numbers(45));
}
