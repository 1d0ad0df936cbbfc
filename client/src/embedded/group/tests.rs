//! A consumer in a group that changes to the consumer protocol, which only raw requests can speak.

use std::time::Duration;

use semel_broker::api::ConsumerHeartbeatRequest;
use tokio::time::timeout;

use crate::embedded::Embedded;
use crate::{Client, ConsumerConfig, ConsumerEvent, NewTopic};

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_generation_loses_nothing_when_the_broker_assigns() {
    let embedded = Embedded::in_memory(0, 0);
    let (broker, client) = (embedded.broker(), Client::new(embedded));
    client.admin().create_topic(NewTopic::new("in").partitions(3)).await.unwrap();
    let mut consumer = client.consumer(ConsumerConfig::new().group("g")).await.unwrap();
    consumer.subscribe(["in"]).await.unwrap();
    let event = consumer.next_event().await.unwrap();
    assert_eq!(format!("{event:?}"), "Assigned([in-0, in-1, in-2])");

    for member_id in ["a", "b"] {
        let join = ConsumerHeartbeatRequest {
            group: "g".into(),
            member_id: member_id.into(),
            session_timeout: Duration::from_secs(600),
            rebalance_timeout: Some(Duration::from_secs(600)),
            topics: Some(["in".into()].into()),
            owned: Some([].into()),
            ..ConsumerHeartbeatRequest::default()
        };
        broker.call(join).await.unwrap();
    }
    let event = consumer.next_event().await.unwrap();
    assert!(matches!(&event, ConsumerEvent::Revoked(it) if it.len() == 2), "{event:?}");
    // Its generation jumps once it has given those up.
    let later = timeout(Duration::from_secs(60), consumer.next_event()).await;
    assert!(later.is_err(), "{later:?}");
}
