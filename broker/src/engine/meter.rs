//! Times the group commits. Nothing but [`Readings`] depends on these times.

use std::time::Instant;

use parking_lot::Mutex;
use semel_storage::error::StorageError;
use semel_storage::store::{Group, Store};

use super::Engine;
use crate::api::BrokerError;
use crate::{DiskReadings, Readings};

/// Whoever is refused for lack of room tries again sooner than this.
const REFUSAL_KEPT_MS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Meter(Mutex<Noted>);

#[derive(Clone, Default)]
struct Noted {
    readings: Readings,
    syncing_since: Option<Instant>,
    refusal: Option<(i64, BrokerError)>,
}

impl Meter {
    pub fn commit(&self, store: &mut Store, group: &Group) -> Result<(), StorageError> {
        let began = Instant::now();
        self.0.lock().syncing_since = Some(began);
        let outcome = store.commit(group);
        let mut noted = self.0.lock();
        noted.syncing_since = None;
        // A flush that only releases replies writes nothing.
        if outcome.is_ok() && !group.is_empty() {
            noted.readings.syncs.observe(began.elapsed());
            noted.readings.written_bytes += group.bytes() as u64;
        }
        outcome
    }

    pub fn refused(&self, refusal: &BrokerError, now_ms: i64) {
        self.0.lock().refusal = Some((now_ms, refusal.clone()));
    }
}

impl Engine {
    pub fn readings(&self) -> Readings {
        let Noted { readings, syncing_since, refusal } = self.meter.0.lock().clone();
        let (now_ms, front) = (self.clock.now_ms(), self.front.lock());
        let refusal = refusal.filter(|(at_ms, _)| at_ms.abs_diff(now_ms) < REFUSAL_KEPT_MS);
        let stall = front.stall.as_ref().map(|stall| &stall.refusal);
        Readings {
            syncing_for: syncing_since.map(|since| since.elapsed()),
            failure: front.failure.as_ref().map(|it| it.message.to_string()),
            no_room: stall.or(refusal.as_ref().map(|it| &it.1)).map(|it| it.message.to_string()),
            replica: self.shipping.as_ref().map(|shipping| shipping.readings(&front, now_ms)),
            ..readings
        }
    }

    pub fn disk_readings(&self) -> DiskReadings {
        let (used, free) = (self.disk.used_bytes().ok(), self.disk.space().map(|it| it.free));
        DiskReadings { used, free, cap: self.config.max_disk_bytes }
    }
}
