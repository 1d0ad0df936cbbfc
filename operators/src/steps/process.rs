use std::sync::Arc;

use super::{Edge, Failure, Input, Run, Step};
use crate::error::attempt;
use crate::operator::{Context, KeyedStores};
use crate::record::{Emitter, Item};
use crate::{Key, StepError};

/// Runs a user's operator.
pub(crate) struct Process<K, V, U, F> {
    pub input: Input<(K, V)>,
    pub output: Edge<U>,
    pub process: Arc<F>,
    pub key: Vec<u8>,
}

impl<K, V, U, F> Step for Process<K, V, U, F>
where
    K: Key,
    V: 'static,
    U: 'static,
    F: Fn(V, &mut Context<'_, K, U>) -> Result<(), StepError> + Send + Sync,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let items = run.edges.buffer(self.output);
        for Item { meta, value: (key, value) } in batch.drain(..) {
            self.key.clear();
            key.encode(&mut self.key);
            let record = run.failures.survives().then(|| run.stores.next_record());
            let emitted = items.len();
            let mut context = Context {
                key: &key,
                out: Emitter { items, meta },
                inputs: run.inputs,
                state: KeyedStores {
                    stores: run.stores,
                    step: run.failures.step,
                    record,
                    key_len: self.key.len(),
                    key: &mut self.key,
                },
            };
            if let Err(error) = attempt(|| (self.process)(value, &mut context)) {
                run.failures.report(meta.input, error)?;
                items.truncate(emitted);
                record.into_iter().for_each(|record| run.stores.undo_record(record));
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
