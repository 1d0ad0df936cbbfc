//! Fetches and offset look-ups.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use semel_broker::Broker;
use semel_broker::api::IsolationLevel::{ReadCommitted, ReadUncommitted};
use semel_broker::api::*;
use semel_storage::batch::{BatchBuilder, Compression, RecordBatch};
use semel_storage::disk::SimDisk;
use tokio::time::Instant;

use crate::support::*;

fn waiting(number: i32, offset: i64, max_wait: Duration) -> FetchRequest {
    FetchRequest { max_wait, ..fetch(number, offset, ReadCommitted) }
}

fn headers(fetched: &FetchedPartition) -> Vec<(i64, i64)> {
    let batches = RecordBatch::split(fetched.batches.clone()).map(Result::unwrap);
    batches.map(|batch| (batch.header().base_offset, batch.header().next_offset())).collect()
}

#[test]
fn read_committed_stops_at_the_oldest_open_transaction() {
    let rig = Rig::new();
    let (older, newer) = (rig.init("older"), rig.init("newer"));
    rig.produce(0, plain(&["before"])).unwrap();
    rig.write("older", older, 0, 0, "older");
    rig.write("newer", newer, 0, 0, "newer");
    rig.produce(0, plain(&["behind"])).unwrap();
    assert_eq!((rig.watermarks(0), rig.committed(0)), ((1, 4), vec!["before".into()]));
    assert_eq!(rig.uncommitted(0).len(), 4);
    let beyond = rig.fetch(0, 3, ReadCommitted).unwrap();
    assert_eq!((beyond.batches.len(), beyond.last_stable_offset, beyond.high_watermark), (0, 1, 4));

    rig.end("older", older, true).unwrap();
    assert_eq!(rig.watermarks(0), (2, 5));
    rig.end("newer", newer, false).unwrap();
    assert_eq!(rig.watermarks(0), (6, 6));
    assert_eq!(rig.committed(0), ["before", "older", "behind"]);
}

#[test]
fn a_fetch_lists_exactly_the_aborted_transactions_that_overlap_it() {
    for how in RESTARTS {
        let mut rig = Rig::with(config(), TopicConfig::default().segment_bytes(1024));
        let ids = ["a", "b", "c"];
        let producers = ids.map(|id| rig.init(id));
        let (mut rng, mut sequences) = (fastrand::Rng::with_seed(3), [0; 3]);
        let (mut open, mut aborted) = ([None; 3], Vec::new());
        for turn in (0..90).map(|_| None).chain((0..3).map(Some)) {
            let who = turn.unwrap_or_else(|| rng.usize(..3));
            if let Some(first_offset) = open[who].take_if(|_| turn.is_some() || rng.bool()) {
                let (commit, marker) = (rng.bool(), rig.watermarks(0).1);
                rig.end(ids[who], producers[who], commit).unwrap();
                let transaction =
                    AbortedTransaction { producer_id: producers[who].id, first_offset };
                aborted.extend((!commit).then_some((transaction, marker)));
            } else if turn.is_none() {
                open[who].get_or_insert(rig.write(
                    ids[who],
                    producers[who],
                    0,
                    sequences[who],
                    "x",
                ));
                sequences[who] += 1;
            }
        }
        aborted.sort_by_key(|(transaction, _)| transaction.first_offset);
        rig.restart(how);

        for (from, max_bytes) in (0..rig.watermarks(0).1).flat_map(|from| [(from, 1), (from, 300)])
        {
            let request = FetchRequest { max_bytes, ..fetch(0, from, ReadCommitted) };
            let fetched = rig.call(request).unwrap().partitions.remove(0).unwrap();
            let until = headers(&fetched).last().unwrap().1;
            let overlapping =
                aborted.iter().filter(|(it, marker)| it.first_offset < until && *marker >= from);
            assert_eq!(fetched.aborted, overlapping.map(|it| it.0).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_fetch_keeps_to_its_limits_but_returns_at_least_one_batch() {
    let mut rig = Rig::new();
    let size = plain(&["a", "b"]).len();
    for number in [0, 0, 0, 1] {
        rig.produce(number, plain(&["a", "b"])).unwrap();
    }
    for _from_memory_then_from_files in 0..2 {
        let limited = |each, max_bytes| {
            let wanted = |number| FetchPartition {
                partition: partition(number),
                offset: 1,
                max_bytes: each,
            };
            let partitions = vec![wanted(0), wanted(1)];
            let request = FetchRequest { partitions, max_bytes, ..fetch(0, 0, ReadUncommitted) };
            let fetched = rig.call(request).unwrap().partitions;
            fetched.into_iter().map(|it| headers(&it.unwrap()).len()).collect::<Vec<_>>()
        };
        assert_eq!(limited(0, 0), [1, 0]);
        assert_eq!(limited(1, usize::MAX), [1, 0]);
        assert_eq!(limited(3 * size - 1, usize::MAX), [2, 1]);
        assert_eq!(limited(usize::MAX, 3 * size), [3, 0]);
        assert_eq!(limited(usize::MAX, usize::MAX), [3, 1]);
        rig.restart(Restart::Clean);
    }
}

#[test]
fn an_offset_outside_the_log_or_an_unknown_partition_is_an_error() {
    let rig = Rig::new();
    rig.produce(0, plain(&["a"])).unwrap();
    assert!(rig.fetch(0, 1, ReadCommitted).unwrap().batches.is_empty());
    for (number, offset, expected) in
        [(0, 2, 1), (0, -1, 1), (0, i64::MAX, 1), (2, 0, 3), (-1, 0, 3)]
    {
        assert_eq!(code(rig.fetch(number, offset, ReadCommitted)), expected);
    }
}

#[test]
fn every_offset_and_time_is_found_across_segments_with_or_without_indexes() {
    let mut rig = Rig::with(config(), TopicConfig::default().segment_bytes(300 << 10));
    let (mut rng, mut times) = (fastrand::Rng::with_seed(5), Vec::new());
    for number in 0..150 {
        let mut builder = BatchBuilder::new();
        let size = if rng.u8(..12) == 0 { 25_000 } else { rng.usize(..2_000) };
        for _ in 0..rng.usize(1..5) {
            times.push(number * 10 + rng.i64(0..40));
            builder.push(times[times.len() - 1], None, Some(&vec![b'x'; size]), &[]);
        }
        let codec = if number % 7 == 0 { Compression::Lz4 } else { Compression::None };
        rig.produce(0, builder.finish(codec, None).into_bytes()).unwrap();
    }
    for how in [Restart::PowerCut, Restart::Clean, Restart::WithoutCaches] {
        for offset in (0..times.len() as i64).rev() {
            let request = FetchRequest { max_bytes: 1, ..fetch(0, offset, ReadUncommitted) };
            let found = headers(&rig.call(request).unwrap().partitions.remove(0).unwrap());
            assert!(matches!(found[..], [(first, next)] if (first..next).contains(&offset)));
        }
        for time in (0..1_600).step_by(37) {
            let expected = (0..).zip(&times).find(|(_, at)| **at >= time);
            let expected =
                expected.map(|(offset, at)| ListedOffset { offset, timestamp: Some(*at) });
            assert_eq!(rig.list(0, OffsetSpec::Timestamp(time), ReadCommitted), Ok(expected));
        }
        assert_eq!(rig.list(0, OffsetSpec::Earliest, ReadCommitted).unwrap().unwrap().offset, 0);
        rig.restart(how);
    }
}

#[test]
fn a_search_by_time_stops_where_the_reader_would_and_skips_markers() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    rig.write(ID, producer, 0, 0, "at time 1");
    assert_eq!(rig.list(0, OffsetSpec::Timestamp(1), ReadCommitted), Ok(None));
    assert!(rig.list(0, OffsetSpec::Timestamp(1), ReadUncommitted).unwrap().is_some());
    rig.end(ID, producer, true).unwrap();
    assert_eq!(rig.list(0, OffsetSpec::Timestamp(2), ReadCommitted), Ok(None));
}

#[test]
fn a_fetch_at_the_tail_reads_no_file() {
    let rig = Rig::new();
    rig.call(round(rig.init(ID), &[(0, "a")])).unwrap();
    let bytes_read = rig.disk.bytes_read();
    assert_eq!(rig.committed(0), ["a"]);
    assert_eq!(rig.disk.bytes_read(), bytes_read);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_fetch_wakes_on_the_commit_and_not_on_the_write() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    let mut cancelled = Box::pin(rig.broker.call(waiting(0, 0, TIMEOUT)));
    assert!(poll(cancelled.as_mut()).is_none());
    drop(cancelled);
    let (started, reader) = (Instant::now(), tokio::spawn(rig.broker.call(waiting(0, 0, TIMEOUT))));
    tokio::time::sleep(Duration::from_secs(1)).await;
    rig.write(ID, producer, 0, 0, "a");
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(!reader.is_finished());

    rig.end(ID, producer, true).unwrap();
    let fetched = reader.await.unwrap().unwrap().partitions.remove(0).unwrap();
    assert_eq!((headers(&fetched).len(), started.elapsed()), (2, Duration::from_secs(2)));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_wants_more_returns_what_there_is_when_its_time_is_up() {
    let rig = Rig::new();
    rig.produce(0, plain(&["a"])).unwrap();
    let started = Instant::now();
    let request = FetchRequest { min_bytes: 1_000, ..waiting(0, 0, TIMEOUT) };
    let fetched = rig.broker.call(request).await.unwrap().partitions.remove(0).unwrap();
    assert_eq!((headers(&fetched).len(), started.elapsed()), (1, TIMEOUT));
}

#[tokio::test(start_paused = true)]
async fn a_dead_producers_timeout_frees_a_waiting_reader() {
    let (disk, clock) = (Arc::new(SimDisk::new(1)), Arc::new(TokioClock::new()));
    let broker = Broker::open_with(disk, clock, config()).unwrap();
    let config = TopicConfig::default();
    broker.call(CreateTopicRequest { name: TOPIC.into(), partitions: 1, config }).await.unwrap();
    let producer = broker.call(init(ID, None)).await.unwrap();
    broker.call(TransactRequest { commit: false, ..round(producer, &[(0, "a")]) }).await.unwrap();

    let started = Instant::now();
    let fetched = broker.call(waiting(0, 0, Duration::MAX)).await.unwrap().partitions.remove(0);
    assert_eq!((fetched.unwrap().aborted.len(), started.elapsed()), (1, TIMEOUT));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_fetch_ends_when_its_topic_is_deleted_or_the_broker_closes() {
    let rig = Rig::new();
    let mut reader = pin!(rig.broker.call(waiting(0, 0, Duration::MAX)));
    assert!(poll(reader.as_mut()).is_none());
    rig.call(DeleteTopicRequest { name: TOPIC.into() }).unwrap();
    assert_eq!(code(poll(reader).unwrap().unwrap().partitions.remove(0)), 3);

    let rig = Rig::new();
    let mut reader = pin!(rig.broker.call(waiting(0, 0, Duration::MAX)));
    assert!(poll(reader.as_mut()).is_none());
    drop(rig);
    assert_eq!(code(poll(reader).unwrap()), 8);
}
