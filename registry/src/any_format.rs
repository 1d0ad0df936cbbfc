//! Reads a record by its own schema, whichever format that has.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use semel_operators::codec::{Codec, Decoder, Encoder, none, read_json};
use semel_operators::{Header, StepError};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Registry;
use crate::client::Question;
use crate::declared::mistake;
use crate::frame::Frame;
use crate::memo::{Readers, guarded};
use crate::schema::{Format, Source};

/// Reads Avro, Protobuf and JSON Schema into a serde type, by the names of the fields. It has no schema
/// of its own, so defaults and aliases are serde's, and it cannot write.
///
/// A proto3 field that is not `optional` is never missing: left out, it reads as 0, `false` or `""`, and
/// not as serde's default. Its bytes are the same as those of a real zero.
///
/// A member of a `oneof` counts as `optional`. Where zero is no valid value, map it to the default with
/// `deserialize_with`. Avro's times come only as text, since there is no schema to fix their unit.
#[derive(Clone)]
pub struct AnyFormat(Arc<(Registry, Readers<Reader>)>);

enum Reader {
    #[cfg(feature = "avro")]
    Avro(crate::avro::Reader),
    #[cfg(feature = "protobuf")]
    Protobuf(crate::protobuf::Reader),
    Json,
}

impl AnyFormat {
    /// A codec for the records of this registry.
    pub fn new(registry: &Registry) -> Self {
        Self(Arc::new((registry.clone(), Readers::default())))
    }

    /// A key or value as JSON on one line, unless it names no schema.
    #[doc(hidden)]
    pub fn to_json(
        &self,
        bytes: &[u8],
        headers: &[Header<'_>],
        is_key: bool,
    ) -> Result<Option<Vec<u8>>, StepError> {
        let frame = Frame::find(bytes, headers, is_key)?;
        frame.map(|frame| self.read(&frame, |reader| reader.to_json(&frame))).transpose()
    }

    /// The bytes with which a key seems to name a schema, unless a header names one.
    #[doc(hidden)]
    pub fn key_prefix<'a>(key: &'a [u8], headers: &[Header<'a>]) -> Option<&'a [u8]> {
        let frame = Frame::find(key, headers, true).ok()??;
        frame.rest_of_header.is_none().then(|| &key[..key.len() - frame.payload.len()])
    }

    #[inline]
    fn read<R>(
        &self,
        frame: &Frame<'_>,
        read: impl FnOnce(&Reader) -> Result<R, String>,
    ) -> Result<R, StepError> {
        let ((registry, readers), id) = (&*self.0, frame.id);
        let make = || Reader::new(&*registry.ask(Question::Id(id))?);
        readers.with(&id, make, |reader| {
            let read = reader.as_ref().map_err(String::clone).and_then(read);
            read.map_err(|cause| format!("with {id}: {cause}").into())
        })
    }
}

impl Reader {
    /// A format that this build lacks is no fault of the record's.
    fn new(source: &Source) -> Result<Result<Self, String>, StepError> {
        Ok(match source.format {
            #[cfg(feature = "avro")]
            Format::Avro => guarded(|| crate::avro::Reader::new(source)).map(Self::Avro),
            #[cfg(feature = "protobuf")]
            Format::Protobuf => {
                guarded(|| crate::protobuf::Reader::new(source)).map(Self::Protobuf)
            }
            Format::Json => Ok(Self::Json),
            #[cfg(not(all(feature = "avro", feature = "protobuf")))]
            format => return Err(mistake(format!("this build lacks the feature for {format}"))),
        })
    }

    fn to_json(&self, frame: &Frame<'_>) -> Result<Vec<u8>, String> {
        let mut json = Vec::new();
        match self {
            #[cfg(feature = "avro")]
            Self::Avro(reader) => reader.to_json(frame.payload, &mut json)?,
            #[cfg(feature = "protobuf")]
            Self::Protobuf(reader) => reader.to_json(frame, &mut json)?,
            Self::Json => {
                read_json::<IgnoredAny>(frame.payload).map_err(|it| it.to_string())?;
                // In valid JSON these can only be white space.
                json.extend(frame.payload.iter().filter(|it| !b"\n\r\t".contains(it)));
            }
        }
        Ok(json)
    }
}

const CANNOT_WRITE: &str = "`AnyFormat` only reads; write with `Avro`, `Protobuf` or `JsonSchema`";

impl<T: DeserializeOwned> Codec<T> for AnyFormat {
    fn encode(&self, _: &T, _: &mut Encoder<'_>) -> Result<(), StepError> {
        Err(mistake(CANNOT_WRITE))
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        if let Err(null) = input.bytes() {
            return none().ok_or(null);
        }
        let frame = Frame::of(input)?;
        self.read(&frame, |reader| match reader {
            #[cfg(feature = "avro")]
            Reader::Avro(reader) => reader.read(frame.payload),
            #[cfg(feature = "protobuf")]
            Reader::Protobuf(_) => read_json(&reader.to_json(&frame)?).map_err(|it| it.to_string()),
            Reader::Json => read_json(frame.payload).map_err(|it| it.to_string()),
        })
    }

    fn prepare(&self, _: &str, _: bool) -> Result<(), StepError> {
        Err(mistake(CANNOT_WRITE))
    }

    fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.0.erased()
    }
}

impl fmt::Debug for AnyFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnyFormat").field(&self.0.0).finish()
    }
}
