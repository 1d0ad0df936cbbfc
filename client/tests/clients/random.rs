//! Seeded runs under random faults, checked against a model. A failure names its seed.

use std::collections::BTreeMap;

use fastrand::Rng;
use semel_client::testing::{Fault, Target};
use semel_client::*;
use tokio::time::sleep;

use crate::rig::*;

const SEEDS: u64 = 60;

fn random_config(rng: &mut Rng) -> ProducerConfig {
    ProducerConfig::new()
        .batch_bytes([1, 100, 1_000][rng.usize(..3)])
        .linger(MS * rng.u32(..10))
        .max_in_flight(rng.usize(1..=5))
        .request_timeout([MS * 40, SECOND][rng.usize(..2)])
}

async fn maybe_pause(rng: &mut Rng) {
    if rng.u8(..3) == 0 {
        sleep(MS * rng.u32(..20)).await;
    }
}

/// Lets every stray request arrive.
async fn calm(rig: &Rig) {
    rig.faults.clear();
    sleep(SECOND).await;
    assert!(rig.faults.injected() > 0);
}

/// Returns the number of requests and every record with its time, which identify the run.
async fn idempotent_run(seed: u64, gives_up: bool) -> (u64, Vec<ConsumerRecord>) {
    let (rig, rng) = (Rig::seeded(seed).await, &mut Rng::with_seed(seed));
    let config = random_config(rng).retries(if gives_up { 2 } else { u32::MAX });
    let producer = rig.producer(config).await;
    rig.faults.randomize(seed, 0.4);
    let mut sent = Vec::new();
    for value in numbers(0..150) {
        if gives_up && rng.u8(..25) == 0 {
            rig.faults.inject(Target::Write, Fault::Refuse(ErrorKind::InvalidRecord));
        }
        let at = out(rng.u32(..3));
        sent.push((send(&producer, &at, &value).await, at, value));
        maybe_pause(rng).await;
    }
    let flushed = producer.flush().await;
    assert!(gives_up || flushed.is_ok(), "seed {seed}: {flushed:?}");
    calm(&rig).await;

    let (mut log, mut places) = (Vec::new(), BTreeMap::new());
    for at in (0..3).map(out) {
        let records = rig.records(&at, Isolation::ReadUncommitted).await;
        let values: Vec<usize> = records.iter().map(|r| text(r).parse().unwrap()).collect();
        assert!(values.is_sorted_by(|a, b| a < b), "seed {seed}: {values:?}");
        places.extend(records.iter().map(|r| (text(r), (at.clone(), Some(r.offset)))));
        log.extend(records);
    }
    for (delivery, at, value) in sent {
        let expected = match delivery.await {
            Ok(delivered) => Some((at, delivered.offset)),
            Err(error) if error.action() == Action::OutcomeUnknown => continue,
            Err(_) => None,
        };
        assert_eq!(places.remove(&value), expected, "seed {seed}, record {value}");
    }
    (rig.faults.seen(Target::Any), log)
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_producer_writes_everything_once_and_in_order() {
    for seed in 0..SEEDS {
        assert_eq!(idempotent_run(seed, false).await.1.len(), 150, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_producer_that_gives_up_keeps_order_and_tells_the_truth() {
    for seed in 0..SEEDS {
        idempotent_run(seed, true).await;
    }
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let run = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(idempotent_run(1, true))
    };
    assert_eq!(run(), run());
}

#[tokio::test(start_paused = true)]
async fn readers_see_exactly_the_transactions_that_committed() {
    for seed in 0..SEEDS {
        let rig = Rig::seeded(seed).await;
        rig.faults.randomize(seed, 0.3);
        let committed =
            futures::future::join_all(["a", "b"].map(|id| transactions(&rig, id, seed)));
        let committed = committed.await;
        calm(&rig).await;
        for at in (0..3).map(out) {
            let found = rig.committed(&at).await;
            for (id, committed) in ["a", "b"].into_iter().zip(&committed) {
                let found: Vec<_> = found.iter().filter(|value| value.starts_with(id)).collect();
                let expected = committed.iter().filter(|(to, _)| *to == at).map(|(_, v)| v);
                assert_eq!(found, expected.collect::<Vec<_>>(), "seed {seed}");
            }
        }
    }
}

/// Runs transactions, and returns what those that committed wrote.
async fn transactions(rig: &Rig, id: &str, seed: u64) -> Vec<(TopicPartition, String)> {
    let rng = &mut Rng::with_seed(seed ^ u64::from(id.as_bytes()[0]) << 32);
    // A request that outlived a short timeout could be an init, which would fence its sender.
    let config = random_config(rng).request_timeout(SECOND).transactional_id(id);
    let producer = rig.owner_with(config).await;
    let mut committed = Vec::new();
    for round in 0..15 {
        producer.begin_transaction().unwrap();
        let writes: Vec<_> =
            (0..rng.usize(..8)).map(|n| (out(rng.u32(..3)), format!("{id}{round}.{n}"))).collect();
        for (at, value) in &writes {
            send(&producer, at, value).await;
            maybe_pause(rng).await;
        }
        let ended = if rng.u8(..3) == 0 {
            producer.abort_transaction().await
        } else {
            committed.extend(writes);
            producer.commit_transaction().await
        };
        ended.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
    committed
}

#[tokio::test(start_paused = true)]
async fn a_consume_transform_produce_loop_is_exact_through_faults_and_power_cuts() {
    for seed in 0..SEEDS {
        let (mut rig, rng) = (Rig::seeded(seed).await, &mut Rng::with_seed(seed));
        for at in (0..3).map(input) {
            rig.fill(&at, &numbers(0..25)).await;
        }
        rig.faults.randomize(seed, 0.25);
        let mut lives = 0;
        loop {
            let lifetime = MS * rng.u32(..1_500);
            match tokio::time::timeout(lifetime, copy(&rig, rng)).await {
                Ok(Ok(())) => break,
                Ok(Err(error)) => assert_ne!(error.action(), Action::Fatal, "seed {seed}: {error}"),
                Err(_) if rng.bool() => rig.power_cut(),
                Err(_) => {}
            }
            lives += 1;
            assert!(lives < 500, "seed {seed} makes no progress");
        }
        calm(&rig).await;
        for at in (0..3).map(out) {
            assert_eq!(rig.committed(&at).await, numbers(0..25), "seed {seed}");
        }
    }
}

/// One life of a program that copies each input partition to the output of the same number.
async fn copy(rig: &Rig, rng: &mut Rng) -> Result<(), Error> {
    let config = random_config(rng).transactional_id("copy").retries(rng.u32(1..4));
    let producer = rig.client.producer(config).await?;
    producer.init_transactions().await?;
    let config = read_committed().group("copy").fetch_bytes(rng.usize(1..500));
    let mut consumer = rig.client.consumer(config).await?;
    let inputs = [0, 1, 2].map(input);
    consumer.assign(&inputs).await?;

    while let lag @ 1.. = consumer.lag().await? {
        if rng.u8(..6) == 0 {
            let target = [Target::Write, Target::Commit][rng.usize(..2)];
            rig.faults.inject(target, Fault::Refuse(ErrorKind::Aborted));
        }
        let start = consumer.positions();
        producer.begin_transaction()?;
        let round = async {
            for _ in 0..rng.u64(1..8).min(lag) {
                let read = consumer.recv().await?;
                producer.send(record(&out(read.partition.partition()), &text(&read))).await?;
                producer.send_offsets("copy", consumer.positions()).await?;
                maybe_pause(rng).await;
            }
            producer.commit_transaction().await
        };
        match round.await {
            Err(error) if error.action() == Action::Abort => {
                producer.abort_transaction().await?;
                start.iter().try_for_each(|(at, offset)| consumer.seek(at, offset))?;
            }
            other => other?,
        }
    }
    Ok(())
}
