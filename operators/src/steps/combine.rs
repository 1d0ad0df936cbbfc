use std::hint::black_box;
use std::ops::AddAssign;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::{Failure, Run, Step};
use crate::Key;
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::key::quick_hash;
use crate::record::{InputId, Item, Meta, append};

const FREE: u32 = u32::MAX;

/// What each of a key's records touches.
#[repr(C)]
struct Partial<K, A> {
    watermark_ms: i64,
    key: K,
    amount: A,
    timestamp_ms: i64,
}

/// Turns values into amounts and, if allowed, adds up each key's amounts until the round closes, so
/// that a key crosses the shuffle once rather than once for every record.
pub(crate) struct Combine<K, V, A, F> {
    input: Input<(K, V)>,
    output: Edge<(K, A)>,
    amount: Arc<F>,
    combines: bool,
    /// In order of arrival, so that the output does not depend on the hasher's seed.
    partials: Vec<Partial<K, A>>,
    /// Each one's first record.
    firsts: Vec<InputId>,
    /// Slots of partials, each at the first free place from that of its key's hash.
    index: Vec<u32>,
    /// That place, for each item of the batch.
    places: Vec<usize>,
    hasher: RandomState,
}

impl<K, V, A, F> Combine<K, V, A, F> {
    pub fn new(input: Input<(K, V)>, output: Edge<(K, A)>, amount: Arc<F>, combines: bool) -> Self {
        let (partials, firsts, index, places, hasher) = Default::default();
        Self { input, output, amount, combines, partials, firsts, index, places, hasher }
    }
}

impl<K: Key, V, A: AddAssign, F> Combine<K, V, A, F> {
    /// A look-up is a chain of cache misses. These loops have no branch, so those of many items overlap.
    fn prefetch(&mut self, batch: &[Item<(K, V)>]) {
        self.make_room(self.partials.len() + batch.len());
        let Self { partials, index, places, hasher, .. } = self;
        let mask = index.len() - 1;
        places.clear();
        places.extend(batch.iter().map(|item| quick_hash(hasher, &item.value.0) as usize & mask));
        let Some(last) = partials.len().checked_sub(1) else { return };
        let slot = |&place: &usize| &partials[(index[place] as usize).min(last)];
        // A partial may lie in two cache lines.
        let ends = |it: &Partial<K, A>| it.watermark_ms ^ it.timestamp_ms;
        black_box(places.iter().map(slot).fold(0, |any, partial| any ^ ends(partial)));
    }

    /// Keeps at least half of the index free.
    fn make_room(&mut self, keys: usize) {
        if self.index.len() <= keys * 2 {
            self.index = vec![FREE; (keys * 4).next_power_of_two()];
            let mask = self.index.len() - 1;
            for (slot, partial) in (0..).zip(&self.partials) {
                let mut place = quick_hash(&self.hasher, &partial.key) as usize & mask;
                while self.index[place] != FREE {
                    place = (place + 1) & mask;
                }
                self.index[place] = slot;
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, mut place: usize, meta: &Meta, key: &K, amount: A) {
        while let Some(partial) = self.partials.get_mut(self.index[place] as usize) {
            if partial.key == *key {
                partial.amount += amount;
                partial.timestamp_ms = partial.timestamp_ms.max(meta.timestamp_ms);
                return;
            }
            place = (place + 1) & (self.index.len() - 1);
        }
        self.index[place] = u32::try_from(self.partials.len()).expect("a round has fewer keys");
        let Meta { input, timestamp_ms, watermark_ms } = *meta;
        append(
            &mut self.partials,
            Partial { watermark_ms, key: key.clone(), amount, timestamp_ms },
        );
        self.firsts.push(input);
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
        if self.combines && !batch.is_empty() {
            self.prefetch(&batch);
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
                self.add(self.places[at], meta, key, amount);
            } else {
                out.push(Item { meta: *meta, value: (key.clone(), amount) });
            }
        }
        batch.clear();
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.partials.len() * size_of::<Item<(K, A)>>()
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        // Clearing costs the index's size, which small rounds must not inherit from a large one.
        self.index.truncate((self.partials.len() * 4).next_power_of_two());
        self.index.fill(FREE);
        let item = |(Partial { watermark_ms, key, amount, timestamp_ms }, input)| Item {
            meta: Meta { input, timestamp_ms, watermark_ms },
            value: (key, amount),
        };
        let partials = self.partials.drain(..).zip(self.firsts.drain(..));
        run.edges.buffer(self.output).extend(partials.map(item));
        Ok(())
    }
}
