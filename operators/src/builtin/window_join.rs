use super::{Buffer, drain, push};
use crate::{Clock, Context, Either, Key, Operator, State, StepError, Timer};

/// Joins two streams by key and event time.
pub(crate) struct WindowJoin<K, L, R, Joined> {
    pub left: Side<K, L>,
    pub right: Side<K, R>,
    /// Makes a result, or leaves out an unmatched record that this kind of join does not want.
    pub result: fn(Option<L>, Option<R>) -> Option<Joined>,
}

pub(crate) struct Side<K, V> {
    /// Each record that can still be matched, and whether it has been.
    pub records: Buffer<K, (bool, V)>,
    /// How much earlier and how much later than one of its records a match may be.
    pub before_ms: i64,
    pub after_ms: i64,
}

impl<K: Key, V: State> Side<K, V> {
    fn arrive<W: State, Joined>(
        &self,
        value: V,
        other: &Side<K, W>,
        cx: &mut Context<'_, K, (K, Joined)>,
        result: impl Fn(V, W) -> Option<Joined>,
    ) -> Result<(), StepError> {
        let time_ms = cx.timely()?;
        let near = (time_ms - self.before_ms, 0)..=(time_ms + self.after_ms, u32::MAX);
        let matches: Vec<_> = other.records.range(cx, near).collect();
        let is_matched = !matches.is_empty();
        for (place, (was_matched, partner)) in matches {
            if !was_matched && let Some((matched, _)) = other.records.slot(cx, &place) {
                *matched = true;
            }
            if let Some(joined) = result(value.clone(), partner) {
                cx.emit_at(place.0, (cx.key().clone(), joined));
            }
        }
        if push(self.records, cx, time_ms, (is_matched, value)) {
            cx.wake_at(Clock::Event, time_ms + self.after_ms);
        }
        Ok(())
    }

    /// Drops the records whose last chance of a match was `time_ms`.
    fn expire<Joined>(
        &self,
        time_ms: i64,
        cx: &mut Context<'_, K, (K, Joined)>,
        unmatched: impl Fn(V) -> Option<Joined>,
    ) {
        drain(self.records, cx, time_ms - self.after_ms, |(is_matched, value), cx| {
            if !is_matched && let Some(alone) = unmatched(value) {
                cx.emit((cx.key().clone(), alone));
            }
        });
    }
}

impl<K: Key, L: State, R: State, Joined: Send + 'static> Operator for WindowJoin<K, L, R, Joined> {
    type Key = K;
    type Input = Either<L, R>;
    type Output = (K, Joined);

    fn process(
        &self,
        value: Either<L, R>,
        cx: &mut Context<'_, K, (K, Joined)>,
    ) -> Result<(), StepError> {
        let pair = |left, right| (self.result)(Some(left), Some(right));
        match value {
            Either::Left(left) => self.left.arrive(left, &self.right, cx, pair),
            Either::Right(right) => self.right.arrive(right, &self.left, cx, |r, l| pair(l, r)),
        }
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, K, (K, Joined)>,
    ) -> Result<(), StepError> {
        self.left.expire(timer.at_ms, cx, |left| (self.result)(Some(left), None));
        self.right.expire(timer.at_ms, cx, |right| (self.result)(None, Some(right)));
        Ok(())
    }
}
