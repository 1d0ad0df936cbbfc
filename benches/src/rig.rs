//! The built-in broker on a real disk, with its syncs on. Any failure here ends the benchmark.

use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use semel::client::{Client, NewTopic, ProducerConfig, ProducerRecord, TopicPartition};
use tempfile::TempDir;

/// The tokio runtime that the example programs use too.
pub fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

/// A figure of this process from Linux's `/proc`: `VmRSS` for its memory now, `VmHWM` for its peak.
pub fn memory_bytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    figure.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap() << 10
}

/// The time that all threads of this process have spent on a core.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// The middle one of some figures.
pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// A broker in a directory that is deleted with it.
#[derive(Debug)]
pub struct Rig {
    /// The broker's client.
    pub client: Client,
    dir: TempDir,
}

impl Rig {
    /// An empty broker below `parent`.
    pub async fn new(parent: impl AsRef<Path>) -> Self {
        let dir = tempfile::tempdir_in(parent).unwrap();
        Self { client: Client::open(dir.path()).await.unwrap(), dir }
    }

    /// The broker's directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Closes the broker, so that another process can open its directory.
    pub async fn close(self) -> TempDir {
        self.client.close().await.unwrap();
        self.dir
    }

    /// Creates a topic.
    pub async fn create(&self, topic: &str, partitions: u32) -> Vec<TopicPartition> {
        let new = NewTopic::new(topic).partitions(partitions);
        self.client.admin().create_topic(new).await.unwrap().topic_partitions()
    }

    /// Writes one record for each line, to the partitions in turn, and waits until all are on disk.
    pub async fn produce(&self, partitions: &[TopicPartition], lines: &[&str]) {
        let producer = self.client.producer(ProducerConfig::new()).await.unwrap();
        for (line, to) in lines.iter().zip(partitions.iter().cycle()) {
            let record = ProducerRecord::new(to.topic()).partition(to.partition()).value(line);
            producer.send(record).await.unwrap();
        }
        producer.close().await.unwrap();
    }
}
