//! Brings the faults about.

use std::time::Duration;

use semel_client::testing::machine::{Condition, Place, Planned, Stop, WriteFailure};
use tokio::time::{sleep, timeout};

use super::conditions::{Mishap, spread};
use super::roles::{Blow, Part, Role};
use super::world::World;

/// How long the nemesis waits for the broker to be written to, before it goes on without.
const QUIET: Duration = Duration::from_secs(15);

/// Where the counting towards a fault of the disk may start, so that rare work is hit often.
const PLACES: [Place; 5] =
    [Place::Segment, Place::Compacted, Place::Compacted, Place::Snapshot, Place::Manifest];

pub(super) struct Nemesis<'a> {
    pub world: &'a World<'a>,
    pub roles: &'a [Role],
}

impl Nemesis<'_> {
    /// Has the run's mishaps happen, one after another. If it is dropped, call [`relent`](Self::relent).
    pub async fn haunt(&self) {
        let (world, conditions) = (self.world, &self.world.conditions);
        world.machine.disturb_requests(conditions.request_fault_share);
        let turn = |_| world.pick(0..conditions.turns);
        let mut turns: Vec<_> = (0..conditions.mishap_count).map(turn).collect();
        turns.sort_unstable();
        for turn in turns {
            // Otherwise all would be over before the first operation, or a cluster's first change.
            if world.turn.get() < turn {
                world.machine.disturb_requests(0.0);
                world.await_turn(turn).await;
                world.machine.disturb_requests(conditions.request_fault_share);
            }
            let writes = async {
                for _ in 0..world.pick(1..if conditions.has_bystanders { 6 } else { 3 }) {
                    world.machine.activity().await;
                }
            };
            _ = timeout(QUIET, writes).await;
            if world.one_in(2) {
                world.pause().await;
            }
            self.inflict(conditions.mishaps[world.pick(0..conditions.mishaps.len())]).await;
        }
    }

    /// Ends the faults, and leaves the broker up. The clock stays as it is.
    pub fn relent(&self) {
        let machine = &self.world.machine;
        self.world.set(&self.world.is_calm, true);
        machine.disturb_requests(0.0);
        machine.cancel_plans();
        machine.flush();
        if machine.condition() == Condition::Failing {
            machine.stop(Stop::Kill);
        }
        if machine.condition() == Condition::Down {
            machine.boot();
        }
    }

    /// Starts the broker, through any number of faults in its recovery.
    pub fn boot(&self) {
        let (world, machine) = (self.world, &self.world.machine);
        while machine.condition() != Condition::Up && !self.is_broken() {
            if machine.condition() == Condition::Failing || world.mischief(6) {
                machine.stop(self.crash());
            }
            if world.mischief(12) {
                machine.lose_caches();
            }
            if world.mischief(3) {
                self.plan(match world.pick(0..6) {
                    0 => self.failed_write(),
                    1 => Planned::FailedSync,
                    _ => Planned::Stop(self.crash()),
                });
            }
            machine.boot();
            machine.cancel_plans();
            machine.flush();
        }
    }

    async fn inflict(&self, mishap: Mishap) {
        let (world, machine) = (self.world, &self.world.machine);
        match mishap {
            Mishap::PowerCut => self.plan(Planned::Stop(Stop::PowerCut)),
            Mishap::BrokerKill => self.plan(Planned::Stop(Stop::Kill)),
            Mishap::FailedWrite => self.plan(self.failed_write()),
            Mishap::FailedSync => self.plan(Planned::FailedSync),
            Mishap::CrashAfterPrepare => machine.plan_crash_after_prepare(),
            Mishap::Restart if world.one_in(2) => machine.stop(self.crash()),
            Mishap::Restart => {
                if world.one_in(2) {
                    self.plan(Planned::Stop(self.crash()));
                }
                machine.stop(Stop::Clean);
            }
            Mishap::Kill => return self.strike(Blow::Kill),
            Mishap::Stall => return self.strike(Blow::Stall(self.outage())),
            Mishap::Zombie => return self.strike(Blow::Zombie(self.outage())),
            Mishap::ClockJump => {
                let most_ms = world.conditions.clock_error_ms as u64;
                let error_ms = spread(&mut world.rng.borrow_mut(), 100..=most_ms) as i64;
                return machine.set_clock_error(if world.one_in(2) { error_ms } else { -error_ms });
            }
            Mishap::Storm => {
                machine.disturb_requests(0.7);
                sleep(self.outage().min(QUIET)).await;
                return machine.disturb_requests(world.conditions.request_fault_share);
            }
        }
        self.see_through(mishap).await;
    }

    /// Waits for the planned fault, if any, and brings the broker back.
    async fn see_through(&self, mishap: Mishap) {
        let (world, machine) = (self.world, &self.world.machine);
        let struck = async {
            // A fault that waits for a rare file must not use up the run.
            for _ in 0..20 {
                if machine.condition() == Condition::Up {
                    machine.activity().await;
                }
            }
        };
        _ = timeout(QUIET, struck).await;
        // A broker that waits for room may also be restarted before it has any.
        let is_impatient = mishap == Mishap::FailedWrite && world.one_in(4);
        if machine.condition() == Condition::Failing || is_impatient {
            // It still serves reads, which must show nothing that the restart takes back.
            world.pause().await;
            machine.stop([Stop::PowerCut, Stop::Kill, Stop::Clean][world.pick(0..3)]);
        }
        machine.cancel_plans();
        if machine.condition() == Condition::Down {
            // The built-in broker is usually in the job's process.
            if !world.one_in(3) {
                let jobs = self.roles.iter().filter(|role| role.is_running_job());
                jobs.take(1).for_each(|job| world.set(&job.blow, Some(Blow::Kill)));
            }
            if world.one_in(4) {
                sleep(self.outage()).await
            } else {
                world.pause().await
            }
            let leaves_cache = matches!(mishap, Mishap::BrokerKill | Mishap::FailedSync);
            if world.one_in(if leaves_cache { 3 } else { 12 }) {
                self.start_without_room().await;
            }
            self.boot();
        }
    }

    /// Such a broker shows readers what it has recovered, and cannot take a checkpoint of it.
    async fn start_without_room(&self) {
        let (world, machine) = (self.world, &self.world.machine);
        machine.plan_disk_fault(Planned::FailedWrite(WriteFailure::Full), 0, Some(Place::Snapshot));
        machine.boot();
        if machine.condition() == Condition::Up {
            world.count("start without room");
            sleep(Duration::from_millis(world.pick(0..40) as u64)).await;
            if world.one_in(2) {
                machine.stop(Stop::PowerCut);
            }
        }
        machine.cancel_plans();
    }

    fn plan(&self, fault: Planned) {
        let world = self.world;
        let fault = match fault {
            Planned::Stop(stop) if world.one_in(2) => Planned::StopAtSync(stop),
            other => other,
        };
        let counts_syncs = matches!(fault, Planned::StopAtSync(_) | Planned::FailedSync);
        let (place, after) = if world.machine.condition() == Condition::Down {
            // About as many as a recovery has.
            (None, world.pick(0..if counts_syncs { 6 } else { 20 }) as u64)
        } else if world.one_in(2) {
            let place = PLACES[world.pick(0..PLACES.len())];
            (Some(place), world.pick(0..if counts_syncs { 4 } else { 8 }) as u64)
        } else {
            (None, spread(&mut world.rng.borrow_mut(), 1..=if counts_syncs { 8 } else { 32 }) - 1)
        };
        world.machine.plan_disk_fault(fault, after, place);
    }

    fn strike(&self, blow: Blow) {
        let is_fit = |role: &&Role| match role.part {
            Part::Reader(_) => !matches!(blow, Blow::Zombie(_)),
            Part::Writer(_) => role.tasks_left.get() > 0,
            Part::Job | Part::Feeder => role.is_wanted.get(),
        };
        let fit: Vec<_> = self.roles.iter().filter(is_fit).collect();
        // The first is the job.
        let index = if self.world.one_in(3) { 0 } else { self.world.pick(0..fit.len()) };
        self.world.set(&fit[index].blow, Some(blow));
    }

    fn failed_write(&self) -> Planned {
        let failures = [WriteFailure::NoRoom, WriteFailure::Full, WriteFailure::Error];
        Planned::FailedWrite(failures[self.world.pick(0..failures.len())])
    }

    fn crash(&self) -> Stop {
        if self.world.one_in(3) { Stop::Kill } else { Stop::PowerCut }
    }

    /// Mostly short, and now and then past the timeouts of requests, sessions and deliveries.
    fn outage(&self) -> Duration {
        let most_ms = if self.world.one_in(24) { 200_000 } else { 2_000 };
        Duration::from_millis(spread(&mut self.world.rng.borrow_mut(), 2..=most_ms))
    }

    fn is_broken(&self) -> bool {
        let breakage = self.world.machine.trace(|trace| trace.breakage.clone());
        breakage.map(|breakage| self.world.fail(breakage)).is_some()
    }
}
