//! One bucket, one clock, and any number of machines.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use semel_broker::api::*;
use semel_broker::replica::ReplicaConfig;
use semel_broker::{BrokerConfig, Driver, OpenError, Reply};
use semel_storage::disk::SimDisk;
use semel_storage::replica::SimBucket;

pub use crate::support::*;

pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Site {
    pub bucket: SimBucket,
    pub clock: ManualClock,
    pub replica: ReplicaConfig,
    pub broker: BrokerConfig,
    /// Each start has a seed of its own, as each real one has its own randomness.
    starts: Arc<AtomicU64>,
}

impl Site {
    pub fn new() -> Self {
        Self::with(1, |replica| replica)
    }

    /// It makes a base of every four commits, and keeps ten seconds of history.
    pub fn forgetful() -> Self {
        Self::with(1, |replica| replica.small_bases(4, 512).history(10 * SECOND))
    }

    pub fn with(seed: u64, set: impl FnOnce(ReplicaConfig) -> ReplicaConfig) -> Self {
        let bucket = SimBucket::new(seed);
        let replica =
            set(ReplicaConfig::on(Arc::new(bucket.clone())).write_interval(Duration::ZERO));
        let broker = config().driver(Driver::Manual).min_compaction_bytes(1);
        let starts = Arc::new(AtomicU64::new(seed << 32));
        Self { bucket, clock: ManualClock::default(), replica, broker, starts }
    }

    pub fn start_on(&self, disk: &SimDisk) -> Result<Rig, OpenError> {
        self.start_with(disk, self.replica.clone())
    }

    pub fn start_with(&self, disk: &SimDisk, replica: ReplicaConfig) -> Result<Rig, OpenError> {
        let seed = self.starts.fetch_add(1, Ordering::Relaxed);
        open_at(disk, &self.clock, &self.broker.clone().seed(seed).replica(replica))
    }

    /// On a new machine.
    pub fn start(&self) -> Rig {
        self.start_on(&SimDisk::new(1)).unwrap()
    }

    /// The first owner, with [`TOPIC`].
    pub fn begin(&self) -> Rig {
        let rig = self.start();
        rig.create(TOPIC, 2, TopicConfig::default()).unwrap();
        rig
    }

    /// Writes each number in a commit of its own, a second after the one before.
    pub fn count(&self, rig: &Rig, numbers: std::ops::Range<usize>) {
        for number in numbers {
            self.clock.advance(SECOND);
            rig.produce(0, plain(&[&number.to_string()])).unwrap();
        }
    }

    /// What `semel restore` gives, started without the replica.
    pub fn restore(&self, at_ms: Option<i64>) -> Result<Rig, OpenError> {
        open_at(&self.restored_disk(at_ms)?, &self.clock, &config().without_cleaning())
    }

    pub fn restored_disk(&self, at_ms: Option<i64>) -> Result<SimDisk, OpenError> {
        let disk = SimDisk::new(1);
        directory(disk.clone()).restore_from(&self.replica, at_ms)?;
        Ok(disk)
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        self.bucket.objects().into_keys().filter(|name| name.starts_with(folder)).collect()
    }

    /// The name of the object that comes this many after the last.
    pub fn next_name(&self, ahead: u64) -> String {
        let last = self.names("chain").pop().unwrap();
        format!("chain/{:020}", last["chain/".len()..].parse::<u64>().unwrap() + ahead)
    }
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Sends a record in a commit of its own, and does not wait.
pub fn send(rig: &Rig, value: &str) -> Reply {
    let reply = rig.broker.submit(produce(0, plain(&[value])));
    rig.broker.flush();
    reply
}

pub fn answer(reply: &mut Reply) -> Option<Answer<Response>> {
    poll(pin!(reply))
}

#[track_caller]
pub fn assert_fenced(rig: &Rig) {
    let error = answer(&mut send(rig, "from the old owner")).unwrap().unwrap_err();
    assert!(error.message.contains("another process has taken over"), "{error}");
}

#[track_caller]
pub fn refusal(opened: Result<Rig, OpenError>) -> String {
    opened.err().expect("it should be refused").to_string()
}

pub fn branch(rig: &Rig) -> u32 {
    let described = rig.call(MetadataRequest { topics: Some(vec![TOPIC.into()]) });
    described.unwrap().topics.remove(0).unwrap().history.branch()
}
