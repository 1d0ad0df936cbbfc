//! Replication, on a cluster of three brokers whose default is three replicas.

use semel_client::*;

use crate::rig::*;

pub async fn three_replicas_need_two_in_sync(rig: Rig) {
    let config = KafkaConfig::new(from_interop("INTEROP_BROKERS")).replication_factor(2);
    let frugal = Client::kafka(config).await.unwrap().admin();
    let topic = |name| NewTopic::new(rig.name(name));
    let cases = [
        (&rig.admin, topic("a"), 3, "2"),
        (&rig.admin, topic("b").setting("min.insync.replicas", "1"), 3, "1"),
        (&frugal, topic("c"), 2, "1"),
        (&frugal, topic("d").replication_factor(3), 3, "2"),
    ];
    for (admin, topic, replicas, in_sync) in cases {
        let created = admin.create_topic(topic).await.unwrap();
        let settings = admin.topic_settings(&created.name).await.unwrap();
        let setting = settings.iter().find(|it| it.name == "min.insync.replicas").unwrap();
        assert_eq!((created.replication_factor, &*setting.value), (replicas, in_sync));
    }
}
