//! Compaction of more keys than its memory holds.

use std::collections::BTreeMap;

use semel_broker::api::IsolationLevel::ReadCommitted;

use super::support::*;
use crate::support::*;

fn put_all(rig: &Rig, records: &[String]) -> i64 {
    rig.put(&Vec::from_iter(records.iter().map(String::as_str)))
}

#[test]
fn ten_times_the_keys_take_at_most_fifteen_times_the_writes_and_reads() {
    let [few, many] = [2_000, 20_000].map(|keys| {
        let topic = topic(&[("cleanup.policy", "compact")]);
        let rig = Rig::with(eager().compaction_memory(32 << 10), topic);
        for value in ["old", "new"] {
            put_all(&rig, &Vec::from_iter((0..keys).map(|key| format!("{key:05}={value}"))));
        }
        let before = (rig.disk.bytes_written(), rig.disk.bytes_read());
        rig.broker.clean();
        let cost = (rig.disk.bytes_written() - before.0, rig.disk.bytes_read() - before.1);
        let live = (0..keys).map(|key| (keys + key, format!("{key:05}=new")));
        assert!(rig.records(0, 0, ReadCommitted).unwrap() == Vec::from_iter(live));
        assert!(rig.disk.files().iter().all(|(path, _)| !path.contains("scratch")));
        cost
    });
    assert!(many.0 <= 15 * few.0 && many.1 <= 15 * few.1, "{few:?}, then {many:?}");
}

#[test]
fn keys_that_start_alike_add_little_to_the_writes_when_they_outgrow_the_memory() {
    // Half of the keys share more than the scratch file can leave out.
    let key = |n: usize| format!("{n:0width$}=v", width = if n < 2_000 { 40 } else { 70 });
    let [in_memory, on_disk] = [1 << 20, 64 << 10].map(|memory| {
        let topic = topic(&[("cleanup.policy", "compact")]);
        let rig = Rig::with(eager().compaction_memory(memory), topic);
        put_all(&rig, &Vec::from_iter((0..4_000).chain(0..4_000).step_by(2).map(key)));
        put_all(&rig, &Vec::from_iter((1..4_000).step_by(2).map(key)));
        let before = rig.disk.bytes_written();
        rig.broker.clean();
        let live = (0..4_000).step_by(2).chain((1..4_000).step_by(2)).map(key);
        assert!(rig.records(0, 0, ReadCommitted).unwrap() == Vec::from_iter((2_000..).zip(live)));
        rig.disk.bytes_written() - before
    });
    assert!((in_memory + 1..in_memory * 3 / 2).contains(&on_disk), "{in_memory}, then {on_disk}");
}

#[test]
fn random_keys_tombstones_and_aborts_leave_the_latest_committed_values() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let topic = compacted(&[("segment.bytes", "1024"), ("delete.retention.ms", "60000")]);
        let mut rig = Rig::with(eager().compaction_memory(rng.usize(200..3_000)), topic);
        let mut latest = BTreeMap::new();
        for turn in 0..8 {
            // Keys move on, so that some old segments lose nothing.
            let keys = turn * 100..turn * 100 + rng.u32(50..300);
            for _ in 0..6 {
                let records = Vec::from_iter((0..30).map(|_| match rng.u32(keys.clone()) {
                    key if seed % 2 == 0 && rng.u8(..8) == 0 => format!("{key}"),
                    key => format!("{key}={}", rng.u32(..)),
                }));
                if rng.u8(..5) == 0 {
                    let writer = rig.init(ID);
                    let records = Vec::from_iter(records.iter().map(String::as_str));
                    rig.transact(ID, writer, &records, false);
                    rig.finish(ID, writer, false);
                    continue;
                }
                for (offset, record) in (put_all(&rig, &records)..).zip(records) {
                    match record.split_once('=') {
                        Some((key, _)) => latest.insert(key.to_owned(), (offset, record)),
                        None => latest.remove(&record),
                    };
                }
            }
            rig.broker.clean();
            rig.clock.advance(2 * MINUTE);
            rig.restart(RESTARTS[turn as usize % 3]);
        }
        rig.wait(HOUR);
        let mut expected = Vec::from_iter(latest.into_values());
        expected.sort();
        assert!(rig.records(0, 0, ReadCommitted).unwrap() == expected, "seed {seed}");
    }
}

#[test]
fn without_space_for_the_keys_several_passes_do_the_work() {
    let mut rig = Rig::with(eager().compaction_memory(1_000), compacted(&[]));
    for value in ["old", "new"] {
        put_all(&rig, &Vec::from_iter((0..100).map(|key| format!("{key}={value}"))));
    }
    rig.disk.count_from(|event| event.contains("scratch"));
    rig.disk.fail_write_after(0);
    rig.broker.clean();
    assert_eq!(rig.storage().compaction_error, None);
    rig.restart(Restart::PowerCut);
    let live = (0..100).map(|key| (100 + key, format!("{key}=new")));
    assert_eq!(rig.records(0, 0, ReadCommitted).unwrap(), Vec::from_iter(live));
}
