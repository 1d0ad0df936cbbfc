//! What the broker should hold after each request, and random requests to send it.

use std::sync::Arc;

use fastrand::Rng;
use semel_broker::api::*;

use crate::support::*;

pub const PARTITIONS: usize = 3;
const CLASSIC: &str = "classic";
const SIDE: &str = "side";

/// What a client can see.
#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    partitions: Vec<SeenPartition>,
    group_offset: Option<i64>,
    offset_is_pending: bool,
    side_topic_end: Option<i64>,
}

#[derive(Debug, PartialEq)]
struct SeenPartition {
    end: i64,
    /// Each record's offset and the checksum of its value.
    all: Vec<(i64, u32)>,
    committed: Vec<(i64, u32)>,
}

impl Seen {
    pub fn on(rig: &Rig) -> Answer<Self> {
        let mut seen = Self::default();
        for number in 0..PARTITIONS as i32 {
            let read = |isolation| -> Answer<_> {
                let records = rig.read(number, isolation)?.into_iter();
                Ok(records
                    .map(|(offset, value)| (offset, crc32c::crc32c(value.as_bytes())))
                    .collect())
            };
            let (all, committed) =
                (read(IsolationLevel::ReadUncommitted)?, read(IsolationLevel::ReadCommitted)?);
            seen.partitions.push(SeenPartition { end: rig.watermarks(number).1, all, committed });
        }
        seen.group_offset = rig.group_offset(false)?;
        seen.offset_is_pending = rig.group_offset(true).is_err();
        let mut side = fetch(0, 0, IsolationLevel::ReadUncommitted);
        side.partitions[0].partition = TopicPartition::new(SIDE, 0);
        seen.side_topic_end = match rig.call(side)?.partitions.remove(0) {
            Err(error) if error.code == ErrorCode::UnknownTopicOrPartition => None,
            fetched => Some(fetched?.high_watermark),
        };
        Ok(seen)
    }

    /// Each partition's records, whatever became of their transactions.
    pub fn records(self) -> Vec<Vec<(i64, u32)>> {
        self.partitions.into_iter().map(|partition| partition.all).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Visible(u32),
    Open { checksum: u32, writer: usize },
    Aborted(u32),
    Marker,
}

#[derive(Clone)]
struct Writer {
    identity: ProducerIdentity,
    sequences: [i32; PARTITIONS],
    steps: u32,
}

const IDEMPOTENT_WRITER: usize = 0;
const COMPOUND_WRITER: usize = 1;
const CLASSIC_WRITER: usize = 2;

/// Every change to it shows in [`Seen`], so what is seen after a crash tells which state it is.
#[derive(Clone)]
pub struct Model {
    logs: [Vec<Slot>; PARTITIONS],
    writers: [Writer; 3],
    group_offset: Option<i64>,
    pending_offset: Option<i64>,
    side_topic_end: Option<i64>,
    /// The latest idempotent batch, and the latest compound request: both may be repeated.
    repeatable: [Option<Request>; 2],
}

impl Model {
    pub fn new(rig: &Rig) -> Self {
        let identities = [rig.idempotent_producer(), rig.init(ID), rig.init(CLASSIC)];
        Self {
            logs: Default::default(),
            writers: identities.map(|identity| Writer {
                identity,
                sequences: [0; PARTITIONS],
                steps: 0,
            }),
            group_offset: None,
            pending_offset: None,
            side_topic_end: None,
            repeatable: [None, None],
        }
    }

    pub fn seen(&self) -> Seen {
        let partitions = self.logs.iter().map(|log| {
            let all = (0..).zip(log).filter_map(|(offset, slot)| match *slot {
                Slot::Visible(checksum) | Slot::Aborted(checksum) | Slot::Open { checksum, .. } => {
                    Some((offset, checksum))
                }
                Slot::Marker => None,
            });
            let stable = (0..).zip(log).take_while(|(_, slot)| !matches!(slot, Slot::Open { .. }));
            let committed = stable.filter_map(|(offset, slot)| match *slot {
                Slot::Visible(checksum) => Some((offset, checksum)),
                _ => None,
            });
            SeenPartition {
                end: log.len() as i64,
                all: all.collect(),
                committed: committed.collect(),
            }
        });
        Seen {
            partitions: partitions.collect(),
            group_offset: self.group_offset,
            offset_is_pending: self.pending_offset.is_some(),
            side_topic_end: self.side_topic_end,
        }
    }

    /// Takes a random step, and gives the requests that do the same. All of them must succeed.
    pub fn step(&mut self, rng: &mut Rng) -> Vec<Request> {
        let to = rng.usize(..PARTITIONS);
        match rng.u8(..12) {
            0 => {
                let value = random_value(rng);
                self.logs[to].push(Slot::Visible(crc32c::crc32c(value.as_bytes())));
                vec![produce(to as i32, plain(&[&value])).into()]
            }
            1 | 2 => {
                let request =
                    Request::from(produce(to as i32, self.write(IDEMPOTENT_WRITER, to, rng)));
                self.repeatable[0] = Some(request.clone());
                vec![request]
            }
            3..=5 => vec![self.transact(rng)],
            6 if self.is_open(COMPOUND_WRITER) => {
                let producer = self.writers[COMPOUND_WRITER].identity;
                self.end(COMPOUND_WRITER, false);
                self.repeatable[1] = None;
                vec![if rng.bool() {
                    end_and_raise(producer, false).into()
                } else {
                    init(ID, None).into()
                }]
            }
            7 | 8 => {
                let (id, producer) =
                    (Arc::<str>::from(CLASSIC), self.writers[CLASSIC_WRITER].identity);
                let partitions = vec![partition(to as i32)];
                let add =
                    AddPartitionsRequest { transactional_id: id.clone(), producer, partitions };
                let write = produce(to as i32, self.write(CLASSIC_WRITER, to, rng));
                vec![add.into(), ProduceRequest { transactional_id: Some(id), ..write }.into()]
            }
            9 if self.is_open(CLASSIC_WRITER) => {
                let (producer, commit) = (self.writers[CLASSIC_WRITER].identity, rng.bool());
                self.end(CLASSIC_WRITER, commit);
                let transactional_id = CLASSIC.into();
                vec![
                    EndTransactionRequest {
                        transactional_id,
                        producer,
                        commit,
                        raise_epoch: false,
                    }
                    .into(),
                ]
            }
            10 => vec![self.change_side_topic(rng)],
            _ => self.repeatable.iter().flatten().cloned().collect(),
        }
    }

    fn transact(&mut self, rng: &mut Rng) -> Request {
        let Writer { identity, steps, .. } = self.writers[COMPOUND_WRITER];
        let mut request =
            TransactRequest { step: steps, commit: rng.u8(..3) > 0, ..round(identity, &[]) };
        for _ in 0..rng.usize(1..5) {
            let to = rng.usize(..PARTITIONS);
            let batch = self.write(COMPOUND_WRITER, to, rng);
            request.batches.push(PartitionBatch { partition: partition(to as i32), batch });
        }
        if rng.bool() {
            request.offsets = Some(offsets(*self.pending_offset.insert(rng.i64(0..))));
        }
        self.writers[COMPOUND_WRITER].steps += 1;
        if request.commit {
            self.end(COMPOUND_WRITER, true);
        }
        self.repeatable[1].insert(request.into()).clone()
    }

    fn change_side_topic(&mut self, rng: &mut Rng) -> Request {
        match self.side_topic_end.take() {
            None => {
                self.side_topic_end = Some(0);
                let config = TopicConfig::default().segment_bytes(1024);
                CreateTopicRequest { name: SIDE.into(), partitions: 1, config }.into()
            }
            Some(_) if rng.u8(..3) == 0 => DeleteTopicRequest { name: SIDE.into() }.into(),
            Some(end) => {
                self.side_topic_end = Some(end + 1);
                let mut request = produce(0, plain(&[&random_value(rng)]));
                request.batches[0].partition = TopicPartition::new(SIDE, 0);
                request.into()
            }
        }
    }

    fn write(&mut self, writer: usize, to: usize, rng: &mut Rng) -> bytes::Bytes {
        let value = random_value(rng);
        let checksum = crc32c::crc32c(value.as_bytes());
        let Writer { identity, sequences, .. } = &mut self.writers[writer];
        sequences[to] += 1;
        if writer == IDEMPOTENT_WRITER {
            self.logs[to].push(Slot::Visible(checksum));
            return idempotent(*identity, sequences[to] - 1, &[&value]);
        }
        self.logs[to].push(Slot::Open { checksum, writer });
        transactional(*identity, sequences[to] - 1, &[&value])
    }

    fn is_open(&self, who: usize) -> bool {
        self.logs
            .iter()
            .flatten()
            .any(|slot| matches!(slot, Slot::Open { writer, .. } if *writer == who))
    }

    fn end(&mut self, who: usize, commit: bool) {
        for log in &mut self.logs {
            let mut needs_marker = false;
            for slot in log.iter_mut() {
                if let Slot::Open { checksum, writer } = *slot
                    && writer == who
                {
                    *slot = if commit { Slot::Visible(checksum) } else { Slot::Aborted(checksum) };
                    needs_marker = true;
                }
            }
            log.extend(needs_marker.then_some(Slot::Marker));
        }
        if who == COMPOUND_WRITER {
            self.group_offset = self.pending_offset.take().filter(|_| commit).or(self.group_offset);
            let writer = &mut self.writers[who];
            writer.identity.epoch += 1;
            (writer.sequences, writer.steps) = ([0; PARTITIONS], 0);
        }
    }
}

/// Mostly small, often bulk, and now and then large enough to skip the log's buffer.
fn random_value(rng: &mut Rng) -> String {
    let repeats = match rng.u8(..100) {
        0 => 2_100,
        1..30 => rng.usize(20..100),
        _ => 1,
    };
    format!("{:016x}", rng.u64(..)).repeat(repeats)
}
