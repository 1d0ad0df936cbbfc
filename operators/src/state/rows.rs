//! Writes a table's stored rows as the records of its topic, outside a round.

use std::sync::Arc;

use crate::error::attempt;
use crate::raw::stored_key;
use crate::store::{Format, StoreId, StoreSpec};
use crate::topic::EncodedRecord;
use crate::{Key, State, StepError, Topic};

type Encode = dyn Fn(&Format, &[u8], Option<&[u8]>, &mut EncodedRecord) -> Result<(), StepError>
    + Send
    + Sync;

/// A topic that [`Table::write`](crate::Table::write) keeps equal to a table.
#[derive(Clone)]
pub struct TableOutput {
    /// The table's store.
    pub store: StoreId,
    /// The topic's name.
    pub topic: String,
    encode: Arc<Encode>,
}

impl TableOutput {
    pub(crate) fn new<K: Key, V: State>(store: StoreId, topic: &Topic<K, V>) -> Self {
        let (name, topic) = (topic.name().into(), topic.clone());
        let encode: Arc<Encode> = Arc::new(move |format, mut key, stored, record| {
            let row = stored.map(|stored| format.decode::<V>(stored)).transpose()?;
            topic.encode(&stored_key(&mut key), row.as_ref(), record)
        });
        Self { store, topic: name, encode }
    }

    /// Encodes an entry of the table's changelog. One without a value becomes a tombstone.
    pub fn encode(
        &self,
        table: &StoreSpec,
        (key, stored): (&[u8], Option<&[u8]>),
        record: &mut EncodedRecord,
    ) -> Result<(), StepError> {
        attempt(|| (self.encode)(&table.format, key, stored, record))
    }
}
