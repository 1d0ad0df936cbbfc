use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::steps::add_to;
use crate::{Context, Key, Number, State, StepError};

/// A span of event time, in milliseconds since the Unix epoch.
///
/// Tumbling, hopping and calendar windows stop just before their end. Sliding and session windows include it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Where it starts.
    pub start_ms: i64,
    /// Where it ends.
    pub end_ms: i64,
}

/// A result of a window that is [correctable](crate::Windowed::correctable).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision<A> {
    /// 0 for the window's first result. Each correction has the next number, and replaces those before it.
    pub number: u32,
    /// The window's whole value.
    pub value: A,
}

impl Key for Window {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.start_ms, self.end_ms).encode(out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Key::decode(input).map(|(start_ms, end_ms)| Self { start_ms, end_ms })
    }

    fn shape() -> String {
        "window".into()
    }
}

pub(super) type WindowResult<K, A> = (K, (Window, A));

impl Window {
    /// Passes on the window's value, if it has one.
    pub(super) fn emit<K: Key, A>(
        self,
        value: Option<A>,
        cx: &mut Context<'_, K, WindowResult<K, A>>,
    ) {
        if let Some(value) = value {
            cx.emit((cx.key().clone(), (self, value)));
        }
    }
}

type Add<V, A> = dyn Fn(&mut Option<A>, &V) -> Result<(), StepError> + Send + Sync;
type Merge<A> = dyn Fn(&mut Option<A>, A) -> Result<(), StepError> + Send + Sync;

/// How records become a window's value. An empty window has none.
pub(crate) struct Fold<V, A> {
    pub(super) add: Box<Add<V, A>>,
    /// Adds a later part.
    pub(super) merge: Box<Merge<A>>,
}

impl<V: State> Fold<V, V> {
    /// Merges later values into the first.
    pub fn reduce(merge: impl Fn(&mut V, V) + Send + Sync + 'static) -> Self {
        let merge = Arc::new(move |kept: &mut Option<V>, value| {
            match kept {
                Some(kept) => merge(kept, value),
                None => *kept = Some(value),
            }
            Ok(())
        });
        let add = merge.clone();
        Self::new(move |kept, value: &V| add(kept, value.clone()), move |a, b| merge(a, b))
    }
}

impl<V, A> Fold<V, A> {
    fn new(
        add: impl Fn(&mut Option<A>, &V) -> Result<(), StepError> + Send + Sync + 'static,
        merge: impl Fn(&mut Option<A>, A) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Self {
        Self { add: Box::new(add), merge: Box::new(merge) }
    }

    /// Adds up an amount from each value.
    pub fn sum(amount: impl Fn(&V) -> A + Send + Sync + 'static) -> Self
    where
        A: Number,
    {
        let add = move |sum: &mut Option<A>, value: &V| add_to(sum, amount(value).widen());
        Self::new(add, |sum, other: A| add_to(sum, other.widen()))
    }

    /// Adds values to a copy of `initial`.
    pub fn starting_with(
        initial: A,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
        merge: impl Fn(&mut A, A) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Self
    where
        A: State,
    {
        let add = move |folded: &mut Option<A>, value: &V| {
            add(folded.get_or_insert_with(|| initial.clone()), value);
            Ok(())
        };
        Self::new(add, move |folded, later| match folded {
            Some(folded) => merge(folded, later),
            None => {
                *folded = Some(later);
                Ok(())
            }
        })
    }

    /// The same, for windows that never merge.
    pub fn unmerged(initial: A, add: impl Fn(&mut A, &V) + Send + Sync + 'static) -> Self
    where
        A: State,
    {
        Self::starting_with(initial, add, |_, _| Err("fixed windows do not merge".into()))
    }

    /// The value of a window with just this record.
    pub(super) fn part(&self, value: &V) -> Result<A, StepError> {
        let mut part = None;
        (self.add)(&mut part, value)?;
        Ok(part.expect("a window with a record has a value"))
    }

    /// Merges parts that are in the order of their times.
    pub(super) fn merged(
        &self,
        parts: impl IntoIterator<Item = A>,
    ) -> Result<Option<A>, StepError> {
        let mut whole = None;
        parts.into_iter().try_for_each(|part| (self.merge)(&mut whole, part))?;
        Ok(whole)
    }
}
