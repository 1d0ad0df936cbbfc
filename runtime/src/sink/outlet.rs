//! A sink without its types.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use semel_operators::{StepError, Topic};

use super::fault::Fault;
use super::raw::Raw;
use super::store::{Load, Move, Open, Store, unload};
use super::{Batch, Commit, Record, Sink};

/// Gives the records that it can read, and the index of each other one with the cause.
pub(super) type Decode =
    Box<dyn Fn(&[Raw], &Move) -> (Load, Vec<(usize, StepError)>) + Send + Sync>;

/// No user can name it, so none can replace the method of [`Sink`] that makes it.
pub struct Outlet {
    pub(super) store: Box<dyn Store>,
    pub(super) decode: Decode,
}

impl Outlet {
    /// For a store that takes a [`Batch`].
    pub(super) fn of_batches<K: Send + 'static, V: Send + 'static>(
        store: impl Store,
        topic: &Topic<K, V>,
    ) -> Self {
        let topic = topic.clone();
        let decode = move |piece: &[Raw], step: &Move| {
            let (mut records, mut failures) = (Vec::with_capacity(piece.len()), Vec::new());
            for (index, raw) in piece.iter().enumerate() {
                let (partition, offset) = raw.place();
                let decoded = raw
                    .decode(|input, inputs| Ok((topic.decode(input, inputs)?, input.timestamp_ms)));
                match decoded {
                    Ok(((key, value), timestamp_ms)) => {
                        records.push(Record { key, value, partition, offset, timestamp_ms });
                    }
                    Err(error) => failures.push((index, error)),
                }
            }
            (Box::new(Batch { step: step.clone(), records }) as Load, failures)
        };
        Self { store: Box::new(store), decode: Box::new(decode) }
    }

    pub(super) fn of_sink<K: Send + 'static, V: Send + 'static>(
        sink: impl Sink<K, V>,
        topic: &Topic<K, V>,
    ) -> Self {
        Self::of_batches(Single(sink, PhantomData::<fn(K, V)>), topic)
    }
}

/// Files, or a sink of the user's. Its transaction is one batch.
struct Single<S, K, V>(S, PhantomData<fn(K, V)>);

#[async_trait]
impl<K: Send + 'static, V: Send + 'static, S: Sink<K, V>> Store for Single<S, K, V> {
    fn interval(&self) -> Duration {
        self.0.interval()
    }

    async fn positions(&mut self, sinks: &[Arc<str>]) -> Result<BTreeMap<String, String>, Fault> {
        let position = self.0.position(&sinks[0]).await.map_err(Fault::of)?;
        Ok(position.map(|position| (sinks[0].to_string(), position)).into_iter().collect())
    }

    async fn begin<'a>(&'a mut self, moves: &[Move]) -> Result<Option<Box<dyn Open + 'a>>, Fault> {
        let batch = Batch { step: moves[0].clone(), records: Vec::new() };
        Ok(Some(Box::new(Pending { sink: &mut self.0, batch })))
    }
}

struct Pending<'a, S, K, V> {
    sink: &'a mut S,
    batch: Batch<K, V>,
}

#[async_trait]
impl<K: Send + 'static, V: Send + 'static, S: Sink<K, V>> Open for Pending<'_, S, K, V> {
    async fn write(&mut self, _: usize, load: Load) -> Result<(), Fault> {
        self.batch.records.append(&mut unload::<Batch<K, V>>(load).records);
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Commit, Fault> {
        self.sink.commit(self.batch).await.map_err(Fault::of)
    }
}
