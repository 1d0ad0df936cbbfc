//! Records that wait until the watermark has passed a time. What an operator knows by then depends on the
//! input alone. What it knows when a record arrives depends on how far other partitions have been read.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Buffer, drain, push};
use crate::aside::packed;
use crate::context::FoundLate;
use crate::error::attempt;
use crate::graph::Graph;
use crate::placement::Placement;
use crate::record::StoredOrigin;
use crate::store::Layout;
use crate::{Clock, Context, Key, MapState, Payload, StepError, pack};

/// The name of the timers that end a wait.
pub(super) const TIMER: &str = "deferred";

pub(crate) struct Deferred<K>(Buffer<K, Waiting>);

/// A record's event time, its origin, and its value in the format of state, since it need not be `Clone`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Waiting(i64, Option<StoredOrigin>, Bytes);

impl<K: Key> Deferred<K> {
    /// Declares the store for the step whose first is `name`.
    pub fn declare(graph: &mut Graph, name: &str) -> Self {
        let store = graph.add_part::<(K, (i64, u32)), Waiting>(name, "deferred", Layout::Plain);
        graph.place(&[store], Placement::by::<K>());
        Self(MapState::of(store))
    }

    /// Keeps a value for the present record, until its time or the watermark that it came behind.
    pub(super) fn add<Out>(
        &self,
        value: &impl Serialize,
        cx: &mut Context<'_, K, Out>,
    ) -> Result<(), StepError> {
        let until_ms = cx.event_ms().max(cx.passed_ms());
        let waiting = Waiting(cx.event_ms(), cx.origin().map(Into::into), packed(value)?.into());
        if push(self.0, cx, until_ms, waiting) {
            cx.wake_as(Clock::Event, TIMER, until_ms);
        }
        Ok(())
    }

    /// Takes those that waited until a time, in an order that does not depend on their arrival.
    pub(super) fn take<Out>(&self, until_ms: i64, cx: &mut Context<'_, K, Out>) -> Vec<Waiting> {
        let mut all = Vec::new();
        drain(self.0, cx, until_ms, |waiting, _| all.push(waiting));
        all.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        all
    }

    pub(super) fn is_empty<Out>(&self, cx: &mut Context<'_, K, Out>) -> bool {
        self.0.range_of(cx, .., |_| ()).next().is_none()
    }
}

impl Waiting {
    pub fn time_ms(&self) -> i64 {
        self.0
    }

    pub fn value<V: Payload>(&self) -> Result<V, StepError> {
        attempt(|| pack::read(&self.2, &pack::keep_all))
            .map_err(|error| format!("a record that waited for the watermark: {error}").into())
    }

    /// Has the record kept as one that came too late for the timer that is firing.
    pub fn note_late<K, Out>(self, cx: &mut Context<'_, K, Out>) {
        let (Self(timestamp_ms, origin, value), watermark_ms) = (self, cx.timestamp_ms());
        let late = FoundLate { origin, timestamp_ms, watermark_ms, value: value.into() };
        cx.extras.found_late.push(late);
    }
}
