//! Has `apache-avro` read and write the bytes.
//!
//! It gets a schema with the same encoding and no logical types, so it converts and resolves nothing. In
//! that schema each branch of a union is a record whose one field is named for the branch's index, which
//! adds no byte and tells a serde visitor which branch was taken.

use std::cell::Cell;
use std::fmt;

use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Schema, util};
use semel_operators::Text;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::json;

use super::shape::{Shape, Shapes};

/// As the library counts: one for a record, an array or a map, and two for a union.
pub(super) const MAX_DEPTH: usize = 128;
pub(super) const MAX_VALUES: usize = 1 << 22;
const MAX_LENGTH: usize = 64 << 20;

/// A value without its names. Only a schema says what it means.
#[derive(Debug)]
pub(super) enum Raw {
    Null,
    Bool(bool),
    /// Also the index of an enum's symbol.
    Int(i64),
    Float(f32),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// An array, or a record's fields.
    Seq(Vec<Raw>),
    /// A map, or a union's branch.
    Map(Vec<(Text, Raw)>),
}

impl Raw {
    pub fn of_branch(index: usize, value: Self) -> Self {
        Self::Map(vec![(format!("b{index}").into(), value)])
    }

    pub fn branch(&self) -> Option<(usize, &Self)> {
        let Self::Map(entries) = self else { return None };
        let (name, value) = entries.first()?;
        Some((name.get(1..)?.parse().ok()?, value))
    }
}

type Ends<'a> = (GenericDatumReader<'a>, GenericDatumWriter<'a>);

self_cell::self_cell! {
    struct Library {
        owner: [Schema; 2],
        #[covariant]
        dependent: Ends,
    }
}

pub(super) struct Binary {
    library: Library,
    /// Confluent's serializers write a schema of just `bytes` with no length.
    is_bare: bool,
}

impl Binary {
    pub fn new(shapes: &Shapes) -> Result<Self, String> {
        // The library keeps these for the whole process, and the first caller decides.
        util::max_allocation_bytes(MAX_LENGTH);
        util::max_decode_recursion_depth(MAX_DEPTH);
        let schema = |is_written| {
            let defined = &mut vec![false; shapes.nodes.len()];
            Schema::parse(plain(shapes, shapes.root, defined, 0, is_written)?)
                .map_err(|it| it.to_string())
        };
        let library = Library::try_new([schema(false)?, schema(true)?], |[read, written]| {
            let writer = GenericDatumWriter::builder(written).validate(false).build()?;
            Ok((GenericDatumReader::builder(read).build()?, writer))
        });
        let root = &shapes.nodes[shapes.root];
        let is_bare = root.shape == Shape::Bytes && root.logical.is_none();
        Ok(Self { library: library.map_err(|it: apache_avro::Error| it.to_string())?, is_bare })
    }

    #[inline]
    pub fn read(&self, mut bytes: &[u8]) -> Result<Raw, String> {
        if self.is_bare {
            return Ok(Raw::Bytes(bytes.into()));
        }
        VALUES_LEFT.set(values_allowed(bytes.len()));
        let raw = self.library.borrow_dependent().0.read_deser(&mut bytes).map_err(explained)?;
        match bytes.len() {
            0 => Ok(raw),
            left => Err(format!("{left} bytes are left over")),
        }
    }

    /// Refuses what [`read`](Self::read) would.
    pub fn write(&self, shapes: &Shapes, raw: Raw, out: &mut Vec<u8>) -> Result<(), String> {
        if let (true, Raw::Bytes(bytes)) = (self.is_bare, &raw) {
            out.extend_from_slice(bytes);
            return Ok(());
        }
        let (mut values, start) = (0, out.len());
        let value = named(shapes, shapes.root, raw, 1, &mut values)?;
        self.library.borrow_dependent().1.write_value_ref(out, &value).map_err(explained)?;
        if values > values_allowed(out.len() - start) { Err(TOO_MANY.into()) } else { Ok(()) }
    }
}

pub(super) const TOO_MANY: &str = "it has too many values for its size";

pub(super) fn too_deep() -> String {
    format!("it has more than {MAX_DEPTH} levels of nesting")
}

/// A null takes no byte, so a few bytes can claim any number of them.
fn values_allowed(bytes: usize) -> usize {
    MAX_VALUES.min(4096 + 8 * bytes)
}

#[cold]
fn explained(error: apache_avro::Error) -> String {
    match error.details() {
        Details::ReadBytes(_)
        | Details::ReadVariableIntegerBytes(_)
        | Details::MemoryAllocation { .. } => "it ends before its last value does".into(),
        Details::DecodeRecursionLimit { .. } => too_deep(),
        _ => error.to_string(),
    }
}

fn plain(
    shapes: &Shapes,
    id: usize,
    defined: &mut [bool],
    depth: usize,
    is_written: bool,
) -> Result<serde_json::Value, String> {
    let (node, name) = (&shapes.nodes[id], format!("t{id}"));
    if depth > MAX_DEPTH / 2 {
        return Err(format!("the schema has more than {} levels of types", MAX_DEPTH / 2));
    }
    let is_named = matches!(node.shape, Shape::Fixed(_) | Shape::Record(_));
    if is_named && std::mem::replace(&mut defined[id], true) {
        return Ok(name.into());
    }
    let mut inner = |id| plain(shapes, id, defined, depth + 1, is_written);
    Ok(match &node.shape {
        Shape::Enum { .. } => "int".into(),
        Shape::Fixed(size) => json!({ "type": "fixed", "name": name, "size": size }),
        Shape::Array(items) => json!({ "type": "array", "items": inner(*items)? }),
        Shape::Map(values) if is_written => {
            let key = json!({ "name": "key", "type": "string" });
            let fields = [key, json!({ "name": "value", "type": inner(*values)? })];
            json!({ "type": "array", "items": { "type": "record", "name": name, "fields": fields } })
        }
        Shape::Map(values) => json!({ "type": "map", "values": inner(*values)? }),
        Shape::Union(branches) => {
            let branches = branches.iter().enumerate().map(|(index, branch)| {
                let fields = [json!({ "name": format!("b{index}"), "type": inner(*branch)? })];
                Ok(json!({ "type": "record", "name": format!("{name}_{index}"), "fields": fields }))
            });
            branches.collect::<Result<_, String>>()?
        }
        Shape::Record(fields) => {
            let mut types =
                fields.iter().map(|it| inner(it.node)).collect::<Result<Vec<_>, _>>()?;
            // As a tuple it is read without its names. The library takes a tuple of one for its content.
            if types.len() == 1 {
                types.push("null".into());
            }
            let field = |(index, it)| json!({ "name": format!("f{index}"), "type": it });
            let fields = Vec::from_iter(types.into_iter().enumerate().map(field));
            json!({
                "type": "record", "name": name, "fields": fields, "org.apache.avro.rust.tuple": true,
            })
        }
        _ => node.kind().into(),
    })
}

/// The library's form of a value, for the schema that [`plain`] makes.
fn named(
    shapes: &Shapes,
    id: usize,
    raw: Raw,
    depth: usize,
    values: &mut usize,
) -> Result<Value, String> {
    *values += 1;
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let branch = raw.branch().map(|it| it.0);
    let mut inner = |id, raw, levels| named(shapes, id, raw, depth + levels, values);
    Ok(match (&shapes.nodes[id].shape, raw) {
        (_, Raw::Null) => Value::Null,
        (_, Raw::Bool(it)) => Value::Boolean(it),
        (Shape::Long, Raw::Int(it)) => Value::Long(it),
        (_, Raw::Int(it)) => Value::Int(it.try_into().map_err(|_| "it does not fit an int")?),
        (_, Raw::Float(it)) => Value::Float(it),
        (_, Raw::Double(it)) => Value::Double(it),
        (_, Raw::Text(it)) => Value::String(it),
        (Shape::Fixed(size), Raw::Bytes(it)) => Value::Fixed(*size, it),
        (_, Raw::Bytes(it)) => Value::Bytes(it),
        (Shape::Array(id), Raw::Seq(items)) => {
            Value::Array(items.into_iter().map(|it| inner(*id, it, 1)).collect::<Result<_, _>>()?)
        }
        (Shape::Record(fields), Raw::Seq(mut items)) => {
            if items.len() == 1 {
                items.push(Raw::Null);
            }
            let fields = items.into_iter().zip(fields.iter().cycle()).enumerate();
            let fields =
                fields.map(|(at, (it, of))| Ok((format!("f{at}"), inner(of.node, it, 1)?)));
            Value::Record(fields.collect::<Result<_, String>>()?)
        }
        (Shape::Map(id), Raw::Map(entries)) => {
            // A map is encoded as an array of pairs. The library's own would be in a random order, and
            // equal keys must have equal bytes.
            let pairs = entries.into_iter().map(|(key, it)| {
                let key = ("key".into(), Value::String(key.to_string()));
                Ok(Value::Record(vec![key, ("value".into(), inner(*id, it, 1)?)]))
            });
            Value::Array(pairs.collect::<Result<_, String>>()?)
        }
        (Shape::Union(branches), Raw::Map(mut entries)) => {
            let (index, (name, value)) = branch.zip(entries.pop()).ok_or("it has no branch")?;
            let field = (name.to_string(), inner(branches[index], value, 2)?);
            Value::Union(index as u32, Box::new(Value::Record(vec![field])))
        }
        _ => return Err("it does not have its schema's shape".into()),
    })
}

thread_local! {
    /// The library takes a type and no seed, so the count for the record being read lives here.
    static VALUES_LEFT: Cell<usize> = const { Cell::new(0) };
}

impl<'de> Deserialize<'de> for Raw {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let left = VALUES_LEFT.get().checked_sub(1).ok_or_else(|| de::Error::custom(TOO_MANY))?;
        VALUES_LEFT.set(left);
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

macro_rules! scalars {
    ($($method:ident($type:ty) => $variant:ident)*) => {$(
        #[inline]
        fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::$variant(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an Avro value")
    }

    scalars! {
        visit_bool(bool) => Bool visit_i64(i64) => Int
        visit_f32(f32) => Float visit_f64(f64) => Double
        visit_string(String) => Text visit_str(&str) => Text
        visit_byte_buf(Vec<u8>) => Bytes visit_bytes(&[u8]) => Bytes
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Raw, A::Error> {
        let count = seq.size_hint().unwrap_or(0);
        if count > VALUES_LEFT.get() {
            return Err(de::Error::custom(TOO_MANY));
        }
        let mut items = Vec::with_capacity(count.min(256));
        while let Some(item) = seq.next_element()? {
            items.push(item);
        }
        Ok(Raw::Seq(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let mut entries = Vec::with_capacity(1);
        while let Some((Key(key), value)) = map.next_entry()? {
            entries.push((key, value));
        }
        Ok(Raw::Map(entries))
    }
}

/// A map's key or a field's name. The library gives either only as an identifier.
struct Key(Text);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Key;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a key")
            }

            fn visit_str<E>(self, text: &str) -> Result<Key, E> {
                Ok(Key(text.into()))
            }
        }

        deserializer.deserialize_identifier(Visitor)
    }
}
