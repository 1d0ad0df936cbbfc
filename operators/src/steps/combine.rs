use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::AddAssign;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Failure, Run, Step};
use crate::Key;
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::record::{Item, Meta};
use crate::store::{Bucket, widen};

const NO_SLOT: u32 = u32::MAX;

/// Turns values into amounts and, if allowed, adds up each key's amounts until the round closes, so
/// that a key crosses the shuffle once rather than once for every record.
pub(crate) struct Combine<K, V, A, F> {
    input: Input<(K, V)>,
    output: Edge<(K, A)>,
    amount: Arc<F>,
    combines: bool,
    /// In order of arrival, so that the output does not depend on the hasher's seed.
    partials: Vec<Item<(K, A)>>,
    index: HashTable<Bucket>,
    /// For each item of the batch, its key's hash and the partial that probably has its key.
    guesses: Vec<Bucket>,
    hasher: RandomState,
}

impl<K, V, A, F> Combine<K, V, A, F> {
    pub fn new(input: Input<(K, V)>, output: Edge<(K, A)>, amount: Arc<F>, combines: bool) -> Self {
        let (partials, index, guesses, hasher) = Default::default();
        Self { input, output, amount, combines, partials, index, guesses, hasher }
    }
}

impl<K: Key, V, A: AddAssign, F> Combine<K, V, A, F> {
    /// A look-up is a chain of cache misses. In these short loops those of many items overlap.
    fn guess(&mut self, batch: &[Item<(K, V)>]) {
        let Self { partials, index, guesses, hasher, .. } = self;
        let hashes = batch.iter().map(|item| hasher.hash_one(&item.value.0) as u32);
        guesses.clear();
        guesses.extend(hashes.map(|hash| Bucket { hash, slot: NO_SLOT }));
        for guess in &mut *guesses {
            let found = index.find(widen(guess.hash), |bucket| bucket.hash == guess.hash);
            guess.slot = found.map_or(NO_SLOT, |bucket| bucket.slot);
        }
        for partial in guesses.iter().filter_map(|guess| partials.get(guess.slot as usize)) {
            black_box(partial.meta.timestamp_ms);
        }
    }

    #[inline]
    fn add(&mut self, Bucket { hash, slot }: Bucket, meta: Meta, key: &K, amount: A) {
        let Self { partials, index, .. } = self;
        let has_key = |slot: u32| partials.get(slot as usize).is_some_and(|it| it.value.0 == *key);
        let found = Some(slot).filter(|&slot| has_key(slot)).or_else(|| {
            index.find(widen(hash), |it| it.hash == hash && has_key(it.slot)).map(|it| it.slot)
        });
        if let Some(slot) = found {
            let partial = &mut partials[slot as usize];
            partial.value.1 += amount;
            partial.meta.timestamp_ms = partial.meta.timestamp_ms.max(meta.timestamp_ms);
        } else {
            let slot = u32::try_from(partials.len()).expect("a round holds fewer than 2^32 keys");
            index.insert_unique(widen(hash), Bucket { hash, slot }, |it| widen(it.hash));
            partials.push(Item { meta, value: (key.clone(), amount) });
        }
    }
}

impl<K, V, A, F> Step for Combine<K, V, A, F>
where
    K: Key,
    V: 'static,
    A: AddAssign + Send + 'static,
    F: Fn(&V) -> A + Send + Sync,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let out = run.edges.buffer(self.output);
        if self.combines {
            self.guess(&batch);
        }
        for (at, Item { meta, value: (key, value) }) in batch.iter().enumerate() {
            let amount = match attempt(|| Ok((self.amount)(value))) {
                Ok(amount) => amount,
                Err(error) => {
                    run.failures.report(meta.input, error)?;
                    continue;
                }
            };
            if self.combines {
                self.add(self.guesses[at], *meta, key, amount);
            } else {
                out.push(Item { meta: *meta, value: (key.clone(), amount) });
            }
        }
        batch.clear();
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        size_of_val(&self.partials[..])
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        self.index.clear();
        // Clearing costs the table's capacity, which small rounds must not inherit from a large one.
        self.index.shrink_to(self.partials.len() * 2, |it| widen(it.hash));
        run.edges.buffer(self.output).append(&mut self.partials);
        Ok(())
    }
}
