//! Times the group commits. Nothing but [`Readings`] depends on these times.

use std::time::Instant;

use parking_lot::Mutex;
use semel_storage::error::StorageError;
use semel_storage::store::{Group, Store};

use super::Engine;
use super::room::Need;
use crate::api::BrokerError;
use crate::{DiskReadings, Readings};

/// A job whose round is refused tries again sooner than this. A producer may give up.
const REFUSAL_KEPT_MS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Meter(Mutex<Noted>);

#[derive(Clone, Default)]
struct Noted {
    readings: Readings,
    syncing_since: Option<Instant>,
    refusal: Option<(i64, BrokerError)>,
    /// The last write of a producer's that was refused, until it would fit.
    unmet: Option<Need>,
    /// Why it would not fit, as of the last time that the disk was measured.
    shortage: Option<BrokerError>,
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

    pub fn refused(&self, refusal: &BrokerError, need: Need, now_ms: i64) {
        let mut noted = self.0.lock();
        noted.refusal = Some((now_ms, refusal.clone()));
        if !need.is_round {
            noted.unmet = Some(need);
        }
    }
}

impl Engine {
    pub fn readings(&self) -> Readings {
        let Noted { readings, syncing_since, refusal, shortage, .. } = self.meter.0.lock().clone();
        let (now_ms, front) = (self.clock.now_ms(), self.front.lock());
        let refusal = refusal.filter(|(at_ms, _)| at_ms.abs_diff(now_ms) < REFUSAL_KEPT_MS);
        let stall = front.stall.as_ref().map(|stall| &stall.refusal);
        let no_room = stall.or(refusal.as_ref().map(|it| &it.1)).or(shortage.as_ref());
        Readings {
            syncing_for: syncing_since.map(|since| since.elapsed()),
            failure: front.failure.as_ref().map(|it| it.message.to_string()),
            no_room: no_room.map(|it| it.message.to_string()),
            replica: self.shipping.as_ref().map(|shipping| shipping.readings(&front, now_ms)),
            ..readings
        }
    }

    pub fn disk_readings(&self) -> DiskReadings {
        let unmet = self.meter.0.lock().unmet.take();
        let shortage = self.refusal_of(unmet.unwrap_or(Need::LEAST));
        let mut noted = self.meter.0.lock();
        noted.unmet = noted.unmet.or(unmet.filter(|_| shortage.is_some()));
        noted.shortage = shortage;
        drop(noted);
        let (used, free) = (self.disk.used_bytes().ok(), self.disk.space().map(|it| it.free));
        DiskReadings { used, free, cap: self.config.max_disk_bytes }
    }
}
