//! OAuth and ACLs, which only Apache Kafka has.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use semel_client::*;

use crate::rig::*;

/// The token is that of a user whom the cluster allows nothing.
pub async fn a_token_logs_in_and_a_denied_acl_is_named(rig: Rig) {
    let (token, asked) = (from_interop("INTEROP_TOKEN"), Arc::new(AtomicUsize::new(0)));
    let count = asked.clone();
    let config = KafkaConfig::new(from_interop("INTEROP_OAUTH_BROKERS"))
        .set("security.protocol", "sasl_plaintext")
        .oauth_tokens(move || {
            count.fetch_add(1, Ordering::Relaxed);
            Ok::<_, Infallible>(OAuthToken::new(&token, "guest", SystemTime::now() + SECOND * 5))
        });
    let (guest, denied, at) = (Client::kafka(config).await.unwrap(), ErrorKind::Denied, rig.out(0));
    let (topic, group, id) = (at.topic(), &*rig.group(), &*rig.name("t"));

    assert_says(guest.admin().describe_topic(topic).await, denied, &[topic, "ACL"]);
    let new = NewTopic::new(rig.name("new"));
    assert_says(guest.admin().create_topic(new).await, denied, &[&rig.name("new"), "ACL"]);
    assert_says(guest.admin().group_offsets(group).await, denied, &[group, "ACL"]);
    let producer = guest.producer(ProducerConfig::new()).await.unwrap();
    assert_says(producer.send(record(&at, "v")).await, denied, &[topic, "ACL"]);
    let producer = guest.producer(ProducerConfig::new().transactional_id(id)).await.unwrap();
    assert_says(producer.init_transactions().await, denied, &[id, "ACL"]);
    let mut consumer = guest.consumer(rig.in_group()).await.unwrap();
    assert_says(consumer.assign([&at]).await, denied, &[topic, "ACL"]);
    consumer.subscribe([topic]).await.unwrap();
    assert_says(consumer.recv().await, denied, &[group, "ACL"]);

    until(async || asked.load(Ordering::Relaxed) > 1).await;
}
