//! Turns lines into records, and the records into batches that fit their topic.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use clap::Args;
use semel::cli::process::Failure;
use semel::internal::partition_for_key;
use semel_storage::batch::{BatchBuilder, HEADER_SIZE};

use super::input::Input;
use crate::commands::{key_and_value, now_ms};
use crate::kafka::topics::Topic;
use crate::kafka::{self, Partition};
use crate::registry::Encoders;

const BATCH_BYTES: usize = 1 << 20;
/// Packing pauses at this size, until all is written.
const PACKED_BYTES: usize = 8 << 20;

#[derive(Args, Clone)]
#[command(about = None, long_about = None)]
pub struct Layout {
    /// Each line is a key, this text (\t for a tab) and a value; the key picks the partition
    #[arg(long, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,
    /// Write a value that is exactly this text, which may be empty, as a tombstone
    #[arg(long, value_name = "TEXT", requires = "key_separator")]
    tombstone: Option<String>,
    /// Write to this partition [default: by key, or else 0, which keeps the lines in order]
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Give every record this header
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    header: Vec<(String, String)>,
    /// Leave out lines of nothing but white space
    #[arg(long)]
    skip_blank: bool,
    /// Set if the lines are JSON for a registry's schemas.
    #[arg(skip)]
    pub encoders: Option<Arc<Encoders>>,
}

type Header<'a> = (&'a str, Option<&'a [u8]>);

pub struct Record<'a> {
    key: Option<Cow<'a, [u8]>>,
    value: Option<Cow<'a, [u8]>>,
    /// In a batch of its own.
    size: usize,
}

fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.replace("\\t", "\t")) }
}

impl Layout {
    pub fn has_keys(&self) -> bool {
        self.key_separator.is_some()
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        let ids = self.encoders.iter().flat_map(|it| [it.header(true), it.header(false)]).flatten();
        self.header.iter().map(|(key, value)| (&**key, Some(value.as_bytes()))).chain(ids).collect()
    }

    /// A line's record, unless the line is left out.
    pub fn record<'a>(
        &self,
        line: &'a [u8],
        headers: &[Header<'_>],
        limit: usize,
    ) -> Result<Option<Record<'a>>, String> {
        if self.skip_blank && line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let (key, value) = self.split(line)?;
        let is_tombstone = self.tombstone.as_ref().is_some_and(|it| it.as_bytes() == value);
        let encode = |text: &'a [u8], is_key| match &self.encoders {
            Some(encoders) => encoders.encode(text, is_key).map(Cow::Owned),
            None => Ok(Cow::Borrowed(text)),
        };
        let key = key.map(|key| encode(key, true)).transpose()?;
        let value = (!is_tombstone).then(|| encode(value, false)).transpose()?;
        match BatchBuilder::size_alone(key.as_deref(), value.as_deref(), headers) {
            size if size <= limit => Ok(Some(Record { key, value, size })),
            _ => Err(format!(
                "does not fit the topic's max.message.bytes of {limit}; split it, or raise that"
            )),
        }
    }

    fn split<'a>(&self, line: &'a [u8]) -> Result<(Option<&'a [u8]>, &'a [u8]), String> {
        let Some(separator) = &self.key_separator else { return Ok((None, line)) };
        match line.windows(separator.len()).position(|it| it == separator.as_bytes()) {
            Some(at) => Ok((Some(&line[..at]), &line[at + separator.len()..])),
            None if line.trim_ascii().is_empty() => Err("is blank; add --skip-blank".into()),
            None => Err(format!("has no {separator:?} after its key; check --key-separator")),
        }
    }
}

pub struct Packer<'a> {
    pub layout: &'a Layout,
    headers: Vec<Header<'a>>,
    partitions: Vec<Partition>,
    pub max_batch_bytes: usize,
    /// Each is one request's batches, by place in `partitions`. Only the last takes more records.
    writes: VecDeque<BTreeMap<usize, BatchBuilder>>,
}

impl<'a> Packer<'a> {
    pub fn new(layout: &'a Layout, topic: &Topic, max_batch_bytes: usize) -> kafka::Result<Self> {
        Ok(Self {
            layout,
            headers: layout.headers(),
            partitions: topic.partitions(layout.partition)?,
            max_batch_bytes,
            writes: VecDeque::new(),
        })
    }

    /// Takes some of the lines that have arrived, up to a bad one.
    pub fn pack(&mut self, input: &mut Input) -> Result<(), Failure> {
        let (timestamp, mut packed) = (now_ms(), 0);
        input.take_records(|line| {
            packed += self.push(timestamp, line)?;
            Ok(packed < PACKED_BYTES)
        })
    }

    /// The batches of the next request. Earlier requests hold earlier lines.
    pub fn next_write(&mut self) -> Option<BTreeMap<Partition, BatchBuilder>> {
        let batches = self.writes.pop_front()?.into_iter();
        Some(batches.map(|(place, batch)| (self.partitions[place].clone(), batch)).collect())
    }

    /// Returns about how many bytes it adds.
    fn push(&mut self, timestamp: i64, line: &[u8]) -> Result<usize, String> {
        let limit = self.max_batch_bytes;
        let Some(Record { key, value, size }) = self.layout.record(line, &self.headers, limit)?
        else {
            return Ok(0);
        };
        let (key, value) = (key.as_deref(), value.as_deref());
        let place =
            key.map_or(0, |key| partition_for_key(key, self.partitions.len() as u32)) as usize;
        // Compression can make a batch larger, by a little.
        let full = BATCH_BYTES.min(limit - limit / 16);
        if let Some(write) = self.writes.back_mut() {
            let batch = write.entry(place).or_default();
            let room = if batch.is_empty() { limit } else { full };
            if batch.push_within(room, timestamp, key, value, &self.headers) {
                return Ok(size - HEADER_SIZE);
            }
        }
        let mut batch = BatchBuilder::new();
        batch.push(timestamp, key, value, &self.headers);
        self.writes.push_back([(place, batch)].into());
        Ok(size)
    }
}
