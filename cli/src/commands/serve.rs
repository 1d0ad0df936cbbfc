//! `semel serve`: the broker alone.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use semel::Monitor;
use semel::cli::process::{Failure, WrongUsage, say, stop_signal};
use semel::cli::{DiskArgs, HttpArgs, ListenArgs, ReplicaArgs};
use semel::client::{Client, DirectoryConfig, Error, ErrorKind, Standby};

#[derive(Args)]
#[command(mut_arg("listen", |listen| listen.default_value("127.0.0.1:9092")))]
pub struct Serve {
    /// Where the broker keeps its data; created if it is missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    #[command(flatten)]
    disk: DiskArgs,

    #[command(flatten)]
    replica: ReplicaArgs,

    /// Follow the replica, and serve only once its owner has gone
    #[arg(long, requires = "replica")]
    standby: bool,

    #[command(flatten)]
    listener: ListenArgs,

    #[command(flatten)]
    http: HttpArgs,

    #[command(flatten)]
    registry: semel::cli::RegistryArgs,
}

impl Serve {
    pub async fn run(self) -> Result<(), Failure> {
        let mut signal = std::pin::pin!(stop_signal()?);
        let config = self.listener.config().expect("--listen has a default");
        let mut directory = DirectoryConfig::new(&self.data_dir);
        if let Some(bytes) = self.disk.max_disk_bytes() {
            directory = directory.max_disk_bytes(bytes);
        }
        directory = self.replica.config().into_iter().fold(directory, DirectoryConfig::replica);
        // First, so that it answers for a broker that is still recovering.
        let monitor = Monitor::new();
        crate::registry::show_in_console(&self.registry, &monitor)?;
        let _console = match self.http.config() {
            Some(config) => Some(monitor.serve(config).await?),
            None => None,
        };
        let open = async {
            if self.standby {
                let mut standby = Standby::new(directory.clone()).await?;
                monitor.stand_by(Some(&standby));
                standby.follow(false).await?;
                monitor.stand_by(None);
            }
            Client::open_with(directory).await
        };
        let broker = tokio::select! {
            opened = open => opened.map_err(failure)?,
            () = &mut signal => return Ok(()),
        };
        let served = async {
            let listener = broker.listen(config).await.map_err(failure)?;
            monitor.watch_broker(&broker);
            say(&format!("listening on {}", listener.local_addr()));
            tokio::select! {
                () = signal => {}
                // Closing gives the error. Clients must find this address dead, and try another.
                () = failed_with_replica(&broker) => {}
            }
            listener.close().await;
            Ok(())
        };
        served.await.and(broker.close().await.map_err(Failure::from))
    }
}

/// After any failure the heartbeat ends, so a standby takes over.
async fn failed_with_replica(broker: &Client) {
    while let Some(readings) = broker.broker_readings().filter(|it| it.replica.is_some()) {
        if readings.failure.is_some() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    std::future::pending().await
}

fn failure(error: Error) -> Failure {
    match error.kind() {
        ErrorKind::Config => WrongUsage(error.to_string()).into(),
        _ => error.into(),
    }
}
