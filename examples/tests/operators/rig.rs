//! A broker of any kind, and a job's instances on it.

use std::time::Duration;

use semel::client::{Client, ListenConfig, Listener};
use semel::{App, Error, Job, Runtime, Text, Topic};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    runtime: Runtime,
    instances: usize,
    /// Starts every name, since tests may share a cluster.
    prefix: String,
    server: Option<(Client, Listener)>,
    data: Option<TempDir>,
    brokers: String,
}

impl Rig {
    pub async fn built_in() -> Self {
        let data = tempfile::tempdir().unwrap();
        let rig = Self::new(Runtime::embedded(data.path()), 1, None);
        Self { data: Some(data), ..rig }
    }

    pub async fn loopback() -> Self {
        let server = Client::in_memory();
        let listener = server.listen(ListenConfig::new("127.0.0.1:0")).await.unwrap();
        Self::remote(listener.local_addr().to_string(), Some((server, listener)))
    }

    pub async fn apache() -> Self {
        let brokers = std::env::var("INTEROP_BROKERS").expect("interop/run sets INTEROP_BROKERS");
        Self::remote(brokers, None)
    }

    fn remote(brokers: String, server: Option<(Client, Listener)>) -> Self {
        Self { brokers: brokers.clone(), ..Self::new(Runtime::kafka(brokers), 2, server) }
    }

    fn new(runtime: Runtime, instances: usize, server: Option<(Client, Listener)>) -> Self {
        let prefix = format!("operators-{:08x}", fastrand::u32(..));
        Self {
            runtime: runtime.shards(2).threads(1),
            instances,
            prefix,
            server,
            data: None,
            brokers: String::new(),
        }
    }

    pub fn job(&self) -> Job {
        Job::new(&self.prefix)
    }

    pub fn name(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    pub fn topic<V>(&self, name: &str) -> Topic<Text, V>
    where
        V: Serialize + DeserializeOwned + Send + 'static,
    {
        Topic::json(self.name(name)).partitions(2)
    }

    /// A client that outlives the job.
    pub async fn client(&self) -> Result<Client, Error> {
        Ok(match (&self.data, &self.brokers) {
            (Some(data), _) => Client::open(data.path()).await?,
            (None, brokers) => Client::kafka(brokers.as_str()).await?,
        })
    }

    pub fn runtime(&self) -> Runtime {
        self.runtime.clone()
    }

    pub async fn start_alone(&self, job: &Job) -> Result<App, Error> {
        self.runtime.clone().start(job).await
    }

    pub async fn start_all(&self, jobs: &[&Job]) -> Result<semel::Service, Error> {
        self.runtime.clone().start_all(jobs).await
    }

    /// Gives the broker's cleaner time. One in memory goes by tokio's clock, which can skip its wait.
    pub async fn let_cleaner_work(&self) {
        if self.server.is_some() {
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(11)).await;
            tokio::time::resume();
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }

    /// Starts two instances where there can be several, and waits until each has a shard.
    pub async fn start(&self, job: &Job) -> Result<Running, Error> {
        let mut apps = Vec::new();
        for _ in 0..self.instances {
            apps.push(self.runtime.clone().start(job).await?);
        }
        while apps.len() > 1 && apps.iter().any(|app| app.stats().rounds_committed == 0) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Running(apps))
    }
}

pub struct Running(Vec<App>);

impl std::ops::Deref for Running {
    type Target = App;

    fn deref(&self) -> &App {
        &self.0[0]
    }
}

impl Running {
    pub fn all(&self) -> &[App] {
        &self.0
    }

    pub async fn put<V: 'static>(
        &self,
        topic: &Topic<Text, V>,
        records: impl IntoIterator<Item = (&str, V)>,
    ) -> Result<(), Error> {
        let records = records.into_iter().map(|(key, value)| (key.into(), value));
        self.send_all(topic, records).await.map(drop)
    }

    /// Checks each key's values, which must be in order. `expected` is sorted by key.
    pub async fn expect<V: PartialEq + std::fmt::Debug + 'static>(
        &self,
        topic: &Topic<Text, V>,
        expected: impl IntoIterator<Item = (&str, V)>,
    ) -> Result<(), Error> {
        let mut found = self.read(topic).await?;
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let expected = expected.into_iter().map(|(key, value)| (key.into(), value));
        assert_eq!(found, Vec::from_iter(expected), "in {}", topic.name());
        Ok(())
    }

    pub async fn stop(self) -> Result<(), Error> {
        for app in self.0 {
            app.shutdown().await?;
        }
        Ok(())
    }
}
