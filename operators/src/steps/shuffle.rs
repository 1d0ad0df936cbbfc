use std::any::Any;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Failure, Run, Step};
use crate::aside::{Held, decode_key};
use crate::edges::{Edge, Edges, Input};
use crate::error::{Cause, attempt};
use crate::key::shard_of;
use crate::record::{InputId, Item, Meta, append, restore_input_order};
use crate::{Key, StepError, pack};

/// A type that can be sent to the shard of its key. Every type with the listed traits is one.
///
/// Within a process a value is handed over in memory. Between instances it goes through a topic, in the
/// format of [`State`](crate::State), so what serde leaves out does not arrive. A type that does not read
/// back what it writes stops the job either way.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent to the shard of its key",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it, or `map_values` to what the step needs"
)]
pub trait Payload: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Payload for T {}

/// Receives what travels with a pair, its encoded key and its encoded value.
pub type WritePair<'a> = dyn FnMut(Meta, &[u8], &[u8]) + 'a;

const FIRST_CHECKED: usize = 16;

type VisitKey<'a> = dyn FnMut(Meta, &[u8]) + 'a;
type Encode = fn(&dyn Any, &mut WritePair<'_>) -> Result<(), (InputId, StepError)>;
type CopyItem<T> = fn(&Item<T>) -> Item<T>;

/// Values on their way to the shard that owns their keys.
pub struct Parcel {
    /// The shard to deliver them to.
    pub shard: u32,
    /// The index in the plan of the shuffle that they cross.
    pub step: usize,
    /// How many there are.
    pub count: usize,
    /// The places of the first and the last, if they are in order.
    bounds: Option<[(InputId, i64); 2]>,
    pub(crate) items: Box<dyn Any + Send>,
    encode: Encode,
    keys: fn(&dyn Any, &mut VisitKey<'_>),
}

impl Parcel {
    fn new<K: Key, V: Payload>(shard: u32, step: usize, items: Vec<Item<(K, V)>>) -> Self {
        let order = |item: &Item<_>| item.meta.order();
        let ends = items.first().zip(items.last()).filter(|_| items.is_sorted_by_key(order));
        let bounds = ends.map(|(first, last)| [first, last].map(order));
        let (count, items) = (items.len(), Box::new(items));
        Self { shard, step, count, bounds, items, encode: encode::<K, V>, keys: keys::<K, V> }
    }

    /// Whether all its values come before all of another's, through the same shuffle.
    pub(crate) fn precedes(&self, next: &Self) -> bool {
        self.step == next.step
            && self.bounds.zip(next.bounds).is_some_and(|(own, next)| own[1] < next[0])
    }

    /// Visits the encoded key of each pair.
    pub fn keys(&self, visit: &mut VisitKey<'_>) {
        (self.keys)(&*self.items, visit);
    }

    /// Encodes the pairs in order, for a shard in another process.
    pub fn encode(&self, write: &mut WritePair<'_>) -> Result<(), Failure> {
        (self.encode)(&*self.items, write).map_err(|(input, error)| Failure {
            step: self.step,
            input: Some(input),
            error,
        })
    }
}

fn pairs<K: Key, V: Payload>(items: &dyn Any) -> &Vec<Item<(K, V)>> {
    items.downcast_ref().expect("a parcel is made with its type")
}

fn keys<K: Key, V: Payload>(items: &dyn Any, visit: &mut VisitKey<'_>) {
    let mut encoded = Vec::new();
    for Item { meta, value: (key, _) } in pairs::<K, V>(items) {
        encoded.clear();
        key.encode(&mut encoded);
        visit(*meta, &encoded);
    }
}

fn encode<K: Key, V: Payload>(
    items: &dyn Any,
    write: &mut WritePair<'_>,
) -> Result<(), (InputId, StepError)> {
    let (mut key, mut value) = (Vec::new(), Vec::new());
    for Item { meta, value: pair } in pairs::<K, V>(items) {
        key.clear();
        value.clear();
        let encoded = attempt(|| {
            pair.0.encode(&mut key);
            pack::write(&pair.1, &mut value)
        });
        encoded.map_err(|error| (meta.input, error))?;
        write(*meta, &key, &value);
    }
    Ok(())
}

/// Moves each pair to the shard of its key, or copies it to every shard.
pub(crate) struct Shuffle<K, V> {
    input: Input<(K, V)>,
    output: Edge<(K, V)>,
    /// Set for a broadcast.
    copy: Option<CopyItem<(K, V)>>,
    /// Whether it feeds a table of each key's latest row, which an outdated dead letter must not reach.
    pub carries_rows: bool,
    outboxes: Vec<Vec<Item<(K, V)>>>,
    /// How many pairs each outbox last held. Starting near that spares the copies of growing.
    last_lens: Vec<usize>,
    /// How many more values to check, besides the first of each pass.
    unchecked: usize,
    key: Vec<u8>,
    /// Where each pair of the batch goes, if to one outbox. Finding all first lets a pair move only once.
    shards: Vec<u32>,
}

impl<K, V> Shuffle<K, V> {
    pub fn new(input: Input<(K, V)>, output: Edge<(K, V)>) -> Self {
        let (outboxes, last_lens, key, shards) = Default::default();
        Self {
            input,
            output,
            copy: None,
            carries_rows: false,
            outboxes,
            last_lens,
            unchecked: FIRST_CHECKED,
            key,
            shards,
        }
    }

    pub fn broadcast(input: Input<(K, V)>, output: Edge<(K, V)>) -> Self
    where
        (K, V): Clone,
    {
        Self { copy: Some(Item::clone), ..Self::new(input, output) }
    }
}

impl<K: Key, V: Payload> Shuffle<K, V> {
    fn deal(&mut self, batch: &mut Vec<Item<(K, V)>>, run: &mut Run<'_>) -> Result<(), Failure> {
        let is_first = !batch.is_empty() && self.outboxes.is_empty();
        if is_first {
            self.last_lens.resize(run.shards as usize, 0);
            self.outboxes.extend(
                self.last_lens
                    .iter()
                    .map(|len| Vec::with_capacity(len + len / 4 + 4 * len.isqrt())),
            );
        }
        let checks = batch.len().min(self.unchecked.max(is_first.into()));
        self.unchecked = self.unchecked.saturating_sub(checks);
        for Item { meta, value: (_, value) } in &batch[..checks] {
            self.check(value).or_else(|error| run.failures.report(meta.input, error))?;
        }
        self.shards.clear();
        for item in &*batch {
            run.failures.require(item.meta.input, run.tally.add_owned(&item.value.1))?;
            self.key.clear();
            let encoded = attempt(|| {
                item.value.0.encode(&mut self.key);
                Ok(())
            });
            let mut shard = u32::MAX;
            match (encoded, self.copy) {
                (Err(error), _) => run.failures.report(item.meta.input, error)?,
                _ if self.carries_rows && self.is_outdated(item.meta.input, run) => {}
                (_, None) => shard = shard_of(&self.key, run.shards),
                (_, Some(copy)) => self.outboxes.iter_mut().for_each(|it| it.push(copy(item))),
            }
            self.shards.push(shard);
        }
        for (&shard, item) in self.shards.iter().zip(batch.drain(..)) {
            if let Some(outbox) = self.outboxes.get_mut(shard as usize) {
                append(outbox, item);
            }
        }
        Ok(())
    }

    /// A few values show most types that would arrive changed through a topic. They are refused in
    /// memory too, or the job would go wrong only when a second instance joins.
    fn check(&mut self, value: &V) -> Result<(), StepError> {
        self.key.clear();
        let is_written = attempt(|| pack::write(value, &mut self.key)).is_ok();
        let checked = if is_written { attempt(|| pack::check::<V>(&self.key)) } else { Ok(()) };
        checked.map_err(|it| {
            StepError::with_cause(Cause::Program, format!("a value cannot be shuffled: {it}"))
        })
    }

    fn is_outdated(&self, input: InputId, run: &Run<'_>) -> bool {
        let mut rows = run.inputs.outdated_rows(input).iter();
        rows.any(|(step, key)| *step == run.failures.step && *key == self.key)
    }
}

impl<K: Key, V: Payload> Step for Shuffle<K, V> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        restore_input_order(run.edges.buffer(self.output));

        let mut batch = run.edges.take(self.input);
        self.deal(&mut batch, run)?;
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn take_back(&mut self, held: &Held, input: InputId, run: &mut Run<'_>) -> Result<(), Failure> {
        match held.pair() {
            Ok(value) => self.deal(&mut vec![Item { meta: held.meta(input), value }], run)?,
            Err(error) => run.failures.refuse_letter(input, &error),
        }
        Ok(())
    }

    fn send(&mut self, step: usize, parcels: &mut Vec<Parcel>) {
        self.last_lens.iter_mut().zip(&self.outboxes).for_each(|(len, items)| *len = items.len());
        let filled = (0..).zip(self.outboxes.drain(..)).filter(|(_, items)| !items.is_empty());
        parcels.extend(filled.map(|(shard, items)| Parcel::new(shard, step, items)));
    }

    fn receive(&mut self, items: Box<dyn Any + Send>, edges: &mut Edges) {
        let mut items: Vec<Item<(K, V)>> = *items.downcast().expect("its twin packed the parcel");
        match edges.buffer(self.output) {
            buffer if buffer.is_empty() => *buffer = items,
            buffer => buffer.append(&mut items),
        }
    }

    fn receive_encoded(
        &mut self,
        meta: Meta,
        [key, value]: [&[u8]; 2],
        edges: &mut Edges,
    ) -> Result<(), StepError> {
        let pair = attempt(|| Ok((decode_key(key)?, pack::read_of_peer(value)?)));
        let value = pair.map_err(|error| {
            let way_out = "let the earlier version of the job drain before changing this type";
            StepError::with_cause(
                Cause::Program,
                format!("cannot read a shuffled value: {error}; {way_out}"),
            )
        })?;
        edges.buffer(self.output).push(Item { meta, value });
        Ok(())
    }
}
