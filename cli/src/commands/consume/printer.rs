//! Writes records on another thread, so that a stalled reader cannot keep a signal from being heard.

use std::time::Duration;
use std::{io, mem};

use semel::cli::process::Failure;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::decode::Decoder;
use super::render::Style;
use crate::kafka::{Fetched, Partition};
use crate::output::print;

const WRITE_BYTES: usize = 256 << 10;
/// How long a stop waits for the reader to take the lines that are on their way.
const STOP_WAIT: Duration = Duration::from_secs(1);

pub struct Printer {
    style: Style,
    pub decoder: Option<Decoder>,
    records_left: u64,
    writing: Option<JoinHandle<io::Result<()>>>,
}

impl Printer {
    pub fn new(style: Style, decoder: Option<Decoder>, limit: Option<u64>) -> Self {
        Self { style, decoder, records_left: limit.unwrap_or(u64::MAX), writing: None }
    }

    pub fn is_done(&self) -> bool {
        self.records_left == 0
    }

    pub async fn print(&mut self, partition: &Partition, fetched: &Fetched) -> Result<(), Failure> {
        let (mut lines, mut visited) = (Vec::new(), Ok(()));
        for batch in &fetched.batches {
            if self.is_done() || visited.is_err() {
                break;
            }
            let mut decoded = match &mut self.decoder {
                Some(it) => it.decode(partition, (fetched, batch), self.records_left).await?,
                None => Vec::new(),
            }
            .into_iter();
            visited = fetched.visit(batch, |record| {
                if !self.is_done() {
                    self.records_left -= 1;
                    self.style.render(
                        &mut lines,
                        partition,
                        &record,
                        &decoded.next().unwrap_or_default(),
                    );
                }
            });
            if lines.len() >= WRITE_BYTES {
                self.start_write(mem::take(&mut lines)).await?;
            }
        }
        self.start_write(lines).await?;
        self.finish_write().await?;
        Ok(visited?)
    }

    /// Keeps a cancelled [`Self::print`] from leaving half a line.
    pub async fn finish_line(&mut self) -> io::Result<()> {
        timeout(STOP_WAIT, self.finish_write()).await.unwrap_or(Ok(()))
    }

    async fn start_write(&mut self, lines: Vec<u8>) -> io::Result<()> {
        self.finish_write().await?;
        self.writing = (!lines.is_empty()).then(|| spawn_blocking(move || print(&lines)));
        Ok(())
    }

    async fn finish_write(&mut self) -> io::Result<()> {
        let Some(writing) = &mut self.writing else { return Ok(()) };
        let written = writing.await;
        self.writing = None;
        written?
    }
}
