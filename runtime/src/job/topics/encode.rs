//! Encodes records with a topic's codecs, outside a pipeline.

use semel_client::ProducerRecord;
use semel_operators::Topic;
use semel_operators::engine::EncodedRecord;

use crate::{Error, ErrorKind};

pub(crate) fn encode<K: 'static, V: 'static>(
    topic: &Topic<K, V>,
    key: &K,
    value: Option<&V>,
    encoded: &mut EncodedRecord,
) -> Result<(), Error> {
    topic.encode(key, value, encoded).map_err(|error| {
        Error::new(ErrorKind::Step, format!("cannot encode a record for {}: {error}", topic.name()))
    })
}

pub(crate) fn to_record<'a>(topic: &'a str, encoded: &'a EncodedRecord) -> ProducerRecord<'a> {
    let mut record = ProducerRecord::new(topic);
    if let Some(key) = encoded.key() {
        record = record.key(key);
    }
    if let Some(value) = encoded.value() {
        record = record.value(value);
    }
    let headers = encoded.headers().into_iter();
    headers.fold(record, |record, (name, value)| record.header(name, value.unwrap_or_default()))
}
