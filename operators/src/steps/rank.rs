//! Keeps the rows of each group in order, and passes on the first of them when those change.

use std::collections::hash_map::Entry;

use super::{Failure, Move, Run, Step};
use crate::edges::{Edge, Input};
use crate::raw::Raw;
use crate::record::{Item, Meta};
use crate::store::{KeyBytes, StoreId, after_prefix};
use crate::{Key, State};

/// Bytes that give a row its place in its group, and its value.
pub(crate) type Ranked<V> = (Raw, V);

pub(crate) struct Rank<G, V> {
    input: Input<(G, Move<Ranked<V>>)>,
    /// `None` for a group without rows.
    output: Edge<(G, Option<Vec<V>>)>,
    /// Each row's value, by its group and its place.
    members: StoreId,
    count: usize,
    /// Whether it passes on each change at once.
    eager: bool,
    /// The groups that the round has changed, each with the least of its keys that has.
    changed: Vec<(Meta, G, KeyBytes)>,
    ranks: foldhash::HashMap<G, usize>,
    key: Vec<u8>,
}

impl<G: Key, V: State> Rank<G, V> {
    pub fn new(
        input: Input<(G, Move<Ranked<V>>)>,
        output: Edge<(G, Option<Vec<V>>)>,
        members: StoreId,
        count: usize,
        eager: bool,
    ) -> Self {
        let (changed, ranks, key) = Default::default();
        Self { input, output, members, count, eager, changed, ranks, key }
    }

    fn note(&mut self, meta: Meta, group: &G) {
        match self.ranks.entry(group.clone()) {
            Entry::Occupied(rank) => {
                let (last, _, least) = &mut self.changed[*rank.get()];
                *last = Meta { timestamp_ms: last.timestamp_ms.max(meta.timestamp_ms), ..meta };
                if self.key[..] < least[..] {
                    *least = KeyBytes::from_slice(&self.key);
                }
            }
            Entry::Vacant(rank) => {
                rank.insert(self.changed.len());
                self.changed.push((meta, group.clone(), KeyBytes::from_slice(&self.key)));
            }
        }
    }
}

impl<G: Key, V: State> Step for Rank<G, V> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        for Item { meta, value: (group, moved) } in batch.drain(..) {
            let (old, new) = moved.split();
            let leaves = old.map(|(place, _)| (place, None));
            for (place, value) in leaves.into_iter().chain(new.map(|it| (it.0, Some(it.1)))) {
                self.key.clear();
                group.encode(&mut self.key);
                self.key.extend_from_slice(&place.0);
                run.stores.claim(self.members, run.failures.step).put(&self.key, value);
                self.note(meta, &group);
            }
            if self.eager {
                self.close(run)?;
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        2 * size_of_val(&self.changed[..])
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        self.ranks.clear();
        let (out, members) = (run.edges.buffer(self.output), run.stores.slice::<V>(self.members));
        for (meta, group, least) in self.changed.drain(..) {
            self.key.clear();
            group.encode(&mut self.key);
            let rows = members.range(&self.key, after_prefix(&self.key).as_deref());
            let (keys, first): (Vec<_>, Vec<_>) = rows.take(self.count).unzip();
            // A row that has left the first ones lay before what is now the last of them.
            if keys.get(self.count - 1).is_none_or(|last| least <= *last) {
                run.failures.require(meta.input, run.tally.add(size_of_val(&first[..])))?;
                run.failures.require(meta.input, run.tally.add_owned(&first))?;
                out.push(Item { meta, value: (group, (!first.is_empty()).then_some(first)) });
            }
        }
        Ok(())
    }
}
