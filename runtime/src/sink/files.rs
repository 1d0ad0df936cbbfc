//! A sink whose batches are files.
//!
//! A batch is written under a hidden name. Replacing the file that holds the position, and that names the
//! batch, commits it. Then it gets its real name; if a crash comes between, the next call does that.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use semel_operators::StepError;
use semel_operators::engine::write_json;
use serde::{Deserialize, Serialize};

use super::csv::csv_rows;
use super::fault::Fault;
use super::{Batch, Commit, Sink};
use crate::support::blocking::Blocking;

/// Writes a topic's values to numbered files in a directory, one for each batch.
///
/// A file appears whole, and once: it may be moved or deleted as soon as it is there. The position is in
/// the same directory, in files whose names start with a dot.
pub struct Files {
    /// With the names in the last CSV header.
    directory: Blocking<(PathBuf, Vec<&'static str>)>,
    format: Format,
    interval: Duration,
}

#[derive(Clone, Copy, Debug)]
enum Format {
    JsonLines,
    Csv,
}

impl Files {
    /// Files named `JOB.SINK-0000000001.jsonl` and so on, with a value on each line. NaN and infinity,
    /// which JSON lacks, are refused.
    pub fn json_lines(directory: impl Into<PathBuf>) -> Self {
        Self::new(directory.into(), Format::JsonLines)
    }

    /// Files named `JOB.SINK-0000000001.csv` and so on. Values are flat structs, whose field names head
    /// each file, or tuples. Text that a spreadsheet would run as a formula gets a `'` in front.
    ///
    /// Text is quoted, and a nested field is written as JSON. `None` and skipped fields are empty cells, and a
    /// tombstone is a row of them. A file has no header if the sink has seen only tombstones since its start.
    pub fn csv(directory: impl Into<PathBuf>) -> Self {
        Self::new(directory.into(), Format::Csv)
    }

    fn new(directory: PathBuf, format: Format) -> Self {
        Self {
            directory: Blocking::new((directory, Vec::new())),
            format,
            interval: Duration::from_secs(10),
        }
    }

    /// The least time between files, unless records are piling up or the job is draining. The default is
    /// 10 seconds.
    #[must_use]
    pub fn every(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Files").field("format", &self.format).finish_non_exhaustive()
    }
}

impl<K: Send + 'static, V: Serialize + Send + 'static> Sink<K, V> for Files {
    async fn position(&mut self, sink: &str) -> Result<Option<String>, StepError> {
        let sink = sink.to_owned();
        let read = move |(path, _): &mut (PathBuf, _)| {
            let locked = Locked::open(path, &sink).map_err(|error| explain(path, error))?;
            Ok(locked.state.position)
        };
        self.directory.run(read).await
    }

    async fn commit(&mut self, batch: Batch<K, V>) -> Result<Commit, StepError> {
        let format = self.format;
        let write = move |(path, header): &mut (PathBuf, _)| {
            let (content, extension) = match format {
                Format::JsonLines => (json_lines(&batch)?, "jsonl"),
                Format::Csv => (csv_rows(batch.iter().map(|record| &record.value), header)?, "csv"),
            };
            Locked::open(path, batch.sink())
                .and_then(|locked| locked.commit(&batch, &content, extension))
                .map_err(|error| explain(path, error))
        };
        self.directory.run(write).await
    }

    fn interval(&self) -> Duration {
        self.interval
    }
}

fn json_lines<K, V: Serialize>(batch: &Batch<K, V>) -> Result<Vec<u8>, StepError> {
    let mut content = Vec::new();
    for record in batch {
        write_json(&record.value, &mut content).map_err(|error| {
            format!("offset {} of partition {}: {error}", record.offset, record.partition)
        })?;
        content.push(b'\n');
    }
    Ok(content)
}

fn explain(directory: &Path, error: io::Error) -> StepError {
    let message = format!("directory {}: {error}", directory.display());
    match error.kind() {
        ErrorKind::WouldBlock
        | ErrorKind::StorageFull
        | ErrorKind::QuotaExceeded
        | ErrorKind::TimedOut
        | ErrorKind::StaleNetworkFileHandle => StepError::try_again(message),
        _ => Fault::Final(message).into_error(),
    }
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    position: Option<String>,
    /// The number of the last file, and its extension.
    files: u64,
    extension: String,
}

/// A sink's part of a directory, which no other process can change meanwhile.
struct Locked<'a> {
    directory: &'a Path,
    sink: &'a str,
    state: State,
    _lock: File,
}

impl<'a> Locked<'a> {
    fn open(directory: &'a Path, sink: &'a str) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let lock = File::create(directory.join(format!(".{sink}.lock")))?;
        lock.try_lock()?;
        let mut locked = Self { directory, sink, state: State::default(), _lock: lock };
        match fs::read(locked.hidden("position")) {
            Ok(bytes) => {
                let state = serde_json::from_slice::<State>(&bytes).ok();
                let is_sound = |state: &State| {
                    state.files < u64::MAX && ["", "csv", "jsonl"].contains(&&*state.extension)
                };
                locked.state = state.filter(is_sound).ok_or_else(|| {
                    io::Error::new(ErrorKind::InvalidData, format!(".{sink}.position is damaged"))
                })?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        locked.publish()?;
        Ok(locked)
    }

    fn commit<K, V>(
        mut self,
        batch: &Batch<K, V>,
        content: &[u8],
        extension: &str,
    ) -> io::Result<Commit> {
        if self.state.position.as_deref() != batch.expected() {
            return Ok(Commit::Conflict);
        }
        self.state.position = Some(batch.position().into());
        if !batch.is_empty() {
            (self.state.files, self.state.extension) = (self.state.files + 1, extension.into());
            if self.directory.join(self.last_name()).try_exists()? {
                let message = format!("{} is in the way; move it elsewhere", self.last_name());
                return Err(io::Error::new(ErrorKind::AlreadyExists, message));
            }
            write_synced(&self.staged(), content)?;
            self.sync_directory()?;
        }
        write_synced(&self.hidden("next"), &serde_json::to_vec(&self.state)?)?;
        fs::rename(self.hidden("next"), self.hidden("position"))?;
        self.publish()?;
        Ok(Commit::Stored)
    }

    /// Gives the last committed file its real name, unless it has had it.
    fn publish(&self) -> io::Result<()> {
        // The position must be on disk before anyone sees the file.
        self.sync_directory()?;
        if self.staged().try_exists()? {
            fs::rename(self.staged(), self.directory.join(self.last_name()))?;
            self.sync_directory()?;
        }
        Ok(())
    }

    fn last_name(&self) -> String {
        format!("{}-{:010}.{}", self.sink, self.state.files, self.state.extension)
    }

    fn staged(&self) -> PathBuf {
        self.hidden(&format!("{}.staged", self.state.files))
    }

    fn hidden(&self, suffix: &str) -> PathBuf {
        self.directory.join(format!(".{}.{suffix}", self.sink))
    }

    fn sync_directory(&self) -> io::Result<()> {
        // Elsewhere a directory cannot be opened as a file.
        if cfg!(unix) { File::open(self.directory)?.sync_all() } else { Ok(()) }
    }
}

fn write_synced(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(content)?;
    file.sync_all()
}
