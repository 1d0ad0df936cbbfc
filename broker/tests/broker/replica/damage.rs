//! An object that is missing, cut or flipped gives the right data or an error that names it.

use bytes::Bytes;
use semel_storage::disk::SimDisk;

use super::support::*;

#[test]
fn any_damaged_object_gives_the_right_data_or_its_name() {
    let site = Site::with(1, |it| it.small_bases(12, 256));
    site.count(&site.begin(), 0..14);
    site.count(&site.start(), 14..20);
    // Nothing can tell the loss of the very last object from a commit that was never made.
    let (objects, last) = (site.bucket.objects(), site.next_name(0));
    let mut named = Vec::new();
    for (name, bytes) in &objects {
        let flipped = |at: usize| {
            let mut bytes = bytes.to_vec();
            bytes[at] ^= 0x10;
            Some(Bytes::from(bytes))
        };
        let size = bytes.len();
        let mut harms = vec![flipped(0), flipped(9), flipped(size / 2), flipped(size - 1)];
        harms.extend([0, size / 2, size - 1].map(|size| Some(bytes.slice(..size))));
        harms.push(Some(objects.values().find(|other| *other != bytes).unwrap().clone()));
        harms.extend((*name != last).then_some(None));
        for harm in harms {
            site.bucket.tamper(name, harm);
            match (site.restore(None), site.replica.check()) {
                (Ok(rig), Ok(_)) => assert_eq!(rig.committed(0), numbers(20), "{name}"),
                (Err(restoring), Err(checking)) => {
                    assert!(restoring.to_string().contains(name), "{name}: {restoring}");
                    assert!(checking.to_string().contains(name), "{name}: {checking}");
                    named.push(name[..5].to_owned());
                }
                _ => panic!("the check and the restore disagree about {name}"),
            }
        }
        site.bucket.tamper(name, Some(bytes.clone()));
    }
    named.dedup();
    assert_eq!(named, ["bases", "chain", "packs"]);
}

#[test]
fn a_start_never_claims_the_place_of_a_lost_commit() {
    for from_end in [2, 5, 12] {
        let site = Site::new();
        site.count(&site.begin(), 0..20);
        let lost = site.names("chain").into_iter().nth_back(from_end - 1).unwrap();
        site.bucket.tamper(&lost, None);
        let (objects, disk) = (site.bucket.objects(), SimDisk::new(1));
        assert!(refusal(site.start_on(&disk)).contains(&format!("{lost} is missing")));
        assert_eq!(site.bucket.objects(), objects);
        assert!(refusal(open(&disk, &config())).contains("only a part of a restore"));
    }
}

#[test]
fn an_object_of_a_newer_format_is_refused_by_name() {
    let site = Site::new();
    site.count(&site.begin(), 0..1);
    let name = site.next_name(0);
    let mut bytes = site.bucket.objects()[&name].to_vec();
    bytes[8] = 2;
    let (checked, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32c::crc32c(checked).to_le_bytes();
    site.bucket.tamper(&name, Some(bytes.into()));
    assert!(refusal(site.restore(None)).contains(&format!("{name} has format version 2")));
}

#[test]
fn an_owner_with_a_sound_directory_replaces_a_damaged_base() {
    let site = Site::forgetful();
    let rig = site.begin();
    site.count(&rig, 0..10);
    site.bucket.tamper(&site.names("bases").pop().unwrap(), Some("spoilt".into()));
    site.start_on(&rig.disk.reboot()).unwrap();
    assert_eq!(site.restore(None).unwrap().committed(0), numbers(10));
}

#[test]
fn damage_on_the_owners_disk_does_not_reach_the_replica() {
    let site = Site::with(1, |it| it.small_bases(8, 4096).history(SECOND));
    let rig = site.begin();
    site.count(&rig, 0..10);
    rig.broker.close().unwrap();
    let disk = rig.disk.reboot();
    let is_segment = |path: &str| path.contains(".t-0.") && path.ends_with(".log");
    let (path, mut bytes) = disk.files().into_iter().find(|it| is_segment(&it.0)).unwrap();
    bytes[65] ^= 1;
    disk.put(&path, &bytes);
    let rig = site.start_on(&disk).unwrap();
    site.count(&rig, 10..40);
    assert!(rig.broker.readings().replica.unwrap().upkeep_failure.unwrap().contains(&path));
    assert_eq!(site.restore(None).unwrap().committed(0), numbers(40));
}

#[test]
fn a_restore_that_is_cut_short_never_passes_for_a_whole_one() {
    for site in [Site::new(), Site::with(1, |it| it.small_bases(12, 256))] {
        site.count(&site.begin(), 0..20);
        for operations in 0.. {
            let disk = SimDisk::new(operations);
            disk.put("semel.env", b"the user's");
            disk.cut_power_after(operations);
            let is_whole = directory(disk.clone()).restore_from(&site.replica, None).is_ok();
            let disk = disk.reboot();
            let is_touched = disk.files().iter().any(|(name, _)| name == "semel.manifest");
            assert!(disk.files().iter().any(|(name, _)| name == "semel.env"), "{operations}");
            match open_at(&disk, &site.clock, &config().without_cleaning()) {
                Ok(rig) if is_touched => assert_eq!(rig.committed(0), numbers(20), "{operations}"),
                _ => assert!(!is_whole),
            }
            if is_whole {
                break;
            }
        }
    }
}
