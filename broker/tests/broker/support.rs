//! A broker without threads on a simulated disk, and short ways to talk to it.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use semel_broker::api::*;
use semel_broker::maintenance::Directory;
use semel_broker::{Broker, BrokerConfig, Driver, OpenError};
use semel_storage::batch::{BatchBuilder, Compression, Marker, ProducerStamp, RecordBatch};
use semel_storage::disk::{Disk, SimDisk};

pub const TOPIC: &str = "t";
pub const ID: &str = "writer";
pub const GROUP: &str = "group";
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub type Answer<T> = Result<T, BrokerError>;

pub struct Rig {
    pub disk: SimDisk,
    pub clock: ManualClock,
    pub config: BrokerConfig,
    pub broker: Broker,
    pub is_ahead: bool,
}

pub fn config() -> BrokerConfig {
    BrokerConfig::default().driver(Driver::Inline).seed(1)
}

pub fn open(disk: &SimDisk, config: &BrokerConfig) -> Result<Rig, OpenError> {
    open_at(disk, &ManualClock::default(), config)
}

pub fn open_at(
    disk: &SimDisk,
    clock: &ManualClock,
    config: &BrokerConfig,
) -> Result<Rig, OpenError> {
    let broker =
        Broker::open_with(Arc::new(disk.clone()), Arc::new(clock.clone()), config.clone())?;
    Ok(Rig {
        disk: disk.clone(),
        clock: clock.clone(),
        config: config.clone(),
        broker,
        is_ahead: false,
    })
}

/// The ways in which a broker can stop and start again.
#[derive(Clone, Copy, Debug)]
pub enum Restart {
    Clean,
    PowerCut,
    WithoutCaches,
}

pub const RESTARTS: [Restart; 3] = [Restart::Clean, Restart::PowerCut, Restart::WithoutCaches];

impl Rig {
    /// With [`TOPIC`], of two partitions.
    pub fn new() -> Self {
        Self::with(config(), TopicConfig::default())
    }

    pub fn with(config: BrokerConfig, topic: TopicConfig) -> Self {
        let rig = open(&SimDisk::new(1), &config).unwrap();
        rig.create(TOPIC, 2, topic).unwrap();
        rig
    }

    pub fn restart(&mut self, how: Restart) {
        if !matches!(how, Restart::PowerCut) {
            self.broker.close().unwrap();
        }
        let disk = self.disk.reboot();
        if matches!(how, Restart::WithoutCaches) {
            spoil_caches(&disk);
        }
        *self = open_at(&disk, &self.clock, &self.config).unwrap();
    }

    /// The same broker, with calls that run ahead of its replica, and must be answered without a flush.
    pub fn ahead(&self) -> Self {
        let (disk, clock, config) = (self.disk.clone(), self.clock.clone(), self.config.clone());
        Self { disk, clock, config, broker: self.broker.clone(), is_ahead: true }
    }

    pub fn call<C: Call>(&self, request: C) -> Answer<C::Response> {
        if self.is_ahead {
            let answer = poll(pin!(self.broker.submit_ahead(request))).expect("it need not wait");
            return answer.map(|response| C::response(response).unwrap());
        }
        let reply = self.broker.call(request);
        self.broker.flush();
        poll(pin!(reply)).expect("the reply is ready after a flush")
    }

    pub fn create(
        &self,
        name: &str,
        partitions: i32,
        config: TopicConfig,
    ) -> Answer<TopicMetadata> {
        self.call(CreateTopicRequest { name: name.into(), partitions, config })
    }

    pub fn produce(&self, partition: i32, batch: Bytes) -> Answer<i64> {
        self.call(produce(partition, batch))?.base_offsets.remove(0)
    }

    pub fn idempotent_producer(&self) -> ProducerIdentity {
        self.call(InitProducerIdRequest { transactional_id: None, ..init(ID, None) }).unwrap()
    }

    pub fn init(&self, id: &str) -> ProducerIdentity {
        self.call(init(id, None)).unwrap()
    }

    pub fn add(&self, id: &str, producer: ProducerIdentity, partitions: &[i32]) -> Answer<()> {
        let partitions = partitions.iter().map(|number| partition(*number)).collect();
        self.call(AddPartitionsRequest { transactional_id: id.into(), producer, partitions })
    }

    /// Writes one record in a classic transaction, adding its partition first.
    pub fn write(
        &self,
        id: &str,
        by: ProducerIdentity,
        to: i32,
        sequence: i32,
        value: &str,
    ) -> i64 {
        self.add(id, by, &[to]).unwrap();
        let request = produce(to, transactional(by, sequence, &[value]));
        let request = ProduceRequest { transactional_id: Some(id.into()), ..request };
        self.call(request).unwrap().base_offsets.remove(0).unwrap()
    }

    /// Ends a classic transaction.
    pub fn end(
        &self,
        id: &str,
        producer: ProducerIdentity,
        commit: bool,
    ) -> Answer<ProducerIdentity> {
        let transactional_id = id.into();
        self.call(EndTransactionRequest { transactional_id, producer, commit, raise_epoch: false })
    }

    pub fn fetch(
        &self,
        number: i32,
        offset: i64,
        isolation: IsolationLevel,
    ) -> Answer<FetchedPartition> {
        self.call(fetch(number, offset, isolation))?.partitions.remove(0)
    }

    /// What a `read_committed` consumer gets from the start.
    pub fn committed(&self, number: i32) -> Vec<String> {
        self.read(number, IsolationLevel::ReadCommitted)
            .unwrap()
            .into_iter()
            .map(|it| it.1)
            .collect()
    }

    pub fn uncommitted(&self, number: i32) -> Vec<String> {
        self.read(number, IsolationLevel::ReadUncommitted)
            .unwrap()
            .into_iter()
            .map(|it| it.1)
            .collect()
    }

    /// Each record's offset and value, dropping aborted ones as a client does.
    pub fn read(&self, number: i32, isolation: IsolationLevel) -> Answer<Vec<(i64, String)>> {
        let (mut position, mut records) = (0, Vec::new());
        loop {
            let fetched = self.fetch(number, position, isolation)?;
            if fetched.batches.is_empty() {
                return Ok(records);
            }
            position = visible_records(fetched, &mut records);
        }
    }

    pub fn list(
        &self,
        number: i32,
        spec: OffsetSpec,
        isolation: IsolationLevel,
    ) -> Answer<Option<ListedOffset>> {
        let partitions = vec![(partition(number), spec)];
        self.call(ListOffsetsRequest { partitions, isolation })?.offsets.remove(0)
    }

    /// The last stable offset and the high watermark.
    pub fn watermarks(&self, number: i32) -> (i64, i64) {
        let latest = |isolation| self.list(number, OffsetSpec::Latest, isolation).unwrap().unwrap();
        (
            latest(IsolationLevel::ReadCommitted).offset,
            latest(IsolationLevel::ReadUncommitted).offset,
        )
    }

    /// [`GROUP`]'s offset in partition 0.
    pub fn group_offset(&self, require_stable: bool) -> Answer<Option<i64>> {
        let partitions = Some(vec![partition(0)]);
        let request = OffsetFetchRequest { group: GROUP.into(), partitions, require_stable };
        Ok(self.call(request)?.offsets.remove(0).1?.map(|committed| committed.offset))
    }
}

/// Appends the visible records of a fetch, and gives the position after it.
pub fn visible_records(fetched: FetchedPartition, records: &mut Vec<(i64, String)>) -> i64 {
    let (mut aborted, mut position) = (fetched.aborted, 0);
    for batch in RecordBatch::split(fetched.batches).map(Result::unwrap) {
        let header = *batch.header();
        position = header.next_offset();
        let covers = |it: &AbortedTransaction| {
            it.producer_id == header.producer_id && it.first_offset <= header.base_offset
        };
        if batch.marker().unwrap() == Some(Marker::Abort) {
            aborted.retain(|it| !covers(it));
        } else if !header.is_control() && !aborted.iter().any(covers) {
            for record in batch.decode(1 << 30).unwrap().iter().map(Result::unwrap) {
                let value = String::from_utf8(record.value.unwrap().into()).unwrap();
                records.push((record.offset, value));
            }
        }
    }
    position
}

pub fn directory(disk: impl Disk) -> Directory {
    Directory::on(Arc::new(disk), config())
}

pub fn disk_with(files: &[(String, Vec<u8>)]) -> SimDisk {
    let disk = SimDisk::new(1);
    files.iter().for_each(|(path, bytes)| disk.put(path, bytes));
    disk
}

pub fn spoil_caches(disk: &SimDisk) {
    for (path, _) in disk.files().iter().filter(|(path, _)| is_cache(path)) {
        disk.put(path, b"spoilt");
    }
}

pub fn is_cache(path: &str) -> bool {
    path.ends_with(".index") || path.contains(".snapshot.")
}

pub fn poll<F: Future>(future: std::pin::Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Kafka's number for the refusal.
#[track_caller]
pub fn code<T: std::fmt::Debug>(answer: Answer<T>) -> i16 {
    answer.expect_err("it should be refused").code.number()
}

pub fn partition(number: i32) -> TopicPartition {
    TopicPartition::new(TOPIC, number)
}

pub fn batch(stamp: Option<ProducerStamp>, values: &[&str]) -> Bytes {
    let mut builder = BatchBuilder::new();
    values.iter().for_each(|value| builder.push(1, None, Some(value.as_bytes()), &[]));
    builder.finish(Compression::None, stamp).into_bytes()
}

pub fn plain(values: &[&str]) -> Bytes {
    batch(None, values)
}

pub fn idempotent(by: ProducerIdentity, sequence: i32, values: &[&str]) -> Bytes {
    batch(Some(stamp(by, sequence, false)), values)
}

pub fn transactional(by: ProducerIdentity, sequence: i32, values: &[&str]) -> Bytes {
    batch(Some(stamp(by, sequence, true)), values)
}

fn stamp(by: ProducerIdentity, base_sequence: i32, transactional: bool) -> ProducerStamp {
    ProducerStamp { producer_id: by.id, producer_epoch: by.epoch, base_sequence, transactional }
}

pub fn produce(number: i32, batch: Bytes) -> ProduceRequest {
    ProduceRequest {
        transactional_id: Some(ID.into()),
        batches: vec![PartitionBatch { partition: partition(number), batch }],
        validation: Validation::Checksum,
    }
}

pub fn fetch(number: i32, offset: i64, isolation: IsolationLevel) -> FetchRequest {
    FetchRequest {
        partitions: vec![FetchPartition {
            partition: partition(number),
            offset,
            max_bytes: 1 << 20,
        }],
        isolation,
        max_wait: Duration::ZERO,
        min_bytes: 1,
        max_bytes: 1 << 20,
    }
}

pub fn init(id: &str, current: Option<ProducerIdentity>) -> InitProducerIdRequest {
    InitProducerIdRequest {
        transactional_id: Some(id.into()),
        transaction_timeout: TIMEOUT,
        current,
    }
}

/// [`GROUP`]'s offset in partition 0.
pub fn offsets(offset: i64) -> GroupOffsets {
    let offsets = vec![(partition(0), CommittedOffset { offset, metadata: String::new() })];
    GroupOffsets { group: GROUP.into(), member: None, offsets }
}

/// A whole transaction of [`ID`]: one batch for each partition and value, then a commit.
pub fn round(producer: ProducerIdentity, writes: &[(i32, &str)]) -> TransactRequest {
    let batches = writes.iter().enumerate().map(|(at, (number, value))| {
        let sequence = writes[..at].iter().filter(|earlier| earlier.0 == *number).count() as i32;
        let batch = transactional(producer, sequence, &[value]);
        PartitionBatch { partition: partition(*number), batch }
    });
    let (transactional_id, batches) = (ID.into(), batches.collect());
    TransactRequest { transactional_id, producer, step: 0, batches, offsets: None, commit: true }
}

/// Ends [`ID`]'s transaction and raises its epoch.
pub fn end_and_raise(producer: ProducerIdentity, commit: bool) -> EndTransactionRequest {
    EndTransactionRequest { transactional_id: ID.into(), producer, commit, raise_epoch: true }
}
