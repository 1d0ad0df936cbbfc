//! What an operator can see and do while it handles a record or a timer.

use std::fmt;

use crate::edges::{Edge, Edges};
use crate::error::misuse;
use crate::record::{Emitter, Header, Item, Origin};
use crate::store::{Slice, StoreId, Stores};
use crate::time::StepTime;
use crate::timers::{Access, Due, Timers, append_name};
use crate::{Clock, State, StepError};

/// Once the input is finished every event timer is due, so one that always sets another would never let
/// the job end. This many in a row fire.
const MAX_TIMERS_AFTER_FINISH: u8 = 16;
const MAX_TIMER_NAME_BYTES: usize = 1024;

/// An operator's view of one record or timer: its key, the key's state and timers, and the way downstream.
pub struct Context<'a, K, Out> {
    pub(crate) key: &'a K,
    pub(crate) out: Emitter<'a, Out>,
    pub(crate) state: KeyedStores<'a>,
    pub(crate) time: &'a StepTime,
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

    /// No record before this event time can arrive any more. It is `i64::MIN` until every partition has
    /// had a record, and `i64::MAX` once the input is finished.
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
    pub fn set_timer(&mut self, clock: Clock, name: &str, at_ms: i64) {
        let (mut floor_ms, mut generation) = (0, 0);
        if clock == Clock::Event {
            if let Some(why) = self.extras.untimed {
                misuse(format!("it sets an event timer but has no event time: {why}"));
            }
            floor_ms = self.timestamp_ms();
        }
        if let Some(firing) = self.firing.filter(|firing| firing.clock == clock) {
            floor_ms = firing.at_ms.saturating_add(1);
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
        let (timers, mut access, identity) = self.timer("");
        timers.add(&mut access, clock, at_ms, identity, 0);
    }

    /// The event time, for an operator that must never see one behind its watermark.
    pub(crate) fn timely(&self) -> Result<i64, StepError> {
        if self.timestamp_ms() < self.time.watermark {
            return Err("it comes from a wall-clock timer after the input was finished".into());
        }
        Ok(self.timestamp_ms().min(crate::time::MAX_TIME_MS))
    }

    /// Emits with a timestamp that is at least the present one.
    pub(crate) fn emit_at(&mut self, timestamp_ms: i64, value: Out) {
        let mut meta = self.out.meta;
        meta.timestamp_ms = meta.timestamp_ms.max(timestamp_ms);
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
    #[inline]
    pub fn open<V: State>(&mut self, store: StoreId) -> (&mut Slice<V>, &mut Vec<u8>) {
        let slice = self.stores.claim(store, self.step);
        slice.savepoint(self.record);
        self.key.truncate(self.key_len);
        (slice, self.key)
    }
}
