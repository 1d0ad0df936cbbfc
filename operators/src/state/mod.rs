//! Typed handles to stores, for operators and for queries.

mod exposed;
mod list;
mod lookup;
mod map;
mod value;
mod walk;
mod windows;

pub use exposed::{Exposed, JsonValue};
pub(crate) use list::Cell;
pub use list::ListState;
pub use lookup::{Lookup, Versions};
pub use map::MapState;
pub use value::ValueState;
pub use walk::Walk;
pub use windows::OpenWindows;

use crate::store::{StoreId, Stores};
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

    #[doc(hidden)]
    fn read_all(store: StoreReader<'_>) -> Vec<(Vec<u8>, Self::Value)> {
        let mut entries = Vec::new();
        let slice = store.stores.slice::<Self::Value>(store.id);
        slice.for_each(|key, value| entries.push((key.to_vec(), value.clone())));
        entries
    }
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
