//! Topics and groups.

use semel_client::*;

use crate::rig::*;

pub async fn topics_are_created_changed_and_deleted(rig: Rig) {
    let (admin, name) = (&rig.admin, &rig.name("t"));
    let topic = NewTopic::new(name).partitions(2).compacted().max_batch_bytes(5_000);
    let topic = topic.replication_factor(1).setting("retention.ms", "-1");
    let created = admin.create_topic(topic.clone()).await.unwrap();
    assert_eq!((created.partitions, created.replication_factor), (2, 1));
    assert_eq!((created.compacted, created.max_batch_bytes), (true, 5_000));
    assert_eq!(admin.describe_topic(name).await.unwrap(), created);
    assert_says(admin.create_topic(topic.clone()).await, ErrorKind::TopicExists, &[name]);
    assert_eq!(admin.ensure_topic(NewTopic::new(name).partitions(7)).await.unwrap(), created);
    let listed = admin.list_topics().await.unwrap();
    assert!(listed.contains(&created) && listed.iter().all(|it| !it.name.starts_with("__")));

    admin.grow_topic(name, 4).await.unwrap();
    assert_eq!(admin.describe_topic(name).await.unwrap().partitions, 4);
    admin
        .alter_topic(name, &[("retention.ms", None), ("segment.ms", Some("60000"))])
        .await
        .unwrap();
    let settings = admin.topic_settings(name).await.unwrap();
    let setting = |name| settings.iter().find(|it| it.name == name).unwrap();
    assert!(setting("retention.ms").is_default);
    assert_eq!((&*setting("segment.ms").value, setting("segment.ms").is_default), ("60000", false));

    admin.delete_topic(name).await.unwrap();
    assert_says(admin.describe_topic(name).await, ErrorKind::UnknownTopic, &[name]);
    for wrong in [topic.clone().replication_factor(9), topic.clone().setting("no.such", "1")] {
        assert_fails(admin.create_topic(wrong).await, ErrorKind::Config, Action::Fatal);
    }
    assert_ne!(admin.ensure_topic(topic).await.unwrap().incarnation, created.incarnation);
}

pub async fn records_are_deleted_but_not_those_of_an_open_transaction(rig: Rig) {
    let (admin, at) = (&rig.admin, &rig.out(0));
    rig.fill(at, &numbers(0..5)).await;
    let producer = rig.owner("t").await;
    begin_with(&producer, at, "open").await;
    assert_eq!(admin.delete_records(at, Some(2)).await.unwrap(), 2);
    assert_says(admin.delete_records(at, Some(6)).await, ErrorKind::Protected, &[]);
    assert_says(admin.delete_records(at, Some(99)).await, ErrorKind::OffsetOutOfRange, &["99"]);
    assert_eq!(admin.delete_records(at, None).await.unwrap(), 5);
    producer.commit_transaction().await.unwrap();
    assert_eq!(rig.committed(at).await, ["open"]);
}

pub async fn groups_are_described_moved_and_deleted(rig: Rig) {
    let (admin, group) = (&rig.admin, &rig.group());
    assert_eq!(admin.group_offsets(group).await.unwrap(), Offsets::new());
    assert_says(admin.describe_group(group).await, ErrorKind::UnknownGroup, &[group]);
    let mut offsets = Offsets::from([(rig.out(1), 4)]);
    offsets.insert_with_metadata(rig.input(0), 7, "naïve");
    admin.set_group_offsets(group, offsets.clone()).await.unwrap();
    assert_eq!(admin.group_offsets(group).await.unwrap(), offsets);
    admin.delete_group_offsets(group, &[rig.out(1)]).await.unwrap();
    offsets.remove(&rig.out(1));
    assert_eq!(admin.group_offsets(group).await.unwrap(), offsets);

    let member = rig.client.join(rig.in_group().instance_id("one"), &rig.name("in")).await.unwrap();
    assert_eq!(assigned(&member).await, [0, 1, 2]);
    let found = admin.describe_group(group).await.unwrap();
    assert_eq!(found.state, GroupState::Stable);
    assert_eq!(found.assignor.as_deref(), Some("cooperative-sticky"));
    assert_eq!(found.members[0].instance_id.as_deref(), Some("one"));
    assert_eq!(found.members[0].partitions, [0, 1, 2].map(|number| rig.input(number)));
    assert_says(admin.set_group_offsets(group, offsets).await, ErrorKind::GroupInUse, &[]);
    assert_says(admin.delete_group(group).await, ErrorKind::GroupInUse, &[]);

    member.leave().await.unwrap();
    let listed = admin.list_groups().await.unwrap();
    assert_eq!(listed.iter().find(|it| it.name == *group).unwrap().state, GroupState::Empty);
    admin.delete_group(group).await.unwrap();
    assert_eq!(admin.group_offsets(group).await.unwrap(), Offsets::new());
}

pub async fn a_missing_topic_is_named(rig: Rig) {
    let (name, unknown) = (&rig.name("none"), ErrorKind::UnknownTopic);
    let producer = rig.producer(ProducerConfig::new()).await;
    for (at, phrase) in [(TopicPartition::new(&**name, 0), name), (rig.out(3), &rig.name("out"))] {
        assert_says(producer.send(record(&at, "v")).await, unknown, &[phrase]);
        assert_says(
            producer.write_all(vec![(at.clone(), buffer(&["v"]))]).await,
            unknown,
            &[phrase],
        );
        let mut consumer = rig.client.consumer(rig.in_group()).await.unwrap();
        assert_says(consumer.assign([&at]).await, unknown, &[phrase]);
        assert_says(rig.admin.delete_records(&at, None).await, unknown, &[phrase]);
    }
    assert_says(rig.admin.describe_topic(name).await, unknown, &[name]);

    let mut consumer = rig.consumer(read_committed(), &[rig.input(0)]).await;
    assert!(consumer.poll_batches(MS).await.unwrap().is_empty());
    rig.admin.delete_topic(&rig.name("in")).await.unwrap();
    assert_says(consumer.recv().await, unknown, &[&rig.name("in")]);
}
