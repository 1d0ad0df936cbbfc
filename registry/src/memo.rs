//! Keeps what a codec has made of each schema.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use semel_operators::StepError;

use crate::Registry;
use crate::client::Question;
use crate::frame::SchemaId;
use crate::schema::Source;

const LOCK_FREE: usize = 16;
const MAX_OTHERS: usize = 1024;

/// Every worker thread looks here for every record, so the first entries take no lock.
pub(crate) struct Memo<K, V> {
    first: Box<[OnceLock<(K, V)>]>,
    others: RwLock<HashMap<K, Arc<V>>>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { first: (0..LOCK_FREE).map(|_| OnceLock::new()).collect(), others: RwLock::default() }
    }
}

impl<K: Eq + Hash, V> Memo<K, V> {
    #[inline]
    pub fn with<Q, R>(
        &self,
        key: &Q,
        make: impl FnOnce() -> Result<V, StepError>,
        work: impl FnOnce(&V) -> Result<R, StepError>,
    ) -> Result<R, StepError>
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned = K> + ?Sized,
    {
        let find = || self.first.iter().map_while(OnceLock::get).find(|it| it.0.borrow() == key);
        if let Some((_, value)) = find() {
            return work(value);
        }
        let known = self.others.read().get(key).cloned();
        if let Some(value) = known {
            return work(&value);
        }
        let value = make()?;
        let mut others = self.others.write();
        let free = || self.first.iter().find(|slot| slot.get().is_none());
        let entry = match (find(), free()) {
            (Some(entry), _) => entry,
            (None, Some(slot)) => slot.get_or_init(|| (key.to_owned(), value)),
            (None, None) => {
                if others.len() >= MAX_OTHERS {
                    others.clear();
                }
                let value = Arc::new(value);
                others.insert(key.to_owned(), value.clone());
                drop(others);
                return work(&value);
            }
        };
        drop(others);
        work(&entry.1)
    }
}

/// For each schema that records name, how to read them or why that is impossible.
pub(crate) type Readers<V> = Memo<SchemaId, Result<V, String>>;

impl<V> Readers<V> {
    #[inline]
    pub fn read<R>(
        &self,
        registry: &Registry,
        id: SchemaId,
        compile: impl FnOnce(&Source) -> Result<V, String>,
        read: impl FnOnce(&V) -> Result<R, String>,
    ) -> Result<R, StepError> {
        let make = || registry.ask(Question::Id(id)).map(|it| guarded(|| compile(&it)));
        self.with(&id, make, |reader| {
            let read = reader.as_ref().map_err(String::clone).and_then(read);
            read.map_err(|cause| format!("with {id}: {cause}").into())
        })
    }
}

/// A schema comes from outside, and must not be able to end the process through a parser's bug.
pub(crate) fn guarded<V>(compile: impl FnOnce() -> Result<V, String>) -> Result<V, String> {
    catch_unwind(AssertUnwindSafe(compile))
        .unwrap_or_else(|_| Err("the schema's parser failed on it".into()))
}
