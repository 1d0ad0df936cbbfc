//! Turns lines into records, and the records into batches that fit their topic.

use std::collections::{BTreeMap, VecDeque};

use clap::Args;
use semel::cli::process::Failure;
use semel::internal::partition_for_key;
use semel_storage::batch::{BatchBuilder, HEADER_SIZE};

use super::input::Input;
use crate::commands::{key_and_value, now_ms};
use crate::kafka::topics::Topic;
use crate::kafka::{self, Partition};

const BATCH_BYTES: usize = 1 << 20;
/// Packing pauses at this size, until all is written.
const PACKED_BYTES: usize = 8 << 20;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Layout {
    /// Each line is a key, this text (\t for a tab) and a value; the key picks the partition
    #[arg(long, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,
    /// Write to this partition [default: by key, or else 0, which keeps the lines in order]
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Give every record this header
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    header: Vec<(String, String)>,
    /// Leave out lines of nothing but white space
    #[arg(long)]
    skip_blank: bool,
}

fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.replace("\\t", "\t")) }
}

impl Layout {
    pub fn has_keys(&self) -> bool {
        self.key_separator.is_some()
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
    layout: &'a Layout,
    headers: Vec<(&'a str, Option<&'a [u8]>)>,
    partitions: Vec<Partition>,
    pub max_batch_bytes: usize,
    /// Each is one request's batches, by place in `partitions`. Only the last takes more records.
    writes: VecDeque<BTreeMap<usize, BatchBuilder>>,
}

impl<'a> Packer<'a> {
    pub fn new(layout: &'a Layout, topic: &Topic, max_batch_bytes: usize) -> kafka::Result<Self> {
        let headers = layout.header.iter().map(|(key, value)| (&**key, Some(value.as_bytes())));
        Ok(Self {
            layout,
            headers: headers.collect(),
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
        let too_long = || {
            format!(
                "does not fit the topic's max.message.bytes of {limit}; split it, or raise that"
            )
        };
        if line.len() > limit {
            return Err(too_long());
        }
        if self.layout.skip_blank && line.trim_ascii().is_empty() {
            return Ok(0);
        }
        let (key, value) = self.layout.split(line)?;
        let size = BatchBuilder::size_alone(key, Some(value), &self.headers);
        if size > limit {
            return Err(too_long());
        }
        let place =
            key.map_or(0, |key| partition_for_key(key, self.partitions.len() as u32)) as usize;
        // Compression can make a batch larger, by a little.
        let full = BATCH_BYTES.min(limit - limit / 16);
        if let Some(write) = self.writes.back_mut() {
            let batch = write.entry(place).or_default();
            let room = if batch.is_empty() { limit } else { full };
            if batch.push_within(room, timestamp, key, Some(value), &self.headers) {
                return Ok(size - HEADER_SIZE);
            }
        }
        let mut batch = BatchBuilder::new();
        batch.push(timestamp, key, Some(value), &self.headers);
        self.writes.push_back([(place, batch)].into());
        Ok(size)
    }
}
