//! Reads files on a thread, and commits their records together with the position after them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use semel_client::RecordBuffer;
use semel_operators::Header;
use semel_operators::engine::TopicSpec;
use tokio::sync::mpsc;

use super::disk::{OpenFile, is_pipe, open_pipe};
use super::fault::{Fault, failure, name, too_long};
use super::known::{Entry, Known};
use super::options::Options;
use super::paths;
use super::reader::{Outlook, Output, Reader};
use super::text::{Flow, Plan, Records, Typed};
use crate::Error;
use crate::job::Deployment;
use crate::job::topics::{JobTopic, now_ms};
use crate::monitor::meter::{PROGRESS, Pace};
use crate::source::{Loaded, Positions, Progress, TRANSACTION_BYTES};

const PAUSE: Duration = Duration::from_millis(100);

/// A source joined to its topic.
#[derive(Clone)]
pub(crate) struct Load {
    pub(super) topic: TopicSpec,
    pub(super) path: PathBuf,
    pub(super) options: Arc<Options>,
    pub(super) typed: Option<Arc<dyn Typed>>,
    pub preparation: semel_operators::engine::Preparation,
}

enum Message {
    /// A pipe has no entries.
    Chunk(RecordBuffer, Vec<Entry>),
    /// How many records earlier loads had covered.
    Done(Result<u64, Error>),
}

impl Load {
    /// Fails as loading would for a path that names no file.
    #[cfg(feature = "cli")]
    pub fn check(&self) -> Result<(), Error> {
        paths::checked(&self.path, self.follows()).map(drop)
    }

    pub fn topic(&self) -> &str {
        &self.topic.name
    }

    pub fn follows(&self) -> bool {
        self.options.follows
    }

    pub async fn run(self, job: &Deployment, positions: &Positions) -> Result<Loaded, Error> {
        let topic = JobTopic::ensure(&job.client, &self.topic).await?;
        let mut records = 0;
        loop {
            let (progress, before) = (positions.of(job, &topic).await?, records);
            if let Some(earlier) = self.attempt(&topic, progress, &mut records).await? {
                tracing::info!(file = name(&self.path), records, "loaded");
                return Ok(Loaded { records, earlier_records: earlier.saturating_sub(before) });
            }
        }
    }

    /// Gives how many records were loaded before it, or `None` if another load has overtaken it in a file.
    async fn attempt(
        &self,
        topic: &JobTopic,
        mut progress: Progress<'_>,
        loaded: &mut u64,
    ) -> Result<Option<u64>, Error> {
        let (sender, mut messages) = mpsc::channel(1);
        let partition_of = |key: &[u8]| topic.partition_of(key);
        let known =
            Known::new(&progress.stored, &progress.imported, topic.partitions.len(), partition_of);
        let known = known.map_err(|cause| failure(&self.path, cause))?;
        let (load, limit) = (self.clone(), topic.max_batch_bytes);
        // Not one of tokio's threads: a read from a pipe can block for ever, and with it their shutdown.
        let thread = std::thread::Builder::new().name("semel-reader".into()).spawn(move || {
            let done = load.read(known, limit, sender.clone());
            let _ = sender.blocking_send(Message::Done(done));
        });
        thread.map_err(|error| failure(&self.path, error))?;

        loop {
            let (records, entries) = match messages.recv().await {
                Some(Message::Chunk(records, entries)) => (records, entries),
                Some(Message::Done(earlier)) => return earlier.map(Some),
                None => return Err(failure(&self.path, "its reader ended early")),
            };
            let count = records.len() as u64;
            let partition =
                entries.first().and_then(|it| it.partition).unwrap_or(partition_of(&[]));
            let writes =
                Vec::from_iter((count > 0).then(|| (topic.partitions[partition].clone(), records)));
            let positions = Vec::from_iter(entries.iter().map(|it| (&it.key[..], it)));
            if positions.is_empty() {
                progress.commit_unplaced(writes).await?;
            } else if !progress.commit(writes, &positions).await? {
                return Ok(None);
            }
            *loaded += count;
        }
    }

    fn read(
        &self,
        known: Known,
        max_record_bytes: usize,
        sender: mpsc::Sender<Message>,
    ) -> Result<u64, Error> {
        let plan =
            Plan { options: self.options.clone(), typed: self.typed.clone(), max_record_bytes };
        let chunks = Chunks {
            sender,
            records: RecordBuffer::new(max_record_bytes),
            max_record_bytes,
            timestamp_ms: 0,
            bar: (!self.follows() || is_pipe(&self.path)).then(|| self.progress_bar()),
            pace: Pace::new(),
        };
        if is_pipe(&self.path) {
            return read_pipe(&self.path, &plan, chunks)
                .map(|()| 0)
                .map_err(|it| failure(&self.path, it));
        }
        paths::checked(&self.path, self.follows())?;
        let mut reader = Reader::new(&self.path, plan, known, chunks);
        while !reader.output.sender.is_closed() {
            match reader.look(Instant::now())? {
                Outlook::Busy => {}
                Outlook::Done if !self.follows() => break,
                Outlook::Waiting | Outlook::Done => std::thread::sleep(PAUSE),
            }
        }
        Ok(reader.earlier.values().sum())
    }

    fn progress_bar(&self) -> ProgressBar {
        let template = match is_pipe(&self.path) {
            _ if !self.options.shows_progress => return ProgressBar::hidden(),
            true => "loading {msg} {bytes}",
            false => "loading {msg} {wide_bar} {bytes}/{total_bytes}",
        };
        ProgressBar::no_length()
            .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
            .with_message(name(&self.path).escape_debug().to_string())
            .with_finish(ProgressFinish::AndClear)
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Load").field(&self.path).field(&self.topic.name).finish()
    }
}

fn read_pipe(path: &Path, plan: &Plan, mut chunks: Chunks) -> Result<(), Fault> {
    let reader = chunks.bar.clone().unwrap_or_else(ProgressBar::hidden).wrap_read(open_pipe(path)?);
    let mut records = Records::new(plan, plan.frames_of(Box::new(reader), path), name(path), None);
    loop {
        let flow = records.read(&mut |line, value, headers| chunks.push(line, value, headers));
        if !chunks.records.is_empty() {
            chunks.send(Vec::new())?;
        }
        if flow? == Flow::Ended {
            return Ok(());
        }
    }
}

/// Hands records to the task that commits them.
struct Chunks {
    sender: mpsc::Sender<Message>,
    records: RecordBuffer,
    max_record_bytes: usize,
    timestamp_ms: i64,
    /// Following has no end to show.
    bar: Option<ProgressBar>,
    pace: Pace,
}

impl Chunks {
    fn send(&mut self, entries: Vec<Entry>) -> Result<(), String> {
        let chunk = Message::Chunk(self.records.take(), entries);
        self.sender.blocking_send(chunk).map_err(|_| "the load was given up".into())
    }
}

impl Output for Chunks {
    fn push(&mut self, line: u64, value: &[u8], headers: &[Header<'_>]) -> Result<bool, String> {
        if self.records.is_empty() {
            self.timestamp_ms = now_ms();
        }
        let pushed = self.records.push(self.timestamp_ms, None, Some(value), headers);
        pushed.map_err(|_| too_long(line, self.max_record_bytes))?;
        Ok(self.records.size() < TRANSACTION_BYTES)
    }

    fn commit(&mut self, entries: Vec<Entry>, file: &OpenFile) -> Result<(), String> {
        if let Some(bar) = &self.bar {
            let (offset, length) = (file.offset(), file.stamp.length.max(1));
            bar.set_length(length);
            bar.set_position(offset);
            bar.set_message(name(&file.name).escape_debug().to_string());
            // Without a terminal, the log takes the place of the bar.
            let has_more = self.records.size() >= TRANSACTION_BYTES;
            if bar.is_hidden() && has_more && self.pace.is_due() {
                let percent = (offset * 100 / length).min(100);
                tracing::info!(target: PROGRESS, file = name(&file.name), "loading: {percent}%");
            }
        }
        self.send(entries)
    }
}
