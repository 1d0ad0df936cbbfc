use std::sync::atomic::{AtomicI64, Ordering};

use semel_broker::api::{Clock, TokioClock};

/// A wall clock that follows tokio's time, and that can be set wrong.
#[derive(Debug)]
pub(super) struct JumpingClock {
    truth: TokioClock,
    error_ms: AtomicI64,
}

impl JumpingClock {
    pub fn new() -> Self {
        Self { truth: TokioClock::new(), error_ms: AtomicI64::new(0) }
    }

    /// Returns how far that moves it.
    pub fn set_error(&self, error_ms: i64) -> i64 {
        error_ms - self.error_ms.swap(error_ms, Ordering::Relaxed)
    }
}

impl Clock for JumpingClock {
    fn now_ms(&self) -> i64 {
        self.truth.now_ms() + self.error_ms.load(Ordering::Relaxed)
    }
}
