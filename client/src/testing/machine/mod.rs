//! A simulated machine with a broker on it, and the processes that talk to it. Everything here
//! follows one seed and tokio's paused clock. `semel::testing::Simulation` is built on it.

mod backup;
mod classic;
mod clock;
mod cloud;
mod link;
mod place;
mod power;
mod settings;
mod trace;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use semel_broker::Broker;
use semel_broker::api::{Clock, Request};
use semel_storage::disk::SimDisk;
pub use semel_storage::disk::WriteFailure;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub use self::backup::Backup;
pub use self::classic::ClassicProducer;
use self::clock::JumpingClock;
pub use self::cloud::{Cloud, Owner};
pub use self::link::Process;
pub use self::place::Place;
pub use self::power::{Planned, Stop};
pub use self::settings::{MachineSettings, TopicSetting};
pub use self::trace::Trace;
use super::Target;
use super::transport::lost;
use crate::embedded::Reply;

/// How often the broker looks for timeouts while nothing is asked of it.
const TICK: Duration = Duration::from_millis(500);

/// A disk, a clock and, while the machine is up, a broker. Clones are the same machine.
#[derive(Clone)]
pub struct Machine(Arc<Hardware>);

struct Hardware {
    settings: MachineSettings,
    clock: Arc<JumpingClock>,
    state: Mutex<State>,
    /// Wakes the task that stands for the broker's flusher.
    work: Notify,
    /// Tells of each write that reaches the broker, and of each fault of the disk.
    activity: Notify,
    /// Tells of each request to join or leave a group, or for a share of it.
    rebalancing: Notify,
}

struct State {
    rng: Rng,
    disk: SimDisk,
    /// The latest, running or not.
    broker: Option<Broker>,
    condition: Condition,
    /// Counts the broker's stops, so that a reply can tell whether its connection has broken.
    life: u64,
    /// Processes of an earlier era reach the broker no more.
    era: u64,
    processes: u64,
    /// The share of requests that meet a fault.
    fault_share: f64,
    /// How the broker stops when the power fault that is due strikes.
    power_stop: Stop,
    stops_at_prepare: bool,
    lost_caches: bool,
    /// Whether each start does all the cleaning that is due, and none follows.
    cleans_once: bool,
    trace: Trace,
}

/// How a machine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Its broker runs.
    Up,
    /// Its broker runs, and takes no more writes since its disk failed.
    Failing,
    /// Its broker does not run.
    Down,
}

impl Machine {
    /// A machine with an empty disk, which is down until it is [booted](Self::boot).
    pub fn new(seed: u64, settings: MachineSettings) -> Self {
        let mut rng = Rng::with_seed(seed);
        let state = State {
            disk: SimDisk::new(rng.u64(..)),
            rng,
            broker: None,
            condition: Condition::Down,
            life: 0,
            era: 0,
            processes: 0,
            fault_share: 0.0,
            power_stop: Stop::PowerCut,
            stops_at_prepare: false,
            lost_caches: false,
            cleans_once: false,
            trace: Trace::new(),
        };
        let (clock, state) = (Arc::new(JumpingClock::new()), Mutex::new(state));
        let (work, activity, rebalancing) = Default::default();
        let machine =
            Self(Arc::new(Hardware { settings, clock, state, work, activity, rebalancing }));
        tokio::spawn(machine.clone().run_flusher());
        machine
    }

    /// How it is doing.
    pub fn condition(&self) -> Condition {
        self.state().condition
    }

    /// Waits for the next write that reaches the broker, or the next fault of the disk.
    pub async fn activity(&self) {
        self.0.activity.notified().await;
    }

    /// Waits for the next request that is part of a group's rebalance.
    pub async fn rebalancing(&self) {
        self.0.rebalancing.notified().await;
    }

    /// From now on this share of requests, from 0 to 1, is lost, repeated, delayed or refused.
    pub fn disturb_requests(&self, share: f64) {
        self.state().fault_share = share;
    }

    /// Has the broker write what waits, such as a group that found no room.
    pub fn flush(&self) {
        self.with_broker(Broker::flush);
    }

    /// From its next start on the broker does at once all the retention and compaction that is due,
    /// and then none, so that its logs can be read at rest.
    pub fn clean_only_at_starts(&self) {
        self.state().cleans_once = true;
    }

    /// Cuts off every process so far, along with its requests that are still on their way.
    pub fn disown_processes(&self) {
        self.state().era += 1;
    }

    /// Sets the wall clock this far ahead of true time, or behind it.
    pub fn set_clock_error(&self, error_ms: i64) {
        let jump_ms = self.0.clock.set_error(error_ms);
        let kind = match jump_ms {
            0 => return,
            1.. => "clock jump forward",
            _ => "clock jump back",
        };
        self.state().trace.tell(kind, format_args!("by {} ms", jump_ms.abs()));
    }

    /// Looks at or adds to the record of the run.
    pub fn trace<T>(&self, visit: impl FnOnce(&mut Trace) -> T) -> T {
        visit(&mut self.state().trace)
    }

    /// The record of the run so far, with what the disk has lost and what it holds.
    pub fn report(&self) -> Trace {
        let state = self.state();
        state.trace.clone().with_disk(&state.disk)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.0.clock.clone()
    }

    /// Hands a request to the broker, if it runs.
    fn submit(&self, mut request: Request) -> Reply {
        self.0.settings.amend(&mut request);
        let (target, life) = (Target::of(&request), self.state().life);
        let is_read = matches!(request, Request::Fetch(_) | Request::ListOffsets(_));
        if target == Target::Commit && std::mem::take(&mut self.state().stops_at_prepare) {
            self.crash_after_prepare(request);
            return std::future::ready(Err(lost())).boxed();
        }
        let Some(reply) = self.with_broker(|broker| broker.submit(request)) else {
            return std::future::ready(Err(lost())).boxed();
        };
        if !is_read {
            self.0.work.notify_one();
        }
        if matches!(target, Target::Write | Target::Commit | Target::Abort | Target::Init) {
            self.0.activity.notify_waiters();
        }
        if target == Target::Group {
            self.0.rebalancing.notify_waiters();
        }
        let machine = self.clone();
        Box::pin(async move {
            let outcome = reply.await;
            machine.notice_strike();
            // What a broker acknowledged may still arrive after its end. Its last errors do not.
            let is_cut_off = machine.state().life != life && (is_read || outcome.is_err());
            if is_cut_off { Err(lost()) } else { outcome }
        })
    }

    async fn run_flusher(self) {
        loop {
            if timeout(TICK, self.0.work.notified()).await.is_ok() {
                let longest_ms = self.0.settings.sync_ms.unwrap_or(0);
                let wait_ms = self.state().rng.u64(..=longest_ms);
                match wait_ms {
                    0 => tokio::task::yield_now().await,
                    _ => sleep(Duration::from_millis(wait_ms)).await,
                }
            }
            // Each tick is a step of the cleaner, whose thread may be far ahead of the flusher's.
            let ticks = 1 << self.state().rng.u8(..4);
            self.with_broker(|broker| {
                (0..ticks).for_each(|_| broker.tick());
                broker.flush();
            });
        }
    }
}
