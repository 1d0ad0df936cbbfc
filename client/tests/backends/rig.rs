//! A broker of any kind, and short ways to write and read it.

use std::fmt::Debug;
use std::time::Duration;

use semel_client::*;

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const NOTHING: [&str; 0] = [];

pub struct Rig {
    pub client: Client,
    pub admin: Admin,
    /// Starts every name, since tests may share a cluster.
    prefix: String,
    _server: Option<(Client, Listener)>,
}

impl Rig {
    pub async fn built_in() -> Self {
        Self::on(Client::in_memory(), None).await
    }

    pub async fn loopback() -> Self {
        let server = Client::in_memory();
        let listener = server.listen(ListenConfig::new("127.0.0.1:0")).await.unwrap();
        let config = KafkaConfig::new(listener.local_addr().to_string());
        Self::on(Client::kafka(config).await.unwrap(), Some((server, listener))).await
    }

    pub async fn apache() -> Self {
        let config = KafkaConfig::new(from_interop("INTEROP_BROKERS"));
        Self::on(Client::kafka(config).await.unwrap(), None).await
    }

    /// Creates topics `in` and `out`, with three partitions each.
    pub async fn on(client: Client, _server: Option<(Client, Listener)>) -> Self {
        let prefix = format!("t{:x}", fastrand::u64(..));
        let rig = Self { admin: client.admin(), client, prefix, _server };
        for name in ["in", "out"] {
            rig.admin.create_topic(NewTopic::new(rig.name(name)).partitions(3)).await.unwrap();
        }
        rig
    }

    pub fn name(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    pub fn input(&self, partition: u32) -> TopicPartition {
        TopicPartition::new(self.name("in"), partition)
    }

    pub fn out(&self, partition: u32) -> TopicPartition {
        TopicPartition::new(self.name("out"), partition)
    }

    pub fn group(&self) -> String {
        self.name("g")
    }

    pub fn in_group(&self) -> ConsumerConfig {
        read_committed().group(self.group()).heartbeat_interval(MS * 50)
    }

    pub fn claim(&self, offset: i64) -> Option<(GroupMetadata, Offsets)> {
        Some((self.group().as_str().into(), [(self.input(0), offset)].into()))
    }

    pub async fn producer(&self, config: ProducerConfig) -> Producer {
        self.client.producer(config).await.unwrap()
    }

    /// An initialised producer with this transactional id.
    pub async fn owner(&self, id: &str) -> Producer {
        self.owner_with(id, ProducerConfig::new()).await
    }

    pub async fn owner_with(&self, id: &str, config: ProducerConfig) -> Producer {
        let producer = self.producer(config.transactional_id(self.name(id))).await;
        producer.init_transactions().await.unwrap();
        producer
    }

    pub async fn consumer(&self, config: ConsumerConfig, at: &[TopicPartition]) -> Consumer {
        let mut consumer = self.client.consumer(config).await.unwrap();
        consumer.assign(at).await.unwrap();
        consumer
    }

    pub async fn fill(&self, at: &TopicPartition, values: &[impl AsRef<str>]) {
        let producer = self.producer(ProducerConfig::new()).await;
        producer.write_all(vec![(at.clone(), buffer(values))]).await.unwrap();
    }

    /// The committed values, once no transaction is open in the partition.
    pub async fn committed(&self, at: &TopicPartition) -> Vec<String> {
        let end = self.end(at, ConsumerConfig::new()).await;
        let mut consumer = self.consumer(read_committed(), std::slice::from_ref(at)).await;
        read_to(&mut consumer, at, end).await
    }

    pub async fn end(&self, at: &TopicPartition, config: ConsumerConfig) -> i64 {
        let consumer = self.client.consumer(config).await.unwrap();
        consumer.end_offsets(std::slice::from_ref(at)).await.unwrap().get(at).unwrap()
    }

    /// Kafka writes a transaction's markers after it has answered.
    pub async fn await_stable(&self, at: &TopicPartition, end: i64) {
        until(async || self.end(at, read_committed()).await == end).await;
    }
}

pub fn from_interop(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: start this test with interop/run"))
}

/// Turns a test that hangs into one that fails.
pub async fn within_time(test: impl Future<Output = ()>) {
    tokio::time::timeout(SECOND * 60, test).await.expect("the test waits for ever");
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(MS * 10).await;
    }
}

pub async fn read_to(consumer: &mut Consumer, at: &TopicPartition, end: i64) -> Vec<String> {
    let mut read = Vec::new();
    while consumer.position(at) < Some(end) {
        read.extend(values(&consumer.poll_batches(SECOND).await.unwrap()));
    }
    read
}

pub fn read_committed() -> ConsumerConfig {
    ConsumerConfig::new().isolation(Isolation::ReadCommitted)
}

pub fn buffer(values: &[impl AsRef<str>]) -> RecordBuffer {
    let mut buffer = RecordBuffer::new(16 << 10);
    for value in values {
        buffer.push(5, None, Some(value.as_ref().as_bytes()), &[]).unwrap();
    }
    buffer
}

pub fn values(batches: &[FetchedBatch]) -> Vec<String> {
    let records = batches.iter().flat_map(|batch| batch.records_from(batch.start()));
    records.map(|it| String::from_utf8(it.unwrap().value.unwrap().into()).unwrap()).collect()
}

pub fn record<'a>(at: &'a TopicPartition, value: &'a str) -> ProducerRecord<'a> {
    ProducerRecord::new(at.topic()).partition(at.partition()).value(value)
}

/// Begins a transaction and gets one record into the log.
pub async fn begin_with(producer: &Producer, at: &TopicPartition, value: &str) {
    producer.begin_transaction().unwrap();
    producer.send(record(at, value)).await.unwrap().await.unwrap();
}

pub fn text(record: &ConsumerRecord) -> String {
    String::from_utf8(record.value.as_deref().unwrap().into()).unwrap()
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// The member's next change that concerns a partition.
pub async fn change(member: &Member) -> MemberChange {
    loop {
        match member.take_change().unwrap() {
            Some(MemberChange::Assigned(none) | MemberChange::Revoked(none, _))
                if none.is_empty() => {}
            Some(change) => return change,
            None => member.changed().await,
        }
    }
}

pub async fn assigned(member: &Member) -> Vec<u32> {
    let MemberChange::Assigned(mut partitions) = change(member).await else {
        panic!("the member was not assigned anything");
    };
    partitions.sort();
    partitions
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, Error>, kind: ErrorKind, action: Action) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.action()), (kind, action), "{error}");
}

#[track_caller]
pub fn assert_says<T: Debug>(result: Result<T, Error>, kind: ErrorKind, phrases: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{error} lacks {phrase:?}");
    }
}
