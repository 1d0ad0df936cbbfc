//! What travels with a value through a pipeline.

use std::fmt;

/// Finds an input record among those of the open round. Ids grow in the order of reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputId(pub u64);

/// The input records of the open round. Values carry only an [`InputId`], and look up the rest.
pub trait Inputs {
    /// Where the record was read.
    fn origin(&self, id: InputId) -> Origin<'_>;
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
}

impl<T> Emitter<'_, T> {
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
