//! Transactions in both of Kafka's protocols.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use semel_storage::batch::{Compression, ProducerStamp};
use tokio::time::{Instant, timeout};

use crate::messages::*;
use crate::support::*;

const ID: &str = "writer";

/// The versions of Produce, and of TxnOffsetCommit and EndTxn.
#[derive(Clone, Copy, PartialEq)]
struct Protocol(i16, i16);

const CLASSIC: Protocol = Protocol(9, 3);
const EPOCH_EACH: Protocol = Protocol(12, 5);

struct Writer {
    client: Connection,
    protocol: Protocol,
    id: ProducerId,
    epoch: i16,
}

impl Writer {
    async fn new(rig: &Rig, protocol: Protocol) -> Self {
        let mut client = rig.connect();
        let init = InitProducerIdRequest::default().with_transactional_id(Some(text(ID)));
        let given = client.call(4, init.with_transaction_timeout_ms(60_000)).await;
        assert_eq!(given.error_code, 0);
        Self { client, protocol, id: given.producer_id, epoch: given.producer_epoch }
    }

    async fn add(&mut self, version: i16, partitions: &[i32]) -> Vec<i16> {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(TOPIC));
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(ID))
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.into())]);
        let answer = self.client.call(version, request).await.results_by_topic_v3_and_below;
        answer[0].results_by_partition.iter().map(|it| it.partition_error_code).collect()
    }

    async fn add_offsets(&mut self) -> i16 {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(ID))
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch);
        self.client.call(3, request.with_group_id(text(GROUP))).await.error_code
    }

    /// Writes to both partitions.
    async fn write(&mut self, base_sequence: i32, value: &str) -> Vec<i16> {
        let (producer_id, producer_epoch) = (self.id.0, self.epoch);
        let stamp =
            ProducerStamp { producer_id, producer_epoch, base_sequence, transactional: true };
        let sent = batch(&[value], Compression::None, Some(stamp));
        let request = produce([(0, sent.clone()), (1, sent)]).with_transactional_id(Some(text(ID)));
        outcomes(&self.client.call(self.protocol.0, request).await).iter().map(|it| it.0).collect()
    }

    async fn send_offset(&mut self, offset: i64) -> i16 {
        let offset = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(TOPIC));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(ID))
            .with_group_id(text(GROUP))
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![offset])]);
        self.client.call(self.protocol.1, request).await.topics[0].partitions[0].error_code
    }

    async fn end(&mut self, commit: bool) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(ID))
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch);
        let answer = self.client.call(self.protocol.1, request.with_committed(commit)).await;
        if self.protocol == EPOCH_EACH && answer.error_code == 0 {
            (self.id, self.epoch) = (answer.producer_id, answer.producer_epoch);
        }
        answer.error_code
    }

    async fn fill(&mut self, value: &str) {
        if self.protocol == CLASSIC {
            assert_eq!(self.add(3, &[0, 1]).await, [0, 0]);
            assert_eq!(self.add_offsets().await, 0);
        }
        assert_eq!(self.send_offset(7).await, 0);
        assert_eq!(self.write(0, value).await, [0, 0]);
    }
}

async fn stable_offset(client: &mut Connection) -> (i16, i64) {
    offsets(&client.call(7, offset_fetch(vec![0]).with_require_stable(true)).await)[0]
}

#[tokio::test(start_paused = true)]
async fn a_commit_wakes_a_waiting_fetch_and_each_request_costs_one_sync() {
    for (protocol, requests) in [(CLASSIC, 5), (EPOCH_EACH, 3)] {
        let rig = Rig::new();
        let (mut writer, mut reader) = (Writer::new(&rig, protocol).await, rig.connect());
        let (syncs, start) = (rig.disk.syncs(), Instant::now());
        let id = reader.send(12, fetch_all([0, 1], 0).with_max_wait_ms(30_000)).await;
        writer.fill("paid").await;
        assert!(timeout(SECOND, reader.read()).await.is_err());
        assert_eq!(stable_offset(&mut writer.client).await, (88, -1));

        assert_eq!(writer.end(true).await, 0);
        assert_eq!(values(&reader.receive::<FetchRequest>(12, id).await), ["paid", "paid"]);
        assert_eq!(stable_offset(&mut reader).await, (0, 7));
        assert_eq!((rig.disk.syncs() - syncs, start.elapsed().as_secs()), (requests, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_outlives_a_power_cut_and_can_end_either_way() {
    for protocol in [CLASSIC, EPOCH_EACH] {
        for commit in [true, false] {
            let rig = Rig::new();
            let mut writer = Writer::new(&rig, protocol).await;
            writer.fill("paid").await;
            writer.client = rig.after_power_cut().connect();
            assert_eq!(writer.end(commit).await, 0);

            for version in [4, 12] {
                let found = writer.client.call(version, fetch(1, 0)).await;
                let aborted = first(&found).aborted_transactions.iter().flatten();
                let aborted = Vec::from_iter(aborted.map(|it| (it.producer_id, it.first_offset)));
                assert_eq!(aborted, Vec::from_iter((!commit).then_some((writer.id, 0))));
                assert_eq!(first(&found).last_stable_offset, 2);
            }
            assert_eq!(stable_offset(&mut writer.client).await, (0, if commit { 7 } else { -1 }));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_classic_protocol_needs_everything_added_first() {
    let mut writer = Writer::new(&Rig::new(), CLASSIC).await;
    assert_eq!(writer.add(3, &[0, 5]).await, [55, 3]);
    assert_eq!(writer.add(3, &[1]).await, [0]);
    assert_eq!(writer.write(0, "a").await, [48, 0]);
    assert_eq!(writer.send_offset(1).await, 48);
}

#[tokio::test(start_paused = true)]
async fn with_an_epoch_each_nothing_delayed_reaches_the_next_transaction() {
    let rig = Rig::new();
    let mut writer = Writer::new(&rig, EPOCH_EACH).await;
    let features = writer.client.call(3, ApiVersionsRequest::default()).await.finalized_features;
    assert_eq!(
        (features[0].name.as_str(), features[0].max_version_level),
        ("transaction.version", 2)
    );
    let mut late = Writer { client: rig.connect(), ..writer };
    writer.fill("first").await;
    assert_eq!(writer.end(true).await, 0);
    writer.fill("second").await;

    assert_eq!(late.write(1, "late").await, [47, 47]);
    assert_eq!(late.send_offset(99).await, 47);
    assert_eq!(late.end(false).await, 48);
    assert_eq!((late.end(true).await, late.epoch), (0, writer.epoch));
    assert_eq!(values(&late.client.call(12, fetch(0, 0)).await), ["first"]);
    assert_eq!(writer.end(true).await, 0);
    assert_eq!(values(&late.client.call(12, fetch(0, 0)).await), ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_fenced_producer_is_told_so_in_the_code_that_its_version_knows() {
    let rig = Rig::new();
    let mut old = Writer::new(&rig, CLASSIC).await;
    old.fill("lost").await;
    Writer::new(&rig, CLASSIC).await;
    assert_eq!((old.add(1, &[0]).await, old.add(2, &[0]).await), (vec![47], vec![90]));
    assert_eq!(old.write(1, "lost").await, [47, 47]);
    assert_eq!((old.add_offsets().await, old.send_offset(1).await), (90, 47));
    assert_eq!(old.end(true).await, 90);
    old.protocol = Protocol(7, 1);
    assert_eq!(old.end(true).await, 47);
}
