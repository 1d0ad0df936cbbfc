//! One step's timers on one shard. They are entries of stores, so they commit and roll back with the
//! round, and spill like any state.

use crate::error::misuse;
use crate::store::{KeyBytes, Slice, StoreId, Stores};
use crate::time::Alarms;
use crate::{AsKey, Clock, Key, Text};

/// A queue entry's key is the clock, the time and the timer's identity. Its value counts the timers that
/// have set one another since the input was finished.
type Queue = Slice<u8>;
pub(crate) const IDENTITY_AT: usize = 1 + size_of::<i64>();

#[derive(Clone, Copy, Debug)]
pub(crate) struct TimerStores {
    pub queue: StoreId,
    /// The time of each timer by its identity and clock, if timers can be replaced and cancelled.
    pub times: Option<StoreId>,
}

pub(crate) struct Timers {
    stores: TimerStores,
    /// For each clock, no queue entry lies before this.
    cursors: [KeyBytes; 2],
    earliest_ms: [i64; 2],
    key: Vec<u8>,
}

/// A timer that was taken off the queue.
pub(crate) struct Due {
    pub clock: Clock,
    pub at_ms: i64,
    pub generation: u8,
    key: KeyBytes,
}

impl Due {
    /// A timer that comes back from a dead letter, and is in no queue.
    pub fn returned(clock: Clock, at_ms: i64) -> Self {
        Self { clock, at_ms, generation: 0, key: KeyBytes::new() }
    }

    pub fn identity(&self) -> &[u8] {
        &self.key[IDENTITY_AT..]
    }

    /// The key and the name of an operator's timer.
    pub fn decode<K: Key>(&self) -> (K, Text) {
        let decoded = Key::decode(&mut self.identity());
        let type_name = std::any::type_name::<K>;
        decoded.unwrap_or_else(|| misuse(format!("a timer's key is not a `{}`", type_name())))
    }
}

/// The stores as one record may change them.
pub(crate) struct Access<'a> {
    pub stores: &'a mut Stores,
    pub record: Option<u64>,
}

impl Access<'_> {
    fn slice<V: crate::State>(&mut self, id: StoreId) -> &mut Slice<V> {
        let slice = self.stores.slice(id);
        slice.savepoint(self.record);
        slice
    }
}

/// Appends a timer's name to its encoded key, which makes its identity.
pub(crate) fn append_name(key: &mut Vec<u8>, name: &str) {
    AsKey::<Text>::encode_key(name, key);
}

pub(crate) fn time_in(queue_key: &[u8]) -> i64 {
    i64::decode(&mut &queue_key[1..]).unwrap_or_else(|| misuse("a stored timer has no time".into()))
}

impl Timers {
    /// It knows of no timer until [`refresh`](Self::refresh).
    pub fn new(stores: TimerStores) -> Self {
        let cursors = [0, 1].map(|clock| KeyBytes::from_slice(&[clock]));
        Self { stores, cursors, earliest_ms: [i64::MAX; 2], key: Vec::new() }
    }

    pub fn can_replace(&self) -> bool {
        self.stores.times.is_some()
    }

    pub fn alarms(&self) -> Alarms {
        let [event_ms, wall_ms] = self.earliest_ms;
        Alarms { event_ms, wall_ms, hold_ms: event_ms }
    }

    /// Queues a timer, beside any with the same identity and another time.
    pub fn add(
        &mut self,
        at: &mut Access<'_>,
        clock: Clock,
        at_ms: i64,
        id: &[u8],
        generation: u8,
    ) {
        // A timer fires once its clock is past it, which the greatest time could never be.
        let at_ms = at_ms.min(i64::MAX - 1);
        self.queue_key(clock, at_ms, id);
        at.slice(self.stores.queue).put(&self.key, Some(generation));
        let index = clock as usize;
        if self.key[..] < self.cursors[index][..] {
            self.cursors[index] = KeyBytes::from_slice(&self.key);
        }
        self.earliest_ms[index] = self.earliest_ms[index].min(at_ms);
    }

    /// Queues a timer in place of the one with the same identity and clock.
    pub fn set(
        &mut self,
        at: &mut Access<'_>,
        clock: Clock,
        at_ms: i64,
        id: &[u8],
        generation: u8,
    ) {
        let at_ms = at_ms.min(i64::MAX - 1);
        self.cancel(at, clock, id);
        if let Some(times) = self.times(at, clock, id) {
            times.put(&self.key, Some(at_ms));
        }
        self.add(at, clock, at_ms, id, generation);
    }

    /// Removes a timer, and returns the time that it was set for.
    pub fn cancel(&mut self, at: &mut Access<'_>, clock: Clock, id: &[u8]) -> Option<i64> {
        let at_ms = self.times(at, clock, id)?.take(&self.key)?;
        self.queue_key(clock, at_ms, id);
        at.slice::<u8>(self.stores.queue).put(&self.key, None);
        Some(at_ms)
    }

    pub fn time_of(&mut self, at: &mut Access<'_>, clock: Clock, id: &[u8]) -> Option<i64> {
        self.times(at, clock, id)?.get(&self.key).copied()
    }

    /// Takes a clock's first timer, if it is before `until_ms`.
    #[inline]
    pub fn pop_before(&mut self, stores: &mut Stores, clock: Clock, until_ms: i64) -> Option<Due> {
        if self.earliest_ms[clock as usize] >= until_ms {
            return None;
        }
        let mut at = Access { stores, record: None };
        let due =
            self.first(at.slice(self.stores.queue), clock).filter(|it| it.at_ms < until_ms)?;
        at.slice::<u8>(self.stores.queue).put(&due.key, None);
        if let Some(times) = self.times(&mut at, clock, due.identity()) {
            times.put(&self.key, None);
        }
        Some(due)
    }

    /// The time of the event timer that follows the first `count`, if it is before `until_ms`.
    pub fn time_after(&self, stores: &mut Stores, count: usize, until_ms: i64) -> Option<i64> {
        let queue: &mut Queue = stores.slice(self.stores.queue);
        if queue.has_at_most(count) {
            return None;
        }
        let mut end = vec![Clock::Event as u8];
        until_ms.encode(&mut end);
        let (key, _) = queue.range(&self.cursors[Clock::Event as usize], Some(&end)).nth(count)?;
        Some(time_in(&key))
    }

    /// Finds each clock's first timer in the store.
    pub fn refresh(&mut self, stores: &mut Stores) {
        for clock in [Clock::Event, Clock::Wall] {
            self.first(stores.slice(self.stores.queue), clock);
        }
    }

    fn first(&mut self, queue: &mut Queue, clock: Clock) -> Option<Due> {
        let (index, end) = (clock as usize, [clock as u8 + 1]);
        let first = queue.first_of(&self.cursors[index], &end, |&generation| generation);
        let first =
            first.map(|(key, generation)| Due { clock, at_ms: time_in(&key), generation, key });
        self.cursors[index] =
            first.as_ref().map_or_else(|| end[..].into(), |due| due.key[..].into());
        self.earliest_ms[index] = first.as_ref().map_or(i64::MAX, |due| due.at_ms);
        first
    }

    fn queue_key(&mut self, clock: Clock, at_ms: i64, id: &[u8]) {
        self.key.clear();
        self.key.push(clock as u8);
        at_ms.encode(&mut self.key);
        self.key.extend_from_slice(id);
    }

    /// The store of times, with the timer's key in it left in `self.key`.
    fn times<'a>(
        &mut self,
        at: &'a mut Access<'_>,
        clock: Clock,
        id: &[u8],
    ) -> Option<&'a mut Slice<i64>> {
        let times = self.stores.times?;
        self.key.clear();
        self.key.extend_from_slice(id);
        self.key.push(clock as u8);
        Some(at.slice(times))
    }
}
