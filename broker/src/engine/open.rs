//! Starting on a data directory.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex};
use semel_storage::disk::Disk;
use semel_storage::store::Recovery;

use super::flush::Stall;
use super::replica::Shipping;
use super::room::Room;
use super::{Engine, Front, Schedule};
use crate::api::Clock;
use crate::replica::{self, ReplicaError};
use crate::state::State;
use crate::view::View;
use crate::{BrokerConfig, OpenError};

impl Engine {
    pub fn open(
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        config: &BrokerConfig,
    ) -> Result<Self, OpenError> {
        let replica = config.replica.as_deref().filter(|_| !config.is_dry_run);
        let joined = replica.map(|it| replica::join(&disk, &*clock, (config, it))).transpose()?;
        let mut seeds = config.rng();
        let begin = if config.is_dry_run { Recovery::dry_run } else { Recovery::begin };
        let mut recovery = begin(disk.clone(), config.for_store(seeds.u64(..)))?;
        if let Some(replica) = config.replica.as_deref().filter(|_| config.is_dry_run) {
            replica::check_current(&*disk, recovery.link(), &replica.replica)?;
        }

        // A fixed seed must not give the same incarnations again after a restart.
        let rng = Rng::with_seed(seeds.u64(..) ^ recovery.generation());
        let mut state = State::restore(&recovery, config.clone(), rng, clock.now_ms())?;
        match (recovery.link(), &joined) {
            (link, Some(joined)) if link == Some(joined.link) => {}
            // Another process had the directory for a moment.
            (_, Some(_)) => return Err(OpenError::Locked { dir: disk.root().into() }),
            (Some(link), None) if link.is_binding() && !config.is_dry_run => {
                return Err(ReplicaError::Required { dir: disk.root().into() }.into());
            }
            (link, None) => {
                if link.is_some_and(|link| link.is_copy) {
                    state.mark_as_set_back();
                }
                recovery.set_link(None);
            }
        }
        // The grace begins with the first start that runs retention.
        const NOT_BEGUN: i64 = i64::MAX;
        if state.is_set_back() || (config.cleans && recovery.restored_ms() == Some(NOT_BEGUN)) {
            recovery.note_restore(if config.cleans { clock.now_ms() } else { NOT_BEGUN })?;
        }
        let restored_ms = recovery.restored_ms().filter(|&ms| ms != NOT_BEGUN);
        let (mut store, mut full) = recovery.finish_for_reading(|| state.save())?;
        if let Some(error) = full.take_if(|_| joined.is_some()) {
            return Err(error);
        }
        let shipping = joined.map(|it| Shipping::new(it, &store, || state.save())).transpose()?;

        state.resume();
        if full.is_none() {
            state.advance(clock.now_ms());
        }
        let mut changes = state.take_changes();
        if let Some(error) = full.take_if(|_| !changes.group.is_empty()) {
            return Err(error);
        }
        if let Some(error) = &full {
            tracing::warn!(%error, "the broker serves only reads until there is room");
        }
        let sent =
            shipping.as_ref().map(|it| it.open(&mut changes.group, clock.now_ms())).transpose()?;
        store.commit(&changes.group)?;
        let view = View::new(state.cluster());
        view.publish(&mut changes, &store);
        if shipping.as_ref().is_some_and(|it| !it.lags()) {
            state.keep_fresh();
        }

        if full.is_none() {
            store.keep_reserve();
        }
        let front = Front {
            state,
            waiting: Vec::new(),
            parked: Default::default(),
            last_ticket: Default::default(),
            flushing: false,
            sent: sent.unwrap_or_default(),
            failure: None,
            closed: false,
            stall: full.map(|error| Stall::new(None, &error)),
            room: Room::new(config),
        };
        let (front, writer) = (Mutex::new(front), Mutex::new(Some(store)));
        let (config, schedule) = (config.clone(), Schedule::new(config, restored_ms));
        let driver = config.driver;
        Ok(Self {
            clock,
            disk,
            driver,
            front,
            work: Condvar::new(),
            landed: Condvar::new(),
            shipping,
            writer,
            view,
            config,
            schedule,
            meter: Default::default(),
        })
    }
}
