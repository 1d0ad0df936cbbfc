//! Pauses between tries.

use std::time::Duration;

/// Pauses that double with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    /// The first pause is `first` as given, even if that is zero or more than `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// The pause after this many failures in a row, for a caller that counts them itself.
    pub fn after(&self, failures: u32) -> Duration {
        if failures <= 1 {
            return self.first;
        }
        // Zero would never grow.
        let base = self.first.max(Duration::from_micros(500));
        base.saturating_mul(2u32.saturating_pow(failures - 1)).min(self.longest)
    }

    /// Counts a failure, and gives the pause that follows it.
    pub fn next_pause(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.after(self.failures)
    }

    /// Counts a failure, and sleeps for its pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// The failures since the start or the last reset.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Starts again from the first pause.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[test]
fn pauses_double_up_to_the_limit() {
    let ms = Duration::from_millis;
    for (first, expected) in [(3, [3, 6, 10, 10]), (0, [0, 1, 2, 4]), (50, [50, 10, 10, 10])] {
        let mut backoff = Backoff::new(ms(first), ms(10));
        assert_eq!([(); 4].map(|()| backoff.next_pause()), expected.map(ms));
        assert_eq!(backoff.after(u32::MAX), ms(10));
        backoff.reset();
        assert_eq!(backoff.next_pause(), ms(first));
    }
}
