use std::marker::PhantomData;

use bytes::Bytes;

use super::{Failure, Run, Step};
use crate::placement::split_keys;
use crate::state::StoreReader;
use crate::store::{KeyBytes, StoreId, Stores, UNTIMED};
use crate::time::{Alarms, MAX_TIME_MS};
use crate::timers::{Access, IDENTITY_AT, Timers, time_in};
use crate::{Clock, Expiring, Key};

/// A timer's key starts with this, in the place of a clock.
const TAG: u8 = 0;
/// The most that the further keys of a timer take.
const MAX_FURTHER_BYTES: usize = 4096;

/// Timers that are yet to be set: each a key, with the further keys that share it.
#[derive(Default)]
pub(crate) struct Shared(Vec<(KeyBytes, Vec<u8>)>);

impl Shared {
    fn add(&mut self, key: &[u8]) {
        match self.0.last_mut().filter(|it| it.1.len() + key.len() < MAX_FURTHER_BYTES) {
            Some((_, further)) => {
                further.extend_from_slice(&(key.len() as u16).to_be_bytes());
                further.extend_from_slice(key);
            }
            None => self.0.push((KeyBytes::from_slice(key), Vec::new())),
        }
    }
}

/// Deletes the entries of a store that have not been written for a time. It is the job's last step, so
/// that it sees all that a round has changed.
///
/// Each value is stored with the time of its write, so another time to live applies at once. The new entries
/// of a round share a few timers. A later write only moves the time: the timer finds that out when it fires,
/// and the entry gets one of its own.
pub(crate) struct Expire<S> {
    pub store: StoreId,
    /// The timers, by a time of writing and a key, each with the further keys that share it.
    pub writes: StoreId,
    pub time_to_live_ms: i64,
    /// The time of the first of those.
    pub first_ms: i64,
    /// An entry that was written before this may have had its timer.
    pub fired_until_ms: i64,
    /// The deadline of each entry that has not been written since format 1, and their timers.
    pub deadlines: (StoreId, Timers),
    /// The entries from before the store expired in this way. They get their timers before any input is read.
    pub inherited: Shared,
    pub values: PhantomData<fn() -> S>,
}

impl<S: Expiring> Expire<S> {
    fn set_timer(&mut self, stores: &mut Stores, at_ms: i64, key: &[u8], further: &[u8]) {
        let mut timer = vec![TAG];
        at_ms.encode(&mut timer);
        timer.extend_from_slice(key);
        let shared = stores.slice::<Bytes>(self.writes).edit(&timer).0;
        *shared = Some([shared.as_deref().unwrap_or_default(), further].concat().into());
        self.first_ms = self.first_ms.min(at_ms);
    }

    fn set_timers(&mut self, run: &mut Run<'_>, timers: Shared) {
        for (key, further) in timers.0 {
            self.set_timer(run.stores, now_ms(run), &key, &further);
        }
    }

    fn first(&mut self, stores: &mut Stores) -> Option<(KeyBytes, Bytes)> {
        let first = stores.slice(self.writes).first_of(&[TAG], &[TAG + 1], Bytes::clone);
        self.first_ms = first.as_ref().map_or(i64::MAX, |(timer, _)| time_in(timer));
        first
    }

    /// Deletes about `limit` of the entries that were last written before `until_ms`.
    fn expire(&mut self, run: &mut Run<'_>, until_ms: i64, limit: usize) {
        let mut keys = 0;
        self.fired_until_ms = self.fired_until_ms.max(until_ms);
        while let Some((timer, further)) = self.first(run.stores)
            && self.first_ms < until_ms
            && keys < limit
        {
            run.stores.slice::<Bytes>(self.writes).put(&timer, None);
            for key in [&timer[IDENTITY_AT..]].into_iter().chain(split_keys(&further)) {
                keys += 1;
                let values = run.stores.slice::<S::Entry>(self.store);
                let written_ms = match values.is_changed(key) {
                    true => Some(now_ms(run)),
                    false => values.written_ms(key),
                };
                match written_ms {
                    None => {}
                    Some(at_ms) if at_ms >= until_ms => self.set_timer(run.stores, at_ms, key, &[]),
                    Some(_) => delete::<S>(run.stores, self.store, key),
                }
            }
        }
    }

    fn expire_by_deadline(&mut self, stores: &mut Stores, until_ms: i64, limit: usize) {
        let (deadlines, timers) = &mut self.deadlines;
        for _ in 0..limit {
            let Some(due) = timers.pop_before(stores, Clock::Wall, until_ms) else { break };
            let (key, values) = (due.identity(), stores.slice::<S::Entry>(self.store));
            let is_unwritten = !values.is_changed(key) && values.written_ms(key) == Some(UNTIMED);
            match stores.slice::<i64>(*deadlines).get(key).copied() {
                None => {}
                Some(at_ms) if is_unwritten && at_ms >= until_ms => {
                    timers.add(&mut Access { stores, record: None }, Clock::Wall, at_ms, key, 0);
                }
                Some(_) => {
                    stores.slice::<i64>(*deadlines).put(key, None);
                    if is_unwritten {
                        delete::<S>(stores, self.store, key);
                    }
                }
            }
        }
    }
}

fn delete<S: Expiring>(stores: &mut Stores, id: StoreId, key: &[u8]) {
    stores.slice::<S::Entry>(id).savepoint(None);
    S::delete(StoreReader { stores, id }, key);
}

fn now_ms(run: &Run<'_>) -> i64 {
    run.times.now_ms.clamp(UNTIMED + 1, MAX_TIME_MS)
}

impl<S: Expiring> Step for Expire<S> {
    fn run(&mut self, _: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (now_ms, mut timers) = (now_ms(run), std::mem::take(&mut self.inherited));
        // No timer is later than its entry's write.
        let timed_from_ms = self.first_ms.max(self.fired_until_ms);
        let values = run.stores.slice::<S::Entry>(self.store);
        values.writes_at_ms = now_ms;
        let untimed = values.writes().filter(|&(_, earlier_ms)| earlier_ms < timed_from_ms);
        untimed.for_each(|(key, _)| timers.add(key));
        self.set_timers(run, timers);
        Ok(())
    }

    fn alarms(&self) -> Alarms {
        let expiry_ms = self.first_ms.saturating_add(self.time_to_live_ms);
        let wall_ms = if self.inherited.0.is_empty() { expiry_ms } else { 0 };
        Alarms { wall_ms: wall_ms.min(self.deadlines.1.alarms().wall_ms), ..Alarms::NONE }
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        self.deadlines.1.refresh(run.stores);
        self.inherited = Shared::default();
        if self.first(run.stores).is_none() {
            run.stores.slice::<S::Entry>(self.store).for_each(|key, _| self.inherited.add(key));
        }
    }

    fn fire(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        if let Some((Clock::Wall, until_ms, limit)) = run.times.fires(run.failures.step) {
            let inherited = std::mem::take(&mut self.inherited);
            self.set_timers(run, inherited);
            self.expire(run, until_ms.saturating_sub(self.time_to_live_ms), limit);
            self.expire_by_deadline(run.stores, until_ms, limit);
        }
        Ok(())
    }
}
