//! Protobuf, through `prost`.

mod built_in;
mod files;
mod indexes;
mod nesting;

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use prost::Message;
use prost_reflect::{
    DynamicMessage, FileDescriptor, Kind, MessageDescriptor, SerializeOptions, Value,
};
use semel_operators::StepError;
use semel_operators::codec::{Codec, Decoder, Encoder};
use semel_operators::engine::write_json;
use serde::{Serialize, Serializer};

use crate::declared::{Compiled, Declared};
use crate::frame::Frame;
use crate::from_json::Columns;
use crate::memo::Readers;
use crate::number::{self, Exact};
use crate::schema::{Format, Source};
use crate::{Registry, Schema};

type Names = HashMap<Vec<usize>, String>;

/// Protobuf, for a type that `prost` 0.14 generates. Put it in
/// [`Nullable`](semel_operators::codec::Nullable) to read tombstones.
///
/// A record of another message is unreadable, and a value with a field that the schema lacks cannot be
/// written.
///
/// A schema needs no reference for `google/protobuf/*`, `google/type/*`, `confluent/meta.proto` or
/// `confluent/type/decimal.proto`. Any other import must be a reference. Confluent's `Decimal` is an ordinary
/// message, with its unscaled `value` in bytes. As JSON, a message has the schema's field names, and 64-bit
/// integers are numbers.
///
/// A value may nest 100 levels. A schema may nest 31 messages, and 64 brackets of any kind.
#[derive(Clone)]
pub struct Protobuf(Arc<(Declared<Writer>, Readers<Names>)>);

impl Protobuf {
    /// A codec for one message of a `.proto` file, by its full name, such as `shop.Order`.
    pub fn new(registry: &Registry, message: &str, schema: impl Into<Schema>) -> Self {
        Self(Arc::new((Declared::new(registry, schema.into(), Some(message)), Readers::default())))
    }
}

impl<T: Message + Default> Codec<T> for Protobuf {
    fn encode(&self, value: &T, out: &mut Encoder<'_>) -> Result<(), StepError> {
        let own = &self.0.0;
        own.mark(out)?;
        let start = out.buffer().len();
        value.encode(out.buffer())?;
        // Nothing ties the type to the text, and other readers go by the text.
        let message =
            DynamicMessage::decode(own.compiled()?.message.clone(), &out.buffer()[start..]);
        let checked = message.map_err(|it| it.to_string()).and_then(|it| check_fields(&it));
        checked.map_err(|cause| format!("the type does not match its schema: {cause}").into())
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        let ((own, readers), frame) = (&*self.0, Frame::of(input)?);
        let compile = |source: &Source| {
            source.expect(Format::Protobuf)?;
            files::names(source)
        };
        readers.read(&own.registry, frame.id, compile, |names| {
            let (path, bytes) = indexes::split(&frame)?;
            let name = names.get(&*path).ok_or_else(|| no_message(&path))?;
            match own.message.as_ref().filter(|it| *it != name) {
                Some(expected) => Err(format!("it is a {name}, and this codec reads {expected}")),
                None => T::decode(bytes).map_err(|it| it.to_string()),
            }
        })
    }

    fn prepare(&self, topic: &str, is_key: bool) -> Result<(), StepError> {
        self.0.0.prepare(topic, is_key)
    }

    fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.0.registry.erased()
    }
}

impl fmt::Debug for Protobuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Protobuf").field(&self.0.0.registry).finish()
    }
}

fn no_message(path: &[usize]) -> String {
    format!("the schema has no message at the indexes {path:?}")
}

fn check_fields(message: &DynamicMessage) -> Result<(), String> {
    fn check(value: &Value) -> Result<(), String> {
        match value {
            Value::Message(message) => check_fields(message),
            Value::List(items) => items.iter().try_for_each(check),
            Value::Map(entries) => entries.values().try_for_each(check),
            _ => Ok(()),
        }
    }
    if let Some(field) = message.unknown_fields().next() {
        let name = prost_reflect::ReflectMessage::descriptor(message);
        return Err(format!("{} has no field {}", name.full_name(), field.number()));
    }
    message.fields().try_for_each(|(_, value)| check(value))
}

/// Reads any message of a schema, with no type for it.
pub(crate) struct Reader(FileDescriptor);

impl Reader {
    pub fn new(source: &Source) -> Result<Self, String> {
        files::compile(source).map(Self).map_err(|it| format!("it is not valid Protobuf: {it}"))
    }

    pub fn to_json(&self, frame: &Frame<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        /// With the schema's own names, and numbers as numbers, as a serde type expects them.
        struct Plain(DynamicMessage);

        impl Serialize for Plain {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                let options = SerializeOptions::new().use_proto_field_name(true);
                let options = options.stringify_64_bit_integers(false).skip_default_fields(false);
                self.0.serialize_with_options(out, &options)
            }
        }

        let (path, bytes) = indexes::split(frame)?;
        let message = files::message_at(&self.0, &path).ok_or_else(|| no_message(&path))?;
        let message = DynamicMessage::decode(message, bytes).map_err(|it| it.to_string())?;
        // Its limit on depth also covers an `Any` within an `Any`, which is decoded only now.
        write_json(&Plain(message), out).map_err(|it| it.to_string())
    }
}

pub(crate) struct Writer {
    message: MessageDescriptor,
    indexes: Vec<u8>,
}

impl Writer {
    pub fn write_json(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        // The library takes any number but a plain integer through a double, even for an integer field.
        let respelled = number::replace(json, |it| plain_integer(it).unwrap_or_else(|| it.into()))?;
        // Only the library knows which field a number is for, so a first pass has it judge stand-ins.
        let probe = number::replace(respelled.as_bytes(), |it| stand_in(it).unwrap_or(it).into())?;
        if probe != respelled {
            self.parse(&probe)?;
        }
        self.parse(&respelled)?.encode(out).map_err(|it| it.to_string())
    }

    fn parse(&self, json: &str) -> Result<DynamicMessage, String> {
        let mut json = serde_json::Deserializer::from_str(json);
        DynamicMessage::deserialize(self.message.clone(), &mut json).map_err(|it| it.to_string())
    }

    pub fn columns(&self) -> Columns {
        let columns = self.message.fields().filter_map(|field| {
            let is_number = match field.kind() {
                Kind::Message(_) | Kind::Enum(_) => return None,
                kind => !matches!(kind, Kind::String | Kind::Bytes | Kind::Bool),
            };
            Some([field.name(), field.json_name()].map(|name| (name.to_string(), is_number)))
        });
        columns.flatten().collect()
    }
}

const INTEGERS: RangeInclusive<i128> = i64::MIN as i128..=u64::MAX as i128;

/// Zero is left alone, since a double keeps its sign.
fn plain_integer(number: &str) -> Option<String> {
    let integer = Exact::new(number).integer().filter(|it| *it != 0 && INTEGERS.contains(it))?;
    Some(integer.to_string())
}

/// For a number that is no 64-bit integer though its double may be, one that only a float field takes.
fn stand_in(number: &str) -> Option<&'static str> {
    let exact = Exact::new(number);
    match exact.is_whole() {
        true => exact.integer().is_none_or(|it| !INTEGERS.contains(&it)).then_some("1e30"),
        false => number.parse().is_ok_and(|it: f64| it.fract() == 0.0).then_some("0.5"),
    }
}

impl Compiled for Writer {
    const FORMAT: Format = Format::Protobuf;

    fn compile(source: &Source, name: Option<&str>) -> Result<Self, String> {
        let (file, names) = (files::compile(source)?, files::names(source)?);
        let path = match name {
            Some(name) => names.into_iter().find(|it| it.1 == name).map(|it| it.0),
            None => Some(vec![0]),
        };
        let found = path.and_then(|path| Some((files::message_at(&file, &path)?, path)));
        let (message, path) = found.ok_or_else(|| {
            format!(
                "it has no message {}; give the name with its package",
                name.unwrap_or("at all")
            )
        })?;
        Ok(Self { message, indexes: indexes::encode(&path) })
    }

    fn record_name(&self) -> Option<&str> {
        Some(self.message.full_name())
    }

    fn indexes(&self) -> &[u8] {
        &self.indexes
    }
}
