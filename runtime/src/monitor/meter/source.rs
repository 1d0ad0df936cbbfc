//! How a database source fares.

#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Meter;
use super::trouble::Trouble;

#[derive(Clone, Default)]
pub(crate) struct SourceState {
    pub slot: String,
    pub failures: u64,
    pub trouble: Option<Trouble>,
    /// Another instance has the slot.
    pub stands_by: bool,
    /// The records in its open transaction, while that is a copy or has several pieces.
    pub uncommitted: Option<u64>,
    /// How much of its log the database keeps for the slot, as of the last look.
    pub retained_bytes: Option<u64>,
    /// How much of that lies after the slot's position.
    pub lag_bytes: Option<u64>,
}

pub(crate) type SourceMeter = Arc<Mutex<SourceState>>;

/// Each source shows for as long as it runs.
#[derive(Clone, Default)]
pub(crate) struct SourceMeters(Vec<Weak<Mutex<SourceState>>>);

impl SourceMeters {
    pub fn read(&self) -> Vec<SourceState> {
        self.0.iter().filter_map(Weak::upgrade).map(|it| it.lock().clone()).collect()
    }
}

impl Meter {
    /// `None` if a source with this slot is running.
    pub fn add_source(&self, slot: &str) -> Option<SourceMeter> {
        let sources = &mut self.0.lock().sources;
        sources.0.retain(|it| it.strong_count() > 0);
        if sources.read().iter().any(|it| it.slot == slot) {
            return None;
        }
        let meter = Arc::new(Mutex::new(SourceState { slot: slot.into(), ..Default::default() }));
        sources.0.push(Arc::downgrade(&meter));
        Some(meter)
    }
}

impl SourceState {
    pub fn failed(&mut self, cause: String) {
        self.failures += 1;
        Trouble::add(&mut self.trouble, cause, None);
    }
}
