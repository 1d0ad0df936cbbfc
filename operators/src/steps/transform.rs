use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::StepError;
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::record::{Emitter, Item};

/// Turns each value into any number of others, without state.
pub(crate) struct Transform<T, U, F> {
    pub input: Input<T>,
    pub output: Edge<U>,
    pub apply: Arc<F>,
}

impl<T, U, F> Step for Transform<T, U, F>
where
    T: 'static,
    U: 'static,
    F: Fn(T, &mut Emitter<'_, U>) -> Result<(), StepError> + Send + Sync,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let items = run.edges.buffer(self.output);
        for Item { meta, value } in batch.drain(..) {
            let emitted = items.len();
            let mut out = Emitter { items, meta, inputs: run.inputs };
            if let Err(error) = attempt(|| (self.apply)(value, &mut out)) {
                items.truncate(emitted);
                run.failures.report(meta.input, error)?;
            }
            if items.len() > emitted + 1 {
                run.failures.require(meta.input, run.tally.add(size_of_val(&items[emitted..])))?;
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
