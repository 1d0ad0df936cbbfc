//! Keeps a process in each role, as an orchestrator would: one that ends is replaced, and so is one that
//! only seems dead.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use semel_client::testing::machine::Process;
use semel_client::{Backoff, ErrorKind as ClientErrorKind};
use tokio::time::{sleep, timeout};

use super::history::Sees;
use super::instance::Instance;
use super::world::World;
use super::{director, readers, writers};
use crate::{Error, ErrorKind};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(5));
/// How long a zombie in a cluster lives after it has woken.
const AFTERLIFE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Job,
    Feeder,
    Reader(Sees),
    Writer(writers::Protocol),
}

/// What the nemesis does to a process.
#[derive(Clone, Copy)]
pub(super) enum Blow {
    Kill,
    /// A job is asked to stop, and takes its time.
    Stop,
    Stall(Duration),
    /// It stalls, and a successor starts meanwhile.
    Zombie(Duration),
}

pub(super) struct Role {
    pub part: Part,
    pub blow: Cell<Option<Blow>>,
    /// How many more writes a writer has to get through.
    pub tasks_left: Cell<u32>,
    /// Without this its process is stopped or killed, and not replaced.
    pub is_wanted: Cell<bool>,
    /// The latest process of a job.
    pub instance: RefCell<Rc<Instance>>,
}

impl Part {
    fn name(self) -> &'static str {
        match self {
            Self::Job => "the job",
            Self::Feeder => "the producer of the input",
            Self::Reader(_) => "a reader",
            Self::Writer(_) => "a producer",
        }
    }
}

impl Role {
    pub fn cast(world: &World<'_>) -> Vec<Self> {
        let sizes = world.conditions.cluster_sizes;
        let mut parts = vec![Part::Job; sizes.iter().copied().max().unwrap_or(1)];
        parts.extend([Part::Feeder, Part::Reader(Sees::Committed)]);
        if world.conditions.has_bystanders {
            parts.extend(world.one_in(2).then_some(Part::Reader(Sees::Everything)));
            let protocols = writers::Protocol::ALL.into_iter().filter(|_| world.one_in(2));
            parts.extend(protocols.map(Part::Writer));
        }
        let role = |(index, part)| {
            let most = 3 + world.scenario.script.records.len() / 6;
            let tasks = if matches!(part, Part::Writer(_)) { world.pick(1..most) } else { 0 };
            Self {
                part,
                blow: Cell::new(None),
                tasks_left: Cell::new(tasks as u32),
                is_wanted: Cell::new(part != Part::Job || index < *sizes.first().unwrap_or(&1)),
                instance: RefCell::default(),
            }
        };
        parts.into_iter().enumerate().map(role).collect()
    }

    pub fn is_running_job(&self) -> bool {
        self.part == Part::Job && self.is_wanted.get()
    }

    /// Never ends; dropping it kills the role's processes.
    pub async fn supervise(&self, world: &World<'_>) {
        loop {
            let era = world.era.get();
            tokio::select! {
                biased;
                () = world.until(|| (world.era.get() > era).then_some(())) => {}
                () = self.keep_filled(world) => {}
            }
        }
    }

    async fn keep_filled(&self, world: &World<'_>) {
        let (mut zombies, mut backoff) = (FuturesUnordered::new(), BACKOFF);
        let (mut wait, is_job) = (Duration::ZERO, self.part == Part::Job);
        let is_wanted = || self.is_wanted.get() && !(is_job && world.place.get().is_job_down);
        let may_start = || is_wanted() && !(is_job && world.place.get().is_handing_over);
        loop {
            while !may_start() {
                tokio::select! {
                    biased;
                    () = world.until(|| may_start().then_some(())) => self.blow.set(None),
                    Some(()) = zombies.next() => {}
                }
            }
            let process = Rc::new(world.machine.process());
            let mut running = self.play(world, process.clone(), wait);
            loop {
                let blow = tokio::select! {
                    biased;
                    () = world.until(|| (!is_wanted()).then_some(())) => {
                        if world.one_in(2) { Blow::Stop } else { Blow::Kill }
                    }
                    blow = world.until(|| self.blow.take()) => blow,
                    Some(()) = zombies.next() => continue,
                    () = &mut running => {
                        wait = backoff.next_pause();
                        break;
                    }
                };
                match blow {
                    Blow::Kill if is_job => world.tell("killed job", ""),
                    Blow::Kill => world.tell("killed client", &format!("({})", self.part.name())),
                    Blow::Stop => {
                        world.tell("stopped job", "");
                        world.set(&self.instance.borrow().is_stopping, true);
                        zombies.push(running);
                    }
                    Blow::Stall(time) => {
                        world.tell(
                            "stalled process",
                            &format!("({}) for {time:?}", self.part.name()),
                        );
                        process.stall(time);
                        continue;
                    }
                    Blow::Zombie(time) => {
                        let kind = if is_job { "zombie job" } else { "zombie producer" };
                        world.tell(kind, &format!("for {time:?}"));
                        process.stall(time);
                        if is_job && world.conditions.is_cluster() {
                            // It joins again, and would keep the cluster from its size for good.
                            running = timeout(time + AFTERLIFE, running).map(drop).boxed_local();
                        } else {
                            world.has_had_zombie_job.update(|had| had || is_job);
                        }
                        zombies.push(running);
                    }
                }
                (wait, backoff) = (Duration::ZERO, BACKOFF);
                break;
            }
        }
    }

    /// One process's life, which ends only with an error or a stop.
    fn play<'a>(
        &'a self,
        world: &'a World<'_>,
        process: Rc<Process>,
        wait: Duration,
    ) -> LocalBoxFuture<'a, ()> {
        let instance = Rc::<Instance>::default();
        self.instance.replace(instance.clone());
        let life = async move {
            sleep(wait).await;
            let result = match self.part {
                Part::Job => instance.run(world, process.client()).await,
                Part::Feeder => director::feed(world, process.client()).await,
                Part::Reader(sees) => readers::follow(world, process.client(), sees).await,
                Part::Writer(protocol) => protocol.write(world, &process, &self.tasks_left).await,
            };
            let error = match result {
                Ok(()) if self.part == Part::Job => return,
                Ok(()) => pending().await,
                Err(error) => error,
            };
            let problem = format!("{} stopped: {error}", self.part.name());
            // A long step of the script lets the feeder's transactional id expire.
            let has_expired = self.part == Part::Feeder && error.kind() == ErrorKind::Fenced;
            let is_outdated =
                error.kind() == ErrorKind::Incompatible && world.place.get().is_handing_over;
            if !has_expired
                && !is_outdated
                && (world.conditions.is_clean() || !self.expects(&error))
            {
                world.fail(problem);
            } else {
                world.last_error.replace(Some(problem));
            }
        };
        life.boxed_local()
    }

    fn expects(&self, error: &Error) -> bool {
        match error.client_error().map(semel_client::Error::kind) {
            // Retention has passed it. If the log has shrunk instead, the checker sees that.
            Some(ClientErrorKind::OffsetOutOfRange) => matches!(self.part, Part::Reader(_)),
            _ => is_from_faults(error),
        }
    }
}

/// Whether faults can explain the error.
pub(super) fn is_from_faults(error: &Error) -> bool {
    use ClientErrorKind::*;
    match error.client_error().map(semel_client::Error::kind) {
        Some(TimedOut | Unavailable | Storage | DiskFull | Fenced | Aborted) => true,
        _ => matches!(error.kind(), ErrorKind::Fenced | ErrorKind::DiskFull),
    }
}
