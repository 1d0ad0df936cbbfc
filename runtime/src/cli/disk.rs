use std::time::Duration;

use clap::Args;

use super::process::say;
use super::size::parse_size;
use crate::{Error, ErrorKind};

const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// The flag that limits the built-in broker's directory. [`JobArgs`](super::JobArgs) has it.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct DiskArgs {
    /// Refuse records before the data directory grows past this [default: until its disk is full]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_disk: Option<usize>,
}

impl DiskArgs {
    /// The cap in bytes, if one was given.
    pub fn max_disk_bytes(&self) -> Option<u64> {
        self.max_disk.map(|bytes| bytes as u64)
    }
}

/// Makes an attempt, and if `waits`, makes it again for as long as it finds the disk full.
pub(super) async fn until_room<T>(
    waits: bool,
    mut attempt: impl AsyncFnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let mut is_told = false;
    loop {
        match attempt().await {
            Err(error) if waits && error.kind() == ErrorKind::DiskFull => {
                if !std::mem::replace(&mut is_told, true) {
                    say(&format!("waiting for room: {error}"));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
