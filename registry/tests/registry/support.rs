//! Uses codecs outside a job.

use std::time::{Duration, Instant};

use semel::codec::{Codec, Utf8};
use semel::{Header, Origin, StepError, Topic};
use semel_operators::engine::{self, Cause, EncodedRecord, InputId, InputRecord, Inputs};
use semel_registry::fake::Fake;
use semel_registry::{AnyFormat, Registry, RegistryConfig};
use serde_json::{Value, json};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn start() -> (Fake, Registry) {
    let fake = Fake::start();
    let registry = Registry::new(RegistryConfig::new(fake.url()).timeout(PATIENCE)).unwrap();
    (fake, registry)
}

/// The prefix of a new Avro schema.
pub fn add(fake: &Fake, schema: &Value) -> Vec<u8> {
    fake.add("any", json!({ "schema": schema.to_string() }))
}

pub fn record(name: &str, fields: Value) -> Value {
    json!({ "type": "record", "name": name, "fields": fields })
}

/// The outcome, once the registry has answered.
pub fn settled<T>(mut attempt: impl FnMut() -> Result<T, StepError>) -> Result<T, StepError> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(error) if engine::is_waiting(&error) => assert!(started.elapsed() < PATIENCE),
            outcome => return outcome,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

struct Headers<'a>(&'a [Header<'a>]);

impl Inputs for Headers<'_> {
    fn origin(&self, _: InputId) -> Option<Origin<'_>> {
        None
    }
    fn headers(&self, _: InputId) -> Vec<Header<'_>> {
        self.0.to_vec()
    }
}

pub fn decode<K: 'static, V: 'static>(
    topic: &Topic<K, V>,
    [key, value]: [Option<&[u8]>; 2],
    headers: &[Header<'_>],
) -> Result<(K, V), StepError> {
    let record = InputRecord { id: InputId::new(1, 0), timestamp_ms: 0, key, value };
    settled(|| topic.decode(&record, &Headers(headers)))
}

pub fn read<T: 'static>(codec: &(impl Codec<T> + Clone), bytes: &[u8]) -> Result<T, StepError> {
    decode(&Topic::<(), T>::new("t", Utf8, codec.clone()), [None, Some(bytes)], &[]).map(|it| it.1)
}

pub fn encode<K: 'static, V: 'static>(
    topic: &Topic<K, V>,
    key: &K,
    value: &V,
) -> Result<EncodedRecord, StepError> {
    let mut record = EncodedRecord::default();
    settled(|| topic.encode(key, Some(value), &mut record)).map(|()| record)
}

pub fn write<T: 'static>(codec: &(impl Codec<T> + Clone), value: &T) -> Result<Vec<u8>, StepError> {
    let record = encode(&Topic::new("t", Utf8, codec.clone()), &(), value)?;
    Ok(record.value().unwrap().into())
}

pub fn shown(registry: &Registry, bytes: &[u8]) -> Result<String, StepError> {
    let codec = AnyFormat::new(registry);
    settled(|| codec.to_json(bytes, &[], false)).map(|it| String::from_utf8(it.unwrap()).unwrap())
}

/// Asserts whose fault it is, and some words of the message.
#[track_caller]
pub fn fails<T>(outcome: Result<T, StepError>, cause: Cause, words: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no error about {words:?}"));
    assert!(engine::cause(&error) == cause && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
pub fn refused<T>(outcome: Result<T, StepError>, words: &str) {
    fails(outcome, Cause::Record, words);
}

/// Avro's encoding of a number.
pub fn long(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(((number << 1) ^ (number >> 63)) as usize, &mut bytes).unwrap();
    bytes
}
