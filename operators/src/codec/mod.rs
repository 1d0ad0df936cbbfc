//! How keys and values become the bytes of a topic's records, and back.

mod binary;
mod compact;
mod debezium;
mod fields;
mod inspect;
pub(crate) mod json;
#[cfg(test)]
mod tests;
mod utf8;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use binary::Raw;
pub use compact::Bincode;
pub use debezium::Debezium;
#[doc(hidden)]
pub use fields::{none, struct_fields};
#[doc(hidden)]
pub use json::read_json;
pub use json::{Json, JsonInput};

pub use utf8::Utf8;

use crate::StepError;
use crate::record::{Header, InputId, Inputs};

/// The headers that can name a key's and a value's schema in a registry.
#[doc(hidden)]
pub const SCHEMA_HEADERS: [&str; 2] = ["__key_schema_id", "__value_schema_id"];

/// Encodes and decodes the keys or the values of a topic.
///
/// An ordinary error means that the record is unreadable. Return [`StepError::try_again`] when the
/// fault lies elsewhere.
///
/// ```
/// # use semel_operators::{StepError, Topic, codec::{Codec, Decoder, Encoder, Utf8}};
/// /// What Java's `LongSerializer` writes.
/// struct BigEndian;
///
/// impl Codec<i64> for BigEndian {
///     fn encode(&self, value: &i64, out: &mut Encoder<'_>) -> Result<(), StepError> {
///         out.buffer().extend(value.to_be_bytes());
///         Ok(())
///     }
///     fn decode(&self, input: &Decoder<'_>) -> Result<i64, StepError> {
///         Ok(i64::from_be_bytes(input.bytes()?.try_into()?))
///     }
/// }
///
/// let totals = Topic::<String, i64>::new("totals", Utf8, BigEndian);
/// ```
#[diagnostic::on_unimplemented(
    message = "the codec `{Self}` cannot read and write `{T}`",
    note = "`Utf8` handles text and numbers, `Raw` bytes, and `Json` and `Bincode` serde types"
)]
pub trait Codec<T>: Send + Sync + 'static {
    /// Writes `value`.
    fn encode(&self, value: &T, out: &mut Encoder<'_>) -> Result<(), StepError>;

    /// Reads a value.
    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError>;

    /// Reads a value that is not null as a table's row, or as `None` if it says that the row is deleted.
    #[doc(hidden)]
    #[inline]
    fn decode_row(&self, input: &Decoder<'_>) -> Result<Option<T>, StepError> {
        self.decode(input).map(Some)
    }

    /// Gets ready to write to a topic. It must not block, and is called until it stops asking to try again.
    #[doc(hidden)]
    fn prepare(&self, _topic: &str, _is_key: bool) -> Result<(), StepError> {
        Ok(())
    }

    /// The schema registry that it uses.
    #[doc(hidden)]
    fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        None
    }
}

/// Where a codec writes one key or value.
#[derive(Debug)]
pub struct Encoder<'a> {
    pub(crate) topic: &'a str,
    pub(crate) is_key: bool,
    pub(crate) is_null: bool,
    pub(crate) buffer: &'a mut Vec<u8>,
    pub(crate) headers: &'a mut Vec<(String, Option<Vec<u8>>)>,
}

impl<'a> Encoder<'a> {
    /// The topic that the record goes to.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Whether this is the record's key rather than its value.
    pub fn is_key(&self) -> bool {
        self.is_key
    }

    /// The bytes to fill. They start empty.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer
    }

    /// Makes the key or value null, which is not the same as empty.
    #[inline]
    pub fn set_null(&mut self) {
        self.is_null = true;
    }

    /// Adds a header to the record.
    pub fn add_header(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) {
        self.headers.push((name.into(), Some(value.into())));
    }
}

/// One key or value for a codec to read.
pub struct Decoder<'a> {
    pub(crate) topic: &'a str,
    pub(crate) is_key: bool,
    pub(crate) bytes: Option<&'a [u8]>,
    pub(crate) id: InputId,
    pub(crate) inputs: &'a dyn Inputs,
}

impl<'a> Decoder<'a> {
    /// The topic that the record came from.
    pub fn topic(&self) -> &'a str {
        let origin = crate::routing::is_pattern(self.topic).then(|| self.inputs.origin(self.id));
        origin.flatten().map_or(self.topic, |origin| origin.topic)
    }

    /// Whether this is the record's key rather than its value.
    pub fn is_key(&self) -> bool {
        self.is_key
    }

    /// Whether the key or value is null, which is not the same as empty.
    #[inline]
    pub fn is_null(&self) -> bool {
        self.bytes.is_none()
    }

    /// The bytes, or an error if the key or value is null.
    #[inline]
    pub fn bytes(&self) -> Result<&'a [u8], StepError> {
        self.bytes.ok_or_else(|| "it is null; read it as an `Option` to accept that".into())
    }

    /// The record's headers, in order.
    pub fn headers(&self) -> Vec<Header<'a>> {
        self.inputs.headers(self.id)
    }
}

impl fmt::Debug for Decoder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").field("topic", &self.topic).finish_non_exhaustive()
    }
}

/// Reads and writes a null key or a tombstone as `None`, and anything else with the codec inside.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nullable<C>(pub C);

impl<T, C: Codec<T>> Codec<Option<T>> for Nullable<C> {
    fn encode(&self, value: &Option<T>, out: &mut Encoder<'_>) -> Result<(), StepError> {
        match value {
            Some(value) => self.0.encode(value, out),
            None => {
                out.set_null();
                Ok(())
            }
        }
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<Option<T>, StepError> {
        (!input.is_null()).then(|| self.0.decode(input)).transpose()
    }

    fn prepare(&self, topic: &str, is_key: bool) -> Result<(), StepError> {
        self.0.prepare(topic, is_key)
    }

    fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.registry()
    }
}

/// Gives a codec for plain types its forms for `()` and `Option`.
macro_rules! with_unit_and_option {
    ($codec:ident) => {
        /// Writes null, and ignores what it reads.
        impl Codec<()> for $codec {
            fn encode(&self, (): &(), out: &mut Encoder<'_>) -> Result<(), StepError> {
                out.set_null();
                Ok(())
            }
            fn decode(&self, _: &Decoder<'_>) -> Result<(), StepError> {
                Ok(())
            }
        }

        /// `None` is null.
        impl<T> Codec<Option<T>> for $codec
        where
            $codec: Codec<T>,
        {
            fn encode(&self, value: &Option<T>, out: &mut Encoder<'_>) -> Result<(), StepError> {
                Nullable($codec).encode(value, out)
            }
            fn decode(&self, input: &Decoder<'_>) -> Result<Option<T>, StepError> {
                Nullable($codec).decode(input)
            }
        }
    };
}

with_unit_and_option!(Raw);
with_unit_and_option!(Utf8);
