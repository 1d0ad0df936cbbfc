//! A topic's name joined to the types and codecs of its records.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::StepError;
use crate::codec::{Bincode, Codec, Decoder, Encoder, Json, JsonInput, Raw, Utf8};
use crate::error::attempt;
use crate::record::{Header, InputId, Inputs};

/// A topic with keys of type `K` and values of type `V`. Use `()` for keys that do not matter.
///
/// ```
/// # use semel_operators::{Text, Topic, codec::{Json, Nullable, Utf8}};
/// let lines = Topic::<(), Text>::text("lines");
/// let counts = Topic::<Text, u64>::text("word-counts").partitions(8);
/// let tags = Topic::<Text, Option<Vec<Text>>>::new("tags", Utf8, Nullable(Json));
/// ```
pub struct Topic<K, V> {
    spec: TopicSpec,
    key: Arc<dyn Codec<K>>,
    value: Arc<dyn Codec<V>>,
}

/// A topic's name, and how to create it if it is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicSpec {
    /// The name.
    pub name: Arc<str>,
    /// The number of partitions, if the program chose one.
    pub partitions: Option<u32>,
    /// The limit on a record's size, if the program chose one.
    pub max_record_bytes: Option<usize>,
}

impl TopicSpec {
    /// Takes on the choices of another description of the same topic, the larger where both have one.
    pub fn merge(&mut self, other: &Self) {
        self.partitions = self.partitions.max(other.partitions);
        self.max_record_bytes = self.max_record_bytes.max(other.max_record_bytes);
    }
}

impl<K: 'static, V: 'static> Topic<K, V> {
    /// A topic with the given codecs for its keys and values.
    pub fn new(name: impl AsRef<str>, key: impl Codec<K>, value: impl Codec<V>) -> Self {
        let spec =
            TopicSpec { name: name.as_ref().into(), partitions: None, max_record_bytes: None };
        Self { spec, key: Arc::new(key), value: Arc::new(value) }
    }

    /// Keys and values as text.
    pub fn text(name: impl AsRef<str>) -> Self
    where
        Utf8: Codec<K> + Codec<V>,
    {
        Self::new(name, Utf8, Utf8)
    }

    /// Keys and values as bytes.
    pub fn bytes(name: impl AsRef<str>) -> Self
    where
        Raw: Codec<K> + Codec<V>,
    {
        Self::new(name, Raw, Raw)
    }

    /// Keys as text, values as JSON.
    pub fn json(name: impl AsRef<str>) -> Self
    where
        Utf8: Codec<K>,
        Json: Codec<V>,
    {
        Self::new(name, Utf8, Json)
    }

    /// As [`json`](Self::json), for a topic that the program only reads. Its values need not be `Serialize`.
    pub fn json_input(name: impl AsRef<str>) -> Self
    where
        Utf8: Codec<K>,
        JsonInput: Codec<V>,
    {
        Self::new(name, Utf8, JsonInput)
    }

    /// Keys as text, values as bincode.
    pub fn bincode(name: impl AsRef<str>) -> Self
    where
        Utf8: Codec<K>,
        Bincode: Codec<V>,
    {
        Self::new(name, Utf8, Bincode)
    }

    /// How many partitions the topic gets if a job has to create it. The default is 4.
    #[must_use]
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.spec.partitions = Some(partitions);
        self
    }

    /// How large a record, with its framing, may be if a job has to create the topic. The default is
    /// 1 MiB and the most is 32 MiB.
    #[must_use]
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.spec.max_record_bytes = Some(bytes);
        self
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub(crate) fn renamed(&self, name: String) -> Self {
        let mut topic = self.clone();
        topic.spec.name = name.into();
        topic
    }

    #[doc(hidden)]
    pub fn spec(&self) -> &TopicSpec {
        &self.spec
    }

    /// Gets the codecs ready to write; see [`Codec::prepare`].
    #[doc(hidden)]
    pub fn prepare(&self, with_keys: bool) -> Result<(), StepError> {
        attempt(|| {
            if with_keys {
                self.key.prepare(self.name(), true)?;
            }
            self.value.prepare(self.name(), false)
        })
    }

    /// [`prepare`](Self::prepare), without the topic's types.
    #[doc(hidden)]
    pub fn preparation(&self, with_keys: bool) -> Preparation {
        let topic = self.clone();
        Arc::new(move || topic.prepare(with_keys))
    }

    /// The schema registries of the key's codec and the value's.
    pub(crate) fn registries(&self) -> [Option<Arc<dyn Any + Send + Sync>>; 2] {
        [self.key.registry(), self.value.registry()]
    }

    /// No value means a tombstone.
    #[doc(hidden)]
    #[inline]
    pub fn encode(
        &self,
        key: &K,
        value: Option<&V>,
        record: &mut EncodedRecord,
    ) -> Result<(), StepError> {
        self.encode_for(self.name(), key, value, record)
    }

    /// As [`encode`](Self::encode), for another topic with the same codecs.
    #[inline]
    pub(crate) fn encode_for(
        &self,
        name: &str,
        key: &K,
        value: Option<&V>,
        record: &mut EncodedRecord,
    ) -> Result<(), StepError> {
        record.headers.clear();
        record.key.fill(&*self.key, key, name, true, &mut record.headers)?;
        let Some(value) = value else {
            record.value.is_null = true;
            return Ok(());
        };
        record.value.fill(&*self.value, value, name, false, &mut record.headers)
    }

    /// As [`encode`](Self::encode), for a record whose key is null.
    #[doc(hidden)]
    pub fn encode_value(&self, value: &V, record: &mut EncodedRecord) -> Result<(), StepError> {
        record.headers.clear();
        record.key.is_null = true;
        record.value.fill(&*self.value, value, self.name(), false, &mut record.headers)
    }

    /// Whether the codec reads these bytes as the value of a record with no headers.
    #[doc(hidden)]
    pub fn reads_value(&self, bytes: &[u8]) -> bool {
        self.read_value(bytes, &[]).is_ok()
    }

    /// Decodes a value that is not part of a round.
    #[doc(hidden)]
    pub fn read_value(&self, bytes: &[u8], headers: &[Header<'_>]) -> Result<V, StepError> {
        struct Alone<'a>(&'a [Header<'a>]);
        impl Inputs for Alone<'_> {
            fn origin(&self, _: InputId) -> Option<crate::Origin<'_>> {
                None
            }
            fn headers(&self, _: InputId) -> Vec<Header<'_>> {
                self.0.to_vec()
            }
        }
        let record =
            InputRecord { id: InputId::new(0, 0), timestamp_ms: 0, key: None, value: Some(bytes) };
        attempt(|| self.decode_value(&record, &Alone(headers)))
    }

    /// Decodes a record from outside a job.
    #[doc(hidden)]
    pub fn decode(
        &self,
        record: &InputRecord<'_>,
        inputs: &dyn Inputs,
    ) -> Result<(K, V), StepError> {
        attempt(|| Ok((self.decode_key(record, inputs)?, self.decode_value(record, inputs)?)))
    }

    /// As [`decode`](Self::decode), with a null value as `None`.
    #[doc(hidden)]
    pub fn decode_change(
        &self,
        record: &InputRecord<'_>,
        inputs: &dyn Inputs,
    ) -> Result<(K, Option<V>), StepError> {
        attempt(|| {
            let row =
                record.value.map(|_| self.value.decode_row(&self.decoder(record, false, inputs)));
            let row =
                row.transpose().map_err(|it| stated_cause(record.id, inputs).unwrap_or(it))?;
            Ok((self.decode_key(record, inputs)?, row.flatten()))
        })
    }

    #[inline]
    pub(crate) fn decode_key(
        &self,
        record: &InputRecord<'_>,
        inputs: &dyn Inputs,
    ) -> Result<K, StepError> {
        self.key.decode(&self.decoder(record, true, inputs))
    }

    #[inline]
    pub(crate) fn decode_value(
        &self,
        record: &InputRecord<'_>,
        inputs: &dyn Inputs,
    ) -> Result<V, StepError> {
        let decoded = self.value.decode(&self.decoder(record, false, inputs));
        decoded.map_err(|error| stated_cause(record.id, inputs).unwrap_or(error))
    }

    #[inline]
    fn decoder<'a>(
        &'a self,
        record: &InputRecord<'a>,
        is_key: bool,
        inputs: &'a dyn Inputs,
    ) -> Decoder<'a> {
        let bytes = if is_key { record.key } else { record.value };
        Decoder { topic: self.name(), is_key, bytes, id: record.id, inputs }
    }
}

/// Gets a topic's codecs ready to write.
pub type Preparation = Arc<dyn Fn() -> Result<(), StepError> + Send + Sync>;

/// The header with which a load says why it could not read a row of a file or a database.
pub const UNREADABLE: &str = "semel.unreadable";

/// A codec sees only the row's bytes, and cannot name its file, line or column.
#[cold]
fn stated_cause(id: InputId, inputs: &dyn Inputs) -> Option<StepError> {
    let (_, cause) = inputs.headers(id).into_iter().find(|(name, _)| *name == UNREADABLE)?;
    Some(String::from_utf8_lossy(cause?).into_owned().into())
}

impl<K, V> Clone for Topic<K, V> {
    fn clone(&self) -> Self {
        Self { spec: self.spec.clone(), key: self.key.clone(), value: self.value.clone() }
    }
}

impl<K, V> fmt::Debug for Topic<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.spec.name).finish()
    }
}

/// An input record, before its codecs.
#[derive(Clone, Copy, Debug)]
pub struct InputRecord<'a> {
    /// Finds the record again among the round's [`Inputs`].
    pub id: InputId,
    /// Milliseconds since the Unix epoch.
    pub timestamp_ms: i64,
    /// The key, unless it is null.
    pub key: Option<&'a [u8]>,
    /// The value, unless it is null.
    pub value: Option<&'a [u8]>,
}

/// An output record, after its codecs. Its buffers are reused from one record to the next.
#[derive(Debug, Default)]
pub struct EncodedRecord {
    key: Field,
    value: Field,
    pub(crate) headers: Vec<(String, Option<Vec<u8>>)>,
    pub(crate) partition: Option<u32>,
}

impl EncodedRecord {
    /// About the bytes that it takes in a batch.
    pub(crate) fn size(&self) -> usize {
        let headers = self.headers.iter().map(|it| it.0.len() + it.1.as_ref().map_or(0, Vec::len));
        let parts = [self.key(), self.value()].map(|part| part.map_or(0, <[u8]>::len));
        size_of::<u64>() + headers.chain(parts).sum::<usize>()
    }

    /// The key, unless it is null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.key.bytes()
    }

    /// The value, unless it is null.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.value.bytes()
    }

    /// The partition, if the writing step chose one.
    #[inline]
    pub fn partition(&self) -> Option<u32> {
        self.partition
    }

    /// The headers that the codecs and the writing step added.
    #[inline]
    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect()
    }
}

#[derive(Debug, Default)]
struct Field {
    buffer: Vec<u8>,
    is_null: bool,
}

impl Field {
    #[inline]
    fn fill<T: 'static>(
        &mut self,
        codec: &dyn Codec<T>,
        value: &T,
        topic: &str,
        is_key: bool,
        headers: &mut Vec<(String, Option<Vec<u8>>)>,
    ) -> Result<(), StepError> {
        self.buffer.clear();
        let mut out = Encoder { topic, is_key, is_null: false, buffer: &mut self.buffer, headers };
        attempt(|| codec.encode(value, &mut out))?;
        self.is_null = out.is_null;
        Ok(())
    }

    #[inline]
    fn bytes(&self) -> Option<&[u8]> {
        (!self.is_null).then_some(&self.buffer)
    }
}
