//! The handle that clients hold.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use semel_storage::disk::Disk;

use crate::api::{BrokerError, Call, Clock, ErrorCode, Request, SystemClock};
use crate::engine::Engine;
use crate::maintenance::Directory;
use crate::view::Sight;
use crate::{BrokerConfig, Driver, OpenError, Reply};

/// A running broker. Clones share it, and dropping the last one [closes](Self::close) it.
#[derive(Clone)]
pub struct Broker(Arc<Handle>);

struct Handle {
    engine: Arc<Engine>,
    threads: Vec<JoinHandle<()>>,
}

impl Broker {
    /// Opens or creates a data directory, locks it, and recovers it. This blocks.
    pub fn open(dir: impl AsRef<Path>, config: BrokerConfig) -> Result<Self, OpenError> {
        Self::open_with(Directory::create(dir)?.disk, Arc::new(SystemClock), config)
    }

    /// As [`open`](Self::open), on any disk and clock.
    pub fn open_with(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        config: BrokerConfig,
    ) -> Result<Self, OpenError> {
        let path = disk.root().to_owned();
        let engine = Arc::new(Engine::open(disk, clock, &config)?);
        let mut handle = Handle { engine, threads: Vec::new() };
        let no_thread =
            |cause| OpenError::Io { action: "start a thread for", path: path.clone(), cause };
        handle.engine.attend_to_replica().map_err(no_thread)?;
        let jobs =
            [("semel-flusher", Engine::run as fn(&_)), ("semel-cleaner", Engine::run_cleaner)];
        for (name, run) in jobs.into_iter().filter(|_| config.driver == Driver::Thread) {
            let engine = handle.engine.clone();
            let thread = thread::Builder::new().name(name.into()).spawn(move || run(&engine));
            handle.threads.push(thread.map_err(no_thread)?);
        }
        Ok(Self(Arc::new(handle)))
    }

    /// Applies the request at once, in call order. The reply comes when all that it reflects is
    /// durable, and dropping it changes nothing.
    ///
    /// Fetches and offset look-ups change nothing, run when polled, and see only durable data.
    pub fn submit(&self, request: impl Into<Request>) -> Reply {
        self.0.engine.submit(request.into(), Sight::Durable)
    }

    /// As [`submit`](Self::submit), but a read or a reply may reflect requests that still wait for the
    /// replica. Nothing of it may leave the process until they have [`landed`](Self::landed).
    pub fn submit_ahead(&self, request: impl Into<Request>) -> Reply {
        self.0.engine.submit(request.into(), Sight::Ahead)
    }

    /// Whether [`submit_ahead`](Self::submit_ahead) makes a difference: it has a replica without a lag.
    pub fn lets_run_ahead(&self) -> bool {
        self.0.engine.lets_run_ahead()
    }

    /// Ends once every request so far is durable.
    pub fn landed(&self) -> impl Future<Output = Result<(), BrokerError>> + Send + use<> {
        self.0.engine.landed()
    }

    /// As [`submit`](Self::submit), with the response's own type.
    pub fn call<C: Call>(
        &self,
        request: C,
    ) -> impl Future<Output = Result<C::Response, BrokerError>> + Send + use<C> {
        let reply = self.submit(request);
        async move {
            C::response(reply.await?).ok_or_else(|| {
                BrokerError::new(ErrorCode::UnknownServerError, "the reply is of another kind")
            })
        }
    }

    /// What it has measured of itself since it was opened.
    pub fn readings(&self) -> crate::Readings {
        self.0.engine.readings()
    }

    /// Whether it answers requests before its replica has them.
    pub fn lags(&self) -> bool {
        self.0.engine.lags()
    }

    /// Ends once the replica has all that could be read at the call. Unless it [`lags`](Self::lags),
    /// that is at once.
    pub fn replicated(&self) -> impl Future<Output = Result<(), BrokerError>> + Send + use<> {
        self.0.engine.replicated()
    }

    /// Measures the data directory. This blocks.
    pub fn disk_readings(&self) -> crate::DiskReadings {
        self.0.engine.disk_readings()
    }

    /// A number that rises whenever a topic is created, changed or deleted, before that is
    /// acknowledged. It takes no lock, so a cache of metadata can check it at every use.
    pub fn topics_version(&self) -> u64 {
        self.0.engine.topics_version()
    }

    /// Its data directory, which can be checked and copied while it runs.
    pub fn directory(&self) -> Directory {
        Directory::on(self.0.engine.disk.clone(), self.0.engine.config.clone())
    }

    #[cfg(feature = "listen")]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// Makes every request so far durable and releases its reply. This blocks.
    /// Only [`Driver::Manual`] needs it.
    pub fn flush(&self) {
        self.0.engine.flush();
    }

    /// Fires the timeouts that are due, as any request would. For clocks that are moved by hand.
    pub fn tick(&self) {
        self.0.engine.tick();
    }

    /// Does all the retention and compaction that is due, without waiting for its turn. This blocks.
    pub fn clean(&self) {
        self.0.engine.clean();
    }

    /// Finishes the requests so far, checkpoints, seals and unlocks the directory. This blocks.
    ///
    /// Later requests get `BrokerNotAvailable`. An error means that the disk failed, now or
    /// earlier; what was acknowledged is safe all the same.
    pub fn close(&self) -> Result<(), BrokerError> {
        self.0.engine.close()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // A failure was logged when it happened.
        let _ = self.engine.close();
        // Waking a dead task can drop the last handle on one of these threads.
        for it in self.threads.drain(..).filter(|it| it.thread().id() != thread::current().id()) {
            let _ = it.join();
        }
    }
}
