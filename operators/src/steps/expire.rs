use std::marker::PhantomData;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Failure, Run, Step};
use crate::placement::split_keys;
use crate::state::StoreReader;
use crate::store::{KeyBytes, Slice, StoreId, Stores, UNTIMED};
use crate::time::{Alarms, MAX_TIME_MS};
use crate::timers::{IDENTITY_AT, time_in};
use crate::{Clock, Expiring, Key};

/// The part of the queue that is ordered by the times of writes.
const WRITES: u8 = 0;
/// The part in which format 1 kept deadlines.
const DEADLINES: u8 = 1;
/// The most that the further keys of a timer take.
const MAX_FURTHER_BYTES: usize = 4096;

/// The keys that share a timer with the one in its own key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Further {
    None(u8),
    Keys(Bytes),
}

impl Further {
    fn bytes(&self) -> &[u8] {
        if let Self::Keys(bytes) = self { bytes } else { &[] }
    }
}

/// Deletes the entries of a store that have not been written for a time. It is the job's last step, so
/// that it sees all that a round has changed.
///
/// Each value is stored with the time of its write, so another time to live applies at once. The new entries
/// of a round share a few timers. A later write only moves the time: the timer finds that out when it fires,
/// and the entry gets one of its own.
pub(crate) struct Expire<S> {
    store: StoreId,
    queue: StoreId,
    /// The deadline of each entry that has not been written since format 1.
    deadlines: StoreId,
    time_to_live_ms: i64,
    /// The first time in each part of the queue.
    first_ms: [i64; 2],
    /// An entry that was written before this may have had its timer.
    fired_until_ms: i64,
    /// No entry with a deadline was written after this.
    resumed_ms: i64,
    values: PhantomData<fn() -> S>,
}

impl<S: Expiring> Expire<S> {
    pub fn new([store, queue, deadlines]: [StoreId; 3], time_to_live_ms: i64) -> Self {
        let (first_ms, fired_until_ms, resumed_ms) = ([i64::MAX; 2], i64::MIN, i64::MAX);
        let values = PhantomData;
        Self {
            store,
            queue,
            deadlines,
            time_to_live_ms,
            first_ms,
            fired_until_ms,
            resumed_ms,
            values,
        }
    }

    fn set_timer(
        &mut self,
        stores: &mut Stores,
        (part, at_ms): (u8, i64),
        key: &[u8],
        further: &[u8],
    ) {
        let mut timer = vec![part];
        at_ms.encode(&mut timer);
        timer.extend_from_slice(key);
        let value = stores.slice::<Further>(self.queue).edit(&timer).0;
        let all = [value.as_ref().map_or(&[][..], Further::bytes), further].concat();
        *value = Some(if all.is_empty() { Further::None(0) } else { Further::Keys(all.into()) });
        self.first_ms[usize::from(part)] = at_ms.min(self.first_ms[usize::from(part)]);
    }

    fn first(&mut self, queue: &mut Slice<Further>, part: u8) -> Option<(KeyBytes, Further)> {
        let first = queue.first_of(&[part], &[part + 1], Further::clone);
        self.first_ms[usize::from(part)] = first.as_ref().map_or(i64::MAX, |it| time_in(&it.0));
        first
    }

    /// Fires the timers in one part of the queue that are before `until_ms`, for about `limit` keys.
    fn expire(&mut self, run: &mut Run<'_>, part: u8, until_ms: i64, limit: usize) {
        let mut keys = 0;
        while let Some((timer, further)) = self.first(run.stores.slice(self.queue), part)
            && time_in(&timer) < until_ms
            && keys < limit
        {
            run.stores.slice::<Further>(self.queue).put(&timer, None);
            for key in [&timer[IDENTITY_AT..]].into_iter().chain(split_keys(further.bytes())) {
                keys += 1;
                match part {
                    WRITES => self.expire_written(run, key, until_ms),
                    _ => self.expire_by_deadline(run.stores, key, until_ms),
                }
            }
        }
    }

    fn expire_written(&mut self, run: &mut Run<'_>, key: &[u8], until_ms: i64) {
        let values = run.stores.slice::<S::Entry>(self.store);
        match if values.is_changed(key) { Some(now_ms(run)) } else { values.written_ms(key) } {
            None | Some(UNTIMED) => {}
            Some(at_ms) if at_ms >= until_ms => {
                self.set_timer(run.stores, (WRITES, at_ms), key, &[])
            }
            Some(_) => self.delete(run.stores, key),
        }
    }

    fn expire_by_deadline(&mut self, stores: &mut Stores, key: &[u8], until_ms: i64) {
        let values = stores.slice::<S::Entry>(self.store);
        let has_deadline = !values.is_changed(key) && values.written_ms(key) == Some(UNTIMED);
        let deadlines = stores.slice::<i64>(self.deadlines);
        match deadlines.get(key).copied() {
            None => {}
            Some(at_ms) if has_deadline && at_ms >= until_ms => {
                self.set_timer(stores, (DEADLINES, at_ms), key, &[]);
            }
            Some(_) => {
                deadlines.put(key, None);
                if has_deadline {
                    self.delete(stores, key);
                }
            }
        }
    }

    fn delete(&self, stores: &mut Stores, key: &[u8]) {
        stores.slice::<S::Entry>(self.store).savepoint(None);
        S::delete(StoreReader { stores, id: self.store }, key);
    }
}

fn now_ms(run: &Run<'_>) -> i64 {
    run.times.now_ms.clamp(UNTIMED + 1, MAX_TIME_MS)
}

impl<S: Expiring> Step for Expire<S> {
    fn run(&mut self, _: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (now_ms, mut timers) = (now_ms(run), Vec::<(KeyBytes, Vec<u8>)>::new());
        // No timer is later than its entry's write. An older write may be from before the job expired anything.
        let timed_from_ms = self.first_ms[usize::from(WRITES)].max(self.fired_until_ms);
        let values = run.stores.slice::<S::Entry>(self.store);
        values.writes_at_ms = now_ms;
        for (key, _) in values.writes().filter(|&(_, earlier_ms)| earlier_ms < timed_from_ms) {
            match timers.last_mut().filter(|it| it.1.len() + key.len() < MAX_FURTHER_BYTES) {
                Some((_, further)) => {
                    further.extend_from_slice(&(key.len() as u16).to_be_bytes());
                    further.extend_from_slice(key);
                }
                None => timers.push((KeyBytes::from_slice(key), Vec::new())),
            }
        }
        for (key, further) in timers {
            self.set_timer(run.stores, (WRITES, now_ms), &key, &further);
        }
        Ok(())
    }

    fn alarms(&self) -> Alarms {
        let [mut written_ms, deadline_ms] = self.first_ms;
        if deadline_ms < i64::MAX {
            written_ms = written_ms.min(self.resumed_ms);
        }
        let wall_ms = deadline_ms.min(written_ms.saturating_add(self.time_to_live_ms));
        Alarms { wall_ms, ..Alarms::NONE }
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        self.resumed_ms = run.times.now_ms;
        for part in [WRITES, DEADLINES] {
            self.first(run.stores.slice(self.queue), part);
        }
    }

    fn fire(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        if let Some((Clock::Wall, until_ms, limit)) = run.times.fires(run.failures.step) {
            let written_ms = until_ms.saturating_sub(self.time_to_live_ms);
            self.fired_until_ms = self.fired_until_ms.max(written_ms);
            self.expire(run, WRITES, written_ms, limit);
            let deadline_ms = if self.resumed_ms < written_ms { i64::MAX } else { until_ms };
            self.expire(run, DEADLINES, deadline_ms, limit);
        }
        Ok(())
    }
}
