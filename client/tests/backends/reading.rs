//! Consumers that assign their own partitions.

use std::slice;
use std::time::Duration;

use futures::FutureExt;
use semel_client::*;

use crate::rig::*;

pub async fn positions_pass_markers_and_aborted_records(rig: Rig) {
    let (producer, at) = (rig.owner("t").await, &rig.out(0));
    let mut consumer = rig.consumer(read_committed(), slice::from_ref(at)).await;
    for (value, commits) in [("a", true), ("b", false), ("c", true), ("d", false)] {
        begin_with(&producer, at, value).await;
        match commits {
            true => producer.commit_transaction().await.unwrap(),
            false => producer.abort_transaction().await.unwrap(),
        }
    }
    let (first, second) = (consumer.recv().await.unwrap(), consumer.recv().await.unwrap());
    assert_eq!(
        [(first.offset, text(&first)), (second.offset, text(&second))],
        [(0, "a".into()), (4, "c".into())]
    );
    assert_eq!(read_to(&mut consumer, at, 8).await, NOTHING);
    assert_eq!((consumer.position(at), consumer.has_backlog()), (Some(8), false));
    assert_eq!(consumer.lag().await.unwrap(), 0);

    let mut consumer = rig.consumer(ConsumerConfig::new(), slice::from_ref(at)).await;
    assert_eq!(read_to(&mut consumer, at, 8).await, ["a", "b", "c", "d"]);
}

pub async fn reading_until_the_end_stops_where_only_aborted_records_are_left(rig: Rig) {
    let (producer, all) = (rig.owner("t").await, [rig.out(0), rig.input(0), rig.input(1)]);
    rig.fill(&all[1], &["a", "b"]).await;
    rig.fill(&all[2], &["paused"]).await;
    begin_with(&producer, &all[0], "aborted").await;
    producer.abort_transaction().await.unwrap();
    let mut consumer = rig.consumer(read_committed(), &all).await;
    consumer.pause(&all[2..]).unwrap();
    let ends: Offsets = all.iter().cloned().zip([2, 2, 1]).collect();
    let mut read = Vec::new();
    while let Some(record) = consumer.recv_until(&ends).await.unwrap() {
        read.push(text(&record));
    }
    assert_eq!(read, ["a", "b"]);
    assert_eq!(all.each_ref().map(|at| consumer.position(at)), [Some(2), Some(2), Some(0)]);

    rig.fill(&all[1], &["c"]).await;
    assert!(consumer.recv_until(&ends).await.unwrap().is_none());
    assert_eq!(text(&consumer.recv().await.unwrap()), "c");
}

pub async fn the_end_depends_on_the_isolation(rig: Rig) {
    let (producer, at) = (rig.owner("t").await, &rig.out(0));
    rig.fill(at, &["before"]).await;
    begin_with(&producer, at, "open").await;
    rig.fill(at, &["behind"]).await;
    assert_eq!(rig.end(at, read_committed()).await, 1);
    assert_eq!(rig.end(at, ConsumerConfig::new()).await, 3);

    let mut consumer = rig.consumer(read_committed(), slice::from_ref(at)).await;
    assert_eq!(read_to(&mut consumer, at, 1).await, ["before"]);
    assert!(!consumer.has_backlog());
    producer.commit_transaction().await.unwrap();
    assert_eq!(read_to(&mut consumer, at, 4).await, ["open", "behind"]);
}

pub async fn the_first_answer_tells_of_unread_records(rig: Rig) {
    let all = [0, 1, 2].map(|number| rig.input(number));
    let wide: Vec<_> = (0..400).map(|number| format!("{number:1000}")).collect();
    rig.fill(&all[0], &wide).await;
    rig.fill(&all[1], &wide).await;
    let mut consumer = rig.consumer(read_committed().fetch_bytes(1), &all).await;
    for end in [400, 800] {
        // Neither partition may look finished before it is, even after the log has grown.
        loop {
            consumer.poll_batches(Duration::ZERO).await.unwrap();
            let started = |at| end == 400 || consumer.position(at) > Some(400);
            for at in all[..2].iter().filter(|at| started(at)) {
                assert_eq!(consumer.has_backlog_in(at), consumer.position(at) < Some(end), "{at}");
            }
            assert!(!consumer.has_backlog_in(&all[2]));
            if all[..2].iter().all(|at| consumer.position(at) == Some(end)) {
                break;
            }
            tokio::time::sleep(MS).await;
        }
        consumer.pause(&all[..2]).unwrap();
        // A transaction, so that all of it becomes readable at one moment.
        let writes = all[..2].iter().map(|at| (at.clone(), buffer(&wide[1..]))).collect();
        rig.owner("t").await.transact(writes, None).await.unwrap();
        consumer.resume(&all[..2]).unwrap();
    }
}

pub async fn seeks_pauses_and_dropped_polls_lose_nothing(rig: Rig) {
    const RECORDS: i64 = 20_000;
    let all = [rig.input(0), rig.input(1)];
    for at in &all {
        rig.fill(at, &numbers(0..RECORDS as usize)).await;
    }
    let config = read_committed().partition_fetch_bytes(8 << 10);
    let (mut consumer, mut random) =
        (rig.consumer(config, &all).await, fastrand::Rng::with_seed(7));
    let (mut expected, mut seeks) = ([0, 0], 0);
    while expected != [RECORDS; 2] {
        let one = random.usize(..2);
        match random.u8(..12) {
            0 if seeks < 12 => {
                (expected[one], seeks) = (random.i64(0..RECORDS), seeks + 1);
                consumer.seek(&all[one], expected[one]).unwrap();
            }
            1 => consumer.pause(&all[one..=one]).unwrap(),
            2..5 => consumer.resume(&all).unwrap(),
            _ => {}
        }
        let polled = match random.bool() {
            true => consumer.poll_batches(MS).now_or_never().unwrap_or(Ok(Vec::new())),
            false => consumer.poll_batches(MS).await,
        };
        for batch in polled.unwrap() {
            let next = &mut expected[batch.partition().partition() as usize];
            for record in batch.records_from(batch.start()).map(Result::unwrap) {
                assert_eq!(
                    (record.offset, record.value),
                    (*next, Some(next.to_string().as_bytes()))
                );
                *next += 1;
            }
        }
        assert_eq!(all.each_ref().map(|at| consumer.position(at).unwrap()), expected);
    }
    assert!(seeks > 0);
}

pub async fn deleted_input_is_never_skipped(rig: Rig) {
    let at = &rig.input(0);
    rig.fill(at, &numbers(0..10)).await;
    let mut consumer = rig.consumer(read_committed(), slice::from_ref(at)).await;
    rig.admin.delete_records(at, Some(6)).await.unwrap();
    for _ in 0..2 {
        let phrases = [&*at.to_string(), "offset 0", "6"];
        assert_says(consumer.recv().await, ErrorKind::OffsetOutOfRange, &phrases);
    }
    consumer.seek(at, 50).unwrap();
    assert_says(consumer.recv().await, ErrorKind::OffsetOutOfRange, &["offset 50", "10"]);
    consumer.seek(at, 6).unwrap();
    assert_eq!(read_to(&mut consumer, at, 10).await, numbers(6..10));
}

pub async fn nothing_is_committed_unasked(rig: Rig) {
    let at = &rig.input(0);
    rig.fill(at, &numbers(0..3)).await;
    let mut consumer = rig.client.consumer(rig.in_group()).await.unwrap();
    consumer.subscribe([at.topic()]).await.unwrap();
    consumer.recv().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(rig.admin.group_offsets(&rig.group()).await.unwrap(), Offsets::new());

    let mut consumer = rig.consumer(rig.in_group(), slice::from_ref(at)).await;
    assert_eq!(text(&consumer.recv().await.unwrap()), "0");
    consumer.commit().await.unwrap();
    let mut next = rig.consumer(rig.in_group(), slice::from_ref(at)).await;
    assert_eq!(text(&next.recv().await.unwrap()), "1");
}

pub async fn a_new_partition_can_be_read_and_written(rig: Rig) {
    let (producer, old, new) = (rig.producer(ProducerConfig::new()).await, rig.out(0), rig.out(3));
    producer.write_all(vec![(old.clone(), buffer(&["old"]))]).await.unwrap();
    let mut consumer = rig.consumer(read_committed(), slice::from_ref(&old)).await;
    consumer.recv().await.unwrap();
    rig.admin.grow_topic(old.topic(), 4).await.unwrap();
    producer.write_all(vec![(new.clone(), buffer(&["new"]))]).await.unwrap();
    consumer.assign([new]).await.unwrap();
    assert_eq!(text(&consumer.recv().await.unwrap()), "new");
}
