//! When the cleaner runs, and on whose thread.
//!
//! A check is due one interval after the last, if anything has been committed since or a log has
//! come of age. Otherwise nothing wakes up.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, ReentrantMutex};
use semel_storage::log::LogId;

use super::Engine;
use super::clean::Work;
use crate::{BrokerConfig, Driver};

/// The thread looks at the clock this often while it waits for a time, in case that jumps.
const MAX_SLEEP: Duration = Duration::from_secs(600);

/// How many steps, of 256 KiB each, a stop gives to the work that was due at the start. Without
/// them a program that only ever runs for a moment would never finish a pass.
const PARTING_STEPS: usize = 256;

/// How long those steps wait for a replica.
const PARTING_PATIENCE: Duration = Duration::from_secs(2);

/// A backup may be older than a topic's retention, so its operator gets this long to lift that.
const RESTORE_GRACE_MS: i64 = 10 * 60_000;

pub(super) struct Schedule {
    interval_ms: i64,
    /// When the directory was first started after a restore.
    restored_ms: Option<i64>,
    times: Mutex<Times>,
    news: Condvar,
    has_commits: AtomicBool,
    is_stopped: AtomicBool,
    /// A step flushes, and a flush may try to take a step or, by waking a task, to stop the broker.
    work: ReentrantMutex<RefCell<Work>>,
}

#[derive(Default)]
struct Times {
    last_check_ms: Option<i64>,
    review_at_ms: Option<i64>,
    /// Whether the work that was due at the start is done.
    has_caught_up: bool,
    /// When each log's last compaction failed, and why.
    failures: BTreeMap<LogId, (i64, String)>,
}

impl Schedule {
    pub fn new(config: &BrokerConfig, restored_ms: Option<i64>) -> Self {
        Self {
            interval_ms: i64::try_from(config.cleaning_interval.as_millis()).unwrap_or(i64::MAX),
            restored_ms,
            times: Mutex::default(),
            news: Condvar::new(),
            has_commits: AtomicBool::new(false),
            is_stopped: AtomicBool::new(!config.cleans),
            work: ReentrantMutex::default(),
        }
    }

    /// The time before which no record is removed for its age, if that is still to come.
    pub fn grace_end_ms(&self, now_ms: i64) -> Option<i64> {
        let is_recent = |ms: &i64| now_ms.abs_diff(*ms) < RESTORE_GRACE_MS.unsigned_abs();
        self.restored_ms.filter(is_recent).map(|ms| ms.saturating_add(RESTORE_GRACE_MS))
    }

    pub fn begin_check(&self, now_ms: i64) {
        let mut times = self.times.lock();
        (times.last_check_ms, times.review_at_ms) = (Some(now_ms), None);
        self.has_commits.store(false, Ordering::SeqCst);
    }

    pub fn review_at(&self, at_ms: i64) {
        let review_at_ms = &mut self.times.lock().review_at_ms;
        *review_at_ms = Some(review_at_ms.map_or(at_ms, |it| it.min(at_ms)));
    }

    pub fn failure(&self, log: LogId) -> Option<(i64, String)> {
        self.times.lock().failures.get(&log).cloned()
    }

    pub fn set_failure(&self, log: LogId, failure: Option<(i64, String)>) {
        let failures = &mut self.times.lock().failures;
        failures.remove(&log);
        failures.extend(failure.map(|failure| (log, failure)));
    }

    pub fn retain_failures(&self, logs: BTreeSet<LogId>) {
        self.times.lock().failures.retain(|log, _| logs.contains(log));
    }

    /// Has the thread look at the clock.
    pub fn wake(&self) {
        let _times = self.times.lock();
        self.news.notify_one();
    }

    pub fn next_check_ms(&self, now_ms: i64) -> Option<i64> {
        self.next_check_by(&self.times.lock(), now_ms).filter(|_| !self.is_stopped())
    }

    fn next_check_by(&self, times: &Times, now_ms: i64) -> Option<i64> {
        let earliest_ms = match times.last_check_ms {
            Some(last_ms) if last_ms <= now_ms => last_ms.saturating_add(self.interval_ms),
            // It is the first, or the clock has gone back.
            _ => return Some(now_ms),
        };
        match self.has_commits.load(Ordering::SeqCst) {
            true => Some(earliest_ms),
            false => times.review_at_ms.map(|at_ms| at_ms.max(earliest_ms)),
        }
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }
}

impl Engine {
    /// The cleaner's thread. It ends when the broker closes or fails.
    pub fn run_cleaner(&self) {
        let work = || {
            while self.wait_for_check() {
                self.clean_for(usize::MAX, false);
            }
        };
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            tracing::error!(
                "the cleaner panicked; nothing is deleted or compacted until a restart"
            );
            self.schedule.is_stopped.store(true, Ordering::SeqCst);
        }
    }

    /// Checks every log now, and does all that is due.
    pub fn clean(&self) {
        self.clean_for(usize::MAX, true);
        self.schedule.wake();
    }

    /// Follows every flush.
    pub(super) fn note_commit(&self) {
        let was_idle = !self.schedule.has_commits.swap(true, Ordering::SeqCst);
        match self.driver {
            Driver::Thread if was_idle => self.schedule.wake(),
            Driver::Inline => self.tick_cleaner(),
            _ => {}
        }
    }

    pub(super) fn tick_cleaner(&self) {
        match self.driver {
            Driver::Thread => self.schedule.wake(),
            Driver::Inline => self.clean_for(usize::MAX, false),
            Driver::Manual => self.clean_for(1, false),
        }
    }

    /// Ends the cleaner's work, and removes the files that it has not handed over.
    pub(super) fn stop_cleaner(&self) {
        let was_stopped = self.schedule.is_stopped.swap(true, Ordering::SeqCst);
        self.schedule.wake();
        let work = self.schedule.work.lock();
        let Ok(mut work) = work.try_borrow_mut() else { return };
        let times = self.schedule.times.lock();
        let (has_checked, has_caught_up) = (times.last_check_ms.is_some(), times.has_caught_up);
        drop(times);
        if self.driver == Driver::Thread && !was_stopped && !has_caught_up {
            if !has_checked {
                work.ask_for_check();
            }
            let began = Instant::now();
            let may_go_on =
                |_: &_| self.cleaning_has_landed(|| began.elapsed() >= PARTING_PATIENCE);
            (0..PARTING_STEPS).take_while(may_go_on).for_each(|_| self.clean_step(&mut work));
        }
        *work = Work::default();
    }

    fn clean_for(&self, steps: usize, check_now: bool) {
        let work = self.schedule.work.lock();
        let Ok(mut work) = work.try_borrow_mut() else { return };
        if check_now {
            work.ask_for_check();
        }
        for step in 0..steps {
            let now_ms = self.clock.now_ms();
            // Whoever calls must get out, however long the work takes and however much is written.
            let may_check = step == 0 || self.driver == Driver::Thread && !check_now;
            if may_check && self.schedule.next_check_ms(now_ms).is_some_and(|at| at <= now_ms) {
                work.ask_for_check();
            }
            if work.is_idle() || self.schedule.is_stopped() {
                return;
            }
            if !self.cleaning_has_landed(|| self.schedule.is_stopped()) {
                return;
            }
            self.clean_step(&mut work);
            if work.is_idle() {
                self.schedule.times.lock().has_caught_up = true;
                return;
            }
        }
    }

    /// Sleeps until a check is due, and says whether to go on.
    fn wait_for_check(&self) -> bool {
        if !self.front.lock().is_alive() {
            return false;
        }
        let mut times = self.schedule.times.lock();
        while !self.schedule.is_stopped() {
            let now_ms = self.clock.now_ms();
            match self.schedule.next_check_by(&times, now_ms) {
                Some(at_ms) if at_ms <= now_ms => return true,
                Some(at_ms) => {
                    let left = Duration::from_millis(at_ms.abs_diff(now_ms));
                    self.schedule.news.wait_for(&mut times, left.min(MAX_SLEEP));
                }
                None => self.schedule.news.wait(&mut times),
            }
        }
        false
    }
}
