//! `semel serve`: the broker alone.

use std::path::PathBuf;

use clap::Args;
use semel::Monitor;
use semel::cli::process::{Failure, WrongUsage, say, stop_signal};
use semel::cli::{DiskArgs, HttpArgs, ListenArgs};
use semel::client::{Client, DirectoryConfig, ErrorKind};

#[derive(Args)]
#[command(mut_arg("listen", |listen| listen.default_value("127.0.0.1:9092")))]
pub struct Serve {
    /// Where the broker keeps its data; created if it is missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    #[command(flatten)]
    disk: DiskArgs,

    #[command(flatten)]
    listener: ListenArgs,

    #[command(flatten)]
    http: HttpArgs,
}

impl Serve {
    pub async fn run(self) -> Result<(), Failure> {
        let signal = stop_signal()?;
        let config = self.listener.config().expect("--listen has a default");
        let mut directory = DirectoryConfig::new(&self.data_dir);
        if let Some(bytes) = self.disk.max_disk_bytes() {
            directory = directory.max_disk_bytes(bytes);
        }
        // First, so that it answers for a broker that is still recovering.
        let monitor = Monitor::new();
        let _console = match self.http.config() {
            Some(config) => Some(monitor.serve(config).await?),
            None => None,
        };
        let broker = Client::open_with(directory).await?;
        let served = async {
            let listener = broker.listen(config).await.map_err(|error| match error.kind() {
                ErrorKind::Config => Failure::from(WrongUsage(error.to_string())),
                _ => error.into(),
            })?;
            monitor.watch_broker(&broker);
            say(&format!("listening on {}", listener.local_addr()));
            signal.await;
            listener.close().await;
            Ok(())
        };
        served.await.and(broker.close().await.map_err(Failure::from))
    }
}
