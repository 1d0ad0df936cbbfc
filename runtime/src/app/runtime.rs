//! Chooses where and how a job runs, and starts it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Client, DirectoryConfig, ReplicaConfig};
use semel_operators::Job;
use semel_operators::engine::Plan;
use tracing::Instrument;

use crate::app::hosted::Hosted;
use crate::driver::{Driver, when_ready};
use crate::job::routing::Matcher;
use crate::job::{Deployment, Setup};
use crate::settings::{DEFAULT_SHARDS, Schedule, Settings, check_job_id};
use crate::{App, Error, ErrorKind, Guarantee, Monitor, StateStore};

/// Where and how a job runs.
///
/// ```no_run
/// # async fn run(job: semel::Job) -> Result<(), semel::Error> {
/// let app = semel::Runtime::embedded("semel-data").threads(4).state_memory(256 << 20).start(&job).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a runtime does nothing until it starts a job"]
pub struct Runtime {
    pub(super) broker: Broker,
    pub(super) settings: Settings,
    pub(super) monitor: Option<Monitor>,
    pub(super) replica: Option<ReplicaConfig>,
    #[cfg(feature = "http")]
    pub(super) http: Option<crate::HttpConfig>,
    #[cfg(feature = "listen")]
    pub(super) listen: Option<semel_client::ListenConfig>,
}

#[derive(Clone, Debug)]
pub(super) enum Broker {
    Directory(DirectoryConfig),
    Shared(Client),
    #[cfg(feature = "kafka")]
    Kafka(semel_client::KafkaConfig),
}

impl Broker {
    /// Also says whether the job is the client's only user.
    pub async fn reach(self) -> Result<(Client, bool), Error> {
        Ok(match self {
            Self::Directory(config) => {
                (Client::open_with(config).await.map_err(Error::of_settings)?, true)
            }
            Self::Shared(client) => (client, false),
            #[cfg(feature = "kafka")]
            Self::Kafka(config) => (Client::kafka(config).await.map_err(Error::of_settings)?, true),
        })
    }

    fn with_replica(self, replica: Option<ReplicaConfig>) -> Result<Self, Error> {
        match (self, replica) {
            (broker, None) => Ok(broker),
            (Self::Directory(config), Some(replica)) => {
                Ok(Self::Directory(config.replica(replica)))
            }
            _ => {
                let message = "only a job that opens its own data directory can have a replica; for \
                               a broker that jobs share, give it to `DirectoryConfig::replica`";
                Err(Error::new(ErrorKind::Invalid, message))
            }
        }
    }

    fn is_remote(&self) -> bool {
        match self {
            Self::Directory(_) => false,
            Self::Shared(client) => client.is_remote(),
            #[cfg(feature = "kafka")]
            Self::Kafka(_) => true,
        }
    }
}

impl Runtime {
    /// Runs on the built-in broker, with all data in `data_dir`, which the job locks while it runs.
    pub fn embedded(data_dir: impl Into<PathBuf>) -> Self {
        let data_dir = data_dir.into();
        let settings = Settings { state_dir: Some(data_dir.join("state")), ..Settings::default() };
        Self::new(Broker::Directory(DirectoryConfig::new(data_dir)), settings)
    }

    /// Runs on Apache Kafka, or on a Semel broker in another process, as one of any number of instances.
    /// It takes addresses, such as `"one:9092,two:9092"`, or a [`KafkaConfig`](semel_client::KafkaConfig).
    ///
    /// Give each instance its own [`state_dir`](Self::state_dir). Without one its state stays in memory,
    /// and after a crash its shards wait until its session has ended.
    ///
    /// Rounds shrink when commits are slow, as under a quota. Partitions that are added to an output are used
    /// within 5 s. In a handover to a new version, the old instances stop taking input within 5 s.
    ///
    /// The topics of a pattern are spread over the shards by their names. Every 5 s an instance sends one request
    /// for each of them, and before each commit one for each that the round has read.
    #[cfg(feature = "kafka")]
    pub fn kafka(cluster: impl Into<semel_client::KafkaConfig>) -> Self {
        Self::new(Broker::Kafka(cluster.into()), Settings::default())
    }

    /// Runs on a broker that is open already. The job does not close it. State stays in memory, whatever its size, unless there is a
    /// [`state_dir`](Self::state_dir).
    pub fn on(client: &Client) -> Self {
        Self::new(Broker::Shared(client.clone()), Settings::default())
    }

    fn new(broker: Broker, settings: Settings) -> Self {
        Self {
            broker,
            settings,
            monitor: None,
            replica: None,
            #[cfg(feature = "http")]
            http: None,
            #[cfg(feature = "listen")]
            listen: None,
        }
    }

    /// Also serves the built-in broker to Kafka clients, from when the job's topics exist until the job
    /// stops. [`App::listen_addr`] gives the address.
    #[cfg(feature = "listen")]
    pub fn listen(mut self, config: semel_client::ListenConfig) -> Self {
        self.listen = Some(config);
        self
    }

    /// Serves the console, metrics, health and state over HTTP, from before the job opens its broker
    /// until it stops. [`App::http_addr`] gives the address. The tokio runtime needs its I/O enabled.
    #[cfg(feature = "http")]
    pub fn http(mut self, config: crate::HttpConfig) -> Self {
        self.http = Some(config);
        self
    }

    /// Lets a monitor watch the job from the beginning of [`start`](Self::start), through its restore.
    pub fn monitor(mut self, monitor: &Monitor) -> Self {
        self.monitor = Some(monitor.clone());
        self
    }

    /// Replaces the job's name as the name of its consumer group and the prefix of its own topics.
    pub fn job_id(mut self, id: impl Into<String>) -> Self {
        self.settings.job_id = Some(id.into());
        self
    }

    /// The default is [`Guarantee::ExactlyOnce`]. A job on Kafka can have no other.
    pub fn guarantee(mut self, guarantee: Guarantee) -> Self {
        self.settings.guarantee = guarantee;
        self
    }

    /// How many parts the keys are divided into, which is the most threads that can work at once. The
    /// default is what the job last ran with, or 16, and the most is 1,024. A start with another number first
    /// moves the state.
    pub fn shards(mut self, shards: u32) -> Self {
        self.settings.shards = Some(shards);
        self
    }

    /// Takes a [savepoint](crate::Savepoint) at this interval, unless nothing has changed, and keeps the last
    /// `keep` of those. The first is taken when the job starts without one.
    pub fn savepoints(mut self, every: Duration, keep: usize) -> Self {
        self.settings.savepoints = Some(Schedule { every, keep });
        self
    }

    /// The number of worker threads; the default is one for each core. With 0 the steps run on the
    /// tokio runtime itself, which suits tests on a paused clock.
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.threads = threads;
        self
    }

    /// About how many bytes of state to keep in memory; the default is 1 GiB. The largest stores
    /// spill to disk beyond that.
    ///
    /// It is an estimate from what serde shows of each value, and leaves out the input and output of rounds. Up to
    /// an eighth is a cache of the disk, which may always have 16 MiB.
    pub fn state_memory(mut self, bytes: usize) -> Self {
        self.settings.state_memory = bytes;
        self
    }

    /// Caps the size of the data directory of an [`embedded`](Self::embedded) job, its local state included.
    /// Near the cap the job waits, and calls that write fail with [`ErrorKind::DiskFull`]. Any other broker
    /// has limits of its own, and this does nothing.
    pub fn max_disk_bytes(mut self, bytes: u64) -> Self {
        if let Broker::Directory(config) = self.broker {
            self.broker = Broker::Directory(config.max_disk_bytes(bytes));
        }
        self
    }

    /// Keeps all data of an [`embedded`](Self::embedded) job in an object store too, and restores an empty
    /// directory from there. With any other broker the job refuses to start.
    ///
    /// ```no_run
    /// # async fn run(job: semel::Job) -> Result<(), semel::Error> {
    /// let replica = semel::client::ReplicaConfig::new("s3://my-bucket/payments");
    /// let app = semel::Runtime::embedded("semel-data").replica(replica).start(&job).await?;
    /// # Ok(()) }
    /// ```
    pub fn replica(mut self, replica: ReplicaConfig) -> Self {
        self.replica = Some(replica);
        self
    }

    /// Where state spills to, and is saved for a quick restart. It is a cache, and may be deleted while the
    /// job is not running.
    ///
    /// A shard's copy of a store is rebuilt from the changelog if it is damaged, is from another topic of that
    /// name, is ahead of its changelog, or has missed a deletion that compaction has dropped. If a running job
    /// meets damage, it drops its open round and rebuilds all copies.
    ///
    /// If a changelog was cut back and has grown past the copy again, all copies are rebuilt. That is noticed only
    /// if one of the two offsets before the copy's position has a record that is newer than the copy.
    ///
    /// When the disk is full, a copy whose entries fit in memory is deleted, with a warning. The job tries to save
    /// it again a minute later.
    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.settings.state_dir = Some(dir.into());
        self
    }

    /// What keeps state on disk; the default is [`StateStore::Lsm`].
    pub fn state_store(mut self, store: StateStore) -> Self {
        self.settings.state_store = store;
        self
    }

    /// A round takes no more input once its input, its output or its changes to state have this many
    /// bytes. The default is 16 MiB.
    ///
    /// The steps may make about four times as much at once, and at least 4 MiB. Beyond that the job aborts the
    /// round and takes its work in smaller parts, with the same results. Strings and vectors that your own steps
    /// make count only once they are shuffled or written.
    pub fn max_round_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_round_bytes = bytes;
        self
    }

    /// A round commits once it has worked this long, even if more input waits. The default is 100 ms.
    pub fn max_round_time(mut self, time: Duration) -> Self {
        self.settings.max_round_time = time;
        self
    }

    /// The least time between commits of rounds that are not full, to trade latency for fewer writes.
    /// The default is none.
    pub fn min_round_interval(mut self, interval: Duration) -> Self {
        self.settings.min_round_interval = interval;
        self
    }

    /// What other instances call this one in [`Error::owner`], such as the address that it serves queries
    /// on. The default is a random id.
    pub fn instance_name(mut self, name: impl Into<String>) -> Self {
        self.settings.instance_name = Some(name.into());
        self
    }

    /// On Kafka, owns no shard while another instance works. It keeps a copy of all state from the
    /// changelogs, and takes over when the others have gone. Of several standbys, one works at a time.
    ///
    /// With a [`replica`](Self::replica), [`start`](Self::start) follows that until its owner has gone.
    ///
    /// Meanwhile it does not listen for Kafka clients, and is not ready. It is stuck while it cannot reach the
    /// store, or if its job does not fit the stored state. If it finds no replica it begins one, with a warning: at
    /// once if its directory has data, and otherwise after 8 s.
    pub fn standby(mut self, is_standby: bool) -> Self {
        self.settings.is_standby = is_standby;
        self
    }

    /// Moves a sink that is ahead of its restored topic back to where the two part. The sink's error gives
    /// the code, which fits only the position that it has stored now.
    pub fn move_sink(mut self, code: impl Into<String>) -> Self {
        self.settings.sink_moves.push(code.into());
        self
    }

    /// Runs as one of several instances, as on Kafka, even on a broker in this process. It is for tests.
    #[doc(hidden)]
    pub fn as_cluster(mut self) -> Self {
        self.settings.is_cluster = true;
        self
    }

    /// As [`as_cluster`](Self::as_cluster), and shuffles as if there were other instances. It is for tests.
    #[doc(hidden)]
    pub fn through_topics(mut self) -> Self {
        self.settings.keeps_to_topics = true;
        self.as_cluster()
    }

    /// The topics and rights that a job needs on Kafka. It asks no broker.
    pub fn setup(&self, job: &Job) -> Result<Setup, Error> {
        let (id, plan) = self.plan(job)?;
        Ok(Setup::of(&id, &plan, self.settings.shards.unwrap_or(DEFAULT_SHARDS)))
    }

    pub(super) fn plan(&self, job: &Job) -> Result<(String, Plan), Error> {
        let id = self.settings.job_id.clone().unwrap_or_else(|| job.name());
        check_job_id(&id)?;
        self.settings.check()?;
        let invalid = |mistakes| {
            Error::new(ErrorKind::Invalid, format!("job `{id}` is not valid: {mistakes}"))
        };
        let plan = Plan::new(job).map_err(invalid)?;
        Matcher::of(&id, &plan)?;
        Ok((id, plan))
    }

    /// The broker, if the settings suit it, and whether to stand by on its replica first.
    pub(super) fn checked_broker(&mut self) -> Result<(Broker, bool), Error> {
        // Once it has taken over a replica, it is a job like any other.
        let stands_by = self.replica.is_some() && std::mem::take(&mut self.settings.is_standby);
        self.settings.check_for(self.settings.is_cluster || self.broker.is_remote())?;
        #[cfg(feature = "listen")]
        if self.listen.is_some() && self.broker.is_remote() {
            let message = "a job on Kafka has no built-in broker to serve: leave out `listen`";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok((self.broker.clone().with_replica(self.replica.take())?, stands_by))
    }

    /// Creates the topics that the job lacks, restores its state, and leaves it running on the current
    /// tokio runtime, which needs its timers enabled.
    pub async fn start(mut self, job: &Job) -> Result<App, Error> {
        let (id, plan) = self.plan(job)?;
        let (broker, stands_by) = self.checked_broker()?;
        let (monitor, mut hosted) = (self.monitor.unwrap_or_default(), Hosted::default());
        let _starting = monitor.starting(&id);
        let span = tracing::info_span!("job", id);
        let started = async {
            #[cfg(feature = "http")]
            if let Some(config) = self.http {
                hosted.http = Some(monitor.serve(config).await?);
            }
            plan.registry().into_iter().for_each(|registry| monitor.use_registry(registry));
            // Before the broker is touched, so a version that is refused does not stop the one that runs.
            for (topic, prepare) in plan.preparations() {
                super::prepare::prepared(&monitor, topic, &**prepare).await?;
            }
            let (plan, settings) = (Arc::new(plan), self.settings);
            if let (true, Broker::Directory(directory)) = (stands_by, &broker) {
                let job = [(&*id, &plan, &settings, &monitor)];
                Box::pin(super::standby::stand_by(directory, &job)).await?;
            }
            let (client, owns_broker) = broker.reach().await?;
            hosted.broker = owns_broker.then(|| client.clone());
            let prepare = || async {
                let job =
                    Deployment::prepare(id.clone(), plan.clone(), settings.clone(), client.clone());
                job.await.map(Arc::new).inspect(|job| monitor.deployed(job))
            };
            let (deployment, _handover) = when_ready(prepare).await?;
            // Not earlier, or a client could create the job's topics with other settings.
            #[cfg(feature = "listen")]
            if let Some(config) = self.listen {
                hosted.listen(&client, config).await?;
            }
            Driver::start(deployment).await
        };
        match started.instrument(span).await {
            Ok((driver, control)) => Ok(App::supervise(driver, control, hosted, monitor)),
            Err(error) => {
                monitor.ended(Some(&error));
                // The first error is the one that explains the failure.
                let _ = hosted.close().await;
                Err(error)
            }
        }
    }
}
