//! Restoring to a time, and deleting what is too old for that.

use std::sync::Arc;

use semel_broker::api::*;

use super::support::*;
use crate::cleaning::support::{compacted, keyed};

#[test]
fn every_commit_of_the_history_can_be_restored_and_none_before_it() {
    let site = Site::forgetful();
    let (rig, start_ms) = (site.begin(), site.clock.now_ms());
    let at = |count: usize| Some(start_ms + 1000 * count as i64 + 999);
    site.count(&rig, 0..6);
    for count in 0..=6 {
        assert_eq!(site.restore(at(count)).unwrap().committed(0), numbers(count));
    }
    site.count(&rig, 6..40);
    for count in 30..=41 {
        assert_eq!(site.restore(at(count)).unwrap().committed(0), numbers(count.min(40)));
    }
    let checked = site.replica.check().unwrap();
    assert_eq!(checked.until_ms, site.clock.now_ms());
    site.restore(Some(checked.from_ms)).unwrap();
    for at_ms in [Some(checked.from_ms - 1), at(1), Some(0)] {
        assert!(refusal(site.restore(at_ms)).contains("begins at 2023-11-14T22:13:"));
    }
}

#[test]
fn storage_and_the_work_of_a_restore_follow_live_data() {
    let site = Site::forgetful();
    let rig = site.start();
    rig.create(TOPIC, 1, compacted(&[])).unwrap();
    let mut sizes = Vec::new();
    for number in 0..600 {
        site.clock.advance(SECOND);
        let record = format!("k{}={number:0100}", number % 5);
        rig.produce(0, keyed(site.clock.now_ms(), None, &[&record])).unwrap();
        if number % 10 == 9 {
            rig.broker.clean();
        }
        sizes.push(site.bucket.objects().values().map(|it| it.len()).sum::<usize>());
    }
    let [early, late] = [50..150, 500..600].map(|it| *sizes[it].iter().max().unwrap());
    assert!(late < early + early / 4, "{early} {late}");

    site.bucket.take_requests();
    assert!(site.restore(None).unwrap().table().ends_with(&format!("599:k4={:0100}", 599)));
    assert!(site.bucket.take_requests().len() < 25);
}

#[test]
fn a_base_uploads_only_what_is_new_even_after_a_failover() {
    let site = Site::forgetful();
    let mut rig = site.begin();
    let value = "x".repeat(600);
    for _ in 0..5 {
        (0..20).for_each(|_| _ = rig.produce(0, plain(&[&value])).unwrap());
        rig = site.start();
    }
    let requests = site.bucket.take_requests();
    let packs = requests.iter().filter(|it| it.starts_with("create packs")).count();
    assert!((90..=110).contains(&packs), "{packs}");
}

#[test]
fn a_restore_whose_objects_are_deleted_under_it_begins_again() {
    for frozen_at in ["get bases", "get packs", "list chain"] {
        let site = Site::forgetful();
        let owner = Arc::new(site.begin());
        site.count(&owner, 0..13);
        let (meanwhile, busy) = (site.clone(), owner.clone());
        let is_due = move |request: &str| request.starts_with(frozen_at);
        site.bucket.before(is_due, move || meanwhile.count(&busy, 13..60));
        assert_eq!(site.restore(None).unwrap().committed(0), numbers(60), "{frozen_at}");
    }
}

#[test]
fn a_pack_that_something_else_has_deleted_is_uploaded_again() {
    let site = Site::forgetful();
    let rig = site.begin();
    site.count(&rig, 0..30);
    site.names("packs").iter().for_each(|name| site.bucket.tamper(name, None));
    site.count(&rig, 30..35);
    assert_eq!(site.restore(None).unwrap().committed(0), numbers(35));
}

#[test]
fn two_directories_that_compacted_differently_do_not_mix_their_segments() {
    let site = Site::with(1, |it| it.small_bases(3, 64));
    let put = |rig: &Rig, record: &str| rig.produce(0, keyed(1, None, &[record])).unwrap();
    let first = site.start();
    first.create(TOPIC, 1, compacted(&[("segment.bytes", "1024")])).unwrap();
    let second = site.restored_disk(None).unwrap();
    (0..4).for_each(|key| _ = put(&first, &format!("k{key}={}", "x".repeat(100))));
    first.broker.clean();
    let first = first.disk.reboot();

    // Its first compacted segment has the same name, and fewer records.
    let second = site.start_on(&second).unwrap();
    (0..2).for_each(|key| _ = put(&second, &format!("k{key}=y")));
    second.broker.clean();
    (0..4).for_each(|_| _ = put(&second, "other=z"));

    let first = site.start_on(&first).unwrap();
    (0..4).for_each(|_| _ = put(&first, "last=z"));
    let records = |rig: &Rig| rig.records(0, 0, IsolationLevel::ReadCommitted).unwrap();
    assert_eq!(records(&site.restore(None).unwrap()), records(&first));
}

#[test]
fn a_directory_from_the_chain_compacts_what_its_owner_had_compacted_already() {
    let site = Site::new();
    let owner = site.start();
    owner.create(TOPIC, 1, compacted(&[])).unwrap();
    ["k=1", "k=2"].iter().for_each(|record| _ = owner.put(&[record]));
    owner.broker.clean();
    assert_eq!(owner.table(), "1:k=2");
    let successor = site.start();
    assert_eq!(successor.storage().compacted_before, 0);
    successor.broker.clean();
    assert_eq!(successor.table(), "1:k=2");
}
