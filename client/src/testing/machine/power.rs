//! Starting the broker, stopping it, and the faults of its disk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use semel_broker::api::{ErrorCode, ListGroupsRequest, Request};
use semel_broker::simulation::without_markers;
use semel_broker::{Broker, OpenError};
use semel_storage::disk::{Disk, DiskFault, Strike, WriteFailure};

use super::{Condition, Machine, Place};

const SNAPSHOTS: [&str; 2] = ["semel.snapshot.0", "semel.snapshot.1"];

/// How a broker ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Unsynced changes are kept, torn or lost.
    PowerCut,
    /// Unsynced changes stay, still unsynced.
    Kill,
    /// It closes first, if its disk lets it.
    Clean,
}

/// What is to happen at an operation of the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planned {
    /// The broker ends before a change or a sync.
    Stop(Stop),
    /// The broker ends before a sync.
    StopAtSync(Stop),
    /// A write fails part-way.
    FailedWrite(WriteFailure),
    /// A sync fails, and forgets what it has not written.
    FailedSync,
}

impl Machine {
    /// Starts the broker. It stays down if a fault cuts its recovery short.
    pub fn boot(&self) {
        let (disk, seed, lost_caches, cleans_once) = {
            let mut state = self.state();
            (state.disk.clone(), state.rng.u64(..), state.lost_caches, state.cleans_once)
        };
        let has_snapshots = !lost_caches && SNAPSHOTS.iter().all(|path| disk.open(path).is_ok());
        let config = self.0.settings.broker_config(seed);
        let config = if cleans_once { config.cleaning_interval(Duration::MAX) } else { config };
        let opened = self.guard(|| Broker::open_with(Arc::new(disk.clone()), self.clock(), config));
        let strike = disk.take_strike();
        match opened {
            Some(Ok(broker)) => {
                let mut state = self.state();
                (state.broker, state.condition) = (Some(broker), Condition::Up);
                state.lost_caches = false;
                drop(state);
                if has_snapshots && disk.read_paths().iter().any(|path| path.ends_with(".log")) {
                    self.break_down("the start read the segments, though no cache was lost".into());
                }
            }
            Some(Err(OpenError::Io { .. })) if strike.is_some() => {}
            Some(Err(error)) if strike.is_some() && error.is_full() => {}
            Some(Err(error)) => self.break_down(format!("the broker does not start: {error}")),
            None => {}
        }
        if let Some(strike) = strike {
            self.state().trace.count("fault during recovery", 1);
            let ends_process =
                self.condition() == Condition::Down && strike.fault != DiskFault::Power;
            self.suffer(strike);
            if ends_process {
                self.end_process(Stop::Kill);
            }
        }
        if cleans_once {
            self.with_broker(Broker::clean);
        }
    }

    /// Stops the broker now. A machine that is down can still lose its power.
    pub fn stop(&self, stop: Stop) {
        if stop == Stop::Clean {
            // A disk that has failed makes this fail, which loses nothing.
            self.with_broker(|broker| broker.close().is_ok());
        }
        self.state().trace.tell(stop.name(), "");
        self.end_process(stop);
    }

    /// Lets `after` more operations of the kind that the fault counts succeed, from the first in the
    /// given place on.
    pub fn plan_disk_fault(&self, fault: Planned, after: u64, from: Option<Place>) {
        let mut state = self.state();
        state.disk.count_from(move |path| from.is_none_or(|place| place == Place::of(path)));
        match fault {
            Planned::Stop(_) => state.disk.cut_power_after(after),
            Planned::StopAtSync(_) => state.disk.cut_power_after_syncs(after),
            Planned::FailedWrite(failure) => state.disk.fail_write_as(failure, after),
            Planned::FailedSync => state.disk.fail_sync_after(after),
        }
        if let Planned::Stop(stop) | Planned::StopAtSync(stop) = fault {
            state.power_stop = stop;
        }
    }

    /// Cuts the power when the next commit has logged its verdict and none of its markers.
    pub fn plan_crash_after_prepare(&self) {
        self.state().stops_at_prepare = true;
    }

    /// Forgets the faults that are planned, and makes room on a full disk.
    pub fn cancel_plans(&self) {
        let mut state = self.state();
        state.disk.clear_faults();
        state.stops_at_prepare = false;
    }

    /// Spoils the snapshots and the indexes of a machine that is down.
    pub fn lose_caches(&self) {
        let mut state = self.state();
        for (path, _) in state.disk.files() {
            if SNAPSHOTS.contains(&&*path) || path.ends_with(".index") {
                state.disk.put(&path, b"");
            }
        }
        state.lost_caches = true;
        state.trace.tell("lost caches", "");
    }

    pub(super) fn crash_after_prepare(&self, commit: Request) {
        let life = self.state().life;
        let was_prepared = self.with_broker(|broker| {
            let reply = without_markers(|| broker.submit(commit));
            broker.flush();
            reply.now_or_never().is_some_and(|outcome| outcome.is_ok())
        });
        if was_prepared == Some(true) {
            self.state().trace.tell("crash between verdict and markers", "");
        }
        if was_prepared.is_some() && self.state().life == life {
            self.end_process(Stop::PowerCut);
        }
    }

    /// Calls the broker if it runs, and then acts on any fault that its disk has met.
    pub(super) fn with_broker<T>(&self, call: impl FnOnce(&Broker) -> T) -> Option<T> {
        self.notice_strike();
        let state = self.state();
        let broker = state.broker.clone().filter(|_| state.condition != Condition::Down)?;
        drop(state);
        let result = self.guard(|| call(&broker));
        self.notice_strike();
        result
    }

    pub(super) fn notice_strike(&self) {
        let strike = self.state().disk.take_strike();
        if let Some(strike) = strike {
            self.suffer(strike);
        }
    }

    fn suffer(&self, Strike { fault, path }: Strike) {
        let mut state = self.state();
        let stop = state.power_stop;
        let kind = match fault {
            DiskFault::Power => stop.name(),
            DiskFault::Write => "failed write",
            DiskFault::Sync => "failed sync",
        };
        state.trace.tell(kind, format_args!("at {path:?}"));
        state.trace.count(Place::of(&path).fault_name(), 1);
        let broker = state.broker.clone().filter(|_| state.condition == Condition::Up);
        drop(state);
        if fault == DiskFault::Power {
            self.end_process(stop);
        } else if let Some(broker) = broker {
            // It goes on if only a cache or a pass of compaction has suffered.
            match broker.submit(ListGroupsRequest).now_or_never() {
                Some(Err(error)) if error.code == ErrorCode::DiskFull => {
                    self.state().trace.count("broker that waits for room", 1);
                }
                Some(Err(_)) => self.state().condition = Condition::Failing,
                _ => self.state().trace.count("disk fault that the broker outlives", 1),
            }
        }
        self.0.activity.notify_waiters();
    }

    fn end_process(&self, stop: Stop) {
        let mut state = self.state();
        state.disk = match stop {
            Stop::PowerCut => state.disk.reboot(),
            Stop::Kill | Stop::Clean => state.disk.kill_process(),
        };
        (state.condition, state.life) = (Condition::Down, state.life + 1);
        let broker = state.broker.clone();
        drop(state);
        // Its disk is gone, so this writes nothing. It ends the calls that are waiting.
        self.guard(|| broker.map(|broker| broker.close().is_ok()));
        self.0.activity.notify_waiters();
    }

    /// Tokio would swallow a panic of the broker along with the task that called it.
    pub(super) fn guard<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(call));
        result.inspect_err(|_| self.break_down("the broker panicked".into())).ok()
    }

    pub(super) fn break_down(&self, why: String) {
        self.state().trace.breakage.get_or_insert(why);
    }
}

impl Stop {
    fn name(self) -> &'static str {
        match self {
            Self::PowerCut => "power cut",
            Self::Kill => "killed broker",
            Self::Clean => "stopped broker",
        }
    }
}
