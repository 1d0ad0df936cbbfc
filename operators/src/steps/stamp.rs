use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::StepError;
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::time::MAX_TIME_MS;

/// Gives each value its event time, moves its partition's watermark, and sets the late ones apart.
pub(crate) struct Stamp<T, F> {
    pub input: Input<T>,
    pub on_time: Edge<T>,
    pub late: Edge<T>,
    pub extract: Arc<F>,
    pub lateness_ms: i64,
    pub max_future_ms: i64,
}

impl<T: 'static, F: Fn(&T, i64) -> i64 + Send + Sync> Step for Stamp<T, F> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let mut on_time = std::mem::take(run.edges.buffer(self.on_time));
        let latest_ms = run.time.now_ms.saturating_add(self.max_future_ms).min(MAX_TIME_MS);
        for mut item in batch.drain(..) {
            let extracted = attempt(|| match (self.extract)(&item.value, item.meta.timestamp_ms) {
                time_ms if (0..=latest_ms).contains(&time_ms) => Ok(time_ms),
                time_ms => Err(implausible(time_ms, run.time.now_ms)),
            });
            match extracted {
                Ok(time_ms) => item.meta.timestamp_ms = time_ms,
                Err(error) => {
                    run.failures.report(item.meta.input, error)?;
                    continue;
                }
            }
            let watermark = &mut *run.partition_watermark;
            if item.meta.timestamp_ms < *watermark {
                run.edges.buffer(self.late).push(item);
            } else {
                *watermark = (item.meta.timestamp_ms - self.lateness_ms).max(*watermark);
                on_time.push(item);
            }
        }
        *run.edges.buffer(self.on_time) = on_time;
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}

#[cold]
fn implausible(time_ms: i64, now_ms: i64) -> StepError {
    if time_ms < 0 {
        return format!("its event time, {time_ms} ms, is before 1970").into();
    }
    let hours = time_ms.saturating_sub(now_ms) / 3_600_000;
    format!("its event time, {time_ms} ms, is {hours} h ahead of the clock: more than `max_future`")
        .into()
}
