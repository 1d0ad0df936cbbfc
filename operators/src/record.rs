//! What travels with a value through a pipeline.

use std::fmt;

/// Finds an input record among those of the open round. Ids grow in the order of reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputId(pub u64);

impl InputId {
    /// For a value that a timer made.
    pub const NONE: Self = Self(0);
}

/// The input records of the open round. Values carry only an [`InputId`], and look up the rest.
pub trait Inputs {
    /// Where the record was read.
    fn origin(&self, id: InputId) -> Option<Origin<'_>>;
    /// The record's headers, in order.
    fn headers(&self, id: InputId) -> Vec<Header<'_>>;
}

/// The place of the input record that a value stems from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The input topic.
    pub topic: &'a str,
    /// The partition of that topic.
    pub partition: u32,
    /// The record's offset in that partition.
    pub offset: i64,
}

impl<'a> Origin<'a> {
    /// The record at `offset` of a partition.
    pub fn new(topic: &'a str, partition: u32, offset: i64) -> Self {
        Self { topic, partition, offset }
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {}, partition {}, offset {}", self.topic, self.partition, self.offset)
    }
}

/// A record header: its name, and its value, which may be null.
pub type Header<'a> = (&'a str, Option<&'a [u8]>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Meta {
    pub input: InputId,
    pub timestamp_ms: i64,
}

/// What is known of a value besides the value itself.
#[derive(Clone, Copy)]
pub struct Metadata<'a> {
    pub(crate) meta: Meta,
    pub(crate) inputs: &'a dyn Inputs,
}

impl<'a> Metadata<'a> {
    /// The event time if the stream has one, and else the record's timestamp, in milliseconds since the
    /// Unix epoch. What a timer makes has the timer's time.
    pub fn timestamp_ms(&self) -> i64 {
        self.meta.timestamp_ms
    }

    /// Where the input record behind the value was read. What a timer or a closing window makes has none.
    pub fn origin(&self) -> Option<Origin<'a>> {
        self.inputs.origin(self.meta.input)
    }

    /// The headers of that record, in order. They do not outlive a wait: after a timer, a window or an
    /// asynchronous call there are none.
    pub fn headers(&self) -> Vec<Header<'a>> {
        self.inputs.headers(self.meta.input)
    }
}

impl fmt::Debug for Metadata<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metadata")
            .field("timestamp_ms", &self.timestamp_ms())
            .field("origin", &self.origin())
            .finish_non_exhaustive()
    }
}

/// A value from one of two streams; see [`Keyed::either`](crate::Keyed::either).
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Either<L, R> {
    /// From the first stream.
    Left(L),
    /// From the second stream.
    Right(R),
}

#[derive(Clone)]
pub(crate) struct Item<T> {
    pub meta: Meta,
    pub value: T,
}

/// Puts items that took different paths back in the order of their input records.
pub(crate) fn restore_input_order<T>(items: &mut [Item<T>]) {
    if !items.is_sorted_by_key(|item| item.meta.input) {
        items.sort_by_key(|item| item.meta.input);
    }
}

/// Takes the values that a step makes from one record.
pub struct Emitter<'a, T> {
    pub(crate) items: &'a mut Vec<Item<T>>,
    pub(crate) meta: Meta,
    pub(crate) inputs: &'a dyn Inputs,
}

impl<'a, T> Emitter<'a, T> {
    /// The timestamp, origin and headers of the value at hand.
    pub fn metadata(&self) -> Metadata<'a> {
        Metadata { meta: self.meta, inputs: self.inputs }
    }

    /// Passes a value on to the next step.
    #[inline]
    pub fn emit(&mut self, value: T) {
        self.items.push(Item { meta: self.meta, value });
    }
}

impl<T> Extend<T> for Emitter<'_, T> {
    #[inline]
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        values.into_iter().for_each(|value| self.emit(value));
    }
}

impl<T> fmt::Debug for Emitter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}
