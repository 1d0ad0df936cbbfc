use super::Hop;
use super::window::{Fold, Window, WindowResult};
use crate::{Clock, Context, Key, MapState, Operator, State, StepError, Timer};

/// Tumbling and hopping windows.
pub(crate) struct Hopping<K, V, A> {
    /// Each open window's value, by its start.
    pub open: MapState<K, i64, A>,
    pub fold: Fold<V, A>,
    pub hop: Hop,
    pub every_update: bool,
}

impl<K: Key, V: Send + 'static, A: State> Operator for Hopping<K, V, A> {
    type Key = K;
    type Input = V;
    type Output = WindowResult<K, A>;

    fn process(&self, value: V, cx: &mut Context<'_, K, Self::Output>) -> Result<(), StepError> {
        for window in self.hop.windows(cx.event_ms()) {
            if window.end_ms <= cx.passed_ms() {
                cx.note_late();
                continue;
            }
            let folded = self.open.slot(cx, &window.start_ms);
            let is_new = folded.is_none();
            (self.fold.add)(folded, &value)?;
            if self.every_update {
                window.emit(folded.clone(), cx);
            }
            if is_new {
                cx.wake_at(Clock::Event, window.end_ms - 1);
            }
        }
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<(), StepError> {
        let window =
            Window { start_ms: timer.at_ms + 1 - self.hop.size_ms, end_ms: timer.at_ms + 1 };
        window.emit(self.open.take(cx, &window.start_ms).filter(|_| !self.every_update), cx);
        Ok(())
    }
}
