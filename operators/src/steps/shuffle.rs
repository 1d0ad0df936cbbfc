use std::any::Any;

use super::{Edge, Edges, Failure, Input, Run, Step};
use crate::Key;
use crate::error::attempt;
use crate::key::shard_of;
use crate::record::{Item, restore_input_order};

/// Values on their way to the shard that owns their keys.
#[derive(Debug)]
pub struct Parcel {
    /// The shard to deliver them to.
    pub shard: u32,
    pub(crate) step: usize,
    pub(crate) items: Box<dyn Any + Send>,
}

/// Moves each pair to the shard of its key.
pub(crate) struct Shuffle<K, V> {
    input: Input<(K, V)>,
    output: Edge<(K, V)>,
    outboxes: Vec<Vec<Item<(K, V)>>>,
    key: Vec<u8>,
}

impl<K, V> Shuffle<K, V> {
    pub fn new(input: Input<(K, V)>, output: Edge<(K, V)>) -> Self {
        Self { input, output, outboxes: Vec::new(), key: Vec::new() }
    }
}

impl<K: Key, V: Send + 'static> Step for Shuffle<K, V> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        restore_input_order(run.edges.buffer(self.output));

        let mut batch = run.edges.take(self.input);
        if !batch.is_empty() {
            self.outboxes.resize_with(run.shards as usize, Vec::new);
        }
        for item in batch.drain(..) {
            self.key.clear();
            let encoded = attempt(|| {
                item.value.0.encode(&mut self.key);
                Ok(())
            });
            match encoded {
                Ok(()) => self.outboxes[shard_of::<K>(&self.key, run.shards) as usize].push(item),
                Err(error) => run.failures.report(item.meta.input, error)?,
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn send(&mut self, step: usize, parcels: &mut Vec<Parcel>) {
        let filled = (0..).zip(self.outboxes.drain(..)).filter(|(_, items)| !items.is_empty());
        parcels.extend(filled.map(|(shard, items)| Parcel { shard, step, items: Box::new(items) }));
    }

    fn receive(&mut self, items: Box<dyn Any + Send>, edges: &mut Edges) {
        unpack(items, edges.buffer(self.output));
    }
}

fn unpack<T: 'static>(items: Box<dyn Any + Send>, buffer: &mut Vec<Item<T>>) {
    let mut items: Vec<Item<T>> = *items.downcast().expect("its twin packed the parcel");
    if buffer.is_empty() {
        *buffer = items;
    } else {
        buffer.append(&mut items);
    }
}

/// Copies each value to every shard.
pub(crate) struct Broadcast<T> {
    input: Input<T>,
    output: Edge<T>,
    outbox: Vec<Item<T>>,
    shards: u32,
}

impl<T> Broadcast<T> {
    pub fn new(input: Input<T>, output: Edge<T>) -> Self {
        Self { input, output, outbox: Vec::new(), shards: 0 }
    }
}

impl<T: Clone + Send + 'static> Step for Broadcast<T> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        restore_input_order(run.edges.buffer(self.output));
        self.outbox.append(&mut run.edges.take(self.input));
        self.shards = run.shards;
        Ok(())
    }

    fn send(&mut self, step: usize, parcels: &mut Vec<Parcel>) {
        let items = std::mem::take(&mut self.outbox);
        if !items.is_empty() {
            let parcel = |shard| Parcel { shard, step, items: Box::new(items.clone()) };
            parcels.extend((0..self.shards).map(parcel));
        }
    }

    fn receive(&mut self, items: Box<dyn Any + Send>, edges: &mut Edges) {
        unpack(items, edges.buffer(self.output));
    }
}
