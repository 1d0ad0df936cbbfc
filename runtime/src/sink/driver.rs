//! Feeds one sink, and decides what follows from each way that a commit can end.
//!
//! The stored position is the only truth. After anything but a plain success it is read again, which is
//! what settles a commit whose reply was lost.

use std::sync::Arc;
use std::time::Duration;

use semel_client::{Backoff, Client};
use semel_operators::{Origin, StepError, Topic};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::position::covers;
use super::reader::{MAX_BATCH_RECORDS, Reader};
use super::setback::Setback;
use super::{Batch, Commit, Record, Sink, is_transient};
use crate::monitor::meter::Health;
use crate::{Error, ErrorKind};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
/// How long records may wait for another writer, beyond the sink's interval, before this one takes over.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(3);
const STAND_BY_CHECK: Duration = Duration::from_millis(250);

/// What a sink's task shares with the job's handle.
pub(super) struct Link {
    pub name: Arc<str>,
    pub client: Client,
    /// The codes of the stored positions that may be moved back.
    pub moves: Vec<String>,
    /// The offsets that are known to be stored, once the position has been read.
    pub stored: watch::Sender<Option<Vec<i64>>>,
    /// The offsets that the latest drain waits for.
    pub wanted: watch::Sender<Vec<i64>>,
    /// Held during a commit, which a shutdown lets finish.
    pub committing: Mutex<()>,
    pub health: Health,
}

struct Driver<K, V, S> {
    link: Arc<Link>,
    sink: S,
    reader: Reader<K, V>,
    wanted: watch::Receiver<Vec<i64>>,
    /// Another writer won the last conflict, and keeps the work for as long as it gets on with it.
    stands_by: bool,
    backoff: Backoff,
    max_records: usize,
    /// How many records must be stored before batches have their full size again.
    suspects: usize,
}

/// Runs until the sink cannot go on.
pub(super) async fn run<K, V, S>(link: Arc<Link>, topic: Topic<K, V>, sink: S) -> Error
where
    K: Send + 'static,
    V: Send + 'static,
    S: Sink<K, V>,
{
    let reader = match Reader::new(link.client.clone(), topic).await {
        Ok(reader) => reader,
        Err(error) => return error.into(),
    };
    let mut driver = Driver {
        wanted: link.wanted.subscribe(),
        link,
        sink,
        reader,
        stands_by: false,
        backoff: BACKOFF,
        max_records: MAX_BATCH_RECORDS,
        suspects: 0,
    };
    loop {
        match driver.follow().await {
            Ok(()) => {}
            Err(Setback::TryAgain(cause)) => {
                driver.link.health.failed(&cause);
                let pause = driver.backoff.next_pause();
                tracing::warn!(cause, ?pause, "the sink will try again");
                sleep(pause).await;
            }
            Err(Setback::Stop(kind, cause)) => {
                return Error::new(kind, format!("sink `{}` stopped: {cause}", driver.link.name));
            }
        }
    }
}

impl<K: Send + 'static, V: Send + 'static, S: Sink<K, V>> Driver<K, V, S> {
    /// Reads the stored position and goes on from it, until it has to be read again.
    async fn follow(&mut self) -> Result<(), Setback> {
        let mut stored = self.read_position().await?;
        if let Some(parting) = self.reader.resume(stored.as_deref(), &self.link).await? {
            self.link.client.replicated().await?;
            let position = self.reader.position().encode();
            if !self.commit(stored, position.clone(), Vec::new()).await? {
                return Ok(());
            }
            tracing::warn!(lost = parting.lost(), "the sink was moved back");
            stored = Some(position);
        }
        tracing::debug!(position = stored.as_deref(), "the sink resumes");
        loop {
            self.link.stored.send_replace(Some(self.reader.position().offsets.clone()));
            let records = self.reader.next(self.max_records, &mut self.wanted).await?;
            if self.stands_by && self.moves_on_from(stored.as_deref()).await? {
                return Ok(());
            }
            // Or the loss of this disk would leave the sink ahead of the log.
            self.link.client.replicated().await?;
            let position = self.reader.position().encode();
            if !self.commit(stored, position.clone(), records).await? {
                return Ok(());
            }
            stored = Some(position);
            self.let_records_gather().await;
        }
    }

    async fn read_position(&mut self) -> Result<Option<String>, Setback> {
        let _calling = self.link.health.calling();
        let position = timeout(CALL_TIMEOUT, self.sink.position(&self.link.name)).await;
        position.map_err(|_| no_answer())?.map_err(|error| match is_transient(&error) {
            true => Setback::TryAgain(error.to_string()),
            false => Setback::Stop(ErrorKind::Sink, error.to_string()),
        })
    }

    /// Whether another writer stores something in good time. If not, this one takes over.
    async fn moves_on_from(&mut self, stored: Option<&str>) -> Result<bool, Setback> {
        let (since, patience) =
            (Instant::now(), TAKE_OVER_AFTER.saturating_add(self.sink.interval()));
        while since.elapsed() < patience {
            sleep(STAND_BY_CHECK).await;
            if self.read_position().await?.as_deref() != stored {
                self.backoff.reset();
                return Ok(true);
            }
        }
        tracing::info!("the sink takes over");
        self.stands_by = false;
        Ok(false)
    }

    /// Whether the records were stored.
    async fn commit(
        &mut self,
        expected: Option<String>,
        position: String,
        records: Vec<Record<K, V>>,
    ) -> Result<bool, Setback> {
        let (count, first) = (records.len(), records.first().map(|it| (it.partition, it.offset)));
        let batch = Batch { sink: self.link.name.clone(), expected, position, records };
        let outcome = {
            let _committing = self.link.committing.lock().await;
            let _calling = self.link.health.calling();
            timeout(CALL_TIMEOUT, self.sink.commit(batch)).await
        };
        match outcome {
            Ok(Ok(Commit::Stored)) => {
                tracing::debug!(records = count, "the sink stored a batch");
                if self.link.health.worked() {
                    tracing::info!("the sink works again");
                }
                self.backoff.reset();
                self.suspects = self.suspects.saturating_sub(count);
                if self.suspects == 0 {
                    self.max_records = MAX_BATCH_RECORDS;
                }
                Ok(true)
            }
            Ok(Ok(Commit::Conflict)) => {
                tracing::info!("another writer has moved the position, so the sink stands by");
                self.stands_by = true;
                Ok(false)
            }
            Ok(Err(error)) if is_transient(&error) => Err(Setback::TryAgain(error.to_string())),
            Ok(Err(_)) if count > 1 => {
                self.halve(count);
                Ok(false)
            }
            Ok(Err(error)) => Err(self.refusal(first, &error)),
            Err(_) => {
                self.halve(count);
                Err(no_answer())
            }
        }
    }

    /// Smaller batches lead to the one record that is refused, and get through where large ones time out.
    fn halve(&mut self, count: usize) {
        (self.max_records, self.suspects) = ((count / 2).max(1), count);
    }

    fn refusal(&self, record: Option<(u32, i64)>, error: &StepError) -> Setback {
        let cause = match record {
            Some((partition, offset)) => format!(
                "the record at {} was refused: {error}. Nothing is lost: mend the cause, and the \
                 next start goes on from that record",
                Origin::new(&self.reader.position().topic, partition, offset)
            ),
            None => format!("its position was refused: {error}"),
        };
        Setback::Stop(ErrorKind::Sink, cause)
    }

    async fn let_records_gather(&mut self) {
        let interval = self.sink.interval();
        if interval.is_zero() || self.reader.has_backlog() {
            // A sink that never waits would keep the job from its thread.
            return tokio::task::yield_now().await;
        }
        let offsets = &self.reader.position().offsets;
        self.link.stored.send_replace(Some(offsets.clone()));
        let _ = timeout(interval, self.wanted.wait_for(|ends| !covers(offsets, ends))).await;
    }
}

fn no_answer() -> Setback {
    Setback::TryAgain(format!("no answer within {CALL_TIMEOUT:?}"))
}
