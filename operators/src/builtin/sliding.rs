use super::deferred::{self, Deferred};
use super::spans::Spans;
use super::window::{Fold, Window, WindowResult};
use crate::aside::packed;
use crate::{Clock, Context, Key, MapState, Operator, State, StepError, Timer, pack};

/// Sliding windows. One ends at each record's time, and one where that record has just dropped out.
///
/// A late record has missed the window that would end at it. It joins those that end from its watermark on,
/// once the step has come to that.
pub(crate) struct Sliding<K, V, A> {
    /// The value of each time's records, and the [`Spans`] that they have been merged into.
    pub parts: MapState<K, i64, A>,
    pub deferred: Deferred<K>,
    pub fold: Fold<V, A>,
    pub size_ms: i64,
    pub every_update: bool,
}

impl<K: Key, V: Send + 'static, A: State> Sliding<K, V, A> {
    fn ending_at(&self, end_ms: i64) -> Window {
        Window { start_ms: end_ms - self.size_ms, end_ms }
    }

    fn spans(&self) -> Spans<'_, K, V, A> {
        Spans { store: self.parts, fold: &self.fold, size_ms: self.size_ms }
    }

    /// Adds a record to its time's part, and so to the windows that end from `first_end_ms` on.
    fn add(
        &self,
        (time_ms, first_end_ms): (i64, i64),
        cx: &mut Context<'_, K, WindowResult<K, A>>,
        add: impl FnOnce(&mut Option<A>) -> Result<(), StepError>,
    ) -> Result<(), StepError> {
        let part = self.parts.slot(cx, &time_ms);
        let is_new = part.is_none();
        add(part)?;
        if is_new {
            cx.wake_at(Clock::Event, time_ms + self.size_ms + 1);
        }
        if self.every_update {
            return self.emit_updates((time_ms, first_end_ms), is_new, cx);
        }
        if is_new && time_ms == first_end_ms {
            cx.wake_at(Clock::Event, time_ms);
        }
        Ok(())
    }

    /// Moves on to a timer's time, and gives the window to pass on, if there is one.
    fn advance(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, K, WindowResult<K, A>>,
    ) -> Option<Window> {
        let window = Some(self.ending_at(timer.at_ms)).filter(|_| timer.name != deferred::TIMER)?;
        self.parts.remove(cx, &(window.start_ms - 1));
        (!self.every_update).then_some(window)
    }

    /// Passes on the windows that a record at `time_ms` is in, and the one that it is the first to open.
    fn emit_updates(
        &self,
        (time_ms, first_end_ms): (i64, i64),
        is_new: bool,
        cx: &mut Context<'_, K, WindowResult<K, A>>,
    ) -> Result<(), StepError> {
        let reach_ms = self.size_ms + 1;
        let parts: Vec<_> = self.parts.range(cx, time_ms - reach_ms..=time_ms + reach_ms).collect();
        let ends = parts.iter().flat_map(|&(part_ms, _)| [part_ms, part_ms + reach_ms]);
        let mut ends: Vec<_> =
            ends.filter(|end| (first_end_ms..time_ms + reach_ms).contains(end)).collect();
        ends.sort_unstable();
        ends.dedup();

        // Each of these windows is a run of parts up to the record and a run after it. Building the runs
        // outwards costs one merge for each part, not one for each part of each window.
        let (up_to, after) = parts.split_at(parts.partition_point(|part| part.0 <= time_ms));
        let (mut earlier, mut later) = (Vec::<A>::new(), Vec::<A>::new());
        for (_, part) in up_to.iter().rev() {
            let run = self.fold.merged([part].into_iter().chain(earlier.last()).cloned())?;
            earlier.extend(run);
        }
        for (_, part) in after {
            let run = self.fold.merged(later.last().into_iter().chain([part]).cloned())?;
            later.extend(run);
        }
        for window in ends.into_iter().map(|end_ms| self.ending_at(end_ms)) {
            let before = up_to.len() - up_to.partition_point(|part| part.0 < window.start_ms);
            let behind = after.partition_point(|part| part.0 <= window.end_ms);
            let runs = earlier[..before].last().into_iter().chain(later[..behind].last());
            window.emit(self.fold.merged(runs.cloned())?, cx);
        }
        // A part at its end has opened that window already.
        if is_new && after.last().is_some_and(|part| part.0 < time_ms + reach_ms) {
            self.ending_at(time_ms + reach_ms).emit(later.pop(), cx);
        }
        Ok(())
    }
}

impl<K: Key, V: Send + 'static, A: State> Operator for Sliding<K, V, A> {
    type Key = K;
    type Input = V;
    type Output = WindowResult<K, A>;

    fn process(&self, value: V, cx: &mut Context<'_, K, Self::Output>) -> Result<(), StepError> {
        let (time_ms, passed_ms) = (cx.event_ms(), cx.passed_ms());
        if passed_ms == i64::MIN {
            return self.add((time_ms, time_ms), cx, |part| (self.fold.add)(part, &value));
        }
        cx.note_late();
        if time_ms + self.size_ms >= passed_ms {
            self.deferred.add(&self.fold.part(&value)?, cx)?;
        }
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<(), StepError> {
        // They have been kept as late already, so one that an upgrade has made unreadable can be left out.
        for waiting in self.deferred.take(timer.at_ms, cx) {
            if let Ok(late) = waiting.value() {
                self.add((waiting.time_ms(), timer.at_ms), cx, |it| (self.fold.merge)(it, late))?;
                self.spans().forget(waiting.time_ms(), cx);
            }
        }
        if let Some(window) = self.advance(timer, cx) {
            window.emit(self.spans().close(window, cx)?, cx);
        }
        Ok(())
    }

    /// The window's parts will be gone when its dead letter comes back, so that holds them.
    fn skip_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<Vec<u8>, StepError> {
        self.deferred.take(timer.at_ms, cx);
        let Some(window) = self.advance(timer, cx) else { return packed(&[(); 0]) };
        self.spans().forget(window.start_ms - 1, cx);
        let parts = self.parts.range(cx, window.start_ms..=window.end_ms);
        Ok(packed(&Vec::from_iter(parts.map(|(_, part)| part))).unwrap_or_default())
    }

    fn redo_timer(
        &self,
        timer: Timer<'_>,
        parts: &[u8],
        cx: &mut Context<'_, K, Self::Output>,
    ) -> Result<(), StepError> {
        if parts.is_empty() {
            return Err("the window was too large for its dead letter to keep".into());
        }
        self.ending_at(timer.at_ms)
            .emit(self.fold.merged(pack::read::<Vec<A>>(parts, &pack::keep_all)?)?, cx);
        Ok(())
    }
}
