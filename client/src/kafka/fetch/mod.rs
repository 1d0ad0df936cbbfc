//! Fetches from given positions, over a library that keeps positions of its own.
//!
//! Each partition has a [`Lane`], which a thread fills ahead of the reader. A position inside the
//! lane costs nothing, and any other starts a new lane. A lane that is left out fills up and waits.

mod lane;
mod packer;

use std::collections::BTreeMap;
use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::lane::Lane;
use super::cluster::{Cluster, no_thread};
use super::fault::Fault;
use super::settings::Settings;
use crate::backend::{Fetched, Place};
use crate::error::{Error, ErrorKind, Result};
use crate::reading::{ConsumerConfig, Isolation};
use crate::topic::TopicPartition;

/// However short its wait, a fetch allows this long for records or an end that are on their way.
const GRACE: Duration = Duration::from_millis(100);

/// And this long for the first records after a seek, which may need a new connection.
const FIRST_GRACE: Duration = Duration::from_secs(10);

/// How often a waiting fetch looks for lanes that have gone silent.
const PATROL: Duration = Duration::from_secs(1);

pub(super) struct Fetcher {
    ahead: Arc<ReadAhead>,
    packer: Thread,
}

struct ReadAhead {
    cluster: Arc<Cluster>,
    isolation: Isolation,
    /// For a whole fetch, and for one partition of it.
    limits: (usize, usize),
    lanes: Mutex<BTreeMap<TopicPartition, Lane>>,
    lanes_opened: AtomicU64,
    changed: Notify,
    is_abandoned: AtomicBool,
}

enum Step {
    Answer(Vec<Fetched>),
    Wait(Duration),
    Diagnose(TopicPartition, i64, Fault),
}

impl Fetcher {
    pub fn start(cluster: Arc<Cluster>, config: &ConsumerConfig) -> Result<Self> {
        let settings = Settings::for_fetching(&cluster.config, config);
        let ahead = Arc::new(ReadAhead {
            cluster,
            isolation: config.isolation,
            limits: config.fetch_limits(),
            lanes: Mutex::default(),
            lanes_opened: AtomicU64::new(0),
            changed: Notify::new(),
            is_abandoned: AtomicBool::new(false),
        });
        let (thread, theirs) = (thread::Builder::new().name("semel-fetch".into()), ahead.clone());
        let packer =
            thread.spawn(move || packer::run(&theirs, settings)).map_err(|_| no_thread())?;
        Ok(Self { ahead, packer: packer.thread().clone() })
    }

    pub async fn fetch(
        &self,
        from: &[(TopicPartition, i64)],
        max_wait: Duration,
    ) -> Result<Vec<Fetched>> {
        let (start, mut ready_at) = (Instant::now(), None);
        loop {
            self.ahead.cluster.check_open()?;
            let mut changed = pin!(self.ahead.changed.notified());
            changed.as_mut().enable();
            match self.step(from, (start, max_wait), &mut ready_at)? {
                Step::Answer(fetched) => return Ok(fetched),
                Step::Wait(time) => drop(tokio::time::timeout(time.min(PATROL), changed).await),
                Step::Diagnose(at, position, fault) => {
                    let verdict = self.ahead.diagnose(&at, position, fault).await;
                    self.ahead.lanes.lock().remove(&at);
                    verdict.map_err(|error| unreadable(&at, position, &error))?;
                }
            }
        }
    }

    /// `ready_at` is when this fetch first had something to give.
    fn step(
        &self,
        from: &[(TopicPartition, i64)],
        (start, max_wait): (Instant, Duration),
        ready_at: &mut Option<Instant>,
    ) -> Result<Step> {
        let (ReadAhead { isolation, limits, .. }, now) = (&*self.ahead, Instant::now());
        let mut lanes = self.ahead.lanes.lock();
        self.aim(&mut lanes, from, now);
        for (at, position) in from {
            let lane = &lanes[at];
            if let Some(error) = &lane.failure {
                let error = unreadable(at, *position, error);
                lanes.retain(|_, lane| lane.failure.is_none());
                return Err(error);
            }
            if let Some(fault) = lane.fault.clone().filter(|_| !lane.can_move()) {
                return Ok(Step::Diagnose(at.clone(), *position, fault));
            }
        }

        let asked = || from.iter().map(|(at, _)| &lanes[at]);
        if !asked().all(Lane::is_measured) {
            return Ok(Step::Wait(PATROL));
        }
        let left = |since: Instant, time: Duration| time.saturating_sub(now.duration_since(since));
        let wait = if asked().any(Lane::can_move) {
            let is_in_doubt = asked().any(|lane| lane.is_end_in_doubt(*isolation));
            if is_in_doubt { left(*ready_at.get_or_insert(now), GRACE) } else { Duration::ZERO }
        } else {
            let behind = asked().filter(|lane| lane.end(*isolation) > lane.next);
            let graces = behind.map(|lane| match lane.is_new() {
                true => left(lane.opened_at, FIRST_GRACE).max(left(start, GRACE)),
                false => left(start, GRACE),
            });
            graces.fold(left(start, max_wait), Duration::max)
        };
        if !wait.is_zero() {
            return Ok(Step::Wait(wait));
        }
        let mut budget = limits.0;
        let fetched = asked().map(|lane| lane.read(limits.1, &mut budget, *isolation));
        fetched.collect::<Result<_>>().map(Step::Answer)
    }

    /// Gives each position a lane that starts there, and asks for the ends that are wanted.
    fn aim(
        &self,
        lanes: &mut BTreeMap<TopicPartition, Lane>,
        from: &[(TopicPartition, i64)],
        now: Instant,
    ) {
        let (ahead, mut unmeasured) = (&self.ahead, Vec::new());
        for (at, position) in from {
            if !lanes.get(at).is_some_and(|lane| lane.covers(*position)) {
                let id = ahead.lanes_opened.fetch_add(1, Ordering::Relaxed);
                lanes.insert(at.clone(), Lane::new(id, *position, now));
                self.packer.unpark();
            }
            let Some(lane) = lanes.get_mut(at) else { continue };
            let was_full = lane.bytes >= ahead.capacity();
            lane.asked_at = now;
            lane.move_to(*position);
            if was_full && lane.bytes < ahead.capacity() {
                self.packer.unpark();
            }
            if lane.start_measuring(ahead.isolation, now) {
                unmeasured.push((at.clone(), lane.id, lane.next));
            }
        }
        // In a task, so that it gets done even if every fetch is dropped before it is.
        if !unmeasured.is_empty() {
            tokio::spawn(ahead.clone().measure(unmeasured));
        }
    }
}

impl ReadAhead {
    /// The bytes in a full lane: one answer that is being read, and the next.
    fn capacity(&self) -> usize {
        self.limits.1 * 2
    }

    async fn measure(self: Arc<Self>, asked: Vec<(TopicPartition, u64, i64)>) {
        let partitions: Vec<_> = asked.iter().map(|(at, ..)| at.clone()).collect();
        let ends = self.cluster.locate(&partitions, Place::End, self.isolation).await;
        let (mut lanes, now) = (self.lanes.lock(), Instant::now());
        for (at, id, next) in asked {
            if let Some(lane) = lanes.get_mut(&at).filter(|lane| lane.id == id) {
                let end = ends.as_ref().map(|ends| ends.get(&at).unwrap_or(0));
                lane.measured(end.map_err(Error::clone), next, now);
            }
        }
        self.changed.notify_waiters();
    }

    /// Finds out why fetching stopped. `Ok` means that it is worth starting again.
    async fn diagnose(&self, at: &TopicPartition, position: i64, fault: Fault) -> Result<()> {
        let find = |place| async move {
            let found = self.cluster.locate(slice::from_ref(at), place, Isolation::ReadUncommitted);
            Ok::<_, Error>(found.await?.get(at).unwrap_or(0))
        };
        match fault.kind() {
            ErrorKind::OffsetOutOfRange => {
                let (start, end) = (find(Place::Start).await?, find(Place::End).await?);
                let cause = if position < start {
                    format!("the records before offset {start} were deleted before they were read")
                } else if position > end {
                    format!("the partition ends at offset {end}")
                } else if !fault.text.contains("truncation") {
                    // librdkafka can hand an earlier lane's complaint to this one.
                    return Ok(());
                } else {
                    fault.text
                };
                Err(Error::new(ErrorKind::OffsetOutOfRange, cause))
            }
            // The new lane's end is asked for, which shows whether this is so.
            kind if kind == ErrorKind::UnknownTopic || fault.is_passing() => {
                tokio::time::sleep(GRACE).await;
                Ok(())
            }
            _ => Err(fault.error()),
        }
    }
}

fn unreadable(at: &TopicPartition, position: i64, error: &Error) -> Error {
    error.context(format_args!("cannot read {at} from offset {position}"))
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.ahead.is_abandoned.store(true, Ordering::Release);
        self.packer.unpark();
    }
}
