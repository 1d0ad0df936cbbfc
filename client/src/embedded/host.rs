//! Starting and stopping the broker that lives in this process.

use std::path::PathBuf;
use std::sync::Arc;

use semel_broker::api::{Clock, Request, SystemClock, TokioClock};
use semel_broker::maintenance::Directory;
use semel_broker::replica::ReplicaConfig;
use semel_broker::{Broker, BrokerConfig, Driver};
use semel_storage::disk::SimDisk;

use super::{Reply, Transport, convert};
use crate::address::Whereabouts;
use crate::directory::DirectoryConfig;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Host {
    pub broker: Broker,
    pub clock: Arc<dyn Clock>,
    pub whereabouts: Whereabouts,
    simulation: Option<Simulation>,
}

struct Simulation {
    disk: SimDisk,
    /// For the broker's ids.
    seed: u64,
}

/// Dropping it ends the work with a replica, for which a program that stops would otherwise have to wait.
pub(crate) struct Start(pub Option<ReplicaConfig>);

impl Start {
    pub fn of(replica: Option<Box<crate::ReplicaConfig>>) -> Result<Self> {
        let resolved = replica.map(|it| it.resolve()).transpose();
        resolved.map(Self).map_err(|error| Error::config(error.to_string()))
    }
}

impl Drop for Start {
    fn drop(&mut self) {
        self.0.iter().for_each(ReplicaConfig::cancel);
    }
}

impl Host {
    pub async fn open(DirectoryConfig { dir, broker, replica }: DirectoryConfig) -> Result<Self> {
        let mut start = Start::of(replica)?;
        let config = start.0.clone().into_iter().fold(broker, BrokerConfig::replica);
        let whereabouts = Whereabouts::of(&dir, start.0.as_ref().map(ReplicaConfig::url));
        let broker = blocking(|| Broker::open(dir, config)).await?;
        start.0 = None;
        Ok(Self {
            broker: broker.map_err(storage)?,
            clock: Arc::new(SystemClock),
            whereabouts,
            simulation: None,
        })
    }

    pub fn in_memory(disk_seed: u64, seed: u64) -> Self {
        let simulation = Simulation { disk: SimDisk::new(disk_seed), seed };
        Self::simulate(simulation, Arc::new(TokioClock::new())).expect("an empty disk opens")
    }

    /// A broker that someone else starts and stops.
    #[cfg(feature = "simulation")]
    pub fn borrowed(broker: Broker, clock: Arc<dyn Clock>) -> Self {
        Self { broker, clock, whereabouts: Whereabouts::default(), simulation: None }
    }

    /// Cuts the power, and starts another broker on what the disk has kept.
    pub fn power_cut(&self) -> Result<Self> {
        let Simulation { disk, seed } = self.simulation()?;
        // A new seed, or the next broker would repeat this one's incarnations.
        let seed = fastrand::Rng::with_seed(*seed).u64(..);
        let next = Simulation { disk: disk.reboot(), seed };
        // Its disk is gone, so this writes nothing. It ends the calls that are waiting.
        let _ = self.broker.close();
        Self::simulate(next, self.clock.clone())
    }

    pub fn syncs(&self) -> Result<u64> {
        Ok(self.simulation()?.disk.syncs())
    }

    pub async fn back_up(&self, to: PathBuf) -> Result<()> {
        let source = self.broker.directory();
        blocking(move || source.copy_to(&Directory::create(to)?)).await?.map(drop).map_err(storage)
    }

    pub async fn close(&self) -> Result<()> {
        let broker = self.broker.clone();
        let closed = match self.simulation {
            Some(_) => broker.close(),
            None => blocking(move || broker.close()).await?,
        };
        closed.map_err(convert::error)
    }

    fn simulate(simulation: Simulation, clock: Arc<dyn Clock>) -> Result<Self> {
        let config =
            BrokerConfig::default().driver(Driver::Inline).seed(simulation.seed).virtual_clock();
        let broker = Broker::open_with(Arc::new(simulation.disk.clone()), clock.clone(), config);
        let (whereabouts, simulation) = (Whereabouts::default(), Some(simulation));
        Ok(Self { broker: broker.map_err(storage)?, clock, whereabouts, simulation })
    }

    fn simulation(&self) -> Result<&Simulation> {
        let cause = "this needs a simulated disk; use a client from Client::in_memory";
        self.simulation.as_ref().ok_or_else(|| Error::misuse(cause))
    }
}

impl Transport for Host {
    fn submit(&self, request: Request) -> Reply {
        Box::pin(self.broker.submit(request))
    }

    fn submit_ahead(&self, request: Request) -> Reply {
        Box::pin(self.broker.submit_ahead(request))
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| {
        Error::new(ErrorKind::Other, format!("the broker's work was cut short: {error}"))
    })
}

pub(crate) fn storage(error: semel_broker::OpenError) -> Error {
    let kind = match &error {
        semel_broker::OpenError::Locked { .. } => ErrorKind::Locked,
        error if error.is_full() => ErrorKind::DiskFull,
        _ => ErrorKind::Storage,
    };
    Error::new(kind, error.to_string())
}
