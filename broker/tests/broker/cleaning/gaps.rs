//! What a fetch returns where records have gone, as seen by clients that go by the offsets of records.

use fastrand::Rng;
use semel_broker::Driver;
use semel_broker::api::IsolationLevel::{ReadCommitted, ReadUncommitted};
use semel_broker::api::*;
use semel_storage::batch::RecordBatch;

use super::support::*;
use crate::support::*;

/// The offsets of the records and of the markers in a fetch.
fn offsets_in(fetched: &FetchedPartition) -> (Vec<i64>, Vec<i64>) {
    let (mut records, mut markers) = (Vec::new(), Vec::new());
    for batch in RecordBatch::split(fetched.batches.clone()).map(Result::unwrap) {
        batch.verify_checksum().unwrap();
        let header = batch.header();
        let decoded = batch.decode(1 << 20).unwrap();
        let offsets = Vec::from_iter(decoded.iter().map(|it| it.unwrap().offset));
        assert_eq!(offsets.last(), Some(&(header.next_offset() - 1)), "{header:?}");
        assert_eq!(header.leader_epoch, 0);
        if header.is_control() { &mut markers } else { &mut records }.extend(offsets);
    }
    (records, markers)
}

impl Rig {
    fn shape(&self, from: i64) -> (Vec<i64>, Vec<i64>) {
        offsets_in(&self.fetch(0, from, ReadCommitted).unwrap())
    }

    /// What a client shows that always asks for the offset after the last record or marker it saw.
    fn step_by_records(
        &self,
        mut from: i64,
        isolation: IsolationLevel,
        limit: usize,
    ) -> Vec<Record> {
        let mut shown = Vec::new();
        loop {
            let request = FetchRequest { max_bytes: limit, ..fetch(0, from, isolation) };
            let fetched = self.call(request).unwrap().partitions.remove(0).unwrap();
            let is_committed = isolation == ReadCommitted;
            if from
                >= if is_committed { fetched.last_stable_offset } else { fetched.high_watermark }
            {
                return shown;
            }
            let (records, markers) = offsets_in(&fetched);
            let last = records.into_iter().chain(markers).max().filter(|last| *last >= from);
            let batches = RecordBatch::split(fetched.batches.clone()).count();
            assert!(batches == 1 || fetched.batches.len() <= limit);
            sift(fetched, from, &mut shown);
            from = last.unwrap_or_else(|| panic!("the client is stuck at {from}")) + 1;
        }
    }
}

#[test]
fn a_marker_stands_at_the_end_of_a_log_whose_last_offsets_were_emptied() {
    for how in RESTARTS {
        let mut rig = Rig::with(eager(), compacted(&[("delete.retention.ms", "1000")]));
        rig.transact(ID, rig.init(ID), &["a=1", "b=1"], true);
        rig.broker.clean();
        rig.restart(how);
        assert_eq!(rig.storage().compacted_before, 3);
        assert_eq!(rig.shape(0), (vec![0, 1], vec![2]));
        assert_eq!(rig.shape(2), (vec![], vec![2]));

        rig.put(&["b"]);
        rig.wait(MINUTE);
        assert_eq!(rig.shape(0), (vec![0], vec![3]));
        assert_eq!(rig.shape(4), (vec![], vec![]));
    }
}

#[test]
fn a_fetch_goes_on_to_the_record_behind_an_emptied_segment() {
    let rig = Rig::with(eager(), compacted(&[]));
    let writer = rig.init(ID);
    rig.transact(ID, writer, &["a=1", "b=1"], false);
    let writer = rig.finish(ID, writer, false);
    rig.broker.clean();
    assert_eq!(rig.shape(0), (vec![], vec![2]));

    rig.transact(ID, writer, &["c=1"], true);
    for from in 0..=3 {
        assert_eq!(rig.shape(from), (vec![3], vec![4]));
        assert_eq!(rig.records(0, from, ReadCommitted).unwrap(), [(3, "c=1".into())]);
    }
}

#[test]
fn an_abort_that_lies_in_a_gap_is_not_held_against_the_records_behind_it() {
    let mut rig = Rig::with(eager().driver(Driver::Manual), compacted(&[]));
    let writer = rig.init(ID);
    rig.transact(ID, writer, &["a=aborted"], false);
    let writer = rig.finish(ID, writer, false);
    rig.broker.clean();
    // The snapshot still has the abort, until the cleaner next looks.
    rig.restart(Restart::PowerCut);
    rig.transact(ID, writer, &["b=kept"], true);
    assert_eq!((rig.storage().compacted_before, rig.storage().aborted_transactions), (2, 1));
    assert_eq!(rig.table(), "2:b=kept");
}

#[test]
fn a_gap_before_an_open_transaction_ends_in_a_marker_only_for_a_reader_that_stops_there() {
    let rig = Rig::with(eager(), compacted(&[]));
    let writer = rig.transact(ID, rig.init(ID), &["a=1"], true);
    rig.broker.clean();
    rig.transact(ID, writer, &["b=1"], false);
    assert_eq!(rig.shape(1), (vec![], vec![1]));
    assert_eq!(offsets_in(&rig.fetch(0, 1, ReadUncommitted).unwrap()), (vec![2], vec![]));
}

#[test]
fn a_client_that_steps_by_records_gets_from_any_offset_to_the_end_of_any_history() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let settings = [
            ("cleanup.policy", "compact,delete"),
            ("segment.bytes", "1024"),
            ("delete.retention.ms", "1000"),
            ("retention.bytes", ["-1", "1500"][rng.usize(..2)]),
        ];
        let mut rig = Rig::with(eager(), compacted(&settings));
        let mut writer = rig.init(ID);
        for step in 0..30 {
            let record = |_| match rng.u8(..4) {
                0 => rng.u8(..8).to_string(),
                _ => format!("{}={step}{}", rng.u8(..8), "x".repeat(rng.usize(..300))),
            };
            let records = Vec::from_iter((0..1 + step % 3).map(record));
            let records = Vec::from_iter(records.iter().map(String::as_str));
            match rng.u8(..9) {
                0..2 => _ = rig.put(&records),
                2..4 => writer = rig.transact(ID, writer, &records, true),
                4..6 => {
                    rig.transact(ID, writer, &records, false);
                    rig.broker.clean();
                    writer = rig.finish(ID, writer, false);
                }
                6 => rig.restart(RESTARTS[rng.usize(..3)]),
                _ => rig.wait(MINUTE),
            }
            rig.broker.tick();
            let PartitionStorage { start_offset, end_offset, .. } = rig.storage();
            for isolation in [ReadCommitted, ReadUncommitted] {
                let all = rig.records(0, start_offset, isolation).unwrap();
                let (from, limit) = (rng.i64(start_offset..=end_offset), 1 << rng.u8(..12));
                let expected = Vec::from_iter(all.into_iter().filter(|it| it.0 >= from));
                assert_eq!(rig.step_by_records(from, isolation, limit), expected, "seed {seed}");
            }
        }
    }
}
