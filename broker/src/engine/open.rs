//! Starting on a data directory.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex};
use semel_storage::disk::Disk;
use semel_storage::store::{Recovery, StoreConfig};

use super::{Engine, Front, Schedule};
use crate::api::Clock;
use crate::state::State;
use crate::view::View;
use crate::{BrokerConfig, OpenError};

impl Engine {
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        config: &BrokerConfig,
    ) -> Result<Self, OpenError> {
        let mut seeds = Rng::with_seed(config.seed.unwrap_or_else(fresh_seed));
        let BrokerConfig { bulk_bytes, journal_bytes, driver, .. } = *config;
        let store_config = StoreConfig { bulk_bytes, journal_bytes, seed: seeds.u64(..) };
        let recovery = Recovery::begin(disk, store_config)?;

        // A fixed seed must not give the same incarnations again after a restart.
        let rng = Rng::with_seed(seeds.u64(..) ^ recovery.generation());
        let mut state = State::restore(&recovery, config.clone(), rng, clock.now_ms())?;
        let mut store = recovery.finish(state.save())?;

        state.resume();
        state.advance(clock.now_ms());
        let mut changes = state.take_changes();
        store.commit(&changes.group)?;
        let view = View::new(state.cluster());
        view.publish(&mut changes, &store);

        let front = Front {
            state,
            waiting: Vec::new(),
            parked: Default::default(),
            last_ticket: Default::default(),
            flushing: false,
            failure: None,
            closed: false,
        };
        let (front, writer) = (Mutex::new(front), Mutex::new(Some(store)));
        let (config, schedule) = (config.clone(), Schedule::new(config.cleaning_interval));
        Ok(Self { clock, driver, front, work: Condvar::new(), writer, view, config, schedule })
    }
}

/// The standard library keys its hasher from the operating system's randomness.
fn fresh_seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0u8)
}
