//! The handle to a running job.

#[cfg(feature = "postgres")]
mod capture;
mod disk;
mod exposed;
mod hold;
pub(crate) mod hosted;
mod matches;
mod page;
pub(crate) mod prepare;
mod query;
pub(crate) mod records;
pub(crate) mod runtime;
mod savepoints;
pub(crate) mod scan;
pub(crate) mod send;
mod service;
mod sinks;
mod standby;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Client, Offsets, Producer, TopicPartition};
use semel_operators::{Queryable, Topic};
use tokio::sync::{Notify, OnceCell, Semaphore, oneshot, watch};
use tracing::Instrument;

pub use page::{Cursor, Page};
pub use query::Query;
pub use send::Receipt;

use crate::app::hosted::Hosted;
use crate::driver::{Control, Driver, Progress, Settle};
use crate::job::letter::first_waiting;
use crate::job::topics::{acknowledged_ends, read_to_end, true_ends};
use crate::job::{Layout, progress};
use crate::sink::Sinks;
use crate::source::files::Load;
use crate::source::{self, Positions};
use crate::support::task::Task;
use crate::{Error, ErrorKind, FileSource, Loaded, Monitor, Source, Stats, Waiting};

const DEFAULT_SHUTDOWN_DEADLINE: Duration = Duration::from_secs(30);

/// A running job. Clones are cheap and refer to the same job, so a web service can keep one in its state.
///
/// The job stops when the last clone is dropped; [`shutdown`](Self::shutdown) also waits for that. Once
/// the job has failed, calls return the error that stopped it.
#[derive(Clone)]
pub struct App(Arc<Running>);

struct Running {
    control: Control,
    /// How the job ended, once it has and its broker is closed.
    outcome: watch::Receiver<Option<Result<(), Error>>>,
    abandon: Arc<Notify>,
    sinks: Sinks,
    producer: OnceCell<Producer>,
    positions: Positions,
    /// The entries that scans may read before the next round.
    scans: Semaphore,
    monitor: Monitor,
    #[cfg(feature = "http")]
    http_addr: Option<std::net::SocketAddr>,
    #[cfg(feature = "listen")]
    listen_addr: Option<std::net::SocketAddr>,
}

impl App {
    /// Runs the driver on a task of its own.
    pub(crate) fn supervise(
        driver: Driver,
        control: Control,
        hosted: Hosted,
        monitor: Monitor,
    ) -> Self {
        let (finished, outcome) = watch::channel(None);
        let abandon = Arc::new(Notify::new());
        let abandoned = abandon.clone();
        let span = tracing::info_span!("job", id = control.job.id);
        #[cfg(feature = "listen")]
        let listen_addr = hosted.listen_addr();
        #[cfg(feature = "http")]
        let http_addr = hosted.http_addr();
        let sinks = Sinks::default();
        let (its_sinks, its_monitor) = (sinks.clone(), monitor.clone());
        let mut hold = hold::Reporter::new(&control);
        let client = control.job.client.clone();
        // These futures are large, and a debug build would copy them on the stack at each move.
        let savepoints = Box::pin(savepoints::attend(control.job.clone()));
        let driving = Box::pin(driver.run());
        let run = async move {
            let _attending = Task::spawn(savepoints);
            driving.await?;
            Ok(client.confirmed().await?)
        };
        let supervisor = async move {
            let result = tokio::select! {
                biased;
                () = abandoned.notified() => Err(Error::new(
                    ErrorKind::TimedOut,
                    "the job did not stop by its deadline; its next start goes on from its last commit",
                )),
                result = run => result,
                never = hold.keep_reporting() => never,
            };
            if result.is_ok() {
                hold.report().await;
            }
            let sinks_ended = its_sinks.close(result.is_ok()).await;
            let result = result.and(sinks_ended).and(hosted.close().await);
            match &result {
                Ok(()) => tracing::debug!("stopped"),
                Err(error) => tracing::error!(error = error.to_string(), "stopped"),
            }
            its_monitor.ended(result.as_ref().err());
            finished.send_replace(Some(result));
        };
        let app = Self(Arc::new(Running {
            control,
            outcome,
            abandon,
            sinks,
            producer: OnceCell::new(),
            positions: Positions::default(),
            scans: Semaphore::new(scan::STEP_ENTRIES),
            monitor,
            #[cfg(feature = "http")]
            http_addr,
            #[cfg(feature = "listen")]
            listen_addr,
        }));
        app.0.monitor.running(app.state_reader());
        tokio::spawn(supervisor.instrument(span));
        app
    }

    /// The job's id.
    pub fn job_id(&self) -> &str {
        &self.0.control.job.id
    }

    #[cfg(feature = "testing")]
    pub(crate) fn deployment(&self) -> &crate::job::Deployment {
        &self.0.control.job
    }

    /// A client of the broker that the job runs on.
    #[allow(clippy::misnamed_getters, reason = "the job's own client runs ahead of the replica")]
    pub fn client(&self) -> &Client {
        &self.0.control.job.outer_client
    }

    /// Where Kafka clients can connect, if [`Runtime::listen`](crate::Runtime::listen) was used.
    #[cfg(feature = "listen")]
    pub fn listen_addr(&self) -> Option<std::net::SocketAddr> {
        self.0.listen_addr
    }

    /// Where the console is, if [`Runtime::http`](crate::Runtime::http) was used.
    #[cfg(feature = "http")]
    pub fn http_addr(&self) -> Option<std::net::SocketAddr> {
        self.0.http_addr
    }

    /// The job's status and metrics.
    pub fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }

    /// What the job has committed since it was started.
    pub fn stats(&self) -> Stats {
        self.0.control.progress.borrow().stats
    }

    /// The steps whose windows or event timers wait for a partition, as of when the job last had nothing
    /// to do.
    pub fn waiting(&self) -> Vec<Waiting> {
        self.0.control.progress.borrow().waiting.clone()
    }

    /// Starts a query of the committed state of a table or a store.
    pub fn query<S: Queryable>(&self, state: &S) -> Query<S> {
        Query::new(self.clone(), state.store())
    }

    /// Appends the records of files to a topic, with null keys, each file's in one partition.
    ///
    /// A file's position commits with its records. So loading it again, after a crash or in another job,
    /// adds only the records that are new; and a file that was changed before that position is refused.
    ///
    /// # Tables
    ///
    /// A number such as `42.652` has two readings. The other numbers of its column settle it if they show one
    /// decimal mark, as `0.25` does. If they show none, the file's other columns do, except that their points do
    /// not count in a file with semicolons. A date such as `03/04/2026` is settled by the other dates of its
    /// column. A column with both `13/04/2026` and `04/14/2026` is refused. To find these, the file is read once
    /// more. From a pipe, only the rows that have arrived count.
    ///
    /// Rows may leave out their last cells, if a quarter of the first 200 rows do, and at least two. Each must
    /// keep more than half of its cells.
    ///
    /// Most rows may end with a delimiter that the header lacks. They cannot be read if most of them may hold a
    /// number without its quotes, as in `Rent,1,250,`. Quote such numbers, or add a comma to the header if the
    /// cells are right.
    ///
    /// A text field keeps its cell's case, Unicode form and line breaks, also under `#[serde(flatten)]`. A
    /// flattened field matches its usual spellings, such as `order_id` and `orderId`. A flattened `Option` is
    /// `None` if all its cells are empty. If only some are, the row cannot be read.
    ///
    /// An unreadable row, or a line that is no JSON object, goes to the topic with the header `semel.unreadable`.
    /// That names the file, line, column and cause. Other JSON errors count from the start of their record.
    ///
    /// # Renamed, rotated and copied files
    ///
    /// A file's position holds a hash of all the records that were loaded. A file that starts with those records
    /// goes on from that position, unless the file that they came from is still there too.
    ///
    /// - Rotated files are found by names such as `app.log.1`, `app.log.2.gz`, `app.log-20260304`, `app.1.log` and
    ///   `app-2026-03-04.log`. A higher count is older. One that is compressed with anything but gzip stops the
    ///   load until it is unpacked.
    /// - A warning names a newer file that is named like the old one, if its name does not place it in the
    ///   sequence. Load it by that name.
    /// - A directory or a glob loads all its files, also those that were rotated before the first load.
    /// - Records that a writer adds to a rotated file are loaded, perhaps after those of the new file.
    /// - When a link is pointed elsewhere, the rest of the old target is loaded, and then the new one.
    /// - An edited file is refused, also if it is then gzipped or a backup lies beside it.
    /// - An edit can look like a rotation. The new file counts as an edit if about half of its first 1,000 records
    ///   are in the old file, or if it has half of the old file's. Beside a rotated file, lines that the old file
    ///   repeats do not count, and neither does a banner of up to 16 lines. If a real rotation is refused, give
    ///   `--reload-changed`.
    /// - After copying and truncating, a follower recognises a copy that lacks up to 16,384 of the lines that it
    ///   has loaded. If nothing shows that a shorter file was loaded, the load stops and names it. Move it away if
    ///   it is a copy, or rename it to load all of it.
    /// - A copy may be about to replace its original. So a follower waits until it has not changed for 3 seconds,
    ///   or for 10 minutes at most. A plain load waits only for a copy with a rotated name. A copy that is named
    ///   after its original with `.tmp`, `.part` or `~` is left out until it is renamed.
    ///
    /// # Following
    ///
    /// Up to 500 files stay open. Any others are read from their start whenever they change, to find their
    /// position.
    ///
    /// An edit is noticed at once, unless a file of over 16 KiB grows at the same time. Such an edit may be noticed
    /// only at the next start. A deleted file stays open for a minute, to be compared with the file that takes its
    /// name. After that, a file with another first record is new.
    pub async fn load<K: 'static, V: 'static>(
        &self,
        topic: &Topic<K, V>,
        files: FileSource<V>,
    ) -> Result<Loaded, Error> {
        self.run_load(files.bind(topic)).await
    }

    pub(crate) async fn run_load(&self, load: Load) -> Result<Loaded, Error> {
        let job = &self.0.control.job;
        self.while_running(async {
            prepare::prepared(self.monitor(), load.topic(), &*load.preparation).await?;
            let loaded = load.run(job, &self.0.positions).await?;
            job.client.confirmed().await?;
            Ok(loaded)
        })
        .await
    }

    /// Appends a source's records to a topic, from its stored position to its end, if it has one.
    ///
    /// After an error, a crash or dropping this future, another call goes on from the last commit.
    pub async fn ingest<S: Source>(
        &self,
        topic: &Topic<S::Key, S::Value>,
        source: S,
    ) -> Result<Loaded, Error> {
        let job = (&*self.0.control.job, &self.0.positions, self.monitor());
        self.while_running(source::ingest(job, topic, source)).await
    }

    /// Waits until the job has processed all committed input, including what arrives meanwhile, fired the
    /// timers that are due, and had the result of every call; and until its sinks have stored all of that.
    ///
    /// If acknowledged records lie behind another writer's open transaction, it waits for that to end.
    ///
    /// It fails with [`ErrorKind::DiskFull`] if the job finds no room meanwhile. The job keeps trying.
    pub async fn drain(&self) -> Result<(), Error> {
        self.while_room(self.rest(0)).await?;
        self.while_running(self.0.sinks.drain(self.client())).await
    }

    /// Drains the job, and then takes its input as complete: every window closes and every event timer
    /// fires, on every instance. This is stored, and from then on every record comes too late for them.
    pub async fn finish(&self) -> Result<(), Error> {
        let job = &self.0.control.job;
        self.while_room(async {
            // Records that wait behind an open transaction came before the end, too.
            self.over_same_topics(|| async {
                self.processed(&true_ends(&job.client, &self.input_partitions().await?).await?)
                    .await
            })
            .await?;
            self.rest(0).await?;
            for stages in 1..=job.finish_stages() {
                if let Some(cluster) = &job.cluster {
                    progress::announce_finish(job, cluster, stages).await?;
                }
                self.rest(stages).await?;
            }
            self.0.sinks.drain(self.client()).await
        })
        .await
    }

    /// Waits until the job has nothing to do, having finished the first `finish` stages of its input.
    async fn rest(&self, finish: u32) -> Result<(), Error> {
        self.over_same_topics(|| self.rest_once(finish)).await
    }

    async fn rest_once(&self, finish: u32) -> Result<(), Error> {
        let job = &self.0.control.job;
        if let Some(cluster) = &job.cluster {
            self.settle(0).await?;
            progress::at_rest(job, cluster, finish).await?;
            self.settle(0).await?;
            return Ok(job.client.confirmed().await?);
        }
        let mut reached = None;
        loop {
            // A job may feed its own input, so the ends are read again until they stand still.
            let ends = acknowledged_ends(&job.client, &self.input_partitions().await?).await?;
            if reached.as_ref() == Some(&ends) {
                return Ok(job.client.confirmed().await?);
            }
            self.processed(&ends).await?;
            self.settle(finish).await?;
            reached = Some(ends);
        }
    }

    async fn settle(&self, finish: u32) -> Result<(), Error> {
        let (reply, settled) = oneshot::channel();
        self.0.control.settle.send(Settle { finish, reply }).await.map_err(|_| Error::stopped())?;
        settled.await.map_err(|_| Error::stopped())
    }

    async fn input_partitions(&self) -> Result<Vec<TopicPartition>, Error> {
        let job = &self.0.control.job;
        Ok(Layout::describe(job).await?.partitions(|source| job.wave_of(source) == 0))
    }

    /// How many dead letters of any run have been neither sent back nor dismissed. It reads them all.
    pub async fn count_dead_letters(&self) -> Result<u64, Error> {
        let Some(topic) = &self.0.control.job.dead_letters else { return Ok(0) };
        self.while_running(async {
            let first = first_waiting(self.client(), self.job_id()).await?;
            let mut count = 0;
            let counting = read_to_end(self.client(), topic, |record| {
                count += u64::from(record.offset >= first);
                Ok(())
            });
            counting.await.map(|()| count)
        })
        .await
    }

    /// Says how many records of any run or instance came too late, and how late, if any did. It reads them all.
    #[cfg(feature = "cli")]
    pub(crate) async fn lateness(&self) -> Result<Option<String>, Error> {
        let Some(topic) = &self.0.control.job.late_records else { return Ok(None) };
        let mut stats = Stats::default();
        let counting = read_to_end(self.client(), topic, |record| {
            stats.count_late(crate::job::letter::behind_ms(record.headers().flatten()));
            Ok(())
        });
        self.while_running(counting).await?;
        Ok(stats.lateness(self.job_id()))
    }

    /// Waits until the job has stopped, and returns the error that stopped it, if one did.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.outcome().await
    }

    /// As [`stopped`](Self::stopped), and does not keep the job running.
    pub(crate) fn outcome(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut outcome = self.0.outcome.clone();
        async move {
            let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            let early = || Err(Error::new(ErrorKind::Internal, "the job's task ended early"));
            outcome.unwrap_or_else(early)
        }
    }

    /// Commits the open round and stops, within 30 seconds. Input that is left waits for the next start.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.shutdown_within(DEFAULT_SHUTDOWN_DEADLINE).await
    }

    /// As [`shutdown`](Self::shutdown), but gives up the open round after `deadline`, as a crash would.
    pub async fn shutdown_within(&self, deadline: Duration) -> Result<(), Error> {
        self.0.monitor.stopping();
        self.0.control.stop.send_replace(true);
        if tokio::time::timeout(deadline, self.stopped()).await.is_err() {
            self.0.abandon.notify_one();
        }
        self.stopped().await
    }

    /// Stops at once, as a crash would.
    #[doc(hidden)]
    pub async fn abandon(&self) {
        self.0.abandon.notify_one();
        // That it did not stop cleanly is the point.
        let _ = self.stopped().await;
    }

    /// Waits until the effects of the input up to these offsets are committed.
    async fn processed(&self, offsets: &Offsets) -> Result<(), Error> {
        let job = &self.0.control.job;
        if job.cluster.is_some() && !offsets.is_empty() {
            return progress::processed(job, offsets.clone()).await.map(drop);
        }
        let reached = |progress: &Progress| {
            offsets
                .iter()
                .all(|(partition, offset)| progress.committed.get(partition) >= Some(&offset))
        };
        let mut progress = self.0.control.progress.clone();
        progress.wait_for(reached).await.map(drop).map_err(|_| Error::stopped())
    }

    /// Runs a call unless the job has stopped. If it stops meanwhile, that explains any failure.
    pub(crate) async fn while_running<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let driver_ended = || self.0.control.questions.is_closed();
        if !driver_ended() {
            let ended = async {
                self.0.control.questions.closed().await;
                Err(Error::stopped())
            };
            // A call that follows other instances would not notice this one's end.
            match tokio::select! { biased; result = call => result, result = ended => result } {
                Err(error) if error.kind() == ErrorKind::Stopped || driver_ended() => {}
                result => return result,
            }
        }
        Err(self.stopped().await.err().unwrap_or_else(Error::stopped))
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("App").field(&self.job_id()).finish()
    }
}
