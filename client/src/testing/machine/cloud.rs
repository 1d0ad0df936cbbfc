//! A simulated object store, and the brokers that own its replica one after another.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use semel_broker::api::{Clock, TokioClock};
use semel_broker::replica::ReplicaConfig;
use semel_broker::{Broker, BrokerConfig, Driver};
use semel_storage::disk::SimDisk;
use semel_storage::replica::{BucketFaults, SimBucket};
use tokio::sync::watch;

use crate::Client;
use crate::embedded::Embedded;

const FLUSH_INTERVAL: Duration = Duration::from_millis(7);

/// One replica, on tokio's paused clock.
pub struct Cloud {
    bucket: SimBucket,
    clock: Arc<dyn Clock>,
    rng: Rng,
}

/// A broker that has taken the replica over. Dropping it freezes it for good.
pub struct Owner {
    /// Its client.
    pub client: Client,
    /// Its disk.
    pub disk: SimDisk,
    is_frozen: watch::Sender<bool>,
}

impl Cloud {
    /// An empty store.
    pub fn new(seed: u64) -> Self {
        let (bucket, rng) = (SimBucket::new(seed), Rng::with_seed(seed));
        Self { bucket, clock: Arc::new(TokioClock::new()), rng }
    }

    /// From now on the store loses, delays and repeats about this percentage of its requests each.
    pub fn disturb(&self, percent: u8) {
        let [lost_requests, lost_replies, delayed, repeated] = [percent; 4];
        let faults =
            BucketFaults { lost_requests, lost_replies, delayed, repeated, ..Default::default() };
        self.bucket.set_faults(faults);
    }

    /// Starts a broker on an empty disk.
    ///
    /// # Panics
    /// If it cannot restore the replica.
    pub fn take_over(&mut self) -> Owner {
        let replica = ReplicaConfig::on(Arc::new(self.bucket.clone())).small_bases(20, 4 << 10);
        let config =
            BrokerConfig::default().driver(Driver::Manual).virtual_clock().replica(replica);
        let disk = SimDisk::new(self.rng.u64(..));
        let broker = Broker::open_with(
            Arc::new(disk.clone()),
            self.clock.clone(),
            config.seed(self.rng.u64(..)),
        );
        let broker = broker.expect("the replica is restored");
        let client = Client::new(Embedded::borrowed(broker.clone(), self.clock.clone()));
        let (is_frozen, mut frozen) = watch::channel(false);
        tokio::spawn(async move {
            while frozen.wait_for(|is_frozen| !is_frozen).await.is_ok() {
                broker.tick();
                broker.flush();
                tokio::time::sleep(FLUSH_INTERVAL).await;
            }
        });
        Owner { client, disk, is_frozen }
    }
}

impl Owner {
    /// While it is frozen it takes requests, and neither uploads nor writes them.
    pub fn freeze(&self, is_frozen: bool) {
        self.is_frozen.send_replace(is_frozen);
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.freeze(true);
    }
}
