use std::marker::PhantomData;

use super::{Failure, Run, Step};
use crate::state::StoreReader;
use crate::store::{KeyBytes, StoreId, Stores};
use crate::time::Alarms;
use crate::timers::{Access, Timers};
use crate::{Clock, Expiring};

/// The part of the queue that is ordered by the times of writes. It has nothing to do with event time.
const WRITES: Clock = Clock::Event;
/// The part in which format 1 kept deadlines.
const DEADLINES: Clock = Clock::Wall;

/// Deletes the entries of a store that have not been written for a time. It is the job's last step, so
/// that it sees all that a round has changed.
///
/// It stores when each entry was written, so another time to live applies at once. A write only moves that
/// time. The entry's timer finds that out when it fires, and is set again.
pub(crate) struct Expire<S> {
    pub store: StoreId,
    /// The complement of each time of writing, which is negative; or from format 1, a deadline.
    pub times: StoreId,
    pub timers: Timers,
    pub time_to_live_ms: i64,
    /// No entry with a deadline was written after this.
    pub resumed_ms: i64,
    pub values: PhantomData<fn() -> S>,
}

impl<S: Expiring> Expire<S> {
    fn set_timer(&mut self, stores: &mut Stores, part: Clock, at_ms: i64, key: &[u8]) {
        self.timers.add(&mut Access { stores, record: None }, part, at_ms, key, 0);
    }

    /// Deletes the entries whose times in one part of the queue are before `until_ms`.
    fn expire(&mut self, stores: &mut Stores, part: Clock, until_ms: i64, limit: usize) {
        for _ in 0..limit {
            let Some(due) = self.timers.pop_before(stores, part, until_ms) else { break };
            let key = due.identity();
            let at_ms = match stores.slice::<i64>(self.times).get(key) {
                Some(&stored) if part == WRITES && stored < 0 => !stored,
                Some(&stored) if part == DEADLINES && stored >= 0 => stored,
                _ => continue,
            };
            let values = stores.slice::<S::Entry>(self.store);
            if values.is_changed(key) {
                // Closing the round gives an entry without a time a new one, and a timer.
                stores.slice::<i64>(self.times).put(key, None);
            } else if at_ms >= until_ms {
                self.set_timer(stores, part, at_ms, key);
            } else {
                values.savepoint(None);
                S::delete(StoreReader { stores, id: self.store }, key);
                stores.slice::<i64>(self.times).put(key, None);
            }
        }
    }
}

impl<S: Expiring> Step for Expire<S> {
    fn run(&mut self, _: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let now_ms = run.times.now_ms.max(0);
        let changes: Vec<_> = (run.stores.slice::<S::Entry>(self.store).changes())
            .map(|(key, _, now)| (KeyBytes::from_slice(key), now.is_some()))
            .collect();
        for (key, exists) in changes {
            let time = run.stores.slice::<i64>(self.times).edit(&key).0;
            let earlier = std::mem::replace(time, exists.then_some(!now_ms));
            if exists && earlier.is_none_or(|stored| stored >= 0) {
                self.set_timer(run.stores, WRITES, now_ms, &key);
            }
        }
        Ok(())
    }

    fn alarms(&self) -> Alarms {
        let queue = self.timers.alarms();
        let (mut written_ms, deadline_ms) = (queue.first_ms(WRITES), queue.first_ms(DEADLINES));
        if deadline_ms < i64::MAX {
            written_ms = written_ms.min(self.resumed_ms);
        }
        let wall_ms = deadline_ms.min(written_ms.saturating_add(self.time_to_live_ms));
        Alarms { wall_ms, ..Alarms::NONE }
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        self.resumed_ms = run.times.now_ms;
        self.timers.refresh(run.stores);
    }

    fn fire(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        if let Some((Clock::Wall, until_ms, limit)) = run.times.fires(run.failures.step) {
            let written_ms = until_ms.saturating_sub(self.time_to_live_ms);
            self.expire(run.stores, WRITES, written_ms, limit);
            let deadline_ms = if self.resumed_ms < written_ms { i64::MAX } else { until_ms };
            self.expire(run.stores, DEADLINES, deadline_ms, limit);
        }
        Ok(())
    }
}
