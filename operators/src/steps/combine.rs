use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Edge, Failure, Input, Run, Step};
use crate::Key;
use crate::error::attempt;
use crate::record::Item;

/// Turns values into amounts and, if allowed, adds up each key's amounts until the round closes, so
/// that a key crosses the shuffle once rather than once for every record.
pub(crate) struct Combine<K, V, A, F> {
    input: Input<(K, V)>,
    output: Edge<(K, A)>,
    amount: Arc<F>,
    combines: bool,
    /// In order of arrival, so that the output does not depend on the hasher's seed.
    partials: Vec<Item<(K, A)>>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<K, V, A, F> Combine<K, V, A, F> {
    pub fn new(input: Input<(K, V)>, output: Edge<(K, A)>, amount: Arc<F>, combines: bool) -> Self {
        let (partials, index, hasher) = Default::default();
        Self { input, output, amount, combines, partials, index, hasher }
    }
}

impl<K, V, A, F> Step for Combine<K, V, A, F>
where
    K: Key,
    V: 'static,
    A: std::ops::AddAssign + Send + 'static,
    F: Fn(&V) -> A + Send + Sync,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let out = run.edges.buffer(self.output);
        let Self { partials, index, hasher, .. } = self;
        for Item { meta, value: (key, value) } in &batch {
            let amount = match attempt(|| Ok((self.amount)(value))) {
                Ok(amount) => amount,
                Err(error) => {
                    run.failures.report(meta.input, error)?;
                    continue;
                }
            };
            if !self.combines {
                out.push(Item { meta: *meta, value: (key.clone(), amount) });
                continue;
            }
            let hash = hasher.hash_one(key);
            if let Some(&at) = index.find(hash, |&at| partials[at as usize].value.0 == *key) {
                let partial = &mut partials[at as usize];
                partial.value.1 += amount;
                partial.meta.timestamp_ms = partial.meta.timestamp_ms.max(meta.timestamp_ms);
            } else {
                let at = u32::try_from(partials.len()).expect("a round holds fewer than 2^32 keys");
                index
                    .insert_unique(hash, at, |&at| hasher.hash_one(&partials[at as usize].value.0));
                partials.push(Item { meta: *meta, value: (key.clone(), amount) });
            }
        }
        batch.clear();
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        size_of_val(&self.partials[..])
    }

    fn close(&mut self, run: &mut Run<'_>) {
        self.index.clear();
        // Clearing costs the table's capacity, which small rounds must not inherit from a large one.
        self.index.shrink_to(self.partials.len() * 2, |_| 0);
        run.edges.buffer(self.output).append(&mut self.partials);
    }
}
