//! Avro. `apache-avro` parses the schemas and writes the bytes; the rest resolves and reads them.

mod decode;
mod encode;
mod fit;
mod logical;
mod plan;
mod raw;
mod shape;
mod typed;
mod view;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use semel_operators::StepError;
use semel_operators::codec::{Codec, Decoder, Encoder, none};
use semel_operators::engine::write_json;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_value::Value;

use self::decode::decode;
use self::fit::Notation;
use self::logical::Logical;
use self::plan::Plan;
use self::shape::{Shape, Shapes};
use self::view::View;
use crate::declared::{Compiled, Declared};
use crate::frame::Frame;
use crate::from_json::{Columns, agreed};
use crate::memo::Readers;
use crate::schema::{Format, Source};
use crate::{Registry, Schema};

/// Avro, for any serde type. It writes with its own schema, and resolves each record's schema against
/// that. An `Option` is `None` for a tombstone.
///
/// Decimals, dates, times and UUIDs reach the type as text, which `jiff`, `chrono`, `uuid` and decimal
/// types read. An integer gets a time in the unit of this codec's schema.
///
/// | Avro | Rust | JSON |
/// | --- | --- | --- |
/// | record | a struct | an object |
/// | enum | an enum of unit variants, or text | the symbol |
/// | union of null and one type | `Option` | `null`, or the value |
/// | other unions | an enum with a variant named for each type, such as `Card(Card)` or `Long(i64)` | `{"long": 5}` |
/// | bytes, fixed, duration, big-decimal | `Vec<u8>` | base64 |
/// | decimal | text, or a type that reads itself from text. A float gets the nearest value. | `"12.50"` |
/// | date, time, timestamp | ISO 8601 text, a type that reads itself from that, or an integer | `"2026-01-31T09:30:00Z"` |
/// | uuid | text | text |
///
/// Fields are matched by name or alias, and one that a record lacks gets this schema's default. A record's name
/// must match this schema's or an alias, apart from the namespace. A union's branch goes by its full name, such as
/// `{"shop.Card": ...}`, or by its short name if no other branch has the same.
///
/// A decimal keeps its value when its scale changes. A time is converted to this schema's unit, and rounded down if
/// it is finer. In writing, a decimal with too many places or a time that is too fine is an error.
///
/// # Limits
///
/// A value may nest 128 levels, where a union counts as two, and a schema to write with 64. A record may hold 4,096
/// values and 8 more for each byte, up to 4,194,304. A decimal may have 1,000 digits.
#[derive(Clone)]
pub struct Avro(Arc<(Declared<Writer>, Readers<Reader>)>);

impl Avro {
    /// A codec whose type has this schema.
    pub fn new(registry: &Registry, schema: impl Into<Schema>) -> Self {
        Self(Arc::new((Declared::new(registry, schema.into(), None), Readers::default())))
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> for Avro {
    fn encode(&self, value: &T, out: &mut Encoder<'_>) -> Result<(), StepError> {
        let (own, value) = (&self.0.0, serde_value::to_value(value)?);
        if value == Value::Option(None) {
            out.set_null();
            return Ok(());
        }
        own.mark(out)?;
        Ok(own.compiled()?.write(&value, Notation::Typed, out.buffer())?)
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        if let Err(null) = input.bytes() {
            return none().ok_or(null);
        }
        let (own, readers) = &*self.0;
        let (shapes, frame) = (&own.compiled()?.shapes, Frame::of(input)?);
        let compile = |source: &Source| Reader::resolving(source, Some(shapes));
        readers.read(&own.registry, frame.id, compile, |reader| reader.read(frame.payload))
    }

    fn prepare(&self, topic: &str, is_key: bool) -> Result<(), StepError> {
        self.0.0.prepare(topic, is_key)
    }

    fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.0.registry.erased()
    }
}

impl fmt::Debug for Avro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Avro").field(&self.0.0.registry).finish()
    }
}

pub(crate) struct Reader {
    writer: Shapes,
    plan: Plan,
}

impl Reader {
    pub fn new(source: &Source) -> Result<Self, String> {
        Self::resolving(source, None)
    }

    fn resolving(source: &Source, reader: Option<&Shapes>) -> Result<Self, String> {
        source.expect(Format::Avro)?;
        let writer = Shapes::parse(source).map_err(|it| format!("it is not valid Avro: {it}"))?;
        Ok(Self { plan: Plan::new(&writer, reader), writer })
    }

    #[inline]
    pub fn read<T: DeserializeOwned>(&self, payload: &[u8]) -> Result<T, String> {
        T::deserialize(View::new(&self.plan, &decode(&self.writer, payload)?))
            .map_err(|it| it.to_string())
    }

    pub fn to_json(&self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        write_json(&View::new(&self.plan, &decode(&self.writer, payload)?), out)
            .map_err(|it| it.to_string())
    }
}

pub(crate) struct Writer {
    shapes: Shapes,
    encoder: encode::Encoder,
}

impl Writer {
    fn write(&self, value: &Value, notation: Notation, out: &mut Vec<u8>) -> Result<(), String> {
        self.encoder.write(&self.shapes, fit::value(&self.shapes, value, notation)?, out)
    }

    pub fn write_json(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        self.write(&fit::parse(json)?, Notation::Json, out)
    }

    pub fn columns(&self) -> Columns {
        let nodes = &self.shapes.nodes;
        let is_number = |id: &usize| match (&nodes[*id].shape, nodes[*id].logical) {
            (_, Some(Logical::Time(_))) => None,
            (_, Some(Logical::Decimal { .. })) => Some(true),
            (Shape::Int | Shape::Long | Shape::Float | Shape::Double, _) => Some(true),
            _ => Some(false),
        };
        let Shape::Record(fields) = &nodes[self.shapes.root].shape else { return Vec::new() };
        let columns = fields.iter().filter_map(|field| {
            let types = match &nodes[field.node].shape {
                Shape::Union(branches) => &branches[..],
                _ => std::slice::from_ref(&field.node),
            };
            let types = types.iter().filter(|it| nodes[**it].shape != Shape::Null);
            Some((field.name.clone(), agreed(types.map(is_number))?))
        });
        columns.collect()
    }
}

impl Compiled for Writer {
    const FORMAT: Format = Format::Avro;

    fn compile(source: &Source, _: Option<&str>) -> Result<Self, String> {
        let shapes = Shapes::parse(source)?;
        // A schema that is not registered yet is ours to fix. Others' defaults are checked when used.
        for node in shapes.nodes.iter().filter(|_| source.id.is_none()) {
            if let Shape::Record(fields) = &node.shape {
                let mut fields = fields.iter().filter(|it| it.default.is_some());
                fields.try_for_each(|field| fit::default(&shapes, field).map(drop))?;
            }
        }
        Ok(Self { encoder: encode::Encoder::new(&shapes)?, shapes })
    }

    fn record_name(&self) -> Option<&str> {
        self.shapes.nodes[self.shapes.root].name.as_ref().map(|it| &*it.full)
    }
}
