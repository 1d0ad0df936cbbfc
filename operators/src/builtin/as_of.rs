use super::{Buffer, drain, push};
use crate::store::Row;
use crate::{Clock, Context, Either, Key, MapState, Operator, State, StepError, Timer, ValueState};

/// Joins a stream with a table as of event time, by holding both back and replaying them in its order.
pub(crate) struct AsOf<K, V, T> {
    pub records: Buffer<K, V>,
    /// The changes that the watermark has not passed.
    pub versions: MapState<K, i64, Row<T>>,
    /// The table as of the watermark.
    pub current: ValueState<K, T>,
}

impl<K: Key, V: State, T: State> Operator for AsOf<K, V, T> {
    type Key = K;
    type Input = Either<V, Row<T>>;
    type Output = (K, (V, Option<T>));

    fn process(
        &self,
        input: Self::Input,
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<(), StepError> {
        let time_ms = cx.timely()?;
        let is_first = match input {
            Either::Left(value) => push(self.records, cx, time_ms, value),
            Either::Right(row) => self.versions.insert(cx, &time_ms, row),
        };
        if is_first {
            cx.wake_at(Clock::Event, time_ms);
        }
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<(), StepError> {
        match self.versions.take(cx, &timer.at_ms) {
            Some(Row::Value(row)) => self.current.set(cx, row),
            Some(Row::Own(())) => _ = self.current.remove(cx),
            None => {}
        }
        drain(self.records, cx, timer.at_ms, |value, cx| {
            let row = self.current.get(cx).cloned();
            cx.emit((cx.key().clone(), (value, row)));
        });
        Ok(())
    }
}
