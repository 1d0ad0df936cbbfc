//! The broker's settings.

use std::time::Duration;

use fastrand::Rng;
use semel_storage::store::StoreConfig;

use crate::replica::ReplicaConfig;

/// Who writes to the disk and fires timeouts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// A thread of the broker's own. Requests that arrive during one sync share the next.
    /// Retention and compaction have a second thread.
    #[default]
    Thread,
    /// The caller, inside each request and each waiting fetch. There are no threads, so a run on
    /// a simulated disk and clock repeats exactly.
    Inline,
    /// As `Inline`, but nothing is written before [`flush`](crate::Broker::flush), and a waiting
    /// fetch leaves timeouts to [`tick`](crate::Broker::tick). Each tick also takes one step of any
    /// retention and compaction that is due, which may flush.
    Manual,
}

/// How a [`Broker`](crate::Broker) runs. None of it is stored, so it may differ at each start.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    pub(crate) driver: Driver,
    pub(crate) seed: Option<u64>,
    pub(crate) is_dry_run: bool,
    pub(crate) cleans: bool,
    pub(crate) has_virtual_clock: bool,
    pub(crate) bulk_bytes: usize,
    pub(crate) journal_bytes: u64,
    pub(crate) max_pending_bytes: usize,
    pub(crate) max_partitions: usize,
    pub(crate) max_disk_bytes: Option<u64>,
    pub(crate) producer_expiry: Duration,
    pub(crate) transactional_id_expiry: Duration,
    pub(crate) group_expiry: Duration,
    pub(crate) cleaning_interval: Duration,
    pub(crate) compaction_memory: usize,
    pub(crate) min_compaction_bytes: u64,
    pub(crate) group_initial_delay: Duration,
    pub(crate) replica: Option<Box<ReplicaConfig>>,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self {
            driver: Driver::Thread,
            seed: None,
            is_dry_run: false,
            cleans: true,
            has_virtual_clock: false,
            // A sync of one more file takes about as long as writing this much again.
            bulk_bytes: 64 << 10,
            journal_bytes: 16 << 20,
            max_pending_bytes: 256 << 20,
            max_partitions: 10_000,
            max_disk_bytes: None,
            producer_expiry: Duration::from_secs(24 * 60 * 60),
            transactional_id_expiry: Duration::from_secs(7 * 24 * 60 * 60),
            group_expiry: Duration::from_secs(7 * 24 * 60 * 60),
            cleaning_interval: Duration::from_secs(10),
            compaction_memory: 32 << 20,
            min_compaction_bytes: 1 << 20,
            group_initial_delay: Duration::ZERO,
            replica: None,
        }
    }
}

impl BrokerConfig {
    /// Sets who writes to the disk and fires timeouts.
    pub fn driver(mut self, driver: Driver) -> Self {
        self.driver = driver;
        self
    }

    /// Makes incarnation ids and all other random choices repeat. For tests only: two
    /// directories with one seed cannot be told apart.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Leaves every byte of the directory as it is. Whatever changes stays in memory, and is lost
    /// when the broker closes. Nothing is cleaned, and a backup begins no branch.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self.without_cleaning()
    }

    /// Leaves retention and compaction to a later start.
    pub fn without_cleaning(mut self) -> Self {
        self.cleans = false;
        self
    }

    /// Says that its clock is not its clients', so a topic limits timestamps only if that was set.
    pub fn virtual_clock(mut self) -> Self {
        self.has_virtual_clock = true;
        self
    }

    /// Sets how much a partition must get in one group commit for that data to skip the journal.
    /// The default is 64 KiB.
    pub fn bulk_bytes(mut self, bytes: usize) -> Self {
        self.bulk_bytes = bytes;
        self
    }

    /// Sets how full the journal gets before a checkpoint, which bounds memory and recovery time.
    /// The default is 16 MiB, and the value is kept between 1 KiB and 512 MiB.
    pub fn journal_bytes(mut self, bytes: u64) -> Self {
        self.journal_bytes = bytes.clamp(1 << 10, 512 << 20);
        self
    }

    /// Sets how much may wait for the disk before writes are refused with
    /// `ThrottlingQuotaExceeded`. The default is 256 MiB, and the most is 512 MiB.
    pub fn max_pending_bytes(mut self, bytes: usize) -> Self {
        self.max_pending_bytes = bytes.min(512 << 20);
        self
    }

    /// Caps the size of everything in the data directory. Near the cap, records are refused with
    /// `DiskFull`. The journal and each segment take a 32nd of it at most. By default there is none.
    pub fn max_disk_bytes(mut self, bytes: u64) -> Self {
        self.max_disk_bytes = Some(bytes);
        self
    }

    /// Sets how many partitions all topics may have together. The default is 10,000.
    pub fn max_partitions(mut self, partitions: usize) -> Self {
        self.max_partitions = partitions;
        self
    }

    /// Sets how long a partition remembers an idle producer. The default is a day.
    pub fn producer_expiry(mut self, expiry: Duration) -> Self {
        self.producer_expiry = expiry;
        self
    }

    /// Sets how long the broker remembers a transactional id that is not used. The default is 7 days.
    pub fn transactional_id_expiry(mut self, expiry: Duration) -> Self {
        self.transactional_id_expiry = expiry;
        self
    }

    /// Sets how long a group and its offsets outlast its last member and its last commit. The
    /// default is 7 days.
    pub fn group_expiry(mut self, expiry: Duration) -> Self {
        self.group_expiry = expiry;
        self
    }

    /// Sets how often a busy broker looks for records to delete or compact. The default is 10 s,
    /// and the least is 1 ms.
    pub fn cleaning_interval(mut self, interval: Duration) -> Self {
        self.cleaning_interval = interval.max(Duration::from_millis(1));
        self
    }

    /// Sets the memory for the keys of one pass of compaction; a key takes 60 bytes and its own.
    /// More keys go through a file. The default is 32 MiB, and the most is 1 GiB.
    pub fn compaction_memory(mut self, bytes: usize) -> Self {
        self.compaction_memory = bytes.min(1 << 30);
        self
    }

    /// Sets how large a compacted partition's active segment must be to be closed early, so that it
    /// can be compacted. The default is 1 MiB.
    pub fn min_compaction_bytes(mut self, bytes: u64) -> Self {
        self.min_compaction_bytes = bytes;
        self
    }

    /// Sets how long an empty group waits for more members after its first, which spares those
    /// that start together some rebalances. By default it does not wait.
    pub fn group_initial_delay(mut self, delay: Duration) -> Self {
        self.group_initial_delay = delay;
        self
    }

    /// Keeps a copy in an object store, and answers no request before that has it. A start restores
    /// an empty directory from it, and takes it over from any other process. A dry run ignores it.
    pub fn replica(mut self, replica: ReplicaConfig) -> Self {
        self.replica = Some(Box::new(replica));
        self
    }

    /// Under a cap files are small, so that retention frees it in steps and compaction fits in it.
    pub(crate) fn max_file_bytes(&self) -> u64 {
        self.max_disk_bytes.map_or(u64::MAX, |cap| (cap / 32).max(1 << 10))
    }

    pub(crate) fn for_store(&self, seed: u64) -> StoreConfig {
        StoreConfig {
            bulk_bytes: self.bulk_bytes,
            journal_bytes: self.journal_bytes.min(self.max_file_bytes()),
            max_segment_bytes: self.max_file_bytes(),
            seed,
        }
    }

    pub(crate) fn rng(&self) -> Rng {
        // The standard library keys its hasher from the operating system's randomness.
        let fresh = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0u8);
        Rng::with_seed(self.seed.unwrap_or_else(fresh))
    }
}
