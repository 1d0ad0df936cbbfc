//! Bounding the rate of writes to the replica, each of which is paid for.

use std::time::Duration;

/// This many commits may follow each other at once, so that light load never waits for its turn.
const BURST: i64 = 4;

pub(super) struct Pace {
    interval_ms: i64,
    /// When the commits so far would have been sent at one for each interval.
    paid_until_ms: i64,
}

impl Pace {
    pub fn new(interval: Duration) -> Self {
        Self { interval_ms: interval.as_millis() as i64, paid_until_ms: i64::MIN }
    }

    /// How long until the next commit's turn.
    pub fn wait(&mut self, now_ms: i64) -> Duration {
        // A clock that goes back must not hold commits up for as long.
        self.paid_until_ms =
            self.paid_until_ms.min(now_ms.saturating_add(BURST * self.interval_ms));
        let turn_ms = self.paid_until_ms.saturating_sub((BURST - 1) * self.interval_ms);
        Duration::from_millis(turn_ms.saturating_sub(now_ms).max(0) as u64)
    }

    pub fn spend(&mut self, now_ms: i64) {
        self.paid_until_ms = self.paid_until_ms.max(now_ms).saturating_add(self.interval_ms);
    }
}
