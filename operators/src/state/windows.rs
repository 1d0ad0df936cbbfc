use std::marker::PhantomData;

use super::{Queryable, handle};
use crate::store::StoreId;
use crate::{Key, MapState, State};

handle! {
    /// The windows of an aggregate that are open or correctable, for queries. Get them from
    /// [`Job::open_windows`](crate::Job::open_windows).
    ///
    /// A query sees one map from a key and the start of a window to its value so far.
    OpenWindows<K, A>
}

impl<K, A> OpenWindows<K, A> {
    pub(crate) fn of(store: StoreId) -> Self {
        Self { store, types: PhantomData }
    }
}

impl<K: Key, A: State> Queryable for OpenWindows<K, A> {
    type Key = (K, i64);
    type Value = A;

    fn store(&self) -> StoreId {
        self.store
    }

    fn shard(key: &[u8], shards: u32) -> u32 {
        MapState::<K, i64, A>::shard(key, shards)
    }

    fn sharding_len(start: &[u8]) -> Option<usize> {
        MapState::<K, i64, A>::sharding_len(start)
    }
}
