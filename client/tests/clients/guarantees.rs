//! Each guarantee under the same mishaps, with the loss or repeat that the weaker ones allow.

use semel_client::testing::{Fault, Target};
use semel_client::*;

use crate::rig::*;

/// Sends `a`, `b` and `c`. The request for `a` is lost, and so is the reply for `b`.
async fn log_after_losses(config: ProducerConfig) -> Vec<String> {
    let rig = Rig::new().await;
    let producer = rig.producer(config).await;
    for (value, fault) in [("a", Fault::LoseRequest), ("b", Fault::LoseReply), ("c", Fault::None)] {
        rig.faults.inject(Target::Write, fault);
        send(&producer, &out(0), value).await;
        let _ = producer.flush().await;
    }
    rig.everything(&out(0)).await
}

#[tokio::test(start_paused = true)]
async fn a_producer_without_retries_can_lose() {
    assert_eq!(log_after_losses(ProducerConfig::new().retries(0)).await, ["b", "c"]);
    assert_eq!(log_after_losses(ProducerConfig::new().acks(Acks::None)).await, ["b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_retries_can_repeat() {
    for config in
        [ProducerConfig::new().idempotent(false), ProducerConfig::new().acks(Acks::Leader)]
    {
        assert_eq!(log_after_losses(config).await, ["a", "b", "b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_producer_does_neither() {
    assert_eq!(log_after_losses(ProducerConfig::new()).await, ["a", "b", "c"]);
}

/// Copies `a`, `b` and `c`, losing power between the two halves of handling `b`.
async fn copy_with_a_crash(commit_first: bool) -> Vec<String> {
    let mut rig = Rig::new().await;
    rig.fill(&input(0), &["a", "b", "c"]).await;
    for crashes in [true, false] {
        let producer = rig.producer(ProducerConfig::new()).await;
        let mut consumer = rig.consumer(ConsumerConfig::new().group("g"), &[input(0)]).await;
        'life: while consumer.lag().await.unwrap() > 0 {
            let value = text(&consumer.recv().await.unwrap());
            for commits in [commit_first, !commit_first] {
                if commits {
                    consumer.commit().await.unwrap();
                } else {
                    send(&producer, &out(0), &value).await.await.unwrap();
                }
                if crashes && value == "b" {
                    break 'life;
                }
            }
        }
        rig.power_cut();
    }
    rig.everything(&out(0)).await
}

#[tokio::test(start_paused = true)]
async fn committing_before_processing_can_lose() {
    assert_eq!(copy_with_a_crash(true).await, ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn committing_after_processing_can_repeat_even_with_idempotence() {
    assert_eq!(copy_with_a_crash(false).await, ["a", "b", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_does_neither() {
    let mut rig = Rig::new().await;
    rig.fill(&input(0), &["a", "b", "c"]).await;
    for crashes in [true, false] {
        let producer = rig.owner("t").await;
        let mut consumer = rig.consumer(read_committed().group("g"), &[input(0)]).await;
        while consumer.lag().await.unwrap() > 0 {
            let value = text(&consumer.recv().await.unwrap());
            producer.begin_transaction().unwrap();
            producer.send_offsets("g", consumer.positions()).await.unwrap();
            send(&producer, &out(0), &value).await.await.unwrap();
            if crashes && value == "b" {
                break;
            }
            producer.commit_transaction().await.unwrap();
        }
        rig.power_cut();
    }
    assert_eq!(rig.everything(&out(0)).await, ["a", "b", "b", "c"]);
    assert_eq!(rig.committed(&out(0)).await, ["a", "b", "c"]);
}
