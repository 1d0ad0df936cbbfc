//! The frames of a savepoint, which are those of an export, cut into pieces that fit any broker.
//!
//! A piece's key is the savepoint's id and its own number. Its value starts with 1 if it ends a frame, and
//! otherwise with 0.

use std::collections::VecDeque;

use semel_client::{Client, Consumer, Producer, RecordBuffer, TopicPartition};
use xxhash_rust::xxh3::Xxh3;

use super::catalog::{Content, Entry};
use crate::job::topics::{
    FETCH_WAIT, JobTopic, OwnTopic, committed_from_start, true_ends, unreadable,
};
use crate::stored::file::Frame;
use crate::stored::switch::TRANSACTION_BYTES;
use crate::{Error, ErrorKind};

const PIECE_BYTES: usize = 256 << 10;
const TOMBSTONES_AT_ONCE: usize = 10_000;

fn key(id: u64, piece: u64) -> Vec<u8> {
    [id, piece].map(u64::to_be_bytes).concat()
}

pub(super) struct Writer<'a> {
    client: &'a Client,
    pub producer: Producer,
    pub catalog: JobTopic,
    data: JobTopic,
    /// It is stored with each transaction, so that whatever was written can be deleted.
    pub entry: Entry,
    pieces: RecordBuffer,
    pub bytes: u64,
    pub sum: Xxh3,
}

impl<'a> Writer<'a> {
    pub async fn begin(
        (client, job, producer): (&'a Client, &str, Producer),
        id: u64,
        is_scheduled: bool,
    ) -> Result<Self, Error> {
        let catalog = OwnTopic::savepoints(job).ensure(client).await?;
        let data = OwnTopic::savepoint_data(job).ensure(client).await?;
        let first_offset = true_ends(client, &data.partitions).await?.get(&data.partitions[0]);
        let (first_offset, time_ms) = (first_offset.unwrap_or(0), client.now_ms());
        let entry = Entry { id, time_ms, is_scheduled, first_offset, pieces: 0, content: None };
        let mut writes = entry.claim(&catalog, time_ms)?;
        writes.extend(entry.record(&catalog, time_ms)?);
        producer.transact(writes, None).await?;
        let pieces = data.new_buffer();
        Ok(Self { client, producer, catalog, data, entry, pieces, bytes: 0, sum: Xxh3::new() })
    }

    pub async fn write(&mut self, frame: Frame) -> Result<(), Error> {
        let body = frame.encode();
        self.sum.update(&body);
        self.bytes += body.len() as u64;
        let mut pieces =
            body.chunks(PIECE_BYTES.min(self.data.max_batch_bytes.div_ceil(2))).peekable();
        while let Some(piece) = pieces.next() {
            let value = [&[u8::from(pieces.peek().is_none())], piece].concat();
            let key = key(self.entry.id, self.entry.pieces);
            self.pieces.push(self.client.now_ms(), Some(&key), Some(&value), &[])?;
            self.entry.pieces += 1;
        }
        if self.pieces.size() >= TRANSACTION_BYTES {
            self.entry.time_ms = self.client.now_ms();
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        let mut writes = self.entry.record(&self.catalog, self.client.now_ms())?;
        let pieces = Some(self.pieces.take()).filter(|pieces| !pieces.is_empty());
        writes.extend(pieces.map(|pieces| (self.data.partitions[0].clone(), pieces)));
        Ok(self.producer.transact(writes, None).await.map(drop)?)
    }
}

/// The producer must not be transactional. If this is cut short, the next savepoint finishes it.
pub(super) async fn delete(
    (client, job, producer): (&Client, &str, &Producer),
    entry: Entry,
) -> Result<(), Error> {
    let catalog = OwnTopic::savepoints(job).ensure(client).await?;
    let (data, now_ms) = (OwnTopic::savepoint_data(job).ensure(client).await?, client.now_ms());
    let entry = Entry { content: None, ..entry };
    producer.write_all(entry.record(&catalog, now_ms)?).await?;
    for first in (0..entry.pieces).step_by(TOMBSTONES_AT_ONCE) {
        let mut buffer = data.new_buffer();
        for piece in (first..entry.pieces).take(TOMBSTONES_AT_ONCE) {
            buffer.push(now_ms, Some(&key(entry.id, piece)), None, &[])?;
        }
        producer.write_all(vec![(data.partitions[0].clone(), buffer)]).await?;
    }
    Ok(producer.write_all(entry.tombstone(&catalog, now_ms)?).await.map(drop)?)
}

pub(in crate::stored) struct Reader {
    consumer: Consumer,
    at: TopicPartition,
    end: Option<i64>,
    id: u64,
    pieces: std::ops::Range<u64>,
    partial: Vec<u8>,
    whole: VecDeque<Vec<u8>>,
    sum: Xxh3,
    checksum: u64,
}

impl Reader {
    pub async fn open(
        client: &Client,
        job: &str,
        (entry, content): (&Entry, &Content),
    ) -> Result<Self, Error> {
        let at = TopicPartition::new(OwnTopic::savepoint_data(job).name, 0);
        let mut consumer = client.consumer(committed_from_start()).await?;
        consumer.assign([&at]).await?;
        let end = true_ends(client, std::slice::from_ref(&at)).await?.get(&at);
        if consumer.position(&at) < Some(entry.first_offset) && Some(entry.first_offset) < end {
            consumer.seek(&at, entry.first_offset)?;
        }
        let (partial, whole, sum) = Default::default();
        let (id, pieces, checksum) = (entry.id, 0..entry.pieces, content.checksum);
        Ok(Self { consumer, at, end, id, pieces, partial, whole, sum, checksum })
    }

    /// `None` at the end of a whole savepoint.
    pub async fn next(&mut self) -> Result<Option<Frame>, Error> {
        while self.whole.is_empty() && !self.pieces.is_empty() {
            if self.consumer.position(&self.at) >= self.end {
                return Err(self.damaged());
            }
            for batch in self.consumer.poll_batches(FETCH_WAIT).await? {
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(&self.at, error))?;
                    let is_next = record.key == Some(&key(self.id, self.pieces.start));
                    if let Some((&is_last, piece)) =
                        record.value.and_then(<[u8]>::split_first).filter(|_| is_next)
                    {
                        self.pieces.next();
                        self.partial.extend_from_slice(piece);
                        self.whole
                            .extend((is_last == 1).then(|| std::mem::take(&mut self.partial)));
                    }
                }
            }
        }
        let Some(body) = self.whole.pop_front() else {
            return if self.sum.digest() == self.checksum { Ok(None) } else { Err(self.damaged()) };
        };
        self.sum.update(&body);
        Frame::decode(&body).map(Some).map_err(|_| self.damaged())
    }

    fn damaged(&self) -> Error {
        let (id, topic) = (self.id, self.at.topic());
        let message = format!("topic {topic} no longer has all of savepoint {id}: choose another");
        Error::new(ErrorKind::Incompatible, message)
    }
}
