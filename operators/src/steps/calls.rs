use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Failure, Run, Step};
use crate::call::{Answer, Call, CallOrigin, Completion, Request};
use crate::edges::{Edge, Input};
use crate::error::{attempt, misuse};
use crate::record::{Item, Meta};
use crate::store::StoreId;
use crate::time::Alarms;
use crate::{Key, State};

/// What is stored beside a pending call's value, under its key and its number.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pending(i64, Option<CallOrigin>);

/// Keeps each record as a pending call, and passes on the call's result when the runtime brings it.
pub(crate) struct Calls<K, V, R> {
    input: Input<(K, V)>,
    output: Edge<(K, R)>,
    call: Arc<Call<K, V, R>>,
    pending: StoreId,
    /// Holds the number of the shard's last call, under the empty key.
    counter: StoreId,
    /// The stored key of each pending call, by its number.
    keys: foldhash::HashMap<u64, Bytes>,
    /// How many pending calls have each timestamp.
    timestamps: BTreeMap<i64, usize>,
    requests: Vec<Request>,
}

impl<K: Key, V: State, R: Send + 'static> Calls<K, V, R> {
    pub fn new(
        input: Input<(K, V)>,
        output: Edge<(K, R)>,
        call: Arc<Call<K, V, R>>,
        [pending, counter]: [StoreId; 2],
    ) -> Self {
        let (keys, timestamps, requests) = Default::default();
        Self { input, output, call, pending, counter, keys, timestamps, requests }
    }

    fn request(&mut self, stored_key: &[u8], (pending, value): (Pending, V), run: &Run<'_>) {
        let Pending(timestamp_ms, origin) = pending;
        let (key, number) = decode::<K>(stored_key);
        self.keys.insert(number, Bytes::copy_from_slice(stored_key));
        *self.timestamps.entry(timestamp_ms).or_default() += 1;
        let start = self.call.start.clone();
        self.requests.push(Request {
            step: run.failures.step,
            shard: run.shard,
            number,
            key: stored_key[..stored_key.len() - size_of::<u64>()].to_vec(),
            origin,
            start: Box::new(move |attempt| {
                let reply = start(key.clone(), value.clone(), attempt);
                Box::pin(async { Ok(Box::new(reply.await?) as Answer) })
            }),
        });
    }
}

fn decode<K: Key>(mut stored_key: &[u8]) -> (K, u64) {
    let decoded = Key::decode(&mut stored_key);
    decoded.unwrap_or_else(|| {
        misuse(format!("a call's key is not a `{}`", std::any::type_name::<K>()))
    })
}

impl<K: Key, V: State, R: Send + 'static> Step for Calls<K, V, R> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (mut batch, mut stored_key) = (run.edges.take(self.input), Vec::new());
        for Item { meta, value: (key, value) } in batch.drain(..) {
            let last = run.stores.slice::<u64>(self.counter).edit(&[]).0.get_or_insert(0);
            *last += 1;
            stored_key.clear();
            (key, *last).encode(&mut stored_key);
            let origin = run.inputs.origin(meta.input);
            let origin = origin.map(|at| (at.topic.into(), at.partition, at.offset));
            let entry = (Pending(meta.timestamp_ms, origin), value);
            run.stores.slice(self.pending).put(&stored_key, Some(entry.clone()));
            self.request(&stored_key, entry, run);
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn alarms(&self) -> Alarms {
        let hold_ms = self.timestamps.first_key_value().map_or(i64::MAX, |(&first, _)| first);
        Alarms { hold_ms, ..Alarms::NONE }
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        let mut entries = Vec::new();
        let pending = run.stores.slice::<(Pending, V)>(self.pending);
        pending.for_each(|key, entry| entries.push((key.to_vec(), entry.clone())));
        entries.sort_by_cached_key(|(key, _)| decode::<K>(key).1);
        for (key, entry) in entries {
            self.request(&key, entry, run);
        }
    }

    fn take_requests(&mut self, requests: &mut Vec<Request>) {
        requests.append(&mut self.requests);
    }

    fn complete(&mut self, completion: Completion, run: &mut Run<'_>) -> Result<(), Failure> {
        let Completion { number, input, result, .. } = completion;
        let stored_key = self.keys.remove(&number).expect("a request is completed once");
        let pending = run.stores.slice::<(Pending, V)>(self.pending).take(&stored_key);
        // It is missing only if the local copy failed, which the engine reports.
        let Some((Pending(timestamp_ms, _), value)) = pending else { return Ok(()) };
        match self.timestamps.get_mut(&timestamp_ms) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.timestamps.remove(&timestamp_ms),
        }
        let result = match (result, &self.call.fallback) {
            (Ok(answer), _) => Ok(*answer.downcast().expect("this step's request made it")),
            (Err(error), Some(fallback)) => attempt(|| Ok(fallback(value, error))),
            (Err(error), None) => Err(error),
        };
        match result {
            Ok(result) => {
                let (meta, key) = (Meta { input, timestamp_ms }, decode::<K>(&stored_key).0);
                run.edges.buffer(self.output).push(Item { meta, value: (key, result) });
                Ok(())
            }
            Err(error) => run.failures.report(input, error),
        }
    }
}
