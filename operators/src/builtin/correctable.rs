//! Fixed windows that are kept for a while after they close, so that late records can correct them.
//!
//! A record corrects a window if its own partition's watermark has closed that. The step may be behind that
//! partition. The record then waits for the window's first result, so that it is a correction either way.

use bytes::Bytes;

use super::window::{Fold, Window, WindowResult};
use super::{Bounds, Buffer, drain, push};
use crate::aside::packed;
use crate::error::{attempt, misuse};
use crate::{
    Clock, Context, Key, MapState, Operator, Payload, Revision, State, StepError, Timer, pack,
};

/// A timer's name is one of these, and then the start of its window.
const CLOSE: char = 'c';
const FORGET: char = 'f';
/// Set in a window's count of results if one of them is a dead letter. If there are later ones, the count
/// outlives the window, since the letter may be sent back at any time.
const HAS_LETTER: u32 = 1 << 31;

pub(crate) struct Corrections<K> {
    pub within_ms: i64,
    /// For each window that has closed, by its start, how many results it has had.
    pub results: MapState<K, i64, u32>,
    /// By their window's start, packed values, each with the watermark that it came behind.
    pub waiting: Buffer<K, (i64, Bytes)>,
}

/// It also serves calendar windows that cannot be corrected.
pub(crate) struct FixedWindows<K, V, A, R> {
    /// The value of each window that is open or correctable, by its start.
    pub values: MapState<K, i64, A>,
    pub bounds: Bounds<K>,
    pub fold: Fold<V, A>,
    pub every_update: bool,
    pub corrections: Option<Corrections<K>>,
    pub result: fn(Revision<A>) -> R,
    pub number_of: fn(&R) -> u32,
}

type Cx<'a, K, R> = Context<'a, K, WindowResult<K, R>>;

impl<K: Key, V: Payload, A: State, R> FixedWindows<K, V, A, R> {
    fn emit(
        &self,
        window: Window,
        revision: Revision<A>,
        watermark_ms: i64,
        cx: &mut Cx<'_, K, R>,
    ) {
        let time_ms = if self.every_update { cx.timestamp_ms() } else { window.end_ms - 1 };
        cx.emit_at(time_ms, watermark_ms, (cx.key().clone(), (window, (self.result)(revision))));
    }

    fn wake(&self, kind: char, window: Window, at_ms: i64, cx: &mut Cx<'_, K, R>) {
        cx.wake_as(Clock::Event, &format!("{kind}{}", window.start_ms), at_ms - 1);
    }

    fn add(&self, window: Window, value: &V, cx: &mut Cx<'_, K, R>) -> Result<(), StepError> {
        let passed_ms = cx.passed_ms();
        if window.end_ms <= passed_ms {
            return self.add_late(window, value, passed_ms, cx);
        }
        let folded = self.values.slot(cx, &window.start_ms);
        let is_new = folded.is_none();
        (self.fold.add)(folded, value)?;
        if let Some(value) = folded.as_ref().filter(|_| self.every_update).cloned() {
            self.emit(window, Revision { number: 0, value }, i64::MIN, cx);
        }
        if is_new {
            self.wake(CLOSE, window, window.end_ms, cx);
        }
        Ok(())
    }

    fn add_late(
        &self,
        window: Window,
        value: &V,
        passed_ms: i64,
        cx: &mut Cx<'_, K, R>,
    ) -> Result<(), StepError> {
        let corrections = self.corrections.as_ref();
        let Some(kept) = corrections.filter(|it| passed_ms < window.end_ms + it.within_ms) else {
            cx.note_late();
            return Ok(());
        };
        let start_ms = window.start_ms;
        let will_close = kept.results.get(cx, &start_ms).is_none()
            && (cx.watermark_ms() < window.end_ms
                || self.values.get(cx, &start_ms).is_some()
                || kept.waiting.get(cx, &(start_ms, 0)).is_some());
        if !will_close {
            return self.correct((window, kept), value, passed_ms, cx);
        }
        if push(kept.waiting, cx, start_ms, (passed_ms, packed(value)?.into())) {
            self.wake(CLOSE, window, window.end_ms, cx);
        }
        Ok(())
    }

    fn correct(
        &self,
        (window, kept): (Window, &Corrections<K>),
        value: &V,
        passed_ms: i64,
        cx: &mut Cx<'_, K, R>,
    ) -> Result<(), StepError> {
        let folded = self.values.slot(cx, &window.start_ms);
        (self.fold.add)(folded, value)?;
        if let Some(value) = folded.clone() {
            let number = self.count_result((window, kept), cx);
            self.emit(window, Revision { number, value }, passed_ms, cx);
        }
        Ok(())
    }

    /// Gives the number of a closed window's next result.
    fn count_result(
        &self,
        (window, kept): (Window, &Corrections<K>),
        cx: &mut Cx<'_, K, R>,
    ) -> u32 {
        let results = kept.results.get_or_insert_with(cx, &window.start_ms, || 0);
        let number = *results & !HAS_LETTER;
        *results += u32::from(number + 1 < HAS_LETTER);
        if number == 0 {
            self.wake(FORGET, window, window.end_ms + kept.within_ms, cx);
        }
        number
    }

    fn close(&self, window: Window, cx: &mut Cx<'_, K, R>) -> Result<(), StepError> {
        let value = match &self.corrections {
            Some(_) => self.values.get(cx, &window.start_ms).cloned(),
            None => self.values.take(cx, &window.start_ms),
        };
        if let Some(value) = value {
            let kept = self.corrections.as_ref();
            let number = kept.map_or(0, |kept| self.count_result((window, kept), cx));
            if !self.every_update {
                self.emit(window, Revision { number, value }, i64::MIN, cx);
            }
        }
        let Some(kept) = &self.corrections else { return Ok(()) };
        let mut waiting = Vec::new();
        drain(kept.waiting, cx, window.start_ms, |it, _| waiting.push(it));
        // What a timer makes is put in the order of its watermarks, which must be that of the revisions.
        waiting.sort_by_key(|(passed_ms, _)| *passed_ms);
        waiting.into_iter().try_for_each(|(passed_ms, value)| {
            let value = attempt(|| pack::read(&value, &pack::keep_all))?;
            self.correct((window, kept), &value, passed_ms, cx)
        })
    }
}

impl<K: Key, V: Payload, A: State, R: Send + 'static> Operator for FixedWindows<K, V, A, R> {
    type Key = K;
    type Input = V;
    type Output = WindowResult<K, R>;

    fn process(&self, value: V, cx: &mut Cx<'_, K, R>) -> Result<(), StepError> {
        let time_ms = cx.event_ms();
        match &self.bounds {
            Bounds::Hopping(hop) => {
                hop.windows(time_ms).try_for_each(|it| self.add(it, &value, cx))
            }
            Bounds::Calendar(_, window) => self.add(window(cx.key(), time_ms)?, &value, cx),
        }
    }

    fn on_timer(&self, timer: Timer<'_>, cx: &mut Cx<'_, K, R>) -> Result<(), StepError> {
        let start_ms = start_of(timer);
        if timer.name.starts_with(CLOSE) {
            return self.close(Window { start_ms, end_ms: timer.at_ms + 1 }, cx);
        }
        self.values.remove(cx, &start_ms);
        if let Some(kept) = &self.corrections
            && kept.results.get(cx, &start_ms).is_some_and(|&it| it <= HAS_LETTER + 1)
        {
            kept.results.remove(cx, &start_ms);
        }
        Ok(())
    }

    fn note_set_aside(&self, timer: Timer<'_>, cx: &mut Cx<'_, K, R>) {
        if let Some(kept) = self.corrections.as_ref().filter(|_| timer.name.starts_with(CLOSE))
            && let Some(results) = kept.results.slot(cx, &start_of(timer))
        {
            *results |= HAS_LETTER;
        }
    }

    fn is_replaced(&self, (_, (window, result)): &Self::Output, cx: &mut Cx<'_, K, R>) -> bool {
        let results = self.corrections.as_ref().and_then(|it| it.results.get(cx, &window.start_ms));
        results.is_some_and(|&it| (it & !HAS_LETTER).saturating_sub(1) > (self.number_of)(result))
    }
}

fn start_of(timer: Timer<'_>) -> i64 {
    let start_ms = timer.name.get(1..).and_then(|start| start.parse().ok());
    start_ms.unwrap_or_else(|| misuse("a stored timer names no window".into()))
}
