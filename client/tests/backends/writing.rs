//! Producers without transactions.

use semel_client::*;

use crate::rig::*;

pub async fn records_come_back_as_they_were_sent(rig: Rig) {
    use Compression::*;
    let (at, long) = (rig.out(1), "long ".repeat(100_000));
    let mut consumer = rig.consumer(ConsumerConfig::new(), std::slice::from_ref(&at)).await;
    for (round, codec) in (0..).zip([None, Gzip, Snappy, Lz4, Zstd]) {
        let producer = rig.producer(ProducerConfig::new().compression(codec)).await;
        let blank = || ProducerRecord::new(at.topic()).partition(1);
        let full = blank().key("k").value(&long).timestamp_ms(42).header("h", "").null_header("h");
        producer.send(full).await.unwrap();
        producer.send(blank().key("").value("")).await.unwrap();
        let last = producer.send(blank()).await.unwrap().await.unwrap();
        assert_eq!((&last.partition, last.offset), (&at, Some(round * 3 + 2)));

        let full = consumer.recv().await.unwrap();
        assert_eq!((full.offset, full.timestamp_ms, text(&full)), (round * 3, 42, long.clone()));
        let headers: Vec<_> = full.headers.iter().map(|it| (&*it.name, it.value.clone())).collect();
        assert_eq!(headers, [("h", Some(Bytes::new())), ("h", Option::None)]);
        for expected in [Some(Bytes::new()), Option::None] {
            let read = consumer.recv().await.unwrap();
            assert_eq!((read.key, read.value), (expected.clone(), expected));
        }
    }
    assert_eq!(consumer.offset_for_time(&at, 43).await.unwrap(), Some(1));
    assert_eq!(consumer.offset_for_time(&at, i64::MAX).await.unwrap(), Option::None);
}

pub async fn keys_go_where_javas_client_puts_them(rig: Rig) {
    let (topic, producer) = (rig.name("wide"), rig.producer(ProducerConfig::new()).await);
    rig.admin.create_topic(NewTopic::new(&topic).partitions(7)).await.unwrap();
    // What Java's murmur2 gives for each key.
    for (key, hash) in
        [("21", -973932308), ("abc", 479470107), ("foobar", -790332482), ("", 275646681)]
    {
        let sent = producer.send(ProducerRecord::new(&topic).key(key).value(key)).await.unwrap();
        let at = TopicPartition::new(&*topic, i32::cast_unsigned(hash & i32::MAX) % 7);
        assert_eq!(sent.await.unwrap().partition, at);
        assert_eq!(rig.committed(&at).await.last().unwrap(), key);
    }
}

pub async fn write_all_gives_each_end(rig: Rig) {
    let writes = vec![
        (rig.out(1), buffer(&numbers(0..15_000))),
        (rig.out(0), buffer(&["other"])),
        (rig.out(2), buffer(&NOTHING)),
        (rig.out(1), buffer(&numbers(15_000..30_000))),
    ];
    let written = rig.producer(ProducerConfig::new()).await.write_all(writes).await.unwrap();
    assert_eq!(written, [(rig.out(1), 15_000), (rig.out(0), 1), (rig.out(1), 30_000)]);
    assert_eq!(rig.committed(&rig.out(1)).await, numbers(0..30_000));
}

pub async fn a_flush_does_not_linger(rig: Rig) {
    let producer = rig.producer(ProducerConfig::new().linger(SECOND * 600)).await;
    producer.send(record(&rig.out(0), "a")).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(rig.committed(&rig.out(0)).await, ["a"]);
}

pub async fn a_small_buffer_loses_nothing(rig: Rig) {
    let config = ProducerConfig::new().buffer_bytes(2_000).linger(SECOND * 600);
    let (producer, at) = (rig.producer(config).await, rig.out(0));
    for value in numbers(0..300) {
        producer.send(record(&at, &value)).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(rig.committed(&at).await, numbers(0..300));
}

pub async fn a_dropped_producer_still_delivers(rig: Rig) {
    let producer = rig.producer(ProducerConfig::new().linger(SECOND * 600)).await;
    let delivery = producer.send(record(&rig.out(0), "a")).await.unwrap();
    drop(producer);
    assert_eq!(delivery.await.unwrap().offset, Some(0));
}

pub async fn a_refused_record_names_its_cause(rig: Rig) {
    let topic = NewTopic::new(rig.name("small")).compacted().max_batch_bytes(2_000);
    let at = &rig.admin.create_topic(topic).await.unwrap().topic_partitions()[0];
    let (producer, large) = (rig.producer(ProducerConfig::new()).await, "x".repeat(3_000));
    assert_says(producer.send(record(at, &large).key("k")).await, ErrorKind::TooLarge, &["2000"]);
    assert_says(producer.send(record(at, "v")).await, ErrorKind::InvalidRecord, &["key"]);

    let mut unchecked = RecordBuffer::new(usize::MAX);
    unchecked.push(5, Some(b"k"), Some(large.as_bytes()), &[]).unwrap();
    let refused = producer.write_all(vec![(at.clone(), unchecked)]).await;
    assert_says(refused, ErrorKind::TooLarge, &[at.topic()]);
    producer.send(record(at, "fits").key("k")).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(rig.committed(at).await, ["fits"]);
}

pub async fn batches_fit_a_topic_with_a_small_limit(rig: Rig) {
    let topic = NewTopic::new(rig.name("narrow")).partitions(2).max_batch_bytes(4_000);
    let at = rig.admin.create_topic(topic).await.unwrap().topic_partitions();
    let values = Vec::from_iter((0..900).map(|number| format!("{number:0100}")));
    let writes = |values: &[String]| {
        let halves = values.chunks(150).flat_map(|half| at.iter().map(move |at| (at, half)));
        Vec::from_iter(halves.map(|(at, half)| {
            let mut buffer = RecordBuffer::new(4_000);
            half.iter().for_each(|it| buffer.push(5, None, Some(it.as_bytes()), &[]).unwrap());
            (at.clone(), buffer)
        }))
    };
    let producer = rig.producer(ProducerConfig::new().linger(SECOND * 600)).await;
    for value in &values[..300] {
        for at in &at {
            producer.send(record(at, value)).await.unwrap();
        }
    }
    producer.flush().await.unwrap();
    producer.write_all(writes(&values[300..600])).await.unwrap();
    rig.owner("t").await.transact(writes(&values[600..]), None).await.unwrap();
    for at in &at {
        assert_eq!(rig.committed(at).await, values);
    }
}
