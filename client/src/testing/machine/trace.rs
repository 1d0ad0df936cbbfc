use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use semel_storage::disk::SimDisk;
use tokio::time::Instant;

/// The record of a run.
#[derive(Clone, Debug)]
pub struct Trace {
    /// How many faults of each kind have really happened.
    pub faults: BTreeMap<&'static str, u64>,
    /// All but the faults of single requests, in order and in words.
    pub story: Vec<String>,
    /// The first thing that the broker or a client did wrong by itself, such as failing to start.
    pub breakage: Option<String>,
    hasher: DefaultHasher,
    start: Instant,
}

impl Trace {
    pub(super) fn new() -> Self {
        let (faults, story, breakage, hasher) = Default::default();
        Self { faults, story, breakage, hasher, start: Instant::now() }
    }

    /// Counts a fault, and adds it to the story.
    pub fn tell(&mut self, kind: &'static str, detail: impl Display) {
        self.count(kind, 1);
        let line = format!("{:8.3} s  {kind} {detail}", self.seconds());
        tracing::debug!("{line}");
        self.note(&line);
        self.story.push(line.trim_end().into());
    }

    /// Adds something, and its moment, to the digest.
    pub fn note(&mut self, event: &impl Hash) {
        (self.start.elapsed(), event).hash(&mut self.hasher);
    }

    /// A hash of every request, fault and observation, each with its moment, and of every file.
    pub fn digest(&self) -> u64 {
        self.hasher.finish()
    }

    pub(super) fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub(super) fn count(&mut self, kind: &'static str, count: u64) {
        if count > 0 {
            *self.faults.entry(kind).or_default() += count;
        }
    }

    pub(super) fn with_disk(mut self, disk: &SimDisk) -> Self {
        let losses = disk.losses();
        self.count("dropped write", losses.dropped_writes);
        self.count("torn write", losses.torn_writes);
        self.count("reordered write", losses.reordered_writes);
        self.count("dropped directory entry", losses.dropped_names);
        self.count("reordered directory entry", losses.reordered_names);
        (disk.files(), disk.operations(), disk.bytes_written()).hash(&mut self.hasher);
        self
    }
}
