//! Remembers what each row of a table has put into its group, so that it takes out just that.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Failure, Run, Step};
use crate::edges::{Edge, Input};
use crate::error::{Cause, attempt};
use crate::raw::Raw;
use crate::record::Item;
use crate::store::{KeyBytes, StoreId, ValueType};
use crate::{Key, Payload, StepError, pack};

/// What a change to a row does to one group.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Move<V> {
    In(V),
    Out(V),
    /// The old value and the new one of a row that stays. As two moves, a commit could fall between them.
    Within(V, V),
}

impl<V> Move<V> {
    /// The value that leaves the group, and the one that joins it.
    pub fn split(self) -> (Option<V>, Option<V>) {
        match self {
            Self::In(new) => (None, Some(new)),
            Self::Out(old) => (Some(old), None),
            Self::Within(old, new) => (Some(old), Some(new)),
        }
    }
}

/// A row's encoded group, and then its packed value there. Neither type need be [`State`](crate::State).
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Contribution(Raw);

impl Contribution {
    fn decode<G: Key, U: Payload>(&self) -> Result<(G, U), StepError> {
        let mut bytes = &self.0.0[..];
        let group = G::decode(&mut bytes).ok_or("its group is of another type")?;
        Ok((group, pack::read(bytes, &pack::keep_all)?))
    }

    /// The type of those with these groups and values.
    pub fn value_type<G: Key, U: Payload>() -> ValueType {
        ValueType {
            print: pack::TypePrint::add::<U>,
            check: |format, bytes| {
                attempt(|| format.decode::<Self>(bytes)?.decode::<G, U>().map(drop))
            },
        }
    }
}

/// Turns each row's encoded key, group and value into moves.
pub(crate) struct Contribute<G, V, U, F> {
    input: Input<(KeyBytes, Option<(G, V)>)>,
    output: Edge<(G, Move<U>)>,
    store: StoreId,
    /// What the group needs of a row's encoded key and its value.
    part: Arc<F>,
    encoded: Vec<u8>,
    parts: PhantomData<fn() -> U>,
}

impl<G: Key, V, U: Payload, F: Fn(&[u8], V) -> U> Contribute<G, V, U, F> {
    pub fn new(
        input: Input<(KeyBytes, Option<(G, V)>)>,
        output: Edge<(G, Move<U>)>,
        store: StoreId,
        part: Arc<F>,
    ) -> Self {
        Self { input, output, store, part, encoded: Vec::new(), parts: PhantomData }
    }

    /// With `must_check`, fails if the row could not be taken out of its group again.
    fn encode(
        &mut self,
        key: &[u8],
        (group, value): (G, V),
        must_check: bool,
    ) -> Result<(G, U), StepError> {
        let part = (self.part)(key, value);
        self.encoded.clear();
        group.encode(&mut self.encoded);
        let group_len = self.encoded.len();
        pack::write(&part, &mut self.encoded)?;
        if must_check {
            pack::check::<U>(&self.encoded[group_len..])?;
        }
        Ok((group, part))
    }
}

impl<G: Key, V: 'static, U: Payload, F: Fn(&[u8], V) -> U + Send + Sync> Step
    for Contribute<G, V, U, F>
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (mut batch, step) = (run.edges.take(self.input), run.failures.step);
        let (out, rows) = (run.edges.buffer(self.output), run.stores.claim(self.store, step));
        for (index, Item { meta, value: (key, row) }) in batch.drain(..).enumerate() {
            let moved = attempt(|| {
                let new = row.map(|row| self.encode(&key, row, index == 0)).transpose()?;
                let old = rows.get(&key).map(Contribution::decode::<G, U>).transpose();
                let unreadable =
                    |error| format!("a row's part in its group cannot be read: {error}");
                Ok((old.map_err(|it| StepError::with_cause(Cause::Program, unreadable(it)))?, new))
            });
            let (old, new) = match moved {
                Ok(moved) => moved,
                Err(error) => {
                    run.failures.report(meta.input, error)?;
                    continue;
                }
            };
            rows.put(&key, new.as_ref().map(|_| Contribution(Raw(self.encoded[..].into()))));
            let mut emit = |group, moved| out.push(Item { meta, value: (group, moved) });
            match (old, new) {
                (Some((left, old)), Some((group, new))) if left == group => {
                    emit(group, Move::Within(old, new));
                }
                (old, new) => {
                    old.into_iter().for_each(|(group, old)| emit(group, Move::Out(old)));
                    new.into_iter().for_each(|(group, new)| emit(group, Move::In(new)));
                }
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
