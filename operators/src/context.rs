//! What an operator can see and do while it handles a record or a timer.

use std::fmt;

use crate::edges::{Edge, Edges};
use crate::error::misuse;
use crate::record::{Emitter, Header, Item, Meta, Origin, StoredOrigin};
use crate::store::{Slice, StoreId, Stores};
use crate::time::MAX_TIME_MS;
use crate::timers::{Access, Due, Timers, append_name};
use crate::{Clock, State};

/// Once the input is finished every event timer is due, so one that always sets another would never let
/// the job end. This many in a row fire.
const MAX_TIMERS_AFTER_FINISH: u8 = 16;
const MAX_TIMER_NAME_BYTES: usize = 1024;

/// An operator's view of one record or timer: its key, the key's state and timers, and the way downstream.
pub struct Context<'a, K, Out> {
    pub(crate) key: &'a K,
    pub(crate) out: Emitter<'a, Out>,
    pub(crate) state: KeyedStores<'a>,
    pub(crate) time: StepTime,
    pub(crate) extras: &'a mut Extras,
    pub(crate) edges: &'a mut Edges,
    /// The timer that is being handled, if one is.
    pub(crate) firing: Option<&'a Due>,
}

/// The parts of a step that most operators do without.
pub(crate) struct Extras {
    pub timers: Option<Timers>,
    /// Why the step has no event time, if it has none.
    pub untimed: Option<&'static str>,
    /// The edges of its side outputs, and their lengths before the present record.
    pub sides: Vec<(usize, usize)>,
    /// What the operator has made of the present record.
    pub verdict: Verdict,
    /// The records of earlier turns that the present one has found to be late.
    pub found_late: Vec<FoundLate>,
}

/// The clocks as one step sees them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepTime {
    pub now_ms: i64,
    /// Event timers before this are due.
    pub watermark: i64,
    /// Whether one partition decides the order of the step's records and event timers.
    pub is_in_order: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Verdict {
    #[default]
    Taken,
    /// It is late for some or all of what the step makes. What the operator did with it stands.
    Late,
    /// It is late, and what the operator did with it is to be undone.
    Refused,
}

pub(crate) struct FoundLate {
    pub origin: Option<StoredOrigin>,
    pub timestamp_ms: i64,
    pub watermark_ms: i64,
    /// In the format of state.
    pub value: Vec<u8>,
}

/// A further output of one [`Operator`](crate::Operator), with a type of its own. Declare it with
/// [`Job::side_output`](crate::Job::side_output).
pub struct SideOutput<T> {
    pub(crate) job: u64,
    pub(crate) edge: Edge<T>,
}

impl<'a, K, Out> Context<'a, K, Out> {
    /// The key of the record or the timer.
    #[inline]
    pub fn key(&self) -> &'a K {
        self.key
    }

    /// Passes a value on to the next step.
    #[inline]
    pub fn emit(&mut self, value: Out) {
        self.out.emit(value);
    }

    /// Passes a value to a side output, whose stream [`Stream::side`](crate::Stream::side) gives.
    pub fn emit_to<T: 'static>(&mut self, side: SideOutput<T>, value: T) {
        let is_ours = self.extras.sides.iter().any(|&(edge, _)| edge == side.edge.index);
        if !is_ours || side.job != self.state.stores.job() {
            misuse("it emits to a side output that `side` was not called with after it".into());
        }
        self.edges.buffer(side.edge).push(Item { meta: self.out.meta, value });
    }

    /// See [`Metadata::timestamp_ms`](crate::Metadata::timestamp_ms).
    #[inline]
    pub fn timestamp_ms(&self) -> i64 {
        self.out.meta.timestamp_ms
    }

    /// See [`Metadata::origin`](crate::Metadata::origin).
    pub fn origin(&self) -> Option<Origin<'a>> {
        self.out.metadata().origin()
    }

    /// See [`Metadata::headers`](crate::Metadata::headers).
    pub fn headers(&self) -> Vec<Header<'a>> {
        self.out.metadata().headers()
    }

    /// The wall clock, in milliseconds since the Unix epoch. In a test it is the test's clock.
    pub fn now_ms(&self) -> i64 {
        self.time.now_ms
    }

    /// Event timers before this time are due, and a record from before it is late. It is `i64::MIN` until
    /// every partition has had a record, and `i64::MAX` once the input is finished.
    pub fn watermark_ms(&self) -> i64 {
        self.time.watermark
    }

    /// Has [`on_timer`](crate::Operator::on_timer) called for this key once `clock` has passed `at_ms`.
    /// It replaces the key's timer of that name on that clock. The step needs
    /// [`with_timers`](crate::Keyed::with_timers).
    ///
    /// An event timer is never set before the record's own time, and a timer never before the millisecond
    /// after the one that sets it. Once the input is finished, a chain of event timers that each set the
    /// next ends after 16. A name has at most 1 KiB.
    ///
    /// A late record that sets an event timer for a time that its partition's watermark has passed has come
    /// too late: all that the operator did for it is undone, and it goes to `<job>-late-records`.
    pub fn set_timer(&mut self, clock: Clock, name: &str, at_ms: i64) {
        let (mut floor_ms, mut generation) = (0, 0);
        if clock == Clock::Event {
            if let Some(why) = self.extras.untimed {
                misuse(format!("it sets an event timer but has no event time: {why}"));
            }
            floor_ms = self.timestamp_ms();
            if self.firing.is_none() && at_ms.max(floor_ms) < self.passed_ms() {
                self.extras.verdict = Verdict::Refused;
            }
        }
        if let Some(firing) = self.firing.filter(|firing| firing.clock == clock) {
            floor_ms = firing.at_ms.saturating_add(1);
            if clock == Clock::Event {
                // It is later only for a timer that has come back from a dead letter.
                floor_ms = floor_ms.max(self.out.meta.watermark_ms);
            }
            if clock == Clock::Event && self.time.watermark == i64::MAX {
                generation = firing.generation + 1;
            }
        }
        let (timers, mut access, identity) = self.named_timer(name);
        if generation < MAX_TIMERS_AFTER_FINISH {
            timers.set(&mut access, clock, at_ms.max(floor_ms), identity, generation);
        }
    }

    /// Removes one of this key's timers, and says whether it was set.
    pub fn cancel_timer(&mut self, clock: Clock, name: &str) -> bool {
        let (timers, mut access, identity) = self.named_timer(name);
        timers.cancel(&mut access, clock, identity).is_some()
    }

    /// The time that one of this key's timers is set for.
    pub fn timer_ms(&mut self, clock: Clock, name: &str) -> Option<i64> {
        let (timers, mut access, identity) = self.named_timer(name);
        timers.time_of(&mut access, clock, identity)
    }

    /// A timer for the built-in operators: known by its time alone, and never cancelled.
    pub(crate) fn wake_at(&mut self, clock: Clock, at_ms: i64) {
        self.wake_as(clock, "", at_ms);
    }

    /// As [`wake_at`](Self::wake_at), for an operator that must tell its timers apart.
    pub(crate) fn wake_as(&mut self, clock: Clock, name: &str, at_ms: i64) {
        let (timers, mut access, identity) = self.timer(name);
        timers.add(&mut access, clock, at_ms, identity, 0);
    }

    /// The event time, within the range in which sums of times cannot overflow.
    #[inline]
    pub(crate) fn event_ms(&self) -> i64 {
        self.timestamp_ms().min(MAX_TIME_MS)
    }

    /// The watermark that a late record came behind, and `i64::MIN` for any other. Event timers before it
    /// may have fired, and none from it on has.
    #[inline]
    pub(crate) fn passed_ms(&self) -> i64 {
        let Meta { timestamp_ms, watermark_ms, .. } = self.out.meta;
        if timestamp_ms < watermark_ms { watermark_ms } else { i64::MIN }
    }

    /// Has the record kept as one that some result of the step lacks.
    pub(crate) fn note_late(&mut self) {
        self.extras.verdict = Verdict::Late;
    }

    /// Emits with another timestamp, and with a watermark that is at least the present one.
    pub(crate) fn emit_at(&mut self, timestamp_ms: i64, watermark_ms: i64, value: Out) {
        let watermark_ms = watermark_ms.max(self.out.meta.watermark_ms);
        let meta = Meta { timestamp_ms, watermark_ms, ..self.out.meta };
        self.out.items.push(Item { meta, value });
    }

    fn named_timer(&mut self, name: &str) -> (&mut Timers, Access<'_>, &[u8]) {
        if !self.extras.timers.as_ref().is_some_and(Timers::can_replace) {
            misuse("it uses a timer: put `.with_timers(name)` before `process`".into());
        }
        assert!(name.len() <= MAX_TIMER_NAME_BYTES, "a timer's name has at most 1 KiB");
        self.timer(name)
    }

    fn timer(&mut self, name: &str) -> (&mut Timers, Access<'_>, &[u8]) {
        let KeyedStores { stores, record, key, key_len, .. } = &mut self.state;
        key.truncate(*key_len);
        append_name(key, name);
        let timers = self.extras.timers.as_mut().expect("the step was built with timers");
        (timers, Access { stores, record: *record }, key)
    }
}

impl<K, Out> fmt::Debug for Context<'_, K, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("origin", &self.origin()).finish_non_exhaustive()
    }
}

impl<T> Clone for SideOutput<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for SideOutput<T> {}

impl<T> fmt::Debug for SideOutput<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SideOutput").finish_non_exhaustive()
    }
}

/// The stores, as seen by one step for one record.
pub(crate) struct KeyedStores<'a> {
    pub stores: &'a mut Stores,
    pub step: usize,
    pub record: Option<u64>,
    /// Starts with the record's encoded key, which is `key_len` long.
    pub key: &'a mut Vec<u8>,
    pub key_len: usize,
}

impl KeyedStores<'_> {
    /// A store's slice, and the record's encoded key, to which the caller may append.
    #[inline(always)]
    pub fn open<V: State>(&mut self, store: StoreId) -> (&mut Slice<V>, &mut Vec<u8>) {
        let slice = self.stores.claim(store, self.step);
        slice.savepoint(self.record);
        self.key.truncate(self.key_len);
        (slice, self.key)
    }

    /// The same for a table that any step may read.
    #[inline]
    pub fn share<V: State>(&mut self, store: StoreId) -> (&mut Slice<V>, &mut Vec<u8>) {
        if store.job != self.stores.job() {
            misuse("it reads a table of another job".into());
        }
        self.key.truncate(self.key_len);
        (self.stores.slice(store), self.key)
    }
}
