//! What the processes of one run share.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures::future::LocalBoxFuture;
use semel_client::TopicPartition;
use semel_client::testing::machine::Machine;
use semel_operators::Job;
use tokio::sync::Notify;

use super::conditions::Conditions;
use super::history::{Content, Event};
use super::script::Script;
use crate::{App, Error, Runtime};

/// What the user's function returns beside its job.
pub(super) type Handles = Box<dyn Any>;

pub(super) type Build = dyn Fn() -> (Job, Handles);

type ReadEntries = dyn Fn(&App, &dyn Any) -> LocalBoxFuture<'static, Result<Vec<Content>, Error>>;

/// What all runs of a simulation share.
pub(super) struct Scenario {
    /// The job, and then what each deploy makes of it.
    pub versions: Vec<Box<Build>>,
    pub configure: Box<dyn Fn(Runtime) -> Runtime>,
    pub script: Script,
    /// A topic that gets each change of a store, and how to read that store as such records.
    pub mirror: Option<(String, Box<ReadEntries>)>,
    pub is_thorough: bool,
    pub cluster_percent: u8,
}

/// The job is to drain or to finish.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Goal {
    pub number: u64,
    pub finishes: bool,
}

/// How far the script has come. A restore takes it back along with the broker.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub step: usize,
    /// Which of the scenario's versions runs, and with how many shards.
    pub version: usize,
    pub shards: u32,
    /// Whether an operation keeps the job from running.
    pub is_job_down: bool,
    /// Whether a deploy lets the running instances go on, and has none started.
    pub is_handing_over: bool,
    /// Whether the step's export is done, and the job has not run since.
    pub has_export: bool,
}

pub(super) struct JobTopics {
    pub job: String,
    /// With the dead letters.
    pub outputs: Vec<TopicPartition>,
    pub with_passing_values: Vec<String>,
}

pub(super) struct World<'a> {
    pub scenario: &'a Scenario,
    pub conditions: Conditions,
    pub machine: Machine,
    pub rng: RefCell<Rng>,
    pub history: RefCell<Vec<Event>>,
    /// Known once the job has started.
    pub job_topics: OnceCell<JobTopics>,
    /// How many of the script's records may be fed, and how many are known to have been.
    pub released: Cell<usize>,
    pub fed: Cell<usize>,
    /// The scaler holds back the records from this one on, to have them meet its changes.
    pub held_from: Cell<usize>,
    pub place: Cell<Place>,
    /// How many operations, or changes of the cluster's size, have begun.
    pub turn: Cell<usize>,
    pub goal: Cell<Option<Goal>>,
    pub has_had_zombie_job: Cell<bool>,
    /// How often all processes have been [replaced](Self::replace_processes).
    pub era: Cell<u64>,
    /// Whether the faults have stopped.
    pub is_calm: Cell<bool>,
    /// Why the run cannot go on.
    pub problem: OnceCell<String>,
    /// The latest error that ended a process, which may explain a lack of progress.
    pub last_error: RefCell<Option<String>>,
    /// The other producers have sent a tombstone for each key below this.
    pub deleted_keys: Cell<usize>,
    last_number: Cell<u64>,
    changed: Notify,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, conditions: Conditions, mut rng: Rng) -> Self {
        Self {
            scenario,
            machine: Machine::new(rng.u64(..), conditions.machine.clone()),
            is_calm: Cell::new(conditions.is_clean()),
            held_from: Cell::new(usize::MAX),
            place: Cell::new(Place { shards: conditions.shards, ..Place::default() }),
            conditions,
            rng: RefCell::new(rng),
            history: RefCell::default(),
            job_topics: OnceCell::new(),
            released: Cell::new(0),
            fed: Cell::new(0),
            turn: Cell::new(0),
            goal: Cell::new(None),
            has_had_zombie_job: Cell::new(false),
            era: Cell::new(0),
            problem: OnceCell::new(),
            last_error: RefCell::default(),
            deleted_keys: Cell::new(0),
            last_number: Cell::new(0),
            changed: Notify::new(),
        }
    }

    /// Waits until `find` finds something, looking again after each change.
    pub async fn until<T>(&self, find: impl Fn() -> Option<T>) -> T {
        loop {
            match find() {
                Some(found) => return found,
                None => self.changed.notified().await,
            }
        }
    }

    pub fn set<T>(&self, cell: &Cell<T>, value: T) {
        cell.set(value);
        self.announce();
    }

    pub fn update_place(&self, update: impl FnOnce(&mut Place)) {
        let mut place = self.place.get();
        update(&mut place);
        self.set(&self.place, place);
    }

    /// Kills every process, zombies too, and loses what they have sent that has not arrived.
    pub fn replace_processes(&self) {
        self.machine.disown_processes();
        self.has_had_zombie_job.set(false);
        self.set(&self.era, self.era.get() + 1);
    }

    /// Waits until a turn has begun, or so long that it may never.
    pub async fn await_turn(&self, turn: usize) {
        let begun = self.until(|| (self.turn.get() >= turn).then_some(()));
        _ = tokio::time::timeout(Duration::from_secs(60), begun).await;
    }

    /// Counts a fault, and adds it to the story.
    pub fn tell(&self, kind: &'static str, detail: &str) {
        self.machine.trace(|trace| trace.tell(kind, detail));
    }

    pub fn announce(&self) {
        self.changed.notify_waiters();
    }

    pub fn fail(&self, problem: String) {
        self.problem.get_or_init(|| problem);
        self.announce();
    }

    pub fn record(&self, event: Event) {
        self.machine.trace(|trace| trace.note(&event));
        self.history.borrow_mut().push(event);
    }

    /// Counts a fault that is too common to be part of the story.
    pub fn count(&self, kind: &'static str) {
        self.machine.trace(|trace| *trace.faults.entry(kind).or_default() += 1);
    }

    /// A number that nothing else in the run has.
    pub fn number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    pub fn pick(&self, range: Range<usize>) -> usize {
        self.rng.borrow_mut().usize(range)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.pick(0..odds) == 0
    }

    /// As [`one_in`](Self::one_in), but never once the faults have stopped.
    pub fn mischief(&self, odds: usize) -> bool {
        !self.is_calm.get() && self.one_in(odds)
    }

    /// Lets a little time pass, or only some turns of other tasks.
    pub async fn pause(&self) {
        if self.one_in(3) {
            for _ in 0..self.pick(1..8) {
                tokio::task::yield_now().await;
            }
        } else {
            let ms = self.rng.borrow_mut().u64(..=self.conditions.pace_ms);
            tokio::time::sleep(Duration::from_millis(ms)).await;
        }
    }
}
