//! Copies of a running broker, and their first start.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use semel_broker::OpenError;
use semel_broker::api::IsolationLevel::ReadCommitted;
use semel_broker::api::*;
use semel_storage::disk::SimDisk;

use crate::meddled::Meddled;
use crate::support::*;

fn restored(from: &SimDisk, seed: u64) -> Rig {
    let copy = SimDisk::new(seed);
    directory(from.clone()).copy_to(&directory(copy.clone())).unwrap();
    open(&copy.reboot(), &config().seed(seed)).unwrap()
}

fn last_value(rig: &Rig, number: i32) -> i64 {
    let start = rig.list(number, OffsetSpec::Earliest, ReadCommitted).unwrap().unwrap().offset;
    let (mut position, mut records) = (start, Vec::new());
    while position < rig.watermarks(number).0 {
        position =
            visible_records(rig.fetch(number, position, ReadCommitted).unwrap(), &mut records);
    }
    let values: Vec<i64> = records.iter().map(|(_, it)| it.trim().parse().unwrap()).collect();
    assert!(values.windows(2).all(|pair| pair[1] == pair[0] + 1), "{values:?}");
    *values.last().unwrap()
}

#[test]
fn a_copy_is_one_instant_of_a_broker_that_commits_checkpoints_and_deletes_meanwhile() {
    let overtaken = Arc::new(AtomicUsize::new(0));
    for seed in 0..20 {
        let topic = TopicConfig::default().segment_bytes(1024).set("retention.bytes", "3000");
        let rig =
            Arc::new(Rig::with(config().bulk_bytes(400).journal_bytes(8 << 10), topic.unwrap()));
        let (source, writer) = (Meddled::new(rig.disk.clone()), Mutex::new((rig.init(ID), 0)));
        let commit = {
            let rig = rig.clone();
            move || {
                let (producer, count) = &mut *writer.lock().unwrap();
                *count += 1;
                let request =
                    round(*producer, &[(0, &format!("{count:500}")), (1, &format!("{count}"))]);
                let request = TransactRequest { offsets: Some(offsets(*count)), ..request };
                *producer = rig.call(request).unwrap().producer;
                rig.broker.clean();
            }
        };
        (0..20).for_each(|_| commit());
        let (mut rng, disk, overtaken) =
            (fastrand::Rng::with_seed(seed), rig.disk.clone(), overtaken.clone());
        source.on_open(move |_, path| {
            (0..usize::from(rng.u8(..12) == 0) * rng.usize(1..6)).for_each(|_| commit());
            let is_gone = path.ends_with(".log") && disk.files().iter().all(|it| it.0 != path);
            overtaken.fetch_add(is_gone.into(), Ordering::Relaxed);
        });

        assert_eq!(directory(source.clone()).check().unwrap().findings, []);
        let (copy, acknowledged) = (SimDisk::new(seed), rig.group_offset(true).unwrap().unwrap());
        directory(source).copy_to(&directory(copy.clone())).unwrap();
        let files = copy.files();
        let mut copy = open(&copy.reboot(), &config()).unwrap();
        assert!(
            files.iter().all(|(path, _)| !path.ends_with(".log")
                || copy.disk.files().iter().any(|it| it.0 == *path))
        );
        for how in RESTARTS {
            let count = copy.group_offset(true).unwrap().unwrap();
            assert!(count >= acknowledged, "seed {seed}");
            assert_eq!([last_value(&copy, 0), last_value(&copy, 1)], [count; 2], "seed {seed}");
            copy.restart(how);
        }
    }
    assert!(overtaken.load(Ordering::Relaxed) > 3, "no file was removed under the copy");
}

#[test]
fn a_restored_broker_refuses_the_producers_of_the_time_that_it_has_lost() {
    let rig = Rig::new();
    let writer = rig.init(ID);
    rig.write(ID, writer, 0, 0, "first half");
    let copy = restored(&rig.disk, 2);
    let later = rig.idempotent_producer();

    assert_eq!(code(copy.end(ID, writer, true)), 49);
    assert_eq!((copy.committed(0), copy.watermarks(0)), (vec![], (2, 2)));
    assert!(copy.idempotent_producer().id > later.id + 1_000_000);
}

#[test]
fn offsets_from_before_a_backup_are_good_after_its_restore_and_later_ones_are_not() {
    let history = |rig: &Rig| {
        let request = MetadataRequest { topics: Some(vec![TOPIC.into()]) };
        rig.call(request).unwrap().topics.remove(0).unwrap().history
    };
    let rig = Rig::new();
    rig.produce(0, plain(&["a", "b"])).unwrap();
    rig.write(ID, rig.init(ID), 0, 0, "open");
    let (mut first, sibling) = (restored(&rig.disk, 2), restored(&rig.disk, 3));
    let branch = history(&first).branch();
    first.produce(0, plain(&["c", "d"])).unwrap();
    for how in RESTARTS {
        first.restart(how);
        assert_eq!(history(&first).branch(), branch);
    }

    let second = history(&restored(&first.disk, 4));
    assert!(second.shares(0, &[2, 0]) && !second.shares(0, &[3, 0]) && !second.shares(0, &[0, 1]));
    assert!(second.shares(branch, &[6]) && !second.shares(branch, &[7]));
    assert!(second.shares(second.branch(), &[100]));
    assert!(!second.shares(history(&sibling).branch(), &[3]));
}

#[test]
fn a_copy_that_fails_or_is_cut_short_never_passes_for_data() {
    let mut rig = Rig::new();
    rig.produce(0, plain(&["kept"])).unwrap();
    for operations in 0.. {
        let copy = SimDisk::new(operations);
        copy.cut_power_after(operations);
        let is_done = directory(rig.disk.clone()).copy_to(&directory(copy.clone())).is_ok();
        let copy = copy.reboot();
        let is_untouched = copy.files().iter().all(|(path, _)| path == "semel.lock");
        match open(&copy, &config()) {
            Ok(copy) if !is_untouched => assert_eq!(copy.committed(0), ["kept"]),
            _ => assert!(!is_done),
        }
        if is_done {
            break;
        }
    }

    let into_use = directory(rig.disk.clone()).copy_to(&directory(Rig::new().disk));
    assert!(matches!(into_use, Err(OpenError::NotEmpty { .. })));
    rig.restart(Restart::Clean);
    let (path, _) =
        rig.disk.files().into_iter().find(|it| it.0.contains(".t-0.") && !is_cache(&it.0)).unwrap();
    rig.disk.put(&path, b"spoilt");
    let copy = SimDisk::new(1);
    let error = directory(rig.disk.clone()).copy_to(&directory(copy.clone())).unwrap_err();
    assert!(error.to_string().contains(&path), "{error}");
    assert_eq!(copy.files().len(), 1, "only the lock is left");
}
