//! The flags that say which broker a command works on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use semel::cli::process::{Failure, WrongUsage};
use semel::cli::{broker_address, parse_duration};
use semel::client::{Client, DirectoryConfig, ErrorKind, ReplicaConfig};

use crate::kafka::{Cluster, Dialer, Settings};

#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = "Broker options")]
pub struct Target {
    /// Work on this data directory, which no running program may hold
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,

    /// The replica of --data-dir, which a command that changes anything takes over
    #[arg(long, value_name = "URL", global = true)]
    replica: Option<String>,

    /// Work on `semel serve`, a job's --listen, or Kafka
    #[arg(long, value_name = "HOST:PORT,...", global = true, value_delimiter = ',', value_parser = broker_address)]
    brokers: Vec<String>,

    /// A setting for TLS or SASL, such as security.protocol=ssl
    #[arg(short = 'X', value_name = "KEY=VALUE", global = true)]
    client_setting: Vec<String>,

    /// Read settings as for -X from a file, one on each line
    #[arg(long, value_name = "FILE", global = true)]
    client_config: Option<PathBuf>,

    /// How long to wait for each answer, and to try again
    #[arg(long, value_name = "TIME", global = true, default_value = "30s", value_parser = duration)]
    timeout: Duration,

    #[arg(skip)]
    purpose: Purpose,
}

/// What a command may do to a data directory.
#[derive(Clone, Copy, Default)]
enum Purpose {
    /// Nothing.
    Read,
    /// Only what it was asked for. It may be there to lift a retention, so that must not run first.
    #[default]
    Manage,
    /// Retention and compaction too, since no other program may ever open the directory.
    Load,
}

/// What to do about a data directory that holds no data.
#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Fail,
    Create,
}

impl Target {
    pub fn is_directory(&self) -> bool {
        self.data_dir.is_some()
    }

    /// Makes sure that no byte of a data directory changes, if the command only reads.
    pub fn unchanged_if(self, only_reads: bool) -> Self {
        Self { purpose: if only_reads { Purpose::Read } else { self.purpose }, ..self }
    }

    /// Lets retention and compaction run in a data directory.
    pub fn with_cleaning(self) -> Self {
        Self { purpose: Purpose::Load, ..self }
    }

    /// Connects, does the work, and closes the data directory if it opened one.
    pub async fn with<T>(
        &self,
        if_missing: IfMissing,
        work: impl AsyncFnOnce(&Cluster) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let connected = async |dialer, seeds| work(&Cluster::connect(dialer, seeds).await?).await;
        let Some(dir) = self.directory()? else {
            let dialer = Dialer::network(self.settings()?, self.timeout)?;
            return connected(dialer, self.brokers.clone()).await;
        };
        let broker = open(dir, if_missing, self).await?;
        let dialer = Dialer::in_process(broker.clone(), self.timeout);
        close_after(connected(dialer, vec![dir.display().to_string()]).await, &broker).await
    }

    /// As [`with`](Self::with), for work that needs the library's own client.
    pub async fn with_client<T>(
        &self,
        if_missing: IfMissing,
        work: impl AsyncFnOnce(&Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let client = self.client(if_missing).await?;
        close_after(work(&client).await, &client).await
    }

    async fn client(&self, if_missing: IfMissing) -> Result<Client, Failure> {
        match self.directory()? {
            Some(dir) => open(dir, if_missing, self).await,
            None => self.remote_client().await,
        }
    }

    #[cfg(feature = "kafka")]
    async fn remote_client(&self) -> Result<Client, Failure> {
        let timeout = self.timeout.clamp(Duration::from_millis(100), Duration::from_secs(60 * 60));
        let config = semel::client::KafkaConfig::new(self.brokers.join(",")).timeout(timeout);
        Ok(Client::kafka(self.settings()?.applied_to(config)).await?)
    }

    #[cfg(not(feature = "kafka"))]
    async fn remote_client(&self) -> Result<Client, Failure> {
        Err(usage(
            "with --brokers this command needs a build with `--features kafka`; or stop the program \
             that holds the data, and give --data-dir",
        ))
    }

    /// The data directory, or none for `--brokers`.
    fn directory(&self) -> Result<Option<&Path>, Failure> {
        let has_settings = !self.client_setting.is_empty() || self.client_config.is_some();
        match (&self.data_dir, &self.brokers[..]) {
            (None, _) if self.replica.is_some() => Err(usage("--replica needs --data-dir")),
            (None, [_, ..]) => Ok(None),
            (Some(_), []) if has_settings => Err(usage("-X and --client-config need --brokers")),
            (Some(dir), []) => Ok(Some(dir)),
            _ => Err(usage("give either --data-dir DIR or --brokers HOST:PORT")),
        }
    }

    fn settings(&self) -> Result<Settings, Failure> {
        let file = self.client_config.as_ref().map(|path| {
            std::fs::read_to_string(path)
                .map_err(|cause| format!("cannot read {}: {cause}", path.display()))
        });
        let file = file.transpose()?.unwrap_or_default();
        let lines = (1..).zip(file.trim_start_matches('\u{feff}').lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let from_file =
            lines.map(|(number, line)| (format!("line {number} of --client-config"), line));
        let from_flags = self.client_setting.iter().map(|it| ("-X".into(), it.as_str()));
        Settings::parse(from_file.chain(from_flags)).map_err(usage)
    }
}

async fn open(dir: &Path, if_missing: IfMissing, target: &Target) -> Result<Client, Failure> {
    let is_empty = dir.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if if_missing == IfMissing::Fail && (is_empty || !dir.try_exists().unwrap_or(true)) {
        let dir = dir.display();
        return Err(format!("there is no data in {dir}; check --data-dir").into());
    }
    // It cannot know how much history the directory's program keeps, so it deletes none.
    let replica = target.replica.iter().map(|url| ReplicaConfig::new(url).history(Duration::MAX));
    let config =
        match (target.purpose, replica.fold(DirectoryConfig::new(dir), DirectoryConfig::replica)) {
            (Purpose::Read, config) => config.dry_run(),
            (Purpose::Manage, config) => config.without_cleaning(),
            (Purpose::Load, config) => config,
        };
    Client::open_with(config).await.map_err(|error| match error.kind() {
        ErrorKind::Locked => {
            format!("{error}, or reach it with --brokers at its --listen address").into()
        }
        ErrorKind::Config => usage(error.to_string()),
        _ => error.into(),
    })
}

async fn close_after<T>(done: Result<T, Failure>, client: &Client) -> Result<T, Failure> {
    let closed = client.close().await;
    done.and_then(|done| closed.map(|()| done).map_err(Failure::from))
}

pub fn usage(message: impl Into<String>) -> Failure {
    WrongUsage(message.into()).into()
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
    let duration = parse_duration(text).ok().filter(|it| allowed.contains(it));
    duration.ok_or("use a time from 1ms to 24h, such as 500ms, 30s or 2m")
}
