//! Typed handles to stores, for operators and for queries.

mod exposed;
mod list;
mod lookup;
mod map;
mod rows;
mod scanner;
mod selection;
mod value;
mod walk;
mod windows;

pub use exposed::{AnyValue, Exposed};
pub(crate) use list::Cell;
pub use list::ListState;
pub use lookup::{Lookup, Versions};
pub use map::MapState;
pub use rows::TableOutput;
pub use scanner::Scanner;
pub use selection::{KeyParts, KeyRange, Parts, Selection};
pub use value::ValueState;
pub use walk::Walk;
pub use windows::OpenWindows;

use crate::store::{ScanStep, StoreId, Stores, Stretch};
use crate::{Key, State};

/// State that can be read from outside the job: a table, or value, map or list state.
pub trait Queryable: Sealed {
    /// What an entry is found by.
    type Key: Key;
    /// What an entry holds.
    type Value: State;

    #[doc(hidden)]
    fn store(&self) -> StoreId;

    #[doc(hidden)]
    fn shard(key: &[u8], shards: u32) -> u32 {
        crate::key::shard_of(key, shards)
    }

    #[doc(hidden)]
    fn read(store: StoreReader<'_>, key: &[u8]) -> Option<Self::Value> {
        store.stores.slice(store.id).get(key).cloned()
    }

    /// How many of these first bytes of a key decide its shard, if they have all that do.
    #[doc(hidden)]
    fn sharding_len(start: &[u8]) -> Option<usize> {
        encoded_len::<Self::Key>(start)
    }

    #[doc(hidden)]
    fn scan(store: StoreReader<'_>, step: &ScanStep<'_>) -> Option<Stretch<Self::Value>> {
        store.stores.slice(store.id).scan_step(step)
    }

    /// Joins the parts in which a scan has read one entry.
    #[doc(hidden)]
    fn append(_value: &mut Self::Value, _more: Self::Value) {}
}

/// The length of the `K` at the front of `bytes`.
fn encoded_len<K: Key>(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    K::decode(&mut rest).map(|_| bytes.len() - rest.len())
}

/// State whose entries can [expire](crate::Job::expire): value, map and list state.
pub trait Expiring: Queryable {
    /// Whether a query's value is made of several entries.
    #[doc(hidden)]
    const IS_LIST: bool = false;

    /// What the store holds under each of its own keys.
    #[doc(hidden)]
    type Entry: State;

    #[doc(hidden)]
    fn delete(store: StoreReader<'_>, key: &[u8]) {
        store.stores.slice::<Self::Entry>(store.id).put(key, None);
    }
}

pub trait Sealed {}

/// One shard's slice of a store, for a query.
pub struct StoreReader<'a> {
    pub(crate) stores: &'a mut Stores,
    pub(crate) id: StoreId,
}

/// Defines a handle: a store's id and its types, `Copy` whatever those types are.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident<$($type:ident),*>) => {
        $(#[$doc])*
        pub struct $name<$($type),*> {
            pub(crate) store: $crate::store::StoreId,
            types: std::marker::PhantomData<fn() -> ($($type,)*)>,
        }

        impl<$($type),*> Clone for $name<$($type),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($type),*> Copy for $name<$($type),*> {}

        impl<$($type),*> std::fmt::Debug for $name<$($type),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }

        impl<$($type),*> $crate::state::Sealed for $name<$($type),*> {}
    };
}
use handle;
