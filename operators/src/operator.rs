//! The trait for a user's own stateful step.

use std::fmt;

use crate::record::{Emitter, Header, Inputs, Origin};
use crate::store::{Slice, StoreId, Stores};
use crate::{Key, State, StepError};

/// A step that sees the records of each key in order, with that key's state.
///
/// One operator serves all threads, so it takes `&self`. Whatever it must remember goes in
/// [`ValueState`](crate::ValueState), [`MapState`](crate::MapState) or
/// [`ListState`](crate::ListState), which commit and roll back with the round. A record may be
/// processed again after an abort or a crash; only its effects on state and output happen once.
///
/// ```
/// # use semel_operators::{Context, Job, Operator, StepError, Text, Topic, ValueState};
/// /// Passes on each sensor's record highs.
/// struct Highs {
///     highest: ValueState<Text, i64>,
/// }
///
/// impl Operator for Highs {
///     type Key = Text;
///     type Input = i64;
///     type Output = (Text, i64);
///
///     fn process(&self, reading: i64, cx: &mut Context<'_, Text, (Text, i64)>) -> Result<(), StepError> {
///         if self.highest.get(cx).is_none_or(|&highest| reading > highest) {
///             self.highest.set(cx, reading);
///             cx.emit((cx.key().clone(), reading));
///         }
///         Ok(())
///     }
/// }
///
/// let job = Job::new("highs");
/// job.read_keyed(&Topic::text("readings"))
///     .process(Highs { highest: job.value_state("highest") })
///     .into_keyed()
///     .write(&Topic::text("highs"));
/// ```
pub trait Operator: Send + Sync + 'static {
    /// What the records are keyed by.
    type Key: Key;
    /// The values that it takes.
    type Input: Send + 'static;
    /// The values that it emits.
    type Output: Send + 'static;

    /// Handles one record. On an error or a panic, all that it emitted or changed for the record is
    /// undone.
    fn process(
        &self,
        input: Self::Input,
        cx: &mut Context<'_, Self::Key, Self::Output>,
    ) -> Result<(), StepError>;
}

/// An operator's view of one record: its key and origin, the key's state, and the way downstream.
pub struct Context<'a, K, Out> {
    pub(crate) key: &'a K,
    pub(crate) out: Emitter<'a, Out>,
    pub(crate) inputs: &'a dyn Inputs,
    pub(crate) state: KeyedStores<'a>,
}

impl<'a, K, Out> Context<'a, K, Out> {
    /// The record's key.
    #[inline]
    pub fn key(&self) -> &'a K {
        self.key
    }

    /// Passes a value on to the next step.
    #[inline]
    pub fn emit(&mut self, value: Out) {
        self.out.emit(value);
    }

    /// The record's timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp_ms(&self) -> i64 {
        self.out.meta.timestamp_ms
    }

    /// Where the input record behind this one was read.
    pub fn origin(&self) -> Origin<'a> {
        self.inputs.origin(self.out.meta.input)
    }

    /// The headers of the input record behind this one, in order.
    pub fn headers(&self) -> Vec<Header<'a>> {
        self.inputs.headers(self.out.meta.input)
    }
}

impl<K, Out> fmt::Debug for Context<'_, K, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("origin", &self.origin()).finish_non_exhaustive()
    }
}

/// The stores, as seen by one step for one record.
pub(crate) struct KeyedStores<'a> {
    pub stores: &'a mut Stores,
    pub step: usize,
    pub record: Option<u64>,
    /// Starts with the record's encoded key, which is `key_len` long.
    pub key: &'a mut Vec<u8>,
    pub key_len: usize,
}

impl KeyedStores<'_> {
    /// A store's slice, and the record's encoded key, to which the caller may append.
    #[inline]
    pub fn open<V: State>(&mut self, store: StoreId) -> (&mut Slice<V>, &mut Vec<u8>) {
        let slice = self.stores.claim(store, self.step);
        slice.savepoint(self.record);
        self.key.truncate(self.key_len);
        (slice, self.key)
    }
}
