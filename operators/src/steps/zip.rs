use super::{Failure, Run, Step};
use crate::edges::{Edge, Input};
use crate::record::Item;

/// Gives what an operator has emitted the keys that it had at the time.
pub(crate) struct Zip<K, V> {
    pub keys: Input<K>,
    pub values: Input<V>,
    pub output: Edge<(K, V)>,
}

impl<K: 'static, V: 'static> Step for Zip<K, V> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (mut keys, mut values) = (run.edges.take(self.keys), run.edges.take(self.values));
        let pair =
            |(key, Item { meta, value }): (Item<K>, _)| Item { meta, value: (key.value, value) };
        run.edges.buffer(self.output).extend(keys.drain(..).zip(values.drain(..)).map(pair));
        run.edges.recycle(self.keys, keys);
        run.edges.recycle(self.values, values);
        Ok(())
    }
}
