//! State in memory: each shard's slice of each store, with the means to undo, log and evict.

mod copy;
mod covered;
mod entry;
mod evicted;
mod eviction;
mod format;
mod order;
mod prefetch;
mod scan;
mod slice;
mod snapshot;
mod sweep;
#[cfg(test)]
pub(crate) mod tests;
mod wipe;

use std::any::Any;
use std::error::Error;
use std::sync::Arc;

pub(crate) use entry::KeyBytes;
pub(crate) use format::{Cell, Format, Layout, Row, UNTIMED, Upgrade, ValueType, heap_bytes};
pub use format::{State, parts_of_value};
pub(crate) use prefetch::Prefetcher;
pub use prefetch::Upcoming;
pub(crate) use scan::{after_prefix, successor};
pub(crate) use slice::Slice;
pub use snapshot::{ScanStep, Stretch};
pub(crate) use sweep::Swept;
pub(crate) use wipe::MIN_WIPED;

use crate::StepError;
use crate::error::misuse;
use crate::pack::TypePrint;
use crate::placement::Placement;

/// An error from outside this crate.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Receives an encoded key and its encoded value, or `None` for a deletion.
pub type WriteEntry<'a> = dyn FnMut(&[u8], Option<&[u8]>) -> Result<(), BoxError> + 'a;

/// An encoded key and its encoded value.
pub type EncodedEntry = (Vec<u8>, Vec<u8>);

/// The on-disk copy of a slice. It holds the confirmed state as of the last [`StoreSlice::save`].
pub trait LocalCopy: Send {
    /// The encoded value of a key.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError>;
    /// Up to `limit` entries in key order, from `start` up to but without `end`.
    fn scan(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<EncodedEntry>, BoxError>;
}

/// How large a slice is, and how it has been used.
#[derive(Clone, Copy, Debug)]
pub struct SliceStats {
    /// About how many entries are in memory.
    pub entries: usize,
    /// An estimate of all its memory.
    pub memory_bytes: usize,
    /// About how much of that one more entry would take.
    pub entry_bytes: usize,
    /// How many entries the next save would write, if it has a local copy.
    pub unsaved: usize,
    /// About how much its changelog has grown since the last save.
    pub tail_bytes: usize,
    /// Whether memory holds every entry, so that the local copy is never read.
    pub is_whole: bool,
    /// Whether [`StoreSlice::load_more`] can make it whole. It cannot once entries were evicted.
    pub is_loading: bool,
    /// The lookups that memory has answered.
    pub hits: u64,
    /// The lookups that went to the local copy.
    pub misses: u64,
}

/// One shard's slice of a store, whatever the type of its values.
///
/// Changes belong to the open round until they are sealed, and to the sealed round until they are
/// confirmed. Only one round is sealed at a time, but a round may be sealed in several segments.
pub trait StoreSlice: Any + Send {
    /// Writes each key that has changed since the last seal, once, and seals those changes. An error comes
    /// with the key whose value is at fault.
    fn seal(&mut self, write: &mut WriteEntry<'_>) -> Result<(), (Vec<u8>, StepError)>;

    /// Begins a segment. Nothing may be open.
    fn begin_segment(&mut self);

    /// Undoes the changes of the present segment, sealed or not.
    fn undo_segment(&mut self);

    /// Forgets how to undo the sealed round.
    fn confirm(&mut self);

    /// Undoes the open and the sealed round.
    fn undo(&mut self);

    /// Applies one record of the changelog, before any round.
    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StepError>;

    /// Up to `limit` entries in key order, from `start` on, as the changelog would have them.
    fn encoded_page(&mut self, start: &[u8], limit: usize) -> Result<Vec<EncodedEntry>, StepError>;

    /// Takes the entries of `copy` as its own. It must be empty.
    fn attach(&mut self, copy: Box<dyn LocalCopy>);

    /// Starts an empty local copy, to which the next save writes every entry, or goes on without one.
    /// It must be whole.
    fn start_copy(&mut self, copy: Option<Box<dyn LocalCopy>>);

    /// Writes, in key order, the confirmed changes that its local copy lacks. The copy must have them
    /// before the slice is used again. No round may be sealed.
    fn save(&mut self, write: &mut WriteEntry<'_>) -> Result<(), StepError>;

    /// Reads about `bytes` more of an attached copy into memory.
    fn load_more(&mut self, bytes: usize) -> Result<(), StepError>;

    /// Evicts saved entries until about `bytes` remain. No round may be sealed.
    fn shrink_to(&mut self, bytes: usize);

    /// How large it is, and how it has been used.
    fn stats(&self) -> SliceStats;

    /// An estimate of the size of the open round's changes; zero only if there are none.
    fn dirty_bytes(&self) -> usize;

    /// Undoes the changes made since [`Slice::savepoint`] was first called with `record`.
    #[doc(hidden)]
    fn undo_record(&mut self, record: u64);

    /// Gets ready for look-ups of the keys with these hashes, which it overwrites.
    #[doc(hidden)]
    fn prefetch(&self, hashes: &mut [u32]);

    /// The first failure to read the local copy. What was read since then is not to be trusted.
    #[doc(hidden)]
    fn take_failure(&mut self) -> Option<StepError>;
}

/// A store as a job declares it.
#[derive(Clone)]
pub struct StoreSpec {
    /// The name that the user gave, and for a step's further stores a dot and their part.
    pub name: Arc<str>,
    /// What keeps its values there, such as `count` or `map`, with the settings that they depend on.
    pub kind: String,
    /// The [shape](crate::Key::shape) of its keys.
    pub key_shape: String,
    /// Which shard has each entry.
    pub placement: Placement,
    /// The tables that it is right for only if it has seen all their changes.
    pub follows: Vec<Arc<str>>,
    /// For a queue of timers, the inputs whose watermarks fire them.
    pub clocks: Vec<usize>,
    pub(crate) format: Format,
    pub(crate) values: ValueType,
    pub(crate) new_slice: fn(Format) -> Box<dyn StoreSlice>,
}

impl StoreSpec {
    /// The version of the values that it writes.
    pub fn version(&self) -> u8 {
        self.format.version()
    }

    /// Whether it can take over what a store of that kind holds. A deduplication's horizon may grow.
    pub fn continues(&self, earlier_kind: &str) -> bool {
        fn horizon(kind: &str) -> Option<(u64, &str)> {
            let (ms, clock) = kind.strip_prefix("deduplication within ")?.split_once(' ')?;
            Some((ms.parse().ok()?, clock))
        }
        let horizons = horizon(earlier_kind).zip(horizon(&self.kind));
        self.kind == earlier_kind
            || horizons.is_some_and(|(was, is)| was.0 <= is.0 && was.1 == is.1)
    }

    /// Changes with whatever decides which stored values it can read.
    pub fn type_print(&self) -> TypePrint {
        self.format.print(self.values)
    }

    /// Fails if it cannot read a value of its changelog.
    pub fn check(&self, stored: &[u8]) -> Result<(), StepError> {
        (self.values.check)(&self.format, stored)
    }

    /// An empty slice.
    pub fn slice(&self) -> Box<dyn StoreSlice> {
        (self.new_slice)(self.format.clone())
    }
}

/// Names a store of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreId {
    pub(crate) job: u64,
    pub(crate) index: usize,
}

impl StoreId {
    /// Its index among the plan's stores.
    pub fn index(self) -> usize {
        self.index
    }
}

/// One shard's slices of all the stores of a job.
pub(crate) struct Stores {
    job: u64,
    specs: Arc<[StoreSpec]>,
    pub slices: Vec<Box<dyn StoreSlice>>,
    /// The step that uses each store. Steps run batch by batch, so what one saw of another's writes
    /// would depend on the size of the batches.
    owners: Vec<Option<usize>>,
    last_record: u64,
}

impl Stores {
    pub fn new(job: u64, specs: Arc<[StoreSpec]>) -> Self {
        let slices = specs.iter().map(StoreSpec::slice).collect();
        Self { job, owners: vec![None; specs.len()], specs, slices, last_record: 0 }
    }

    pub fn job(&self) -> u64 {
        self.job
    }

    #[inline]
    pub fn slice<V: State>(&mut self, id: StoreId) -> &mut Slice<V> {
        let slice: &mut dyn Any = &mut *self.slices[id.index];
        slice.downcast_mut().expect("a store's id is made together with its type")
    }

    /// The slice, for the step that writes it, whose handle user code may have supplied.
    #[inline]
    pub fn claim<V: State>(&mut self, id: StoreId, step: usize) -> &mut Slice<V> {
        if id.job != self.job || id.index >= self.slices.len() {
            misuse("it uses state that was declared on another job".into());
        }
        if *self.owners[id.index].get_or_insert(step) != step {
            let name = &self.specs[id.index].name;
            misuse(format!("another step uses the store `{name}` too; give each its own"));
        }
        self.slice(id)
    }

    /// The step that writes a store, if that is known.
    pub fn owner(&self, store: usize) -> Option<usize> {
        self.owners[store]
    }

    /// A number for [`Slice::savepoint`] that no earlier record had.
    #[inline]
    pub fn next_record(&mut self) -> u64 {
        self.last_record += 1;
        self.last_record
    }

    pub fn undo_record(&mut self, record: u64) {
        self.slices.iter_mut().for_each(|slice| slice.undo_record(record));
    }

    pub fn check(&mut self) -> Result<(), StepError> {
        // Every slice is asked, so that no failure is left behind for a later round.
        let failures = self.slices.iter_mut().filter_map(|slice| slice.take_failure());
        failures.last().map_or(Ok(()), Err)
    }
}
