//! What the job must hold and have written, worked out one record and one operation at a time.

use std::collections::{BTreeMap, BTreeSet};

use semel::Window;
use semel::testing::{Operation, Outcome};

use super::versions::{LATENESS_MS, Version, WINDOW_MS, counts, late, paid};
use crate::workloads::events::{Checked, Event, PARTITIONS, same};

/// The job's stores, each by user, or by the user's parity.
#[derive(Debug, Default, PartialEq)]
pub struct Stores {
    pub cents: BTreeMap<u32, u64>,
    pub tally: BTreeMap<u32, u64>,
    pub audit: BTreeMap<u32, u64>,
    pub by_parity: BTreeMap<u32, u64>,
}

#[derive(Default)]
pub struct Model {
    deploys: usize,
    input: Vec<Event>,
    stores: Stores,
    waiting: Vec<Event>,
    rejected: BTreeSet<u32>,
    paid: Vec<(u32, u32)>,
    newest_ms: [i64; PARTITIONS as usize],
    open: BTreeMap<(u32, Window), u64>,
    closed: Vec<(u32, (Window, u64))>,
    late: Vec<u32>,
}

impl Model {
    fn version(&self) -> Version {
        Version::IN_TURN[self.deploys]
    }

    pub fn send(&mut self, events: &[Event]) {
        for &event in events {
            self.input.push(event);
            self.pay(event);
            self.tick(event);
        }
    }

    pub fn operate(&mut self, operation: &Operation) {
        match operation {
            Operation::Deploy => {
                self.deploys += 1;
                self.stores.audit.clear();
            }
            Operation::Move(_) => {}
            Operation::Reset => {
                (self.stores, self.waiting, self.newest_ms, self.open) = Default::default();
                let input = std::mem::take(&mut self.input);
                self.send(&input);
            }
            Operation::Resend => {
                std::mem::take(&mut self.waiting).into_iter().for_each(|event| self.pay(event));
            }
        }
    }

    pub fn finish(&mut self) {
        self.close_up_to(i64::MAX);
        if self.version() == Version::Extended {
            for (user, count) in &self.stores.tally {
                *self.stores.by_parity.entry(user % 2).or_default() += count;
            }
        }
    }

    pub fn check(&self, outcome: &Outcome, stores: &Stores) -> Checked {
        same("the stores", stores, &self.stores)?;
        same("the payments", &sorted(outcome.read(&paid())?), &sorted(self.paid.clone()))?;
        same("the windows", &sorted(outcome.read(&counts())?), &sorted(self.closed.clone()))?;
        let late = outcome.read(&late())?.into_iter().map(|((), event)| event.number);
        same("the late ticks", &sorted(late.collect()), &sorted(self.late.clone()))?;
        // A resend that is repeated may send a letter which has just failed again.
        let mut rejected = BTreeSet::new();
        for letter in outcome.dead_letters()? {
            let event: Event = serde_json::from_slice(&letter.value.unwrap_or_default())?;
            rejected.insert(event.number);
        }
        same("the dead letters", &rejected, &self.rejected)
    }

    fn pay(&mut self, event @ Event { user, number, .. }: Event) {
        if self.version().rejects(number) {
            self.rejected.insert(number);
            return self.waiting.push(event);
        }
        self.paid.push((user, number));
        *self.stores.cents.entry(user).or_default() += u64::from(number) * 100;
        *self.stores.tally.entry(user).or_default() += 1;
        if self.version() == Version::Extended {
            *self.stores.audit.entry(user).or_default() += 1;
        }
    }

    fn tick(&mut self, Event { user, number, at_ms, partition }: Event) {
        let newest_ms = &mut self.newest_ms[partition as usize];
        if at_ms < *newest_ms - LATENESS_MS {
            return self.late.push(number);
        }
        *newest_ms = at_ms.max(*newest_ms);
        let start_ms = at_ms - at_ms % WINDOW_MS;
        let window = Window { start_ms, end_ms: start_ms + WINDOW_MS };
        *self.open.entry((user, window)).or_default() += 1;
        self.close_up_to(self.newest_ms.into_iter().min().unwrap_or(0) - LATENESS_MS);
    }

    fn close_up_to(&mut self, watermark_ms: i64) {
        let closed = self.open.extract_if(.., |(_, window), _| window.end_ms <= watermark_ms);
        self.closed.extend(closed.map(|((user, window), count)| (user, (window, count))));
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}
