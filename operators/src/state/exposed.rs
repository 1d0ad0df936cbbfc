//! Reads a store without knowing its types.

use std::io::Write;

use crate::state::{Queryable, StoreReader};
use crate::store::StoreId;

/// A copy of a stored value, which can write itself as JSON.
pub type JsonValue = Box<dyn FnOnce(&mut dyn Write) -> Result<(), String> + Send>;

/// A store that can be queried by its name.
#[derive(Clone, Copy)]
pub struct Exposed {
    /// Which store it is.
    pub store: StoreId,
    /// The shard of an encoded key, among so many.
    pub shard: fn(&[u8], u32) -> u32,
    /// The value of an encoded key.
    pub read: fn(StoreReader<'_>, &[u8]) -> Option<JsonValue>,
}

impl Exposed {
    pub(crate) fn of<Q: Queryable>(store: StoreId) -> Self {
        Self { store, shard: Q::shard, read: read::<Q> }
    }
}

fn read<Q: Queryable>(store: StoreReader<'_>, key: &[u8]) -> Option<JsonValue> {
    let value = Q::read(store, key)?;
    Some(Box::new(move |out| serde_json::to_writer(out, &value).map_err(|e| e.to_string())))
}
