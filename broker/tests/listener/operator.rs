//! Settings, partitions, records and transactions, as Kafka's tools manage them.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;
use semel_storage::batch::{Compression, ProducerStamp};

use crate::messages::*;
use crate::support::*;

fn settings_of(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind);
    let resource = resource.with_resource_name(text(name)).with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource; 2])
}

/// The settings that were chosen for [`TOPIC`].
async fn chosen(client: &mut Connection, version: i16) -> Vec<String> {
    let mut results = client.call(version, settings_of(2, TOPIC)).await.results;
    assert_eq!(results.len(), 1);
    let set = results.remove(0).configs.into_iter().filter(|it| it.config_source == 1);
    set.map(|it| format!("{}={}", it.name, it.value.unwrap())).collect()
}

fn change(
    kind: i8,
    name: &str,
    operation: i8,
    value: Option<&str>,
) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let setting = AlterableConfig::default().with_name(text(name)).with_value(value.map(text));
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(TOPIC))
        .with_configs(vec![setting.with_config_operation(operation)]);
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

#[tokio::test(start_paused = true)]
async fn settings_are_changed_one_by_one_or_replaced() {
    let mut client = Rig::new().connect();
    for (request, expected) in [
        (change(2, "retention.ms", 0, Some("5")), 0),
        (change(2, "retention.ms", 0, Some("6")).with_validate_only(true), 0),
        (change(2, "cleanup.policy", 2, Some("compact")), 0),
        (change(2, "cleanup.policy", 3, Some("delete")), 0),
        (change(2, "segment.ms", 0, Some("5")), 0),
        (change(2, "segment.ms", 1, None), 0),
        (change(2, "segment.ms", 0, Some("soon")), 40),
        (change(2, "segment.ms", 0, None), 42),
        (change(2, "segment.ms", 9, Some("5")), 42),
        (change(4, "segment.ms", 0, Some("5")), 42),
    ] {
        let answer = client.call(1, request.clone()).await;
        assert_eq!(answer.responses[0].error_code, expected, "{request:?}");
    }
    for version in 1..=4 {
        assert_eq!(
            chosen(&mut client, version).await,
            ["cleanup.policy=compact", "retention.ms=5"]
        );
    }

    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let only = AlterableConfig::default().with_name(text("flush.ms")).with_value(Some(text("7")));
    let resource = AlterConfigsResource::default().with_resource_type(2);
    let resource = resource.with_resource_name(text(TOPIC)).with_configs(vec![only]);
    for (version, copies, expected) in [(0, 2, 42), (2, 1, 0)] {
        let request = AlterConfigsRequest::default().with_resources(vec![resource.clone(); copies]);
        assert_eq!(client.call(version, request).await.responses[0].error_code, expected);
    }
    assert_eq!(chosen(&mut client, 4).await, ["flush.ms=7"]);
}

#[tokio::test(start_paused = true)]
async fn the_brokers_settings_can_be_read() {
    let mut client = Rig::with(config().default_partitions(6)).connect();
    let mut request = settings_of(4, "1");
    request.resources[0].configuration_keys = Some(vec![text("num.partitions")]);
    let configs = client.call(4, request).await.results.remove(0).configs;
    assert_eq!(
        (configs.len(), configs[0].value.as_deref(), configs[0].read_only),
        (1, Some("6"), true)
    );
    for (kind, name, expected) in [(4, "", 0), (4, "2", 42), (8, "1", 42), (2, "missing", 3)] {
        assert_eq!(client.call(4, settings_of(kind, name)).await.results[0].error_code, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_are_added_on_this_broker_only() {
    let mut client = Rig::new().connect();
    for (version, count, brokers, expected) in [
        (0, 2, &[][..], 37),
        (1, i32::MAX, &[], 37),
        (2, 3, &[2], 39),
        (3, 4, &[1], 39),
        (3, 3, &[1], 0),
        (0, 5, &[], 0),
    ] {
        let on =
            |id: &i32| CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(*id)]);
        let topic = CreatePartitionsTopic::default()
            .with_name(text(TOPIC))
            .with_count(count)
            .with_assignments((!brokers.is_empty()).then(|| brokers.iter().map(on).collect()));
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        assert_eq!(client.call(version, request).await.results[0].error_code, expected);
    }
    assert_eq!(client.call(12, metadata([TOPIC])).await.topics[0].partitions.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn records_are_deleted_up_to_an_offset_or_the_end() {
    let mut client = Rig::new().connect();
    client.produce(0, batch(&["a", "b", "c"], Compression::None, None)).await;
    for (version, offset, expected) in [(0, 4, (1, -1)), (1, 1, (0, 1)), (2, -1, (0, 3))] {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
        let topic =
            DeleteRecordsTopic::default().with_name(text(TOPIC)).with_partitions(partitions);
        let answer =
            client.call(version, DeleteRecordsRequest::default().with_topics(vec![topic])).await;
        let result = &answer.topics[0].partitions[0];
        assert_eq!((result.error_code, result.low_watermark), expected);
    }
    assert_eq!(first(&client.call(12, fetch(0, 2)).await).error_code, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hanging_transaction_is_found_and_aborted_but_never_committed() {
    let mut client = Rig::new().connect();
    let init = InitProducerIdRequest::default().with_transactional_id(Some(text("writer")));
    let id = client.call(4, init.with_transaction_timeout_ms(60_000)).await.producer_id;
    let topic =
        AddPartitionsToTxnTopic::default().with_name(text(TOPIC)).with_partitions(vec![0, 1]);
    let add = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text("writer"))
        .with_v3_and_below_producer_id(id)
        .with_v3_and_below_topics(vec![topic]);
    client.call(3, add).await;
    let stamp = ProducerStamp {
        producer_id: id.0,
        producer_epoch: 0,
        base_sequence: 0,
        transactional: true,
    };
    let write = produce([(0, batch(&["hangs"], Compression::None, Some(stamp)))]);
    let written = client.call(9, write.with_transactional_id(Some(text("writer")))).await;
    assert_eq!(outcomes(&written), [(0, 0)]);
    tokio::time::sleep(SECOND * 5).await;

    let all = ListTransactionsRequest::default;
    for (request, found) in [
        (all().with_duration_filter(4_000), 1),
        (all().with_duration_filter(6_000), 0),
        (all().with_state_filters(vec![text("Ongoing")]).with_producer_id_filters(vec![id]), 1),
        (all().with_state_filters(vec![text("Empty")]), 0),
        (all().with_producer_id_filters(vec![ProducerId(99)]), 0),
    ] {
        assert_eq!(client.call(1, request).await.transaction_states.len(), found);
    }
    let odd = client.call(0, all().with_state_filters(vec![text("Dead"), text("Odd")])).await;
    assert_eq!(odd.unknown_state_filters, [text::<kafka_protocol::protocol::StrBytes>("Odd")]);

    let ids = vec![text("writer"), text("nobody")];
    let describe = DescribeTransactionsRequest::default().with_transactional_ids(ids);
    let states = client.call(0, describe.clone()).await.transaction_states;
    assert_eq!((&*states[0].transaction_state, states[1].error_code), ("Ongoing", 105));
    assert_eq!(states[0].topics[0].partitions, [0, 1]);
    let topic =
        TopicRequest::default().with_name(text(TOPIC)).with_partition_indexes(vec![0, 9, 0]);
    let mut found =
        client.call(0, DescribeProducersRequest::default().with_topics(vec![topic])).await;
    let [known, unknown] = found.topics.remove(0).partitions.try_into().unwrap();
    let producer = &known.active_producers[0];
    assert_eq!(
        (producer.producer_id, producer.current_txn_start_offset, unknown.error_code),
        (id, 0, 3)
    );

    for (commit, expected, state) in [(true, 42, "Ongoing"), (false, 0, "CompleteAbort")] {
        let topic = WritableTxnMarkerTopic::default().with_name(text(TOPIC));
        let marker = WritableTxnMarker::default()
            .with_producer_id(id)
            .with_transaction_result(commit)
            .with_topics(vec![topic.with_partition_indexes(vec![0])]);
        let answer =
            client.call(1, WriteTxnMarkersRequest::default().with_markers(vec![marker])).await;
        assert_eq!(answer.markers[0].topics[0].partitions[0].error_code, expected);
        let states = client.call(0, describe.clone()).await.transaction_states;
        assert_eq!(&*states[0].transaction_state, state);
    }
}
