//! An owner's commits on their way into the chain.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::thread;

use bytes::Bytes;
use parking_lot::Mutex;

use super::object::{Header, Kind};
use super::{WINDOW, name};
use crate::replica::error::Result;
use crate::replica::{Heartbeat, Link, Replica, ReplicaError};
use crate::store::Group;

/// No further object is sent while this much is on its way.
const MAX_FLYING_BYTES: usize = 64 << 20;

/// Uploads that overlap. Each is tried until it is stored, its name is found taken, or this is dropped.
pub struct Uploads(Arc<Shared>);

struct Shared {
    replica: Replica,
    state: Mutex<State>,
    on_news: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct State {
    /// The place behind all that has been sent.
    sent: Link,
    /// From the first object that is not known to be stored.
    flights: VecDeque<Flight>,
    is_dropped: bool,
    /// A heartbeat has found a claim in the next place.
    is_fenced: bool,
    heartbeats: u64,
    /// What was stored when the last heartbeat was due.
    beaten_at: u64,
}

struct Flight {
    number: u64,
    bytes: Bytes,
    sent_ms: i64,
    /// Whether its name holds our object, once that is known.
    is_ours: Option<bool>,
    has_thread: bool,
    failure: Option<String>,
}

impl Uploads {
    /// Goes on from the owner's claim.
    pub fn new(replica: Replica, claimed: Link) -> Self {
        let state = State {
            sent: claimed,
            flights: VecDeque::new(),
            is_dropped: false,
            is_fenced: false,
            heartbeats: 0,
            beaten_at: 0,
        };
        Self(Arc::new(Shared { replica, state: Mutex::new(state), on_news: OnceLock::new() }))
    }

    /// Has `tell` called, with no lock held, whenever an upload has ended on another thread.
    pub fn on_news(&self, tell: impl Fn() + Send + Sync + 'static) {
        let _ = self.0.on_news.set(Box::new(tell));
    }

    /// Whether another commit may be sent.
    pub fn has_room(&self) -> bool {
        let flights = &self.0.state.lock().flights;
        let bytes: usize = flights.iter().map(|it| it.bytes.len()).sum();
        (flights.len() as u64) < WINDOW && bytes < MAX_FLYING_BYTES
    }

    /// Makes the group the next commit, and gives the place behind it. [`push`](Self::push) sends it.
    /// One thread at a time does this. If it `may_lag`, later groups may be acknowledged and never sent.
    ///
    /// # Panics
    /// Without [room](Self::has_room).
    pub fn add(&self, group: &Group, time_ms: i64, may_lag: bool) -> Link {
        assert!(self.has_room(), "a later owner's objects may lie beyond the window");
        let (stored_before, before) = {
            let state = self.0.state.lock();
            (state.stored_before(), state.sent)
        };
        let Link { replica, writer, next: number, commits, .. } = before;
        let kind = if may_lag { Kind::LaggingCommit } else { Kind::Commit };
        let header = Header { kind, replica, writer, number, commits, stored_before, time_ms };
        let mut body_bytes = 0;
        let bytes = header.seal(|out| body_bytes = group.pack(out));
        let state = &mut *self.0.state.lock();
        let (is_ours, failure) = (None, None);
        let flight =
            Flight { number, bytes, sent_ms: time_ms, is_ours, has_thread: false, failure };
        state.flights.push_back(flight);
        state.sent = header.follow(before, body_bytes);
        state.sent
    }

    /// Stores one commit while no other is on its way, and waits for that. After an error nothing
    /// more may be sent.
    pub fn store_now(&self, group: &Group, time_ms: i64, may_lag: bool) -> Result<Link> {
        let (link, replica) = (self.add(group, time_ms, may_lag), &self.0.replica);
        let Flight { number, bytes, .. } =
            self.0.state.lock().flights.pop_back().expect("it was added");
        let is_ours = replica.create(&name(number), &bytes)?;
        is_ours.then_some(link).ok_or_else(|| ReplicaError::TakenOver { url: replica.url() })
    }

    /// Starts a thread for each upload that lacks one. Where that cannot be, makes one attempt at it.
    pub fn push(&self) {
        let mut state = self.0.state.lock();
        let mut unattended = Vec::new();
        for flight in state.flights.iter_mut().filter(|it| it.is_ours.is_none() && !it.has_thread) {
            let (shared, number, bytes) = (self.0.clone(), flight.number, flight.bytes.clone());
            let thread = thread::Builder::new().name("semel-upload".into());
            flight.has_thread = !self.0.replica.is_simulated()
                && thread.spawn(move || shared.upload(number, &bytes)).is_ok();
            unattended.extend((!flight.has_thread).then(|| (number, flight.bytes.clone())));
        }
        drop(state);
        for (number, bytes) in unattended {
            self.0.attempt(number, &bytes);
        }
    }

    /// Whether everything before this place is stored.
    pub fn has_stored(&self, link: &Link) -> bool {
        link.next <= self.0.state.lock().stored_before()
    }

    /// The place behind all that has been sent.
    pub fn sent(&self) -> Link {
        self.0.state.lock().sent
    }

    /// Fails if another process is known to have taken over.
    pub fn check_owner(&self) -> Result<()> {
        let state = self.0.state.lock();
        match state.is_fenced || state.flights.front().is_some_and(|it| it.is_ours == Some(false)) {
            true => Err(ReplicaError::TakenOver { url: self.0.replica.url() }),
            false => Ok(()),
        }
    }

    /// Tells standbys that the owner lives, unless a commit since the last call has. It also finds
    /// out whether an idle owner has been fenced, and whether a busy one's replica has been deleted.
    pub fn beat(&self) -> Result<()> {
        let (replica, mut state) = (&self.0.replica, self.0.state.lock());
        let (next, is_idle) = (state.stored_before(), state.flights.is_empty());
        if std::mem::replace(&mut state.beaten_at, next) != next {
            let id = state.sent.replica;
            drop(state);
            return replica.check_origin(id);
        }
        let heartbeat = state.next_heartbeat(false);
        drop(state);
        if is_idle && let Some(bytes) = replica.try_get(&name(next))? {
            let is_foreign = replica.open_object(next, &bytes)?.0.writer != heartbeat.writer;
            self.0.state.lock().is_fenced |= is_foreign;
        }
        self.check_owner()?;
        replica.beat(&heartbeat)
    }

    /// Tells standbys that the owner has stopped, and that all it has acknowledged is stored.
    pub fn say_farewell(&self) -> Result<()> {
        let heartbeat = self.0.state.lock().next_heartbeat(true);
        self.0.replica.beat(&heartbeat)
    }

    /// The first object that is not known to be stored.
    pub fn oldest_number(&self) -> u64 {
        self.0.state.lock().stored_before()
    }

    /// When the oldest commit that is not stored was made, and why its last attempt failed.
    pub fn oldest(&self) -> Option<(i64, Option<String>)> {
        self.0.state.lock().flights.front().map(|it| (it.sent_ms, it.failure.clone()))
    }
}

impl State {
    fn next_heartbeat(&mut self, has_stopped: bool) -> Heartbeat {
        self.heartbeats += 1;
        Heartbeat { writer: self.sent.writer, number: self.heartbeats, has_stopped }
    }

    fn stored_before(&self) -> u64 {
        self.flights.front().map_or(self.sent.next, |first| first.number)
    }
}

impl Shared {
    fn upload(&self, number: u64, bytes: &Bytes) {
        let mut failures = 0u32;
        while !self.attempt(number, bytes) {
            self.replica.pause(failures);
            failures = failures.saturating_add(1);
        }
        self.on_news.get().into_iter().for_each(|tell| tell());
    }

    /// Says whether that was the last.
    fn attempt(&self, number: u64, bytes: &Bytes) -> bool {
        let outcome = self.replica.try_create(&name(number), bytes);
        let state = &mut *self.state.lock();
        let is_first = state.stored_before() == number;
        let Some(flight) = state.flights.iter_mut().find(|it| it.number == number) else {
            return true;
        };
        match outcome {
            Ok(is_ours) => flight.is_ours = Some(is_ours),
            Err(error) => {
                if flight.failure.replace(error.to_string()).is_none() && is_first {
                    tracing::warn!(%error, "commits wait for the replica");
                }
                return state.is_dropped;
            }
        }
        while state.flights.pop_front_if(|it| it.is_ours == Some(true)).is_some() {}
        true
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        self.0.state.lock().is_dropped = true;
    }
}
