//! What travels with a value through a pipeline.

use std::fmt;
use std::mem::ManuallyDrop;

/// Finds an input record among those of the open round. Ids are odd, and grow in the order of reading.
///
/// What an event timer makes has an even id, which only gives its place among the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputId(u64);

impl InputId {
    /// For what an event timer makes in a pass without records.
    pub(crate) const EVENT_TIMER: Self = Self(0);
    /// For what a wall-clock timer makes.
    pub(crate) const WALL_TIMER: Self = Self(1);

    /// The record at a place, below 2^31, in one of the round's sources, which count from 1.
    #[inline]
    pub fn new(source: u32, place: u32) -> Self {
        Self(u64::from(source) << 32 | u64::from(place) << 1 | 1)
    }

    /// What [`new`](Self::new) was given, unless a timer made the value.
    #[inline]
    pub fn parts(self) -> Option<(u32, u32)> {
        let source = (self.0 >> 32) as u32;
        (source > 0 && self.0 & 1 == 1).then_some((source, self.0 as u32 >> 1))
    }

    /// For what an event timer makes just before this record.
    pub(crate) fn just_before(self) -> Self {
        Self(self.0 & !1)
    }
}

/// The input records of the open round. Values carry only an [`InputId`], and look up the rest.
pub trait Inputs {
    /// Where the record was read.
    fn origin(&self, id: InputId) -> Option<Origin<'_>>;
    /// The record's headers, in order.
    fn headers(&self, id: InputId) -> Vec<Header<'_>>;
    /// Whether the round has the input record itself, and not only its origin.
    fn has_original(&self, _: InputId) -> bool {
        false
    }
    /// For a dead letter that has come back, the rows that later records have replaced: each with the
    /// step of its table's shuffle, and its encoded key.
    fn outdated_rows(&self, _: InputId) -> &[(usize, Vec<u8>)] {
        &[]
    }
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

/// An [`Origin`] that outlives its round: the topic, partition and offset.
pub type StoredOrigin = (String, u32, i64);

impl From<Origin<'_>> for StoredOrigin {
    fn from(origin: Origin<'_>) -> Self {
        (origin.topic.into(), origin.partition, origin.offset)
    }
}

impl<'a> From<&'a StoredOrigin> for Origin<'a> {
    fn from((topic, partition, offset): &'a StoredOrigin) -> Self {
        Self::new(topic, *partition, *offset)
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {}, partition {}, offset {}", self.topic, self.partition, self.offset)
    }
}

/// A record header: its name, and its value, which may be null.
pub type Header<'a> = (&'a str, Option<&'a [u8]>);

/// What travels beside a value.
#[derive(Clone, Copy, Debug)]
pub struct Meta {
    /// The input record behind it.
    pub input: InputId,
    /// Its event time, or else its record's timestamp.
    pub timestamp_ms: i64,
    /// Its partition's watermark when it was read, or the time of the timer that made it. No step that it
    /// reaches has gone past this, so what a step makes of the two depends on the input alone.
    pub watermark_ms: i64,
}

impl Meta {
    /// For a value without event time.
    #[inline]
    pub fn untimed(input: InputId, timestamp_ms: i64) -> Self {
        Self { input, timestamp_ms, watermark_ms: i64::MIN }
    }

    /// Sorts values as one shard would have made them: by their records, and event timers by their times.
    #[inline]
    pub fn order(&self) -> (InputId, i64) {
        (self.input, if self.input == self.input.just_before() { self.watermark_ms } else { 0 })
    }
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

/// What has become of a row; see [`Table::changes_with_old`](crate::Table::changes_with_old).
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Change<V> {
    /// The row before, unless it is new.
    pub old: Option<V>,
    /// The row after, unless it was deleted.
    pub new: Option<V>,
}

#[derive(Clone)]
pub(crate) struct Item<T> {
    pub meta: Meta,
    pub value: T,
}

/// As `push`, which would first put the value on the stack to drop it if growing fails. Reading it back from there
/// in other pieces stalls the processor.
#[inline(always)]
pub(crate) fn append<T>(items: &mut Vec<T>, item: T) {
    items.extend(std::iter::once(ManuallyDrop::new(item)).map(ManuallyDrop::into_inner));
}

/// Puts items that took different paths back in the order of their input records.
pub(crate) fn restore_input_order<T>(items: &mut [Item<T>]) {
    if !items.is_sorted_by_key(|item| item.meta.order()) {
        items.sort_by_key(|item| item.meta.order());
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
    #[inline(always)]
    pub fn emit(&mut self, value: T) {
        append(self.items, Item { meta: self.meta, value });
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
