use smallvec::SmallVec;

use super::window::{Fold, Window, WindowResult};
use crate::{Clock, Context, Key, MapState, Operator, State, StepError, Timer};

/// Session windows.
///
/// A session gets a timer with its first record. If it has grown when that fires, the timer is set again,
/// so further records cost no timer.
pub(crate) struct Sessions<K, V, A> {
    /// Each open session's end and value, by its negated start: a scan finds the latest first.
    pub open: MapState<K, i64, (i64, A)>,
    pub fold: Fold<V, A>,
    pub gap_ms: i64,
    pub every_update: bool,
}

impl<K: Key, V: Send + 'static, A: State> Sessions<K, V, A> {
    /// The latest session that starts at or before a time.
    fn latest<Out>(&self, cx: &mut Context<'_, K, Out>, time_ms: i64) -> Option<Window> {
        let (negated_start, end_ms) = self.open.range_of(cx, -time_ms.., |open| open.0).next()?;
        Some(Window { start_ms: -negated_start, end_ms })
    }
}

impl<K: Key, V: Send + 'static, A: State> Operator for Sessions<K, V, A> {
    type Key = K;
    type Input = V;
    type Output = WindowResult<K, A>;

    fn process(&self, value: V, cx: &mut Context<'_, K, Self::Output>) -> Result<(), StepError> {
        let time_ms = cx.timely()?;
        let is_near = |session: &Window| session.end_ms + self.gap_ms >= time_ms;
        let later = self.latest(cx, time_ms + self.gap_ms).filter(is_near);
        // Sessions are more than a gap apart, so a second can be near only if this one starts later.
        let earlier = (later.filter(|later| later.start_ms > time_ms))
            .and_then(|later| self.latest(cx, later.start_ms - 1).filter(is_near));

        let mut window = Window { start_ms: time_ms, end_ms: time_ms };
        let mut parts = SmallVec::<[A; 2]>::new();
        for near in earlier.into_iter().chain(later) {
            window.start_ms = window.start_ms.min(near.start_ms);
            window.end_ms = window.end_ms.max(near.end_ms);
            parts.extend(self.open.take(cx, &-near.start_ms).map(|(_, part)| part));
        }
        let mut folded = self.fold.merged(parts)?;
        (self.fold.add)(&mut folded, &value)?;

        if self.every_update {
            window.emit(folded.clone(), cx);
        }
        *self.open.slot(cx, &-window.start_ms) = folded.map(|folded| (window.end_ms, folded));
        if later.is_none() {
            cx.wake_at(Clock::Event, time_ms + self.gap_ms);
        }
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<(), StepError> {
        let Some(window) = self.latest(cx, timer.at_ms - self.gap_ms) else { return Ok(()) };
        if window.end_ms + self.gap_ms > timer.at_ms {
            cx.wake_at(Clock::Event, window.end_ms + self.gap_ms);
        } else {
            let closed = self.open.take(cx, &-window.start_ms).filter(|_| !self.every_update);
            window.emit(closed.map(|(_, folded)| folded), cx);
        }
        Ok(())
    }
}
