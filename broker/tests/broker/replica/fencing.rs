//! Old owners and slow claimants, which sleep at the worst moment and then wake.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_storage::disk::SimDisk;
use semel_storage::replica::BucketFaults;

use super::support::*;
use crate::cleaning::support::{compacted, keyed};

#[test]
fn an_old_owner_can_acknowledge_nothing_more() {
    let site = Site::new();
    let old = site.begin();
    site.count(&old, 0..2);
    let new = site.start();
    assert_fenced(&old);
    site.count(&new, 2..4);
    assert_eq!(site.start().committed(0), numbers(4));
    assert_eq!(site.start_on(&old.disk.reboot()).unwrap().committed(0), numbers(4));
}

#[test]
fn an_owner_that_sleeps_until_its_next_object_is_old_enough_to_delete_is_still_fenced() {
    let site = Site::forgetful();
    let old = site.begin();
    let first_commit = site.names("chain").pop().unwrap();
    let new = site.start();
    site.count(&new, 0..40);
    assert!(!site.names("chain").contains(&first_commit));
    assert_fenced(&old);
}

#[test]
fn uploads_that_overtook_a_lost_one_are_never_read() {
    let site = Site::new();
    let old = site.begin();
    site.bucket.block(Some(&site.next_name(1)));
    let mut replies: Vec<_> = (0..20).map(|_| send(&old, "never acknowledged")).collect();
    site.bucket.block(None);

    let new = site.start();
    site.count(&new, 0..20);
    old.broker.flush();
    assert!(replies.iter_mut().all(|reply| answer(reply).unwrap().is_err()));
    assert_eq!(site.start().committed(0), numbers(20));
}

#[test]
fn a_claimant_that_sleeps_until_the_name_is_free_again_does_not_win() {
    let site = Site::forgetful();
    let owner = Arc::new(site.begin());
    let stale = site.restored_disk(None).unwrap();
    let (meanwhile, busy) = (site.clone(), owner.clone());
    let (claim, behind) = (format!("create {}", site.next_name(1)), site.next_name(9));
    site.bucket.before(move |request| request == claim, move || meanwhile.count(&busy, 0..40));
    assert!(refusal(site.start_on(&stale)).contains("no longer has the commits"));
    assert!(!site.names("chain").contains(&behind));
    site.count(&owner, 40..41);
    assert_eq!(site.start().committed(0), numbers(41));
}

#[test]
fn a_claim_gets_ahead_of_an_owner_that_wins_every_race() {
    let site = Site::new();
    let owner = Arc::new(site.begin());
    let acknowledged = Arc::new(Mutex::new(0));
    race_forever(site.clone(), owner.clone(), acknowledged.clone());
    let new = site.start();
    assert_eq!(new.committed(0), numbers(*acknowledged.lock().unwrap()));
    assert!(!new.committed(0).is_empty());
    assert_fenced(&owner);
}

/// The owner commits just before each claim.
fn race_forever(site: Site, owner: Arc<Rig>, count: Arc<Mutex<usize>>) {
    let race = |request: &str| request.starts_with("create chain");
    site.clone().bucket.before(race, move || {
        let number = count.lock().unwrap().to_string();
        if owner.produce(0, plain(&[&number])).is_ok() {
            *count.lock().unwrap() += 1;
            race_forever(site, owner, count);
        }
    });
}

#[test]
fn an_old_owner_that_sleeps_in_its_upkeep_deletes_nothing_that_its_successor_uses() {
    let site = Site::with(1, |it| it.small_bases(4, 64).history(Duration::ZERO));
    let old = site.start();
    old.create(TOPIC, 2, compacted(&[])).unwrap();
    let put = |rig: &Rig| rig.produce(1, keyed(1, None, &["k=v"]));
    let make_base = move |site: &Site, rig: &Rig| {
        let last = site.names("bases").pop();
        assert!((0..10).any(|_| put(rig).is_ok() && site.names("bases").pop() != last));
    };
    (0..2).for_each(|_| make_base(&site, &old));
    // Its next base drops the packs of what it compacts now. A successor from before that uses them.
    old.broker.clean();
    let (meanwhile, has_woken) = (site.clone(), Arc::new(AtomicBool::new(false)));
    let woken = has_woken.clone();
    let is = |kind: &'static str| move |request: &str| request.starts_with(kind);
    site.bucket.before(is("create bases"), move || {
        let new = meanwhile.start();
        meanwhile.clone().bucket.before(is("list packs"), move || {
            make_base(&meanwhile, &new);
            woken.store(true, Ordering::Relaxed);
        });
    });
    assert!((0..20).any(|_| put(&old).is_err()) && has_woken.load(Ordering::Relaxed));
    site.replica.check().unwrap();
}

#[test]
fn a_second_process_on_the_same_directory_does_not_fence_the_first() {
    let site = Site::new();
    let rig = site.begin();
    assert!(refusal(site.start_on(&rig.disk)).contains("is locked"));
    site.count(&rig, 0..1);
}

#[test]
fn a_store_that_ignores_conditional_writes_is_refused() {
    let site = Site::new();
    site.bucket.set_faults(BucketFaults { ignores_conditions: true, ..BucketFaults::default() });
    let (empty, used) = (SimDisk::new(1), Rig::new().disk.reboot());
    for disk in [empty, used] {
        assert!(refusal(site.start_on(&disk)).contains("ignores conditional writes"));
        assert_eq!(site.names(""), [""; 0]);
        open(&disk, &config()).unwrap();
    }
}
