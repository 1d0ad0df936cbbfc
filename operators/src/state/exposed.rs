//! Reads a store without knowing its types.

use std::any::Any;
use std::io::Write;

use crate::state::{Queryable, Scanner, StoreReader};
use crate::store::StoreId;

/// A copy of a stored value, whatever its type.
pub type AnyValue = Box<dyn Any + Send>;

/// A store that can be queried by its name.
#[derive(Clone, Copy)]
pub struct Exposed {
    /// Which store it is.
    pub store: StoreId,
    /// The value of an encoded key.
    pub read: fn(StoreReader<'_>, &[u8]) -> Option<AnyValue>,
    /// Reads its ranges.
    pub scanner: Scanner<AnyValue>,
    /// Writes one of its values as JSON.
    pub write_json: fn(&AnyValue, &mut dyn Write) -> Result<(), String>,
}

const OWN_VALUE: &str = "a store is given only the values that it has read";

impl Exposed {
    pub(crate) fn of<Q: Queryable>(store: StoreId) -> Self {
        let scanner = Scanner {
            shard: Q::shard,
            sharding_len: Q::sharding_len,
            read: |store, step| {
                Some(Q::scan(store, step)?.map(|(key, value)| (key, Box::new(value) as AnyValue)))
            },
            append: |value: &mut AnyValue, more: AnyValue| {
                Q::append(
                    value.downcast_mut().expect(OWN_VALUE),
                    *more.downcast().expect(OWN_VALUE),
                )
            },
        };
        Self {
            store,
            read: |store, key| Some(Box::new(Q::read(store, key)?)),
            scanner,
            write_json: |value, out| {
                let value: &Q::Value = value.downcast_ref().expect(OWN_VALUE);
                serde_json::to_writer(out, value).map_err(|error| error.to_string())
            },
        }
    }
}
