//! Commits a file's lines together with the position after them.

use std::collections::HashMap;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use semel_client::Producer;
use semel_operators::engine::TopicSpec;
use tokio::sync::mpsc;

use super::lines::{Chunk, LineReader};
use super::position::{self, FilePosition};
use super::{FileSource, Loaded, Opened};
use crate::Error;
use crate::job::{
    Deployment, JobTopic, OwnTopic, decode_versioned, encode_versioned, now_ms, read_to_end,
};

/// Loads one file at a time for a job.
#[derive(Default)]
pub(crate) struct Loader {
    /// Kept only after a load that ended well. Otherwise the log has to say what was committed.
    session: Option<Session>,
}

struct Session {
    producer: Producer,
    topic: JobTopic,
    positions: HashMap<Vec<u8>, FilePosition>,
}

impl Session {
    async fn open(job: &Deployment) -> Result<Self, Error> {
        let topic = OwnTopic::files(&job.id).ensure(&job.client).await?;
        // Fencing comes first: after it, no earlier load can change the positions.
        let producer = job.transactional_producer("files").await?;
        let mut positions = HashMap::new();
        read_to_end(&job.client, &topic, |record| {
            let position = decode_versioned(position::VERSION, &topic, record)?;
            positions.insert(record.key.unwrap_or_default().to_vec(), position);
            Ok(())
        })
        .await?;
        Ok(Self { producer, topic, positions })
    }
}

impl Loader {
    pub async fn load(
        &mut self,
        job: &Deployment,
        topic: &TopicSpec,
        file: FileSource,
    ) -> Result<Loaded, Error> {
        let opening = file.clone();
        let Opened { reader, regular } = (tokio::task::spawn_blocking(move || opening.open())
            .await)
            .map_err(|error| file.error(error))??;
        let topic = JobTopic::ensure(&job.client, topic).await?;
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::open(job).await?,
        };

        let key = regular.as_ref().map(|(path, _)| position::key(topic.name(), path));
        let stored = key.as_ref().and_then(|key| session.positions.get(key));
        let start = (stored.copied().filter(|stored| stored.topic == topic.incarnation))
            .unwrap_or(FilePosition { topic: topic.incarnation, ..FilePosition::default() });
        let partition = &topic.partitions[topic.partition_of(key.as_deref().unwrap_or_default())];
        let bar = progress_bar(&file, regular.map(|(_, length)| length), start.bytes);

        let (source, limit) = (file.clone(), topic.max_batch_bytes);
        let mut chunks = read_on_thread(move || LineReader::resume(source, reader, limit, start))
            .map_err(|error| file.io_error(&error))?;
        let mut loaded = Loaded { records: 0, earlier_lines: start.lines };
        loop {
            let next =
                chunks.recv().await.unwrap_or_else(|| Err(file.error("its reader ended early")));
            let Some(Chunk { records, position }) = next? else { break };
            loaded.records += records.len() as u64;
            let mut writes = vec![(partition.clone(), records)];
            if let Some(key) = &key {
                let (mut buffer, value) =
                    (session.topic.new_buffer(), encode_versioned(position::VERSION, &position));
                buffer.push(now_ms(), Some(key), Some(&value), &[])?;
                writes.push((session.topic.partitions[0].clone(), buffer));
                session.positions.insert(key.clone(), position);
            }
            session.producer.transact(writes, None).await?;
            bar.set_position(position.bytes);
        }
        tracing::info!(%file, records = loaded.records, "loaded");
        self.session = Some(session);
        Ok(loaded)
    }
}

/// Reads one chunk ahead of the commits. The thread is not one of tokio's, because a read from a pipe
/// can block for ever and would keep the runtime from shutting down.
fn read_on_thread(
    open: impl FnOnce() -> Result<LineReader, Error> + Send + 'static,
) -> std::io::Result<mpsc::Receiver<Result<Option<Chunk>, Error>>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::Builder::new().name("semel-reader".into()).spawn(move || {
        let mut reader = open();
        loop {
            let next =
                reader.as_mut().map_err(|error| error.clone()).and_then(LineReader::next_chunk);
            let is_last = !matches!(next, Ok(Some(_)));
            if sender.blocking_send(next).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(receiver)
}

fn progress_bar(file: &FileSource, length: Option<u64>, start: u64) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) if file.shows_progress => {
            (ProgressBar::new(length), "loading {msg} {wide_bar} {bytes}/{total_bytes}")
        }
        None if file.shows_progress => (ProgressBar::no_length(), "loading {msg} {bytes}"),
        _ => return ProgressBar::hidden(),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
        .with_message(file.to_string().escape_debug().to_string())
        .with_position(start)
        .with_finish(ProgressFinish::AndClear)
}
