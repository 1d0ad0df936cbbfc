//! Short ways to write requests and to read replies.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use semel_storage::batch::{BatchBuilder, Compression, ProducerStamp, RecordBatch};

pub const TOPIC: &str = "t";
pub const GROUP: &str = "group";

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

pub fn batch(values: &[&str], codec: Compression, stamp: Option<ProducerStamp>) -> Bytes {
    let mut builder = BatchBuilder::new();
    values.iter().for_each(|value| builder.push(1, None, Some(value.as_bytes()), &[]));
    builder.finish(codec, stamp).into_bytes()
}

pub fn batch_of_size(bytes: usize) -> Bytes {
    batch(&[&"x".repeat(bytes)], Compression::None, None)
}

/// Changes a batch and then mends its length and checksum, as a faulty producer would.
pub fn forge(batch: &[u8], change: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.to_vec();
    change(&mut bytes);
    let (length, checksum) = (bytes.len() as u32 - 12, crc32c::crc32c(&bytes[21..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

pub fn produce(batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    produce_to(TOPIC, batches)
}

pub fn produce_to(topic: &str, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let data =
        |(at, batch)| PartitionProduceData::default().with_index(at).with_records(Some(batch));
    let topic = TopicProduceData::default()
        .with_name(text(topic))
        .with_partition_data(batches.into_iter().map(data).collect());
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

/// Each batch's error code and base offset.
pub fn outcomes(response: &ProduceResponse) -> Vec<(i16, i64)> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions.map(|it| (it.error_code, it.base_offset)).collect()
}

/// Reads what is committed, without waiting.
pub fn fetch(partition: i32, offset: i64) -> FetchRequest {
    fetch_all([partition], offset)
}

pub fn fetch_all(partitions: impl IntoIterator<Item = i32>, offset: i64) -> FetchRequest {
    let wanted =
        FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(i32::MAX);
    let wanted = partitions.into_iter().map(|at| wanted.clone().with_partition(at));
    let topic = FetchTopic::default().with_topic(text(TOPIC)).with_partitions(wanted.collect());
    FetchRequest::default().with_isolation_level(1).with_min_bytes(1).with_topics(vec![topic])
}

pub fn first(response: &FetchResponse) -> &PartitionData {
    &response.responses[0].partitions[0]
}

/// Of every partition, aborted or not.
pub fn values(response: &FetchResponse) -> Vec<String> {
    let mut values = Vec::new();
    for partition in &response.responses[0].partitions {
        assert_eq!(partition.error_code, 0);
        let batches = RecordBatch::split(partition.records.clone().unwrap()).map(Result::unwrap);
        for batch in batches.filter(|batch| !batch.header().is_control()) {
            for record in batch.decode(usize::MAX).unwrap().iter() {
                values.push(String::from_utf8(record.unwrap().value.unwrap().into()).unwrap());
            }
        }
    }
    values
}

pub fn metadata<'a>(topics: impl IntoIterator<Item = &'a str>) -> MetadataRequest {
    let topic = |name| MetadataRequestTopic::default().with_name(Some(text(name)));
    MetadataRequest::default().with_topics(Some(topics.into_iter().map(topic).collect()))
}

pub fn new_topic(name: &str, partitions: i32) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
}

pub fn create(topics: impl IntoIterator<Item = CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics.into_iter().collect())
}

pub fn offset_fetch(partitions: Vec<i32>) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(text(TOPIC));
    OffsetFetchRequest::default()
        .with_group_id(text(GROUP))
        .with_topics(Some(vec![topic.with_partition_indexes(partitions)]))
}

/// Each partition's error code and offset.
pub fn offsets(response: &OffsetFetchResponse) -> Vec<(i16, i64)> {
    let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|it| (it.error_code, it.committed_offset)).collect()
}
