//! Finding the broker, and creating and deleting topics.

use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopicConfig,
};
use kafka_protocol::messages::*;

use crate::messages::*;
use crate::support::*;

/// Each topic's error code and partition count.
async fn describe(client: &mut Connection, request: MetadataRequest) -> Vec<(i16, usize)> {
    let found = client.call(12, request).await;
    found.topics.iter().map(|it| (it.error_code, it.partitions.len())).collect()
}

#[tokio::test(start_paused = true)]
async fn clients_are_sent_to_the_advertised_address() {
    let mut client = Rig::with(config().advertise("broker.example:19092")).connect();
    let broker = client.call(12, metadata([])).await.brokers.remove(0);
    assert_eq!((broker.host.as_str(), broker.port), ("broker.example", 19092));
    let found = client.call(3, FindCoordinatorRequest::default().with_key(text(GROUP))).await;
    assert_eq!((found.host, found.port, found.node_id), (broker.host, 19092, broker.node_id));
}

#[tokio::test(start_paused = true)]
async fn asking_creates_a_topic_if_both_sides_allow_it() {
    let mut client = Rig::with(config().default_partitions(3)).connect();
    let unwilling = metadata(["new"]).with_allow_auto_topic_creation(false);
    assert_eq!(describe(&mut client, unwilling).await, [(3, 0)]);
    assert_eq!(describe(&mut client, metadata(["new", "new"])).await, [(0, 3)]);

    let names = Vec::from_iter((0..250).map(|number| format!("t{number}")));
    for to_ask_again in [50, 0] {
        let found = describe(&mut client, metadata(names.iter().map(String::as_str))).await;
        assert_eq!(found.iter().filter(|it| **it == (5, 0)).count(), to_ask_again);
    }

    let mut client = Rig::with(config().auto_create_topics(false)).connect();
    assert_eq!(describe(&mut client, metadata(["new"])).await, [(3, 0)]);
}

#[tokio::test(start_paused = true)]
async fn each_topic_is_created_or_refused_on_its_own() {
    let setting = |name, value| {
        vec![CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))]
    };
    let on = |broker| {
        vec![CreatableReplicaAssignment::default().with_broker_ids(vec![BrokerId(broker)])]
    };
    let request = create([
        new_topic("a", 4).with_configs(setting("cleanup.policy", "compact")),
        new_topic("b", -1),
        new_topic("c", -1).with_assignments(on(1)),
        new_topic("d", -1).with_assignments(on(2)),
        new_topic("e", 1).with_replication_factor(3),
        new_topic("f", 1).with_configs(setting("no.such.setting", "1")),
        new_topic("g", 1),
        new_topic("g", 2),
        new_topic(TOPIC, 1),
    ]);
    let mut client = Rig::new().connect();
    for validate_only in [true, false] {
        let answer = client.call(7, request.clone().with_validate_only(validate_only)).await;
        let found =
            Vec::from_iter(answer.topics.iter().map(|it| (it.error_code, it.num_partitions)));
        assert_eq!(
            found,
            [(0, 4), (0, 1), (0, 1), (39, -1), (38, -1), (40, -1), (42, -1), (36, -1)]
        );
        let mut settings = answer.topics[0].configs.iter().flatten();
        let policy = settings.find(|it| it.name.as_str() == "cleanup.policy").unwrap();
        assert_eq!((policy.value.as_deref(), policy.config_source), (Some("compact"), 1));
    }

    let names = ["__consumer_offsets", "a", "z"].map(text).into();
    let answer = client.call(5, DeleteTopicsRequest::default().with_topic_names(names)).await;
    assert_eq!(Vec::from_iter(answer.responses.iter().map(|it| it.error_code)), [17, 0, 3]);
    let left = metadata(["a", "b"]).with_allow_auto_topic_creation(false);
    assert_eq!(describe(&mut client, left).await, [(3, 0), (0, 1)]);
}
