//! A parsed schema as a table of types, with logical types apart from the types that carry them.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{Aliases, FixedSchema, InnerDecimalSchema, Name, UuidSchema};
use serde_json::{Value, json};

use super::logical::{Clock, Logical, Time};
use crate::schema::Source;

/// The library refuses some valid defaults, and a writer's are never needed. So they pass it by under
/// this name, and are checked when they are used.
const DEFAULT: &str = "semel.default";

pub(super) struct Shapes {
    pub nodes: Vec<Node>,
    pub root: usize,
}

pub(super) struct Node {
    pub shape: Shape,
    pub logical: Option<Logical>,
    pub name: Option<Named>,
}

pub(super) struct Named {
    pub full: String,
    pub short: String,
    pub aliases: Vec<String>,
}

#[derive(PartialEq)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum { symbols: Vec<String>, default: Option<String> },
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
}

#[derive(PartialEq)]
pub(super) struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub node: usize,
    pub default: Option<Value>,
}

impl Node {
    /// What a union calls it.
    pub fn label(&self) -> &str {
        self.name.as_ref().map_or(self.kind(), |name| &name.short)
    }

    pub fn full_label(&self) -> &str {
        self.name.as_ref().map_or(self.kind(), |name| &name.full)
    }

    pub fn kind(&self) -> &'static str {
        match self.shape {
            Shape::Null => "null",
            Shape::Boolean => "boolean",
            Shape::Int => "int",
            Shape::Long => "long",
            Shape::Float => "float",
            Shape::Double => "double",
            Shape::Bytes => "bytes",
            Shape::String => "string",
            Shape::Fixed(_) => "fixed",
            Shape::Enum { .. } => "enum",
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            Shape::Union(_) => "union",
            Shape::Record(_) => "record",
        }
    }
}

impl Shapes {
    /// Confluent's serializers write a schema of just `bytes` with no length.
    #[inline]
    pub fn is_bare(&self) -> bool {
        matches!(self.nodes[self.root], Node { shape: Shape::Bytes, logical: None, .. })
    }

    pub fn parse(source: &Source) -> Result<Self, String> {
        // As the fields of one record, each schema sees every name that those before it define.
        let texts = source.imports.iter().map(|it| &it.1).chain([&source.text]);
        let mut fields = Vec::new();
        for (index, text) in texts.enumerate() {
            let mut schema: Value = serde_json::from_str(text).map_err(|it| it.to_string())?;
            hide_defaults(&mut schema);
            fields.push(json!({ "name": format!("f{index}"), "type": schema }));
        }
        let all = json!({ "type": "record", "name": "semel_schemas", "fields": fields });
        let all = Schema::parse_str(&all.to_string()).map_err(|it| it.to_string())?;
        let mut builder = Builder::default();
        let all = builder.add(&all)?;
        match &builder.nodes[all].shape {
            Shape::Record(fields) => fields.last().map(|it| it.node),
            _ => None,
        }
        .map(|root| Self { nodes: builder.nodes, root })
        .ok_or_else(|| "it is empty".into())
    }
}

fn hide_defaults(schema: &mut Value) {
    match schema {
        Value::Array(branches) => branches.iter_mut().for_each(hide_defaults),
        Value::Object(object) => {
            let fields = object.get_mut("fields").and_then(Value::as_array_mut);
            for field in fields.into_iter().flatten().filter_map(Value::as_object_mut) {
                if let Some(default) = field.remove("default") {
                    field.insert(DEFAULT.into(), default);
                }
            }
            for (key, inner) in object {
                if ["type", "items", "values", "fields"].contains(&key.as_str()) {
                    hide_defaults(inner);
                }
            }
        }
        _ => {}
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    names: HashMap<String, usize>,
}

impl Builder {
    fn add(&mut self, schema: &Schema) -> Result<usize, String> {
        if let Schema::Ref { name } = schema {
            let name = name.fullname(None);
            return self.names.get(&name).copied().ok_or(format!("it does not define {name}"));
        }
        let (id, name) = (self.nodes.len(), named(schema));
        // Before its parts, which may refer to it.
        self.names.extend(name.as_ref().map(|it| (it.full.clone(), id)));
        self.nodes.push(Node { shape: Shape::Null, logical: logical(schema), name });
        self.nodes[id].shape = match schema {
            Schema::Null | Schema::Ref { .. } => Shape::Null,
            Schema::Boolean => Shape::Boolean,
            Schema::Int | Schema::Date | Schema::TimeMillis => Shape::Int,
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => Shape::Long,
            Schema::Float => Shape::Float,
            Schema::Double => Shape::Double,
            Schema::String | Schema::Uuid(UuidSchema::String) => Shape::String,
            Schema::Bytes
            | Schema::BigDecimal
            | Schema::Fixed(_)
            | Schema::Decimal(_)
            | Schema::Duration(_)
            | Schema::Uuid(_) => fixed(schema).map_or(Shape::Bytes, |it| Shape::Fixed(it.size)),
            Schema::Enum(it) => {
                Shape::Enum { symbols: it.symbols.clone(), default: it.default.clone() }
            }
            Schema::Array(array) => Shape::Array(self.add(&array.items)?),
            Schema::Map(map) => Shape::Map(self.add(&map.types)?),
            Schema::Union(union) => {
                let branches = union.variants().iter().map(|it| self.add(it));
                Shape::Union(branches.collect::<Result<_, _>>()?)
            }
            Schema::Record(record) => {
                let fields = record.fields.iter().map(|field| {
                    Ok(Field {
                        name: field.name.clone(),
                        aliases: field.aliases.clone(),
                        node: self.add(&field.schema)?,
                        default: field.custom_attributes.get(DEFAULT).cloned(),
                    })
                });
                Shape::Record(fields.collect::<Result<_, String>>()?)
            }
        };
        Ok(id)
    }
}

fn fixed(schema: &Schema) -> Option<&FixedSchema> {
    match schema {
        Schema::Fixed(it) | Schema::Duration(it) | Schema::Uuid(UuidSchema::Fixed(it)) => Some(it),
        Schema::Decimal(decimal) => match &decimal.inner {
            InnerDecimalSchema::Fixed(it) => Some(it),
            InnerDecimalSchema::Bytes => None,
        },
        _ => None,
    }
}

fn named(schema: &Schema) -> Option<Named> {
    let (name, aliases): (&Name, &Aliases) = match schema {
        Schema::Record(it) => (&it.name, &it.aliases),
        Schema::Enum(it) => (&it.name, &it.aliases),
        _ => fixed(schema).map(|it| (&it.name, &it.aliases))?,
    };
    let aliases = aliases.iter().flatten().map(|it| it.name().into()).collect();
    Some(Named { full: name.fullname(None), short: name.name().into(), aliases })
}

fn logical(schema: &Schema) -> Option<Logical> {
    let (clock, unit_ns) = match schema {
        Schema::Decimal(it) => {
            return Some(Logical::Decimal { precision: it.precision.get(), scale: it.scale });
        }
        Schema::Uuid(UuidSchema::Fixed(_) | UuidSchema::Bytes) => return Some(Logical::Uuid),
        Schema::Date => (Clock::Date, 86_400_000_000_000),
        Schema::TimeMillis => (Clock::TimeOfDay, 1_000_000),
        Schema::TimeMicros => (Clock::TimeOfDay, 1_000),
        Schema::TimestampMillis => (Clock::Utc, 1_000_000),
        Schema::TimestampMicros => (Clock::Utc, 1_000),
        Schema::TimestampNanos => (Clock::Utc, 1),
        Schema::LocalTimestampMillis => (Clock::Local, 1_000_000),
        Schema::LocalTimestampMicros => (Clock::Local, 1_000),
        Schema::LocalTimestampNanos => (Clock::Local, 1),
        _ => return None,
    };
    Some(Logical::Time(Time { clock, unit_ns }))
}
