use std::time::Duration;

use semel::client::testing::{Faults, in_memory};
use semel::client::{Client, ProducerConfig, ProducerRecord};
use semel::{App, Job, Runtime, Table, Text, Topic};
use tempfile::TempDir;

pub const SHARDS: u32 = 4;
pub const SECOND: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub client: Client,
    pub job: Job,
    dirs: TempDir,
}

pub struct Instance {
    pub app: App,
    pub faults: Faults,
}

impl Instance {
    /// Stops it as a crash would: without a last commit, and without leaving its group.
    pub async fn kill(self) {
        self.app.abandon().await;
    }
}

impl Cluster {
    pub fn new(job: &Job, seed: u64) -> Self {
        Self { client: in_memory(seed), job: job.clone(), dirs: tempfile::tempdir().unwrap() }
    }

    pub fn runtime(&self, client: &Client, name: &str) -> Runtime {
        let runtime = Runtime::on(client).as_cluster().threads(0).shards(SHARDS);
        runtime.instance_name(name).state_dir(self.dirs.path().join(name))
    }

    pub async fn start(&self, name: &str) -> Instance {
        self.start_with(name, |runtime| runtime).await
    }

    pub async fn start_with(&self, name: &str, configure: impl Fn(Runtime) -> Runtime) -> Instance {
        let faults = Faults::new();
        let runtime = configure(self.runtime(&faults.wrap(&self.client).unwrap(), name));
        Instance { app: runtime.start(&self.job).await.unwrap(), faults }
    }

    /// Starts instances and lets them share out the shards.
    pub async fn start_all<const N: usize>(&self, names: [&str; N]) -> [Instance; N] {
        let mut instances = Vec::new();
        for name in names {
            instances.push(self.start(name).await);
        }
        tokio::time::sleep(SECOND * 20).await;
        instances.try_into().unwrap_or_else(|_| unreachable!())
    }

    pub async fn produce(&self, topic: &str, records: impl IntoIterator<Item = (u32, String)>) {
        let producer = self.client.producer(ProducerConfig::new()).await.unwrap();
        for (partition, value) in records {
            producer
                .send(ProducerRecord::new(topic).partition(partition).value(&value))
                .await
                .unwrap();
        }
        producer.close().await.unwrap();
    }
}

pub fn words() -> Topic<(), Text> {
    Topic::text("words").partitions(3)
}

pub fn counter() -> (Job, Table<Text, u64>) {
    let job = Job::new("counter");
    let counts = job.read(&words()).key_by(Text::clone).count("counts");
    (job, counts)
}

/// Keys that cover every shard.
pub fn alphabet() -> impl Iterator<Item = ((), Text)> {
    ('a'..='z').map(|letter| ((), letter.to_string().into()))
}

/// Fails rather than wait for ever.
pub async fn soon<T>(work: impl Future<Output = Result<T, semel::Error>>) -> T {
    tokio::time::timeout(SECOND * 300, work).await.expect("it should have ended").unwrap()
}
