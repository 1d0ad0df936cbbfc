use super::{Buffer, Deferred, drain, push};
use crate::store::Row;
use crate::time::MAX_TIME_MS;
use crate::{Clock, Context, Either, Key, MapState, Operator, State, StepError, Timer, ValueState};

const DAY_MS: i64 = 24 * 3600 * 1000;
/// How late a record may be.
const MAX_BEHIND_MS: i64 = DAY_MS;
/// How long a deletion keeps an older version from coming back.
const DELETIONS_KEPT_MS: i64 = 400 * DAY_MS;
/// The name of the timer that ends that.
const FORGET: &str = "forget";

/// Joins a stream with a table as of event time, by holding both back and replaying them in its order.
///
/// A late record is joined if its key's row has not changed since its time. A late version holds from its
/// watermark on, unless there is a newer one.
pub(crate) struct AsOf<K, V, T> {
    pub records: Buffer<K, V>,
    /// The changes that the watermark has not passed.
    pub versions: MapState<K, i64, Row<T>>,
    /// The table as of the watermark.
    pub current: ValueState<K, T>,
    /// When each of its rows last changed.
    pub changed: ValueState<K, i64>,
    pub deferred: Deferred<K>,
}

type Joined<K, V, T> = (K, (V, Option<T>));

impl<K: Key, V: State, T: State> AsOf<K, V, T> {
    fn apply(&self, time_ms: i64, row: Row<T>, cx: &mut Context<'_, K, Joined<K, V, T>>) {
        match row.into_option() {
            Some(row) => self.current.set(cx, row),
            None => {
                self.current.remove(cx);
                cx.wake_as(
                    Clock::Event,
                    FORGET,
                    cx.timestamp_ms().min(MAX_TIME_MS) + DELETIONS_KEPT_MS,
                );
            }
        }
        self.changed.set(cx, time_ms);
    }

    fn join(&self, time_ms: i64, value: V, cx: &mut Context<'_, K, Joined<K, V, T>>) {
        let row = self.current.get(cx).cloned();
        cx.emit_at(time_ms, i64::MIN, (cx.key().clone(), (value, row)));
    }

    fn take_late(&self, watermark_ms: i64, cx: &mut Context<'_, K, Joined<K, V, T>>) {
        let waiting = self.deferred.take(watermark_ms, cx).into_iter();
        let mut late = Vec::from_iter(waiting.map(|it| (it.value::<Either<V, Row<T>>>(), it)));
        late.sort_by_key(|(input, it)| (it.time_ms(), matches!(input, Ok(Either::Left(_)))));
        for (input, waiting) in late {
            let time_ms = waiting.time_ms();
            let is_current = match self.changed.get(cx) {
                Some(&changed_ms) => changed_ms <= time_ms,
                // Format 1 did not store when a row changed.
                None => self.current.get(cx).is_none() || time_ms + DAY_MS >= watermark_ms,
            };
            match input {
                Ok(Either::Left(value)) if is_current => self.join(time_ms, value, cx),
                Ok(Either::Right(row)) if is_current => self.apply(time_ms, row, cx),
                Ok(Either::Right(_)) => {}
                _ => waiting.note_late(cx),
            }
        }
    }
}

impl<K: Key, V: State, T: State> Operator for AsOf<K, V, T> {
    type Key = K;
    type Input = Either<V, Row<T>>;
    type Output = Joined<K, V, T>;

    fn process(
        &self,
        input: Self::Input,
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<(), StepError> {
        let (time_ms, passed_ms) = (cx.event_ms(), cx.passed_ms());
        if passed_ms > i64::MIN {
            let is_taken = match input {
                Either::Left(_) => time_ms + MAX_BEHIND_MS >= passed_ms,
                Either::Right(_) => passed_ms < i64::MAX,
            };
            // Records from a late version's time on may have been joined without it.
            if !is_taken || matches!(input, Either::Right(_)) {
                cx.note_late();
            }
            return if is_taken { self.deferred.add(&input, cx) } else { Ok(()) };
        }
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
        let now_ms = timer.at_ms;
        self.take_late(now_ms, cx);
        if let Some(row) = self.versions.take(cx, &now_ms) {
            self.apply(now_ms, row, cx);
        }
        drain(self.records, cx, now_ms, |value, cx| self.join(now_ms, value, cx));
        if timer.name == FORGET && self.current.get(cx).is_none() {
            match self.changed.get(cx).map(|changed_ms| changed_ms + DELETIONS_KEPT_MS) {
                Some(forget_ms) if forget_ms > now_ms => {
                    cx.wake_as(Clock::Event, FORGET, forget_ms)
                }
                _ => _ = self.changed.remove(cx),
            }
        }
        Ok(())
    }
}
