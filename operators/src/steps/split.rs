use super::{Failure, Run, Step};
use crate::edges::{Edge, Input};
use crate::record::{Item, append};

/// Sends `Ok` values one way and `Err` values the other.
pub(crate) struct Split<A, B> {
    pub input: Input<Result<A, B>>,
    pub ok: Edge<A>,
    pub err: Edge<B>,
}

impl<A: 'static, B: 'static> Step for Split<A, B> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let mut ok = std::mem::take(run.edges.buffer(self.ok));
        let err = run.edges.buffer(self.err);
        for Item { meta, value } in batch.drain(..) {
            match value {
                Ok(value) => append(&mut ok, Item { meta, value }),
                Err(value) => append(err, Item { meta, value }),
            }
        }
        *run.edges.buffer(self.ok) = ok;
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
