use std::marker::PhantomData;

use crate::{Clock, Context, Key, Operator, StepError, Timer, ValueState};

/// Drops the records that repeat a key within a horizon.
pub(crate) struct Deduplicate<K, V> {
    /// The times of the key's records that were passed on and can still be repeated.
    passed: ValueState<K, Vec<i64>>,
    clock: Clock,
    horizon_ms: i64,
    values: PhantomData<fn(V)>,
}

impl<K, V> Deduplicate<K, V> {
    pub fn new(passed: ValueState<K, Vec<i64>>, clock: Clock, horizon_ms: i64) -> Self {
        Self { passed, clock, horizon_ms, values: PhantomData }
    }
}

impl<K: Key, V: Send + 'static> Operator for Deduplicate<K, V> {
    type Key = K;
    type Input = V;
    type Output = (K, V);

    fn process(&self, value: V, cx: &mut Context<'_, K, (K, V)>) -> Result<(), StepError> {
        let time_ms = if self.clock == Clock::Event { cx.timely()? } else { cx.now_ms() };
        // A repeat that waited out an outage is late by the wall clock, but comes before the timer.
        let repeats = |passed_ms: &i64| {
            self.clock == Clock::Wall || (time_ms - passed_ms).abs() <= self.horizon_ms
        };
        if !self.passed.get(cx).is_some_and(|passed| passed.iter().any(repeats)) {
            self.passed.get_or_insert_with(cx, Vec::new).push(time_ms);
            cx.wake_at(self.clock, time_ms + self.horizon_ms);
            cx.emit((cx.key().clone(), value));
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer<'_>, cx: &mut Context<'_, K, (K, V)>) -> Result<(), StepError> {
        let mut passed = self.passed.take(cx).unwrap_or_default();
        passed.retain(|passed_ms| passed_ms + self.horizon_ms > timer.at_ms);
        if !passed.is_empty() {
            self.passed.set(cx, passed);
        }
        Ok(())
    }
}
