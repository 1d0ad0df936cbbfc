//! Members come, go, stall and lose requests while they copy a topic exactly once.

use fastrand::Rng;
use futures::future::select_all;
use semel_client::*;
use tokio::time::{sleep, timeout};

use crate::rig::*;

const RECORDS: usize = 30;

#[tokio::test(start_paused = true)]
async fn a_changing_group_copies_each_record_once_and_in_order() {
    let seeds = std::env::var("SEMEL_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut power_cuts = 0;
    for seed in 0..seeds {
        let (mut rig, mut rng) = (Rig::seeded(seed).await, Rng::with_seed(seed));
        for at in (0..3).map(input) {
            rig.fill(&at, &numbers(0..RECORDS)).await;
        }
        let assignor = [Assignor::CooperativeSticky, Assignor::Range][rng.usize(..2)];
        rig.faults.randomize(seed, 0.1);
        for era in 0.. {
            let length = MS * rng.u32(500..5_000);
            let workers = (0..3).map(|number| work(&rig, number, assignor, rng.fork()));
            if let Ok((error, ..)) = timeout(length, select_all(workers.map(Box::pin))).await {
                panic!("seed {seed}: {error}");
            }
            let done = rig.direct.admin().group_offsets("copy").await.unwrap();
            if done.iter().map(|(_, offset)| offset as usize).sum::<usize>() == 3 * RECORDS {
                break;
            }
            assert!(era < 100, "seed {seed} makes no progress");
            rig.power_cut();
            power_cuts += 1;
        }
        rig.faults.clear();
        // Whatever is still open times out.
        sleep(SECOND * 10).await;
        for at in (0..3).map(out) {
            assert_eq!(rig.committed(&at).await, numbers(0..RECORDS), "seed {seed}");
        }
    }
    assert!(power_cuts >= seeds, "the copies end too soon to meet power cuts");
}

/// Restarts a worker for ever, unless it fails in a way that it should not.
async fn work(rig: &Rig, number: u32, assignor: Assignor, mut rng: Rng) -> Error {
    loop {
        sleep(MS * rng.u32(..1_000)).await;
        let mut config = (read_committed().group("copy").assignor(assignor))
            .fetch_bytes(rng.usize(1..300))
            .session_timeout(MS * 600)
            .max_poll_interval(MS * 800);
        if number == 0 {
            config = config.instance_id("steady");
        }
        match timeout(MS * rng.u32(..6_000), copy(rig, number, config, &mut rng)).await {
            Ok(Err(error)) if error.action() == Action::Fatal => return error,
            _ => {}
        }
    }
}

async fn copy(rig: &Rig, number: u32, config: ConsumerConfig, rng: &mut Rng) -> Result<(), Error> {
    let owner = ProducerConfig::new().transactional_id(format!("copy-{number}"));
    let producer = rig.client.producer(owner.transaction_timeout(SECOND * 4)).await?;
    producer.init_transactions().await?;
    let mut consumer = rig.client.consumer(config).await?;
    consumer.subscribe(["in"]).await?;
    loop {
        let mut next = Some(consumer.recv().await?);
        producer.begin_transaction()?;
        let round = async {
            while let Some(read) = next.take() {
                producer.send(record(&out(read.partition.partition()), &text(&read))).await?;
                let longest = if rng.u8(..12) == 0 { 2_000 } else { 100 };
                sleep(MS * rng.u32(..longest)).await;
                if rng.bool() {
                    next = timeout(MS * 300, consumer.recv()).await.ok().transpose()?;
                }
            }
            producer.send_offsets(consumer.group_metadata()?, consumer.positions()).await?;
            sleep(MS * rng.u32(..100)).await;
            producer.commit_transaction().await
        };
        match round.await {
            Err(error) if error.action() == Action::Abort => {
                producer.abort_transaction().await?;
                consumer.rewind().await?;
            }
            other => other?,
        }
    }
}
